"""The stand-ins for OpenPCDet's box extensions and for the kernel of the KITTI evaluation."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from polykern.compat._extensions import iou3d_nms_cuda, roiaware_pool3d_cuda, rotate_iou


def random_boxes(seed, count):
    values = torch.rand(count, 7, generator=torch.Generator().manual_seed(seed))
    return values * torch.tensor([8, 8, 1, 4, 2, 1, 6]) + torch.tensor([0, 0, 0, 1, 1, 1, -3])


def shared_areas(a, b):
    """By Shapely, which turns a positive angle from +x towards +y."""
    affinity, box = pytest.importorskip("shapely.affinity"), pytest.importorskip("shapely").box
    a, b = (
        [
            affinity.rotate(box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), yaw, use_radians=True)
            for x, y, _, w, h, _, yaw in boxes.tolist()
        ]
        for boxes in (a, b)
    )
    return torch.tensor([[first.intersection(second).area for second in b] for first in a])


def ious(a, b):
    shared = shared_areas(a, b)
    return shared / (a[:, 3:5].prod(1)[:, None] + b[:, 3:5].prod(1) - shared)


def as_corners(boxes):
    return torch.cat([boxes[:, :2] - boxes[:, 3:5] / 2, boxes[:, :2] + boxes[:, 3:5] / 2, -boxes[:, 6:]], 1)


@pytest.mark.parametrize("layout", [torch.clone, as_corners])
def test_overlaps_are_written_into_the_last_argument(device, layout):
    a, b = random_boxes(0, 12), random_boxes(1, 12)
    for names, expected in [
        (["boxes_overlap_bev_gpu"], shared_areas(a, b)),
        (["boxes_iou_bev_gpu", "boxes_iou_bev_cpu"], ious(a, b)),
        (["boxes_aligned_overlap_bev_gpu", "paired_boxes_overlap_bev_gpu"], shared_areas(a, b).diag()[:, None]),
        (["boxes_aligned_iou_bev_cpu"], ious(a, b).diag()[:, None]),
    ]:
        for name in names:
            out = torch.full(expected.shape, -1.0, device=device)
            getattr(iou3d_nms_cuda, name)(layout(a).to(device).requires_grad_(), layout(b).to(device), out)
            assert expected.any()
            torch.testing.assert_close(out.cpu(), expected, atol=1e-5, rtol=0)
    with pytest.raises(ValueError, match=r"has shape \[3\]; give \[12, 12\]"):
        iou3d_nms_cuda.boxes_iou_bev_gpu(a, b, torch.zeros(3))
    with pytest.raises(ValueError, match=r"has shape \[12, 6\]; give rows of 7"):
        iou3d_nms_cuda.boxes_iou_bev_gpu(a[:, :6], b, torch.zeros(12, 12))


@pytest.mark.parametrize("layout", [torch.clone, as_corners])
@pytest.mark.parametrize("name", ["nms_gpu", "nms_normal_gpu"])
def test_nms_takes_sorted_boxes_and_fills_a_cpu_tensor(device, name, layout):
    boxes, expected = random_boxes(2, 40), []
    compared = boxes * torch.tensor([1, 1, 1, 1, 1, 1, name == "nms_gpu"])
    for row, overlaps in enumerate(ious(compared, compared)):
        if not (overlaps[expected] > 0.2).any():
            expected.append(row)
    keep = torch.empty(40, dtype=torch.int64)
    count = getattr(iou3d_nms_cuda, name)(layout(boxes).to(device), keep, 0.2)
    assert keep[:count].tolist() == expected
    assert getattr(iou3d_nms_cuda, name)(layout(boxes[:0]).to(device), keep[:0], 0.2) == 0


def test_the_boxes_of_an_untrained_model_overlap_nothing(device):
    boxes = torch.tensor([[0.0, 0, 0, 2, 2, 2, 0]], device=device).repeat(5, 1)
    boxes[1, 3], boxes[2, 0], boxes[3, 4] = torch.inf, torch.nan, -1
    out, keep = boxes.new_empty(1, 5), torch.empty(5, dtype=torch.int64)
    iou3d_nms_cuda.boxes_iou_bev_gpu(boxes[:1], boxes, out)
    assert out.tolist() == [[1, 0, 0, 0, 1]]
    assert keep[: iou3d_nms_cuda.nms_gpu(boxes, keep, 0.5)].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("copies", [0, 1, 10])
def test_points_in_boxes_have_the_margins_of_the_original(device, copies, monkeypatch):
    monkeypatch.setattr("polykern.compat._boxes._PAIRS_A_CALL", 20)
    boxes = torch.tensor([[0, 0, 0, 4, 2, 2, torch.pi / 2], [0, 0, 0, 1, 1, 4, 0]], device=device)
    points = torch.tensor([[0, 1.9, 1], [1.9, 0, 0], [1.005, 0, 0], [0, 0, 1.005], [0, 0, 0]], device=device)
    points = points.repeat(copies, 1)
    first = torch.empty(1, len(points), dtype=torch.int32, device=device)
    roiaware_pool3d_cuda.points_in_boxes_gpu(boxes[None], points[None], first)
    assert first.tolist() == [[0, -1, -1, 1, 0] * copies]
    inside = first.new_empty(2, len(points))
    roiaware_pool3d_cuda.points_in_boxes_cpu(boxes, points, inside)
    assert inside.tolist() == [[1, 0, 1, 0, 1] * copies, [0, 0, 0, 1, 1] * copies]


def test_the_kitti_evaluation_turns_clockwise_and_has_four_criteria():
    a, b = random_boxes(3, 6), random_boxes(4, 9)
    shared, arrays = shared_areas(a, b), [(each[:, [0, 1, 3, 4, 6]].numpy() * [1, 1, 1, 1, -1]) for each in (a, b)]
    expected = [ious(a, b), shared / b[:, 3:5].prod(1), shared / a[:, 3:5].prod(1)[:, None], shared]
    for criterion, values in enumerate(expected, -1):
        np.testing.assert_allclose(rotate_iou.rotate_iou_gpu_eval(*arrays, criterion), values, atol=1e-5)
    assert rotate_iou.rotate_iou_gpu_eval(arrays[0], np.zeros(0)).shape == (6, 0)


def test_an_unbuilt_checkout_imports(tmp_path):
    for name, source in {
        "pcdet/__init__.py": "from .version import __version__",
        "pcdet/ops/__init__.py": "from . import iou3d_nms_cuda, roiaware_pool3d_cuda",
        "pcdet/broken/rotate_iou.py": "raise RuntimeError('no CUDA driver')",
        "pcdet/working/rotate_iou.py": "rotate_iou_gpu_eval = 'original'",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    script = """
import polykern; polykern.compat.install()
from pcdet import ops
from pcdet.broken import rotate_iou as broken
from pcdet.working import rotate_iou as working
assert broken.rotate_iou_gpu_eval.__module__.startswith("polykern") and working.rotate_iou_gpu_eval == "original"
assert ops.iou3d_nms_cuda.nms_gpu.__module__.startswith("polykern")
ops.roiaware_pool3d_cuda.forward()
"""
    errors = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True).stderr
    assert "NotImplementedError: polykern is standing in for pcdet.ops.roiaware_pool3d_cuda" in errors
