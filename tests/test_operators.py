"""Every operator under PyTorch's checks and transforms: opcheck, `torch.func`, meta tensors, compile and export."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import polykern as pk
from polykern import sparse
from polykern.compat import _pointnet
from polykern.sparse._hard_voxels import hard_voxelize
from test_runtime import SITES, run_python

pytest.importorskip("torch", "2.7")
from torch.utils._pytree import tree_leaves, tree_map

BANDS = {"low": 0.3, "high": 0.7, "allow_low_quality": True}


def ints(x, values):
    return torch.tensor(values, device=x.device)


def rules(x, **options):
    return sparse.rulebook(ints(x, SITES), (4, 4), 3, **options)


def boxes(x):
    return x[:, :2].repeat(1, 2) + torch.cat([0 * x[:, :2], x[:, 1:]], 1)


def cuboids(x):
    return torch.cat([x, x + 0.5, x[:, :1] * 3], 1)


def add_in_place(x):
    return pk.scatter_add(x[:3], ints(x, [1, 1, -1]), out=x[3:5].clone())


def through_inverted(x):
    inverted = pk.invert_indices(ints(x, [1, 1, -1, 0]), 2)
    return pk.gather(pk.scatter_add(x[:4], inverted), inverted)


# Each takes a cloud of [12, 3] between 0 and 1.
DIFFERENTIABLE = {
    "knn": lambda x: pk.knn(x[:8], x[8:], 2).distances,
    "knn, packed": lambda x: pk.knn(x[:8], x[8:], 2, offsets=[0, 3, 8], query_offsets=ints(x, [0, 1, 4])).distances,
    "knn, norm 1": lambda x: pk.knn(x[:8], x[8:], 2, norm=1).distances,
    "chamfer": lambda x: pk.chamfer(x[:8], x[8:]),
    "chamfer, padded": lambda x: pk.chamfer(x.view(2, 6, 3), x.view(2, 6, 3) * 2, x_lengths=[6, 2]),
    "emd": lambda x: pk.emd(x[:6], x[6:], tolerance=0).distances,
    "transport": lambda x: pk.transport(x[:5], x[5:], x_weights=x[:5, 0].detach(), tolerance=0).cost,
    "rasterize": lambda x: pk.rasterize(x[:5, :2] * 4, 4, 3),
    "polygon_dice": lambda x: pk.polygon_dice(x[:5, :2] * 3, x[5:8]),
    "box_iou": lambda x: pk.box_iou(boxes(x[:4]), boxes(x[4:])),
    "box_iou, aligned": lambda x: pk.box_iou(cuboids(x[:6]), cuboids(x[6:]), format="3d", aligned=True),
    "gather": lambda x: pk.gather(x, ints(x, [[2, -1], [2, 0]])),
    "gather, batched": lambda x: pk.gather(x.view(2, 6, 3), ints(x, [[2, -1], [2, 0]])),
    "scatter_add": lambda x: pk.scatter_add(x[:3], ints(x, [1, 1, -1]), size=2),
    "scatter_add, in place": add_in_place,
    "scatter_reduce, max": lambda x: pk.scatter_reduce(x[:3], ints(x, [1, 1, -1]), "max", size=2),
    "scatter_reduce, mean": lambda x: pk.scatter_reduce(x[:3], ints(x, [1, 1, -1]), "mean", size=2),
    "scatter_reduce, values": lambda x: pk.scatter_reduce(x[:3, 0], ints(x, [1, 1, -1]), "min", size=2),
    "segment_reduce": lambda x: pk.segment_reduce(x, ints(x, [0, 5, 5, 12]), "min"),
    "segment_reduce, values": lambda x: pk.segment_reduce(x[:, 0], [0, 5, 12], "sum"),
    "interpolate": lambda x: pk.interpolate(x[:4], ints(x, [[2, -1, 2], [3, 0, 1]]), x[4:6]),
    "planes": lambda x: _pointnet.group(x.view(2, 3, 6), ints(x, [[2, -1], [2, 2]])),
    "planes, weighted": lambda x: _pointnet.interpolate(x[None, :4], ints(x, [[[2, 0, 2]]]), x[None, 4:5]),
    "invert_indices": through_inverted,
    "conv": lambda x: sparse.conv(x[:3], x[3:].view(1, 3, 3, 3), rules(x, submanifold=True), bias=x[0, :1]),
    "conv, strided": lambda x: sparse.conv(x[:3], x[3:].view(1, 3, 3, 3), rules(x, stride=2, padding=1)),
    "max_pool": lambda x: sparse.max_pool(x[:3], rules(x, submanifold=True)),
    "conv, grouped": lambda x: sparse.conv(x[:3], x[3:].view(3, 3, 3, 1), rules(x, submanifold=True), groups=3),
    "average_pool": lambda x: sparse.average_pool(x[:3], rules(x, submanifold=True)),
    "hard_voxelize": lambda x: pk.gather(x, hard_voxelize(x, [2.0] * 3, [-8.0] * 3 + [8.0] * 3, 9, 2)[0]),
    "to_dense": lambda x: sparse.to_dense(x[:3], ints(x, SITES), (4, 4), 1),
    "from_dense": lambda x: sparse.from_dense(x.view(1, 3, 3, 4))[0],
    "voxelize": lambda x: sparse.voxelize(x, 2.0).features,
}
CALLS = DIFFERENTIABLE | {
    "fps": lambda x: pk.fps(x, 4, return_radii=True),
    "fps, padded": lambda x: pk.fps(x.view(2, 6, 3), 3, lengths=ints(x, [6, 2]), start=[1, 0]),
    "fps, continued": lambda x: pk.fps(x.view(2, 6, 3), 4, picked=ints(x, [[5, 2], [4, -1]])),
    "fps, packed": lambda x: pk.fps(x, ratio=0.5, offsets=[0, 4, 12], start="random", seed=4),
    "planes, in place": lambda x: _pointnet.group(x[None, :2], ints(x, [[2, 0, 2]]), x[None, 2:4].clone()),
    "compare": lambda x: pk.compare(x[:8], x[8:], threshold=0.4),
    "compare, packed": lambda x: pk.compare(x[:8], x[8:], x_offsets=[0, 3, 8], y_offsets=ints(x, [0, 1, 4])),
    "ball_query": lambda x: pk.ball_query(x[:8], x[8:], 0.6, 3),
    "radius_search": lambda x: pk.radius_search(x[:8], x[8:], 2.0, max_neighbors=3),
    "emd_matrix": lambda x: pk.emd_matrix(x.view(2, 6, 3), x.view(3, 4, 3), tolerance=0),
    "coco_masks": lambda x: pk.coco_masks(x[:5, :2] * 4, 4, 3, ring_offsets=[0, 5]),
    "match": lambda x: pk.match(x, **BANDS, return_quality=True, return_best=True),
    "match_boxes": lambda x: pk.match_boxes([boxes(x[:2]), boxes(x[2:5])], boxes(x[5:]), **BANDS),
    "match_atss": lambda x: pk.match_atss(boxes(x[:2]), boxes(x[2:]), [6, 4], topk=3),
    "match_boxes, bev": lambda x: pk.match_boxes(cuboids(x[:2]), cuboids(x[2:]), format="bev", **BANDS),
    "nms": lambda x: pk.nms(boxes(x), x[:, 0], 1.0),
    "nms, padded": lambda x: pk.nms(boxes(x).view(2, 6, 4), x[:, 0].view(2, 6), 0.1, max_kept=4, lengths=[6, 3]),
    "points_in_boxes": lambda x: pk.points_in_boxes(x, cuboids(x[:3])),
    "assign": lambda x: pk.assign(x),
    "assign, padded": lambda x: pk.assign(x.view(2, 6, 3), column_lengths=ints(x, [3, 2]), maximize=True),
}
# The sizes of their results depend on values, which a meta tensor lacks.
DATA_DEPENDENT = {"conv, strided", "from_dense", "hard_voxelize", "voxelize", "fps, packed", "nms", "radius_search"}


def cloud(device, *batch):
    return torch.rand(*batch, 12, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).to(device)


class Recorder(TorchDispatchMode):
    """Notes each of polykern's operators that is called, with a copy of its arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "polykern":
            self.calls.append((operator, tree_map(lambda x: x.clone() if torch.is_tensor(x) else x, arguments)))
        return operator(*arguments, **keywords or {})


