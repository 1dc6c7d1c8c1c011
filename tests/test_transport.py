import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import polykern as pk


def random(seed, *shape):
    return np.random.default_rng(seed).random(shape)


def shares(weights, rows):
    weights = np.ones(rows) if weights is None else np.asarray(weights, float)
    return weights / weights.sum()


def optimum(x, y, a, b, squared):
    ot = pytest.importorskip("ot")
    costs = cdist(x, y, "sqeuclidean" if squared else "euclidean")
    return ot.emd2(shares(a, len(x)), shares(b, len(y)), costs, numItermax=10**8)


def solve(device, x, y, a=None, b=None, **options):
    x, y, a, b = (
        None if array is None else torch.tensor(np.array(array, float), device=device) for array in (x, y, a, b)
    )
    return pk.TransportPlan(*(part.cpu().numpy() for part in pk.transport(x, y, x_weights=a, y_weights=b, **options)))


def assert_solved(device, x, y, a=None, b=None, *, squared=False, tolerances=(0.05, 0.0)):
    best = optimum(x, y, a, b, squared)
    for tolerance in tolerances:
        plan = solve(device, x, y, a, b, squared=squared, tolerance=tolerance)
        sources, targets, masses = (part[plan.sources >= 0] for part in plan[3:])
        np.testing.assert_allclose(np.bincount(sources, masses, len(x)), shares(a, len(x)), rtol=1e-9, atol=1e-17)
        np.testing.assert_allclose(np.bincount(targets, masses, len(y)), shares(b, len(y)), rtol=1e-9, atol=1e-17)
        distances = np.linalg.norm(x[sources] - y[targets], axis=1) ** (1 + squared)
        assert plan.cost == pytest.approx(masses @ distances, rel=1e-12)
        assert plan.converged
        assert plan.lower_bound * (1 - 1e-9) <= best <= plan.cost * (1 + 1e-9)
        assert plan.cost <= (1 + tolerance + 1e-9) * plan.lower_bound


def test_mass_splits_where_emd_leaves_a_point_out(device):
    plan = solve(device, [[0]], [[0], [10]])
    assert (plan.cost, plan.converged) == (5, True)
    assert 5 - 1e-14 <= plan.lower_bound <= 5  # the bound is rounded down
    assert sorted(zip(*plan[3:], strict=True)) == [(-1, -1, 0)] * 4 + [(0, 0, 0.5), (0, 1, 0.5)]
    assert pk.emd([[0]], [[0], [10]]).cost == 0


def test_weights_on_the_same_points(device):
    assert solve(device, [[0], [1]], [[0], [1]], [3, 1], [1, 3]).cost == 0.5


def test_lists_and_arrays_give_numpy_results():
    plan = pk.transport([[0], [1]], [[0], [1]], x_weights=[3, 1], y_weights=np.uint8([1, 3]))
    assert isinstance(plan.cost, np.float64)
    assert repr(plan) == "TransportPlan(cost 0.5, lower bound 0.5, converged)"
    x = random(0, 3, 40, 2).astype(np.float32)
    batch = pk.transport(x, x[:, :9], x_weights=random(1, 3, 40))
    assert (batch.cost.dtype, batch.masses.dtype, batch.sources.shape) == (np.float32, np.float32, (3, 98))


WEIGHTS = {
    "equal": (None, None),
    "random": (random(2, 400), random(3, 550)),
    "some zeros": (random(2, 400).round(), np.eye(550)[7] + np.eye(550)[90]),
    "from 1e-9 to 1": (10 ** (-9 * random(2, 400)), 10 ** (-9 * random(3, 550))),
    "sums of 0.9999999 and 7": (0.9999999 * shares(random(2, 400), 400), 7 * shares(random(3, 550), 550)),
}


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_the_optimum_of_the_scaled_weights(device, weights, squared):
    assert_solved(device, random(0, 400, 3), random(1, 550, 3), *WEIGHTS[weights], squared=squared)


