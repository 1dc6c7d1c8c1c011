"""Drop-in replacements for other libraries' extensions, each with that library's own signatures and conventions.

Call `install` before the originals are imported, or import a module from here in place of one. They all need PyTorch.
docs/migration.md lists every way in which results differ.
"""

from __future__ import annotations

import importlib
from types import ModuleType

from ._install import install
from ._table import STAND_INS

__all__ = ["install"]

_MODULES = sorted({each.source.partition(".")[0] for each in STAND_INS if each.source and each.source[0] != "_"})


def __getattr__(name: str) -> ModuleType:
    if name not in _MODULES:
        raise AttributeError(f"polykern.compat has no {name!r}; it offers {', '.join(_MODULES)}")
    return importlib.import_module(f".{name}", __name__)
