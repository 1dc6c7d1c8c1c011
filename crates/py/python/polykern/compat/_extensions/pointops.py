"""Point Transformer's extension (`pointops_cuda`) and Pointcept's fork of it (`pointops._C`).

Results go into the last arguments. The sizes that come first repeat the tensors' shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..._rows import gather, scatter_add
from .. import _pointnet, pointops

__all__ = [
    "aggregation_backward_cuda",
    "aggregation_forward_cuda",
    "attention_fusion_step_backward_cuda",
    "attention_fusion_step_forward_cuda",
    "attention_relation_step_backward_cuda",
    "attention_relation_step_forward_cuda",
    "ball_query_cuda",
    "ballquery_cuda",
    "farthest_point_sampling_cuda",
    "furthestsampling_cuda",
    "grouping_backward_cuda",
    "grouping_forward_cuda",
    "interpolation_backward_cuda",
    "interpolation_forward_cuda",
    "knn_query_cuda",
    "knnquery_cuda",
    "random_ball_query_cuda",
    "subtraction_backward_cuda",
    "subtraction_forward_cuda",
]


def _write(outputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    for out, result in zip(outputs, results, strict=True):
        out.copy_(result)


def _add_gradients(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], idx: Sequence[Tensor], gradient: Tensor, *sums: Tensor
) -> None:
    leaves = [each.detach().requires_grad_() for each in inputs]
    with torch.enable_grad():
        parts = torch.autograd.grad(function(*leaves, *idx), leaves, gradient)
    for total, part in zip(sums, parts, strict=True):
        total.add_(part)


def farthest_point_sampling_cuda(
    b: int, n: int, xyz: Tensor, offset: Tensor, new_offset: Tensor, temp: Tensor, idx: Tensor
) -> None:
    idx.copy_(pointops.farthest_point_sampling(xyz, offset, new_offset))


furthestsampling_cuda = farthest_point_sampling_cuda


def knn_query_cuda(
    m: int, k: int, xyz: Tensor, new_xyz: Tensor, offset: Tensor, new_offset: Tensor, idx: Tensor, dist2: Tensor
) -> None:
    _write((idx, dist2), pointops.nearest(k, xyz, offset, new_xyz, new_offset))


def knnquery_cuda(
    m: int, k: int, xyz: Tensor, new_xyz: Tensor, offset: Tensor, new_offset: Tensor, idx: Tensor, dist2: Tensor
) -> None:
    """Before Pointcept's fork, a missing neighbour was the first point of the cloud."""
    knn_query_cuda(m, k, xyz, new_xyz, offset, new_offset, idx, dist2)
    clouds = torch.searchsorted(new_offset, torch.arange(m, device=idx.device), right=True)
    idx.clamp_(min=pointops.layout(offset, offset)["offsets"][clouds].unsqueeze(1))


def ballquery_cuda(
    m: int, radius: float, k: int, xyz: Tensor, new_xyz: Tensor, offset: Tensor, new_offset: Tensor, idx: Tensor
) -> None:
    _pointnet.write_balls(_pointnet.ball(xyz, new_xyz, radius, k, **pointops.layout(offset, new_offset)), idx)


def ball_query_cuda(m: int, k: int, inner: float, outer: float, *tensors: Tensor) -> None:
    random_ball_query_cuda(m, k, inner, outer, None, *tensors)


def random_ball_query_cuda(
    m: int,
    k: int,
    inner: float,
    outer: float,
    order: Tensor | None,
    xyz: Tensor,
    new_xyz: Tensor,
    offset: Tensor,
    new_offset: Tensor,
    idx: Tensor,
    dist2: Tensor,
) -> None:
    _write((idx, dist2), pointops.in_shell(k, inner, outer, xyz, new_xyz, order, **pointops.layout(offset, new_offset)))


def grouping_forward_cuda(m: int, k: int, c: int, input: Tensor, idx: Tensor, out: Tensor) -> None:
    out.copy_(gather(input, idx))


def grouping_backward_cuda(m: int, k: int, c: int, gradient: Tensor, idx: Tensor, out: Tensor) -> None:
    scatter_add(gradient, idx, out=out)


def interpolation_forward_cuda(n: int, c: int, k: int, input: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    out.add_(_pointnet.interpolate_rows(input, idx, weight))


def interpolation_backward_cuda(
    n: int, c: int, k: int, gradient: Tensor, idx: Tensor, weight: Tensor, out: Tensor
) -> None:
    _pointnet.interpolate_rows_gradient(gradient, idx, weight, out)


def subtraction_forward_cuda(n: int, k: int, c: int, input1: Tensor, input2: Tensor, idx: Tensor, out: Tensor) -> None:
    out.copy_(pointops.subtraction(input1, input2, idx))


def subtraction_backward_cuda(
    n: int, k: int, c: int, idx: Tensor, gradient: Tensor, out1: Tensor, out2: Tensor
) -> None:
    out1.add_(gradient.sum(1))
    out2.sub_(scatter_add(gradient, idx, size=len(out2)))


def aggregation_forward_cuda(
    n: int, k: int, c: int, w: int, input: Tensor, position: Tensor, weight: Tensor, idx: Tensor, out: Tensor
) -> None:
    out.add_(pointops.aggregation(input, position, weight, idx))


def aggregation_backward_cuda(
    n: int, k: int, c: int, w: int, input: Tensor, position: Tensor, weight: Tensor, idx: Tensor, *gradients: Tensor
) -> None:
    """`gradients` are that of the result, and then those of the three inputs."""
    _add_gradients(pointops.aggregation, (input, position, weight), (idx,), *gradients)


def attention_relation_step_forward_cuda(
    m: int, g: int, c: int, query: Tensor, key: Tensor, weight: Tensor, target: Tensor, refer: Tensor, out: Tensor
) -> None:
    out.add_(pointops.attention_relation_step(query, key, weight, target, refer))


def attention_relation_step_backward_cuda(
    m: int,
    g: int,
    c: int,
    query: Tensor,
    query_out: Tensor,
    key: Tensor,
    key_out: Tensor,
    weight: Tensor,
    weight_out: Tensor,
    target: Tensor,
    refer: Tensor,
    gradient: Tensor,
) -> None:
    inputs, sums = (query, key, weight), (query_out, key_out, weight_out)
    _add_gradients(pointops.attention_relation_step, inputs, (target, refer), gradient, *sums)


def attention_fusion_step_forward_cuda(
    m: int, g: int, c: int, weight: Tensor, value: Tensor, target: Tensor, refer: Tensor, out: Tensor
) -> None:
    out.add_(pointops.attention_fusion_step(weight, value, target, refer))


def attention_fusion_step_backward_cuda(
    m: int,
    g: int,
    c: int,
    weight: Tensor,
    weight_out: Tensor,
    value: Tensor,
    value_out: Tensor,
    target: Tensor,
    refer: Tensor,
    gradient: Tensor,
) -> None:
    _add_gradients(pointops.attention_fusion_step, (weight, value), (target, refer), gradient, weight_out, value_out)
