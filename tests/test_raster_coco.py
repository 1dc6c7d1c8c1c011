import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import polykern as pk

TRIANGLE = [1, 1, 7, 2, 3, 6]

# pycocotools warns about its own use of NumPy.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


def segmentations(count, rng):
    """Overlapping and self-crossing parts that leave the image, with coordinates on and off the lattice."""
    return [
        [rng.uniform(-15, 75, 2 * rng.integers(3, 12)).round(rng.integers(3)) for _ in range(rng.integers(1, 4))]
        for _ in range(count)
    ]


def pycocotools_mask(rings, height, width):
    coco = pytest.importorskip("pycocotools.mask")
    return coco.decode(coco.merge(coco.frPyObjects(rings, height, width))).astype(bool)


def test_masks_equal_pycocotools():
    shapes = segmentations(300, np.random.default_rng(0))
    expected = np.stack([pycocotools_mask(rings, 45, 67) for rings in shapes])
    masks = pk.coco_masks(shapes, 45, 67)
    assert masks.dtype == bool
    assert_array_equal(masks, expected)
    assert_array_equal(pk.coco_masks([[ring.tolist() for ring in rings] for rings in shapes], 45, 67), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_boxes_crop_and_resize(device, dtype):
    rng = np.random.default_rng(1)
    shapes, corners, sides = segmentations(200, rng), rng.uniform(-5, 40, (200, 2)), rng.uniform(1, 50, (200, 2))
    sides[:3] = [[0, 9], [9, 0.05], [-3, -3]]
    boxes = np.hstack([corners, corners + sides]).astype(dtype)
    masks = pk.coco_masks(shapes, 28, 35, boxes=torch.tensor(boxes, device=device))
    assert (masks.device.type, masks.dtype) == (device, torch.bool)
    for mask, rings, box in zip(masks.cpu(), shapes, boxes, strict=True):
        scale = [
            dtype(size) / side if side >= 0.1 else size / 0.1
            for size, side in zip((35, 28), box[2:] - box[:2], strict=True)
        ]
        moved = [((ring.reshape(-1, 2) - box[:2]) * scale).ravel() for ring in rings]
        assert_array_equal(mask, pycocotools_mask(moved, 28, 35))


def test_ways_to_give_polygons(device):
    expected = pk.coco_masks([[TRIANGLE]], 8, 8)[0]
    pairs = np.reshape(TRIANGLE, (3, 2))
    assert expected.sum() > 10
    for one_object in ([TRIANGLE], [pairs], [pairs.tolist()], (torch.tensor(TRIANGLE),), [[], TRIANGLE, [0, 0, 5, 5]]):
        assert_array_equal(pk.coco_masks(one_object, 8, 8), expected)
    assert_array_equal(pk.coco_masks([TRIANGLE], 8, 8, boxes=[0, 0, 8, 8]), expected)
    assert_array_equal(pk.coco_masks([[], [pairs]], 8, 8), [np.zeros((8, 8)), expected])
    masks = pk.coco_masks(torch.tensor(pairs, device=device), 8, 8, ring_offsets=[0, 3], shape_offsets=[0, 1])
    assert_array_equal(masks.cpu(), [expected])
    assert pk.coco_masks([], 8, 8, boxes=torch.zeros(0, 4, device=device)).shape == (0, 8, 8)


@pytest.mark.parametrize(
    ("shapes", "boxes", "error", "message"),
    [
        ([[TRIANGLE], {"size": [8, 8], "counts": [64]}], None, TypeError, r"segmentations\[1\] has type dict"),
        ({"size": [8, 8], "counts": [64]}, None, TypeError, "segmentations has type dict"),
        (TRIANGLE, None, TypeError, r"segmentations\[0\] has type int"),
        ([[TRIANGLE, TRIANGLE[:5]]], None, ValueError, r"segmentations\[0\]\[1\] .* 5 numbers"),
        ([[[*TRIANGLE, 0, np.nan]]], None, ValueError, "NaN"),
        ([[[*TRIANGLE, 0, "a"]]], None, TypeError, r"segmentations\[0\]\[0\]"),
        ([[TRIANGLE]], [[0, 0, 8, 8]] * 2, ValueError, r"boxes has shape \[2, 4\]"),
        ([[TRIANGLE]], [[0, 0, np.inf, 8]], ValueError, "boxes holds"),
    ],
)
def test_bad_input(shapes, boxes, error, message):
    with pytest.raises(error, match=message):
        pk.coco_masks(shapes, 8, 8, boxes=boxes)
