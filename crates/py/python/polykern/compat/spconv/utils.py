"""`spconv.pytorch.utils` and `spconv.utils`: the voxel generators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._rows import gather
from ...sparse._hard_voxels import hard_voxelize
from .. import tensorview
from .._shared import as_float

__all__ = [
    "Point2VoxelCPU1d",
    "Point2VoxelCPU2d",
    "Point2VoxelCPU3d",
    "Point2VoxelCPU4d",
    "Point2VoxelGPU1d",
    "Point2VoxelGPU2d",
    "Point2VoxelGPU3d",
    "Point2VoxelGPU4d",
    "PointToVoxel",
    "gather_features_by_pc_voxel_id",
]


class PointToVoxel:
    """Groups points into voxels in order of first appearance, and keeps each voxel's first points.

    `sparse.voxelize` is faster, but sorts its voxels and pools all their points; trained models depend on this order.
    """

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        self.ndim = len(vsize_xyz)
        if len(coors_range_xyz) != 2 * self.ndim or not all(size > 0 for size in vsize_xyz):
            raise ValueError(
                f"vsize_xyz is {vsize_xyz} and coors_range_xyz {coors_range_xyz}; "
                "give positive sizes, and the lowest corner followed by the highest"
            )
        if min(max_num_voxels, max_num_points_per_voxel) < 0:
            raise ValueError(
                f"max_num_voxels is {max_num_voxels} and max_num_points_per_voxel {max_num_points_per_voxel}; "
                "neither may be negative"
            )
        self.device = torch.device(device)
        self.num_point_features = num_point_features
        self.max_num_voxels = max_num_voxels
        self.max_num_points_per_voxel = max_num_points_per_voxel
        self._size, self._bounds = [float(size) for size in vsize_xyz], [float(end) for end in coors_range_xyz]
        size, (low, high) = np.array(self._size, np.float32), np.array(self._bounds, np.float32).reshape(2, -1)
        self.vsize, self.coors_range = size[::-1].tolist(), [*low[::-1].tolist(), *high[::-1].tolist()]
        self.grid_size = np.floor((high - low) / size + 0.5).astype(np.int64)[::-1].tolist()

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The voxels' points, `[V, P, C]`, their (z, y, x) cells, their counts, and each point's voxel or -1."""
        if pc.ndim != 2 or pc.shape[1] != self.num_point_features:
            raise ValueError(f"pc has shape {list(pc.shape)}; give [N, {self.num_point_features}]")
        points, limits = as_float("pc", pc.detach()), (self.max_num_voxels, self.max_num_points_per_voxel)
        members, cells, counts, voxel_ids = hard_voxelize(points, self._size, self._bounds, *limits)
        voxels = gather(points, members)
        if empty_mean:
            voxels = torch.where(members.unsqueeze(2) < 0, voxels.sum(1, keepdim=True) / counts.view(-1, 1, 1), voxels)
        return voxels, cells, counts, voxel_ids


def gather_features_by_pc_voxel_id(seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0) -> Tensor:
    """Each point's voxel's row, or `invalid_value` for a point in no voxel."""
    padded = torch.cat([seg_res_features, seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)])
    return padded[pc_voxel_id.to(padded.device)]


class _Point2Voxel:
    """`PointToVoxel` for the arrays of `cumm.tensorview`."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        limits = num_point_features, max_num_voxels, max_num_points_per_voxel
        self._generator = PointToVoxel(vsize_xyz, coors_range_xyz, *limits)
        self.grid_size = self._generator.grid_size

    def point_to_voxel(self, points: Any, clear_voxels: bool = True, empty_mean: bool = False) -> tuple[Any, ...]:
        """The voxels' points, `[V, P, C]`, their (z, y, x) cells, and their counts."""
        if not isinstance(points, tensorview.Tensor):  # The real cumm is installed.
            points = tensorview.from_numpy((points if points.device == -1 else points.cpu()).numpy_view())
        return tuple(map(tensorview.Tensor, self._generator(points.values, clear_voxels, empty_mean)))

    def point_to_voxel_empty_mean(self, points: Any, clear_voxels: bool = True) -> tuple[Any, ...]:
        """The same, with each voxel's mean in its empty slots."""
        return self.point_to_voxel(points, clear_voxels, True)

    point_to_voxel_hash = point_to_voxel


# The options give the number of axes, and the points the device.
Point2VoxelCPU1d = Point2VoxelCPU2d = Point2VoxelCPU3d = Point2VoxelCPU4d = _Point2Voxel
Point2VoxelGPU1d = Point2VoxelGPU2d = Point2VoxelGPU3d = Point2VoxelGPU4d = _Point2Voxel
