"""spconv's sparse tensor."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ... import sparse
from .._shared import only


class SparseConvTensor:
    """`features`, `[N, C]`, at the sites `indices`, `[N, 1 + dims]`. `indice_dict` holds the rulebooks by key."""

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[str, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: Any = None,
    ) -> None:
        only("benchmark", benchmark, False)
        only("enable_timer", enable_timer, False)
        if voxel_num is not None:
            raise NotImplementedError("voxel_num is not supported by polykern; slice features and indices instead")
        if features.ndim != 2 or indices.shape != (len(features), 1 + len(spatial_shape)):
            raise ValueError(
                f"features has shape {list(features.shape)} and indices {list(indices.shape)}; "
                f"give [N, C] and [N, {1 + len(spatial_shape)}]"
            )
        self.features = features
        self.indices = indices
        self.spatial_shape = [int(size) for size in spatial_shape]
        self.batch_size = batch_size
        self.grid = grid
        self.indice_dict = {} if indice_dict is None else indice_dict

    @classmethod
    def from_dense(cls, x: Tensor) -> SparseConvTensor:
        """The sites of `x`, `[B, *spatial_shape, C]`, at which a channel is not zero."""
        features, indices = sparse.from_dense(x.movedim(-1, 1))
        return cls(features, indices, x.shape[1:-1], x.shape[0])

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def dense(self, channels_first: bool = True) -> Tensor:
        dense: Tensor = sparse.to_dense(self.features, self.indices, self.spatial_shape, self.batch_size)
        return dense if channels_first else dense.movedim(1, -1).contiguous()

    def shadow_copy(self) -> SparseConvTensor:
        return copy.copy(self)

    def replace_feature(self, feature: Tensor) -> SparseConvTensor:
        replaced = self.shadow_copy()
        replaced.features = feature
        return replaced

    def find_indice_pair(self, key: str | None) -> Any:
        return None if key is None else self.indice_dict.get(key)

    def __add__(self, other: SparseConvTensor | Tensor) -> SparseConvTensor:
        return self.replace_feature(self.features + (other.features if isinstance(other, SparseConvTensor) else other))

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"
