"""Earth mover's distance between weighted clouds."""

from __future__ import annotations

from typing import Any, NamedTuple

from ._arrays import Array, Counts
from ._emd import summary
from ._operator import Arguments, Results, SavedCall, gradient_of, has_no_batch_axis, operator, run, with_scalars
from ._shapes import empty, gradients_like, real_type


class TransportPlan(NamedTuple):
    """The result of `transport`. The batch axis is there if the clouds have one.

    Entry `k` moves `masses[k]` from `x[sources[k]]` to `y[targets[k]]`. There is room for `K = 2 * (n + m)` entries.
    The used ones come first, and the rest hold -1, -1 and 0.
    """

    cost: Array
    """`[B]`: the sum of each entry's mass times its distance, or 0 if a cloud is empty."""
    lower_bound: Array
    """`[B]`: no plan costs less."""
    converged: Array
    """`[B]`: whether the cost is within the tolerance of the bound."""
    sources: Array
    """`[B, K]`: rows of `x`."""
    targets: Array
    """`[B, K]`: rows of `y`."""
    masses: Array
    """`[B, K]`: shares of the whole mass."""

    def __repr__(self) -> str:
        return summary("TransportPlan", self.cost, self.lower_bound, self.converged)


def _plan(_arguments: Arguments, results: Results) -> TransportPlan:
    return TransportPlan(*with_scalars(results))


@operator(*TransportPlan._fields, finish=_plan, batches=has_no_batch_axis("x"))
def transport(
    x: Array,
    y: Array,
    *,
    x_weights: Array | None = None,
    y_weights: Array | None = None,
    tolerance: float = 0.05,
    squared: bool = False,
    x_lengths: Counts | None = None,
    y_lengths: Counts | None = None,
) -> TransportPlan:
    """Moves the mass of one weighted cloud to another at nearly the least cost. A point's mass may split.

    Up to rounding, `lower_bound <= optimum <= cost <= (1 + tolerance) * lower_bound`.

    Args:
        x: `[B, n, D]` or `[n, D]`.
        y: `[B, m, D]` or `[m, D]`.
        x_weights: `[B, n]` or `[n]`, from 0 up, and equal by default. They are scaled to sum to 1.
        y_weights: `[B, m]` or `[m]`, likewise.
        tolerance: The share by which the cost may exceed its lower bound. 0 gives an optimal plan.
        squared: Whether to minimise and report squared distances.
        x_lengths: `[B]`: the used rows of each padded cloud of `x`.
        y_lengths: `[B]`: the same for `y`.

    Returns:
        The cost, its lower bound and the sparse plan. `cost` has gradients for both clouds, but not for the weights:
        if they require one, the backward pass raises an error.

    Example:
        >>> import polykern as pk
        >>> plan = pk.transport([[0.0]], [[0.0], [10.0]])
        >>> float(plan.cost), plan.masses[plan.sources >= 0].tolist()
        (5.0, [0.5, 0.5])
    """
    each, real = x.shape[:-2], real_type(x, y)
    entries = (*each, 2 * (x.shape[-2] + y.shape[-2]))
    parts = (each, real), (each, real), (each, "bool"), (entries, "int64"), (entries, "int64"), (entries, real)
    return TransportPlan(*(empty(x, shape, dtype) for shape, dtype in parts))


@operator("x", "y", extends=transport, batches=has_no_batch_axis("x"), is_gradient=True)
def _transport_backward(sources: Array, targets: Array, masses: Array, cost_gradient: Array, **forward: Any) -> Any:
    return gradients_like(forward["x"], forward["y"])


@gradient_of(transport, keeps=("sources", "targets", "masses"))
def _transport_gradients(call: SavedCall, cost: Array) -> dict[str, Array]:
    if learnt := call.wanted & {"x_weights", "y_weights"}:
        name = min(learnt)
        raise RuntimeError(f"{name} requires a gradient, but transport has none for weights; pass {name}.detach()")
    x, y = run(_transport_backward, {**call, "cost_gradient": cost})
    return {"x": x, "y": y}
