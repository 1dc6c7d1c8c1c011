"""The operations as PyTorch operators, `torch.ops.polykern`. Importing `operators` registers them all."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import autocast, operators, tracing

__all__ = ["autocast", "operators", "tracing"]


def __getattr__(name: str) -> ModuleType:
    """Imports a module at its first use. An import statement in each call would cost a microsecond."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
