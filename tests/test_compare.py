import csv
import json
import signal

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import polykern as pk

SCORES = pk.Comparison._fields[:6]


def expected(x, y, threshold):
    distances = cdist(x, y)
    from_x, from_y = distances.min(1), distances.min(0)
    precision, recall = (from_x < threshold).mean(), (from_y < threshold).mean()
    chamfer = (from_x.mean() + from_y.mean()) / 2, (from_x**2).mean() + (from_y**2).mean()
    f_score = 2 * precision * recall / (precision + recall)
    return [*chamfer, max(from_x.max(), from_y.max()), precision, recall, f_score, from_x, from_y]


def clouds(*shape, seed=0):
    return np.random.default_rng(seed).random((*shape, 3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_each_layout_agrees_with_scipy(device, dtype):
    x, y = (torch.tensor(clouds(3, rows, seed=rows), dtype=dtype) for rows in (1500, 700))
    sizes = [(1500, 700), (40, 699), (1025, 33)]
    x_lengths, y_lengths = zip(*sizes, strict=True)
    padded = pk.compare(x.to(device), y.to(device), threshold=0.1, x_lengths=x_lengths, y_lengths=y_lengths)
    for item, (n, m) in enumerate(sizes):
        alone = pk.compare(x[item, :n].numpy(), y[item, :m].numpy(), threshold=0.1)
        for found, wanted in zip(alone, expected(x[item, :n], y[item, :m], 0.1), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5)
        assert [score[item].item() for score in padded[:6]] == list(alone[:6])
        assert padded.x_distances[item].tolist() == [*alone.x_distances, *[np.inf] * (1500 - n)]

    x, y = (torch.cat([a[i, :n] for i, n in enumerate(lengths)]) for a, lengths in ((x, x_lengths), (y, y_lengths)))
    offsets = {"x_offsets": np.cumsum([0, *x_lengths]).tolist(), "y_offsets": np.cumsum([0, *y_lengths]).tolist()}
    packed = pk.compare(x.to(device), y.to(device), threshold=0.1, **offsets)
    assert all(map(torch.equal, packed[:6], padded[:6]))


def test_the_threshold_is_strict_and_an_empty_cloud_scores_worst(device):
    x, y = torch.zeros(2, 1, 3, device=device), torch.tensor([[[0.5, 0, 0]]] * 2, device=device)
    scores = pk.compare(x, y, threshold=0.5, x_lengths=[1, 0])
    assert [score.tolist() for score in scores[:6]] == [[0.5, np.inf]] * 3 + [[0, 0]] * 3
    assert pk.compare(x, y, threshold=0.5001).f_score.tolist() == [1, 1]
    assert pk.compare(x, x, threshold=1e-300).f_score.tolist() == [1, 1]
    with pytest.raises(ValueError, match="threshold is 0"):
        pk.compare(x, y, threshold=0)


@pytest.mark.gpu
def test_a_bad_point_on_a_gpu_spoils_every_score_of_its_pair_only():
    x = torch.rand(2, 3000, 3, device="cuda")
    y = x.clone()
    x[0, 1234, 1] = torch.nan
    assert [score.isnan().tolist() for score in pk.compare(x, y)[:6]] == [[True, False]] * 6


def test_a_result_prints_its_scores():
    assert repr(pk.compare([[0.0]], [[0.0], [4.0]])).startswith("Comparison(chamfer_l1 1, chamfer_l2 8, hausdorff 4")
    assert repr(pk.compare(clouds(2, 5), clouds(2, 5))).startswith("Comparison(2 pairs, mean chamfer_l1 0,")


def test_two_batches_in_files_score_as_their_arrays_do(tmp_path, device):
    x, y = clouds(9, 60).astype(np.float32), clouds(9, 60, seed=1).astype(np.float32)
    np.savez_compressed(tmp_path / "run.npz", predicted=x, target=y)
    paths = f"{tmp_path}/run.npz:predicted", f"{tmp_path}/run.npz:target"
    found = pk.compare_files(*paths, threshold=0.2, tolerance=0, device=device, output=tmp_path / "out.json")
    assert found.names == list("012345678")
    for name, scores in zip(SCORES, pk.compare(x, y, threshold=0.2), strict=False):
        assert getattr(found, name).tolist() == scores.tolist()
    optima = [(costs := cdist(a, b))[linear_sum_assignment(costs)].mean() for a, b in zip(x, y, strict=True)]
    np.testing.assert_allclose(found.emd, optima, rtol=1e-5)
    saved = json.loads((tmp_path / "out.json").read_text())
    assert [pair["emd"] for pair in saved["pairs"]] == found.emd.tolist()
    assert saved["median"]["hausdorff"] == np.median(found.hausdorff)
    assert pk.compare(*paths, threshold=0.2).recall.tolist() == found.recall.tolist()


def test_a_bad_file_is_reported_and_names_stay_text(tmp_path):
    names = ["007", '=HYPERLINK("x"), b', "bad", "é"]
    for folder, extension, height in (("x", "ply", 0), ("y", "npy", 2)):
        (tmp_path / folder).mkdir()
        for name in names:
            pk.write_points(tmp_path / folder / f"{name}.{extension}", [[0, 0, height]])
    (tmp_path / "x/bad.ply").write_text("ply\n")
    (tmp_path / "y/alone.xyz").write_text("1 2 3\n")
    with pytest.warns(UserWarning, match="no partner|cut off") as warned:
        found = pk.compare_files(tmp_path / "x", tmp_path / "y", output=tmp_path / "out.csv")
    assert len(warned) == 2
    assert (found.chamfer_l1.tolist(), list(found.failures)) == ([2, 2, 2], ["bad.ply"])
    assert found.unpaired == [str(tmp_path / "y/alone.xyz")]
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8").splitlines()))
    assert [row["name"] for row in rows] == ["007.ply", '\'=HYPERLINK("x"), b.ply', "bad.ply", "é.ply"]
    assert [(row["emd"], "cut off" in row["error"]) for row in rows[1:3]] == [("2.0", False), ("NaN", True)]


def test_a_mesh_is_sampled_over_its_surface(tmp_path):
    (tmp_path / "square.obj").write_text("v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\nf 1 2 3 4\n")
    (tmp_path / "centre.xyz").write_text("0 0 0\n")

    def recall(**options):
        paths = tmp_path / "centre.xyz", tmp_path / "square.obj"
        return pk.compare_files(*paths, threshold=1, emd=False, **options).recall[0]

    assert recall() == pytest.approx(np.pi / 4, abs=0.015)
    assert recall() == recall(seed=0) != recall(seed=1)
    assert recall(samples=0) == 0


@pytest.mark.parametrize(
    ("other", "options", "error", "message"),
    [
        ("missing.ply", {}, FileNotFoundError, "missing.ply"),
        ("empty.ply", {}, ValueError, "no points"),
        (np.zeros((1, 3)), {}, TypeError, "not a path"),
        ("a.csv", {"threshold": -1}, ValueError, "^threshold is -1"),
        ("a.csv", {"tolerance": np.nan}, ValueError, "^tolerance"),
        ("a.csv", {"samples": 10**12}, ValueError, "samples"),
        ("a.csv", {"seed": -1}, ValueError, "seed"),
        ("a.csv", {"device": "tpu"}, ValueError, "cuda:N"),
        ("a.csv", {"output": "a.csv"}, ValueError, "also an input"),
        ("a.csv", {"output": "a.ply"}, ValueError, r"\.csv or \.json"),
    ],
)
def test_a_wrong_call_names_its_cause(tmp_path, monkeypatch, other, options, error, message):
    monkeypatch.chdir(tmp_path)
    pk.write_points("a.csv", clouds(3))
    pk.write_points("empty.ply", clouds(0))
    with pytest.raises(error, match=message):
        pk.compare_files("a.csv", other, **options)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_stops_a_comparison_and_writes_nothing(tmp_path):
    np.savez(tmp_path / "a.npz", x=clouds(8, 30_000), y=clouds(8, 30_000, seed=1) ** 3)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            pk.compare_files(
                *(f"{tmp_path}/a.npz:{n}" for n in "xy"), tolerance=0, device="cpu", output=tmp_path / "a.csv"
            )
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert not (tmp_path / "a.csv").exists()
