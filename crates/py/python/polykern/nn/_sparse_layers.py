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
    """The base of modules that take a `SparseTensor`, which tells `SparseSequential` to hand them one.

    Example:
        >>> class Double(pk.nn.SparseModule):
        ...     def forward(self, input):
        ...         return input + input
        >>> pk.nn.SparseSequential(Double())(pk.nn.SparseTensor.from_dense(torch.ones(1, 1, 1, 2))).features.tolist()
        [[2.0], [2.0]]
    """


class SparseSequential(nn.Sequential, SparseModule):
    """A chain in which ordinary modules, such as `BatchNorm1d` and `ReLU`, act on the features.

    Example:
        >>> model = pk.nn.SparseSequential(pk.nn.SubmanifoldConv2d(1, 8, 3), torch.nn.ReLU())
        >>> model(pk.nn.SparseTensor.from_dense(torch.eye(4)[None, None]))
        SparseTensor(4 sites in (4, 4), 8 channels of torch.float32)
    """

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
        """Each size is one value, or one for each axis. The weight is `[out, *kernel_size, in / groups]`.

        Args:
            in_channels: The channels of the input's features.
            out_channels: The channels of the output's features.
            kernel_size: The size of the window.
            stride: The step between windows. A submanifold layer needs 1.
            padding: The empty cells around the grid. Leave it out for a submanifold layer.
            dilation: The step between the cells of a window.
            output_padding: The further cells at the high end of the output's grid, for a transposed layer only.
            groups: The number of groups of channels, each of which reads only its own inputs.
            bias: Whether a learnt bias is added at the output sites.
            allow_tf32: Whether a GPU may round float32 factors to 10 bits of mantissa, which is faster.
            device: Where the parameters are made.
            dtype: The type of the parameters.
        """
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
        """The stride, padding and dilation are those of the layer that is undone.

        Args:
            in_channels: The channels of the input's features.
            out_channels: The channels of the output's features.
            kernel_size: The size of the window, which must be that layer's too.
            groups: The number of groups of channels, each of which reads only its own inputs.
            bias: Whether a learnt bias is added at the output sites.
            allow_tf32: Whether a GPU may round float32 factors to 10 bits of mantissa, which is faster.
            device: Where the parameters are made.
            dtype: The type of the parameters.
        """
        options: dict[str, Any] = {"groups": groups, "bias": bias, "allow_tf32": allow_tf32}
        super().__init__(in_channels, out_channels, kernel_size, **options, device=device, dtype=dtype)

    def _follow(self, sites: Sites) -> tuple[Rulebook, Sites]:
        return sites.back(type(self).__name__)


class _Pool(_Windowed):
    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0, *, dilation: PerAxis = 1
    ) -> None:
        """Each size is one value, or one for each axis.

        Args:
            kernel_size: The size of the window.
            stride: The step between windows, which is `kernel_size` by default.
            padding: The empty cells around the grid.
            dilation: The step between the cells of a window.
        """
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
    """`Conv2d` with a centred kernel, at the input's own sites.

    Example:
        >>> tensor = pk.nn.SparseTensor(torch.ones(2, 4), torch.tensor([[0, 2, 2], [0, 3, 3]]), (8, 8))
        >>> pk.nn.SubmanifoldConv2d(4, 16, 3)(tensor)
        SparseTensor(2 sites in (8, 8), 16 channels of torch.float32)
    """

    dims, submanifold = 2, True


class SubmanifoldConv3d(_Conv):
    """`Conv3d` with a centred kernel, at the input's own sites.

    Example:
        >>> tensor = pk.nn.SparseTensor(torch.ones(2, 4), torch.tensor([[0, 2, 2, 2], [0, 3, 3, 3]]), (8, 8, 8))
        >>> pk.nn.SubmanifoldConv3d(4, 16, 3)(tensor)
        SparseTensor(2 sites in (8, 8, 8), 16 channels of torch.float32)
    """

    dims, submanifold = 3, True


class SparseConv2d(_Conv):
    """`Conv2d` at every site that an input reaches.

    Example:
        >>> tensor = pk.nn.SparseTensor(torch.ones(1, 4), torch.tensor([[0, 3, 3]]), (8, 8))
        >>> pk.nn.SparseConv2d(4, 16, 3, stride=2, padding=1)(tensor)
        SparseTensor(4 sites in (4, 4), 16 channels of torch.float32)
    """

    dims = 2


class SparseConv3d(_Conv):
    """`Conv3d` at every site that an input reaches.

    Example:
        >>> tensor = pk.nn.SparseTensor(torch.ones(1, 4), torch.tensor([[0, 3, 3, 3]]), (8, 8, 8))
        >>> pk.nn.SparseConv3d(4, 16, 3, stride=2, padding=1)(tensor)
        SparseTensor(8 sites in (4, 4, 4), 16 channels of torch.float32)
    """

    dims = 3


