"""`torch.autocast` for the convolutions."""

from __future__ import annotations

import torch

from .._operator import Arguments
from .._torch_internals import in_autocast as is_active

__all__ = ["cast", "is_active"]

_CASTABLE = (torch.float32, torch.float16, torch.bfloat16)


def cast(arguments: Arguments) -> None:
    """Casts the arguments as `torch.autocast` would for a dense convolution."""
    for name, value in list(arguments.items()):
        if (
            isinstance(value, torch.Tensor)
            and value.dtype in _CASTABLE
            and torch.is_autocast_enabled(value.device.type)
        ):
            arguments[name] = value.to(torch.get_autocast_dtype(value.device.type))
