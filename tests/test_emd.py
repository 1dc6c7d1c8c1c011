import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import polykern as pk


def cloud(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).random(shape).astype(dtype)


def tensors(device, *arrays):
    return [torch.as_tensor(array, device=device) for array in arrays]


def optimum(x, y, squared=False):
    costs = cdist(x, y, "sqeuclidean" if squared else "euclidean")
    rows, columns = linear_sum_assignment(costs)
    return costs[rows, columns].mean(), columns


def assert_proven(x, y, result, tolerance=0.05):
    partners = result.assignment[result.assignment >= 0]
    assert len(partners.unique()) == len(partners) == min(len(x), len(y))
    distances = (x[result.assignment >= 0].double() - y[partners].double()).norm(dim=1)
    assert float(result.cost) == pytest.approx(float(distances.mean()), rel=1e-6)
    assert result.converged
    assert result.lower_bound <= result.cost <= (1 + tolerance + 1e-6) * result.lower_bound


def test_lists_and_arrays_give_numpy_results():
    result = pk.emd([[0], [100]], [[110], [10]])
    assert (result.cost, result.assignment.tolist(), result.distances.tolist()) == (10, [1, 0], [10, 10])
    assert isinstance(result.cost, np.float64)
    assert repr(result).startswith("Matching(cost 10, lower bound")
    x, y = cloud(0, 3, 40, 6)[:, ::-1, ::2], cloud(1, 3, 50, 3)
    batch = pk.emd(x, y)
    assert (batch.cost.dtype, batch.assignment.shape) == (np.float32, (3, 40))
    assert np.array_equal(batch.assignment, pk.emd(x.copy(), y).assignment)
    assert "3 pairs" in repr(batch)
    assert pk.emd(x[:0], y[:0]).cost.shape == (0,)


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize(("n", "m", "width"), [(700, 700, 3), (300, 340, 2), (200, 600, 3), (150, 150, 16)])
def test_exact_and_default_answers_against_scipy(device, n, m, width, squared):
    x, y = cloud(0, n, width), cloud(1, m, width)
    best, partners = optimum(x, y, squared)
    exact = pk.emd(*tensors(device, x, y), tolerance=0, squared=squared)
    assert exact.assignment.tolist() == partners.tolist()
    assert float(exact.cost) == pytest.approx(best, rel=1e-6)
    rough = pk.emd(*tensors(device, y, x), squared=squared)
    assert float(rough.lower_bound) <= best * (1 + 1e-6)
    assert best * (1 - 1e-6) <= float(rough.cost) <= 1.05 * float(rough.lower_bound)


def test_a_shuffled_copy_is_recovered_with_zero_gradient(device):
    order = np.random.default_rng(1).permutation(50_000)
    x, y = (side.requires_grad_() for side in tensors(device, cloud(0, 50_000, 3)[order], cloud(0, 50_000, 3)))
    result = pk.emd(x, y)
    result.cost.backward()
    assert result.cost == 0
    assert result.assignment.tolist() == order.tolist()
    assert not x.grad.any()
    assert not y.grad.any()


def test_each_of_600_pairs_is_as_if_alone(device):
    x, y = tensors(device, cloud(0, 600, 100, 3), cloud(1, 600, 100, 3))
    together = pk.emd(x, y)
    for item in range(0, 600, 37):
        assert torch.equal(together.assignment[item], pk.emd(x[item], y[item]).assignment)
    assert together.converged.all()


HARD_SHAPES = {
    "collapsed": lambda x, y: (0 * x + 0.4, y),
    "collapsed and fewer": lambda x, y: (0 * x[: len(x) * 9 // 10] + 0.4, y),
    "equal points": lambda x, y: (np.round(2 * x), np.round(2 * y)),
    "unequal clusters": lambda x, y: (x + 100 * (x[:, :1] > 0.5), y + 100 * (y[:, :1] > 0.52)),
    "line": lambda x, y: (x[:, :1], y[:, :1]),
    "line and fewer": lambda x, y: (x[:-30, :1], y[:, :1]),
    "rod": lambda x, y: (x * [1, 0.002, 0.002], y * [1, 0.002, 0.002]),
    "zero padding": lambda x, y: (x * (x[:, :1] < 0.5), y * (y[:, :1] < 0.6)),
    "few and far": lambda x, y: (x[:40] + 3, y),
}


@pytest.mark.parametrize("shape", HARD_SHAPES)
def test_hard_shapes_end_with_a_proof(device, shape):
    size = 1500 if device == "cpu" else 6000
    x, y = (side.float() for side in tensors(device, *HARD_SHAPES[shape](cloud(0, size, 3), cloud(1, size, 3))))
    assert_proven(x, y, pk.emd(x, y))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "m"), [(100_000, 100_000), (30_000, 31_000), (7, 100_000), (100_000, 7)])
