"""Sparse convolution against PyTorch's dense convolution at the active sites."""

import functools
import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional

import polykern as pk

KERNELS = [
    ((6, 7, 8), 3, {"submanifold": True}),
    ((6, 7, 8), (1, 3, 5), {"submanifold": True, "dilation": (1, 2, 1)}),
    ((6, 7, 8), (2, 3, 4), {"submanifold": True}),
    ((6, 7, 8), 5, {"submanifold": True}),
    ((6, 7, 8), 1, {"submanifold": True}),
    ((6, 7, 8), 3, {"stride": 2, "padding": 1}),
    ((6, 7, 8), (3, 1, 2), {"stride": (2, 1, 3), "padding": (0, 1, 1), "dilation": (2, 1, 1)}),
    ((4, 5, 6), 2, {"stride": 2, "transposed": True}),
    ((4, 5, 6), 3, {"stride": (1, 2, 3), "padding": 1, "output_padding": (0, 1, 2), "dilation": 2, "transposed": True}),
    ((15, 17), 7, {"submanifold": True}),
    ((15, 17), 3, {}),
    ((15, 17), (4, 3), {"stride": 2, "padding": (1, 0), "transposed": True}),
    ((90,), 4, {"stride": 3}),
]
ERRORS = {torch.float64: 1e-14, torch.float32: 1e-6, torch.float16: 5e-4, torch.bfloat16: 4e-3}


def random_sites(shape, share=0.2):
    torch.manual_seed(0)
    coords = (torch.rand(2, *shape) < share).nonzero()
    return coords[torch.randperm(len(coords))]


def densify(features, coords, shape):
    return features.new_zeros(2, *shape, features.shape[1]).index_put(tuple(coords.T.long()), features).movedim(-1, 1)


def at_sites(dense, coords):
    return dense.movedim(1, -1)[tuple(coords.T.long())]


def dense_conv(dense, weight, bias=None, *, submanifold=False, transposed=False, **options):
    dims, weight = dense.ndim - 2, weight.movedim(-1, 1)
    if transposed:
        return getattr(functional, f"conv_transpose{dims}d")(dense, weight.transpose(0, 1), bias, **options)
    return getattr(functional, f"conv{dims}d")(
        dense, weight, bias, **({"padding": "same"} if submanifold else {}), **options
    )


def operands(rules, channels, columns, dtype=torch.float64, groups=1):
    shapes = (len(rules.in_coords), channels), (columns, *rules.kernel_size, channels // groups), (columns,)
    return [torch.randn(shape).to(rules.in_coords.device, dtype).requires_grad_() for shape in shapes]


def assert_layer_matches(rules, oracle, channels, columns, dtype, error=None, **options):
    ours = operands(rules, channels, columns, dtype, options.get("groups", 1))
    exact = [operand.detach().cpu().double().requires_grad_() for operand in ours]
    out = pk.sparse.conv(*ours[:2], rules, bias=ours[2], **options)
    dense = oracle(densify(exact[0], rules.in_coords.cpu(), rules.in_shape), *exact[1:])
    assert (out.dtype, dense.shape[2:]) == (dtype, rules.out_shape)
    expected, gradient = at_sites(dense, rules.out_coords.cpu()), torch.randn_like(out)
    found = out, *torch.autograd.grad(out, ours, gradient)
    wanted = expected, *torch.autograd.grad(expected, exact, gradient.cpu().double())
    for value, right in zip(found, wanted, strict=True):
        assert (value.cpu().double() - right).norm() <= (error or ERRORS[dtype]) * right.norm()


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("shape", "kernel_size", "options"), KERNELS)
def test_every_kind_of_kernel(device, shape, kernel_size, options):
    coords = random_sites(shape)
    rules = pk.sparse.rulebook(coords.to(device), shape, kernel_size, **options)
    ones = torch.ones(1, *rules.kernel_size, 1)
    reached = dense_conv(densify(torch.ones(len(coords), 1), coords, shape), ones, **options)[:, 0].nonzero()
    assert torch.equal(rules.out_coords.cpu().long(), coords if options.get("submanifold") else reached)
    assert_layer_matches(rules, lambda *arguments: dense_conv(*arguments, **options), 3, 5, torch.float64)


