"""What the fake rules say about results. Only PyTorch calls them, so their arrays are tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._arrays import Array, Counts, imported_torch


def empty(like: Array, shape: Sequence[Any], dtype: str | None = None) -> Array:
    """A result on the device of `like`, and by default of its type."""
    return like.new_empty(shape, dtype=dtype and getattr(imported_torch(), dtype))


def real_type(*coordinates: Array) -> str:
    """The type in which these coordinates are computed. They may be arrays of any library."""
    is_single = all(array.itemsize <= 2 or str(array.dtype).endswith(("float32", "f4")) for array in coordinates)
    return "float32" if is_single else "float64"


def gradients_like(*coordinates: Array) -> tuple[Array, ...]:
    return tuple(empty(array, array.shape, real_type(*coordinates)) for array in coordinates)


def items_between(offsets: Counts) -> Any:
    return (len(offsets) if isinstance(offsets, Sequence) else offsets.shape[0]) - 1


def unknown_size() -> Any:
    """A size that depends on the data. A tracer has a symbol for it, but a meta tensor needs a number."""
    try:
        context = imported_torch().library.get_ctx()
    except RuntimeError:
        raise ValueError(
            "the size of this result depends on the values, and a meta tensor has none; use a CPU or CUDA tensor"
        ) from None
    from ._torch_releases import new_dynamic_size

    return new_dynamic_size(context)
