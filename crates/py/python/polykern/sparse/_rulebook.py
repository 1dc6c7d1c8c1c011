"""Rulebooks: which input each output of a sparse convolution reads."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from .. import _native, _torch
from .._arrays import Array, has_tensor

PerAxis: TypeAlias = int | Sequence[int]
"""One value for all axes, or one for each."""

_LARGEST = 2**31 - 1


class Side(NamedTuple):
    """The inputs or the outputs of a rulebook. On a GPU, `tiles` is the table as its kernels read it."""

    shape: tuple[int, ...]
    coords: Array
    table: Array
    tiles: Array | None = None


class Rulebook:
    """The sites of a convolution and the links between them, as made by `rulebook`.

    Its arrays are int32, of the library and on the device of the coordinates given. Do not change them.
    """

    def __init__(self, kernel_size: tuple[int, ...], outputs: Side, inputs: Side | None) -> None:
        # Without inputs, the two sides are one, whose table serves the inputs with its offsets reversed.
        self._symmetric = inputs is None
        self._kernel_size, self._outputs, self._inputs = kernel_size, outputs, outputs if inputs is None else inputs
        forward, backward = [
            None if side is None else side.table if side.tiles is None else side.tiles for side in (outputs, inputs)
        ]
        # What the convolution operator takes of a rulebook.
        self._links = (forward, backward, kernel_size, self._inputs.table.shape[0], outputs.table.shape[0])

    @property
    def kernel_size(self) -> tuple[int, ...]:
        """The kernel's length along each axis."""
        return self._kernel_size

    @property
    def in_coords(self) -> Array:
        """The inputs' sites, `[N, 1 + dims]`."""
        return self._inputs.coords

    @property
    def out_coords(self) -> Array:
        """The outputs' sites, `[M, 1 + dims]`."""
        return self._outputs.coords

    @property
    def in_shape(self) -> tuple[int, ...]:
        """The inputs' grid."""
        return self._inputs.shape

    @property
    def out_shape(self) -> tuple[int, ...]:
        """The outputs' grid."""
        return self._outputs.shape

    @property
    def neighbors(self) -> Array:
        """`[M, K]`: the input row that each output reads at each offset of the kernel, in C order, or -1."""
        return self._outputs.table

    @property
    def readers(self) -> Array:
        """`[N, K]`: the output rows that read each input, in no promised order, and -1 elsewhere."""
        return self._inputs.table

    def inverse(self) -> Rulebook:
        """The same links from the outputs back to the inputs, as a decoder needs them. It copies nothing."""
        if self._symmetric:
            raise ValueError("a submanifold rulebook already leads back to its own sites; use it as it is")
        return Rulebook(self.kernel_size, self._inputs, self._outputs)

    def __repr__(self) -> str:
        inputs, outputs = (f"{len(side.coords)} sites in {side.shape}" for side in (self._inputs, self._outputs))
        return f"Rulebook(kernel_size={self.kernel_size}, {inputs} -> {outputs})"


def per_axis(name: str, value: Any, dims: int | None, least: int) -> tuple[int, ...]:
    """An option as `dims` integers. Without `dims`, it must be a list of any length."""
    try:
        listed = dims is None or isinstance(value, (tuple, list)) or getattr(value, "ndim", 0) > 0
        values = tuple([operator.index(each) for each in value]) if listed else (operator.index(value),) * (dims or 1)
    except TypeError:
        raise TypeError(
            f"{name} is {value!r}; give {'' if dims is None else 'an integer or '}a list of integers"
        ) from None
    if dims is not None and len(values) != dims:
        raise ValueError(f"{name} is {value!r}; give one value, or {dims}")
    for each in values:
        if not least <= each <= _LARGEST:
            raise ValueError(f"{name} is {value!r}; give values from {least} to {_LARGEST}")
    return values


def is_symmetric(kernel_size: Sequence[int], dilation: Sequence[int], submanifold: bool) -> bool:
    """Whether each offset has an opposite, so that one table serves both ways."""
    for size, step in zip(kernel_size, dilation, strict=True):
        if (size - 1) * step % 2:
            return False
    return submanifold


def rulebook(
    coords: Array,
    spatial_shape: Sequence[int],
    kernel_size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    submanifold: bool = False,
    transposed: bool = False,
    output_padding: PerAxis = 0,
) -> Rulebook:
    """Links the sites `coords`, `[N, 1 + dims]` as (batch, z, y, x), to the outputs of a convolution.

    A submanifold convolution centres its kernel, and keeps the sites and their order. Otherwise the outputs are the
    sites that an input reaches, sorted. The other options are those of PyTorch's `conv3d` and `conv_transpose3d`.

    A repeated, negative or out-of-grid site raises `ValueError` and names its row. On a GPU the call waits once.
    """
    shape = per_axis("spatial_shape", spatial_shape, None, 1)
    kernel = per_axis("kernel_size", kernel_size, len(shape), 1)
    strides = per_axis("stride", stride, len(shape), 1)
    paddings = per_axis("padding", padding, len(shape), 0)
    dilations = per_axis("dilation", dilation, len(shape), 1)
    extras = per_axis("output_padding", output_padding, len(shape), 0)
    options = (shape, kernel, strides, paddings, dilations, extras, bool(submanifold), bool(transposed))
    arrays = (_torch.sparse.rulebook if has_tensor(coords) else _native.sparse_rulebook)(coords, *options)

    if is_symmetric(kernel, dilations, bool(submanifold)):
        return Rulebook(kernel, Side(shape, *arrays), None)
    out_shape = []
    for size, taps, step, pad, spacing, extra in zip(*options[:6], strict=True):
        rim = 2 * pad - (taps - 1) * spacing - 1
        out_shape.append((size - 1) * step - rim + extra if transposed else (size + rim) // step + 1)
    half = len(arrays) // 2
    outputs = Side(shape if submanifold else tuple(out_shape), *arrays[:half])
    return Rulebook(kernel, outputs, Side(shape, *arrays[half:]))
