"""Pictures of polykern's results. They show themselves in a notebook, and need no display, GPU or matplotlib.

Each function takes arrays of any library on any device, and the keywords of `Style`. `points` draws a batch as a grid,
and the others take one item.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

from . import _native
from ._arrays import Array
from ._files import HostArray, Path, numbers, on_host

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Picture", "Style", "boxes", "mask", "matching", "points", "samples", "voxels"]


class Style(TypedDict, total=False):
    """The keywords that every picture takes."""

    title: str
    size: tuple[int, int]
    """Width and height in pixels; (720, 440) by default, and more for a large grid."""
    theme: Literal["light", "dark"]
    up: Literal["x", "y", "z"]
    """The axis that points up; z by default."""
    view: tuple[float, float]
    """The camera's azimuth and elevation in degrees."""
    max_points: int
    """The most points that a notebook keeps for turning the scene; 50,000 by default. With 0 it keeps only the PNG."""


class Picture:
    """A scene that a notebook shows inline, and can turn if it is 3-D. It holds a copy of its data."""

    def __init__(self, kind: str, data: tuple[Any, ...], style: Style) -> None:
        self._recipe, scene = (kind, data, style), getattr(_native.Scene, kind)(*data)
        if unknown := style.keys() - Style.__optional_keys__:
            raise TypeError(f"there is no keyword {min(unknown)!r}; use {', '.join(sorted(Style.__optional_keys__))}")
        self._size = tuple(style.get("size", scene.notebook_size()))
        if len(self._size) != 2 or not all(64 <= side <= 4096 for side in self._size):
            raise ValueError(f"size is {self._size}; give a width and a height, each from 64 to 4096 pixels")
        limit = self._max_points = style.get("max_points")
        if limit is not None and not (isinstance(limit, Integral) and 0 <= limit <= sys.maxsize):
            raise ValueError(f"max_points is {limit!r}; give an integer of 0 or more")
        view = style.get("view")
        angles = None if view is None else tuple(view)
        self._scene: _native.Scene = scene.styled(
            style.get("title"), style.get("theme", "light"), style.get("up", "z"), angles
        )

    def png(self) -> bytes:
        """Draws the picture.

        Returns:
            The bytes of a PNG file.

        Example:
            >>> pk.plot.points([[0, 0, 0], [1, 2, 3]]).png()[1:4]
            b'PNG'
        """
        return self._scene.png(self._size)

    def html(self) -> str:
        """Makes the picture a part of a web page. In a browser, a 3-D scene can be turned and zoomed.

        Returns:
            A piece of HTML that loads nothing.

        Example:
            >>> picture = pk.plot.points([[0, 0, 0], [1, 2, 3]])
            >>> page = f"<h1>My cloud</h1>{picture.html()}"
        """
        return self._scene.html(self._size, self._max_points)

    def save(self, path: Path) -> None:
        """Writes the picture to a PNG file.

        Args:
            path: The file's name.

        Example:
            >>> pk.plot.points([[0, 0, 0], [1, 2, 3]]).save("cloud.png")
        """
        self._scene.save(path, self._size)

    def show(self) -> None:
        """Opens the scene in the desktop viewer, and returns without waiting for it."""
        # The viewer must be this copy of the package, wherever it was imported from.
        start = "import sys; sys.path[0] = sys.argv.pop(1); from polykern.__main__ import main; sys.exit(main())"
        self._scene.show(sys.executable, ["-c", start, os.path.dirname(os.path.dirname(__file__))])

    def __reduce__(self) -> tuple[Any, ...]:
        return Picture, self._recipe

    def _repr_png_(self) -> bytes:
        return self.png()

    def _repr_html_(self) -> str | None:
        return self.html() if self._scene.can_turn() and self._max_points != 0 else None

    def __repr__(self) -> str:
        return repr(self._scene)


