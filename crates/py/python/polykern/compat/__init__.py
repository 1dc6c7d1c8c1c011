"""Drop-in replacements for other libraries' extensions, each with that library's own signatures and conventions.

Import a module from here in place of the original, or call `install` before the original is imported. They all need
PyTorch. docs/migration.md lists every way in which results differ.
"""

from __future__ import annotations

import importlib
from types import ModuleType

from ._install import install

_MODULES = (
    "boundaryformer",
    "detectron2",
    "maskrcnn",
    "msn",
    "pointnet2",
    "pytorch3d",
    "spconv",
    "torch_cluster",
    "torchvision",
)

__all__ = ["install"]


def __getattr__(name: str) -> ModuleType:
    if name not in _MODULES:
        raise AttributeError(f"polykern.compat has no {name!r}; it offers {', '.join(_MODULES)}")
    return importlib.import_module(f".{name}", __name__)
