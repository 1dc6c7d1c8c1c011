"""The wheel, the source distribution and a git URL each install into an empty environment, and work there."""

import os
import sys
import venv
from pathlib import Path

import pytest

HERE = Path(__file__).parent
# Optimising takes ten minutes a build, and does not change what is packaged.
QUICK = {"MATURIN_PEP517_ARGS": "--profile=dev"}


@pytest.fixture
def install_and_use(run, tmp_path):
    def install_and_use(package):
        venv.create(tmp_path / "empty", with_pip=True)
        programs = tmp_path / "empty" / ("Scripts" if os.name == "nt" else "bin")
        alone = {"cwd": tmp_path, "PYTHONPATH": "", "VIRTUAL_ENV": ""}
        run(programs / "python", "-m", "pip", "install", "--no-cache-dir", package, **alone, **QUICK)
        installed = run(programs / "python", "-m", "pip", "freeze", **alone)
        assert [line.split()[0].split("==")[0] for line in installed.splitlines()] == ["numpy", "polykern"]
        run(programs / "python", "-I", HERE / "first_use.py", **alone)
        assert "instruction" in run(programs / "polykern", "info", "--json", **alone)

    return install_and_use


def test_the_wheel(install_and_use):
    if not os.environ.get("POLYKERN_WHEEL"):
        pytest.skip("POLYKERN_WHEEL names no release wheel")
    wheel = Path(os.environ["POLYKERN_WHEEL"]).resolve()
    assert "-abi3-" in wheel.name
    assert wheel.stat().st_size < 25e6
    install_and_use(wheel)


def test_the_source_distribution(install_and_use, run, repository, tmp_path):
    run(sys.executable, "-m", "maturin", "sdist", "--out", tmp_path / "dist", cwd=repository)
    (archive,) = (tmp_path / "dist").iterdir()
    install_and_use(archive)


def test_a_git_url(install_and_use, repository):
    install_and_use(f"git+{repository.as_uri()}")
