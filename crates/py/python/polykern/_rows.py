"""Gathering rows by index, and adding or reducing rows into the rows that indices name."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from . import _torch
from ._arrays import Array, Counts, adopt, adopt_writable, convert, copy, has_tensor, imported_torch
from ._operator import Arguments, Results, SavedCall, gradient_of, operator, run
from ._shapes import empty, items_between, real_type

Reduction: TypeAlias = Literal["sum", "mean", "max", "min"]

_INDEX_TYPES = ("int32", "int64", "torch.int32", "torch.int64")
# For each type that the native module lacks, one of the same size that it has.
_SAME_SIZE = {"int8": "uint8", "int16": "float16", "uint16": "float16", "uint32": "int32", "uint64": "int64"}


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
    """Picks rows by index. An index of -1 gives a row of zeros.

    Use it for the results of `fps`, `knn`, `ball_query` and `nms`. They pad with -1, which plain indexing would take
    for the last row.

    Args:
        features: `[N, C]` or `[N]`; or `[B, N, C]`, where each item reads its own rows. Floats, integers or booleans.
        indices: Any shape, with the batch axis first if there is one. An `InvertedIndex` makes the gradient quicker.

    Returns:
        `[*indices.shape, C]`, or without the last axis if `features` is `[N]`. Its gradient is `scatter_add`.

    Example:
        >>> pk.gather([[1, 2], [3, 4]], [1, -1]).tolist()
        [[3, 4], [0, 0]]
    """
    arguments = {"features": features, "indices": indices}
    if isinstance(indices, InvertedIndex):
        arguments["features"] = features = adopt("features", features)
        if features.ndim == 3:
            raise ValueError(f"features has shape {list(features.shape)}; with an InvertedIndex give [N, C]")
        arguments.update(indices._arguments("the number of features", _rows_of(features)))
    try:
        return run(_gather, arguments)[0]
    except TypeError:
        features = adopt("features", features)
        dtype = str(features.dtype).removeprefix("torch.")
        if dtype not in _SAME_SIZE:
            raise
    return _view(run(_gather, {**arguments, "features": _view(features, _SAME_SIZE[dtype])})[0], dtype)


def scatter_add(
    rows: Array,
    indices: Array | InvertedIndex,
    *,
    size: int | None = None,
    out: Array | None = None,
    unique: bool = False,
    batched: bool = False,
) -> Array:
    """Adds each row to the target that its index names.

    Rows with the same target are summed in a fixed order, so the result repeats bit for bit. Half precision is summed
    in float32.

    Args:
        rows: `[*indices.shape, C]` floats, int32 or int64. Without a batch, the last axis may be left out.
        indices: Each row's target, or -1 to skip the row.
        size: The number of targets. With neither `size` nor `out`, it is the highest index plus one, and reading that
            synchronises with the GPU.
        out: An array to add to in place, instead of zeros.
        unique: A promise that no index but -1 repeats, which spares a GPU the sort.
        batched: Whether the first axis of `indices` is a batch axis. Each item then adds to its own targets.

    Returns:
        `[size, C]`, or `[B, size, C]` if `batched`, or `out` if it is given. Its gradient is `gather`.

    Example:
        >>> pk.scatter_add([[1], [2], [4]], [2, 0, 2], size=3).tolist()
        [[2], [0], [5]]
    """
    arguments = {"rows": rows, "indices": indices, "size": size, "unique": unique, "batched": batched}
    if out is not None:
        arguments["out"] = to = adopt_writable("out", out)
        arguments["size"] = found = to.shape[-2] if to.ndim > 1 else _rows_of(to)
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


def scatter_reduce(
    rows: Array,
    indices: Array | InvertedIndex,
    reduce: Reduction,
    *,
    size: int | None = None,
    return_argument: bool = False,
) -> Array:
    """The sum, mean, maximum or minimum of the rows that name each target, and zero where none does.

    Args:
        rows: `[*indices.shape, C]`, or single values with the shape of `indices`. They are floats, int32 or int64. A
            mean of integers is rounded down.
        indices: Each row's target, or -1 for none.
        reduce: `"sum"`, `"mean"`, `"max"` or `"min"`. A maximum or minimum is NaN if any of its values is, and its
            gradient goes to the first row that holds it.
        size: The number of targets. By default it is the highest index plus one, and reading that synchronises with
            the GPU.
        return_argument: Whether to return, with each maximum or minimum, the position of that row in the flattened
            indices. It is int64, and -1 for a target with no rows.

    Returns:
        `[size, C]` or `[size]`, or with `return_argument` a pair of such arrays.

    Example:
        >>> pk.scatter_reduce([1.0, 2.0, 4.0], [2, 0, 2], "mean", size=3).tolist()
        [2.0, 0.0, 2.5]
    """
    if isinstance(indices, InvertedIndex):
        results = run(_scatter_reduce, {"rows": rows, "reduce": reduce, **indices._arguments("size", size)})
    else:
        size = _size_for(indices) if size is None else size
        arguments = {"rows": rows, "indices": indices, "reduce": reduce, "size": size}
        # The winners take as long as the values. The operator's schema lacks this hint, so a traced call has them.
        arguments["values_only"] = not (return_argument or (has_tensor(rows) and _torch.operators.is_recording(rows)))
        results = run(_scatter_reduce, arguments)
    return _values_and_positions(results, reduce) if return_argument else results[0]


def segment_reduce(rows: Array, offsets: Counts, reduce: Reduction, *, return_argument: bool = False) -> Array:
    """`scatter_reduce` for rows that are in the order of their targets already, which needs no sort.

    Args:
        rows: `[M, C]` or `[M]`.
        offsets: `[S + 1]`, from 0 to M. Segment `s` is `rows[offsets[s]:offsets[s + 1]]`, and gives zeros if empty.
        reduce: `"sum"`, `"mean"`, `"max"` or `"min"`.
        return_argument: Whether to return, with each maximum or minimum, the first row that holds it, or -1.

    Returns:
        `[S, C]` or `[S]`, or with `return_argument` a pair of such arrays.

    Example:
        >>> pk.segment_reduce([5, 3, 8], [0, 2, 2, 3], "max").tolist()
        [5, 0, 8]
    """
    results = run(_segment_reduce, {"rows": rows, "offsets": offsets, "reduce": reduce, "partial": False})
    return _values_and_positions(results, reduce) if return_argument else results[0]


def invert_indices(indices: Array, size: int | None = None) -> InvertedIndex:
    """Sorts indices by their target once, for several scatters or gradients that use the same indices.

    Args:
        indices: Any shape, with values from -1 to `size - 1`.
        size: The number of targets.

    Returns:
        An `InvertedIndex`, which `gather`, `scatter_add` and `scatter_reduce` take in place of the indices.

    Example:
        >>> inverted = pk.invert_indices([2, 0, 2], 3)
        >>> pk.scatter_reduce([1, 2, 4], inverted, "max").tolist()
        [2, 0, 4]
    """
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
    if out.ndim not in ((3,) if arguments["batched"] else (1, 2)):
        raise ValueError(f"out has shape {list(out.shape)}; give [N, C], or [B, N, C] with batched")
    sums = _sum_into_zeros({**arguments, "out": None})
    if not has_tensor(sums):
        sums = imported_torch().as_tensor(sums)
    if sums.dtype != out.dtype:
        raise TypeError(f"rows has type {sums.dtype}; convert it to {out.dtype}, the type of out")
    if (sums.shape, sums.device) != (out.shape, out.device):
        raise ValueError(f"out is {list(out.shape)} on {out.device}; give {list(sums.shape)} on {sums.device}")
    return out.add_(sums)


def _inverted(targets: Array | None, positions: Array | None, starts: Array | None) -> None:
    """The tables of an `InvertedIndex`, as an operator takes them."""


def empty_tables(like: Array, count: Any, most_runs: Any) -> list[Array]:
    return [empty(like, [length], "int32") for length in (count, count, most_runs + 1)]


@operator("targets", "positions", "starts")
def _invert_indices(indices: Array, size: int) -> Any:
    return empty_tables(indices, indices.numel(), imported_torch().sym_min(indices.numel(), size))


@operator("rows", extends=_inverted, batches=lambda given: given["features"].ndim == 2 and given["targets"] is None)
def _gather(features: Array, indices: Array, **tables: Any) -> Array:
    return empty(features, (*indices.shape, *_channels(features)))


@gradient_of(_gather, shape_only=("features",))
def _gather_gradients(call: SavedCall, rows: Array) -> dict[str, Array]:
    shape = call["features_shape"]
    options = {"size": shape[len(shape) == 3], "unique": False, "batched": len(shape) == 3}
    return {"features": _sum_into_zeros({**call, "rows": rows, **options})}


@operator("sums")
def _scatter_add(rows: Array, indices: Array, size: int, unique: bool, batched: bool) -> Array:
    return empty(rows, (*indices.shape[:batched], size, *rows.shape[indices.ndim :]))


@gradient_of(_scatter_add, shape_only=("rows",))
def _scatter_add_gradients(call: SavedCall, sums: Array) -> dict[str, Array]:
    return {"rows": gather(sums, call["indices"])}


@operator(extends=_inverted, writes="out")
def _scatter_add_(out: Array, rows: Array, indices: Array, unique: bool, batched: bool, **tables: Any) -> None:
    pass


@operator("values", "trace", extends=_inverted)
def _scatter_reduce(rows: Array, indices: Array, reduce: str, size: int, **tables: Any) -> Any:
    return _empty_reduction(rows, (size, *rows.shape[indices.ndim :]), reduce)


@operator("rows", is_gradient=True)
def _scatter_reduce_backward(gradient: Array, indices: Array, trace: Array, reduce: str) -> Array:
    return empty(gradient, (*indices.shape, *_channels(gradient)))


@gradient_of(_scatter_reduce, keeps=("trace",), shape_only=("rows",))
def _scatter_reduce_gradients(call: SavedCall, values: Array) -> dict[str, Array]:
    if call["reduce"] == "sum":
        return {"rows": gather(values, call["indices"])}
    return {"rows": run(_scatter_reduce_backward, {**call, "gradient": values})[0]}


@operator("values", "trace")
def _segment_reduce(rows: Array, offsets: Counts, reduce: str, partial: bool) -> Any:
    return _empty_reduction(rows, (items_between(offsets), *_channels(rows)), reduce)


@operator("rows", is_gradient=True)
def _segment_reduce_backward(
    gradient: Array, offsets: Counts, count: int, trace: Array, reduce: str, partial: bool
) -> Array:
    return empty(gradient, (count, *_channels(gradient)))


@gradient_of(_segment_reduce, keeps=("trace",), shape_only=("rows",))
def _segment_reduce_gradients(call: SavedCall, values: Array) -> dict[str, Array]:
    return {"rows": run(_segment_reduce_backward, {**call, "gradient": values, "count": call["rows_shape"][0]})[0]}


@operator("rows", batches=lambda given: given["features"].ndim == 2)
def interpolate(features: Array, indices: Array, weights: Array) -> Array:
    """Weighted sums of rows, as `(gather(features, indices) * weights[..., None]).sum(-2)` but with no gathered copy.

    Args:
        features: `[N, C]` or `[N]` floats. With a batch, `[B, N, C]`, each item reads its own rows.
        indices: `[*shape, K]`, with the batch axis first if there is one. An index of -1 adds nothing.
        weights: `[*shape, K]`, one for each index.

    Returns:
        `[*shape, C]`, of the features' type. It has gradients for the features and the weights, to any order.

    Example:
        >>> pk.interpolate([[0.0], [8.0]], [[0, 1]], [[0.75, 0.25]]).tolist()
        [[2.0]]
    """
    return empty(features, (*indices.shape[:-1], *_channels(features)))


@operator("features")
def _interpolate_feature_gradient(gradient: Array, indices: Array, weights: Array, size: int, batched: bool) -> Array:
    return empty(gradient, (*indices.shape[:batched], size, *gradient.shape[indices.ndim - 1 :]))


@operator("weights")
def _interpolate_weight_gradient(gradient: Array, features: Array, indices: Array) -> Array:
    return empty(features, indices.shape, real_type(features))


def _interpolation_gradients(wanted: set[str], arguments: Arguments) -> dict[str, Array]:
    """The sum of `gradient * interpolate(features, indices, weights)` is linear in each of its three float arrays.

    Its derivatives by them are the three operators, so the gradients of each operator are the other two.
    """
    shape = arguments["features"].shape
    arguments.update(size=shape[len(shape) == 3], batched=len(shape) == 3)
    by: dict[str, Any] = {
        "gradient": interpolate,
        "features": _interpolate_feature_gradient,
        "weights": _interpolate_weight_gradient,
    }
    return {name: run(function, arguments)[0] for name, function in by.items() if name in wanted}


@gradient_of(interpolate)
def _interpolate_gradients(call: SavedCall, rows: Array) -> dict[str, Array]:
    return _interpolation_gradients(call.wanted, {**call, "gradient": rows})


@gradient_of(_interpolate_feature_gradient)
def _feature_gradient_gradients(call: SavedCall, features: Array) -> dict[str, Array]:
    return _interpolation_gradients(call.wanted, {**call, "features": features})


@gradient_of(_interpolate_weight_gradient)
def _weight_gradient_gradients(call: SavedCall, weights: Array) -> dict[str, Array]:
    return _interpolation_gradients(call.wanted, {**call, "weights": weights})


def _empty_reduction(rows: Array, shape: tuple[Any, ...], reduce: str) -> tuple[Array, Array]:
    return empty(rows, shape), empty(rows, {"sum": (0,), "mean": shape[:1]}.get(reduce, shape), "int32")


def _values_and_positions(results: Results, reduce: str) -> tuple[Array, Array]:
    if reduce not in ("max", "min"):
        raise ValueError(f"return_argument is set, but reduce is {reduce!r}; use 'max' or 'min'")
    values, trace = results
    return values, trace.long() if has_tensor(trace) else convert("the argument", trace, "int64")


def _channels(rows: Array) -> tuple[Any, ...]:
    """The channel axis of `[N, C]` or `[B, N, C]`, or none for `[N]`."""
    return (rows.shape[-1],) if rows.ndim > 1 else ()


def _view(array: Array, dtype: str) -> Array:
    return array.view(getattr(imported_torch(), dtype) if has_tensor(array) else dtype)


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
