"""Running a repository that was written for a GPU on a machine that has none.

Only calls that would otherwise raise change: those that ask PyTorch for a CUDA tensor get a CPU tensor.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

_TENSOR_TYPES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


@functools.cache
def enable_without_gpu() -> None:
    # Counting does not start the driver, so the process can still fork, and set CUDA_VISIBLE_DEVICES.
    if torch.cuda.device_count():
        return
    for name in _TENSOR_TYPES:
        setattr(torch.cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor"))
    for name in ("set_device", "synchronize"):
        setattr(torch.cuda, name, lambda device=None: None)
    torch.cuda.current_device = lambda: torch.device("cpu")  # type: ignore[assignment,return-value]
    _OnCpu().__enter__()  # type: ignore[no-untyped-call]
    backward = BackwardCFunction.apply

    # PyTorch leaves a mode for the length of each call that the mode handles, and `backward()` is such a call.
    def backward_on_cpu(*arguments: Any) -> Any:
        with _OnCpu():
            return backward(*arguments)  # type: ignore[no-untyped-call]

    BackwardCFunction.apply = backward_on_cpu  # type: ignore[method-assign]


@functools.cache
def _warn_once() -> None:
    warnings.warn("PyTorch finds no GPU, so polykern.compat keeps this program's CUDA tensors on the CPU", stacklevel=4)


def _on_cpu(value: Any) -> Any:
    if isinstance(value, (str, torch.device)) and str(value).partition(":")[0] == "cuda":
        _warn_once()
        return torch.device("cpu")
    return value


class _OnCpu(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function is Tensor.cuda:
            return arguments[0].to(_on_cpu("cuda"))
        if function is torch.histc and not arguments[0].is_floating_point():
            # Segmentation scores count labels in this way, which PyTorch offers only on a GPU.
            return function(arguments[0].double(), *arguments[1:], **keywords).to(arguments[0].dtype)
        if function is Tensor.to:
            arguments = [_on_cpu(argument) for argument in arguments]
        if "device" in keywords:
            keywords = {**keywords, "device": _on_cpu(keywords["device"])}
        return function(*arguments, **keywords)
