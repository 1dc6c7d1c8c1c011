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
    # evcxr's start would empty a lock file, so init.evcxr puts it in place afterwards.
    shutil.copy(built / "Cargo.lock", cells / "versions.lock")
    return cells


def write_settings(folder: Path) -> dict[str, str]:
    """Gives the variables by which evcxr finds the settings."""
    cargo_home = os.environ.get("CARGO_HOME") or str(Path.home() / ".cargo")
    (folder / "init.evcxr").write_text(
        ":linker system\n"
        f":build_env CARGO_HOME={cargo_home}\n"
        '!cp "$EVCXR_TMPDIR/versions.lock" "$EVCXR_TMPDIR/Cargo.lock"\n'
    )
    # rust-analyzer runs $CARGO_HOME/bin/cargo, and has no setting for another.
    cargo = folder / "analysis" / "bin" / "cargo"
    cargo.parent.mkdir(parents=True)
    command = shlex.join([sys.executable, "-IS", str(SUPPORT / "analysis_cargo.py"), cargo_home])
    cargo.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    cargo.chmod(0o755)
    return {"EVCXR_CONFIG_DIR": str(folder), "CARGO_HOME": str(folder / "analysis")}


def main() -> int:
    # By default this signal would leave the folder behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="polykern-kernel-") as name:
        folder = Path(name)
        environment = os.environ | write_settings(folder) | {"EVCXR_TMPDIR": str(copy_build(folder))}
        return subprocess.call([HOME / "bin" / "evcxr_jupyter", *sys.argv[1:]], env=environment)


if __name__ == "__main__":
    sys.exit(main())
