"""Starts evcxr for Jupyter, in a copy of the folder in which `scripts/notebooks` has built polykern.

Kernels cannot share that folder: they all name their crate alike, and would load each other's cells.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

HOME = Path(__file__).resolve().parents[2] / "target" / "notebooks"


def link_or_copy(source: str, destination: str) -> None:
    """Libraries are large, and a build replaces them rather than writing into them."""
    if source.endswith((".rlib", ".rmeta")):
        os.symlink(source, destination)
    else:
        shutil.copy2(source, destination)


def main() -> int:
    # By default this signal would leave the folder behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="polykern-kernel-") as folder:
        built, cells = HOME / "built", Path(folder, "cells")
        shutil.copytree(built / ".cargo", Path(folder, ".cargo"))
        unused = shutil.ignore_patterns("incremental")
        shutil.copytree(built / "target", cells / "target", ignore=unused, copy_function=link_or_copy)
        # evcxr's start would empty a lock file, so init.evcxr puts it in place afterwards.
        shutil.copy(built / "Cargo.lock", cells / "versions.lock")
        environment = os.environ | {"EVCXR_TMPDIR": str(cells), "EVCXR_CONFIG_DIR": str(Path(__file__).parent)}
        return subprocess.call([HOME / "bin" / "evcxr_jupyter", *sys.argv[1:]], env=environment)


if __name__ == "__main__":
    sys.exit(main())