@pytest.mark.parametrize("dtype", ERRORS)
@pytest.mark.parametrize(("channels", "columns"), [(3, 18), (18, 4), (64, 130)])
def test_types_and_channel_counts(device, dtype, channels, columns):
    rules = pk.sparse.rulebook(random_sites((5, 6, 7), 0.4).to(device), (5, 6, 7), 3, submanifold=True)
    assert_layer_matches(rules, lambda *arguments: dense_conv(*arguments, padding=1), channels, columns, dtype)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
@pytest.mark.parametrize(("channels", "columns", "groups"), [(12, 12, 12), (3, 6, 3), (12, 20, 4)])
@pytest.mark.parametrize(("kernel_size", "options"), [(5, {"submanifold": True}), (3, {"stride": 2})])
def test_groups(device, dtype, channels, columns, groups, kernel_size, options):
    rules = pk.sparse.rulebook(random_sites((5, 6, 7), 0.4).to(device), (5, 6, 7), kernel_size, **options)
    oracle = functools.partial(dense_conv, groups=groups, **options)
    assert_layer_matches(rules, oracle, channels, columns, dtype, groups=groups)


@pytest.mark.parametrize("groups", [2, 4])
def test_a_nan_stays_in_its_group(device, groups):
    rules = pk.sparse.rulebook(random_sites((5, 6)).to(device), (5, 6), 3)
    features, weight, _ = (each.detach() for each in operands(rules, 4, 4, torch.float32, groups))
    features[:, 0] = torch.nan
    assert pk.sparse.conv(features, weight, rules, groups=groups).isnan().any(0).sum() == 4 // groups


def test_average_pooling_counts_active_sites(device):
    coords = random_sites((6, 7))
    rules = pk.sparse.rulebook(coords.to(device), (6, 7), 3, stride=2, padding=1)
    features = operands(rules, 3, 1)[0]
    planes = [densify(rows, coords, (6, 7)) for rows in (features.cpu(), torch.ones(len(coords), 1))]
    sums, counts = (
        at_sites(functional.avg_pool2d(each, 3, 2, 1, divisor_override=1), rules.out_coords.cpu()) for each in planes
    )
    torch.testing.assert_close(pk.sparse.average_pool(features, rules).cpu(), sums / counts)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda rows: pk.sparse.average_pool(rows, rules), features, fast_mode=True)


@pytest.mark.gpu
def test_tf32_only_when_allowed():
    rules = pk.sparse.rulebook(random_sites((5, 6, 7)).cuda(), (5, 6, 7), 3)
    assert_layer_matches(rules, dense_conv, 18, 4, torch.float32, 1e-3, allow_tf32=True)
    if torch.cuda.get_device_capability() >= (8, 0):
        with pytest.raises(AssertionError):
            assert_layer_matches(rules, dense_conv, 18, 4, torch.float32, allow_tf32=True)


def test_an_inverse_is_a_transposed_convolution_at_the_earlier_sites(device):
    coords = random_sites((6, 7, 8)).to(device)
    rules = pk.sparse.rulebook(coords, (6, 7, 8), 3, stride=2, padding=1).inverse()
    assert torch.equal(rules.out_coords.long(), coords)
    options = {"stride": 2, "padding": 1, "output_padding": (1, 0, 1), "transposed": True}
    assert_layer_matches(rules, lambda *arguments: dense_conv(*arguments, **options), 3, 5, torch.float64)


@pytest.mark.parametrize("options", [{"submanifold": True}, {"stride": 2}, {"transposed": True}])
def test_no_voxels(device, options):
    rules = pk.sparse.rulebook(torch.zeros(0, 4, dtype=torch.int32, device=device), (8, 8, 8), 3, **options)
    features, weight, bias = operands(rules, 3, 5)
    out = pk.sparse.conv(features, weight, rules, bias=bias)
    out.sum().backward()
    assert (out.shape, features.grad.shape) == ((0, 5), (0, 3))
    assert torch.equal(weight.grad, torch.zeros_like(weight))


