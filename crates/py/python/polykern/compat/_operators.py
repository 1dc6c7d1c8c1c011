"""Functions as PyTorch operators, for TorchScript and for libraries that call `torch.ops` themselves."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from .._shapes import unknown_size
from .._torch_releases import HAS_OPERATORS
from ._missing import not_offered

Function = TypeVar("Function", bound=Callable[..., Tensor])
Result = Literal["edges", "samples", "one for each point"]


def serves(name: str, result: Result) -> Callable[[Function], Function]:
    """Makes a typed function, which returns indices, the operator `namespace::name`.

    If the original library has defined that operator, the function replaces its kernels.
    """
    namespace, _, bare_name = name.partition("::")

    def decorate(function: Function) -> Function:
        library = _library(namespace)
        if not hasattr(getattr(torch.ops, namespace), bare_name):
            library.define(f"{bare_name}({_parameters(function)}) -> Tensor")
            library.impl(bare_name, torch.library.fallthrough_kernel, "Autograd")
            if HAS_OPERATORS:
                torch.library.register_fake(name, functools.partial(_fake, result), lib=library)
        for device in ("CPU", "CUDA"):
            library.impl(bare_name, torch.no_grad()(function), device)
        return function

    return decorate


def refuses(library: str, namespace: str, *names: str) -> None:
    """Makes these operators say, when they are called, that polykern lacks them. The original's are left alone."""
    operators = getattr(torch.ops, namespace)
    for name in names:
        if not hasattr(operators, name):
            setattr(operators, name, not_offered(library, name))


def _parameters(function: Callable[..., Tensor]) -> str:
    """Its parameters as a schema has them. `torch.library.infer_schema` came only with PyTorch 2.5."""
    return ", ".join(
        f"{each.annotation.replace(' | None', '?').replace('int', 'SymInt')} {each.name}"
        + ("" if each.default is each.empty else f"={each.default!r}")
        for each in inspect.signature(function).parameters.values()
    )


@functools.cache
def _library(namespace: str) -> Any:
    """The cache also keeps it alive, and with it its operators."""
    return torch.library.Library(namespace, "FRAGMENT")  # type: ignore[no-untyped-call]


def _fake(result: Result, points: Tensor, *_others: Any) -> Tensor:
    count = points.shape[0] if result == "one for each point" else unknown_size()
    return points.new_empty((2, count) if result == "edges" else (count,), dtype=torch.int64)