def test_large_clouds(n, m, dtype):
    x, y = tensors("cuda", cloud(0, n, 3, dtype=dtype), cloud(1, m, 3, dtype=dtype))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = pk.emd(x, y)
    assert torch.cuda.max_memory_allocated() - before <= 512 * (n + m)
    assert_proven(x, y, result)


@pytest.mark.parametrize("squared", [False, True])
def test_clouds_on_a_line_are_matched_in_order(device, squared):
    x, y = cloud(0, 5000, 1), cloud(1, 5000, 1)
    result = pk.emd(*tensors(device, x, y), squared=squared)
    gaps = np.abs(np.sort(x, axis=0) - np.sort(y, axis=0)).astype(float)
    assert float(result.cost) == pytest.approx(np.mean(gaps ** (1 + squared)), rel=1e-6)
    assert result.converged


@pytest.mark.gpu
def test_results_repeat_and_replay_in_a_graph():
    x, y = tensors("cuda", cloud(0, 8, 3000, 3), cloud(1, 8, 3000, 3))
    expected = pk.emd(x, y)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = pk.emd(x, y)
    for _ in range(10):
        replayed.assignment.zero_()
        graph.replay()
        assert all(map(torch.equal, replayed, expected))


@pytest.mark.parametrize("squared", [False, True])
def test_gradients_of_both_clouds(device, squared):
    x, y = (side.double().requires_grad_() for side in tensors(device, cloud(0, 2, 6, 2), cloud(1, 2, 5, 2)))

    def solve(x, y):
        result = pk.emd(x, y, tolerance=0, squared=squared, x_lengths=[3, 6])
        return result.cost, result.distances

    assert torch.autograd.gradcheck(solve, (x, y))


def test_half_precision_computes_in_float32(device):
    x, y = (side.half() for side in tensors(device, cloud(0, 30, 3), cloud(1, 30, 3)))
    cost = pk.emd(x.requires_grad_(), y).cost
    cost.backward()
    assert (cost.dtype, x.grad.dtype) == (torch.float32, torch.float16)
    assert cost == pk.emd(x.float(), y.float()).cost


@pytest.mark.needs("torch", "2.7")
def test_compiles_as_one_graph(device):
    x, y = tensors(device, cloud(0, 2, 9, 3), cloud(1, 2, 8, 3))
    x.requires_grad_()

    def loss(x, y):
        return pk.emd(x, y).cost.sum() + pk.emd_matrix(x, y).sum()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert torch.equal(*(torch.autograd.grad(call(x, y), x)[0] for call in (loss, compiled)))


def test_the_matrix_holds_every_pair_and_reports_progress(device, monkeypatch):
    for name in ("_POINTS_A_STEP_ON_CPU", "_POINTS_A_STEP_ON_GPU"):
        monkeypatch.setattr(pk._emd, name, 240)
    a, b, lengths, reports = cloud(0, 5, 30, 3), cloud(1, 3, 40, 3), [30, 1, 20, 30, 7], []
    expected = [[optimum(x[:length], y)[0] for y in b] for x, length in zip(a, lengths, strict=True)]
    for progress in (False, lambda *report: reports.append(report)):
        costs = pk.emd_matrix(*tensors(device, a, b), tolerance=0, a_lengths=lengths, progress=progress)
        np.testing.assert_allclose(costs.cpu(), expected, rtol=1e-6)
    assert reports == [(6, 15), (12, 15), (15, 15)]


def test_the_bar_appears_only_in_a_long_call(capsys, monkeypatch):
    monkeypatch.setattr(pk._emd, "_POINTS_A_STEP_ON_CPU", 1)
    a = cloud(0, 2, 5, 3)
    assert not pk.emd_matrix(a, a).diagonal().any()
    assert not capsys.readouterr().err
    monkeypatch.setattr("tqdm.std.time", iter(range(0, 1000, 5)).__next__)
    pk.emd_matrix(a, a)
    assert "4/4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "error", "phrase"),
    [
        (lambda x: pk.emd(x, x[..., :2]), ValueError, "same last axis"),
        (lambda x: pk.emd(x, x[0]), ValueError, "same batch axis"),
        (lambda x: pk.emd(x, x, tolerance=-1), ValueError, "tolerance is -1"),
        (lambda x: pk.emd(x, x * np.nan), ValueError, "y holds NaN in item 0, row 0"),
        (lambda x: pk.emd(x, x, x_lengths=[1, 9]), ValueError, r"x_lengths\[1\] is 9"),
        (lambda x: pk.emd(x.astype(complex), x), TypeError, "complex128"),
        (lambda x: pk.emd_matrix(x[0], x[0]), ValueError, "two sets of clouds"),
        (lambda x: pk.emd_matrix(x, x, a_lengths=[1, 2, 3]), ValueError, "a_lengths has 3 entries"),
    ],
)
def test_bad_input_is_named(call, error, phrase):
    with pytest.raises(error, match=phrase):
        call(cloud(0, 2, 4, 3))
