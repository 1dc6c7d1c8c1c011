import numpy as np
import pytest
import torch
import torch.nn.functional as F

import polykern as pk


def cloud(device, *shape, grad=False):
    points = torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return points.to(device).requires_grad_(grad)


def sparse_grid(device, *shape):
    dense = cloud(device, *shape)
    return dense * (dense[:, :1] > 0.5)


@pytest.mark.parametrize("count", [2000, pytest.param(300_000, marks=pytest.mark.gpu)])
def test_voxels_are_numpys(device, count):
    points, size, low = cloud(device, count, 3).float(), np.float32([0.3, 0.2, 0.5]), np.float32([-3, -2, -1])
    voxels = pk.sparse.voxelize(points, size, bounds=(low, -low))
    points = points.cpu().numpy()
    kept = ((points >= low) & (points < -low)).all(1)
    cells = np.minimum(np.floor((points[kept] - low) / size), [19, 19, 3])[:, ::-1]
    coords, inverse, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    assert (voxels.spatial_shape, voxels.origin, voxels.batch_size) == ((4, 20, 20), (-3, -2, -1), 1)
    assert np.array_equal(voxels.coords.cpu(), np.c_[np.zeros(len(coords)), coords])
    assert np.array_equal(voxels.counts.cpu(), counts)
    assert np.array_equal(voxels.indices.cpu()[kept], inverse.ravel())
    assert (voxels.indices.cpu()[~kept] == -1).all()
    means = np.stack([np.bincount(inverse.ravel(), axis) / counts for axis in points[kept].T], 1)
    np.testing.assert_allclose(voxels.features.cpu(), means, atol=1e-5)


def test_padded_and_packed_batches_agree(device):
    padded, lengths = cloud(device, 3, 50, 2), [50, 0, 20]
    packed = torch.cat([points[:length] for points, length in zip(padded, lengths, strict=True)])
    padded[1] = torch.nan
    one = pk.sparse.voxelize(padded, 0.5, lengths=torch.tensor(lengths, device=device), reduce="max")
    other = pk.sparse.voxelize(packed, 0.5, offsets=[0, 50, 50, 70], reduce="max")
    assert torch.equal(one.coords, other.coords)
    assert torch.equal(one.features, other.features)
    assert (one.batch_size, other.batch_size, one.coords[:, 0].unique().tolist()) == (3, 3, [0, 2])


def test_a_centroid_far_from_the_origin_is_accurate(device):
    points = torch.tensor([500020.5, 0.5, 0.5], device=device).repeat(3000, 1)
    assert torch.equal(pk.sparse.voxelize(points, 1.0).features, points[:1])


@pytest.mark.parametrize("levels", [1, 5])
def test_strided_layers_lose_no_voxel_and_ignore_the_rest_of_the_batch(device, levels):
    def groups(points):
        """For each point of the first scene, the lowest point that shares its output, after so many strides of 2."""
        voxels = pk.sparse.voxelize(points, 0.1)
        coords, shape, sites = voxels.coords, voxels.spatial_shape, voxels.indices[0]
        for _ in range(levels):
            rules = pk.sparse.rulebook(coords, shape, 2, stride=2)
            coords, shape, sites = rules.out_coords, rules.out_shape, rules.readers.amax(1).long()[sites]
            assert (sites >= 0).all()
        return (sites[:, None] == sites).int().argmax(1)

    scene = cloud(device, 1, 900, 3)
    for shift in (-0.1, -0.7, -3.3):
        assert torch.equal(groups(torch.cat([scene, scene + shift])), groups(scene))


def test_numpy_arrays_and_lists():
    voxels = pk.sparse.voxelize([[-3, 0], [4, 1], [5, 0]], 2, align=1)
    assert (voxels.coords.tolist(), voxels.features.tolist()) == ([[0, 0, 0], [0, 0, 4]], [[-3, 0], [4.5, 0.5]])
    assert (repr(voxels), voxels.origin) == ("Voxels(2 in 1 x (1, 5), 2 channels)", (-4, 0))
    features, coords = pk.sparse.from_dense(pk.sparse.to_dense(voxels.features, voxels.coords, (1, 5), 1))
    assert np.array_equal(coords, voxels.coords)
    assert pk.sparse.max_pool(features, pk.sparse.rulebook(coords, (1, 5), (1, 5))).tolist() == [[4.5, 0.5]]