def operator_calls(name, device):
    with Recorder() as recorder:
        CALLS[name](x := cloud(device))
        if name in DIFFERENTIABLE:
            CALLS[name](x.requires_grad_()).sum().backward()
    return recorder.calls


def test_importing_nn_registers_all_operators_and_the_table_reaches_them():
    code = "import polykern.nn, torch; print(*torch._C._dispatch_get_all_op_names())"
    registered = {name for name in run_python("-c", code).split() if name.startswith("polykern::")}
    assert registered == {operator.name() for name in CALLS for operator, _ in operator_calls(name, "cpu")}


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(device, name):
    for operator, arguments in dict(operator_calls(name, device)).items():
        # A GPU's tiles and inverted tables have unwritten parts, which the check through AOT dispatch would compare.
        has_gaps = device == "cuda" and operator.name().endswith(("rulebook", "invert_indices", "voxelize"))
        has_gradient = not operator.name().endswith(("_backward", "_"))
        # Only the clouds of transport may require a gradient.
        varying = 2 if operator.name().endswith("transport") else len(arguments) * has_gradient
        arguments = [
            x.detach().requires_grad_(at < varying and x.is_floating_point()) if torch.is_tensor(x) else x
            for at, x in enumerate(arguments)
        ]
        checks = {"test_utils": ("test_schema", "test_faketensor")} if has_gaps else {}
        assert set(torch.library.opcheck(operator, tuple(arguments), **checks).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_func_grad_is_autograds_gradient(device, name):
    def loss(x):
        return CALLS[name](x).sin().sum()

    x = cloud(device).requires_grad_()
    (expected,) = torch.autograd.grad(loss(x), x)
    assert expected.any()
    assert_close(torch.func.grad(loss)(x.detach()), expected)


@pytest.mark.parametrize("name", [name for name in CALLS if name != "planes, in place"])
def test_vmap_is_the_loop(device, name):
    x = cloud(device, 3)
    expected = tree_map(lambda *items: torch.stack(items), *map(CALLS[name], x))
    assert_close(torch.vmap(CALLS[name])(x), expected)
    assert_close(torch.vmap(CALLS[name], in_dims=2)(x.movedim(0, 2)), expected)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_jacobians_and_gradients_for_each_sample(device, name):
    call, x = CALLS[name], cloud(device, 3)
    expected = torch.autograd.functional.jacobian(call, x[0])
    assert_close(torch.autograd.functional.jacobian(call, x[0], vectorize=True), expected)
    assert_close(torch.func.jacrev(call)(x[0]), expected)
    gradient = torch.func.grad(lambda x: call(x).sin().sum())
    assert_close(torch.vmap(gradient)(x), torch.stack([gradient(item) for item in x]))


def test_vmap_refuses_results_of_different_sizes():
    with pytest.raises(ValueError, match="results of different sizes"):
        torch.vmap(lambda x: sparse.from_dense(x)[0])(torch.tensor([[[[1.0, 0]]], [[[1.0, 1]]]]))


@pytest.mark.parametrize("name", CALLS)
def test_meta_tensors_give_shapes_and_types(name):
    x = cloud("meta").requires_grad_()
    if name in DATA_DEPENDENT:
        with pytest.raises(ValueError, match="depends on the values, and a meta tensor has none"):
            CALLS[name](x)
        return
    for found, expected in zip(tree_leaves(CALLS[name](x)), tree_leaves(CALLS[name](cloud("cpu"))), strict=True):
        assert (found.device.type, found.shape, found.dtype) == ("meta", expected.shape, expected.dtype)
    if name in DIFFERENTIABLE:
        assert torch.autograd.grad(CALLS[name](x).sum(), x)[0].shape == x.shape


def compile_counting(function):
    graphs = []
    return torch.compile(function, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph), graphs


def test_a_list_keeps_its_precision_when_compiled():
    def nearest(points):
        return pk.knn(points, [[5400000.1, 0]], 1)

    points = torch.tensor([[5400000.0, 0], [5400000.125, 0]], dtype=torch.float64)
    assert nearest(points).indices.item() == 1
    assert_close(compile_counting(nearest)[0](points), nearest(points), atol=0, rtol=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, lengths: pk.fps(x, 3, lengths=lengths),
        lambda x, lengths: pk.knn(x, x, 2, lengths=lengths).indices,
        lambda x, lengths: pk.chamfer(x, x + 1, y_lengths=lengths),
        lambda x, lengths: pk.emd(x, x + 1, x_lengths=lengths).cost,
        lambda x, lengths: pk.transport(x, x + 1, y_lengths=lengths).cost,
        lambda x, lengths: pk.rasterize(x[..., :2] * 4, 4, 4, lengths=lengths),
        lambda x, lengths: pk.match(x, lengths=lengths, **BANDS),
    ],
)
def test_new_lengths_do_not_compile_again(device, call):
    torch.compiler.reset()
    (compiled, graphs), x = compile_counting(call), cloud(device, 2)
    for first in range(2, 12):
        assert_close(compiled(x, [first, 14 - first]), call(x, [first, 14 - first]))
    assert len(graphs) <= 2


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.loss, self.layer = pk.nn.ChamferLoss(), pk.nn.SubmanifoldConv2d(3, 2, 3)

    def forward(self, x, coords):
        features = self.layer(pk.nn.SparseTensor(x[:3], coords, (4, 4))).features
        return self.loss(pk.gather(x, pk.fps(x, 4)), x) + features.sum()


