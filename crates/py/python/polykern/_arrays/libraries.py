"""Telling NumPy, PyTorch and CuPy apart, without importing them.

NumPy too is imported only where it is used, since that takes longer than most runs of the `polykern` command.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, a CuPy or other DLPack array, or a list."""
Counts: TypeAlias = Sequence[int] | Array
"""Integers such as lengths or offsets, as a list or an array. They may stay on the host in a GPU call."""
BoxFormat: TypeAlias = Literal["xyxy", "rotated", "3d", "bev"]
"""What the numbers of a box mean; see `box_iou`."""


def is_imported(name: str) -> bool:
    """Whether the program has imported a module. Code that `torch.compile` traces asks this, and not `sys.modules`."""
    # An entry of None forbids the import.
    return sys.modules.get(name) is not None


# Tracing `sys.modules` fails if it changes meanwhile. This is `assume_constant_result`, without importing PyTorch.
is_imported._dynamo_marked_constant = True  # type: ignore[attr-defined]


def imported_torch() -> Any:
    """PyTorch, for a caller that has a tensor."""
    import torch

    return torch


def imported_numpy() -> Any:
    import numpy

    return numpy


def has_tensor(*values: object) -> bool:
    """Whether any value is a PyTorch tensor. This never imports PyTorch."""
    if is_imported("torch"):
        import torch

        for value in values:
            if isinstance(value, torch.Tensor):
                return True
    return False


def is_compiling() -> bool:
    """Whether `torch.compile` is tracing, which PyTorch tells from 2.3 on. This never imports PyTorch."""
    if not is_imported("torch.compiler"):
        return False
    import torch

    return getattr(torch.compiler, "is_compiling", bool)()


def is_numpy(value: object) -> bool:
    return is_imported("numpy") and isinstance(value, imported_numpy().ndarray)


def is_cupy(value: object) -> bool:
    return is_imported("cupy") and isinstance(value, sys.modules["cupy"].ndarray)


def torch_stream(device: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)


def cupy_stream(device: int) -> int:
    return int(sys.modules["cupy"].cuda.get_current_stream(device).ptr)


def cupy_empty(shape: tuple[int, ...], dtype: str, device: int) -> Array:
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(device):
        return cupy.empty(shape, dtype)
