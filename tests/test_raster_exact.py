"""Coverage against Shapely where outlines cross and overlap, and the values that targets and COCO polygons may hold."""

import numpy as np
import pytest
import shapely
import torch
from numpy.testing import assert_allclose

import polykern as pk

HEIGHT, WIDTH = 9, 11


def rectangle(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def star(points, skip, radius=4.2):
    angles = 2 * np.pi * skip * np.arange(points) / points + 0.3
    return (radius * np.stack([np.cos(angles), np.sin(angles)], -1) + [5.3, 4.4]).tolist()


# These have a gradient. Those below have edges on each other or on pixel borders, where coverage has a kink.
CROSSING = {
    "bow tie": [[[1.2, 1.1], [8.7, 7.6], [8.4, 1.3], [1.6, 7.9]]],
    "pentagram": [star(5, 2)],
    "dense star": [star(23, 10, radius=7)],
    "horizontal edges": [rectangle(1.3, 2.4, 8.6, 5.7), rectangle(3.2, 0.6, 6.1, 8.3)],
    "vertices far outside": [[[-900, -700.3], [800, 630.1], [-850, 611.7], [910, -640.2]]],
}
TOUCHING = {
    "part of an edge shared": [rectangle(1, 1, 4.5, 5), rectangle(4.5, 2, 8, 7)],
    "overlap along an edge": [rectangle(1, 1, 4.5, 5), rectangle(1, 1, 2.5, 5)],
    "two equal rings": [star(5, 2)] * 2,
    "three equal rings": [star(5, 2), star(5, 2)[::-1], star(5, 2)],
    "repeated vertices": [np.repeat(star(7, 3), 3, axis=0).tolist()],
    "collinear edges": [[[0, 0], [6, 6], [0, 6]], [[2, 2], [8, 8], [8, 2]]],
    "vertices on pixel borders": [[[0, 0], [8, 8], [8, 0], [0, 8], [4, 8], [4, 0]]],
    "around and beside the image": [rectangle(-1e6, -1e6, 1e6, 1e6), rectangle(-9e5, 0, -8e5, 5), star(5, 2)],
}


def coverage(vertices, rings, height=HEIGHT, width=WIDTH):
    offsets = {"ring_offsets": np.cumsum([0, *map(len, rings)]), "shape_offsets": [0, len(rings)]}
    return pk.rasterize(vertices, height, width, mode="coverage", **offsets)[0]


def vertices_of(rings, device, dtype=torch.float64):
    return torch.tensor(np.concatenate(rings), dtype=dtype, device=device)


def shapely_coverage(rings, height=HEIGHT, width=WIDTH):
    """Cuts the plane into faces along all outlines, and keeps those that are in an odd number of rings."""
    outlines = shapely.union_all([shapely.LineString([*ring, ring[0]]) for ring in rings])
    faces = shapely.get_parts(shapely.polygonize(shapely.get_parts(outlines)))
    points = shapely.get_coordinates(shapely.point_on_surface(faces))
    # Shapely's test for a point counts crossings, so it also holds for a ring that crosses itself.
    counts = sum(shapely.contains_xy(shapely.Polygon(ring), points).astype(int) for ring in rings)
    y, x = np.mgrid[:height, :width].reshape(2, -1)
    pixels, inside = shapely.box(x, y, x + 1, y + 1), faces[counts % 2 == 1]
    pixel, face = shapely.STRtree(inside).query(pixels)
    areas = shapely.area(shapely.intersection(pixels[pixel], inside[face]))
    return np.bincount(pixel, areas, height * width).reshape(height, width)


def test_one_pixel(device):
    half = rectangle(0, 0, 0.5, 1)
    for rings, expected in (([[[0, 0], [1, 1], [1, 0], [0, 1]]], 0.5), ([half, half], 0), ([half] * 3, 0.5)):
        assert coverage(vertices_of(rings, device), rings, 1, 1).item() == expected


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-11)])
@pytest.mark.parametrize("name", CROSSING | TOUCHING)
def test_coverage_is_the_even_odd_area(device, name, dtype, tolerance):
    rings = (CROSSING | TOUCHING)[name]
    image = coverage(vertices_of(rings, device, dtype), rings)
    assert_allclose(image.cpu(), shapely_coverage(rings), rtol=0, atol=tolerance)


