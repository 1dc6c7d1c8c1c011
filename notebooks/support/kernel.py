"""Starts evcxr for Jupyter, in a copy of the folder in which `scripts/notebooks` has built polykern.

Kernels cannot share that folder: they all name their crate alike, and would load each other's cells.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

SUPPORT = Path(__file__).resolve().parent
HOME = SUPPORT.parents[1] / "target" / "notebooks"


def link_or_copy(source: str, destination: str) -> None:
    """Libraries are large, and a build replaces them rather than writing into them."""
    if source.endswith((".rlib", ".rmeta")):
        os.symlink(source, destination)
    else:
        shutil.copy2(source, destination)


def copy_build(folder: Path) -> Path:
    """Gives the folder in which evcxr is to build the cells."""
    built, cells = HOME / "built", folder / "cells"
    shutil.copytree(built / ".cargo", folder / ".cargo")
    unused = shutil.ignore_patterns("incremental")
    shutil.copytree(built / "target", cells / "target", ignore=unused, copy_function=link_or_copy)
    # kernel_cargo.py makes the lock file from this.
    shutil.copy(built / "Cargo.lock", cells / "versions.lock")
    return cells


def write_script(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def redirect_cargo(folder: Path) -> dict[str, str]:
    """Gives the variables under which evcxr runs kernel_cargo.py. It has no setting for that."""
    # Its rust-analyzer runs $CARGO_HOME/bin/cargo.
    cargo_home = os.environ.get("CARGO_HOME") or str(Path.home() / ".cargo")
    cargo = folder / "cargo-home" / "bin" / "cargo"
    command = shlex.join([sys.executable, "-IS", str(SUPPORT / "kernel_cargo.py"), cargo_home])
    write_script(cargo, f'exec {command} "$@"')
    # The rest of it asks rustup where cargo is.
    rustup, real = folder / "path" / "rustup", shlex.quote(shutil.which("rustup") or "false")
    write_script(rustup, f'[ "$*" = "which cargo" ] || exec {real} "$@"\necho {shlex.quote(str(cargo))}')
    return {"CARGO_HOME": str(cargo.parents[1]), "PATH": f"{rustup.parent}{os.pathsep}{os.environ['PATH']}"}


def main() -> int:
    # By default this signal would leave the folder behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="polykern-kernel-") as name:
        folder = Path(name)
        folders = {"EVCXR_TMPDIR": str(copy_build(folder)), "EVCXR_CONFIG_DIR": str(SUPPORT)}
        environment = os.environ | folders | redirect_cargo(folder)
        return subprocess.call([HOME / "bin" / "evcxr_jupyter", *sys.argv[1:]], env=environment)


if __name__ == "__main__":
    sys.exit(main())