def test_sites_that_reach_no_output(device):
    rules = pk.sparse.rulebook(torch.tensor([[0, 1, 1]], device=device), (4, 4), 1, stride=2)
    features, weight, bias = operands(rules, 3, 5)
    pk.sparse.conv(features, weight, rules).sum().backward()
    assert (features.grad.tolist(), weight.grad.abs().max()) == ([[0, 0, 0]], 0)
    assert torch.equal(pk.sparse.conv(features[:0], weight, rules.inverse(), bias=bias), bias[None])


def test_a_grid_of_more_than_32_bits(device):
    rules = pk.sparse.rulebook(torch.tensor([[0, 1, 1, 1]], device=device), [1324] * 3, 2, stride=2, transposed=True)
    assert rules.out_coords.tolist() == [[0, z, y, x] for z in (2, 3) for y in (2, 3) for x in (2, 3)]


def test_bfloat16_neighbours(device):
    rules = pk.sparse.rulebook(torch.tensor([[0, 1, 1, 1], [0, 1, 1, 2]], device=device), [4] * 3, 3, submanifold=True)
    features = torch.tensor([[1.0], [2.0]], dtype=torch.bfloat16, device=device)
    assert pk.sparse.conv(features, features.new_ones(1, 3, 3, 3, 1), rules).tolist() == [[3], [3]]


def test_half_precision_is_summed_in_float32(device):
    rules = pk.sparse.rulebook(torch.ones(1, 64, 64, device=device).nonzero(), (64, 64), 64)
    ones = torch.ones(4096, 1, dtype=torch.float16, device=device)
    assert pk.sparse.conv(ones, ones.view(1, 64, 64, 1), rules).item() == 4096
    rules = pk.sparse.rulebook(rules.in_coords, (64, 64), 1)
    assert pk.sparse.conv_weight_gradient(ones, ones, rules).item() == 4096


def test_nan_reaches_only_its_neighbours(device):
    rules = pk.sparse.rulebook(random_sites((15, 17)).to(device), (15, 17), 3, submanifold=True)
    features, weight, _ = operands(rules, 3, 18, torch.float16)
    out = pk.sparse.conv(features.detach().index_fill(0, torch.tensor(0, device=device), torch.nan), weight, rules)
    assert torch.equal(out.isnan().any(1), (rules.neighbors == 0).any(1))


@pytest.mark.parametrize("row", [[0, 1, 1], [0, -1, 1], [0, 1, 4], [-1, 1, 1]])
def test_a_bad_site_names_its_row(device, row):
    with pytest.raises(ValueError, match="coords row 2"):
        pk.sparse.rulebook(torch.tensor([[0, 1, 1], [0, 2, 1], row], device=device), (4, 4), 3)


def test_bad_arguments(device):
    coords = random_sites((6, 7)).to(device)
    rules = pk.sparse.rulebook(coords, (6, 7), 3, submanifold=True)
    features, weight, bias = operands(rules, 3, 5)
    for error, phrase, call in [
        (ValueError, r"kernel_size \[3, 3\]", lambda: pk.sparse.conv(features, weight.view(5, 1, 9, 3), rules)),
        (ValueError, "features has shape", lambda: pk.sparse.conv(features[1:], weight, rules)),
        (ValueError, "bias has shape", lambda: pk.sparse.conv(features, weight, rules, bias=bias[1:])),
        (TypeError, "weight has type torch.float32", lambda: pk.sparse.conv(features, weight.float(), rules)),
        (TypeError, "features has type", lambda: pk.sparse.conv(features.long(), weight, rules)),
        (TypeError, "is None", lambda: pk.sparse.conv(features, None, rules)),
        (TypeError, "rules is a Tensor", lambda: pk.sparse.conv(features, weight, coords)),
        (TypeError, "coords has type", lambda: pk.sparse.rulebook(coords.float(), (6, 7), 3)),
        (TypeError, "kernel_size is 2.5", lambda: pk.sparse.rulebook(coords, (6, 7), 2.5)),
        (TypeError, "spatial_shape is 6", lambda: pk.sparse.rulebook(coords, 6, 3)),
        (ValueError, "padding is -1", lambda: pk.sparse.rulebook(coords, (6, 7), 3, padding=-1)),
        (ValueError, "one value, or 2", lambda: pk.sparse.rulebook(coords, (6, 7), (3, 3, 3))),
        (ValueError, "coords has shape", lambda: pk.sparse.rulebook(coords, (6, 7, 8), 3)),
        (ValueError, "submanifold", rules.inverse),
    ]:
        with pytest.raises(error, match=phrase):
            call()


