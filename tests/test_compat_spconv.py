"""The spconv drop-in, against dense convolution and against spconv's CPU build."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from polykern.compat import spconv, tensorview


@pytest.fixture
def real():
    """spconv's CPU build, on one thread, since its kernels race on several."""
    library = pytest.importorskip("spconv.pytorch")
    if not pytest.importorskip("spconv.cppconstants").CPU_ONLY_BUILD:
        pytest.skip("needs spconv's CPU build")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield library
    torch.set_num_threads(threads)


def occupied(dims):
    torch.manual_seed(dims)
    return torch.randn(2, *[9] * dims, 4) * (torch.rand(2, *[9] * dims, 1) < (0.2 if dims > 1 else 0.7))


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


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_a_real_checkpoint_gives_the_real_outputs(real, device, dims):
    theirs, ours, dense = network(real, dims), network(spconv, dims), occupied(dims)
    ours.load_state_dict(theirs.state_dict())
    with torch.no_grad():
        expected = theirs(real.SparseConvTensor.from_dense(dense))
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


def test_a_dilated_transposed_layer_has_the_real_grid(real, device):
    dense = torch.randn(1, 4, 4, 4, 2)
    theirs, ours = (library.SparseConvTranspose3d(2, 3, 3, dilation=2, bias=False) for library in (real, spconv))
    ours.load_state_dict(theirs.state_dict())
    found = ours.to(device)(spconv.SparseConvTensor.from_dense(dense.to(device)))
    assert found.spatial_shape == [6, 6, 6]
    assert_close(found.dense().cpu(), theirs(real.SparseConvTensor.from_dense(dense)).dense())


def with_repeats(device, library=spconv, dtype=torch.float64):
    """Forty rows in a grid of 25 cells, so that sites have up to several rows."""
    torch.manual_seed(0)
    indices = nn.functional.pad(torch.randint(5, (40, 2), dtype=torch.int32), (1, 0))
    return library.SparseConvTensor(torch.randn(40, 4, dtype=dtype).to(device), indices.to(device), [5, 5], 1)


@pytest.mark.parametrize("options", [{}, {"groups": 2}, {"kernel_size": (2, 4)}, {"kernel_size": 2, "dilation": 2}])
def test_each_row_of_a_site_is_its_own_centre_among_the_first_rows(device, options):
    x, layer = with_repeats(device), spconv.SubMConv2d(4, 6, **{"kernel_size": 3} | options).to(device).double()
    sites = [tuple(site) for site in x.indices.tolist()]
    found = layer(x).features
    for row, site in enumerate(sites):
        others = sorted({sites.index(other) for other in sites if other != site})
        assert_close(found[row], layer(x.select_by_index([row, *others])).features[0])


def test_repeated_sites_go_down_and_up_as_in_spconv(real, device):
    def layers(library):
        down = library.SparseConv2d(4, 5, 3, 2, 1, bias=False, indice_key="down")
        return library.SparseSequential(down, library.SparseInverseConv2d(5, 3, 3, "down", bias=False))

    theirs, ours = layers(real), layers(spconv).to(device)
    ours.load_state_dict(theirs.state_dict())
    x, their_x = with_repeats(device, spconv, torch.float32), with_repeats("cpu", real, torch.float32)
    assert_close(ours(x).features.cpu(), theirs(their_x).features)
    assert_close(x.dense().cpu(), their_x.dense())
    pooled = real.SparseMaxPool2d(2)(their_x).dense()
    assert_close(spconv.SparseMaxPool2d(2)(x).dense().relu().cpu(), pooled)


