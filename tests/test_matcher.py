import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torchvision.models.detection._utils import Matcher, SSDMatcher
from torchvision.ops import box_iou

import polykern as pk

RPN = {"low": 0.3, "high": 0.7, "allow_low_quality": True}
ANCHORS = np.float32([[0, 0, 10, 10], [10, 0, 20, 10], [5, 5, 5, 5]])


def pyramid(device, side=160, strides=(4, 8, 16, 32)):
    """Anchors in three shapes, and how many each level has."""
    levels = []
    for stride in strides:
        y, x = np.mgrid[0:side:stride, 0:side:stride].reshape(2, -1, 1)
        width, height = 2 * stride / np.sqrt([0.5, 1, 2]), 2 * stride * np.sqrt([0.5, 1, 2])
        levels.append(np.stack([x - width, y - height, x + width, y + height], -1).reshape(-1, 4))
    return torch.tensor(np.concatenate(levels), dtype=torch.float32, device=device), [len(level) for level in levels]


def random_boxes(device, counts, side=160, largest=120):
    generator = torch.Generator().manual_seed(sum(counts))
    draws = [torch.rand(count, 4, generator=generator).to(device) for count in counts]
    return [torch.cat([side * u[:, :2], side * u[:, :2] + 1 + largest * u[:, 2:] ** 2], 1) for u in draws]


