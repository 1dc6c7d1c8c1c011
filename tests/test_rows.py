import copy
import pickle

import numpy as np
import pytest
import torch

import polykern as pk

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
REDUCTIONS = ["sum", "mean", "max", "min"]


def table(device, shape=(7, 5), size=6, dtype=torch.int64):
    return torch.randint(-1, size, shape, generator=torch.Generator().manual_seed(0)).to(device, dtype)


def values(device, *shape, dtype=torch.float64, grad=False):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1)).to(device, dtype).requires_grad_(grad)


def torch_reduce(rows, indices, reduce, size):
    rows, indices = rows[indices >= 0].double(), indices[indices >= 0].long()
    name = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    zeros = rows.new_zeros(size, rows.shape[1])
    return zeros.scatter_reduce(0, indices[:, None].expand_as(rows), rows, name, include_self=False)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("channels", "index_type"), [(3, torch.int32), (16, torch.int64)])
def test_agrees_with_pytorch(device, dtype, channels, index_type):
    features, indices = values(device, 6, channels, dtype=dtype), table(device, dtype=index_type)
    rows = values(device, 7, 5, channels, dtype=dtype)
    assert torch.equal(pk.gather(features, indices), features[indices] * (indices >= 0)[..., None])
    for given in (indices, pk.invert_indices(indices, 6)):
        sums, out = torch_reduce(rows, indices, "sum", 6), features.clone()
        torch.testing.assert_close(pk.scatter_add(rows, given, size=6), sums.to(dtype))
        assert pk.scatter_add(rows, given, out=out) is out
        torch.testing.assert_close(out, (features + sums).to(dtype))
        for reduce in REDUCTIONS:
            torch.testing.assert_close(
                pk.scatter_reduce(rows, given, reduce), torch_reduce(rows, indices, reduce, 6).to(dtype)
            )


def test_numpy_arrays_and_lists():
    features = np.arange(12, dtype=">f4").reshape(4, 3)[::-1]
    features.flags.writeable = False
    gathered = pk.gather(features, [[3], [-1]])
    assert isinstance(gathered, np.ndarray)
    assert gathered.tolist() == [[[0, 1, 2]], [[0, 0, 0]]]
    assert pk.gather(features, 3).tolist() == [0, 1, 2]
    assert pk.gather(features, []).shape == (0, 3)
    assert pk.scatter_add([[1.0], [2.0], [4.0]], [2, -1, 2]).tolist() == [[0], [0], [5]]
    inverted = pickle.loads(pickle.dumps(copy.deepcopy(pk.invert_indices(np.uint8([1, 1])))))
    assert repr(inverted) == "InvertedIndex(shape=(2,), size=2)"
    assert pk.scatter_reduce([[1.0], [2.0]], inverted, "mean").tolist() == [[0], [1.5]]
    assert pk.gather([[1.0], [2.0]], inverted).tolist() == [[2], [2]]


def test_half_precision_ones_add_up(device):
    ones = torch.ones(4096, 1, dtype=torch.float16, device=device)
    assert pk.scatter_add(ones, torch.zeros(4096, dtype=torch.int32, device=device), size=1).item() == 4096


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("channels", [16, 40])
def test_unique_halves_are_rounded_once(device, dtype, channels):
    """Any finite bits, subnormals included."""
    bits = torch.randint(-(2**15), 2**15, (2, 500, channels), generator=torch.Generator().manual_seed(0))
    out, rows = bits.short().view(dtype).nan_to_num().to(device)
    expected = (out.float() + rows.flip(0).float()).to(dtype)
    pk.scatter_add(rows, torch.arange(499, -1, -1, device=device), out=out, unique=True)
    assert torch.equal(out, expected)


def test_out_may_be_strided(device):
    whole, indices = torch.ones(3, 4, device=device), torch.tensor([2, 0], device=device)
    pk.scatter_add(torch.full((2, 2), 2.0, device=device), indices, out=whole[:, ::2], unique=True)
    assert whole.tolist() == [[3, 1, 3, 1], [1, 1, 1, 1], [3, 1, 3, 1]]


