"""mmcv's copy of spconv 1, whose pairs are `[K, 2, P]` and whose weights are `[*kernel, in, out]`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..._shared import gradients, only
from ...spconv import ops


def get_indice_pairs_3d_forward(
    indices: Tensor,
    batch_size: int,
    out_shape: Sequence[int],
    spatial_shape: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    out_padding: Sequence[int],
    submanifold: int,
    transposed: int,
) -> list[Tensor]:
    """The outputs' sites, the pairs of rows that each offset links, and their numbers."""
    if submanifold or transposed:
        # mmcv leaves such a dilated kernel off its centre, or crops its outputs.
        only("dilation", list(dilation), [1] * len(dilation))
    kernel = kernel_size, stride, padding, dilation, out_padding, bool(submanifold), bool(transposed)
    sites, pairs, counts = ops.get_indice_pairs(indices, batch_size, spatial_shape, ops.ConvAlgo.Native, *kernel)
    return [sites, pairs.transpose(0, 1), counts]


def get_indice_pairs_3d_backward(indices: Tensor, grid: Tensor, *geometry: Any) -> list[Tensor]:
    """Despite its name, this is the same search, with scratch memory from the caller."""
    return get_indice_pairs_3d_forward(indices, *geometry)


get_indice_pairs_2d_forward = get_indice_pairs_3d_forward
get_indice_pairs_2d_backward = get_indice_pairs_3d_backward


def indice_conv_forward(
    features: Tensor, filters: Tensor, pairs: Tensor, counts: Tensor, size: int, inverse: int, submanifold: int
) -> Tensor:
    return ops.indice_conv(features, filters.movedim(-1, 0), pairs.transpose(0, 1), counts, size, bool(inverse))


def fused_indice_conv_forward(features: Tensor, filters: Tensor, bias: Tensor, *rules: Any) -> Tensor:
    return indice_conv_forward(features, filters, *rules) + bias


def indice_conv_backward(
    features: Tensor, filters: Tensor, incoming: Tensor, pairs: Tensor, counts: Tensor, inverse: int, submanifold: int
) -> tuple[Tensor, ...]:
    rules = pairs, counts, len(incoming), inverse, submanifold
    return gradients(lambda rows, weight: indice_conv_forward(rows, weight, *rules), incoming, features, filters)


def indice_maxpool_forward(features: Tensor, pairs: Tensor, counts: Tensor, size: int) -> Tensor:
    """mmcv's maximum starts from zero."""
    pooled: Tensor = ops.indice_maxpool(features, pairs.transpose(0, 1), counts, size)
    return pooled.relu()


def indice_maxpool_backward(
    features: Tensor, pooled: Tensor, incoming: Tensor, pairs: Tensor, counts: Tensor
) -> Tensor:
    return gradients(lambda rows: indice_maxpool_forward(rows, pairs, counts, len(pooled)), incoming, features)[0]
