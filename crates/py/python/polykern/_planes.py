"""`gather`, `interpolate` and their gradients for features with their channels first, which the drop-ins take.

The features are `[B, C, N]`. With weights, the last axis of the indices is summed over. The weights get no gradient.
"""

from __future__ import annotations

from ._arrays import Array
from ._operator import SavedCall, gradient_of, operator, run
from ._shapes import empty


@operator("gathered")
def gather_planes(features: Array, indices: Array, weights: Array | None) -> Array:
    """`[B, C, *shape]`, for indices of `[B, *shape]`, or of `[B, *shape, K]` with weights."""
    return empty(features, (*features.shape[:2], *indices.shape[1 : None if weights is None else -1]))


@operator(writes="out")
def _gather_planes_(out: Array, features: Array, indices: Array, weights: Array | None) -> None:
    pass


def gather_planes_into(out: Array, features: Array, indices: Array, weights: Array | None) -> None:
    """Writes `gather_planes` to `out`. Autograd does not record it."""
    run(_gather_planes_, {"out": out, "features": features, "indices": indices, "weights": weights})


@operator("features")
def scatter_planes(gradient: Array, indices: Array, weights: Array | None, size: int) -> Array:
    """The gradient of the `[B, C, size]` features of `gather_planes`, from that of its result."""
    return empty(gradient, (*gradient.shape[:2], size))


@gradient_of(gather_planes, shape_only=("features",))
def _gather_gradients(call: SavedCall, gathered: Array) -> dict[str, Array]:
    return {"features": run(scatter_planes, {**call, "gradient": gathered, "size": call["features_shape"][2]})[0]}


@gradient_of(scatter_planes, shape_only=("gradient",))
def _scatter_gradients(call: SavedCall, features: Array) -> dict[str, Array]:
    return {"gradient": run(gather_planes, {**call, "features": features})[0]}
