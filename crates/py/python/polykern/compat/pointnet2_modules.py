"""PointNet++'s layers (`pointnet2_ops.pointnet2_modules`). Their checkpoints load as they are."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from . import _pointnet, pointnet2

__all__ = ["PointnetFPModule", "PointnetSAModule", "PointnetSAModuleMSG", "build_shared_mlp"]


def build_shared_mlp(mlp_spec: Sequence[int], bn: bool = True) -> nn.Sequential:
    """1×1 convolutions through these widths, each with batch normalisation if `bn`, and a ReLU."""
    network = nn.Sequential()
    for before, after in pairwise(mlp_spec):
        network.extend([nn.Conv2d(before, after, 1, bias=not bn), *[nn.BatchNorm2d(after)] * bn, nn.ReLU(True)])
    return network


class PointnetSAModuleMSG(nn.Module):
    """Set abstraction at several radii. With `npoint=None`, all points form one group."""

    def __init__(
        self,
        npoint: int | None,
        radii: Sequence[Any],
        nsamples: Sequence[Any],
        mlps: Sequence[Sequence[int]],
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__()
        if not len(radii) == len(nsamples) == len(mlps):
            raise ValueError(f"radii is {radii}, nsamples {nsamples} and mlps {mlps}; give each one entry for a scale")
        self.npoint = npoint
        self.groupers = nn.ModuleList(
            pointnet2.GroupAll(use_xyz) if npoint is None else pointnet2.QueryAndGroup(radius, count, use_xyz)
            for radius, count in zip(radii, nsamples, strict=True)
        )
        self.mlps = nn.ModuleList(build_shared_mlp([first + 3 * use_xyz, *rest], bn) for first, *rest in mlps)

    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor | None, Tensor]:
        """`[B, N, 3]` and `[B, C, N]` give the centres, `[B, npoint, 3]`, and all scales' features there."""
        centres = None
        if self.npoint is not None:
            samples = pointnet2.furthest_point_sample(xyz, self.npoint)
            centres = _pointnet.group(xyz.transpose(1, 2), samples).transpose(1, 2).contiguous()
        scales = zip(self.groupers, self.mlps, strict=True)
        return centres, torch.cat([network(group(xyz, centres, features)).max(3)[0] for group, network in scales], 1)


class PointnetSAModule(PointnetSAModuleMSG):
    """Set abstraction at one radius."""

    def __init__(
        self,
        mlp: Sequence[int],
        npoint: int | None = None,
        radius: float | None = None,
        nsample: int | None = None,
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__(npoint, [radius], [nsample], [mlp], bn, use_xyz)


class PointnetFPModule(nn.Module):
    """Feature propagation: carries the features of `known` points to `unknown` ones, and joins them to their own."""

    def __init__(self, mlp: Sequence[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = build_shared_mlp(mlp, bn)

    def forward(
        self, unknown: Tensor, known: Tensor | None, unknow_feats: Tensor | None, known_feats: Tensor
    ) -> Tensor:
        if known is None:
            carried = known_feats.expand(-1, -1, unknown.shape[1])
        else:
            distances, idx = pointnet2.three_nn(unknown, known)
            carried = _pointnet.interpolate(known_feats, idx, _pointnet.inverse_distance_weights(distances))
        joined = carried if unknow_feats is None else torch.cat([carried, unknow_feats], 1)
        result: Tensor = self.mlp(joined.unsqueeze(3))
        return result.squeeze(3)