@pytest.mark.parametrize("pool", [spconv.SparseMaxPool, spconv.SparseAvgPool])
def test_repeated_sites_have_the_right_gradients(device, pool):
    x = with_repeats(device)
    down, up = spconv.SparseConv2d(2, 2, 2, 2, indice_key="down"), spconv.SparseInverseConv2d(2, 2, 2, "down")
    same = spconv.SubMConv2d(4, 2, 3).to(device).double()
    rest = spconv.SparseSequential(down, up).to(device).double()

    def outputs(features, weight):
        y = torch.func.functional_call(same, {"weight": weight}, (x.replace_feature(features),))
        return rest(y).features, y.dense(), pool(2, 3, 2)(y).features, pool(2, 3, subm=True)(y).features

    inputs = x.features.clone().requires_grad_(), same.weight
    assert torch.autograd.gradcheck(outputs, inputs, fast_mode=True)
    assert_close(outputs(*inputs), outputs(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.needs("torch", "2.4")
def test_repeated_sites_have_second_derivatives_and_transforms(device, groups):
    x, layer = with_repeats(device), spconv.SubMConv2d(4, 6, 3, groups=groups).to(device).double()

    def output(features, weight, bias):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, x.replace_feature(features)).features

    inputs = x.features.clone().requires_grad_(), layer.weight, layer.bias
    assert torch.autograd.gradcheck(output, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(output, inputs, fast_mode=True)
    expected = torch.autograd.grad(output(*inputs).sin().sum(), inputs)
    gradients = torch.func.grad(lambda *given: output(*given).sin().sum(), (0, 1, 2))
    assert_close(gradients(*inputs), expected)
    for each in zip(*torch.vmap(gradients, (0, None, None))(inputs[0].expand(2, -1, -1), *inputs[1:]), strict=True):
        assert_close(each, expected)


def test_repeated_sites_train_under_autocast(device):
    x, layer = with_repeats(device, dtype=torch.float32), spconv.SubMConv2d(4, 8, 3).to(device)
    with torch.autocast(device, torch.bfloat16):
        found = layer(x).features
    assert found.dtype == torch.bfloat16
    both = [(each, torch.autograd.grad(each.sum(), layer.weight)) for each in (found.float(), layer(x).features)]
    assert_close(*both, rtol=0.05, atol=0.1)


@pytest.mark.needs("torch", "2.7")
def test_a_compiled_model_takes_repeated_sites(device):
    x, model = with_repeats(device), spconv.SubMConv2d(4, 2, 3).to(device).double()
    both = [each(x).features for each in (torch.compile(model, backend="aot_eager"), model)]
    assert_close(*[(found, torch.autograd.grad(found.sin().sum(), model.weight)) for found in both])


def test_a_1x1_weight_is_read_as_spconv_reads_it():
    layer = spconv.SubMConv2d(2, 3, 1, bias=False)
    layer.load_state_dict({"weight": torch.arange(6.0).view(3, 1, 1, 2)})
    one = spconv.SparseConvTensor(torch.tensor([[1.0, 0.0]]), torch.zeros(1, 3, dtype=torch.int32), [4, 4], 1)
    assert layer(one).features.tolist() == [[0, 1, 2]]


def test_a_wrapper_may_write_the_private_features():
    x = spconv.SparseConvTensor.from_dense(occupied(3))
    x._features = torch.ones(len(x.indices), 2, 3)
    assert x.features is x._features
    assert (x + x).features.shape == (len(x.indices), 2, 3)
    copied = "voxel_num", "benchmark", "benchmark_record", "thrust_allocator", "_timer", "force_algo", "int8_scale"
    assert not any(getattr(x, name) for name in copied)


def test_keys_give_the_sites_and_layers_share_rulebooks_without_them(device):
    x = spconv.SparseConvTensor.from_dense(occupied(3).to(device))
    same, keyed = spconv.SubMConv3d(4, 4, 3).to(device), spconv.SubMConv3d(4, 4, 3, indice_key="late").to(device)
    down = spconv.SparseConv3d(4, 4, 2, 2, indice_key="down", record_voxel_count=True).to(device)
    fine = same(x)
    coarse = down(fine)
    assert coarse.indice_dict["down"].out_indices is coarse.indices
    assert down.get_max_num_voxels().tolist() == [len(coarse.indices)]
    back = keyed(spconv.SparseInverseConv3d(4, 4, 2, "down").to(device)(same(coarse)))
    assert back.indice_dict["late"] is fine.indice_dict.submanifold[0]
    assert (list(x.indice_dict), list(back.indice_dict)) == ([], ["down", "late"])
    fine.indices[:, 1:] *= 2
    fine.spatial_shape = [18] * 3
    assert_close(same(fine).features, fine.features @ same.weight[:, 1, 1, 1].T + same.bias)


def test_an_added_input_comes_before_the_activation():
    x, layer = spconv.SparseConvTensor.from_dense(occupied(2)), spconv.SubMConv2d(4, 4, 3)
    expected = layer(x).features + x.features
    assert_close(layer(x, x).features, expected)
    layer.act_type = tensorview.gemm.Activation.ReLU
    assert_close(layer(x, add_input=x).features, expected.relu())


def test_average_and_global_pooling_count_only_active_sites(device):
    dense = occupied(2).to(device)
    x, planes = spconv.SparseConvTensor.from_dense(dense), dense.movedim(-1, 1)
    sums, counts = (
        nn.functional.avg_pool2d(each, 3, 2, 1, divisor_override=1) for each in (planes, 1.0 * (planes != 0))
    )
    assert_close(spconv.SparseAvgPool2d(3, 2, 1)(x).dense(), sums / counts.clamp(min=1))
    items = [x.features[x.indices[:, 0] == item] for item in range(2)]
    assert_close(spconv.SparseGlobalAvgPool()(x), torch.stack([rows.mean(0) for rows in items]))
    assert_close(spconv.SparseGlobalMaxPool()(x), torch.stack([rows.amax(0) for rows in items]))


def test_tables_branch_and_join(device):
    dense = occupied(2).to(device)
    x, other = spconv.SparseConvTensor.from_dense(dense), spconv.SparseConvTensor.from_dense(dense.flip(1))
    branches = spconv.ConcatTable().add(spconv.Identity()).add(spconv.SparseReLU())
    both = [x.features, x.features.relu()]
    assert_close(spconv.SparseSequential(branches, spconv.JoinTable())(x).features, torch.cat(both, 1))
    assert_close(spconv.SparseSequential(branches, spconv.AddTable())(x).features, sum(both))
    assert_close(spconv.SparseBatchNorm(4).to(device)(x).features, nn.BatchNorm1d(4).to(device)(x.features))
    assert_close(spconv.AddTableMisaligned()([x, other]).dense(False), dense + dense.flip(1))
    shuffled, part = x.select_by_index(torch.randperm(len(x.indices))), x.select_by_index(torch.arange(3))
    total = spconv.functional.sparse_add(part, shuffled)
    assert total.indices is shuffled.indices
    assert_close(total.dense(), x.dense() + part.dense())
    with pytest.raises(ValueError, match="AddTableMisaligned"):
        spconv.AddTable()([x, part])


def test_lists_of_pairs_give_what_the_layers_give(device):
    x = spconv.SparseConvTensor.from_dense(occupied(2).to(device))
    down, up = spconv.SparseConv2d(4, 5, 3, 2, 1, bias=False, indice_key="a"), spconv.SparseInverseConv2d(5, 2, 3, "a")
    coarse, window = down.to(device)(x), ([3, 3], [2, 2], [1, 1], [1, 1])
    sites, *pairs = spconv.ops.get_indice_pairs(x.indices, 2, x.spatial_shape, down.algo, *window, [0, 0])
    assert_close(sites, coarse.indices)
    assert_close((pairs[0] >= 0).sum(2).int(), pairs[1].expand(2, -1))
    assert spconv.ops.get_conv_output_size(x.spatial_shape, *window) == coarse.spatial_shape
    assert_close(spconv.functional.indice_conv(x.features, down.weight, *pairs, len(sites), down.algo), coarse.features)
    gradients = spconv.ops.indice_conv_backward(x.features, down.weight, coarse.features.detach(), *pairs)
    assert_close(gradients[1], torch.autograd.grad(coarse.features, down.weight, coarse.features)[0])
    back = spconv.functional.indice_inverse_conv(coarse.features, up.to(device).weight, *pairs, len(x.indices), up.algo)
    assert_close(back + up.bias, up(coarse).features)
    assert_close(spconv.ops.indice_maxpool(x.features, *pairs, len(sites)), spconv.SparseMaxPool2d(3, 2, 1)(x).features)


def test_what_is_not_supported_raises():
    with pytest.raises(NotImplementedError, match="SubMConv4d has 4 spatial axes, but polykern stands in"):
        spconv.SubMConv4d(4, 4, 3)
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


def test_the_array_generator_equals_the_real_one():
    theirs, their_arrays = pytest.importorskip("spconv.utils"), pytest.importorskip("cumm.tensorview")
    points = np.random.default_rng(0).normal(0, 2, (5000, 4)).astype(np.float32)
    options = [0.3, 0.3, 0.5], np.array([-3, -3, -2, 3, 3, 2], np.float32), 4, 900, 3
    generator = theirs.Point2VoxelCPU3d(*options)
    expected = generator.point_to_voxel(their_arrays.from_numpy(points))
    for arrays in (tensorview, their_arrays):
        found = spconv.utils.Point2VoxelCPU3d(*options).point_to_voxel(arrays.from_numpy(points))
        assert_close([each.numpy() for each in found], [each.numpy() for each in expected], rtol=0, atol=0)


def count_voxels(points):
    generator = spconv.utils.Point2VoxelCPU3d([0.1] * 3, [0, 0, 0, 1, 1, 1], 4, 2000, 40)
    return generator.point_to_voxel(tensorview.from_numpy(points))[2].numpy().sum()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_the_array_generator_runs_in_a_forked_loader():
    clouds = list(np.random.default_rng(0).uniform(0, 0.99, (2, 9000, 4)).astype(np.float32))
    assert count_voxels(clouds[0]) == 9000
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    loader = torch.utils.data.DataLoader(clouds, None, collate_fn=count_voxels, **options)
    assert list(loader) == [9000, 9000]


IMPORTS = """
import importlib.machinery, sys
import numpy as np, polykern

is_installed = sys.argv[1] == "installed"
if not is_installed:
    find = importlib.machinery.PathFinder.find_spec
    hidden = lambda name, *rest: None if name in ("spconv", "cumm") else find(name, *rest)
    importlib.machinery.PathFinder.find_spec = hidden
polykern.compat.install(*["spconv"] * is_installed)

import spconv
assert float(spconv.__version__[2:]) >= 2.2
spconv.constants.SPCONV_USE_DIRECT_TABLE = False
assert not hasattr(spconv.utils if not is_installed else importlib.import_module("spconv.utils"), "VoxelGenerator")
import cumm.tensorview as tv
from spconv.utils import Point2VoxelCPU3d
generator = Point2VoxelCPU3d([1, 1, 1], [0, 0, 0, 4, 4, 4], 3, 9, 2)
assert generator.point_to_voxel(tv.from_numpy(np.float32([[1, 2, 3]])))[1].numpy().tolist() == [[3, 2, 1]]

import spconv.pytorch as spconv
from spconv.pytorch import Identity, SparseConv4d, SubMConv4d, functional, ops
from spconv.pytorch.tables import AddTable
layer = spconv.SubMConv3d(1, 1, 3)
assert type(layer) is polykern.compat.spconv.SubMConv3d and isinstance(layer, spconv.conv.SparseConvolution)
assert spconv.modules.is_spconv_module(layer) and spconv.modules.is_spconv_module(AddTable())
assert hasattr(ops, "implicit_gemm") == is_installed
if is_installed:
    from spconv.pytorch.hash import HashTable
"""


@pytest.mark.parametrize("state", ["missing", "installed"])
def test_the_imports_of_repositories_find_the_drop_in(state):
    if state == "installed" and not importlib.util.find_spec("spconv"):
        pytest.skip("needs spconv")
    subprocess.run([sys.executable, "-c", IMPORTS, state], check=True, timeout=200)
