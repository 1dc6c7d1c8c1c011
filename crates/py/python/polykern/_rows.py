"""Gathering rows by index, and adding or reducing rows into the rows that indices name."""

from __future__ import annotations

import sys
from typing import Any, Literal, TypeAlias

from . import _torch
from ._arrays import Array, adopt, adopt_writable, convert, copy, has_tensor
from ._operator import Arguments, SavedCall, gradient_of, operator, run
from ._shapes import empty

Reduction: TypeAlias = Literal["sum", "mean", "max"]

_INDEX_TYPES = ("int32", "int64", "torch.int32", "torch.int64")


class InvertedIndex:
    """Indices grouped by the row that they name, from `invert_indices`. It goes wherever `indices` goes."""

    def __init__(self, indices: Array, size: int, tables: tuple[Array, ...]) -> None:
        self.indices = indices
        self.size = size
        self._tables = tables

    def __repr__(self) -> str:
        return f"InvertedIndex(shape={tuple(self.indices.shape)}, size={self.size})"

    def _arguments(self, name: str, size: int | None) -> Arguments:
        """What an operator takes of it, for a call on `size` rows."""
        if size is not None and size != self.size:
            raise ValueError(f"{name} is {size}, but the indices were inverted for {self.size} rows; invert them again")
        targets, positions, starts = self._tables
        return {
            "indices": self.indices,
            "size": self.size,
            "targets": targets,
            "positions": positions,
            "starts": starts,
        }


def gather(features: Array, indices: Array | InvertedIndex) -> Array:
    """The rows of `features`, `[N, C]`, at `indices` of any shape: `[*shape, C]`. An index of -1 gives zeros.

    With a batch, `features` is `[B, N, C]` and `indices` is `[B, ...]`, and each item reads its own rows. That is how
    to pick rows by the results of `fps`, `knn` and `ball_query`, whose -1 would be the last row to plain indexing.

    Its gradient is `scatter_add`, which an `InvertedIndex` spares the sort.
    """
    if not isinstance(indices, InvertedIndex):
        return run(_gather, {"features": features, "indices": indices})[0]
    features = adopt("features", features)
    if features.ndim == 3:
        raise ValueError(f"features has shape {list(features.shape)}; with an InvertedIndex give [N, C]")
    return run(_gather, {"features": features, **indices._arguments("the number of features", _rows_of(features))})[0]


def scatter_add(
    rows: Array,
    indices: Array | InvertedIndex,
    *,
    size: int | None = None,
    out: Array | None = None,
    unique: bool = False,
    batched: bool = False,
) -> Array:
    """Sums `rows`, `[*indices.shape, C]`, at `indices` into `size` rows of zeros, or into `out` in place.

    An index of -1 is skipped. Repeated indices are summed in a fixed order, and half precision in float32.
    `unique=True` is a promise that none repeats. With `batched`, the first axis of `indices` is a batch axis, and each
    item adds to its own rows: `[B, size, C]`. With neither `size` nor `out`, the size is the highest index plus one,
    and reading that synchronises with the GPU.
    """
    arguments = {"rows": rows, "indices": indices, "size": size, "unique": unique, "batched": batched}
    if out is not None:
        arguments["out"] = to = adopt_writable("out", out)
        arguments["size"] = found = to.shape[-2] if to.ndim > 1 else None
        if size is not None and size != found:
            raise ValueError(f"size is {size}, but out has {found} rows; leave size out")
    if isinstance(indices, InvertedIndex):
        if batched:
            raise ValueError("batched is set, but indices is an InvertedIndex, which has no batch; give the indices")
        arguments.update(indices._arguments("size" if out is None else "the number of rows in out", arguments["size"]))
    elif size is None and out is None:
        arguments["size"] = _size_for(indices)
    if out is None:
        return _sum_into_zeros(arguments)
    if has_tensor(to, rows, arguments["indices"]):
        if not has_tensor(to):
            raise TypeError(f"out is a {type(out).__name__}, but rows or indices is a tensor; make out a tensor too")
        if _torch.operators.is_recording(to, rows):
            return _add_with_gradient(to, arguments)
    run(_scatter_add_, arguments)
    return out


