"""The drop-ins for 2-D detectors."""

import pytest
import torch
from torchvision.models.detection import _utils as real

from polykern.compat import boundaryformer, detectron2, maskrcnn, torchvision


def qualities(device, seed, *shape):
    """Tenths, so that there are ties, values on the thresholds and rows of zeros."""
    values = torch.randint(-6, 10, shape, generator=torch.Generator().manual_seed(seed)).clamp(min=0) / 10
    values[..., 0, :] *= seed % 2
    return values.to(device)


@pytest.mark.parametrize("seed", range(6))
def test_torchvision_matchers_equal_the_real_ones(device, seed):
    quality = qualities(device, seed, 4, 50)
    for name, options in [("Matcher", (0.7, 0.3)), ("Matcher", (0.95, 0.3, True)), ("SSDMatcher", (0.5,))]:
        assert torch.equal(
            getattr(torchvision, name)(*options)(quality).cpu(), getattr(real, name)(*options)(quality.cpu())
        )


def test_torchvision_matcher_refuses_what_the_real_one_does():
    with pytest.raises(ValueError, match="high comes first"):
        torchvision.Matcher(0.3, 0.7)
    with pytest.raises(ValueError, match=r"\[0, 5\]"):
        torchvision.Matcher(0.7, 0.3)(torch.zeros(0, 5))


def test_detectron2_gives_the_best_match_and_a_label(device):
    quality = torch.tensor([[0.1, 0.4, 0.8, 0.0], [0.2, 0.0, 0.0, 0.25]], device=device)
    matcher = detectron2.Matcher([0.3, 0.7], [0, -1, 1], allow_low_quality_matches=True)
    matches, labels = matcher(quality)
    assert (matches.tolist(), labels.tolist(), labels.dtype) == ([1, 0, 0, 1], [0, -1, 1, 1], torch.int8)
    assert [each.tolist() for each in detectron2.Matcher([0.5], [-1, 1])(quality[:0])] == [[0] * 4, [-1] * 4]
    assert matcher(quality * torch.tensor([[1], [0]], device=device))[1].tolist() == [1] * 4


def test_maskrcnn_takes_low_before_high(device):
    quality = torch.tensor([[[0.6, 0.5, 0.1]], [[0.2, 0.1, 0.1]]], device=device)
    assert maskrcnn.match_proposals(quality, True, 0.3, 0.7).tolist() == [[0, -2, -1], [0, -1, -1]]


def test_boundaryformer_takes_width_first_with_centres_at_integers(device):
    square = torch.tensor([[[0.5, 0.5], [2.5, 0.5], [2.5, 1.5], [0.5, 1.5]]], device=device, requires_grad=True)
    hard = boundaryformer.SoftPolygon(mode="hard_mask")(square, 4, 2, 1.0)
    assert hard.tolist() == [[[-1, -1, -1, -1], [-1, 1, 1, -1]]]
    outline = boundaryformer.SoftPolygon(0.5)(square, 4, 2, 1.0)
    assert outline[0, 1, 1].item() == pytest.approx(torch.e ** (-0.25 / 0.5), rel=1e-5)
    assert torch.autograd.grad(outline[0, 0, 0], square)[0][0, 0].tolist() == pytest.approx(
        [-2 / torch.e] * 2, rel=1e-4
    )
