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
from torch.autograd import Variable
from torch.overrides import TorchFunctionMode

_TENSOR_TYPES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
# `torch.load` asks its readers in rising order, and that of CUDA is number 20.
_BEFORE_CUDA = 17


@functools.cache
def enable_without_gpu() -> None:
    # Counting does not start the driver, so the process can still fork, and set CUDA_VISIBLE_DEVICES.
    if torch.cuda.device_count():
        return
    for name in _TENSOR_TYPES:
        setattr(torch.cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor"))
    for name in ("reset_peak_memory_stats", "set_device", "synchronize"):
        setattr(torch.cuda, name, lambda device=None: None)
    torch.cuda.current_device = lambda: torch.device("cpu")  # type: ignore[assignment,return-value]
    # A mode holds in one thread, and these methods in all.
    for owner, name in ((Tensor, "cuda"), (Tensor, "pin_memory"), (torch.UntypedStorage, "cuda")):
        setattr(owner, name, _stay)
    torch.serialization.register_package(_BEFORE_CUDA, lambda storage: None, _load_on_cpu)
    _OnCpu().__enter__()  # type: ignore[no-untyped-call]
    Variable._execution_engine = _EngineOnCpu(Variable._execution_engine)  # type: ignore[assignment]


class _EngineOnCpu:
    """PyTorch leaves a mode for the length of each call that the mode handles, and `backward()` is such a call."""

    def __init__(self, engine: Any) -> None:
        self.engine = engine

    def run_backward(self, *arguments: Any, **keywords: Any) -> Any:
        with _OnCpu():
            return self.engine.run_backward(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.engine, name)


@functools.cache
def _warn_once() -> None:
    warnings.warn("PyTorch finds no GPU, so polykern.compat keeps this program's CUDA tensors on the CPU", stacklevel=4)


def _stay(data: Any, *_arguments: Any, **_keywords: Any) -> Any:
    _warn_once()
    return data.cpu()


def _load_on_cpu(storage: Any, location: str) -> Any:
    return _stay(storage) if location.startswith("cuda") else None


def _on_cpu(device: Any) -> Any:
    """A bare number means a GPU too."""
    if type(device) is int or (isinstance(device, (str, torch.device)) and str(device).partition(":")[0] == "cuda"):
        _warn_once()
        return torch.device("cpu")
    return device


class _OnCpu(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function is torch.histc and arguments and not arguments[0].is_floating_point():
            # Segmentation scores count labels in this way, which PyTorch offers only on a GPU.
            return function(arguments[0].double(), *arguments[1:], **keywords).to(arguments[0].dtype)
        if function is Tensor.to and len(arguments) > 1:
            arguments = [arguments[0], _on_cpu(arguments[1]), *arguments[2:]]
        if function is Tensor.type:
            arguments = [each.replace(".cuda.", ".") if isinstance(each, str) else each for each in arguments]
        if "device" in keywords:
            keywords = {**keywords, "device": _on_cpu(keywords["device"])}
        return function(*arguments, **keywords)
