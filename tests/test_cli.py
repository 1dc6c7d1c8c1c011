"""The command as the wheel installs it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import polykern as pk


@pytest.fixture
def run(tmp_path):
    def run(*arguments, status=0):
        environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
        command = [sys.executable, "-m", "polykern", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")
        assert done.returncode == status, done.stderr
        return done.stderr if status else json.loads(done.stdout) if "--json" in arguments else done.stdout

    return run


@pytest.fixture
def points(tmp_path):
    points = np.random.default_rng(0).random((300, 3)) + np.array([5_400_000, 600_000, 0])
    pk.write_points(tmp_path / "in.ply", points, {"red": np.arange(300).astype(np.uint8)})
    return points


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return "--device", request.param


def test_fps_picks_what_the_library_picks_and_keeps_attributes(run, points, tmp_path, backend):
    result = run("fps", "in.ply", "-k", "20", "--start", "7", "-o", "out.csv", "--json", *backend)
    indices, radii = pk.fps(points, 21, start=7, return_radii=True)
    assert result["indices"] == indices[:20].tolist()
    assert result["coverage_radius"] == pytest.approx(radii[20])
    assert result["device"].startswith(backend[1])
    samples, attributes = pk.read_points(tmp_path / "out.csv", return_attributes=True)
    assert np.array_equal(samples, points[indices[:20]])
    assert np.array_equal(attributes["red"], indices[:20] % 256)


def test_emd_measures_a_shift_of_millimetres(run, points, tmp_path, backend):
    np.save(tmp_path / "moved.npy", points[:99:-1] + np.array([0.003, 0, 0.004]))
    result = run("emd", "in.ply", "moved.npy", "--tolerance", "0", "-o", "pairs.ply", "--json", *backend)
    assert result["cost"] == pytest.approx(0.005, rel=1e-5)
    assert (result["points"], result["pairs"], result["converged"]) == ([300, 200], 200, True)
    assert result["notes"] == [
        "100 of the 300 points of in.ply have no partner, and add nothing to the cost; "
        "add --transport to count every point"
    ]
    partners = pk.read_points(tmp_path / "pairs.ply", return_attributes=True)[1]["partner"]
    assert partners.tolist() == [-1] * 100 + list(range(199, -1, -1))


def test_emd_tells_of_points_that_it_leaves_out_and_transport_counts_them(run, tmp_path, backend):
    (tmp_path / "one.xyz").write_text("0 0 0\n")
    (tmp_path / "two.xyz").write_text("0 0 0\n0 0 10\n")
    assert "left out 1 of the points; --transport counts them cost 0 " in " ".join(
        run("emd", "one.xyz", "two.xyz", *backend).split()
    )
    result = run("emd", "one.xyz", "two.xyz", "--transport", "-o", "plan.csv", "--json", *backend)
    assert (result["cost"], result["pairs"], result["left_out"], result["notes"]) == (5, 2, 0, [])
    moves = pk.read_points(tmp_path / "plan.csv", return_attributes=True)[1]
    assert [moves[name].tolist() for name in ("partner", "mass", "distance")] == [[0, 1], [0.5, 0.5], [0, 10]]
    assert run("compare", "one.xyz", "two.xyz", "--json", *backend)["mean"]["emd"] == 5


@pytest.mark.parametrize("extension", ["pcd", "bin"])
def test_fps_writes_the_format_that_it_read(run, tmp_path, extension):
    points = np.random.default_rng(0).random((50, 3), dtype=np.float32)
    pk.write_points(tmp_path / f"in.{extension}", points, {"intensity": points[:, 0] / 2})
    indices = run("fps", f"in.{extension}", "--columns", "4", "-k", "9", "-o", f"out.{extension}", "--json")["indices"]
    samples, attributes = pk.read_points(tmp_path / f"out.{extension}", columns=4, return_attributes=True)
    assert np.array_equal(samples, points[indices])
    assert np.array_equal(attributes["intensity"], points[indices, 0] / 2)


def test_compare_lists_the_worst_pairs_and_goes_on_after_a_bad_file(run, points, tmp_path, backend):
    (tmp_path / "run").mkdir()
    for name, shift in {"a": 0.002, "b": 0.005, "c": 0.001}.items():
        np.save(tmp_path / f"run/{name}.npy", points + np.array([0, 0, shift]))
    summary = " ".join(run("compare", "run", "in.ply", "--threshold", "0.003", *backend).split())
    assert "chamfer_l1 0.002667 0.002 0.005 b.npy" in summary
    assert "f_score 0.6667 1 0 b.npy" in summary
    assert "worst chamfer_l1 0.005 b.npy 0.002 a.npy 0.001 c.npy" in summary

    (tmp_path / "run/a.npy").write_bytes(b"")
    errors = run("compare", "run", "in.ply", "-o", "out.json", *backend, status=1)
    assert "a.npy: the file is empty" in errors
    assert "1 of the 3 pairs" in errors
    assert json.loads((tmp_path / "out.json").read_text())["mean"]["emd"] == pytest.approx(0.003)


def test_a_batch_is_described_and_an_item_of_it_is_an_input(run, tmp_path):
    np.save(tmp_path / "batch.npy", np.random.default_rng(0).random((4, 30, 3)))
    assert run("info", "batch.npy", "--json")["points"] == [30] * 4
    assert run("fps", "batch.npy:2", "-k", "3", "--json")["points"] == 30
    assert "batch.npy:0" in run("fps", "batch.npy", "-k", "3", status=1)
    assert "also an input" in run("fps", "batch.npy:2", "-k", "3", "-o", "batch.npy", status=1)


def test_info_describes_the_installation_or_a_file(run, points):
    assert run("info", "--json")["version"] == pk.__version__
    facts = run("info", "in.ply", "--json")
    assert (facts["points"], facts["attributes"], facts["least"]) == (300, ["red"], points.min(0).tolist())
    assert "points           300\n" in run("info", "in.ply")


@pytest.mark.usefixtures("points")
@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("fps in.ply -k 301 -o old.ply", 1, "has 300 points"),
        ("fps in.ply -k 0 -o old.ply", 2, "-k"),
        ("fps missing.ply -k 3 -o old.ply", 1, "cannot read missing.ply"),
        ("fps in.ply -k 3 -o ./in.ply", 1, "also an input"),
        ("fps in.ply -k 3 -o out.las", 1, ".ply, .npy or .csv"),
        ("fps in.ply -k 3 -o nowhere/out.ply", 1, "cannot write"),
        ("fps in.ply -k 3 --device tpu", 2, "cuda:N"),
        ("emd in.ply in.ply --tolerance -1 -o old.ply", 1, "tolerance"),
        ("view --view meshes", 2, "samples, matching"),
        ("view old.ply --screenshot out.png", 1, "not a line of a PLY header"),
    ],
)
def test_a_failure_names_its_cause_and_writes_nothing(run, tmp_path, arguments, status, message):
    (tmp_path / "old.ply").write_text("old")
    assert message in run(*arguments.split(), status=status)
    assert (tmp_path / "old.ply").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.ply", "old.ply"]


@pytest.mark.usefixtures("points")
def test_a_missing_gpu_is_an_error_and_not_a_fallback(run):
    assert run("fps", "in.ply", "-k", "3", "--device", "cuda:99", status=1).startswith("error: ")
    assert run("info", "--device", "cuda:99", "--json")["version"] == pk.__version__


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_view_without_a_display_points_to_screenshot(run):
    message = run("view", status=1)
    assert "no display" in message
    assert "--screenshot" in message


@pytest.mark.usefixtures("points")
def test_a_screenshot_needs_no_display(run, tmp_path):
    run("view", "in.ply", "--view", "voxels", "--size", "800x500", "--screenshot", "out.png")
    png = (tmp_path / "out.png").read_bytes()
    assert png.startswith(b"\x89PNG")
    assert np.frombuffer(png[16:24], ">u4").tolist() == [800, 500]


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")
@pytest.mark.parametrize("package", ["polykern-cli", "polykern-py"])
def test_the_window_is_a_default_feature_that_a_build_can_leave_out(package):
    def window_crates(*flags):
        command = ["cargo", "tree", "--locked", "--edges=normal", "--prefix=none", f"--package={package}", *flags]
        tree = subprocess.check_output(command, cwd=Path(__file__).parent, encoding="utf-8")
        return {"eframe", "rfd", "wgpu", "winit"} & set(tree.split())

    assert window_crates() == {"eframe", "rfd", "wgpu", "winit"}
    assert not window_crates("--no-default-features")


def test_the_demo_checks_every_family_and_says_what_its_times_cover(run, backend):
    result = run("demo", "--json", *backend)
    for family in ("fps", "emd", "rasterize", "match_boxes", "gather_scatter"):
        assert result[family]["agrees_with_reference"]
        assert result[family]["seconds"] > 0
    assert result["device"].startswith(backend[1])
    assert "copies" in result["times"]