def test_nothing_to_do(device):
    rows, none = values(device, 0, 4, grad=True), table(device, (0,))
    for reduce in REDUCTIONS:
        reduced = pk.scatter_reduce(rows, none, reduce, size=2)
        reduced.sum().backward()
        assert reduced.tolist() == [[0] * 4] * 2
    assert pk.scatter_add(rows, none).shape == rows.grad.shape == pk.gather(rows, none).shape == (0, 4)


@pytest.mark.parametrize("targets", [3000, 500])
def test_the_sum_is_the_same_for_any_thread_count(targets):
    """Short sums have NumPy's bits. Long ones are compensated, and so are nearer to float64."""
    rng, before = np.random.default_rng(0), pk.info().threads
    rows, indices = rng.standard_normal((60_000, 9), np.float32), rng.integers(0, targets, 60_000)
    plain, exact = np.zeros((targets, 9), np.float32), np.zeros((targets, 9))
    np.add.at(plain, indices, rows)
    np.add.at(exact, indices, rows)
    expected, reduced = pk.scatter_add(rows, indices), pk.scatter_reduce(rows, indices, "sum")
    for sums in (expected, reduced):
        if targets == 3000:
            assert np.array_equal(sums, plain)
        else:
            assert np.abs(sums - exact).mean() < np.abs(plain - exact).mean()
    try:
        for threads in (1, 3):
            pk.set_threads(threads)
            assert np.array_equal(pk.scatter_add(rows, indices), expected)
            assert np.array_equal(pk.scatter_reduce(rows, indices, "sum"), reduced)
    finally:
        pk.set_threads(before)


def test_gradients(device):
    features, rows, indices = values(device, 6, 2, grad=True), values(device, 3, 4, 2, grad=True), table(device, (3, 4))
    for given in (indices, pk.invert_indices(indices, 6)):

        def linear(features, rows, given=given):
            added = pk.scatter_add(rows, given, out=features.clone())
            return pk.gather(features, given), pk.scatter_add(rows, given, size=6), added

        assert torch.autograd.gradcheck(linear, (features, rows), fast_mode=True)
        assert torch.autograd.gradgradcheck(linear, (features, rows), fast_mode=True)
    for reduce in REDUCTIONS:
        assert torch.autograd.gradcheck(lambda rows, reduce=reduce: pk.scatter_reduce(rows, indices, reduce), rows)


