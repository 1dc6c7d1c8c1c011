"""`install`, each time in a process of its own."""

import os
import subprocess
import sys

import pytest

import polykern as pk


def run(script, folder, files=None, **variables):
    """Runs the script beside these files."""
    for name, text in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])} | variables
    subprocess.run([sys.executable, "-c", script], check=True, env=environment, cwd=folder, timeout=200)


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
    files = {
        "pointnet2_ops/__init__.py": "import pointnet2_ops.pointnet2_modules",
        "pointnet2_ops/pointnet2_modules.py": "from pointnet2_ops import pointnet2_utils",
        "pointnet2_ops/pointnet2_utils.py": "raise ImportError('the extension is not built')",
    }
    run(INSTALL, tmp_path, files)


FILL_GAPS = """
import importlib, importlib.util, sys
import polykern

polykern.compat.install()
assert "torch" not in sys.modules and "polykern.compat.pointops" not in sys.modules

import knn_cuda
assert knn_cuda.KNN == "real" and "torch" not in sys.modules
assert not importlib.util.find_spec("detectron2") and not importlib.util.find_spec("maskrcnn_benchmark")

import pytest, torch

# A fork under another name, and folders of sources with the names of the compiled modules.
from my_fork.ops.wrapper import compiled
assert compiled.ball_query_wrapper.__module__.startswith("polykern")
from emd import emd_module, forward
assert emd_module.emd.forward is forward
import pointnet2._ext, pointnet2.helpers
assert pointnet2._ext.furthest_point_sampling(torch.rand(1, 9, 3), 2).shape == (1, 2)

import pointnet2_ops, pointops
assert pointnet2_ops.pointnet2_modules.PointnetSAModule and pointops._C.knn_query_cuda

import iou3d_cuda, pointnet2_cuda, roipool3d_cuda  # PointRCNN imports all three.
from gridding import forward
with pytest.raises(NotImplementedError, match="standing in for gridding.*forward.*build"):
    forward(1)
with pytest.raises(AttributeError, match="standing in for pointops.*voxel_magic.*build"):
    pointops.voxel_magic
with pytest.raises(ImportError, match="standing in for pointops.*voxel_magic"):
    from pointops import voxel_magic
with pytest.raises(ImportError, match="standing in for pointnet2_ops.*extras"):
    import pointnet2_ops.extras

from polykern.compat._table import STAND_INS
for stand_in in STAND_INS:
    for path in stand_in.paths:
        path = path.removeprefix("*.")
        if stand_in.serves != "named" and importlib.util.find_spec(path.partition(".")[0]):
            importlib.import_module(path)
"""


def test_without_names_it_fills_the_gaps_and_leaves_the_rest(tmp_path):
    files = {
        "knn_cuda.py": "KNN = 'real'",
        "my_fork/__init__.py": "",
        "my_fork/ops/wrapper.py": "from . import pointnet2_stack_cuda as compiled",
        "emd/emd_module.py": "import emd",
        "pointnet2/helpers.py": "",
    }
    run(FILL_GAPS, tmp_path, files)


OTHER_VERSIONS = """
import importlib.util, pytest
import polykern; polykern.compat.install()
import gridding, spconv

# Repositories tell spconv 1 from spconv 2 by this module.
assert spconv.is_real and not importlib.util.find_spec("spconv.pytorch")
with pytest.warns(UserWarning, match="mine.rotate_iou.*some_helper.*standing in"):
    from mine.rotate_iou import rotate_iou_gpu_eval
assert not hasattr(gridding, "_a.b")
"""


def test_it_adds_nothing_to_an_older_library_and_hides_no_error(tmp_path):
    run(OTHER_VERSIONS, tmp_path, {"spconv/__init__.py": "is_real = True", "mine/rotate_iou.py": "import some_helper"})


NAMED = """
import sys
import polykern

polykern.compat.install("knn_cuda", "chamfer")
assert "torch" not in sys.modules
import chamfer, knn_cuda, pytest, torch

assert knn_cuda.KNN is polykern.compat.knn_cuda.KNN and knn_cuda.extra == "real"
assert len(chamfer.forward(torch.rand(1, 2, 3), torch.rand(1, 2, 3))) == 4
with pytest.raises(ImportError):
    import pointops
with pytest.raises((AssertionError, RuntimeError)):
    torch.ones(1).cuda()
"""


def test_a_named_library_is_replaced_and_keeps_its_other_parts(tmp_path):
    files = {"knn_cuda.py": "KNN = extra = 'real'", "chamfer.so": "built for another PyTorch"}
    run(NAMED, tmp_path, files, CUDA_VISIBLE_DEVICES="")


WITHOUT_GPU = """
import polykern; polykern.compat.install()
import chamfer, pytest, torch
from concurrent.futures import ThreadPoolExecutor
from unittest import mock
from torch.utils.checkpoint import checkpoint


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.cuda.FloatTensor(len(x)).fill_(2) * x

    @staticmethod
    def backward(ctx, gradient):
        return torch.full((1,), 2.0, device="cuda") * gradient.cuda()


with pytest.warns(UserWarning, match="no GPU"):
    x = torch.ones(3).cuda(non_blocking=True).requires_grad_()
torch.cuda.set_device(0)
assert x.to(torch.cuda.current_device()).is_cpu
Doubled.apply(x.to("cuda:0")).sum().backward()
assert x.grad.tolist() == [2, 2, 2] and not torch.cuda.is_available()
assert torch.histc(torch.tensor([0, 2, 2]).cuda(), bins=3, min=0, max=2).tolist() == [1, 0, 2]
assert torch.nn.Linear(3, 1).cuda().to(torch.device("cuda"))(x).is_cpu
assert x.to(0).to(x.get_device()).is_cpu and torch.ones(1, device=0).pin_memory().is_cpu
assert x.type("torch.cuda.LongTensor").dtype == torch.int64 and torch.histc(input=x.detach()).sum() == 3
assert ThreadPoolExecutor().submit(lambda: x.cuda()).result() is x

# A checkpoint runs its function again in the backward pass.
checkpoint(lambda x: x.to("cuda") * x, x, use_reentrant=False).sum().backward()
assert x.grad.tolist() == [4, 4, 4]

with mock.patch("torch.serialization.location_tag", return_value="cuda:1"):
    torch.save(x, "from_a_gpu.pt")
for place in (None, "cuda", torch.device("cuda:0"), lambda storage, _: storage.cuda(0)):
    assert torch.equal(torch.load("from_a_gpu.pt", map_location=place), x)
"""


def test_without_a_gpu_a_cuda_repository_runs_on_the_cpu(tmp_path):
    run(WITHOUT_GPU, tmp_path, CUDA_VISIBLE_DEVICES="")
