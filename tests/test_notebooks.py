"""The notebooks can be read as they are committed. `scripts/notebooks --check` runs them."""

import json
import re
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