def scatter_reduce(rows: Array, indices: Array | InvertedIndex, reduce: Reduction, *, size: int | None = None) -> Array:
    """The `"sum"`, `"mean"` or `"max"` of the `rows` that name each of `size` targets, and zero where none does.

    A maximum is NaN if any of its values is, and its gradient goes to the first row that holds it.
    """
    if isinstance(indices, InvertedIndex):
        return run(_scatter_reduce, {"rows": rows, "reduce": reduce, **indices._arguments("size", size)})[0]
    size = _size_for(indices) if size is None else size
    return run(_scatter_reduce, {"rows": rows, "indices": indices, "reduce": reduce, "size": size})[0]


def invert_indices(indices: Array, size: int | None = None) -> InvertedIndex:
    """Groups `indices` into `size` rows by the row that they name: the sort inside a scatter, done once."""
    indices = adopt("indices", indices)
    size = _size_for(indices) if size is None else size
    tables = run(_invert_indices, {"indices": indices, "size": size})
    # The caller may go on to change the indices, which must then not disagree with their tables.
    return InvertedIndex(copy(indices), size, tables)


def _sum_into_zeros(arguments: Arguments) -> Array:
    if arguments.get("targets") is None:
        return run(_scatter_add, arguments)[0]
    return run(_scatter_reduce, {**arguments, "reduce": "sum"})[0]


def _add_with_gradient(out: Array, arguments: Arguments) -> Array:
    """An operator that writes to its input cannot have a gradient, so PyTorch does the writing."""
    if out.ndim != 2 + bool(arguments["batched"]):
        raise ValueError(f"out has shape {list(out.shape)}; give [N, C], or [B, N, C] with batched")
    sums = _sum_into_zeros({**arguments, "out": None})
    if not has_tensor(sums):
        sums = sys.modules["torch"].as_tensor(sums)
    if sums.dtype != out.dtype:
        raise TypeError(f"rows has type {sums.dtype}; convert it to {out.dtype}, the type of out")
    if (sums.shape, sums.device) != (out.shape, out.device):
        raise ValueError(f"out is {list(out.shape)} on {out.device}; give {list(sums.shape)} on {sums.device}")
    return out.add_(sums)


def _inverted(targets: Array | None, positions: Array | None, starts: Array | None) -> None:
    """The tables of an `InvertedIndex`, as an operator takes them."""


def empty_tables(like: Array, count: Any, size: Any) -> list[Array]:
    return [empty(like, [length], "int32") for length in (count, count, sys.modules["torch"].sym_min(count, size) + 1)]


@operator("targets", "positions", "starts")
def _invert_indices(indices: Array, size: int) -> Any:
    return empty_tables(indices, indices.numel(), size)


@operator("rows", extends=_inverted, batches=lambda given: given["features"].ndim == 2 and given["targets"] is None)
def _gather(features: Array, indices: Array, **tables: Any) -> Array:
    return empty(features, (*indices.shape, features.shape[-1]))


@gradient_of(_gather, shape_only=("features",))
def _gather_gradients(call: SavedCall, rows: Array) -> dict[str, Array]:
    shape = call["features_shape"]
    options = {"size": shape[-2], "unique": False, "batched": len(shape) == 3}
    return {"features": _sum_into_zeros({**call, "rows": rows, **options})}


@operator("sums")
def _scatter_add(rows: Array, indices: Array, size: int, unique: bool, batched: bool) -> Array:
    return empty(rows, (*indices.shape[:batched], size, rows.shape[-1]))


@gradient_of(_scatter_add, shape_only=("rows",))
def _scatter_add_gradients(call: SavedCall, sums: Array) -> dict[str, Array]:
    return {"rows": gather(sums, call["indices"])}


@operator(extends=_inverted, writes="out")
def _scatter_add_(out: Array, rows: Array, indices: Array, unique: bool, batched: bool, **tables: Any) -> None:
    pass


@operator("values", "trace", extends=_inverted)
def _scatter_reduce(rows: Array, indices: Array, reduce: str, size: int, **tables: Any) -> Any:
    shape = (size, rows.shape[-1])
    return empty(rows, shape), empty(rows, {"mean": shape[:1], "max": shape}.get(reduce, (0,)), "int32")


@operator("rows", is_gradient=True)
def _scatter_reduce_backward(gradient: Array, indices: Array, trace: Array, reduce: str) -> Array:
    return empty(gradient, (*indices.shape, gradient.shape[-1]))


@gradient_of(_scatter_reduce, keeps=("trace",), shape_only=("rows",))
def _scatter_reduce_gradients(call: SavedCall, values: Array) -> dict[str, Array]:
    if call["reduce"] == "sum":
        return {"rows": gather(values, call["indices"])}
    return {"rows": run(_scatter_reduce_backward, {**call, "gradient": values})[0]}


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
