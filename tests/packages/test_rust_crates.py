"""The library crates package, and the manual's Rust programs run outside the checkout."""

import re

import pytest

LIBRARIES = ["polykern-gpu", "polykern", "polykern-io", "polykern-viewer"]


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
    for name, text in zip(["on_cpu", "on_gpu"], programs, strict=True):
        (folder / f"src/bin/{name}.rs").write_text(text)
    run("cargo", "build", cwd=folder)
    return folder


def test_the_cpu_program_runs(run, user):
    run("cargo", "run", "--bin=on_cpu", cwd=user)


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
