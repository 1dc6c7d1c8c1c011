"""What differs between the releases of PyTorch that polykern supports. Importing this refuses an older one."""

from __future__ import annotations

import torch

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
if RELEASE < (2, 1):
    raise RuntimeError(
        f"polykern needs PyTorch 2.1 or later, and this is {torch.__version__}; upgrade PyTorch, or pass NumPy arrays"
    )

HAS_OPERATORS = RELEASE >= (2, 4)
"""Whether operators can get their gradients and shapes from Python. Without that, only eager calls work."""
HAS_VMAP = RELEASE >= (2, 5)


def autocast_dtype(device: str) -> torch.dtype | None:
    """The type that autocast uses on a kind of device, or None if it is off there."""
    if RELEASE >= (2, 4):
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    if device == "cpu":
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None