@pytest.mark.parametrize(
    ("quality", "options", "expected"),
    [
        ([[[0.6, 0.1]], [[0.2, 0.1]]], RPN, [[0, -1], [0, -1]]),
        ([[0.3, 0.7]], {"low": 0.3, "high": 0.7}, [-2, 0]),
        ([[-0.9, -0.5, -0.8], [-0.2, -0.7, -0.9]], RPN, [1, 0, -1]),
        ([[0.0, 0.0]], RPN, [-1, -1]),
        ([[0.0, 0.0]], RPN | {"rescue_zero_overlap": True}, [0, 0]),
        ([[[0.9], [np.nan]], [[np.nan], [np.nan]]], RPN | {"lengths": [1, 0]}, [[0], [-1]]),
        ([[0.0, 0.2, 0.4, 0.6]], {"thresholds": [0.1, 0.3, 0.5], "labels": [-1, 0, -1, 1]}, [-2, -1, -2, 0]),
        (np.zeros((2, 0, 2)), RPN, [[-1, -1], [-1, -1]]),
        (np.zeros((3, 0)), RPN, []),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_known_matrices(device, dtype, quality, options, expected):
    matches = pk.match(torch.tensor(quality, dtype=dtype, device=device), **options)
    assert (matches.tolist(), matches.dtype, matches.device.type) == (expected, torch.int64, device)


def test_known_boxes(device):
    boxes = [torch.tensor(rows, device=device).view(-1, 4) for rows in ([[90.0, 90, 99, 99]], [], [[5.0, 5, 5, 5]])]
    matches, quality = pk.match_boxes(boxes, torch.tensor(ANCHORS, device=device), **RPN, return_quality=True)
    assert (matches.tolist(), quality.tolist()) == ([[-1] * 3] * 3, [[0] * 3] * 3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(device, dtype):
    boxes = torch.tensor([[0, 0, 300, 300]], dtype=dtype, device=device)
    anchors = torch.tensor([[0, 0, 300, 280], [200, 0, 500, 300]], dtype=dtype, device=device)
    matches, quality = pk.match_boxes(boxes, anchors, **RPN, return_quality=True)
    assert matches.tolist() == [0, -1]
    assert torch.equal(quality, box_iou(boxes.float(), anchors.float())[0])


def test_torchvision_rules_and_bits(device):
    (anchors, _), boxes = pyramid(device), random_boxes(device, [1, 7, 40])
    boxes[1][2] += 1000
    matches, quality, best = pk.match_boxes(
        boxes, anchors, **RPN, rescue_zero_overlap=True, return_quality=True, return_best=True
    )
    assert torch.equal(matches, pk.match_boxes(boxes, anchors, **RPN, rescue_zero_overlap=True))
    for at, image in enumerate(boxes):
        overlaps = box_iou(image, anchors)
        assert torch.equal(matches[at], Matcher(0.7, 0.3, True)(overlaps))
        assert torch.equal(matches[at], pk.match(overlaps, **RPN, rescue_zero_overlap=True))
        assert torch.equal(quality[at], overlaps.amax(0))
        assert torch.equal(best[at], overlaps.argmax(0))
        forced = pk.match_boxes(image, anchors, low=0.5, high=0.5, rescue="force", rescue_zero_overlap=True)
        assert torch.equal(forced.cpu(), SSDMatcher(0.5)(overlaps.cpu()))


def test_mmdetection_rule_with_crowds(device):
    (anchors, _), (boxes, crowds) = pyramid(device), random_boxes(device, [30, 3])
    sizes = torch.minimum(crowds[:, None, 2:], anchors[:, 2:]) - torch.maximum(crowds[:, None, :2], anchors[:, :2])
    crowded = (sizes.clamp(min=0).prod(-1) / (anchors[:, 2:] - anchors[:, :2]).prod(-1) > 0.4).any(0)
    overlaps = box_iou(boxes, anchors).masked_fill(crowded, -1)
    expected = Matcher(0.7, 0.3)(overlaps).masked_fill(crowded, -2)
    for truth, row in enumerate(overlaps):
        if row.max() >= 0.2:
            expected[row == row.max()] = truth
    options = {"rescue": "claim", "rescue_floor": 0.2, "crowds": crowds, "crowd_threshold": 0.4}
    assert crowded.any()
    assert torch.equal(pk.match_boxes(boxes, anchors, low=0.3, high=0.7, **options), expected)


def test_atss_follows_the_paper(device):
    (anchors, sizes), (boxes,) = pyramid("cpu"), random_boxes("cpu", [25])
    overlaps, centers = box_iou(boxes, anchors).numpy(), ((anchors[:, :2] + anchors[:, 2:]) / 2).numpy()
    expected, highest = np.full(len(anchors), -1), np.zeros(len(anchors), np.float32)
    for truth, box in enumerate(boxes.numpy()):
        distances = np.square(centers - (box[:2] + box[2:]) / 2).sum(1)
        levels = np.split(np.arange(len(anchors)), np.cumsum(sizes)[:-1])
        candidates = np.concatenate([level[distances[level].argsort(kind="stable")[:9]] for level in levels])
        values = overlaps[truth, candidates].astype(np.float64)
        for anchor in candidates[values >= values.mean() + values.std(ddof=1)]:
            inside = min(*(centers[anchor] - box[:2]), *(box[2:] - centers[anchor])) > 0.01
            if inside and overlaps[truth, anchor] > highest[anchor]:
                expected[anchor], highest[anchor] = truth, overlaps[truth, anchor]
    matches, quality = pk.match_atss(boxes.to(device), anchors.to(device), sizes, return_quality=True)
    assert (expected >= 0).sum() > 25
    assert (matches.tolist(), quality.tolist()) == (expected.tolist(), highest.tolist())


def test_every_form_of_a_batch_gives_the_same(device):
    (anchors, _), boxes = pyramid(device, 64), random_boxes(device, [3, 0, 5], 64)
    expected = torch.stack([pk.match_boxes(image, anchors, **RPN) for image in boxes])
    padded = torch.nn.utils.rnn.pad_sequence(boxes, batch_first=True, padding_value=torch.nan)
    unaligned = torch.cat([anchors.new_zeros(1), anchors.flatten()])[1:].view(-1, 4)
    for lengths in ([3, 0, 5], torch.tensor([3, 0, 5], dtype=torch.int32, device=device)):
        assert torch.equal(pk.match_boxes(padded, anchors, lengths=lengths, **RPN), expected)
    for same in (anchors, anchors.expand(3, -1, -1), anchors.T.contiguous().T, unaligned):
        assert torch.equal(pk.match_boxes(tuple(boxes), same, **RPN), expected)
    assert torch.equal(pk.match_boxes(boxes[2], anchors.expand(2, -1, -1), **RPN), expected[[2, 2]])
    assert pk.match_boxes([], anchors, **RPN).shape == (0, len(anchors))


def test_numpy_arrays_and_lists():
    row = [10, 0, 19, 10]
    for boxes in ([row], [np.array(row)], np.int16([row]), np.array([row], ">f4")):
        matches = pk.match_boxes(boxes, ANCHORS, **RPN)
        assert isinstance(matches, np.ndarray)
        assert matches.tolist() == [-1, 0, -1]
    assert pk.match_boxes([[], [row]], ANCHORS[::-1], **RPN).tolist() == [[-1, -1, -1], [-1, 0, -1]]
    assert pk.match_boxes([[], ANCHORS], ANCHORS, **RPN, return_quality=True)[1].dtype == np.float32
    assert pk.match([[0.6, 0.1]], **RPN).tolist() == [0, -1]


@pytest.mark.parametrize(
    ("boxes", "options", "error", "message"),
    [
        ([[5, 5, 2, 9]], RPN, ValueError, "item 0, row 0.*xywh"),
        ([[0, 0, np.inf, 9]], RPN, ValueError, "finite"),
        (np.zeros((2, 5)), RPN, ValueError, r"boxes has shape \[2, 5\]"),
        (ANCHORS.astype(complex), RPN, TypeError, "boxes has type complex"),
        (None, RPN, TypeError, "boxes is None"),
        ([ANCHORS], RPN | {"lengths": [1]}, ValueError, "not a padded array"),
        (ANCHORS[None], RPN | {"lengths": [4]}, ValueError, r"lengths\[0\] is 4"),
        (ANCHORS, {"low": 0.3}, TypeError, "either low and high"),
        (ANCHORS, {"low": 0.7, "high": 0.3}, ValueError, "low <= high"),
        (ANCHORS, {"thresholds": [0.5], "labels": [0, 2]}, ValueError, "labels holds 2"),
        (ANCHORS, RPN | {"rescue": "all"}, ValueError, "rescue is 'all'"),
    ],
)
def test_bad_input(boxes, options, error, message):
    with pytest.raises(error, match=message):
        pk.match_boxes(boxes, ANCHORS, **options)


@pytest.mark.needs("torch", "2.7")
def test_compiles_as_one_graph(device):
    (anchors, sizes), boxes = pyramid(device, 64), random_boxes(device, [3, 5], 64)

    def everything(boxes, anchors):
        from_matrix = pk.match(box_iou(boxes[0], anchors)[None], lengths=[2], **RPN)
        from_boxes = pk.match_boxes(boxes, anchors, crowds=boxes[0], **RPN, return_quality=True)
        return from_matrix, *from_boxes, pk.match_atss(boxes[1], anchors, sizes)

    anchors.requires_grad_()
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    for found, expected in zip(compiled(boxes, anchors), everything(boxes, anchors), strict=True):
        assert torch.equal(found, expected)
        assert not expected.requires_grad


@pytest.mark.gpu
def test_replay_in_a_cuda_graph():
    (anchors, sizes), boxes = pyramid("cuda"), random_boxes("cuda", [3, 5])

    def everything():
        from_matrix = pk.match(box_iou(boxes[1], anchors)[None], lengths=[4], **RPN)
        return from_matrix, pk.match_boxes(boxes, anchors, **RPN), pk.match_atss(boxes, anchors, sizes)

    before, graph = everything(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = everything()
    boxes[1] += 20
    graph.replay()
    for found, expected, stale in zip(captured, everything(), before, strict=True):
        assert torch.equal(found, expected)
        assert not torch.equal(found, stale)


@pytest.mark.gpu
def test_an_aerial_image_equals_the_cpu_in_little_memory():
    anchors, sizes = pyramid("cuda", 2048, (4, 8, 16, 32, 64))
    (boxes,) = random_boxes("cuda", [5000], 2048, 300)
    assert len(anchors) > 1_000_000
    calls = [lambda *inputs: pk.match_atss(*inputs, sizes)]
    calls += [lambda *inputs, how=how: pk.match_boxes(*inputs, **RPN, rescue=how) for how in ("keep", "claim", "force")]
    for call in calls:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        matches = call(boxes, anchors)
        assert torch.cuda.max_memory_allocated() - before < 12 * len(anchors)
        assert torch.equal(matches.cpu(), call(boxes.cpu(), anchors.cpu()))


@pytest.mark.gpu
def test_a_matrix_of_more_than_2_to_the_31_values():
    if torch.cuda.mem_get_info()[0] < 10 << 30:
        pytest.skip("needs 10 GiB of free GPU memory")
    quality = torch.zeros(2, 1100, 1_000_001, device="cuda")
    quality[1, -1, -1], quality[1, -2, 5] = 0.1, 0.9
    for rescue in ("keep", "claim"):
        matches = pk.match(quality, **RPN, rescue=rescue)
        assert (matches[1, -1], matches[1, 5], (matches != -1).sum()) == (1099, 1098, 2)
    del quality
    torch.cuda.empty_cache()


@pytest.mark.gpu
def test_the_gpu_reports_bad_input_later_or_at_once_on_request():
    anchors = torch.tensor(ANCHORS, device="cuda")
    assert pk.match_boxes([anchors.flip(1), anchors[:1]], anchors, **RPN).tolist() == [[-2, -2, -2], [0, -1, -1]]
    with pytest.raises(ValueError, match=r"an earlier match_boxes .* item 0"):
        pk.match_boxes(anchors, anchors, **RPN)
    program = (
        "import torch, polykern as pk; boxes = torch.tensor([[5.0, 5, 2, 9]], device='cuda');"
        "pk.match_boxes([boxes], boxes.abs().cumsum(1), low=0.3, high=0.7)"
    )
    environment = os.environ | {"POLYKERN_CHECK": "1"}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert "ValueError: boxes holds" in result.stderr
