"""The scores of completion and reconstruction papers, for arrays and for files."""

from __future__ import annotations

import os
import warnings
from typing import Any, Literal, NamedTuple, overload

from . import _native
from ._arrays import Array, Counts, imported_numpy
from ._files import HostArray, Path, check_columns
from ._operator import Arguments, Results, has_no_batch_axis, operator, with_scalars
from ._shapes import empty, items_between, real_type


class Comparison(NamedTuple):
    """The result of `compare` for arrays. Each score is `[B]`, or a scalar without a batch."""

    chamfer_l1: Array
    """The average of the two directions' mean distances, as in PCN, PoinTr and Occupancy Networks."""
    chamfer_l2: Array
    """The sum of the two directions' mean squared distances, as in PoinTr and `chamfer`."""
    hausdorff: Array
    """The greatest distance in either direction."""
    precision: Array
    """The share of `x` that is nearer to `y` than the threshold."""
    recall: Array
    """The share of `y` that is nearer to `x` than the threshold."""
    f_score: Array
    """The harmonic mean of precision and recall, as in Tanks and Temples, from 0 to 1."""
    x_distances: Array
    """For each row of `x`, the distance to its nearest point of `y`. It is infinite for padding."""
    y_distances: Array
    """For each row of `y`, the distance to its nearest point of `x`. It is infinite for padding."""

    def __repr__(self) -> str:
        try:
            return _summary("Comparison", {name: self[at].reshape(-1).tolist() for at, name in enumerate(_SCORES)})
        except Exception:  # fake, meta and vmapped tensors have no values, and a tree map can put anything here
            return f"Comparison(chamfer_l1={self.chamfer_l1!r}, f_score={self.f_score!r}, ...)"


class FileComparison(NamedTuple):
    """The result of `compare` for files. Each score is `[len(names)]`, and means what it does in a `Comparison`."""

    names: list[str]
    """The pairs that were scored."""
    chamfer_l1: HostArray
    chamfer_l2: HostArray
    hausdorff: HostArray
    precision: HostArray
    recall: HostArray
    f_score: HostArray
    emd: HostArray
    """The earth mover's distance, or NaN where it was not computed."""
    failures: dict[str, str]
    """The error of each pair that could not be scored, by its name."""
    unpaired: list[str]
    """The clouds that have no partner."""

    def __repr__(self) -> str:
        scores = {name: getattr(self, name).tolist() for name in (*_SCORES, "emd")}
        return _summary("FileComparison", scores, f", {len(self.failures)} failed, {len(self.unpaired)} unpaired")


_SCORES = Comparison._fields[:6]


def _summary(kind: str, scores: dict[str, list[float]], end: str = "") -> str:
    pairs = len(scores["f_score"])
    if pairs == 0:
        return f"{kind}(no pairs)"
    means = ", ".join(f"{name} {sum(values) / pairs:.4g}" for name, values in scores.items())
    return f"{kind}({f'{pairs} pairs, mean ' if pairs > 1 else ''}{means}{end})"


def _comparison(_arguments: Arguments, results: Results) -> Comparison:
    return Comparison(*with_scalars(results))


@operator(*Comparison._fields, finish=_comparison, batches=has_no_batch_axis("x"))
def _compare(
    x: Array,
    y: Array,
    threshold: float,
    x_lengths: Counts | None,
    y_lengths: Counts | None,
    x_offsets: Counts | None,
    y_offsets: Counts | None,
) -> Comparison:
    each = x.shape[:-2] if x_offsets is None else [items_between(x_offsets)]
    shapes = [each] * len(_SCORES) + [x.shape[:-1], y.shape[:-1]]
    return Comparison(*[empty(x, shape, real_type(x, y)) for shape in shapes])


