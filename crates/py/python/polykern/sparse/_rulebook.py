"""Rulebooks: which input each output of a sparse convolution reads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index
from typing import Any, NamedTuple, TypeAlias

from .. import _native, _torch
from .._arrays import Array, has_tensor, is_compiling
from .._operator import Arguments, Results, operator
from .._shapes import empty, unknown_size

PerAxis: TypeAlias = int | Sequence[int]
"""One value for all axes, or one for each."""

_GEOMETRY = ("spatial_shape", "kernel_size", "stride", "padding", "dilation", "output_padding")


class Side(NamedTuple):
    """The inputs or the outputs of a rulebook. On a GPU, `tiles` is the table as its kernels read it."""

    shape: tuple[int, ...]
    coords: Array
    table: Array
    tiles: Array | None = None
    first_rows: Array | None = None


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
        rows = {"in_rows": self._inputs.table.shape[0], "out_rows": outputs.table.shape[0]}
        self._links = {"forward": forward, "backward": backward, "kernel_size": kernel_size, **rows}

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

    @property
    def first_rows(self) -> Array | None:
        """`[N]`: for each input, the first row with its site. None unless a site repeats."""
        rows = self._inputs.first_rows
        return None if rows is None or rows.shape[0] == 0 else rows[:, 0]

    def inverse(self) -> Rulebook:
        """Turns the links around, as a decoder needs them. It copies nothing.

        Returns:
            A rulebook from this one's outputs back to its inputs.

        Example:
            >>> pk.sparse.rulebook([[0, 2, 2], [0, 3, 3]], (8, 8), 2, stride=2).inverse()
            Rulebook(kernel_size=(2, 2), 1 sites in (4, 4) -> 2 sites in (8, 8))
        """
        if self._symmetric:
            raise ValueError("a submanifold rulebook already leads back to its own sites; use it as it is")
        return Rulebook(self.kernel_size, self._inputs, self._outputs)

    def __repr__(self) -> str:
        inputs, outputs = (f"{len(side.coords)} sites in {side.shape}" for side in (self._inputs, self._outputs))
        return f"Rulebook(kernel_size={self.kernel_size}, {inputs} -> {outputs})"


def integers(name: str, value: Any, *, or_one: bool = True) -> tuple[int, ...]:
    """A list of integers, or if allowed one integer, as a tuple."""
    try:
        is_one = or_one and not isinstance(value, (tuple, list)) and getattr(value, "ndim", 0) == 0
        return (index(value),) if is_one else tuple([index(each) for each in value])
    except TypeError:
        raise TypeError(f"{name} is {value!r}; give {'an integer or ' * or_one}a list of integers") from None


def _prepare(arguments: Arguments) -> None:
    for name in _GEOMETRY:
        arguments[name] = integers(name, arguments[name], or_one=name != "spatial_shape")
    if arguments["out_shape"] is not None:
        arguments["out_shape"] = integers("out_shape", arguments["out_shape"])


def _assemble(arguments: Arguments, arrays: Results) -> Rulebook:
    """The arrays are those of the outputs' side, and then those of the inputs' unless one table serves both. With
    `allow_repeats`, the first rows follow.
    """
    first_rows = None
    if arguments["allow_repeats"]:
        first_rows, arrays = arrays[-1], arrays[:-1]
    if has_tensor(arrays[0]) and is_compiling():
        options = {name: arguments[name] for name in (*_GEOMETRY, "submanifold", "transposed", "out_shape")}
        (kernel_size, in_shape, out_shape), is_symmetric = _torch.tracing.rulebook_geometry(**options)
    else:
        (kernel_size, in_shape, out_shape), is_symmetric = _native.rulebook_geometry(arguments)
    half = len(arrays) if is_symmetric else len(arrays) // 2
    inputs = Side(tuple(in_shape), *arrays[-half:], first_rows=first_rows)  # type: ignore[misc]
    if is_symmetric:
        return Rulebook(tuple(kernel_size), inputs, None)
    return Rulebook(tuple(kernel_size), Side(tuple(out_shape), *arrays[:half]), inputs)


@operator(prepare=_prepare, finish=_assemble)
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
    out_shape: Sequence[int] | None = None,
    allow_repeats: bool = False,
) -> Rulebook:
    """Finds the output sites of a convolution, and the inputs that each reads. A GPU call synchronises once.

    A repeated, negative or out-of-grid site raises `ValueError`, which names its row.

    Args:
        coords: `[N, 1 + dims]` integers, as (batch, z, y, x).
        spatial_shape: The grid's length along each axis.
        kernel_size: One number, or one for each axis, as in PyTorch's `conv3d`.
        stride: The same.
        padding: The same.
        dilation: The same.
        submanifold: Centres the kernel on each site, and keeps the sites and their order. Otherwise the outputs are all
            sites that an input reaches, sorted.
        transposed: Whether the convolution is a transposed one, as in `conv_transpose3d`.
        output_padding: As in `conv_transpose3d`.
        out_shape: Crops a transposed convolution's grid at its high end.
        allow_repeats: Whether a site may come more than once. Only its first row is then linked, and the result's
            `first_rows` leads the others to that row.

    Returns:
        A `Rulebook`, for `conv`, `max_pool` and `average_pool`. Its `out_coords` are `[M, 1 + dims]`.

    Example:
        >>> rules = pk.sparse.rulebook([[0, 0], [0, 1], [0, 5]], [8], 2, stride=2)
        >>> rules.out_coords.tolist(), rules.neighbors.tolist()
        ([[0, 0], [0, 2]], [[0, 1], [-1, 2]])
    """
    sizes = zip(_GEOMETRY, (spatial_shape, kernel_size, stride, padding, dilation, output_padding), strict=True)
    (kernel, _, _), is_symmetric = _native.rulebook_geometry(
        dict(sizes, submanifold=submanifold, transposed=transposed)
    )
    taps = math.prod(kernel)
    tile_rows, tile_length, rest = _native.tile_layout(taps)

    def side(rows: Any) -> list[Array]:
        tiles = [((rows + tile_rows - 1) // tile_rows * tile_length + rest,)] if coords.is_cuda else []
        return [empty(coords, shape, "int32") for shape in [(rows, coords.shape[1]), (rows, taps), *tiles]]

    outputs = side(coords.shape[0] if submanifold else unknown_size())
    first_rows = [empty(coords, (unknown_size(), 1), "int32")] if allow_repeats else []
    return outputs + ([] if is_symmetric else side(coords.shape[0])) + first_rows  # type: ignore[return-value]
