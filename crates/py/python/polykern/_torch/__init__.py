"""The operations as PyTorch operators, `torch.ops.polykern`. A family is registered when it first meets a tensor."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import emd, fps, matcher, neighbors, raster, rows, sparse, voxels

__all__ = ["emd", "fps", "matcher", "neighbors", "raster", "rows", "sparse", "voxels"]


def __getattr__(family: str) -> ModuleType:
    """Imports a family at its first use. An import statement in each call would cost a microsecond."""
    if family not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {family!r}")
    return importlib.import_module(f"{__name__}.{family}")
