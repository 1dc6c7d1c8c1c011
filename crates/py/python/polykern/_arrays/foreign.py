"""Lists, and the arrays of other libraries such as JAX, as arrays of NumPy, CuPy or PyTorch."""

from __future__ import annotations

import importlib
import sys
import weakref
from typing import Any

from .. import _native
from .libraries import Array, has_tensor, imported_numpy, is_cupy, is_imported, is_numpy

# Plain and pinned memory.
_DLPACK_HOST = (1, 3)
_DLPACK_CUDA = 2


def adopt(name: str, value: Any) -> Array:
    """The value as an array of NumPy, CuPy or PyTorch. Another library's array stays where it is, with no copy."""
    if has_tensor(value) or is_cupy(value):
        return value
    check_unmasked(name, value)
    _check_not_a_whole_result(name, value)
    _check_one_concrete_array(name, value)
    is_foreign = hasattr(value, "__dlpack_device__") and not is_numpy(value)
    device = value.__dlpack_device__()[0] if is_foreign else None
    if device == _DLPACK_CUDA or (device not in _DLPACK_HOST and hasattr(value, "__cuda_array_interface__")):
        return _adopt_from_gpu(name, value, device == _DLPACK_CUDA)
    if device in _DLPACK_HOST and _is_bfloat16(value):
        raise TypeError(f"{name} has type bfloat16, which a NumPy result cannot have; convert it to float32 first")
    try:
        return imported_numpy().from_dlpack(value) if device in _DLPACK_HOST else imported_numpy().asarray(value)
    except (ValueError, BufferError, RuntimeError) as error:
        remedy = "give rows of equal length, stack tensors into one, and pad a ragged batch and give its lengths"
        raise ValueError(f"{name} cannot be read as an array ({error}); {remedy}") from error


def _is_bfloat16(value: Any) -> bool:
    return str(getattr(value, "dtype", None)) == "bfloat16"


def _check_not_a_whole_result(name: str, value: Any) -> None:
    """NumPy would stack the arrays of a result such as `Neighbors`, or fail on them with a misleading message."""
    kind = type(value)
    if isinstance(value, tuple) and kind.__module__.startswith("polykern.") and hasattr(kind, "_fields"):
        raise TypeError(f"{name} is a whole {kind.__name__}; give one of its fields: {', '.join(kind._fields)}")


def _check_one_concrete_array(name: str, value: Any) -> None:
    """A JAX array may only stand for values, or be spread over several devices."""
    if not is_imported("jax"):
        return
    jax = sys.modules["jax"]
    if not isinstance(value, jax.Array):
        return
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{name} is being traced by jax.jit, jax.grad or jax.vmap, and has no values yet; "
            "call polykern outside that function, or through jax.pure_callback"
        )
    if (count := len(value.devices())) > 1:
        raise ValueError(f"{name} is sharded over {count} devices; move it to one with jax.device_put")


def check_unmasked(name: str, value: Any) -> None:
    """Operations read a masked array's data, and would use the masked values as if they were real."""
    if is_numpy(value) and type(value) is not imported_numpy().ndarray and imported_numpy().ma.is_masked(value):
        raise ValueError(f"{name} has masked values; remove their rows, or replace them with filled()")


def adopt_writable(name: str, value: Any) -> Array:
    """As `adopt`, for an array that is to be changed in place."""
    if has_tensor(value) or is_cupy(value) or is_numpy(value):
        return value
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"{name} is a {type(value).__name__}; give an array to add to")
    if not _native.is_writable(value) or _refuses_assignment(value):
        raise ValueError(f"{name} is read-only, or its library does not allow writing to it; pass size instead")
    return adopt(name, value)


def _refuses_assignment(array: Any) -> bool:
    """JAX's arrays are immutable, which their DLPack flags do not say."""
    try:
        if hasattr(type(array), "__setitem__"):
            array[:0] = 0
    except (TypeError, ValueError):
        return True
    return False


def _adopt_from_gpu(name: str, value: Any, has_dlpack: bool) -> Array:
    """The array's own library may reuse its memory as soon as it is dropped, even under a kernel that is still queued.
    So when the adopted array dies, the memory is held until the stream has done its work."""
    libraries = ["torch"] if _is_bfloat16(value) else ["cupy", "torch"]
    for library in sorted(libraries, key=lambda library: library not in sys.modules):
        try:
            module = importlib.import_module(library)
        except ImportError:
            continue
        if library == "cupy":
            array = module.from_dlpack(value) if has_dlpack else module.asarray(value)
            stream = module.cuda.get_current_stream(array.device.id)
            _hold_after(array, (array.data, stream), array.device.id, stream.ptr)
            return array
        tensor = module.from_dlpack(value) if has_dlpack else module.as_tensor(value)
        # Some releases of PyTorch ignore the stream.
        if not has_dlpack and value.__cuda_array_interface__.get("stream") is not None:
            module.cuda.synchronize(tensor.device)
        owner, stream = module.from_dlpack(value) if has_dlpack else value, module.cuda.current_stream(tensor.device)
        _hold_after(tensor.untyped_storage(), (owner, stream), tensor.device.index, stream.cuda_stream)
        return tensor
    needed = "PyTorch" if _is_bfloat16(value) else "CuPy or PyTorch"
    raise TypeError(f"{name} is a {type(value).__name__} on the GPU; install {needed} to hold the results")


def _hold_after(user: object, owner: object, device: int, stream: int) -> None:
    weakref.finalize(user, _native.hold_until_done, owner, device, stream).atexit = False