@pytest.mark.parametrize("options", [{"kernel_size": 2, "stride": 2}, {"kernel_size": 3, "stride": 2, "padding": 1}])
def test_max_pool_is_pytorchs_at_the_active_sites(device, options):
    features, coords = pk.sparse.from_dense(sparse_grid(device, 2, 5, 6, 7, 8))
    features = features.round().requires_grad_()
    rules = pk.sparse.rulebook(coords, (6, 7, 8), **options)
    active = pk.sparse.to_dense(torch.ones_like(features), coords, (6, 7, 8), 2) > 0
    dense = pk.sparse.to_dense(features, coords, (6, 7, 8), 2).where(active, -torch.inf)
    expected = F.max_pool3d(dense, **options).movedim(1, -1)[tuple(rules.out_coords.long().T)]
    found, weights = pk.sparse.max_pool(features, rules), cloud(device, *expected.shape)
    assert torch.equal(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(result, features, weights) for result in (found, expected)))


def encoder(points, features):
    voxels = pk.sparse.voxelize(points, 1.0, bounds=[-2, -2, 2, 2], features=features)
    pooled = pk.sparse.from_dense(pk.sparse.to_dense(voxels.features, voxels.coords, (4, 4), 1))
    return pk.sparse.to_dense(*pooled, (4, 4), 1), pk.gather(voxels.features, voxels.inverted)


@pytest.mark.needs("torch", "2.7")
def test_gradients_and_compilation(device):
    points, features = cloud(device, 20, 2), cloud(device, 20, 3, grad=True)
    assert torch.autograd.gradcheck(lambda features: encoder(points, features), features, fast_mode=True)
    compiled = torch.compile(encoder, fullgraph=True, backend="aot_eager")(points, features)
    torch.testing.assert_close(compiled, encoder(points, features))


def test_no_points(device):
    points = cloud(device, 0, 3, grad=True)
    voxels = pk.sparse.voxelize(points, 0.1)
    rules = pk.sparse.rulebook(voxels.coords, voxels.spatial_shape, 3, submanifold=True)
    dense = pk.sparse.to_dense(pk.sparse.max_pool(voxels.features, rules), voxels.coords, voxels.spatial_shape, 1)
    dense.sum().backward()
    assert (voxels.coords.shape, points.grad.shape, dense.count_nonzero()) == ((0, 4), (0, 3), 0)


def test_bad_calls_are_named(device):
    points, coords = cloud(device, 2, 4, 3), torch.zeros(2, 2, dtype=torch.int32, device=device)
    for error, message, call in [
        (ValueError, "points holds -?inf in item 0, row 0", lambda: pk.sparse.voxelize(points / 0, 1)),
        (ValueError, r"lengths\[1\] is 5", lambda: pk.sparse.voxelize(points, 1, lengths=coords.new_tensor([1, 5]))),
        (ValueError, "bounds is", lambda: pk.sparse.voxelize(points, 1, bounds=[0, 1])),
        (ValueError, "features has shape", lambda: pk.sparse.voxelize(points, 1, features=points[0])),
        (TypeError, "voxel_size holds '1'", lambda: pk.sparse.voxelize(points, "1")),
        (ValueError, "features has 4 rows and coords 2", lambda: pk.sparse.to_dense(points[0], coords, [3], 1)),
        (ValueError, "batch_size is -1", lambda: pk.sparse.to_dense(points[0, :2], coords, [3], -1)),
        (TypeError, "rules is a Tensor", lambda: pk.sparse.max_pool(points[0], coords)),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("site", [[0, 1], [0, -1], [0, 3], [1, 0]])
def test_a_bad_site_names_its_row(device, site):
    features, coords = torch.ones(2, 1, device=device), torch.tensor([[0, 1], site], device=device)

    def write_and_go_on():
        assert pk.sparse.to_dense(features, coords, [3], 1).flatten().tolist() == [0, 1, 0]
        pk.gather(features, coords[0])

    with pytest.raises(ValueError, match="row 1"):
        write_and_go_on()


@pytest.mark.parametrize("size", [0.05, 0.3])
def test_far_float32_points_lie_in_their_voxels(device, size):
    points = torch.tensor([500_020, -5_400_000]) + torch.arange(400)[:, None] * torch.tensor([0.03125, 0.5])
    voxels = pk.sparse.voxelize(points.to(device), size)
    cells = voxels.coords[voxels.indices, 1:].flip(1).cpu() + (torch.tensor(voxels.origin, dtype=float) / size).round()
    assert torch.equal(cells, (points.double() / size).floor())
