"""spconv's layers. Options that only choose among its kernels, such as `algo`, are accepted and change nothing."""

from __future__ import annotations

import enum
import math
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ... import sparse
from ...nn._axes import per_axis
from ...nn._sites import versions
from ...sparse._rulebook import PerAxis, Rulebook
from .._shared import only
from ._tensor import SparseConvTensor


class ConvAlgo(enum.Enum):
    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class SparseModule(nn.Module):
    """The base of modules that take a `SparseConvTensor`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


class SparseSequential(nn.Sequential, SparseModule):
    """A chain in which ordinary modules act on the features."""

    def __init__(self, *modules: Any, **named: nn.Module) -> None:
        super().__init__(*modules)
        for name, module in named.items():
            self.add(module, name)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"there is already a module named {name!r}; choose another name")
        self.add_module(name, module)

    def forward(self, input: Any) -> Any:
        for module in self:
            if isinstance(module, SparseModule) or not isinstance(input, SparseConvTensor):
                input = module(input)
            elif len(input.indices):
                input = input.replace_feature(module(input.features))
        return input


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class _Keyed(NamedTuple):
    """An entry of `indice_dict`."""

    indices: Tensor
    options: dict[str, Any]
    rules: Rulebook
    versions: tuple[int, ...] | None


class _Windowed(SparseModule):
    ndim: ClassVar[int]
    subm: ClassVar[bool] = False
    transposed: ClassVar[bool] = False

    def __init__(
        self, window: tuple[PerAxis, PerAxis, PerAxis, PerAxis], indice_key: str | None, name: str | None
    ) -> None:
        super().__init__(name)
        self.kernel_size = list(per_axis("kernel_size", window[0], self.ndim, 1))
        self.stride = list(per_axis("stride", window[1], self.ndim, 1))
        self.padding = list(per_axis("padding", window[2], self.ndim, 0))
        self.dilation = list(per_axis("dilation", window[3], self.ndim, 1))
        self.indice_key = indice_key

    def _follow(self, input: SparseConvTensor) -> tuple[Rulebook, SparseConvTensor]:
        """The layer's rulebook, and a tensor at its output sites whose features are still to be set."""
        options: dict[str, Any] = {"kernel_size": self.kernel_size, "dilation": self.dilation}
        if self.subm:
            options.update(submanifold=True)
        else:
            options.update(stride=self.stride, padding=self.padding, transposed=self.transposed)
        known = input.find_indice_pair(self.indice_key)
        version = versions(input.indices)
        if known is None or known.indices is not input.indices or (known.options, known.versions) != (options, version):
            rules = sparse.rulebook(input.indices, input.spatial_shape, **options)
            known = _Keyed(input.indices, options, rules, version)
        output = input.shadow_copy()
        if self.indice_key is not None:
            output.indice_dict = {**input.indice_dict, self.indice_key: known}
        if not self.subm:
            output.indices, output.spatial_shape = known.rules.out_coords, list(known.rules.out_shape)
        return known.rules, output

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in ("kernel_size", "stride", "padding", "dilation"))


class SparseConvolution(_Windowed):
    """The base of the convolutions. `weight` is `[out, *kernel_size, in]`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__((kernel_size, stride, padding, dilation), indice_key, name)
        only("groups", groups, 1)
        only("record_voxel_count", record_voxel_count, False)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.conv1x1 = math.prod(self.kernel_size) == 1 and (self.subm or math.prod(self.stride) == 1)
        if self.conv1x1 and not self.subm:
            only("padding of a 1x1 convolution", self.padding, [0] * self.ndim)
        self.weight = nn.Parameter(torch.empty(out_channels, *self.kernel_size, in_channels))
        self.bias: nn.Parameter | None
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.weight[0].numel() ** -0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        if self.conv1x1:
            # spconv reads this one weight as [in, out], whatever its shape says, and checkpoints were trained so.
            matrix = self.weight.reshape(self.in_channels, self.out_channels)
            return input.replace_feature(nn.functional.linear(input.features, matrix.T, self.bias))
        rules, output = self._follow(input)
        output.features = sparse.conv(input.features, self.weight, rules, bias=self.bias)
        return output

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}"


class _InverseConv(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        indice_key: str,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias=bias, indice_key=indice_key, name=name)

    def _follow(self, input: SparseConvTensor) -> tuple[Rulebook, SparseConvTensor]:
        known = input.find_indice_pair(self.indice_key)
        if known is None or known.options.get("submanifold"):
            raise ValueError(f"indice_key {self.indice_key!r} names no earlier strided layer; give that layer's key")
        output = input.shadow_copy()
        output.indices, output.spatial_shape = known.indices, list(known.rules.in_shape)
        return known.rules.inverse(), output


class _MaxPool(_Windowed):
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
        only("record_voxel_count", record_voxel_count, False)
        super().__init__((kernel_size, kernel_size if stride is None else stride, padding, dilation), indice_key, name)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        rules, output = self._follow(input)
        output.features = sparse.max_pool(input.features, rules)
        return output


class SubMConv2d(SparseConvolution):
    ndim, subm = 2, True


class SubMConv3d(SparseConvolution):
    ndim, subm = 3, True


class SparseConv2d(SparseConvolution):
    ndim = 2


class SparseConv3d(SparseConvolution):
    ndim = 3


class SparseConvTranspose2d(SparseConvolution):
    ndim, transposed = 2, True


class SparseConvTranspose3d(SparseConvolution):
    ndim, transposed = 3, True


class SparseInverseConv2d(_InverseConv):
    ndim = 2


class SparseInverseConv3d(_InverseConv):
    ndim = 3


class SparseMaxPool2d(_MaxPool):
    ndim = 2


class SparseMaxPool3d(_MaxPool):
    ndim = 3
