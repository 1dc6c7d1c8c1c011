"""Pictures of polykern's results. They show themselves in a notebook, and need no display, GPU or matplotlib.

Each function takes one item, not a batch, as arrays of any library on any device, and the keywords of `Style`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from . import _native
from ._arrays import Array
from ._files import HostArray, Path, numbers, on_host

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Picture", "Style", "boxes", "mask", "matching", "samples", "voxels"]


class Style(TypedDict, total=False):
    """The keywords that every picture takes."""

    title: str
    size: tuple[int, int]
    """Width and height in pixels; (720, 440) by default."""
    theme: Literal["light", "dark"]
    up: Literal["x", "y", "z"]
    """The axis that points up; z by default."""
    view: tuple[float, float]
    """The camera's azimuth and elevation in degrees."""


class Picture:
    """A scene that a notebook shows inline. It holds a copy of its data."""

    def __init__(self, kind: str, data: tuple[Any, ...], style: Style) -> None:
        self._recipe, scene = (kind, data, style), getattr(_native.Scene, kind)(*data)
        if unknown := style.keys() - Style.__optional_keys__:
            raise TypeError(f"there is no keyword {min(unknown)!r}; use {', '.join(sorted(Style.__optional_keys__))}")
        self._size = tuple(style.get("size", (720, 440)))
        if len(self._size) != 2 or not all(64 <= side <= 4096 for side in self._size):
            raise ValueError(f"size is {self._size}; give a width and a height, each from 64 to 4096 pixels")
        view = style.get("view")
        angles = None if view is None else tuple(view)
        self._scene: _native.Scene = scene.styled(
            style.get("title"), style.get("theme", "light"), style.get("up", "z"), angles
        )

    def png(self) -> bytes:
        """The picture as the bytes of a PNG file."""
        return self._scene.png(self._size)

    def save(self, path: Path) -> None:
        """Write a PNG file."""
        self._scene.save(path, self._size)

    def show(self) -> None:
        """Open the scene in the desktop viewer, and return without waiting for it."""
        # The viewer must be this copy of the package, wherever it was imported from.
        start = "import sys; sys.path[0] = sys.argv.pop(1); from polykern.__main__ import main; sys.exit(main())"
        self._scene.show(sys.executable, ["-c", start, os.path.dirname(os.path.dirname(__file__))])

    def __reduce__(self) -> tuple[Any, ...]:
        return Picture, self._recipe

    def _repr_png_(self) -> bytes:
        return self.png()

    def __repr__(self) -> str:
        return repr(self._scene)


def samples(points: Array, indices: Array, **style: Unpack[Style]) -> Picture:
    """A cloud, `[N, 2]` or `[N, 3]`, and its samples `[k]`, coloured by their order. An index of −1 is skipped."""
    return Picture("samples", (_item("points", points, 2), _item("indices", indices, 1, "int64")), style)


def matching(x: Array, y: Array, assignment: Array, **style: Unpack[Style]) -> Picture:
    """Two clouds and their pairs, coloured by length. `assignment` is the result of `emd`, or its `assignment`."""
    partners = _item("assignment", getattr(assignment, "assignment", assignment), 1, "int64")
    return Picture("matching", (_item("x", x, 2), _item("y", y, 2), partners), style)


def mask(image: Array, polygons: Array | Mapping[str, Array] | None = None, **style: Unpack[Style]) -> Picture:
    """An image `[height, width]`, under one polygon `[V, 2]` or several by name."""
    named = polygons if isinstance(polygons, Mapping) else {} if polygons is None else {"polygon": polygons}
    rings = [(str(name), _item("polygons", vertices, 2)) for name, vertices in named.items()]
    return Picture("mask", (_item("image", image, 2), rings), style)


def boxes(
    boxes: Array, anchors: Array, matches: Array, *, high: float | None = None, **style: Unpack[Style]
) -> Picture:
    """Boxes `[G, 4]` with their positive and ignored anchors `[P, 4]`, and a warning for a box that has none.

    `matches` is the result of `match_boxes`. With `high`, a positive anchor of a lower IoU is shown as rescued.
    """
    arrays = _item("boxes", boxes, 2), _item("anchors", anchors, 2), _item("matches", matches, 1, "int64")
    return Picture("boxes", (*arrays, high), style)


def voxels(coords: Array, values: Array | None = None, **style: Unpack[Style]) -> Picture:
    """Voxels as cubes, coloured by `values` `[N]` or else by z.

    `coords` is the result of `sparse.voxelize`, or rows of (batch, z, y, x) or (z, y, x).
    """
    cells = _item("coords", getattr(coords, "coords", coords), 2, "int64")
    return Picture("voxels", (cells, None if values is None else _item("values", values, 1)), style)


def _item(name: str, value: Array, axes: int, dtype: Literal["float64", "int64"] = "float64") -> HostArray:
    array = on_host(name, value)
    if array.ndim == axes + 1 and len(array) == 1:
        array = array[0]
    if array.ndim != axes:
        remedy = f"pick one item of the batch, as in {name}[0]" if array.ndim == axes + 1 else f"give {axes} axes"
        raise ValueError(f"{name} has shape {array.shape}; {remedy}")
    return numbers(name, array, dtype)
