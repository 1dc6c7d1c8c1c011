"""`spconv.pytorch.conv`. Options that only choose among spconv's kernels, such as `algo`, change nothing."""

from __future__ import annotations

import math
import sys
from typing import Any

import torch
from torch import Tensor, nn

from ... import sparse
from ..._rows import InvertedIndex, gather, scatter_add
from ..._torch import autocast
from ...nn._axes import checked_groups, per_axis
from ...sparse._rulebook import PerAxis
from .._shared import only
from . import constants
from ._indice_data import IndiceData
from ._windowed import Windowed
from .core import ConvAlgo, SparseConvTensor

__all__ = [
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvTranspose4d",
    "SparseConvolution",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseInverseConv4d",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
]


class SparseConvolution(Windowed):
    """The base of the convolutions. `weight` is `[out, *kernel_size, in / groups]`."""

    groups = 1
    act_type: Any = None

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = 3,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: PerAxis = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: Any = None,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        counts = record_voxel_count and not (subm or inverse)
        super().__init__(ndim, (kernel_size, stride, padding, dilation), indice_key, algo, counts, name)
        groups = checked_groups(groups, in_channels, out_channels)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.output_padding = list(per_axis("output_padding", output_padding, ndim, 0))
        self.fp32_accum, self.act_type, self.act_alpha, self.act_beta = fp32_accum, act_type, act_alpha, act_beta
        self.conv1x1 = math.prod(self.kernel_size) == 1 == groups and (subm or math.prod(self.stride) == 1)
        if self.conv1x1 and not subm:
            only("padding of a 1x1 convolution", self.padding, [0] * ndim)
        self.weight_shape = [out_channels, *self.kernel_size, in_channels // groups]
        self.weight = nn.Parameter(torch.empty(self.weight_shape, device=device, dtype=dtype))
        self.bias: nn.Parameter | None
        self.register_parameter("bias", nn.Parameter(self.weight.new_empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.weight[0].numel() ** -0.5
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def is_inverseable(self) -> bool:
        return self.indice_key is not None and not self.subm

    def forward(self, input: SparseConvTensor, add_input: SparseConvTensor | None = None) -> SparseConvTensor:
        if self.conv1x1:
            # spconv reads this one weight as [in, out], whatever its shape says, and checkpoints were trained so.
            matrix = self.weight.reshape(self.in_channels, self.out_channels)
            output = input.replace_feature(nn.functional.linear(input.features, matrix.T, self.bias))
        else:
            data, output = self._follow(input)
            output.features = self._convolve(input.features, data)
        if add_input is not None:
            output.features = output.features + add_input.features
        if self.act_type is not None:
            output.features = activate(output.features, self.act_type, self.act_alpha)
        return output

    def _convolve(self, features: Tensor, data: IndiceData) -> Any:
        """The rulebook links only the first row of each site. This takes care of the others, if there are any."""
        rules, first_rows = data.rules.inverse() if self.inverse else data.rules, data.first_rows
        allow_tf32 = sys.modules.get("spconv.constants", constants).SPCONV_ALLOW_TF32
        options: dict[str, Any] = {"bias": self.bias, "groups": self.groups, "allow_tf32": allow_tf32}
        if first_rows is None:
            return sparse.conv(features, self.weight, rules, **options)
        if self.subm:
            return _with_own_rows(features, self.weight, data, first_rows, options)
        if self.inverse:
            return gather(sparse.conv(features, self.weight, rules, **options), first_rows)
        return sparse.conv(scatter_add(features, first_rows), self.weight, rules, **options)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}"


def _with_own_rows(
    features: Tensor, weight: Tensor, data: IndiceData, first_rows: InvertedIndex, options: dict[str, Any]
) -> Any:
    """A submanifold convolution in which the rows of a site have the same neighbours, but each is its own centre."""
    factors = {"features": features, "weight": weight}
    autocast.cast(factors)
    features, weight = factors.values()
    if data.centre is None:
        return gather(sparse.conv(features, weight, data.rules, **options), first_rows)
    (offset, is_centre), groups = data.centre, options["groups"]
    sums = gather(sparse.conv(features, weight.masked_fill(is_centre, 0), data.rules, **options), first_rows)
    own = weight.flatten(1, -2).select(1, offset)
    if groups == 1:
        return sums.addmm_(features, own.T)
    rows, matrices = torch.unflatten(features, 1, (groups, -1)), torch.unflatten(own, 0, (groups, -1))
    return sums + torch.einsum("ngi,goi->ngo", rows, matrices).flatten(1)


def activate(features: Tensor, act_type: Any, alpha: float) -> Tensor:
    """Applies a member of `cumm.tensorview.gemm.Activation`."""
    match getattr(act_type, "name", act_type):
        case None | "None_":
            return features
        case "ReLU":
            return features.relu()
        case "LeakyReLU":
            return nn.functional.leaky_relu(features, alpha)
        case "Sigmoid":
            return features.sigmoid()
    raise NotImplementedError(f"act_type={act_type!r} is not supported by polykern; use ReLU, LeakyReLU or Sigmoid")


class _Regular(SparseConvolution):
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
        super().__init__(
            self.ndim,
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            subm=self.subm,
            transposed=self.transposed,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class _Submanifold(_Regular):
    subm = True


class _Inverse(SparseConvolution):
    inverse = True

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
        options: dict[str, Any] = {"indice_key": indice_key, "algo": algo, "fp32_accum": fp32_accum, "name": name}
        super().__init__(self.ndim, in_channels, out_channels, kernel_size, bias=bias, inverse=True, **options)


class SubMConv1d(_Submanifold):
    ndim = 1


class SubMConv2d(_Submanifold):
    ndim = 2


class SubMConv3d(_Submanifold):
    ndim = 3


class SubMConv4d(_Submanifold):
    ndim = 4


class SparseConv1d(_Regular):
    ndim = 1


class SparseConv2d(_Regular):
    ndim = 2


class SparseConv3d(_Regular):
    ndim = 3


class SparseConv4d(_Regular):
    ndim = 4


class SparseConvTranspose1d(_Regular):
    ndim, transposed = 1, True


class SparseConvTranspose2d(_Regular):
    ndim, transposed = 2, True


class SparseConvTranspose3d(_Regular):
    ndim, transposed = 3, True


class SparseConvTranspose4d(_Regular):
    ndim, transposed = 4, True


class SparseInverseConv1d(_Inverse):
    ndim = 1


class SparseInverseConv2d(_Inverse):
    ndim = 2


class SparseInverseConv3d(_Inverse):
    ndim = 3


class SparseInverseConv4d(_Inverse):
    ndim = 4
