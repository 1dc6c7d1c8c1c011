"""Point files."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast, overload

from . import _native
from ._arrays import Array, adopt, check_copy_fits, convert, has_tensor, imported_numpy

if TYPE_CHECKING:
    import numpy as np

Path: TypeAlias = str | os.PathLike[str]
HostArray: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
_Decimal: TypeAlias = Literal["point", "comma"] | None
Column: TypeAlias = list[str] | tuple[str, int, bytes]

_MAX_COLUMNS = 1 << 16


@overload
def read_points(
    path: Path, *, columns: int | None = None, decimal: _Decimal = None, return_attributes: Literal[False] = False
) -> HostArray: ...
@overload
def read_points(
    path: Path, *, columns: int | None = None, decimal: _Decimal = None, return_attributes: Literal[True]
) -> tuple[HostArray, dict[str, HostArray]]: ...
def read_points(
    path: Path, *, columns: int | None = None, decimal: _Decimal = None, return_attributes: bool = False
) -> HostArray | tuple[HostArray, dict[str, HostArray]]:
    """Read the `[N, 3]` coordinates of a PLY, PCD, LAS, LAZ, PTS, PTX, OBJ, OFF, STL, NPY, NPZ, `.bin` or text file.

    They are float32 if the file stores binary float32, and float64 otherwise. Rows with a missing, NaN or infinite
    coordinate are dropped, with a warning that counts them. A damaged or ambiguous file raises `ValueError`.

    Args:
        path: The file. If it holds several clouds, `FILE:NAME` picks one, as in `batch.npy:2` or `run.npz:target`.
        columns: The number of values in a point. A `.bin` file needs it unless it is a KITTI or nuScenes sweep, and
            so does an array or a table without a header that may be transposed.
        decimal: The decimal mark of a text table. By default it is detected.
        return_attributes: Whether to return the other columns too, such as `red` or `intensity`.

    Returns:
        The `[N, 3]` coordinates. With `return_attributes`, those and a dictionary of `[N]` arrays by name.

    Example:
        >>> np.savetxt("scan.xyz", [[1.0, 2.0, 3.0, 0.5]])
        >>> points, attributes = pk.read_points("scan.xyz", return_attributes=True)
        >>> points.tolist(), attributes["intensity"].tolist()
        ([[1.0, 2.0, 3.0]], [0.5])
    """
    check_columns(columns)
    values, single, attributes, notes = _native.read_points(path, columns, decimal, bool(return_attributes))
    _warn(path, notes)
    points = _points(values, single)
    return (points, {name: _unpack(data) for name, data in attributes}) if return_attributes else points


def read_clouds(path: Path, *, columns: int | None = None, decimal: _Decimal = None) -> dict[str, HostArray]:
    """Read every cloud of a batch, an NPZ file or a folder, as `read_points` reads one.

    Args:
        path: An NPY file of shape `[B, N, 3 or more]`, an NPZ file, or a folder of point files and further folders.
            `PATH:NAME` picks one array of each NPZ file.
        columns: The number of values in a point, as for `read_points`.
        decimal: The decimal mark of text tables, as for `read_points`.

    Returns:
        The `[N, 3]` coordinates of each cloud, by its index in the batch, its array's name or its path in the folder.

    Example:
        >>> np.savez("run.npz", predicted=np.zeros((5, 3)), target=np.ones((8, 3)))
        >>> {name: points.shape for name, points in pk.read_clouds("run.npz").items()}
        {'predicted': (5, 3), 'target': (8, 3)}
    """
    check_columns(columns)
    clouds = {}
    for name, source, (values, single, _, notes) in _native.read_clouds(path, columns, decimal):
        _warn(source, notes)
        clouds[name] = _points(values, single)
    return clouds


def write_points(path: Path, points: Array, attributes: Mapping[str, Array] | None = None) -> None:
    """Write points as PLY, NPY, CSV, PCD or `.bin`. A failed write leaves an old file whole.

    Args:
        path: The file, whose extension picks the format.
        points: `[N, 3]`, of any array library and device.
        attributes: Further columns by name, each `[N]` numbers or strings. NPY and `.bin` get one matrix, with these
            after x, y and z. Only CSV holds strings; the others leave them out, with a warning.

    Example:
        >>> pk.write_points("trees.csv", [[1.0, 2.0, 3.0]], {"kind": ["oak"]})
        >>> pk.read_points("trees.csv", return_attributes=True)[1]["kind"].tolist()
        ['oak']
    """
    host = on_host("points", points)
    if host.ndim != 2 or host.shape[1] != 3:
        raise ValueError(f"points has shape {host.shape}; give [N, 3], and any further columns as attributes")
    columns = [(name, _pack(name, values, len(host))) for name, values in (attributes or {}).items()]
    single = host.dtype.kind == "f" and host.dtype.itemsize <= 4
    _warn(path, _native.write_points(path, numbers("points", host, "float64"), single, columns))


def on_host(name: str, value: Array) -> HostArray:
    """An array of any library and device as a NumPy array."""
    value = adopt(name, value)
    # Every caller makes a copy in eight-byte numbers, and a broadcast array can claim any size.
    check_copy_fits(name, value, 8)
    if has_tensor(value):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    value = value.get() if hasattr(value, "__cuda_array_interface__") else value
    return cast(HostArray, imported_numpy().asarray(value))


def numbers(name: str, array: HostArray, dtype: Literal["float64", "int64"]) -> HostArray:
    if array.size and array.dtype.kind not in ("iu" if dtype == "int64" else "biuf"):
        raise TypeError(f"{name} has type {array.dtype}; give {'integers' if dtype == 'int64' else 'real numbers'}")
    converted: HostArray = convert(name, array, dtype)
    return converted


def check_columns(columns: int | None) -> None:
    if columns is not None and not 2 <= operator.index(columns) <= _MAX_COLUMNS:
        raise ValueError(f"columns is {columns}; give the number of values in a point, from 2 to {_MAX_COLUMNS}")


def _points(values: HostArray, single: bool) -> HostArray:
    return values.reshape(-1, 3).astype("float32" if single else "float64", copy=False)


def _pack(name: str, values: Array, count: int) -> Column:
    if not isinstance(name, str) or name.lower() in ("x", "y", "z"):
        raise ValueError(f"an attribute is called {name!r}; give it a string other than x, y and z as its name")
    column = on_host(f"attribute {name!r}", values)
    if column.shape != (count,):
        raise ValueError(f"attribute {name!r} has shape {column.shape}; give ({count},), one value for each point")
    if column.dtype.kind in "UTO":
        return [str(label) for label in column]
    stored = {"?": "uint8", "e": "float32"}.get(column.dtype.char, column.dtype)
    dtype = imported_numpy().dtype(stored).newbyteorder("<")
    return dtype.kind, dtype.itemsize, column.astype(dtype).tobytes()


def _unpack(data: Column) -> HostArray:
    if isinstance(data, list):
        return cast(HostArray, imported_numpy().array(data, dtype=object))
    kind, size, content = data
    return cast(HostArray, imported_numpy().frombuffer(content, f"<{kind}{size}").copy())


def _warn(path: Path, notes: list[str]) -> None:
    for note in notes:
        warnings.warn(f"{os.fspath(path)}: {note}", stacklevel=3)
