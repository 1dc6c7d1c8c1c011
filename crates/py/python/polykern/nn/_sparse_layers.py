"""Layers from one `SparseTensor` to another."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .. import sparse
from .._rows import Reduction, scatter_reduce
from ..sparse import Rulebook
from ..sparse._rulebook import PerAxis
from ._axes import checked_groups, per_axis
from ._sites import Kernel, Sites
from ._sparse_tensor import SparseTensor


class SparseModule(nn.Module):
    """The base of modules that take a `SparseTensor`, which tells `SparseSequential` to hand them one."""


class SparseSequential(nn.Sequential, SparseModule):
    """A chain in which ordinary modules, such as `BatchNorm1d` and `ReLU`, act on the features."""

    def forward(self, input: Any) -> Any:
        for module in self:
            on_features = isinstance(input, SparseTensor) and not isinstance(module, SparseModule)
            input = input.with_features(module(input.features)) if on_features else module(input)
        return input


def _check_input(layer: nn.Module, input: Any) -> None:
    if not isinstance(input, SparseTensor):
        raise TypeError(f"the input of {type(layer).__name__} is a {type(input).__name__}; give a SparseTensor")


class _Windowed(SparseModule):
    """A layer that reads its inputs through a rulebook."""

    dims: ClassVar[int]
    submanifold: ClassVar[bool] = False
    transposed: ClassVar[bool] = False

    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis, padding: PerAxis, dilation: PerAxis, output_padding: PerAxis
    ) -> None:
        super().__init__()
        self.kernel_size = per_axis("kernel_size", kernel_size, self.dims, 1)
        self.stride = per_axis("stride", stride, self.dims, 1)
        self.padding = per_axis("padding", padding, self.dims, 0)
        self.dilation = per_axis("dilation", dilation, self.dims, 1)
        self.output_padding = per_axis("output_padding", output_padding, self.dims, 0)

    def forward(self, input: SparseTensor) -> SparseTensor:
        _check_input(self, input)
        if len(input.spatial_shape) != self.dims:
            raise ValueError(f"the input of {type(self).__name__} is {input}; give it {self.dims} spatial axes")
        rules, sites = self._follow(input._sites)
        return input._at(sites, self._combine(input.features, rules))

    def _follow(self, sites: Sites) -> tuple[Rulebook, Sites]:
        sizes = self.kernel_size, self.stride, self.padding, self.dilation, self.output_padding
        return sites.through(Kernel(*sizes, self.submanifold, self.transposed))

    def _combine(self, features: Tensor, rules: Rulebook) -> Any:
        raise NotImplementedError

    def extra_repr(self) -> str:
        defaults = {"kernel_size": 0, "stride": 1, "padding": 0, "dilation": 1, "output_padding": 0}
        changed = [name for name, default in defaults.items() if set(getattr(self, name)) != {default}]
        return ", ".join(f"{name}={getattr(self, name)}" for name in changed)


class _Conv(_Windowed):
    groups = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        *,
        dilation: PerAxis = 1,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        allow_tf32: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, output_padding)
        (self.in_channels,) = per_axis("in_channels", in_channels, 1, 1)
        (self.out_channels,) = per_axis("out_channels", out_channels, 1, 1)
        self.groups = checked_groups(groups, self.in_channels, self.out_channels)
        self.allow_tf32 = allow_tf32
        shape = (self.out_channels, *self.kernel_size, self.in_channels // self.groups)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias: nn.Parameter | None
        self.register_parameter("bias", nn.Parameter(self.weight.new_empty(self.out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the parameters as PyTorch's dense convolutions do."""
        bound = 1 / math.sqrt(self.in_channels // self.groups * math.prod(self.kernel_size))
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def _combine(self, features: Tensor, rules: Rulebook) -> Any:
        return sparse.conv(features, self.weight, rules, bias=self.bias, groups=self.groups, allow_tf32=self.allow_tf32)

    def extra_repr(self) -> str:
        bias = ", bias=False" if self.bias is None else ""
        groups = f", groups={self.groups}" if self.groups > 1 else ""
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}{groups}{bias}"


class _InverseConv(_Conv):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        *,
        groups: int = 1,
        bias: bool = True,
        allow_tf32: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        options: dict[str, Any] = {"groups": groups, "bias": bias, "allow_tf32": allow_tf32}
        super().__init__(in_channels, out_channels, kernel_size, **options, device=device, dtype=dtype)

    def _follow(self, sites: Sites) -> tuple[Rulebook, Sites]:
        return sites.back(type(self).__name__)


class _Pool(_Windowed):
    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0, *, dilation: PerAxis = 1
    ) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding, dilation, 0)


class _MaxPool(_Pool):
    def _combine(self, features: Tensor, rules: Rulebook) -> Any:
        return sparse.max_pool(features, rules)


class _AvgPool(_Pool):
    def _combine(self, features: Tensor, rules: Rulebook) -> Any:
        return sparse.average_pool(features, rules)


class _GlobalPool(SparseModule):
    reduce: ClassVar[Reduction]

    def forward(self, input: SparseTensor) -> Any:
        _check_input(self, input)
        return scatter_reduce(input.features, input.coords[:, 0], self.reduce, size=input.batch_size)


class SubmanifoldConv2d(_Conv):
    """`Conv2d` with a centred kernel, at the input's own sites."""

    dims, submanifold = 2, True


class SubmanifoldConv3d(_Conv):
    """`Conv3d` with a centred kernel, at the input's own sites."""

    dims, submanifold = 3, True


class SparseConv2d(_Conv):
    """`Conv2d` at every site that an input reaches."""

    dims = 2


class SparseConv3d(_Conv):
    """`Conv3d` at every site that an input reaches."""

    dims = 3


class SparseConvTranspose2d(_Conv):
    """`ConvTranspose2d` at every site that an input reaches."""

    dims, transposed = 2, True


class SparseConvTranspose3d(_Conv):
    """`ConvTranspose3d` at every site that an input reaches."""

    dims, transposed = 3, True


class SparseInverseConv2d(_InverseConv):
    """A convolution back to the sites before the latest layer that changed them, whose kernel size it must have."""

    dims = 2


class SparseInverseConv3d(_InverseConv):
    """A convolution back to the sites before the latest layer that changed them, whose kernel size it must have."""

    dims = 3


class SparseMaxPool2d(_MaxPool):
    """The maximum over the active sites of each window that has one."""

    dims = 2


class SparseMaxPool3d(_MaxPool):
    """The maximum over the active sites of each window that has one."""

    dims = 3


class SparseAvgPool2d(_AvgPool):
    """The mean over the active sites of each window that has one."""

    dims = 2


class SparseAvgPool3d(_AvgPool):
    """The mean over the active sites of each window that has one."""

    dims = 3


class SparseGlobalMaxPool(_GlobalPool):
    """An ordinary tensor, `[B, C]`: the maximum over each item's sites, or zeros if it has none."""

    reduce = "max"


class SparseGlobalAvgPool(_GlobalPool):
    """An ordinary tensor, `[B, C]`: the mean over each item's sites, or zeros if it has none."""

    reduce = "mean"