@pytest.mark.parametrize("on_lattice", [False, True])
@pytest.mark.parametrize(("count", "vertices", "reach"), [(3, 7, 40), (300, 4, 4)])
def test_random_rings_over_several_tiles(device, count, vertices, reach, on_lattice):
    rng = np.random.default_rng(count)
    rings = rng.uniform(0, 70, (count, 1, 2)) + rng.uniform(-reach, reach, (count, vertices, 2))
    rings = rings.round() if on_lattice else rings
    image = coverage(vertices_of(rings, device), rings, 66, 75)
    assert_allclose(image.cpu(), shapely_coverage(rings, 66, 75), rtol=0, atol=1e-11)


@pytest.mark.parametrize("name", CROSSING)
def test_the_gradient_is_that_of_shapelys_areas(device, name):
    rings, rng, step = np.array(CROSSING[name]), np.random.default_rng(0), 1e-6
    weights = rng.normal(size=(HEIGHT, WIDTH))
    vertices = vertices_of(rings, device).requires_grad_()
    coverage(vertices, rings).backward(torch.tensor(weights, device=device))
    for direction in rng.normal(size=(3, *rings.shape)):
        change = shapely_coverage(rings + step * direction) - shapely_coverage(rings - step * direction)
        slope = np.vdot(vertices.grad.cpu().numpy(), direction)
        assert slope == pytest.approx(np.vdot(change, weights) / (2 * step), abs=1e-5)


def test_ten_thousand_rings(device):
    corners = np.random.default_rng(0).permutation(np.mgrid[:100, :100].reshape(2, -1).T) / 2
    rings = corners[:, None] + rectangle(0.125, 0.125, 0.375, 0.375)
    vertices = vertices_of(rings, device).requires_grad_()
    image = coverage(vertices, rings, 50, 50)
    image.sum().backward()
    assert_allclose(image.detach().cpu(), 0.25, rtol=0, atol=1e-11)
    outwards = np.tile(rectangle(-0.125, -0.125, 0.125, 0.125), (len(rings), 1))
    assert_allclose(vertices.grad.cpu(), outwards, rtol=0, atol=1e-11)


def test_dice_reads_a_mask_of_0_and_255_as_a_mask(device):
    vertices = vertices_of([star(7, 1)], device, torch.float32).requires_grad_()
    mask = pk.rasterize(vertices.detach() + 1, HEIGHT, WIDTH, mode="hard_mask").bool()
    expected, loss = (pk.polygon_dice(vertices, target) for target in (mask, mask.to(torch.uint8) * 255))
    assert 0 < expected < 1
    assert loss == expected
    assert torch.equal(*(torch.autograd.grad(each, vertices)[0] for each in (loss, expected)))


@pytest.mark.parametrize("value", [-0.5, 255.0])
def test_dice_refuses_a_float_target_outside_0_to_1(value):
    target = np.zeros((HEIGHT, WIDTH))
    target[2, 3] = value
    with pytest.raises(ValueError, match=f"target holds {value} in item 0, row 2, column 3"):
        pk.polygon_dice(star(7, 1), target)


def test_coco_masks_refuses_nan():
    polygons = [[[1, 1, 5, 1, 5, 5]], [[1, 1, 5, 1, np.nan, 5]]]
    with pytest.raises(ValueError, match=r"segmentations\[1\]\[0\].*NaN"):
        pk.coco_masks(polygons, HEIGHT, WIDTH)
    with pytest.raises(ValueError, match="NaN in item 1, row 2"):
        pk.coco_masks(np.reshape(polygons, (6, 2)), HEIGHT, WIDTH, ring_offsets=[0, 3, 6])
