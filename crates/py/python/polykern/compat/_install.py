"""The import hook that serves the table of stand-ins."""

from __future__ import annotations

import importlib
import sys
import warnings
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ._missing import explanation, missing_names
from ._table import STAND_INS, StandIn

_BY_PATH = {path: stand_in for stand_in in STAND_INS for path in stand_in.paths}
_LIBRARIES = sorted({stand_in.library for stand_in in STAND_INS}, key=str.lower)
# What an original raises if it was never built, or was built for another PyTorch.
_BROKEN = (ImportError, OSError)


def install(*names: str) -> None:
    """Makes other libraries' import paths lead to polykern in this process. Call it before they are imported.

    With no names, polykern stands in for every extension that it knows and that is not installed, and loads nothing
    until it is imported. Without a GPU, a repository that imports a CUDA extension then runs on the CPU.

    Args:
        *names: Libraries to replace even if they are installed, such as "spconv" or "pointnet2_ops". An installed one
            keeps the parts that polykern lacks.

    Example:
        >>> pk.compat.install("torch_scatter")
        >>> import torch, torch_scatter
        >>> torch_scatter.scatter_add(torch.ones(3), torch.tensor([0, 1, 1])).tolist()
        [1.0, 2.0]
    """
    for name in names:
        if name not in _LIBRARIES:
            raise ValueError(f"there is no drop-in for {name!r}; name none, or some of {', '.join(_LIBRARIES)}")
    imported = [
        (module, stand_in)
        for path, module in list(sys.modules.items())
        if (stand_in := _stand_in_for(path)) and stand_in.library in set(names) - _FINDER.named
        if module and stand_in.source and stand_in.serves != "missing" and not _is_stand_in(path)
    ]
    for module, stand_in in imported:
        if not stand_in.may_come_late:
            raise RuntimeError(f"{module.__name__} is already imported; call polykern.compat.install before that")
    _FINDER.named.update(names)
    _FINDER.fills_gaps |= not names
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    for module, stand_in in imported:
        _replace_in_package(module, _offered(stand_in))


def _stand_in_for(path: str) -> StandIn | None:
    return _BY_PATH.get(path) or _BY_PATH.get(f"*.{path.rpartition('.')[2]}")


def _is_stand_in(path: str) -> bool:
    return isinstance(vars(sys.modules[path]).get("__loader__"), _Loader) if sys.modules.get(path) else False


def _may_be_gap(path: str, stand_in: StandIn) -> bool:
    """An installed library may lack its compiled part. Other modules that it lacks are those of another version."""
    parent = path.rpartition(".")[0]
    return stand_in.serves != "named" and (stand_in.is_compiled or parent not in _BY_PATH or _is_stand_in(parent))


def _offered(stand_in: StandIn) -> dict[str, Any]:
    if stand_in.source is None:
        return {}
    source = importlib.import_module(f"{__package__}.{stand_in.source}")
    return {name: getattr(source, name) for name in source.__all__}


def _replace_in_package(module: ModuleType, offered: dict[str, Any]) -> None:
    """Replaces the module's names wherever its own package has imported them."""
    package = module.__name__.partition(".")[0]
    holders = [vars(other) for path, other in list(sys.modules.items()) if other and path.partition(".")[0] == package]
    for name, ours in offered.items():
        original = vars(module).setdefault(name, ours)
        for holder in holders:
            if holder.get(name) is original:
                holder[name] = ours


class _Finder(MetaPathFinder):
    def __init__(self) -> None:
        self.named: set[str] = set()
        self.fills_gaps = False

    def find_spec(self, path: str, folders: Sequence[str] | None, _: ModuleType | None = None) -> ModuleSpec | None:
        stand_in = self._active(path)
        parent = path.rpartition(".")[0]
        if stand_in is None and not _is_stand_in(parent):
            return None
        others = (finder.find_spec(path, folders) for finder in sys.meta_path if finder is not self)
        original = next(filter(None, others), None)
        if stand_in is None:
            if original is None:
                # Without a `name`, the message also reaches `from parent import name`.
                raise ModuleNotFoundError(explanation(parent, path.rpartition(".")[2]))
            return original
        # A folder with no __init__.py, such as that of an extension's sources, is no installation.
        if original is None or original.origin is None:
            spec = ModuleSpec(path, _Loader(stand_in, None), is_package=True)
            spec.submodule_search_locations = original.submodule_search_locations if original else []
            return spec
        if stand_in.compiles_on_import or self.replaces(stand_in):
            original.loader = _Loader(stand_in, original.loader)
        return original

    def replaces(self, stand_in: StandIn) -> bool:
        """Whether its names go over those of an original that works."""
        return stand_in.serves == "installed" or (stand_in.library in self.named and stand_in.serves != "missing")

    def _active(self, path: str) -> StandIn | None:
        stand_in = _stand_in_for(path)
        if stand_in and (stand_in.library in self.named or (self.fills_gaps and _may_be_gap(path, stand_in))):
            return stand_in
        # A named library needs packages to hang from.
        for inner, stand_in in _BY_PATH.items() if self.named else ():
            if stand_in.library in self.named and stand_in.serves != "installed" and inner.startswith(f"{path}."):
                return StandIn(stand_in.library, None, (path,))
        return None


class _Loader(Loader):
    """Runs the original, if there is one and it works, and puts the stand-in's names over its own."""

    def __init__(self, stand_in: StandIn, original: Loader | None) -> None:
        self.stand_in = stand_in
        self.original = original

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        try:
            return self.original.create_module(spec) if self.original else None
        except _BROKEN:
            self.original = None
            return None

    def exec_module(self, module: ModuleType) -> None:
        if self._run_original(module):
            if _FINDER.replaces(self.stand_in):
                vars(module).update(_offered(self.stand_in))
            return
        path, offered = module.__name__, _offered(self.stand_in)
        # Importing a submodule later would put it in the place of the function with its name.
        for name in offered:
            if f"{path}.{name}" in _BY_PATH:
                importlib.import_module(f"{path}.{name}")
        public = [name for name in offered if not name.startswith("_")]
        vars(module).update(offered, __all__=public, __getattr__=missing_names(module, self.stand_in.is_compiled))
        if self.stand_in.is_cuda_only and _FINDER.fills_gaps:
            importlib.import_module(f"{__package__}._cpu_fallback").enable_without_gpu()

    def _run_original(self, module: ModuleType) -> bool:
        if self.original is None or module.__spec__ is None:
            return False
        module.__loader__ = module.__spec__.loader = self.original
        try:
            self.original.exec_module(module)
        except Exception as error:
            if self.stand_in.source is None and not isinstance(error, _BROKEN):
                raise
            if not _FINDER.replaces(self.stand_in) and self.stand_in.compiles_on_import:
                warnings.warn(f"importing {module.__name__} raised {error!r}, so polykern is standing in", stacklevel=1)
            module.__loader__ = module.__spec__.loader = self
            return False
        return True


_FINDER = _Finder()
