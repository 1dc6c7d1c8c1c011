import sys
import time

import numpy as np
import pytest

import polykern as pk

POINTS = np.random.default_rng(0).random((200, 3))
SQUARE = [[2, 2], [12, 2], [12, 9], [2, 9]]
BOXES = [[0, 0, 10, 10], [50, 50, 52, 52]]
ANCHORS = [[0, 0, 10, 11], [0, 0, 10, 22], [40, 40, 60, 60]]

CAR = [0.5, 0.5, 0.5, 2, 1, 1, 0.3]

PICTURES = {
    "200 points": lambda **style: pk.plot.points(POINTS, POINTS[:, 0], [CAR], **style),
    "20 samples of 200 points": lambda **style: pk.plot.samples(POINTS, pk.fps(POINTS, 20), **style),
    "200 pairs": lambda **style: pk.plot.matching(POINTS, POINTS + 1, pk.emd(POINTS, POINTS + 1), **style),
    "add up to 70": lambda **style: pk.plot.mask(pk.rasterize(SQUARE, 12, 16, mode="hard_mask"), SQUARE, **style),
    "No anchor matches box 1": lambda **style: pk.plot.boxes(BOXES, ANCHORS, [0, -2, -1], high=0.5, **style),
    "2 voxels": lambda **style: pk.plot.voxels([[0, 1, 2, 3], [0, 1, 2, 4]], **style),
}


