"""The linear assignment problem, which DETR-like detectors call Hungarian matching."""

from __future__ import annotations

from ._arrays import Array, Counts
from ._operator import has_no_batch_axis, operator
from ._shapes import empty


@operator("columns", batches=has_no_batch_axis("cost"))
def assign(
    cost: Array, *, maximize: bool = False, row_lengths: Counts | None = None, column_lengths: Counts | None = None
) -> Array:
    """The one-to-one assignment of rows to columns with the least total cost, exactly.

    Every row or every column is assigned, whichever are fewer. A GPU call does not synchronise.

    Args:
        cost: `[R, C]` or `[B, R, C]`. A cost of `inf`, or of `-inf` when maximising, forbids a pair. An item that is
            then left with no assignment is an error, and so is a NaN.
        maximize: Find the greatest total instead.
        row_lengths: `[B]`, how many rows each item uses.
        column_lengths: `[B]`, how many columns each item uses.

    Returns:
        `[R]` or `[B, R]`: each row's column, or -1 for a row that is left over or is padding.

    Example:
        >>> pk.assign([[8, 4], [5, 2], [9, 9]]).tolist()
        [1, 0, -1]
    """
    return empty(cost, cost.shape[:-1], "int64")
