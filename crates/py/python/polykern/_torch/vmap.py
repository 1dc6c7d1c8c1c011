"""`torch.vmap` for any operation: one call with a batch axis where the operation has one, and else a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._operator import Arguments, Operator, Results
from .schema import Schema


def _item(value: Any, axis: Any, item: int) -> Any:
    if isinstance(value, list) and axis is not None:
        return [_item(part, its_axis, item) for part, its_axis in zip(value, axis, strict=True)]
    return value if axis is None else value.select(axis, item)


def _batch(value: Any, axis: int | None, size: int) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.expand(size, *value.shape) if axis is None else value.movedim(axis, 0)


def mapped(
    operator: Operator,
    schema: Schema,
    dispatch: Callable[[Arguments], Results],
    size: int,
    axes: Sequence[Any],
    flat: Sequence[Any],
) -> Results:
    """The results for `size` items, each with the batch axis first. `axes` has each slot's batch axis, or None."""
    slots = list(zip(flat, axes, strict=True))

    def item(at: int) -> Arguments:
        return schema.by_name([_item(value, axis, at) for value, axis in slots])

    # A list or an array in a union is a table, such as `lengths`, that is about the operation's own batch.
    first = item(0)
    unions = [first[parameter.name] for parameter in schema.parameters if len(parameter.types) > 1]
    if operator.batches and operator.batches(first) and not any(isinstance(value, (list, Tensor)) for value in unions):
        return dispatch(schema.by_name([_batch(value, axis, size) for value, axis in slots]))
    results = list(zip(*(dispatch(item(at)) for at in range(size)), strict=True))
    if any(part.shape != parts[0].shape for parts in results for part in parts):
        raise ValueError(f"{operator.name} gives these items results of different sizes; pass one batch, without vmap")
    return tuple(torch.stack(parts) for parts in results)
