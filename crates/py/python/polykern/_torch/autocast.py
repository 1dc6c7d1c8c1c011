"""`torch.autocast` for the convolutions."""

from __future__ import annotations

import torch

from .._operator import Arguments
from .._torch_releases import autocast_dtype
from .._torch_releases import in_autocast as is_active

__all__ = ["cast", "is_active"]

_CASTABLE = (torch.float32, torch.float16, torch.bfloat16)


def cast(arguments: Arguments) -> None:
    """Casts the arguments as `torch.autocast` would for a dense convolution."""
    for name, value in list(arguments.items()):
        if isinstance(value, torch.Tensor) and value.dtype in _CASTABLE:
            # Asking a device for its type takes a microsecond, and so does a cast that changes nothing.
            dtype = autocast_dtype("cuda" if value.is_cuda else value.device.type)
            if dtype is not None and dtype != value.dtype:
                arguments[name] = value.to(dtype=dtype)
