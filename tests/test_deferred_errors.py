"""Bad input on a GPU whose result has no place for a NaN raises at a later call on the same stream."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import polykern as pk
from polykern.compat import pointnet2, torch_cluster

pytestmark = pytest.mark.gpu

BANDS = {"low": 0.3, "high": 0.7}


def good_call():
    torch.cuda.current_stream().synchronize()
    return pk.gather(torch.ones(1, 1, device="cuda"), torch.zeros(1, dtype=torch.int64, device="cuda")).item()


def bad_index():
    return pk.gather(torch.ones(3, 1, device="cuda"), torch.full((1,), 7, device="cuda"))


def clouds():
    """The second holds a NaN."""
    points = torch.rand(2, 100, 3, generator=torch.Generator().manual_seed(0))
    points[1, 40, 1] = torch.nan
    return points.cuda()


def scenes():
    """The second holds a box that is flipped by a thousandth of a pixel."""
    return torch.tensor([[[0, 0, 9, 9]], [[5.001, 0, 5, 9]]], device="cuda"), torch.tensor([[0.0, 0, 9, 8]]).cuda()


def sample_and_group(points):
    return pointnet2.gather_operation(points.mT.contiguous(), pointnet2.furthest_point_sample(points, 8))


CASES = {
    "fps": lambda: pk.fps(clouds(), 8),
    "fps, then grouping": lambda: sample_and_group(clouds()),
    "ball_query": lambda: pk.ball_query(clouds(), clouds()[:, :4], 0.3, 4),
    "match": lambda: pk.match(clouds(), **BANDS),
    "match_boxes": lambda: pk.match_boxes(*scenes(), **BANDS),
    "match_atss": lambda: pk.match_atss(*scenes(), [1]),
    "box_iou": lambda: pk.box_iou(scenes()[0][:, 0], scenes()[1]),
    "nms": lambda: pk.nms(scenes()[0], torch.ones(2, 1, device="cuda"), 0.5),
    "points_in_boxes": lambda: pk.points_in_boxes(clouds()[1, 39:], torch.ones(1, 7, device="cuda")),
    "assign": lambda: pk.assign(clouds()),
    "assign, with no solution": lambda: pk.assign(torch.tensor([[[1.0]], [[torch.inf]]], device="cuda")),
    "coco_masks": lambda: pk.coco_masks(clouds().flatten(0, 1)[:, :2], 4, 4, ring_offsets=[0, 100, 200]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_error_names_the_operation_and_the_item(name):
    with pytest.raises(ValueError, match=rf"an earlier {name.split(',')[0]} on cuda:0 .*\b1\b"):
        CASES[name](), good_call()
    assert good_call() == 1


@pytest.mark.parametrize("name", ["fps", "ball_query", "match", "match_boxes", "match_atss", "nms", "assign"])
def test_a_call_that_can_report_an_error_does_not_wait(name):
    points, (boxes, anchors) = clouds()[:1], scenes()
    call = {
        "fps": lambda: pk.fps(points, 8),
        "ball_query": lambda: pk.ball_query(points, points, 0.3, 4),
        "match": lambda: pk.match(points, **BANDS),
        "match_boxes": lambda: pk.match_boxes(boxes[:1], anchors, **BANDS),
        "match_atss": lambda: pk.match_atss(boxes[:1], anchors, [1]),
        "nms": lambda: pk.nms(boxes[:1], anchors[:, :1], 0.5, lengths=[1]),
        "assign": lambda: pk.assign(points, column_lengths=[2]),
    }[name]
    call()
    torch.cuda._sleep(2_000_000_000)
    call()
    assert not torch.cuda.current_stream().query()
    assert good_call() == 1


@pytest.mark.parametrize("graph", [lambda x: torch_cluster.knn_graph(x, 4), lambda x: torch_cluster.radius_graph(x, 1)])
def test_a_graph_of_bad_points_is_an_error(graph):
    with pytest.raises(ValueError, match="NaN"):
        graph(clouds()[1]), good_call()
    assert good_call() == 1


def test_a_result_that_can_carry_nan_raises_nothing():
    points = clouds()
    for result in (pk.chamfer(points, points), pk.emd(points, points).cost, pk.knn(points, points, 1).distances):
        assert result.isnan().view(2, -1).any(1).tolist() == [False, True]
    assert good_call() == 1


def test_only_the_stream_that_caused_an_error_gets_it():
    def on(stream, call):
        with torch.cuda.stream(stream):
            return call()

    guilty, innocent = torch.cuda.Stream(), torch.cuda.Stream()
    on(guilty, bad_index)
    torch.cuda.synchronize()
    assert ThreadPoolExecutor(1).submit(on, innocent, good_call).result() == good_call() == 1
    with pytest.raises(IndexError, match=r"gather .* index 7 is out of range for 3 rows"):
        on(guilty, good_call)


def test_a_replayed_graph_reports_too():
    rows, indices = torch.ones(3, 1, device="cuda"), torch.zeros(1, dtype=torch.int64, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        pk.gather(rows, indices)
    indices.fill_(7)
    graph.replay()
    with pytest.raises(IndexError, match="index 7"):
        good_call()


@pytest.mark.parametrize(("index", "status"), [(2, 0), (7, 1)])
def test_an_error_in_the_last_call_is_reported_at_exit(index, status):
    code = f"import torch, polykern as pk; pk.gather(torch.ones(3, 1).cuda(), torch.tensor([{index}]).cuda()); print(0)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout, "index 7 is out of range" in done.stderr) == (status, "0\n", status == 1)