@pytest.mark.parametrize("summary", PICTURES)
def test_a_picture_shows_itself(summary, tmp_path):
    picture = PICTURES[summary](size=(320, 200))
    assert summary in repr(picture)
    png = picture._repr_png_()
    assert np.frombuffer(png[16:24], ">u4").tolist() == [320, 200]
    picture.save(tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes() == png
    assert PICTURES[summary](size=(320, 200), theme="dark").png() != png


def test_a_batch_a_list_and_a_dictionary_draw_the_same_grid():
    batch, boxes = np.stack([POINTS, POINTS / 2]), np.array([[CAR], [[0] * 7]])
    grid = pk.plot.points(batch, batch[..., 0], boxes).png()
    assert pk.plot.points(batch.tolist(), list(batch[..., :1]), [[CAR], []]).png() == grid
    named = {"item 0": batch[0], "item 1": batch[1]}
    assert pk.plot.points(named, {"item 1": batch[1, :, 0], "item 0": batch[0, :, 0]}, {"boxes": boxes}).png() == grid
    assert pk.plot.points(batch, batch[..., 0], [CAR]).png() != grid
    assert pk.plot.points(batch[:1], batch[:1], boxes[:1]).png() == pk.plot.points(POINTS, POINTS, [CAR]).png()
    assert repr(pk.plot.points([POINTS, POINTS[:5, :2], []])) == "Scene(3 clouds, 205 points)"


def test_colours_go_to_1_or_to_255():
    red = pk.plot.points(POINTS, [[1, 0, 0]] * 200).png()
    assert pk.plot.points(POINTS, np.full((200, 3), [255, 0, 0], np.uint8)).png() == red
    assert pk.plot.points(POINTS, [[0, 1, 0]] * 200).png() != red


def test_only_a_scene_in_space_adds_html_to_a_notebook_and_its_size_is_bounded():
    assert pk.plot.mask([[0, 1]])._repr_html_() is None
    assert pk.plot.points(POINTS, max_points=0)._repr_html_() is None
    cloud = np.random.default_rng(0).random((200_000, 3))
    picture = pk.plot.points(cloud, cloud[:, 0], size=(200, 200))
    assert 200_000 < len(picture._repr_html_()) < 700_000


def test_results_summarise_themselves():
    line = np.array([[0.0], [1], [7], [3]])
    voxels = pk.sparse.voxelize(line, 2)
    assert repr(pk.knn(line, [[2.5]], 5)) == "Neighbors(indices [1, 5] with 1 missing, distances from 0.5 to 4.5)"
    assert repr(pk.knn(line, line[:0], 2)) == "Neighbors(indices [0, 2])"
    assert repr(pk.emd([[0.0]], [[2.0]], tolerance=0)) == "Matching(cost 2, lower bound 2, converged)"
    assert repr(voxels).startswith("Voxels(3 in 1 x (32,)")
    assert "3 sites in (4,) -> 2 sites in (2,)" in repr(pk.sparse.rulebook(voxels.coords, (4,), 2, stride=2))


@pytest.mark.needs("torch", "2.4")
def test_results_without_values_still_print():
    torch = pytest.importorskip("torch")
    with torch._subclasses.FakeTensorMode():
        points = torch.empty(4, 3)
        assert "FakeTensor" in repr(pk.knn(points, points, 2))
        assert "FakeTensor" in repr(pk.emd(points, points))


def test_tensors_and_a_batch_of_one_draw_the_same():
    torch = pytest.importorskip("torch")
    plain = pk.plot.samples(POINTS, [3, 1, -1], size=(200, 200), view=(10, 20))
    batch = torch.tensor(POINTS[None], requires_grad=True)
    assert pk.plot.samples(batch, torch.tensor([[3, 1]]), size=(200, 200), view=[10, 20]).png() == plain.png()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pk.plot.samples(np.zeros((2, 5, 3)), [0]), ValueError, r"points\[0\]"),
        (lambda: pk.plot.samples(np.zeros((5, 7)), [0]), ValueError, "2 or 3 columns"),
        (lambda: pk.plot.samples(POINTS * np.nan, [0]), ValueError, "NaN in row 0"),
        (lambda: pk.plot.samples(POINTS, [200]), ValueError, r"indices\[0\] is 200"),
        (lambda: pk.plot.samples(POINTS, [0.5]), TypeError, "integers"),
        (lambda: pk.plot.samples(POINTS, [0], size=(10**6, 10**6)), ValueError, "size"),
        (lambda: pk.plot.samples(POINTS, [0], colour="red"), TypeError, "colour"),
        (lambda: pk.plot.points(POINTS, [1, 2]), ValueError, r"color has shape \(2,\); give \(200,\)"),
        (lambda: pk.plot.points(POINTS, "red"), TypeError, "color is a str"),
        (lambda: pk.plot.points(POINTS, -POINTS), ValueError, "from 0 to 1, or to 255"),
        (lambda: pk.plot.points([POINTS, POINTS * np.nan]), ValueError, r"item 1\) has NaN in row 0"),
        (lambda: pk.plot.points([POINTS] * 2, [POINTS[:, 0], POINTS]), ValueError, r"color\[1\] has shape"),
        (lambda: pk.plot.points([POINTS] * 2, boxes=[[CAR]] * 3), ValueError, "one for each cloud"),
        (lambda: pk.plot.points(POINTS, boxes=BOXES), ValueError, "give 7 columns"),
        (lambda: pk.plot.points(np.zeros((0, 5, 3))), ValueError, "no clouds"),
        (lambda: pk.plot.points(POINTS, max_points=-1), ValueError, "max_points is -1"),
        (lambda: pk.plot.matching(POINTS, POINTS, [0]), ValueError, "one for each point"),
        (lambda: pk.plot.voxels([[0, 1, 1, 1], [1, 1, 1, 1]]), ValueError, "batch items 0 and 1"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a shell, and a system that may have no display")
def test_show_hands_the_scene_over_and_does_not_wait(tmp_path, monkeypatch):
    picture = pk.plot.samples(POINTS, [0])
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "WAYLAND_SOCKET"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(RuntimeError, match="no display"):
        picture.show()

    # This stands in for the interpreter: it waits for a sign, and then has the viewer draw to a file.
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\ncd "{tmp_path}"\ntimeout 20 sh -c "until [ -e go ]; do sleep 0.05; done" || exit\n'
        f'exec "{sys.executable}" "$@" --size 800x500 --screenshot shown.png\n'
    )
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setenv("DISPLAY", "unused")
    picture.show()
    (tmp_path / "go").touch()
    deadline = time.monotonic() + 60
    while not (tmp_path / "shown.png").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (tmp_path / "shown.png").read_bytes().startswith(b"\x89PNG")
