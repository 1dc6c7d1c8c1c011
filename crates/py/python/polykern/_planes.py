"""`gather`, `interpolate` and their gradients for features with their channels first, which the drop-ins take.

The features are `[B, C, N]`. With weights, the last axis of the indices is summed over. The weights get no gradient.
"""

from __future__ import annotations

from ._arrays import Array
from ._operator import SavedCall, gradient_of, operator, run
from ._rows import _interpolate_feature_gradient, scatter_add
from ._shapes import empty

# On a GPU, `scatter_planes` shares its work by items and by groups of four channels. Each further share needs sums of
# its own, so a plane of more points than this gets only as many shares as it has indices for each point.
_LARGE_PLANE = 1 << 17
_ENOUGH_SHARES = 16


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


def add_to_planes(gradient: Array, indices: Array, weights: Array | None, size: int) -> Array:
    """`scatter_planes` of tensors. A GPU adds a few large planes as rows, which keeps all of it busy."""
    items, groups = gradient.shape[0], (gradient.shape[1] + 3) // 4
    if not gradient.is_cuda or size <= _LARGE_PLANE or groups * max(items, indices.numel() // size) >= _ENOUGH_SHARES:
        return run(scatter_planes, {"gradient": gradient, "indices": indices, "weights": weights, "size": size})[0]
    rows = gradient.movedim(1, -1)
    if weights is None:
        sums = scatter_add(rows, indices, size=size, batched=True)
    else:
        sums = _interpolate_feature_gradient(rows, indices, weights, size, True)
    return sums.transpose(1, 2).contiguous()


@gradient_of(gather_planes, shape_only=("features",))
def _gather_gradients(call: SavedCall, gathered: Array) -> dict[str, Array]:
    return {"features": add_to_planes(gathered, call["indices"], call["weights"], call["features_shape"][2])}


@gradient_of(scatter_planes, shape_only=("gradient",))
def _scatter_gradients(call: SavedCall, features: Array) -> dict[str, Array]:
    return {"gradient": run(gather_planes, {**call, "features": features})[0]}
