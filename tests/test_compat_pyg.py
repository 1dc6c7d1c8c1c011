"""The real PyG on the stand-ins for torch_cluster (release 2.7) and pyg_lib (release 2.8)."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

# scripts/check puts it there.
OLDER = Path(sys.prefix, "pyg-2.7")

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("torch_geometric") or any(map(importlib.util.find_spec, ["pyg_lib", "torch_cluster"])),
    reason="needs PyG without its compiled extensions",
)


def run_python(*arguments, first_on_path):
    path = os.pathsep.join(filter(None, [*map(str, first_on_path), os.environ.get("PYTHONPATH")]))
    subprocess.run([sys.executable, *arguments], env=os.environ | {"PYTHONPATH": path}, check=True)


@pytest.mark.parametrize("release", ["2.7", "2.8"])
def test_pyg_runs_after_one_added_line(device, release):
    if release == "2.7" and not OLDER.is_dir():
        pytest.skip(f"needs PyG 2.7 in {OLDER}")
    program = Path(__file__).with_name("pyg_program.py")
    run_python(program, release, device, first_on_path=[OLDER] if release == "2.7" else [])


WITH_TORCH_SPARSE = """
import polykern as pk

pk.compat.install()
from torch_geometric import typing

assert typing.WITH_TORCH_SPARSE and typing.WITH_KNN and not typing.WITH_PYG_LIB
"""


def test_pyg_keeps_the_samplers_of_torch_sparse(tmp_path):
    (tmp_path / "torch_sparse.py").write_text("class SparseStorage: pass\nclass SparseTensor: pass\n")
    run_python("-c", WITH_TORCH_SPARSE, first_on_path=[tmp_path])
