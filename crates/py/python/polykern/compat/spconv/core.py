"""`spconv.pytorch.core`: the sparse tensor."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ... import sparse
from ...nn._axes import per_axis
from ...sparse._rulebook import PerAxis
from .._shared import only
from ._indice_data import IndiceData

__all__ = ["ConvAlgo", "SparseConvTensor", "expand_nd"]


class ConvAlgo(enum.Enum):
    """spconv's kinds of kernel. The choice changes nothing here."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class SparseConvTensor:
    """`features`, `[N, C]`, at the sites `indices`, `[N, 1 + dims]`. `indice_dict` holds the rulebooks by key."""

    # Wrappers copy these from one tensor to the next.
    benchmark = False
    force_algo: Any = None
    int8_scale: Any = None
    is_quantized = False
    thrust_allocator: Any = None
    _timer: Any = None

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[str, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        only("benchmark", benchmark, False)
        only("enable_timer", enable_timer, False)
        if features.ndim != 2 or indices.shape[1:] != (1 + len(spatial_shape),):
            raise ValueError(
                f"features has shape {list(features.shape)} and indices {list(indices.shape)}; "
                f"give [N, C] and [N, {1 + len(spatial_shape)}]"
            )
        self._features = features
        self.indices = indices
        self.spatial_shape = [int(size) for size in spatial_shape]
        self.batch_size = batch_size
        self.grid = grid
        self.voxel_num = voxel_num
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.benchmark_record: dict[str, Any] = {}
        self.force_algo = force_algo

    @classmethod
    def from_dense(cls, x: Tensor) -> SparseConvTensor:
        """The sites of `x`, `[B, *spatial_shape, C]`, at which a channel is not zero."""
        features, indices = sparse.from_dense(x.movedim(-1, 1))
        return cls(features, indices, x.shape[1:-1], x.shape[0])

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, features: Tensor) -> None:
        self._features = features

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def dense(self, channels_first: bool = True) -> Tensor:
        """A site that repeats takes its last row, as in spconv on a CPU."""
        dense: Tensor = sparse.to_dense(
            self._features, self.indices, self.spatial_shape, self.batch_size, allow_repeats=True
        )
        return dense if channels_first else dense.movedim(1, -1).contiguous()

    def shadow_copy(self) -> SparseConvTensor:
        return self.replace_feature(self._features)

    def replace_feature(self, feature: Tensor) -> SparseConvTensor:
        # Every layer comes through here, and `copy.copy` takes several times as long.
        replaced = object.__new__(type(self))
        replaced.__dict__.update(self.__dict__)
        replaced._features = feature
        return replaced

    def select_by_index(self, valid_indices: Tensor) -> SparseConvTensor:
        selected = self.replace_feature(self._features[valid_indices])
        selected.indices, selected.indice_dict = self.indices[valid_indices], {}
        return selected

    def find_indice_pair(self, key: str | None) -> IndiceData | None:
        return None if key is None else self.indice_dict.get(key)

    def minus(self) -> SparseConvTensor:
        return self.replace_feature(-self._features)

    def __add__(self, other: SparseConvTensor | Tensor) -> SparseConvTensor:
        return self.replace_feature(self._features + (other.features if isinstance(other, SparseConvTensor) else other))

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self._features.shape}]"


def expand_nd(ndim: int, val: PerAxis) -> list[int]:
    """One value or `ndim` values, as a list of `ndim`."""
    return list(per_axis("val", val, ndim, 0))
