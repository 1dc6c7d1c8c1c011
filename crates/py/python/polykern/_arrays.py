"""Telling array libraries apart, and the rare conversions that the native module leaves to Python."""

from __future__ import annotations

import importlib
import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, a CuPy or other DLPack array, or a list."""

_DLPACK_CPU = 1
_DLPACK_CUDA = 2
_EXACT_IN_FLOAT64 = 2**53


def has_tensor(*values: object) -> bool:
    """Whether any value is a PyTorch tensor. This never imports PyTorch."""
    torch = sys.modules.get("torch")
    if torch is not None:
        for value in values:
            if isinstance(value, torch.Tensor):
                return True
    return False


def adopt(name: str, value: object) -> Array:
    """A list or a foreign DLPack array as an array of NumPy, CuPy or PyTorch, with no copy of the latter."""
    device = value.__dlpack_device__()[0] if hasattr(value, "__dlpack_device__") else None
    if device == _DLPACK_CUDA:
        for library in sorted(("cupy", "torch"), key=lambda library: library not in sys.modules):
            try:
                return importlib.import_module(library).from_dlpack(value)
            except ImportError:
                continue
        raise TypeError(f"{name} is a {type(value).__name__} on the GPU; install CuPy or PyTorch to hold the results")
    try:
        return np.from_dlpack(value) if device == _DLPACK_CPU else np.asarray(value)  # type: ignore[arg-type]
    except (ValueError, BufferError, RuntimeError) as error:
        raise ValueError(f"{name} cannot be read as an array ({error}); give rows of equal length") from error


def convert(name: str, array: Array, dtype: str) -> Array:
    """An aligned, C-ordered copy with elements of `dtype`."""
    if has_tensor(array):
        torch = sys.modules["torch"]
        if array.layout != torch.strided:
            raise TypeError(f"{name} has layout {array.layout}; convert it with to_dense()")
        if array.is_cpu and not array.is_floating_point():
            _check_lossless(name, array.numpy(), dtype)
        return array.detach().to(getattr(torch, dtype), memory_format=torch.contiguous_format, copy=True)
    if isinstance(array, np.ndarray):
        _check_lossless(name, array, dtype)
        return np.array(array, dtype=dtype, order="C")
    with array.device:
        return array.astype(dtype, order="C")


def _check_lossless(name: str, array: Array, dtype: str) -> None:
    if array.dtype.kind not in "iu" or array.size == 0 or dtype == "bool":
        return
    if dtype.startswith(("int", "uint")):
        least, most, remedy = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), "use smaller values"
    else:
        least, most, remedy = -_EXACT_IN_FLOAT64, _EXACT_IN_FLOAT64, "subtract an origin first"
    for value in (int(array.min()), int(array.max())):
        if not least <= value <= most:
            raise ValueError(f"{name} holds {value}, which {dtype} cannot hold exactly; {remedy}")


def check_writable(name: str, array: Array) -> None:
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        raise ValueError(f"{name} is read-only; pass a copy")


def torch_stream(device: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)


def cupy_stream(device: int) -> int:
    return int(sys.modules["cupy"].cuda.get_current_stream(device).ptr)


def cupy_empty(shape: tuple[int, ...], dtype: str, device: int) -> Array:
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(device):
        return cupy.empty(shape, dtype)