@pytest.mark.parametrize(("n", "m", "width"), [(900, 700, 1), (5, 3000, 2), (300, 200, 6), (150, 220, 300)])
def test_other_shapes(device, n, m, width):
    assert_solved(device, random(0, n, width), random(1, m, width), random(2, n), random(3, m))


def test_two_images_as_weights_on_one_grid(device):
    grid = np.indices((64, 64)).reshape(2, -1).T.astype(float)

    def blob(centre, radius):
        return (255 * np.exp(-((grid - centre) ** 2).sum(1) / radius**2)).round()

    assert_solved(
        device, grid, grid, blob([20, 20], 8) + blob([45, 30], 4), blob([40, 35], 10), tolerances=(0.05, 0.001)
    )


@pytest.mark.parametrize("side", ["x_weights", "y_weights"])
@pytest.mark.parametrize(("weights", "words"), [([2, -1], "holds -1"), ([0, 0], "is all zero")])
def test_bad_weights_name_their_side(side, weights, words):
    with pytest.raises(ValueError, match=f"{side} {words}"):
        pk.transport([[0], [1]], [[0], [1]], **{side: weights})


def test_weights_too_small_for_the_clouds_type_are_refused():
    x, weights = np.float32([[0], [1]]), np.array([3.0, 1.0])
    assert pk.transport(x, x, x_weights=1e-38 * weights, y_weights=[1, 3]).cost == pytest.approx(0.5)
    assert pk.transport(x.astype(float), x, x_weights=1e-45 * weights, y_weights=[1, 3]).cost == pytest.approx(0.5)
    for scale in (1e-45, 1e-60):
        with pytest.raises(ValueError, match=r"x_weights .* below 1\.2e-38"):
            pk.transport(x, x, x_weights=scale * weights, y_weights=[1, 3])


def test_a_padded_batch_is_its_pairs(device):
    x, y, a, lengths = random(0, 3, 80, 3), random(1, 3, 60, 3), random(2, 3, 80), [80, 7, 0]
    x[1, 7:] = a[1, 7:] = np.nan
    batch = solve(device, x, y, a, x_lengths=lengths, tolerance=0)
    alone = [solve(device, x[at, :n], y[at], a[at, :n], tolerance=0).cost for at, n in enumerate(lengths)]
    np.testing.assert_allclose(batch.cost, alone, rtol=1e-12)
    assert (batch.cost[2], batch.sources[1].max(), batch.sources[2].max()) == (0, 6, -1)


@pytest.mark.parametrize("squared", [False, True])
def test_gradients_match_differences(device, squared):
    x, y, a = (
        torch.tensor(array, device=device) for array in (random(0, 2, 6, 2), random(1, 2, 4, 2), random(2, 2, 6))
    )

    def cost(x, y):
        return pk.transport(x, y, x_weights=a, y_lengths=[4, 3], tolerance=0, squared=squared).cost

    assert torch.autograd.gradcheck(cost, (x.requires_grad_(), y.requires_grad_()))


@pytest.mark.parametrize("side", ["x_weights", "y_weights"])
def test_learnt_weights_do_not_silently_stay_untrained(side):
    x, weights = torch.rand(5, 3), torch.rand(5, requires_grad=True)
    cost = pk.transport(x, x + 1, **{side: weights}).cost
    with pytest.raises(RuntimeError, match=rf"pass {side}\.detach"):
        cost.backward()


def test_coincident_points_have_a_gradient_of_zero(device):
    x = torch.tensor(random(0, 50, 3), device=device, requires_grad=True)
    cost = pk.transport(x, x.detach().flip(0)).cost
    assert cost == 0
    assert not torch.autograd.grad(cost, x)[0].any()


@pytest.mark.gpu
def test_a_call_replays_in_a_cuda_graph():
    x, y = (torch.rand(2, rows, 3, device="cuda") for rows in (3000, 5000))
    pk.transport(x, y)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        plan = pk.transport(x, y)
    x.mul_(0.9)
    graph.replay()
    assert all(map(torch.equal, plan, pk.transport(x, y)))