def test_an_exported_model_loads_in_a_new_process(tmp_path):
    model, inputs = Model(), (cloud("cpu").float(), torch.tensor(SITES))
    torch.export.save(torch.export.export(model, inputs), tmp_path / "model.pt2")
    code = "import sys, torch, polykern.nn; program = torch.export.load(sys.argv[1])\n"
    code += "print(program.module()(*program.example_inputs[0]).item())"
    assert float(run_python("-c", code, str(tmp_path / "model.pt2"))) == pytest.approx(model(*inputs).item())


def test_the_stub_describes_the_native_module(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "allowed").write_text("polykern._native.__all__")
    command = [sys.executable, "-m", "mypy.stubtest", "--concise", "--allowlist", "allowed", "polykern._native"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_untested_release_of_pytorch_gets_the_same_results(device):
    """It takes the dispatcher and the public functions for every call."""
    code = f"""
import sys, torch
sys.path.insert(0, {str(Path(__file__).parent)!r})
torch.__version__ = sys.argv[1]
from test_operators import CALLS, DIFFERENTIABLE, cloud, tree_leaves
from polykern import _torch_internals
print(_torch_internals.IS_TESTED)
for name, call in CALLS.items():
    x = cloud({device!r}).requires_grad_()
    found = tree_leaves(call(x))
    found += torch.autograd.grad(found[0].sum(), x) if name in DIFFERENTIABLE else ()
    print([part.tolist() for part in found])
"""
    tested, untested = (run_python("-c", code, version).split("\n", 1) for version in ("2.11.0", "2.99.0"))
    assert (tested[0], untested[0], tested[1]) == ("True", "False", untested[1])


def test_compiling_does_not_trace_the_table_of_modules():
    """Tracing it fails now and then, when the tracer imports something while it walks the table."""
    x = cloud("cpu")
    guards = torch._dynamo.explain(lambda x: pk.gather(x, pk.invert_indices(pk.fps(x, 3), len(x))))(x).out_guards
    assert guards
    assert not [guard.name for guard in guards if "sys" in guard.name and "modules" in guard.name]