def test_autograd_notices_a_changed_out():
    out = values("cpu", 6, 2, grad=True).exp()
    with torch.no_grad():
        pk.scatter_add(values("cpu", 1, 2), [0], out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def network(features, indices):
    inverted = pk.invert_indices(indices, len(features))
    rows = pk.gather(features, inverted).sin() + pk.gather(features, indices)
    sums = pk.scatter_add(rows.detach(), indices, out=torch.ones_like(features))
    return sums * pk.scatter_add(rows, indices, size=len(features)) + pk.scatter_reduce(rows, inverted, "max")


@pytest.mark.needs("torch", "2.7")
def test_compiles_to_one_graph(device):
    features, indices = values(device, 6, 2, grad=True), table(device)
    eager, compiled = (
        network(features, indices),
        torch.compile(network, fullgraph=True, backend="aot_eager")(features, indices),
    )
    assert torch.equal(eager, compiled)
    torch.testing.assert_close(*(torch.autograd.grad(result.sum(), features) for result in (eager, compiled)))


def test_bad_calls_are_named_and_change_nothing():
    out, rows = np.ones((3, 2)), np.ones((2, 2))
    for error, message, call in [
        (IndexError, r"indices\[1\] is 3", lambda: pk.scatter_add(rows, [0, 3], out=out)),
        (IndexError, r"indices\[0\] is -2", lambda: pk.gather(out, [-2])),
        (TypeError, "indices has type float64", lambda: pk.scatter_add(rows, [0.0, np.nan])),
        (TypeError, "features has type complex128", lambda: pk.gather([[1j]], [0])),
        (TypeError, "rows has type uint8", lambda: pk.scatter_add(np.uint8([1]), [0])),
        (TypeError, "rows has type float32", lambda: pk.scatter_add(np.float32(rows), [0, 1], out=out)),
        (TypeError, "out is a list", lambda: pk.scatter_add(rows, [0, 1], out=out.tolist())),
        (TypeError, "out is a ndarray", lambda: pk.scatter_add(torch.tensor(rows), [0, 1], out=out)),
        (ValueError, "out is read-only", lambda: pk.scatter_add(rows, [0, 1], out=np.broadcast_to(1.0, (3, 2)))),
        (ValueError, "out shares memory", lambda: pk.scatter_add(out[1:], [0, 1], out=out)),
        (ValueError, "size is 2, but out has 3", lambda: pk.scatter_add(rows, [0, 1], size=2, out=out)),
        (ValueError, "size is -1", lambda: pk.scatter_add(rows, [0, 1], size=-1)),
        (ValueError, "reduce is 'mul'", lambda: pk.scatter_reduce(rows, [0, 1], "mul")),
        (ValueError, "return_argument is set", lambda: pk.scatter_reduce(rows, [0, 1], "sum", return_argument=True)),
        (ValueError, "offsets runs from 1 to 2", lambda: pk.segment_reduce(rows, [1, 2], "sum")),
        (ValueError, "offsets falls from 2 to 1", lambda: pk.segment_reduce(rows, [0, 2, 1, 2], "sum")),
        (ValueError, r"weights has shape \[1\]", lambda: pk.interpolate(rows, [0, 1], [1.0])),
        (ValueError, "inverted for 2 rows", lambda: pk.gather(out, pk.invert_indices([0, 1]))),
        (MemoryError, "no memory", lambda: pk.scatter_add(rows, [0, 10**15])),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert (out == 1).all()


@pytest.mark.gpu
@pytest.mark.parametrize("unique", [False, True])
def test_gpu_skips_a_bad_index_and_raises_later(unique):
    rows, good = torch.ones(2, 1, device="cuda"), torch.tensor([0, 1], device="cuda")
    assert pk.scatter_add(rows, good * 7, size=2, unique=unique).tolist() == [[1], [0]]
    with pytest.raises(IndexError, match="index 7"):
        pk.gather(rows, good)
    assert pk.gather(rows, good * -5).tolist() == [[1], [0]]
    with pytest.raises(IndexError, match="index -5"):
        pk.gather(rows, good)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [1, 40, 30_000, 3_000_000])
def test_gpu_large_sums_are_right_and_repeat(size):
    rows, indices = values("cuda", 1_000_000, 4, dtype=torch.float32), table("cuda", (1_000_000,), size)
    for reduce in REDUCTIONS:
        found = pk.scatter_reduce(rows, indices, reduce, size=size)
        assert torch.equal(found, pk.scatter_reduce(rows, indices, reduce, size=size))
        torch.testing.assert_close(found, torch_reduce(rows, indices, reduce, size).float(), rtol=1e-5, atol=2e-3)
    if indices[indices >= 0].bincount().max() < 64:
        assert torch.equal(pk.scatter_add(rows, indices).cpu(), pk.scatter_add(rows.cpu(), indices.cpu()))


@pytest.mark.gpu
def test_gpu_replays_in_a_graph():
    features, indices = values("cuda", 600, 2), table("cuda", (9000,), 600)
    network(features, indices)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = network(features, indices)
    indices.copy_(indices.flip(0) // 2)
    graph.replay()
    assert torch.equal(result, network(features, indices))


@pytest.mark.gpu
def test_gpu_takes_more_than_two_billion_elements():
    size, channels = 2**21 + 3, 1024
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of GPU memory")
    rows, last = values("cuda", 2, channels, dtype=torch.float16), torch.tensor([size - 1, 5], device="cuda")
    features = pk.scatter_add(rows, last, size=size)
    pk.scatter_add(rows, last, out=features, unique=True)
    backwards = torch.arange(size - 1, -1, -1, device="cuda")
    flipped = pk.gather(features, backwards)
    assert torch.equal(flipped[size - 1 - last], 2 * rows)
    pk.scatter_add(flipped, backwards, out=features)
    assert torch.equal(features[last], 4 * rows)
    del features, flipped
    torch.cuda.empty_cache()


@pytest.mark.gpu
def test_gpu_takes_cupy_arrays():
    cupy = pytest.importorskip("cupy")
    rows, indices, out = cupy.asarray([[1.0], [2.0]]), cupy.asarray([1, 1]), cupy.ones((2, 1))
    assert pk.gather(pk.scatter_reduce(rows, indices, "mean"), indices).get().tolist() == [[1.5], [1.5]]
    assert pk.scatter_add(rows, indices, out=out).get().tolist() == [[1], [4]]


def test_big_endian_indices_give_the_size():
    assert pk.scatter_add(np.ones((2, 1)), np.array([2, 0], ">i8")).tolist() == [[1], [0], [1]]


def test_a_tensor_that_outlives_a_function_transform_keeps_its_gradient():
    weight, kept = torch.ones(2, 1, requires_grad=True), []

    def loss(x):
        kept.append(x * weight)
        return kept[0].sum()

    torch.func.grad(loss)(torch.tensor([[2.0], [3.0]]))
    pk.gather(kept[0], [1, 1]).sum().backward()
    assert weight.grad.tolist() == [[0], [6]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_long_sums_and_means_are_accurate(device, dtype):
    rows, zeros = torch.full((10**7, 1), 0.1, dtype=dtype, device=device), torch.zeros(10**7, device=device).int()
    tenth = rows[0].item()
    assert pk.scatter_reduce(rows, zeros, "mean", size=1).item() == tenth
    for sums in (pk.scatter_add(rows, zeros, size=1), pk.scatter_add(rows, zeros, out=rows.new_zeros(1, 1))):
        assert sums.item() == pytest.approx(tenth * 10**7, rel=2 * torch.finfo(dtype).eps)


def test_a_batch_reads_and_adds_to_its_own_rows(device):
    points = values(device, 3, 40, 2, grad=True)
    samples = pk.fps(points, 5, lengths=[40, 2, 0])
    groups = pk.ball_query(points, pk.gather(points, samples), 0.4, 6)
    for indices in (samples, groups, groups.int(), samples[:, 0]):
        assert (indices == -1).any()
        rows = pk.gather(points, indices)
        assert torch.equal(rows, torch.stack([pk.gather(*item) for item in zip(points, indices, strict=True)]))
        assert not rows[indices == -1].any()
        sums = torch.stack([pk.scatter_add(*item, size=40) for item in zip(rows, indices, strict=True)])
        assert torch.equal(pk.scatter_add(rows, indices, size=40, batched=True), sums)
        assert torch.equal(pk.scatter_add(rows.detach(), indices, out=torch.zeros_like(sums), batched=True), sums)
        assert torch.equal(torch.autograd.grad(rows, points, rows)[0], sums)


def test_an_index_may_not_reach_into_the_next_item():
    with pytest.raises(IndexError, match="4"):
        pk.gather(np.ones((2, 4, 1)), [[4], [0]])
    with pytest.raises(ValueError, match="batch"):
        pk.gather(np.ones((2, 4, 1)), [[0], [0], [0]])


def test_an_inverted_index_keeps_its_own_indices(device):
    indices, rows = torch.tensor([0, 1], device=device), torch.tensor([[1.0], [2.0]], device=device)
    inverted = pk.invert_indices(indices, 2)
    indices.zero_()
    assert pk.gather(rows, inverted).tolist() == pk.scatter_add(rows, inverted).tolist() == [[1], [2]]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.needs("torch", "2.3")
def test_gather_takes_any_type(device, dtype):
    features = np.random.default_rng(0).integers(-(2**63), 2**63, (4, 3)).astype(dtype)
    expected = np.stack([features[3], np.zeros(3, dtype), features[0]])
    assert (found := pk.gather(features, [3, -1, 0])).dtype == dtype
    assert np.array_equal(found, expected)
    found = pk.gather(torch.from_numpy(features).to(device), torch.tensor([3, -1, 0], device=device))
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32])
def test_single_values_and_integers(device, dtype):
    large = {torch.int32: 2**29 + 1, torch.int64: 2**61 + 1, torch.float32: 7}[dtype]
    rows = torch.tensor([large, -4, 3, large, 1], dtype=dtype, device=device)
    indices, mean = torch.tensor([2, 0, -1, 2, 0], device=device), -1.5 if dtype.is_floating_point else -2
    results = {"sum": [-3, 0, 2 * large], "mean": [mean, 0, large], "max": [1, 0, large], "min": [-4, 0, large]}
    for reduce, expected in results.items():
        for found in (
            pk.scatter_reduce(rows, indices, reduce),
            pk.segment_reduce(rows[[1, 4, 0, 3]], [0, 2, 2, 4], reduce),
        ):
            assert (found.dtype, found.tolist()) == (dtype, expected)
    assert pk.scatter_add(rows, indices, out=rows.new_ones(3)).tolist() == [-2, 1, 2 * large + 1]
    assert pk.gather(rows, indices).tolist() == [3, large, 0, 3, large]


def test_the_argument_is_the_first_row_with_the_extreme(device):
    rows = torch.tensor([[1.0, 5], [3, 5], [1, 2], [9, 9]], device=device)
    indices = torch.tensor([0, 0, 0, 2], device=device)
    for reduce, first in (("max", [1, 0]), ("min", [0, 2])):
        for found, argument in (
            pk.scatter_reduce(rows, indices, reduce, return_argument=True),
            pk.segment_reduce(rows, [0, 3, 3, 4], reduce, return_argument=True),
        ):
            assert (argument.dtype, argument.tolist()) == (torch.int64, [first, [-1, -1], [3, 3]])
            assert torch.equal(found, rows.gather(0, argument.clamp(min=0)) * (argument >= 0))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_segments_are_a_scatter_of_sorted_rows(device, reduce):
    lengths = torch.tensor([3, 0, 70, 1, 5000, 0], device=device)
    rows, offsets = values(device, 5074, 6, grad=True), torch.cat([lengths[:1] * 0, lengths.cumsum(0)])
    found = pk.segment_reduce(rows, offsets, reduce)
    expected = torch_reduce(rows, torch.repeat_interleave(lengths), reduce, 6)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(result.sin().sum(), rows) for result in (found, expected)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(6,), (6, 16), (7, 6, 3)])
def test_interpolate_is_a_weighted_gather(device, dtype, shape):
    features, indices = values(device, *shape, dtype=dtype, grad=True), table(device, (7, 4, 3))
    weights = values(device, 7, 4, 3, dtype=torch.float32, grad=True)
    rows = pk.gather(features.double(), indices)
    expected = (rows * weights.view(7, 4, 3, *[1] * (rows.ndim - 3))).sum(2).to(dtype)
    found = pk.interpolate(features, indices, weights)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, (features, weights), found) for each in (found, expected)))


def test_interpolate_has_second_derivatives(device):
    indices, inputs = table(device, (2, 4, 3)), (values(device, 2, 6, 2, grad=True), values(device, 2, 4, 3, grad=True))
    assert torch.autograd.gradgradcheck(lambda features, weights: pk.interpolate(features, indices, weights), inputs)


def test_a_long_segment_of_single_values_is_accurate_and_keeps_infinity(device):
    rows = torch.full((10**6 + 205,), 0.1, device=device)
    rows[7] = torch.inf
    assert pk.segment_reduce(rows, [0, 200, len(rows)], "mean").tolist() == [torch.inf, rows[0].item()]
