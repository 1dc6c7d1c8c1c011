"""A PyTorch schema from a typed function, and the way between arguments by name and the schema's flat list.

A schema has no unions, so a parameter such as `lengths: Sequence[int] | Array | None` gets a slot for each alternative.
"""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import SymFloat, SymInt, Tensor
from torch.utils.dlpack import from_dlpack

from .._arrays import Array, adopt, is_compiling
from .._operator import Arguments

# For each annotation, its type in a schema and the suffix of its slot in a union. A value takes the first that fits.
_TYPES: dict[Any, tuple[str, str]] = {
    bool: ("bool", "_flag"),
    int: ("SymInt", "_int"),
    float: ("float", "_float"),
    str: ("str", "_name"),
    Sequence[int]: ("SymInt[]", "_ints"),
    Sequence[float]: ("float[]", "_floats"),
    Sequence[Array]: ("Tensor[]", "_list"),
    Array: ("Tensor", ""),
}
_INTEGERS = (int, SymInt, np.integer)
_NUMBERS = (*_INTEGERS, float, SymFloat, np.floating)
_SCALARS: dict[str, tuple[type, ...]] = {"SymInt": _INTEGERS, "float": _NUMBERS, "str": (str,), "Tensor": (object,)}


def _alternatives(annotation: Any) -> list[Any]:
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        return [each for part in typing.get_args(annotation) for each in _alternatives(part)]
    return [str if origin is typing.Literal else annotation]


class Parameter:
    """A parameter of an operation, and its slots in the schema."""

    def __init__(self, name: str, annotation: Any, is_written: bool) -> None:
        alternatives = _alternatives(annotation)
        slots = [slot for alternative, slot in _TYPES.items() if alternative in alternatives]
        is_union = len(slots) > 1
        mark = "(a!)" if is_written else "?" if is_union or type(None) in alternatives else ""
        self.name = name
        self.types = [kind for kind, _ in slots]
        self.slots = [f"{kind}{mark * (kind != 'Tensor[]')} {name}{suffix * is_union}" for kind, suffix in slots]

    def convert(self, value: Any) -> tuple[int, Any]:
        """The slot that a value takes, and the value as PyTorch takes it there."""
        at = 0
        while at < len(self.types) - 1 and not _fits(value, self.types[at]):
            at += 1
        kind = self.types[at]
        if kind == "Tensor[]":
            return at, [_as_tensor(self.name, each) for each in value]
        if kind.endswith("[]"):
            return at, [_checked(self.name, each, kind[:-2]) for each in value]
        if kind in ("SymInt", "float"):
            return at, _checked(self.name, value, kind)
        return at, _as_tensor(self.name, value) if kind == "Tensor" else bool(value) if kind == "bool" else value


class Schema:
    def __init__(self, signatures: list[Callable[..., Any]], written: str | None) -> None:
        annotations = {}
        for function in map(inspect.unwrap, signatures):
            hints, parameters = typing.get_type_hints(function), inspect.signature(function).parameters.values()
            annotations.update(
                {each.name: hints[each.name] for each in parameters if each.kind is not each.VAR_KEYWORD}
            )
        self.parameters = [Parameter(name, annotation, name == written) for name, annotation in annotations.items()]
        self.arrays = [parameter.name for parameter in self.parameters if "Tensor" in parameter.types]
        self.slot_names = [parameter.name for parameter in self.parameters for _ in parameter.types]

    def __str__(self) -> str:
        return ", ".join(slot for parameter in self.parameters for slot in parameter.slots)

    def with_tensors(self, arguments: Arguments) -> Arguments:
        """The operation's own arguments, with other libraries' arrays as tensors and with lists copied."""
        converted = {}
        for parameter in self.parameters:
            value = arguments.get(parameter.name)
            converted[parameter.name] = None if value is None else parameter.convert(value)[1]
        return converted

    def flatten(self, arguments: Arguments) -> list[Any]:
        flat: list[Any] = []
        for parameter in self.parameters:
            slots: list[Any] = [[] if kind == "Tensor[]" else None for kind in parameter.types]
            if (value := arguments.get(parameter.name)) is not None:
                at, converted = parameter.convert(value)
                slots[at] = converted
            flat += slots
        return flat

    def by_name(self, flat: Sequence[Any]) -> Arguments:
        arguments: Arguments = dict.fromkeys(self.slot_names)
        arguments.update((name, value) for name, value in zip(self.slot_names, flat, strict=True) if value is not None)
        return arguments


def _fits(value: Any, kind: str) -> bool:
    if not kind.endswith("[]"):
        return isinstance(value, _SCALARS[kind])
    return isinstance(value, (list, tuple, range)) and all(isinstance(each, _SCALARS[kind[:-2]]) for each in value)


def _checked(name: str, value: Any, kind: str) -> Any:
    """A number, unless the dispatcher would refuse it in the words of the schema."""
    if is_compiling():
        return value
    if isinstance(value, (str, list, tuple, complex)) or (kind == "SymInt" and isinstance(value, float)):
        raise TypeError(f"{name} is {value!r}; give {'an integer' if kind == 'SymInt' else 'a number'}")
    if kind == "SymInt" and isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError(f"{name} is {value}; give an integer that fits in 64 bits")
    return value


def _as_tensor(name: str, value: Any) -> Tensor:
    """A list or another library's array as a tensor, on the device that it was on."""
    if isinstance(value, Tensor):
        return value
    if is_compiling():
        # NumPy reads a list as eager calls do. PyTorch would round its floats to float32.
        return torch.from_numpy(np.asarray(value))
    array = adopt(name, value)
    if isinstance(array, Tensor):
        return array
    if hasattr(array, "__cuda_array_interface__"):
        # DLPack makes PyTorch's stream wait for CuPy's.
        return from_dlpack(array if min(array.strides, default=0) >= 0 else array.copy())
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} has type {array.dtype}; give numbers")
    # PyTorch takes no negative strides, foreign byte order or read-only memory.
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
