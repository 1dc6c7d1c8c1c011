"""`spconv.pytorch.pool`."""

from __future__ import annotations

from typing import Any, ClassVar

from ... import sparse
from ..._rows import Reduction, gather, scatter_reduce
from ...sparse._rulebook import PerAxis
from ._windowed import Windowed
from .core import ConvAlgo, SparseConvTensor
from .modules import SparseModule

__all__ = [
    "SparseAvgPool",
    "SparseAvgPool1d",
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxPool",
    "SparseMaxPool",
    "SparseMaxPool1d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseMaxPool4d",
]


class _Pool(Windowed):
    _reduce: ClassVar[Reduction]

    def __init__(
        self,
        ndim: int,
        kernel_size: PerAxis = 3,
        stride: PerAxis | None = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: str | None = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, kernel_size if stride is None else stride, padding, dilation
        super().__init__(ndim, window, indice_key, algo, record_voxel_count and not subm, name)
        self.subm = subm

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        data, output = self._follow(input)
        features, first_rows = input.features, data.first_rows
        if first_rows is not None:
            features = scatter_reduce(features, first_rows, self._reduce)
        pooled = (sparse.max_pool if self._reduce == "max" else sparse.average_pool)(features, data.rules)
        output.features = gather(pooled, first_rows) if self.subm and first_rows is not None else pooled
        return output


class SparseMaxPool(_Pool):
    """The maximum over the active sites of each window."""

    _reduce = "max"


class SparseAvgPool(_Pool):
    """The mean over the active sites of each window."""

    _reduce = "mean"


class _OfFixedAxes(_Pool):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(self.ndim, *window, indice_key, False, algo, record_voxel_count, name)


class SparseMaxPool1d(_OfFixedAxes, SparseMaxPool):
    ndim = 1


class SparseMaxPool2d(_OfFixedAxes, SparseMaxPool):
    ndim = 2


class SparseMaxPool3d(_OfFixedAxes, SparseMaxPool):
    ndim = 3


class SparseMaxPool4d(_OfFixedAxes, SparseMaxPool):
    ndim = 4


class SparseAvgPool1d(_OfFixedAxes, SparseAvgPool):
    ndim = 1


class SparseAvgPool2d(_OfFixedAxes, SparseAvgPool):
    ndim = 2


class SparseAvgPool3d(_OfFixedAxes, SparseAvgPool):
    ndim = 3


class SparseGlobalMaxPool(SparseModule):
    """`[B, C]`: each channel's maximum over the rows of each item."""

    def forward(self, input: SparseConvTensor) -> Any:
        return scatter_reduce(input.features, input.indices[:, 0], "max", size=input.batch_size)


class SparseGlobalAvgPool(SparseModule):
    """`[B, C]`: each channel's mean over the rows of each item."""

    def forward(self, input: SparseConvTensor) -> Any:
        return scatter_reduce(input.features, input.indices[:, 0], "mean", size=input.batch_size)