class SparseConvTranspose2d(_Conv):
    """`ConvTranspose2d` at every site that an input reaches.

    Example:
        >>> tensor = pk.nn.SparseTensor(torch.ones(1, 4), torch.tensor([[0, 3, 3]]), (8, 8))
        >>> pk.nn.SparseConvTranspose2d(4, 16, 2, stride=2)(tensor)
        SparseTensor(4 sites in (16, 16), 16 channels of torch.float32)
    """

    dims, transposed = 2, True


class SparseConvTranspose3d(_Conv):
    """`ConvTranspose3d` at every site that an input reaches.

    Example:
        >>> tensor = pk.nn.SparseTensor(torch.ones(1, 4), torch.tensor([[0, 3, 3, 3]]), (8, 8, 8))
        >>> pk.nn.SparseConvTranspose3d(4, 16, 2, stride=2)(tensor)
        SparseTensor(8 sites in (16, 16, 16), 16 channels of torch.float32)
    """

    dims, transposed = 3, True


class SparseInverseConv2d(_InverseConv):
    """A convolution back to the sites before the latest layer that changed them.

    Example:
        >>> tensor = pk.nn.SparseTensor(torch.ones(2, 4), torch.tensor([[0, 2, 2], [0, 3, 3]]), (8, 8))
        >>> coarse = pk.nn.SparseConv2d(4, 32, 2, stride=2)(tensor)
        >>> pk.nn.SparseInverseConv2d(32, 16, 2)(coarse)
        SparseTensor(2 sites in (8, 8), 16 channels of torch.float32)
    """

    dims = 2


class SparseInverseConv3d(_InverseConv):
    """A convolution back to the sites before the latest layer that changed them.

    Example:
        >>> tensor = pk.nn.SparseTensor(torch.ones(2, 4), torch.tensor([[0, 2, 2, 2], [0, 3, 3, 3]]), (8, 8, 8))
        >>> coarse = pk.nn.SparseConv3d(4, 32, 2, stride=2)(tensor)
        >>> pk.nn.SparseInverseConv3d(32, 16, 2)(coarse)
        SparseTensor(2 sites in (8, 8, 8), 16 channels of torch.float32)
    """

    dims = 3


class SparseMaxPool2d(_MaxPool):
    """The maximum over the active sites of each window that has one.

    Example:
        >>> tensor = pk.nn.SparseTensor.from_dense(torch.tensor([-1.0, 0, 0, -3]).reshape(1, 1, 2, 2))
        >>> pk.nn.SparseMaxPool2d(2)(tensor).features.tolist()
        [[-1.0]]
    """

    dims = 2


class SparseMaxPool3d(_MaxPool):
    """The maximum over the active sites of each window that has one.

    Example:
        >>> tensor = pk.nn.SparseTensor.from_dense(torch.tensor([-1.0, 0, 0, 0, 0, 0, 0, -3]).reshape(1, 1, 2, 2, 2))
        >>> pk.nn.SparseMaxPool3d(2)(tensor).features.tolist()
        [[-1.0]]
    """

    dims = 3


class SparseAvgPool2d(_AvgPool):
    """The mean over the active sites of each window that has one.

    Example:
        >>> tensor = pk.nn.SparseTensor.from_dense(torch.tensor([-1.0, 0, 0, -3]).reshape(1, 1, 2, 2))
        >>> pk.nn.SparseAvgPool2d(2)(tensor).features.tolist()
        [[-2.0]]
    """

    dims = 2


class SparseAvgPool3d(_AvgPool):
    """The mean over the active sites of each window that has one.

    Example:
        >>> tensor = pk.nn.SparseTensor.from_dense(torch.tensor([-1.0, 0, 0, 0, 0, 0, 0, -3]).reshape(1, 1, 2, 2, 2))
        >>> pk.nn.SparseAvgPool3d(2)(tensor).features.tolist()
        [[-2.0]]
    """

    dims = 3


class SparseGlobalMaxPool(_GlobalPool):
    """An ordinary tensor, `[B, C]`: the maximum over each item's sites, or zeros if it has none.

    Example:
        >>> tensor = pk.nn.SparseTensor.from_dense(torch.tensor([[[1.0, 0, 3]], [[0, 0, 0]]]))
        >>> pk.nn.SparseGlobalMaxPool()(tensor).tolist()
        [[3.0], [0.0]]
    """

    reduce = "max"


class SparseGlobalAvgPool(_GlobalPool):
    """An ordinary tensor, `[B, C]`: the mean over each item's sites, or zeros if it has none.

    Example:
        >>> tensor = pk.nn.SparseTensor.from_dense(torch.tensor([[[1.0, 0, 3]], [[0, 0, 0]]]))
        >>> pk.nn.SparseGlobalAvgPool()(tensor).tolist()
        [[2.0], [0.0]]
    """

    reduce = "mean"
