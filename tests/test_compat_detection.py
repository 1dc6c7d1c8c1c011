"""The drop-ins for detectors, and `install`."""

import os
import subprocess
import sys

import pytest
import torch
from torchvision.models.detection import _utils as real

import polykern as pk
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


def test_install_names_what_it_offers():
    with pytest.raises(ValueError, match=r"'pointnet3'.*pointnet2_ops"):
        pk.compat.install("pointnet3")


INSTALL = """
import importlib.util, sys, types
import torch
import polykern as pk
from polykern import compat
from torchvision.models.detection import rpn

assert "pointnet2_ops" not in sys.modules and rpn.det_utils.Matcher is not compat.torchvision.Matcher
sys.modules["emd_module"] = types.ModuleType("emd_module")
try:
    compat.install("emd_module")
    raise SystemExit("a module that was already imported was replaced")
except RuntimeError:
    del sys.modules["emd_module"]


def rpn_gradient():
    torch.manual_seed(0)
    sizes = rpn.AnchorGenerator(((16, 32),), ((0.5, 1.0),))
    most = {"training": 50, "testing": 50}
    network = rpn.RegionProposalNetwork(sizes, rpn.RPNHead(4, 4), 0.7, 0.3, 64, 0.5, most, most, 0.7)
    images = rpn.ImageList(torch.zeros(1, 3, 64, 64), [(64, 64)])
    targets = [{"boxes": torch.tensor([[5.0, 9, 30, 41]])}]
    sum(network(images, {"0": torch.randn(1, 4, 8, 8)}, targets)[1].values()).backward()
    return type(network.proposal_matcher), network.head.bbox_pred.weight.grad


before = rpn_gradient()
names = "detectron2 diff_ras emd_module maskrcnn_benchmark pointnet2_ops pytorch3d spconv torch_cluster torchvision"
compat.install(*names.split())
compat.install("spconv", "pytorch3d")
after = rpn_gradient()
assert after[0] is compat.torchvision.Matcher and torch.equal(before[1], after[1]) and after[1].any()

import emd_module
import spconv.pytorch as spconv
from detectron2.modeling.matcher import Matcher
from diff_ras.polygon import SoftPolygon
from maskrcnn_benchmark import _C
from pointnet2_ops import pointnet2_modules
from pytorch3d.loss import chamfer_distance
from pytorch3d.ops import knn_points
from spconv.pytorch.utils import PointToVoxel
from torch_cluster import fps

assert pointnet2_modules.pointnet2_utils.ball_query is compat.pointnet2.ball_query
assert isinstance(spconv.SubMConv3d(1, 1, 3), spconv.conv.SparseConvolution)
assert _C.match_proposals is compat.maskrcnn.match_proposals and importlib.util.find_spec("torch_cluster")
"""


def test_install_redirects_imports_and_keeps_a_package_s_own_python(tmp_path):
    package = tmp_path / "pointnet2_ops"
    package.mkdir()
    (package / "__init__.py").write_text("import pointnet2_ops.pointnet2_modules\n")
    (package / "pointnet2_modules.py").write_text("from pointnet2_ops import pointnet2_utils\n")
    (package / "pointnet2_utils.py").write_text("raise ImportError('the extension is not built')\n")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    subprocess.run([sys.executable, "-c", INSTALL], check=True, env=environment, timeout=200)
