"""These tests build the packages as users get them, which takes minutes. Run them with `pytest tests/packages`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def target():
    return Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()


@pytest.fixture(scope="session")
def run(target):
    """Runs a command that must succeed, and gives its output. Builds share the checkout's target folder."""

    def run(*command, cwd=None, **variables):
        environment = {"CARGO_PROFILE_DEV_DEBUG": "false", **os.environ, "CARGO_TARGET_DIR": str(target), **variables}
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout

    return run


@pytest.fixture(scope="session")
def members(run):
    """The workspace's crates, as `cargo metadata` describes them."""
    return json.loads(run("cargo", "metadata", "--no-deps", "--format-version=1", cwd=ROOT))["packages"]


@pytest.fixture(scope="session")
def repository(run, tmp_path_factory):
    """A git repository of the working tree, so that changes are tested before they are committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    git = ["git", "-c", "user.name=polykern", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "--message=Snapshot"]):
        run(*git, *step, cwd=folder)
    return folder
