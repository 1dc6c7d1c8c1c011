"""`pointops_cuda`, the name of two extensions: Point Transformer's, on packed clouds, and PointWeb's, on dense batches.

PAConv and RepSurf use PointWeb's, which is PointNet++ under other names.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .. import _pointnet
from . import pointnet2_batch as dense
from . import pointops as packed
from .pointops import *  # noqa: F403

__all__ = [
    "gathering_backward_cuda",
    "gathering_forward_cuda",
    "grouping_int_forward_cuda",
    "knnquery_heap_cuda",
    "nearestneighbor_cuda",
]
__all__ += packed.__all__


def _either(on_packed: Callable[..., None], on_dense: Callable[..., None], first_tensor: int) -> Any:
    """Where the packed form has its first tensor, the dense one still has a number."""

    def call(*arguments: Any) -> None:
        (on_packed if isinstance(arguments[first_tensor], Tensor) else on_dense)(*arguments)

    return call


def knnquery_heap_cuda(
    b: int, n: int, m: int, k: int, xyz: Tensor, new_xyz: Tensor, idx: Tensor, dist2: Tensor
) -> None:
    _pointnet.write_nearest(xyz, new_xyz, k, dist2, idx)


def grouping_int_forward_cuda(b: int, c: int, n: int, m: int, k: int, labels: Tensor, idx: Tensor, out: Tensor) -> None:
    out.copy_(labels.gather(2, idx.flatten(1).long().unsqueeze(1).expand(-1, c, -1)).view_as(out))


furthestsampling_cuda = _either(packed.furthestsampling_cuda, dense.furthest_point_sampling_wrapper, 2)
knnquery_cuda = _either(packed.knnquery_cuda, knnquery_heap_cuda, 2)
ballquery_cuda = _either(packed.ballquery_cuda, dense.ball_query_wrapper, 3)
grouping_forward_cuda = _either(packed.grouping_forward_cuda, dense.group_points_wrapper, 3)
grouping_backward_cuda = _either(packed.grouping_backward_cuda, dense.group_points_grad_wrapper, 3)
interpolation_forward_cuda = _either(packed.interpolation_forward_cuda, dense.three_interpolate_wrapper, 3)
interpolation_backward_cuda = _either(packed.interpolation_backward_cuda, dense.three_interpolate_grad_wrapper, 3)

gathering_forward_cuda = dense.gather_points_wrapper
gathering_backward_cuda = dense.gather_points_grad_wrapper
nearestneighbor_cuda = dense.three_nn_wrapper
