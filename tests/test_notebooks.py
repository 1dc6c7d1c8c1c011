"""The notebooks can be read as they are committed. `scripts/notebooks --check` runs them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def test_the_manual_lists_every_notebook():
    listed = set(re.findall(r"[\w-]+\.ipynb", (ROOT / "docs/notebooks.md").read_text(encoding="utf-8")))
    assert listed
    assert listed == {path.name for path in NOTEBOOKS}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_has_small_clean_outputs(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    outputs = [output for cell in code for output in cell["outputs"]]
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1)), "run scripts/notebooks --update"
    assert path.stat().st_size < 400_000
    assert any("image/png" in output.get("data", {}) for output in outputs)
    for output in outputs:
        assert output["output_type"] != "error"
        assert output.get("name") != "stderr"
        text = "".join(output.get("text") or output["data"].get("text/plain", ""))
        assert len(text) < 1000
        assert not re.search(r"/\w+/", text), "a path of the machine that ran it"

    prose = "".join(line for cell in cells if cell["cell_type"] == "markdown" for line in cell["source"])
    assert [link for link in re.findall(r"\]\(([\w./-]+)\)", prose) if not (path.parent / link).exists()] == []


@pytest.mark.parametrize(
    "path", [path for path in NOTEBOOKS if path.name.startswith("rust")], ids=lambda path: path.stem
)
def test_a_rust_cell_neither_branches_on_the_device_nor_casts_a_rank(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    code = "".join(line for cell in cells if cell["cell_type"] == "code" for line in cell["source"])
    assert "Device::auto()" in code
    assert re.findall(r"cuda::|Device::C|to_host|into_dyn|into_dimensionality|\[\[\]\]", code) == []


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")
def test_type_inference_reads_only_the_crates_that_a_cell_can_name(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/lib.rs").touch()
    shutil.copy(ROOT / "Cargo.lock", tmp_path)
    support = ROOT / "notebooks/support"
    (tmp_path / "Cargo.toml").write_text(
        f"package = {{ name = 'cell', edition = '2024' }}\n"
        f"dependencies = {{ polykern-notebooks.path = '{support}', rayon = '1' }}\n"
    )
    cargo_home = os.environ.get("CARGO_HOME", Path.home() / ".cargo")
    command = [sys.executable, support / "kernel_cargo.py", cargo_home, "metadata", "--format-version=1"]
    names = {package["name"] for package in json.loads(subprocess.check_output(command, cwd=tmp_path))["packages"]}
    assert names >= {"polykern", "polykern-viewer", "ndarray", "rand"}
    assert names >= {"rayon", "rayon-core"}, "the user's own dependency stays whole"
    assert not names & {"egui", "cudarc", "syn", "zerocopy"}
