"""Making other libraries' import names lead to the drop-ins."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NamedTuple


class _Library(NamedTuple):
    drop_in: str
    modules: tuple[str, ...]
    keeps_the_rest: bool = False
    """Whether those modules hold more than the drop-in offers, so that a working installation is patched."""


_SPCONV_PARTS = ("", ".conv", ".core", ".modules", ".pool", ".utils")
_LIBRARIES = {
    "detectron2": _Library("detectron2", ("detectron2.modeling.matcher",), keeps_the_rest=True),
    "diff_ras": _Library("boundaryformer", ("diff_ras.polygon",)),
    "emd_module": _Library("msn", ("emd_module",)),
    "maskrcnn_benchmark": _Library("maskrcnn", ("maskrcnn_benchmark._C",), keeps_the_rest=True),
    "pointnet2_ops": _Library("pointnet2", ("pointnet2_ops.pointnet2_utils",)),
    "pytorch3d": _Library("pytorch3d", ("pytorch3d.ops", "pytorch3d.loss"), keeps_the_rest=True),
    "spconv": _Library("spconv", ("spconv", "spconv.core", *(f"spconv.pytorch{part}" for part in _SPCONV_PARTS))),
    "torch_cluster": _Library("torch_cluster", ("torch_cluster",)),
    "torchvision": _Library("torchvision", ("torchvision.models.detection._utils",), keeps_the_rest=True),
}


def install(*names: str) -> None:
    """Makes the original import names, such as "pointnet2_ops" or "spconv", resolve to the drop-ins in this process.

    Call it before those are imported. The libraries that offer more than the drop-ins do (torchvision, detectron2,
    pytorch3d and maskrcnn_benchmark) keep their other parts if they are installed.
    """
    for name in names or ("",):
        if name not in _LIBRARIES:
            raise ValueError(f"there is no drop-in for {name!r}; name one or more of {', '.join(_LIBRARIES)}")
    for name in names:
        library = _LIBRARIES[name]
        drop_in = importlib.import_module(f"{__package__}.{library.drop_in}")
        missing = [path for path in library.modules if not (library.keeps_the_rest and _patch(path, drop_in))]
        _stand_in(missing, drop_in)


def _patch(path: str, drop_in: ModuleType) -> bool:
    """Replaces the drop-in's names wherever their library has imported them. False if the module does not import."""
    try:
        module = importlib.import_module(path)
    except ImportError:
        return False
    package = path.partition(".")[0]
    holders = [vars(other) for name, other in list(sys.modules.items()) if other and name.partition(".")[0] == package]
    for name in drop_in.__all__:
        if (original := getattr(module, name, None)) is not None:
            for holder in holders:
                if holder.get(name) is original:
                    holder[name] = getattr(drop_in, name)
    return True


def _stand_in(paths: list[str], drop_in: ModuleType) -> None:
    for path in paths:
        if getattr(sys.modules.get(path), "__drop_in__", drop_in if path not in sys.modules else None) is not drop_in:
            raise RuntimeError(f"{path} is already imported; call polykern.compat.install before importing it")
    for path in paths:
        offered = {name: getattr(drop_in, name) for name in drop_in.__all__}
        vars(sys.modules.setdefault(path, _empty(path))).update(offered, __drop_in__=drop_in)
    # The parents come last, so that a real package's own imports find the stand-ins.
    for path in paths:
        while "." in path:
            child = sys.modules[path]
            path, _, name = path.rpartition(".")
            setattr(_import_or_make(path), name, child)


def _import_or_make(path: str) -> ModuleType:
    try:
        return importlib.import_module(path)
    except ImportError:
        return sys.modules.setdefault(path, _empty(path))


def _empty(path: str) -> ModuleType:
    return importlib.util.module_from_spec(ModuleSpec(path, None, is_package=True))
