"""Telling array libraries apart, and the rare conversions that the native module leaves to Python."""

from __future__ import annotations

import importlib
import math
import sys
from typing import Any, TypeAlias

import numpy as np

from . import _native

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, a CuPy or other DLPack array, or a list."""

# Plain and pinned memory.
_DLPACK_HOST = (1, 3)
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


def is_cupy(value: object) -> bool:
    return "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray)


def adopt(name: str, value: Any) -> Array:
    """The value as an array of NumPy, CuPy or PyTorch. Another library's array stays where it is, with no copy."""
    if has_tensor(value) or is_cupy(value):
        return value
    is_foreign = hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray)
    device = value.__dlpack_device__()[0] if is_foreign else None
    if device == _DLPACK_CUDA or (device not in _DLPACK_HOST and hasattr(value, "__cuda_array_interface__")):
        return _adopt_from_gpu(name, value, device == _DLPACK_CUDA)
    try:
        return np.from_dlpack(value) if device in _DLPACK_HOST else np.asarray(value)
    except (ValueError, BufferError, RuntimeError) as error:
        raise ValueError(f"{name} cannot be read as an array ({error}); give rows of equal length") from error


def _adopt_from_gpu(name: str, value: Any, has_dlpack: bool) -> Array:
    for library in sorted(("cupy", "torch"), key=lambda library: library not in sys.modules):
        try:
            module = importlib.import_module(library)
        except ImportError:
            continue
        if has_dlpack:
            return module.from_dlpack(value)
        if library == "cupy":
            return module.asarray(value)
        tensor = module.as_tensor(value)
        # Some releases of PyTorch ignore the stream.
        if value.__cuda_array_interface__.get("stream") is not None:
            module.cuda.synchronize(tensor.device)
        return tensor
    raise TypeError(f"{name} is a {type(value).__name__} on the GPU; install CuPy or PyTorch to hold the results")


def convert(name: str, array: Array, dtype: str) -> Array:
    """An aligned, C-ordered copy with elements of `dtype`."""
    _check_copy(name, array, dtype)
    if has_tensor(array):
        torch = sys.modules["torch"]
        if array.is_cpu and not array.is_floating_point():
            _check_lossless(name, array.numpy(force=True), dtype)
        # A boolean's byte may be any number, and only a cast makes it 0 or 1.
        array = array.view(torch.uint8) if array.dtype == torch.bool and dtype == "bool" else array.detach()
        return array.to(getattr(torch, dtype), memory_format=torch.contiguous_format, copy=True)
    if isinstance(array, np.ndarray):
        _check_lossless(name, array, dtype)
        return np.array(array.view(np.uint8) if array.dtype == dtype == "bool" else array, dtype=dtype, order="C")
    with array.device:
        return array.astype(dtype, order="C")


def afford_copy(name: str, array: Array, size: int) -> None:
    """Raises `MemoryError` unless the host has room for a copy with elements of `size` bytes."""
    _native.afford(f"a copy of {name}, of shape {list(array.shape)}", math.prod(array.shape), size)


def _check_copy(name: str, array: Array, dtype: str) -> None:
    """Refuses a copy that would end the process or the GPU's context. A broadcast array can claim any size."""
    is_tensor, size = has_tensor(array), 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize
    if is_tensor and array.layout != sys.modules["torch"].strided:
        raise TypeError(f"{name} has layout {array.layout}; convert it with to_dense()")
    if size * math.prod(max(length, 1) for length in array.shape) >= 2**63:
        raise ValueError(f"{name} has shape {list(array.shape)}, too large to address; use a smaller size or batch")
    if array.is_cpu if is_tensor else isinstance(array, np.ndarray):
        afford_copy(name, array, size)
    elif math.gcd(array.data_ptr() if is_tensor else array.data.ptr, *_strides(array)) % array.itemsize:
        raise ValueError(f"{name} is not aligned to its {array.itemsize} bytes, which a GPU needs; copy it as bytes")


def _strides(array: Array) -> list[int]:
    """In bytes."""
    return [step * array.itemsize for step in array.stride()] if has_tensor(array) else list(array.strides)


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
    if array.ndim == 2 and 0 not in array.shape and "sparse" not in str(getattr(array, "layout", "")):
        (rows, columns), (down, across) = array.shape, map(abs, _strides(array))
        # The fewest steps down that equal some steps across.
        common = math.gcd(down, across)
        if (across // common < rows and down // common < columns) if common else rows * columns > 1:
            raise ValueError(f"{name} holds an element in several places, as a broadcast array does; pass a copy")


def torch_stream(device: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)


def cupy_stream(device: int) -> int:
    return int(sys.modules["cupy"].cuda.get_current_stream(device).ptr)


def cupy_empty(shape: tuple[int, ...], dtype: str, device: int) -> Array:
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(device):
        return cupy.empty(shape, dtype)