@pytest.mark.gpu
def test_a_rulebook_stays_on_its_device():
    rules = pk.sparse.rulebook(random_sites((6, 7)), (6, 7), 3)
    features, weight, _ = operands(rules, 3, 5)
    with pytest.raises(ValueError, match="rules is on the CPU"):
        pk.sparse.conv(features.cuda(), weight.cuda(), rules)


def test_numpy_lists_and_strides():
    rules = pickle.loads(pickle.dumps(pk.sparse.rulebook([[0, 4], [0, 5]], [9], 3, submanifold=True)))
    assert repr(rules) == "Rulebook(kernel_size=(3,), 2 sites in (9,) -> 2 sites in (9,))"
    features, weight = np.array([[2.0], [1.0]], ">f8")[::-1], [[[100.0], [10.0], [1.0]]]
    out = pk.sparse.conv(features, weight, rules)
    assert (type(out), out.tolist()) == (np.ndarray, [[12], [120]])
    assert pk.sparse.conv_input_gradient([[1.0], [0.0]], weight, rules).tolist() == [[10], [1]]
    assert pk.sparse.conv_weight_gradient(features, [[1.0], [0.0]], rules).tolist() == [[[0], [1], [2]]]


@pytest.mark.parametrize("options", [{"submanifold": True}, {"stride": 2}])
def test_the_same_bits_twice(device, options):
    def run():
        rules = pk.sparse.rulebook(random_sites((8, 40, 40)).to(device), (8, 40, 40), 3, **options)
        features, weight, _ = operands(rules, 18, 4, torch.float32)
        out = pk.sparse.conv(features, weight, rules)
        return out, *torch.autograd.grad(out, (features, weight), out)

    assert all(map(torch.equal, run(), run()))


@pytest.mark.parametrize("options", [{"submanifold": True}, {"stride": 2}])
def test_first_and_second_derivatives(device, options):
    rules = pk.sparse.rulebook(random_sites((5, 5), 0.3).to(device), (5, 5), 3, **options)

    def layer(features, weight, bias):
        return pk.sparse.conv(features, weight, rules, bias=bias)

    assert torch.autograd.gradcheck(layer, operands(rules, 2, 3), fast_mode=True)
    assert torch.autograd.gradgradcheck(layer, operands(rules, 2, 3), fast_mode=True)


@pytest.mark.gpu
def test_a_cuda_graph_replays_a_layer_and_its_gradients():
    rules = pk.sparse.rulebook(random_sites((8, 20, 20)).cuda(), (8, 20, 20), 3, submanifold=True)
    features, weight, _ = (operand.detach() for operand in operands(rules, 3, 18, torch.float16))

    def step():
        out = pk.sparse.conv(features, weight, rules)
        return (
            out,
            pk.sparse.conv_input_gradient(out, weight, rules),
            pk.sparse.conv_weight_gradient(features, out, rules),
        )

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    features.normal_()
    graph.replay()
    assert all(map(torch.equal, captured, step()))


@pytest.mark.gpu
def test_features_of_more_than_2_to_the_31_values():
    rows, channels = (1 << 24) + 1000, 128
    if torch.cuda.mem_get_info()[0] < 16 << 30:
        pytest.skip("needs 16 GiB of GPU memory")
    rules = pk.sparse.rulebook(torch.ones(1, rows, device="cuda").nonzero(), [rows], 3, submanifold=True)
    features = torch.empty(rows, channels, dtype=torch.float16, device="cuda").normal_()
    weight = features.new_zeros(channels, 3, channels)
    weight[:, 2].fill_diagonal_(1)
    out = pk.sparse.conv(features, weight, rules)
    assert torch.equal(out[:-1], features[1:])
    out[:-500] = 0
    exact = out[-500:].float().T @ features[-500:].float()
    torch.testing.assert_close(
        pk.sparse.conv_weight_gradient(features, out, rules)[:, 1].float(), exact, rtol=2e-3, atol=1e-2
    )
