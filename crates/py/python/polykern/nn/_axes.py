"""The sizes that layers and sparse tensors are made with, which are checked at once and not at their first use."""

from __future__ import annotations

from typing import Any

from ..sparse._rulebook import integers

_LARGEST = 2**31 - 1


def per_axis(name: str, value: Any, dims: int | None, least: int) -> tuple[int, ...]:
    """An option as `dims` integers. Without `dims`, it must be a list of any length."""
    values = integers(name, value, or_one=dims is not None)
    if dims is not None and len(values) not in (1, dims):
        raise ValueError(f"{name} is {value!r}; give one value, or {dims}")
    for each in values:
        if not least <= each <= _LARGEST:
            raise ValueError(f"{name} is {value!r}; give values from {least} to {_LARGEST}")
    return values * dims if dims is not None and len(values) == 1 else values


def checked_groups(groups: Any, in_channels: int, out_channels: int) -> int:
    (count,) = per_axis("groups", groups, 1, 1)
    if in_channels % count or out_channels % count:
        raise ValueError(
            f"groups is {count}; give a number that divides both {in_channels} and {out_channels} channels"
        )
    return count
