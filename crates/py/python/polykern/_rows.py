"""Gathering rows by index, and adding or reducing rows into the rows that indices name."""

from __future__ import annotations

from types import ModuleType
from typing import Literal, TypeAlias

from . import _native, _torch
from ._arrays import Array, adopt, convert, has_tensor

Reduction: TypeAlias = Literal["sum", "mean", "max"]

_INDEX_TYPES = ("int32", "int64", "torch.int32", "torch.int64")


class InvertedIndex:
    """Indices grouped by the row that they name, from `invert_indices`. It goes wherever `indices` goes.

    It keeps `indices` without a copy, so do not change them while it is in use.
    """

    def __init__(self, indices: Array, size: int, tables: tuple[Array, Array, Array]) -> None:
        self.indices = indices
        self.size = size
        self._tables = tables

    def __repr__(self) -> str:
        return f"InvertedIndex(shape={tuple(self.indices.shape)}, size={self.size})"

    def _check_size(self, name: str, size: int | None) -> None:
        if size is not None and size != self.size:
            raise ValueError(f"{name} is {size}, but the indices were inverted for {self.size} rows; invert them again")


def gather(features: Array, indices: Array | InvertedIndex) -> Array:
    """The rows of `features`, `[N, C]`, at `indices` of any shape: `[*shape, C]`. An index of -1 gives zeros.

    Its gradient is `scatter_add`, which an `InvertedIndex` spares the sort.
    """
    if not isinstance(indices, InvertedIndex):
        return _operations(features, indices).gather(features, indices)
    features = adopt("features", features)
    indices._check_size("the number of features", _rows_of(features))
    if has_tensor(features):
        return _operations(features).gather_inverted(features, indices.indices, *indices._tables)
    return gather(features, indices.indices)


def scatter_add(
    rows: Array,
    indices: Array | InvertedIndex,
    *,
    size: int | None = None,
    out: Array | None = None,
    unique: bool = False,
) -> Array:
    """Sums `rows`, `[*indices.shape, C]`, at `indices` into `size` rows of zeros, or into `out` in place.

    An index of -1 is skipped. Repeated indices are summed in a fixed order, and half precision in float32.
    `unique=True` is a promise that none repeats. With neither `size` nor `out`, the size is the highest index plus
    one, and reading that waits for the GPU.
    """
    if out is None:
        if isinstance(indices, InvertedIndex):
            return scatter_reduce(rows, indices, "sum", size=size)
        size = _size_for(indices) if size is None else size
        return _operations(rows, indices).scatter_add(rows, indices, size, unique)
    if size is not None and size != (found := _rows_of(adopt("out", out))):
        raise ValueError(f"size is {size}, but out has {found} rows; leave size out")
    tables: tuple[Array, ...] = (None, None, None)
    if isinstance(indices, InvertedIndex):
        indices._check_size("the number of rows in out", _rows_of(adopt("out", out)))
        indices, tables = indices.indices, indices._tables
    _operations(out, rows, indices).scatter_add_into(out, rows, indices, unique, *tables)
    return out


def scatter_reduce(rows: Array, indices: Array | InvertedIndex, reduce: Reduction, *, size: int | None = None) -> Array:
    """The `"sum"`, `"mean"` or `"max"` of the `rows` that name each of `size` targets, and zero where none does.

    A maximum is NaN if any of its values is, and its gradient goes to the first row that holds it.
    """
    if not isinstance(indices, InvertedIndex):
        size = _size_for(indices) if size is None else size
        return _operations(rows, indices).scatter_reduce(rows, indices, None, None, None, size, reduce)[0]
    indices._check_size("size", size)
    operations = _operations(rows, indices.indices)
    return operations.scatter_reduce(rows, indices.indices, *indices._tables, indices.size, reduce)[0]


def invert_indices(indices: Array, size: int | None = None) -> InvertedIndex:
    """Groups `indices` into `size` rows by the row that they name: the sort inside a scatter, done once."""
    indices = adopt("indices", indices)
    size = _size_for(indices) if size is None else size
    return InvertedIndex(indices, size, _operations(indices).invert_indices(indices, size))


def _operations(*arrays: Array) -> ModuleType:
    return _torch.rows if has_tensor(*arrays) else _native


def _rows_of(array: Array) -> int | None:
    return array.shape[0] if array.ndim else None


def _size_for(indices: Array) -> int:
    indices = adopt("indices", indices)
    if 0 in indices.shape:
        return 0
    if "int" not in getattr(indices.dtype, "name", str(indices.dtype)):
        raise TypeError(f"indices has type {indices.dtype}; convert it to int32 or int64")
    # Not every library can search every array, and a broadcast one could take hours.
    if str(indices.dtype) not in _INDEX_TYPES or not _is_contiguous(indices):
        indices = convert("indices", indices, "int64")
    return min(max(int(indices.max()) + 1, 0), 2**63 - 1)


def _is_contiguous(array: Array) -> bool:
    if has_tensor(array):
        return str(array.layout) == "torch.strided" and bool(array.is_contiguous())
    return bool(array.flags.c_contiguous)