def points(
    points: Array | Sequence[Array] | Mapping[str, Array],
    color: Array | Sequence[Array] | Mapping[str, Array] | None = None,
    boxes: Array | Sequence[Array] | Mapping[str, Array] | None = None,
    *,
    label: str = "value",
    **style: Unpack[Style],
) -> Picture:
    """A cloud with colours and 3-D boxes, or a grid of clouds that share one camera and one colour scale.

    Args:
        points: `[N, 2]` or `[N, 3]`. For a grid: a batch `[B, N, 3]`, a list of clouds of any sizes, or a dictionary
            of clouds by caption.
        color: A number for each point, `[N]`, or red, green and blue, `[N, 3]`, from 0 to 1 or to 255. A few whole
            numbers are shown as classes, and NaN is grey. A grid takes a batch, list or dictionary, as in `points`.
        boxes: `[M, 7]`: the centre's x, y and z, then dx, dy, dz and the yaw about z. In a grid they are drawn on
            every cloud, and `[B, M, 7]` or a list gives each cloud its own. A box with no size is left out. A
            dictionary gives several sets, each with its name in the legend.
        label: What the legend calls `color`.
        **style: The keywords of `Style`.

    Returns:
        A picture, which a notebook shows and can turn.

    Example:
        >>> pk.plot.points([[0, 0, 0], [1, 2, 0.5]], color=[0.1, 0.9], boxes=[[0, 0, 0, 4, 2, 1.5, 0.3]])
        Scene(2 points)
    """
    items = _batch("points", points)
    names = [f"item {at}" for at in range(len(items))] if len(items) > 1 else [""]
    if isinstance(points, Mapping):
        names = [str(name) for name in points]
        if isinstance(color, Mapping):
            if color.keys() != points.keys():
                raise ValueError(f"color has the keys {list(color)}; give it those of points, {list(points)}")
            color = [color[name] for name in points]
    sets = boxes if isinstance(boxes, Mapping) else {} if boxes is None else {"boxes": boxes}
    data = (
        list(zip(names, items, strict=False)),
        None if color is None else (str(label), _colors(color, [len(item) for item in items])),
        [(str(name), _boxes(one)) for name, one in sets.items()],
    )
    return Picture("points", data, style)


def samples(points: Array, indices: Array, **style: Unpack[Style]) -> Picture:
    """A cloud and its samples, coloured by their order.

    Args:
        points: `[N, 2]` or `[N, 3]`.
        indices: `[k]`, the rows of the samples. An index of −1 is skipped.
        **style: The keywords of `Style`.

    Returns:
        A picture, which a notebook shows.

    Example:
        >>> points = np.random.default_rng(0).random((200, 3))
        >>> pk.plot.samples(points, pk.fps(points, 20))
        Scene(20 samples of 200 points)
    """
    return Picture("samples", (_item("points", points, 2), _item("indices", indices, 1, "int64")), style)


def matching(x: Array, y: Array, assignment: Array, **style: Unpack[Style]) -> Picture:
    """Two clouds and their pairs, coloured by length.

    Args:
        x: `[N, 2]` or `[N, 3]`.
        y: `[M, 2]` or `[M, 3]`.
        assignment: The result of `emd`, or `[N]` rows of `y`, with −1 for no partner.
        **style: The keywords of `Style`.

    Returns:
        A picture, which a notebook shows.

    Example:
        >>> x, y = [[0.0, 0], [1, 0]], [[1.0, 2], [0, 2]]
        >>> pk.plot.matching(x, y, pk.emd(x, y))
        Scene(2 pairs; mean length 2, longest 2)
    """
    partners = _item("assignment", getattr(assignment, "assignment", assignment), 1, "int64")
    return Picture("matching", (_item("x", x, 2), _item("y", y, 2), partners), style)


def mask(image: Array, polygons: Array | Mapping[str, Array] | None = None, **style: Unpack[Style]) -> Picture:
    """An image, with the outlines of polygons over it.

    Args:
        image: `[height, width]`.
        polygons: One polygon `[V, 2]` of x and y, or a dictionary of polygons by name.
        **style: The keywords of `Style`.

    Returns:
        A picture, which a notebook shows.

    Example:
        >>> square = [[1.0, 1], [3, 1], [3, 3], [1, 3]]
        >>> pk.plot.mask(pk.rasterize(square, 4, 6, mode="coverage"), square)
        Scene(4 × 6 pixels; the values add up to 4)
    """
    named = polygons if isinstance(polygons, Mapping) else {} if polygons is None else {"polygon": polygons}
    rings = [(str(name), _item("polygons", vertices, 2)) for name, vertices in named.items()]
    return Picture("mask", (_item("image", image, 2), rings), style)


def boxes(
    boxes: Array, anchors: Array, matches: Array, *, high: float | None = None, **style: Unpack[Style]
) -> Picture:
    """Boxes with their positive and ignored anchors, and a warning for a box that has none.

    Args:
        boxes: `[G, 4]`, as x1, y1, x2, y2.
        anchors: `[P, 4]`.
        matches: `[P]`, the result of `match_boxes`.
        high: The IoU from which an anchor is positive. A matched anchor below it is shown as rescued.
        **style: The keywords of `Style`.

    Returns:
        A picture, which a notebook shows.

    Example:
        >>> pk.plot.boxes([[0, 0, 10, 4]], [[0, 0, 10, 10]], [-1], high=0.5)
        Scene(1 boxes and 1 anchors; No anchor matches box 0 (best IoU 0.400, below 0.5))
    """
    arrays = _item("boxes", boxes, 2), _item("anchors", anchors, 2), _item("matches", matches, 1, "int64")
    return Picture("boxes", (*arrays, high), style)


