"""Gathering rows by index."""

from __future__ import annotations

from . import _native
from ._arrays import Array, has_tensor


def gather(features: Array, indices: Array) -> Array:
    """The rows of `features`, `[N, C]`, at `indices` of any shape: `[*shape, C]`. An index of -1 gives zeros."""
    if has_tensor(features, indices):
        from ._torch import rows

        return rows.gather(features, indices)
    return _native.gather(features, indices)
