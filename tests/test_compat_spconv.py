"""The spconv drop-in, against dense convolution and against spconv's CPU build."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from polykern.compat import spconv


def occupied(dims):
    torch.manual_seed(dims)
    return torch.randn(2, *[9] * dims, 4) * (torch.rand(2, *[9] * dims, 1) < 0.2)


def network(library, dims):
    def layer(kind, *arguments, **options):
        return getattr(library, f"{kind}{dims}d")(*arguments, bias=False, **options)

    return library.SparseSequential(
        layer("SubMConv", 4, 6, 3, padding=1, indice_key="same"),
        nn.BatchNorm1d(6),
        layer("SubMConv", 6, 5, 3, indice_key="same"),
        layer("SubMConv", 5, 7, 1),
        layer("SubMConv", 7, 7, 3, dilation=2),
        layer("SparseConv", 7, 8, 3, 2, 1, indice_key="down"),
        layer("SparseConv", 8, 3, 1),
        layer("SparseInverseConv", 3, 4, 3, "down"),
        nn.ReLU(),
        getattr(library, f"SparseMaxPool{dims}d")(2),
        layer("SparseConv", 4, 5, 1, 2),
        last=layer("SparseConvTranspose", 5, 2, 2, 2),
    )


@pytest.mark.parametrize("dims", [2, 3])
def test_a_real_checkpoint_gives_the_real_outputs(device, dims):
    real = pytest.importorskip("spconv.pytorch")
    if not pytest.importorskip("spconv.cppconstants").CPU_ONLY_BUILD:
        pytest.skip("needs spconv's CPU build")
    theirs, ours, dense = network(real, dims), network(spconv, dims), occupied(dims)
    ours.load_state_dict(theirs.state_dict())
    # spconv's CPU kernels race when they have several threads.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.no_grad():
        expected = theirs(real.SparseConvTensor.from_dense(dense))
    torch.set_num_threads(threads)
    found = ours.to(device)(spconv.SparseConvTensor.from_dense(dense.to(device)))
    assert (found.spatial_shape, len(found.indices)) == (list(expected.spatial_shape), len(expected.indices))
    assert expected.features.any()
    assert_close(found.dense().cpu(), expected.dense())


def test_a_layer_and_its_gradients_equal_dense_convolution(device):
    dense = occupied(3).to(device).double()
    layer = spconv.SparseConv3d(4, 5, 3, 2, 1, bias=False).to(device).double()
    found = layer(spconv.SparseConvTensor.from_dense(dense)).dense()
    expected = nn.functional.conv3d(dense.movedim(-1, 1), layer.weight.movedim(-1, 1), stride=2, padding=1)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each.square().sum(), layer.weight)[0] for each in (found, expected)))


def test_a_1x1_weight_is_read_as_spconv_reads_it():
    layer = spconv.SubMConv2d(2, 3, 1, bias=False)
    layer.load_state_dict({"weight": torch.arange(6.0).view(3, 1, 1, 2)})
    one = spconv.SparseConvTensor(torch.tensor([[1.0, 0.0]]), torch.zeros(1, 3, dtype=torch.int32), [4, 4], 1)
    assert layer(one).features.tolist() == [[0, 1, 2]]


def test_what_is_not_supported_raises():
    with pytest.raises(NotImplementedError, match="groups=2"):
        spconv.SubMConv3d(4, 4, 3, groups=2)
    with pytest.raises(ValueError, match="'absent'"):
        spconv.SparseInverseConv3d(4, 4, 3, "absent")(spconv.SparseConvTensor.from_dense(occupied(3)))


def test_points_to_voxels_keeps_the_first_of_each(device):
    points = torch.tensor([[2.5, 0.5], [9.0, 0.0], [0.1, 1.2], [2.1, 0.2], [1.5, 0.5], [2.9, 0.9]], device=device)
    to_voxels = spconv.PointToVoxel([1, 1], [0, 0, 3, 2], 2, 2, 2, device)
    voxels, cells, counts, ids = to_voxels.generate_voxel_with_id(points)
    assert_close(voxels, torch.stack([points[[0, 3]], torch.stack([points[2], 0 * points[2]])]))
    assert (cells.tolist(), counts.tolist(), ids.tolist()) == ([[0, 2], [1, 0]], [2, 1], [0, -1, 1, 0, -1, 0])
    assert_close(to_voxels(points, empty_mean=True)[0][1], points[[2, 2]])
    assert spconv.gather_features_by_pc_voxel_id(counts, ids, 7).tolist() == [2, 7, 1, 2, 7, 2]
    assert to_voxels(points[1:2])[0].shape == (0, 2, 2)


def test_points_to_voxels_equals_the_real_one():
    real = pytest.importorskip("spconv.pytorch.utils")
    torch.manual_seed(0)
    points, options = torch.randn(5000, 4) * 2, ([0.3, 0.3, 0.5], [-3, -3, -2, 3, 3, 2], 4, 900, 3)
    ours, theirs = (library.PointToVoxel(*options).generate_voxel_with_id(points) for library in (spconv, real))
    assert_close(ours, theirs)
