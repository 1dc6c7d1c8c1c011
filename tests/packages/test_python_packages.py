"""The wheel, the source distribution and a git URL each install into an empty environment, and work there."""

import os
import shutil
import sys
import venv
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def quick_build(target, members, tmp_path):
    """The variables for a build that reuses the dependencies of `scripts/check`, and compiles polykern afresh.

    Optimising polykern takes minutes, and does not change what is packaged.
    """
    if (target / "checked").is_dir():
        own = shutil.ignore_patterns("incremental", "*polykern*")
        shutil.copytree(target / "checked", tmp_path / "target/checked", ignore=own)
    unoptimised = [f"--config=profile.checked.package.{member['name']}.opt-level=0" for member in members]
    yield {
        "CARGO_TARGET_DIR": str(tmp_path / "target"),
        "CARGO_INCREMENTAL": "0",
        "MATURIN_PEP517_ARGS": " ".join(["--profile=checked", *unoptimised]),
    }
    shutil.rmtree(tmp_path / "target", ignore_errors=True)


@pytest.fixture
def install_and_use(run, tmp_path):
    def install_and_use(package, **variables):
        venv.create(tmp_path / "empty", with_pip=True)
        programs = tmp_path / "empty" / ("Scripts" if os.name == "nt" else "bin")
        alone = {"cwd": tmp_path, "PYTHONPATH": "", "VIRTUAL_ENV": ""}
        run(programs / "python", "-m", "pip", "install", "--no-cache-dir", package, **alone, **variables)
        installed = run(programs / "python", "-m", "pip", "freeze", **alone)
        names = {line.split()[0].split("==")[0] for line in installed.splitlines()}
        assert names - {"colorama"} == {"numpy", "polykern", "tqdm"}  # tqdm needs colorama on Windows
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


def test_the_source_distribution(install_and_use, run, repository, quick_build, tmp_path):
    run(sys.executable, "-m", "maturin", "sdist", "--out", tmp_path / "dist", cwd=repository)
    (archive,) = (tmp_path / "dist").iterdir()
    install_and_use(archive, **quick_build)


def test_a_git_url(install_and_use, repository, quick_build):
    install_and_use(f"git+{repository.as_uri()}", **quick_build)
