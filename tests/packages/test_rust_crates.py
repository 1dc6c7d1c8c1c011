"""The library crates package, and the manual's Rust programs run outside the checkout."""

import os
import re
import shutil
from pathlib import Path

import pytest

LIBRARIES = ["polykern-gpu", "polykern", "polykern-io", "polykern-viewer"]


@pytest.fixture
def forget_earlier_packages(run, repository, members):
    """An archive's files have a fixed date, so cargo would take an earlier build of the same version for this one."""
    run("cargo", "clean", *[f"--package={member['name']}" for member in members], cwd=repository)
    # `cargo package` also keeps what it has unpacked from its own nameless registry.
    sources = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "registry/src"
    for member in members:
        for folder in sources.glob(f"-*/{member['name']}-{member['version']}"):
            shutil.rmtree(folder)


@pytest.mark.usefixtures("forget_earlier_packages")
def test_the_library_crates_package(run, repository):
    run("cargo", "package", "--locked", *[f"--package={name}" for name in LIBRARIES], cwd=repository)
    for name in LIBRARIES:
        files = run("cargo", "package", "--list", f"--package={name}", cwd=repository).split()
        assert {"LICENSE-MIT", "LICENSE-APACHE"} <= set(files)


@pytest.fixture(scope="module")
def user(run, repository, tmp_path_factory):
    """A new project that depends on polykern by git URL, with the programs of docs/rust.md."""
    folder = tmp_path_factory.mktemp("rust") / "user"
    run("cargo", "new", "--lib", folder)
    run("cargo", "add", "polykern", "--git", repository.as_uri(), cwd=folder)
    programs = re.findall(r"^```rust\n(.*?)^```", (repository / "docs/rust.md").read_text(), re.MULTILINE | re.DOTALL)
    (folder / "src/bin").mkdir()
    for name, text in zip(["on_any_device", "on_gpu"], programs, strict=True):
        (folder / f"src/bin/{name}.rs").write_text(text)
    run("cargo", "build", cwd=folder)
    return folder


def test_the_first_program_runs_with_or_without_a_gpu(run, user):
    run("cargo", "run", "--bin=on_any_device", cwd=user)
    assert run("cargo", "run", "--bin=on_any_device", cwd=user, CUDA_VISIBLE_DEVICES="").startswith("Running on cpu")


@pytest.mark.gpu
def test_the_gpu_program_runs(run, user):
    run("cargo", "run", "--bin=on_gpu", cwd=user)


def test_the_gpu_program_says_why_it_has_no_gpu(run, user):
    with pytest.raises(AssertionError, match=r"Error: .*(no NVIDIA driver|GPU)"):
        run("cargo", "run", "--quiet", "--bin=on_gpu", cwd=user, CUDA_VISIBLE_DEVICES="")


def test_a_user_builds_no_window_or_python_crate(run, user):
    crates = {line.split()[0] for line in run("cargo", "tree", "--prefix=none", cwd=user).splitlines()}
    assert "ndarray" in crates
    assert not crates & {"egui", "eframe", "wgpu", "winit", "pyo3"}
