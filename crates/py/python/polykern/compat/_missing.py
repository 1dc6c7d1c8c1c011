"""What a stand-in answers when it is asked for a name that polykern does not offer."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn


def explanation(path: str, name: str) -> str:
    return (
        f"polykern is standing in for {path}, and does not offer {name}; "
        f"to use it, build and install the real {path}, which polykern.compat.install() then leaves alone"
    )


def not_offered(path: str, name: str) -> Callable[..., NoReturn]:
    """A function that can be imported, and raises when it is called."""

    def refuse(*_arguments: Any, **_keywords: Any) -> NoReturn:
        raise NotImplementedError(explanation(path, name))

    refuse.__name__ = refuse.__qualname__ = name
    return refuse


def missing_names(module: ModuleType, is_compiled: bool) -> Callable[[str], Any]:
    """The module's `__getattr__`."""
    path = module.__name__

    def look_up(name: str) -> Any:
        if name.isidentifier() and not name.startswith("__") and "__path__" in vars(module):
            try:
                return importlib.import_module(f"{path}.{name}")
            except ModuleNotFoundError as error:
                if str(error) != explanation(path, name):
                    raise
        if is_compiled and not name.startswith("_"):
            return not_offered(path, name)
        raise AttributeError(explanation(path, name))

    return look_up
