"""What polykern runs on."""

from __future__ import annotations

from typing import NamedTuple

from . import _native


class Info(NamedTuple):
    """Versions, devices, compiler and cache. `gpu_problem` says why no GPU can be used, if none can."""

    version: str
    instruction_set: str
    threads: int
    gpus: list[str]
    driver: str | None
    nvrtc: str | None
    nvrtc_path: str | None
    cache: str | None
    gpu_problem: str | None

    def __repr__(self) -> str:
        facts = self._asdict() | {"gpus": ", ".join(self.gpus) or "none"}
        return "\n".join(f"{name:16}{value}" for name, value in facts.items() if value is not None)


def info() -> Info:
    """Describes this installation. It starts the CUDA driver, if there is one, but creates no context.

    Returns:
        The versions, GPUs, compiler and cache in use. Its `gpu_problem` says why no GPU can be used, if none can.

    Example:
        >>> pk.info().version == pk.__version__
        True
    """
    return Info(**_native.info())


def set_threads(count: int) -> None:
    """Sets the number of threads for later CPU calls. Results do not depend on it.

    Until then it is the first of these that is set: `POLYKERN_THREADS`, PyTorch's thread count, `OMP_NUM_THREADS`, and
    the number of cores.

    Args:
        count: From 1 to 1,024.

    Example:
        >>> pk.set_threads(2)
        >>> pk.info().threads
        2
    """
    _native.set_threads(count)
