"""Earth mover's distance between point clouds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ._arrays import Array, Counts, adopt, has_tensor, imported_numpy, imported_torch, is_compiling, is_cupy, is_numpy
from ._operator import Arguments, Results, SavedCall, gradient_of, has_no_batch_axis, operator, run, with_scalars
from ._shapes import empty, gradients_like, real_type

# Points that `emd_matrix` matches between two reports of progress: a second's worth or less.
_POINTS_A_STEP_ON_GPU = 1 << 24
_POINTS_A_STEP_ON_CPU = 1 << 19


class Matching(NamedTuple):
    """The result of `emd`. The batch axis is there if the clouds have one."""

    cost: Array
    """`[B]`: the mean distance of the matched pairs, or 0 if a cloud is empty."""
    assignment: Array
    """`[B, n]`: the row of `y` that each row of `x` is matched with, or -1."""
    distances: Array
    """`[B, n]`: the distance to that row, or 0."""
    lower_bound: Array
    """`[B]`: no matching costs less."""
    converged: Array
    """`[B]`: whether the cost is within the tolerance of the bound."""

    def __repr__(self) -> str:
        return summary("Matching", self.cost, self.lower_bound, self.converged)


def summary(name: str, cost: Array, lower_bound: Array, converged: Array) -> str:
    """One line on a result that has a proven cost for each pair."""
    try:
        costs, bounds, proven = (x.reshape(-1).tolist() for x in (cost, lower_bound, converged))
    except Exception:  # fake, meta and vmapped tensors have no values, and a tree map can put anything here
        return f"{name}(cost={cost!r}, lower_bound={lower_bound!r}, converged={converged!r})"
    pairs = len(costs)
    if pairs == 0:
        return f"{name}(no pairs)"
    figures = f"cost {sum(costs) / pairs:.6g}, lower bound {sum(bounds) / pairs:.6g}"
    if cost.ndim == 0:
        return f"{name}({figures}, {'converged' if proven[0] else 'not converged'})"
    return f"{name}({pairs} pairs, mean {figures}, {sum(proven)} converged)"


def _matching(_arguments: Arguments, results: Results) -> Matching:
    return Matching(*with_scalars(results))


@operator(*Matching._fields, finish=_matching, batches=has_no_batch_axis("x"))
def emd(
    x: Array,
    y: Array,
    *,
    tolerance: float = 0.05,
    squared: bool = False,
    x_lengths: Counts | None = None,
    y_lengths: Counts | None = None,
) -> Matching:
    """The earth mover's distance as a one-to-one matching: every point of the smaller cloud gets a partner of its own.

    Up to rounding, `lower_bound <= optimum <= cost <= (1 + tolerance) * lower_bound`. If the clouds differ in size, the
    larger one's remaining points are left out. To move all the mass, use `transport`.

    Args:
        x: `[n, D]` or `[B, n, D]`.
        y: `[m, D]` or `[B, m, D]`.
        tolerance: How far the cost may lie above the optimum, as a share of it. 0 gives an optimal matching.
        squared: Whether squared distances are minimised and reported.
        x_lengths: `[B]`, how many rows each cloud of a padded `x` uses.
        y_lengths: The same for `y`.

    Returns:
        A `Matching`. Its `cost`, `[B]`, and its `distances`, `[B, n]`, have gradients for both clouds.

    Example:
        >>> matching = pk.emd([[0.0], [4.0]], [[5.0], [1.0]])
        >>> float(matching.cost), matching.assignment.tolist()
        (1.0, [1, 0])
    """
    each, rows, real = x.shape[:-2], x.shape[:-1], real_type(x, y)
    parts = (each, real), (rows, "int64"), (rows, real), (each, real), (each, "bool")
    return Matching(*(empty(x, shape, dtype) for shape, dtype in parts))


@operator("x", "y", extends=emd, batches=has_no_batch_axis("x"), is_gradient=True)
def _emd_backward(
    assignment: Array, cost_gradient: Array | None, distances_gradient: Array | None, **forward: Any
) -> Any:
    return gradients_like(forward["x"], forward["y"])


@gradient_of(emd, keeps=("assignment",))
def _emd_gradients(call: SavedCall, cost: Array, distances: Array) -> dict[str, Array]:
    x, y = run(_emd_backward, {**call, "cost_gradient": cost, "distances_gradient": distances})
    return {"x": x, "y": y}


@operator("costs")
def _emd_matrix(
    a: Array, b: Array, tolerance: float, squared: bool, a_lengths: Counts | None, b_lengths: Counts | None
) -> Array:
    return empty(a, (a.shape[0], b.shape[0]), real_type(a, b))


def emd_matrix(
    a: Array,
    b: Array,
    *,
    tolerance: float = 0.05,
    squared: bool = False,
    a_lengths: Counts | None = None,
    b_lengths: Counts | None = None,
    progress: bool | Callable[[int, int], object] = True,
) -> Array:
    """The cost of `emd` between each cloud of one set and each cloud of another, as generative models' scores need it.

    Args:
        a: `[A, n, D]`.
        b: `[B, m, D]`.
        tolerance: How far a cost may lie above the optimum, as a share of it.
        squared: Whether squared distances are minimised and reported.
        a_lengths: `[A]`, how many rows each cloud of a padded `a` uses.
        b_lengths: The same for `b`.
        progress: By default, a call that takes more than a second draws a bar on stderr. A function is called with the
            pairs done and all pairs instead. Either way the call synchronises with the GPU as it goes. With `False` it
            does not.

    Returns:
        `[A, B]`, with no gradient.

    Example:
        >>> pk.emd_matrix([[[0.0]]], [[[2.0]], [[5.0]]]).tolist()
        [[2.0, 5.0]]
    """
    if not progress or (has_tensor(a, b) and is_compiling()):
        return _emd_matrix(a, b, tolerance, squared, a_lengths, b_lengths)

    a, b = adopt("a", a), adopt("b", b)
    lengths = None if a_lengths is None else adopt("a_lengths", a_lengths)
    if a.ndim != 3 or b.ndim != 3 or a.shape[2] != b.shape[2]:
        return _emd_matrix(a, b, tolerance, squared, lengths, b_lengths)  # Raises, with the whole shapes.
    # With no columns this does no work, but checks all of `a`, so that errors come first and name the right item.
    _emd_matrix(a, b[:0], tolerance, squared, lengths, None)
    on_cpu = is_numpy(a) or getattr(a, "is_cpu", False)
    points_a_row = max(1, len(b) * max(a.shape[1], b.shape[1]))
    step = max(1, (_POINTS_A_STEP_ON_CPU if on_cpu else _POINTS_A_STEP_ON_GPU) // points_a_row)
    # Importing it takes longer than importing polykern.
    from tqdm import tqdm

    parts, pairs = [], len(a) * len(b)
    with tqdm(total=pairs, unit=" pairs", delay=1, disable=callable(progress) or len(a) <= step) as bar:
        for first in range(0, max(1, len(a)), step):
            rows, done = slice(first, first + step), min(first + step, len(a)) * len(b)
            parts.append(
                _emd_matrix(a[rows], b, tolerance, squared, None if lengths is None else lengths[rows], b_lengths)
            )
            _wait_for(parts[-1])
            progress(done, pairs) if callable(progress) else bar.update(done - bar.n)
    return imported_torch().cat(parts) if has_tensor(parts[0]) else imported_numpy().concatenate(parts)


def _wait_for(result: Array) -> None:
    if has_tensor(result) and result.is_cuda:
        imported_torch().cuda.current_stream(result.device).synchronize()
    elif is_cupy(result):
        result[:1, :1].tolist()
