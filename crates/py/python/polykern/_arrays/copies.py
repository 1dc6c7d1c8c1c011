"""Copies in the type and layout that an operation needs, and the checks before them."""

from __future__ import annotations

import contextlib
import math
import sys

from .. import _native
from .libraries import Array, has_tensor, imported_numpy, is_cupy, is_numpy

_EXACT_IN_FLOAT64 = 2**53


def convert(name: str, array: Array, dtype: str) -> Array:
    """An aligned, C-ordered copy with elements of `dtype`."""
    _check_copy(name, array, dtype)
    if has_tensor(array):
        torch = sys.modules["torch"]
        if array.is_cpu and not array.is_floating_point():
            _check_lossless(name, array.numpy(force=True), dtype)
        return array.detach().to(getattr(torch, dtype), memory_format=torch.contiguous_format, copy=True)
    if is_numpy(array):
        _check_lossless(name, array, dtype)
        return imported_numpy().array(array, dtype=dtype, order="C")
    with array.device:
        return array.astype(dtype, order="C")


def copy(array: Array) -> Array:
    if has_tensor(array):
        return array.clone()
    with array.device if is_cupy(array) else contextlib.nullcontext():
        return array.copy()


def check_copy_fits(name: str, array: Array, size: int) -> None:
    """Raises `MemoryError` unless the host has room for a copy with elements of `size` bytes."""
    _native.check_memory(f"a copy of {name}, of shape {list(array.shape)}", math.prod(array.shape) * size)


def _check_copy(name: str, array: Array, dtype: str) -> None:
    """Refuses a copy that would end the process or the GPU's context. A broadcast array can claim any size."""
    is_tensor, size = has_tensor(array), 2 if dtype == "bfloat16" else imported_numpy().dtype(dtype).itemsize
    if is_tensor and array.layout != sys.modules["torch"].strided:
        raise TypeError(f"{name} has layout {array.layout}; convert it with to_dense()")
    if size * math.prod(max(length, 1) for length in array.shape) >= 2**63:
        raise ValueError(f"{name} has shape {list(array.shape)}, too large to address; use a smaller size or batch")
    if array.is_cpu if is_tensor else is_numpy(array):
        check_copy_fits(name, array, size)
    elif math.gcd(array.data_ptr() if is_tensor else array.data.ptr, *_strides(array)) % array.itemsize:
        raise ValueError(f"{name} is not aligned to its {array.itemsize} bytes, which a GPU needs; copy it as bytes")


def _strides(array: Array) -> list[int]:
    """In bytes."""
    return [step * array.itemsize for step in array.stride()] if has_tensor(array) else list(array.strides)


def _check_lossless(name: str, array: Array, dtype: str) -> None:
    if array.dtype.kind not in "iu" or array.size == 0 or dtype == "bool":
        return
    if dtype.startswith(("int", "uint")):
        limits = imported_numpy().iinfo(dtype)
        least, most, remedy = int(limits.min), int(limits.max), "use smaller values"
    else:
        least, most, remedy = -_EXACT_IN_FLOAT64, _EXACT_IN_FLOAT64, "subtract an origin first, or give floats"
    for value in (int(array.min()), int(array.max())):
        if not least <= value <= most:
            raise ValueError(f"{name} holds {value}, which {dtype} cannot hold exactly; {remedy}")


def check_writable(name: str, array: Array) -> None:
    if is_numpy(array) and not array.flags.writeable:
        raise ValueError(f"{name} is read-only; pass a copy")
    if array.ndim == 2 and 0 not in array.shape and "sparse" not in str(getattr(array, "layout", "")):
        (rows, columns), (down, across) = array.shape, map(abs, _strides(array))
        # The fewest steps down that equal some steps across.
        common = math.gcd(down, across)
        if (across // common < rows and down // common < columns) if common else rows * columns > 1:
            raise ValueError(f"{name} holds an element in several places, as a broadcast array does; pass a copy")