def voxels(coords: Array, values: Array | None = None, **style: Unpack[Style]) -> Picture:
    """Voxels as cubes.

    Args:
        coords: The result of `sparse.voxelize`, or rows of (batch, z, y, x) or (z, y, x).
        values: `[N]`, a number for each voxel to colour it by. By default the colour shows z.
        **style: The keywords of `Style`.

    Returns:
        A picture, which a notebook shows.

    Example:
        >>> pk.plot.voxels([[0, 0, 0], [0, 0, 1]], [3, 5])
        Scene(2 voxels)
    """
    cells = _item("coords", getattr(coords, "coords", coords), 2, "int64")
    return Picture("voxels", (cells, None if values is None else _item("values", values, 1)), style)


def _is_matrix(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return not value or isinstance(value[0], (list, tuple)) or getattr(value[0], "ndim", 0) > 0
    return getattr(value, "ndim", 0) > 1


def _batch(name: str, value: Any) -> list[HostArray]:
    """The matrices in a dictionary, a list or a batch, or else `value` itself."""
    if isinstance(value, Mapping):
        return [_matrix(f"{name}[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, (list, tuple)) and value and _is_matrix(value[0]):
        return [_matrix(f"{name}[{at}]", item) for at, item in enumerate(value)]
    array = on_host(name, value)
    return list(numbers(name, array, "float64")) if array.ndim == 3 else [_matrix(name, array)]


def _matrix(name: str, value: Array) -> HostArray:
    array = on_host(name, value)
    # An empty list has no columns to count.
    return np.zeros((0, 3)) if array.shape == (0,) else _item(name, array, 2)


def _colors(color: Any, sizes: list[int]) -> HostArray:
    """The values or the rows of red, green and blue of all clouds, one after the other."""
    if isinstance(color, (str, Mapping)):
        raise TypeError(f"color is a {type(color).__name__}; give a number, or red, green and blue, for each point")
    if len(sizes) > 1 and isinstance(color, (list, tuple)):
        items = [on_host(f"color[{at}]", item) for at, item in enumerate(color)]
    else:
        array = on_host("color", color)
        is_batch = len(sizes) > 1 or array.shape[:2] == (1, *sizes)
        items = list(array) if is_batch and array.ndim else [array]
    if len(items) != len(sizes):
        raise ValueError(f"color has {len(items)} items; give {len(sizes)}, one for each cloud")
    items = [item[:, 0] if item.shape[1:] == (1,) else item for item in items]
    for at, (item, size) in enumerate(zip(items, sizes, strict=True)):
        name = f"color[{at}]" if len(sizes) > 1 else "color"
        if item.shape not in ((size,), (size, 3)):
            raise ValueError(f"{name} has shape {item.shape}; give ({size},), or ({size}, 3) for red, green and blue")
        if item.ndim != items[0].ndim:
            raise ValueError(f"{name} has shape {item.shape}; give all clouds numbers, or all red, green and blue")
    return np.concatenate([numbers("color", item, "float64") for item in items])


def _boxes(boxes: Any) -> HostArray:
    """`[M, 7]` for all clouds, or `[B, M, 7]` padded with zeros."""
    sets = _batch("boxes", boxes)
    for one in sets:
        if one.size and one.shape[1] != 7:
            raise ValueError(f"boxes has shape {one.shape}; give 7 columns: x, y, z, dx, dy, dz and yaw")
    padded = np.zeros((len(sets), max(map(len, sets), default=0), 7))
    for rows, one in zip(padded, sets, strict=True):
        rows[: len(one)] = one.reshape(-1, 7)
    return padded[0] if len(sets) == 1 else padded


def _item(name: str, value: Array, axes: int, dtype: Literal["float64", "int64"] = "float64") -> HostArray:
    array = on_host(name, value)
    if array.ndim == axes + 1 and len(array) == 1:
        array = array[0]
    if array.ndim != axes:
        remedy = f"pick one item of the batch, as in {name}[0]" if array.ndim == axes + 1 else f"give {axes} axes"
        raise ValueError(f"{name} has shape {array.shape}; {remedy}")
    return numbers(name, array, dtype)
