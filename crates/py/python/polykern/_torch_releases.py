"""What differs between the releases of PyTorch that polykern supports. Importing this refuses an older one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from ._torch_internals import RELEASE

if RELEASE < (2, 1):
    raise RuntimeError(
        f"polykern needs PyTorch 2.1 or later, and this is {torch.__version__}; upgrade PyTorch, or pass NumPy arrays"
    )

HAS_OPERATORS = RELEASE >= (2, 4)
"""Whether operators can get their gradients and shapes from Python. Without that, only eager calls work."""
HAS_VMAP = RELEASE >= (2, 5)

# These have no public form, and right results depend on them, so they are used with every release.
in_transform: Callable[[], bool] = torch._C._are_functorch_transforms_active
in_autocast: Callable[[], bool] = torch._C._is_any_autocast_enabled


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def autocast_dtype(device: str) -> torch.dtype | None:
    """The type that autocast uses on a kind of device, or None if it is off there."""
    if RELEASE >= (2, 4):
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    if device == "cpu":
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None


def new_dynamic_size(context: Any) -> Any:
    """In a fake rule, a size that depends on the data.

    `torch.compile(fullgraph=True)` accepts such sizes from 2.10 on. Before that it asks for a global setting, which
    would also change how the rest of a program compiles, so this does for polykern's sizes what 2.10 does for all.
    """
    if (2, 7) <= RELEASE < (2, 10):
        from torch._dynamo.symbolic_convert import tls
        from torch._library.fake_impl import allocate_size

        if getattr(getattr(tls, "current_tx", None), "one_graph", False):
            return allocate_size(context._shape_env)  # type: ignore[no-untyped-call]
    return context.new_dynamic_size()