@overload
def compare(x: Path, y: Path, *, threshold: float = 0.01) -> FileComparison: ...
@overload
def compare(
    x: Array,
    y: Array,
    *,
    threshold: float = 0.01,
    x_lengths: Counts | None = None,
    y_lengths: Counts | None = None,
    x_offsets: Counts | None = None,
    y_offsets: Counts | None = None,
) -> Comparison: ...
def compare(
    x: Array,
    y: Array,
    *,
    threshold: float = 0.01,
    x_lengths: Counts | None = None,
    y_lengths: Counts | None = None,
    x_offsets: Counts | None = None,
    y_offsets: Counts | None = None,
) -> Comparison | FileComparison:
    """Scores the predicted clouds `x` against the true clouds `y`, with one search in each direction.

    The scores have no gradients; `chamfer` is the loss. A pair with an empty cloud gets the worst scores: infinite
    distances, and shares of zero. Two paths are compared by `compare_files`, which has further options.

    Args:
        x: `[N, D]`, `[B, N, D]` or packed `[sum of N, D]`; or the path of a file, a batch or a folder.
        y: The same, with any number of points.
        threshold: A point counts for precision or recall if it is nearer than this to the other cloud.
        x_lengths: `[B]`, the used rows of each padded cloud of `x`.
        y_lengths: The same for `y`.
        x_offsets: `[B + 1]`, where each packed cloud of `x` starts.
        y_offsets: The same for `y`.

    Returns:
        A `Comparison` for arrays, and a `FileComparison` for paths.

    Example:
        >>> scores = pk.compare([[0.0, 0.0]], [[0.0, 0.0], [0.0, 4.0]])
        >>> float(scores.chamfer_l1), float(scores.hausdorff), float(scores.recall)
        (1.0, 4.0, 0.5)
    """
    sizes = x_lengths, y_lengths, x_offsets, y_offsets
    if not isinstance(x, (str, os.PathLike)) and not isinstance(y, (str, os.PathLike)):
        return _compare(x, y, threshold, *sizes)
    if any(size is not None for size in sizes):
        raise TypeError("lengths and offsets are for arrays, and x or y is a path; read it with read_clouds first")
    return compare_files(x, y, threshold=threshold)


def compare_files(
    x: Path,
    y: Path,
    *,
    threshold: float = 0.01,
    emd: bool = True,
    tolerance: float = 0.05,
    samples: int = 10_000,
    seed: int = 0,
    output: Path | None = None,
    device: str = "auto",
    columns: int | None = None,
    decimal: Literal["point", "comma"] | None = None,
) -> FileComparison:
    """Scores predictions against true shapes, as the command `polykern compare` does.

    A pair that cannot be scored gets a warning and does not stop the rest; if none can be, the first error is raised.
    A long call draws a progress bar on standard error, if that is a terminal.

    Args:
        x: The predictions: a point file or mesh, a batch in an NPY or NPZ file, or a folder of these.
        y: The true shapes, which are paired with the predictions by name.
        threshold: A point counts for precision or recall if it is nearer than this to the other cloud.
        emd: Whether to compute the earth mover's distance too, which takes most of the time.
        tolerance: The share by which that may exceed its optimum.
        samples: The number of points that are drawn on a mesh's surface. With 0, its vertices are the points.
        seed: The seed of those points.
        output: A `.csv` or `.json` file to write, with a row for each pair.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
        columns: The number of values in a point, as for `read_points`.
        decimal: The decimal mark of text tables, as for `read_points`.

    Returns:
        The names of the pairs, an array for each score, and what failed or has no partner.

    Example:
        >>> pk.write_points("predicted.ply", [[0.0, 0.0, 0.0]])
        >>> pk.write_points("true.ply", [[0.0, 0.0, 2.0]])
        >>> scores = pk.compare_files("predicted.ply", "true.ply")
        >>> scores.names, scores.emd.tolist()
        (['predicted.ply'], [2.0])
    """
    for name, path in (("x", x), ("y", y)):
        if not isinstance(path, (str, os.PathLike)):
            raise TypeError(f"{name} is a {type(path).__name__}, not a path; give two paths, or two arrays to compare")
    for name, number in (("samples", samples), ("seed", seed)):
        if not 0 <= number < 2**63:
            raise ValueError(f"{name} is {number}; give a whole number from 0 to 2**63 - 1")
    check_columns(columns)
    options: dict[str, Any] = {"threshold": threshold, "emd": bool(emd), "tolerance": tolerance}
    options |= {"samples": samples, "seed": seed, "device": str(device), "columns": columns, "decimal": decimal}
    names, rows, failures, unpaired, notes = _native.compare_files(x, y, output, options)
    for note in (*notes, *(message for _, message in failures)):
        warnings.warn(note, stacklevel=2)
    return FileComparison._make([names, *imported_numpy().array(rows).T.copy(), dict(failures), unpaired])
