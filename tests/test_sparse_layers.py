"""`SparseTensor` and the sparse layers."""

import copy
import gc
import pickle
import runpy
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import polykern as pk
from polykern import nn


def random_tensor(device, shape=(6, 8, 8), channels=3):
    torch.manual_seed(0)
    coords = (torch.rand(2, *shape) < 0.2).nonzero()
    return nn.SparseTensor(torch.randn(len(coords), channels), coords, shape, 2).to(device)


def network(device):
    return nn.SparseSequential(
        nn.SubmanifoldConv3d(3, 8, 3),
        torch.nn.ReLU(),
        nn.SparseConv3d(8, 16, 3, 2, 1, bias=False),
        nn.SubmanifoldConv3d(16, 16, 3),
        nn.SparseInverseConv3d(16, 8, 3),
        nn.SubmanifoldConv3d(8, 4, 3),
    ).to(device)


@pytest.mark.parametrize("dims", [2, 3])
def test_layers_equal_their_dense_twins(device, dims):
    tensor = random_tensor(device, (6, 8, 8)[-dims:])
    dense = tensor.dense().cpu()
    assert torch.equal(nn.SparseTensor.from_dense(tensor.dense()).features, tensor.features)
    conv, transposed = getattr(functional, f"conv{dims}d"), getattr(functional, f"conv_transpose{dims}d")
    for name, options, twin in [
        ("SubmanifoldConv", {}, lambda weight: conv(dense, weight, padding=1) * (dense != 0).any(1, keepdim=True)),
        ("SparseConv", {"stride": 2, "padding": 1}, lambda weight: conv(dense, weight, stride=2, padding=1)),
        ("SparseConvTranspose", {"stride": 2}, lambda weight: transposed(dense, weight.transpose(0, 1), stride=2)),
    ]:
        layer = getattr(nn, f"{name}{dims}d")(3, 5, 3, bias=False, device=device, **options)
        torch.testing.assert_close(layer(tensor).dense().cpu(), twin(layer.weight.cpu().movedim(-1, 1)))
    pooled = getattr(nn, f"SparseMaxPool{dims}d")(2)(tensor.with_features(tensor.features.abs()))
    assert torch.equal(pooled.dense().cpu(), getattr(functional, f"max_pool{dims}d")(dense.abs(), 2))


def test_groups_and_average_and_global_pooling(device):
    tensor = random_tensor(device, channels=4)
    dense, layer = tensor.dense().cpu(), nn.SparseConv3d(4, 6, 3, groups=2, bias=False, device=device)
    expected = functional.conv3d(dense, layer.weight.cpu().movedim(-1, 1), groups=2)
    torch.testing.assert_close(layer(tensor).dense().cpu(), expected)
    with pytest.raises(ValueError, match="groups is 4; give a number that divides both 4 and 6"):
        nn.SparseInverseConv3d(4, 6, 3, groups=4)
    sums, counts = (functional.avg_pool3d(each, 2, divisor_override=1) for each in (dense, 1.0 * (dense != 0)))
    torch.testing.assert_close(nn.SparseAvgPool3d(2)(tensor).dense().cpu(), sums / counts.clamp(min=1))
    items = [tensor.features[tensor.coords[:, 0] == item] for item in range(2)]
    for pool, reduce in [(nn.SparseGlobalMaxPool(), torch.amax), (nn.SparseGlobalAvgPool(), torch.mean)]:
        model = nn.SparseSequential(pool, torch.nn.Identity())
        torch.testing.assert_close(model(tensor), torch.stack([reduce(rows, 0) for rows in items]))


def test_a_layer_pickled_without_groups_runs():
    tensor, layer = random_tensor("cpu"), nn.SubmanifoldConv3d(3, 2, 3)
    expected = layer(tensor).features
    del layer.groups
    assert torch.equal(pickle.loads(pickle.dumps(layer))(tensor).features, expected)


def test_rulebooks_are_built_once_and_inverse_layers_return(device, monkeypatch):
    built, build = [], pk.sparse.rulebook
    monkeypatch.setattr(pk.sparse, "rulebook", lambda *given, **options: built.append(1) or build(*given, **options))
    tensor, model = random_tensor(device), network(device)
    out = model(tensor) + model(tensor)
    assert len(built) == 3
    assert out.coords is tensor.coords
    assert repr(out.cat(tensor)) == f"SparseTensor({len(out.coords)} sites in (6, 8, 8), 7 channels of torch.float32)"


def test_rulebooks_are_freed_without_the_cycle_collector():
    gc.disable()
    try:
        out = nn.SparseConv3d(3, 4, 2, 2)(random_tensor("cpu"))
        coords = weakref.ref(out.coords)
        del out
        assert coords() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "dtype", [pytest.param(torch.float16, marks=pytest.mark.needs("torch", "2.2")), torch.bfloat16]
)
def test_autocast(device, dtype):
    tensor, model = random_tensor(device), network(device)
    with torch.autocast(device, dtype):
        out = model(tensor).features
    out.sum().backward()
    assert (out.dtype, model[0].weight.grad.dtype) == (dtype, torch.float32)
    torch.testing.assert_close(out.float(), model(tensor).features, atol=0.01, rtol=0.02)


def test_modules_copy_and_pickle(device):
    tensor, model = random_tensor(device), network(device)
    assert (
        repr(model[2]) == "SparseConv3d(8, 16, kernel_size=(3, 3, 3), stride=(2, 2, 2), padding=(1, 1, 1), bias=False)"
    )
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin(pickle.loads(pickle.dumps(tensor))).features, model(tensor).features)


@pytest.mark.needs("torch", "2.7")
def test_a_network_compiles_as_one_graph(device):
    tensor, model = random_tensor(device), network(device)

    def run(features, coords):
        return model(nn.SparseTensor(features, coords, (6, 8, 8))).features

    compiled = torch.compile(run, fullgraph=True, backend="aot_eager")
    for rows in (None, 50):
        ours, eager = (each(tensor.features[:rows], tensor.coords[:rows]) for each in (compiled, run))
        assert torch.equal(ours, eager)
        assert torch.equal(*(torch.autograd.grad(out.sum(), model[0].weight)[0] for out in (ours, eager)))


def test_mistakes_are_named():
    tensor = random_tensor("cpu")
    halved = nn.SparseMaxPool3d(2)(tensor)
    for error, phrase, call in [
        (ValueError, "no change of sites to undo", lambda: nn.SparseInverseConv3d(3, 3, 2)(tensor)),
        (ValueError, r"kernel_size \[2, 2, 2\]", lambda: nn.SparseInverseConv3d(3, 3, 3)(halved)),
        (ValueError, "2 spatial axes", lambda: nn.SparseConv2d(3, 3, 3)(tensor)),
        (TypeError, "give a SparseTensor", lambda: nn.SparseConv3d(3, 3, 3)(tensor.features)),
        (ValueError, "different sites", lambda: tensor + halved),
        (ValueError, "a row for each site", lambda: tensor.with_features(tensor.features[1:])),
        (ValueError, "coords has shape", lambda: nn.SparseTensor(tensor.features, tensor.coords, (6, 8))),
        (ValueError, "batch_size is None", nn.SparseTensor(tensor.features, tensor.coords, (6, 8, 8)).dense),
        (ValueError, "in_channels is 0", lambda: nn.SparseConv3d(0, 3, 3)),
    ]:
        with pytest.raises(error, match=phrase):
            call()


def test_the_example_learns(device, tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "sparse_unet.py"))
    np.save(tmp_path / "scan.npy", example["room"](4000))
    losses = example["main"]([str(tmp_path / "scan.npy"), "--steps", "25", "--voxel", "0.2", "--device", device])
    assert max(losses[-5:]) < 0.6 * losses[0]


def three_sites(device):
    coords = torch.tensor([[0, 1, 1], [0, 1, 2], [0, 3, 3]], device=device)
    return nn.SparseTensor(torch.arange(1.0, 4, device=device)[:, None], coords, (6, 6), 1)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("kind", [nn.SubmanifoldConv2d, nn.SparseConv2d])
def test_sites_that_are_changed_in_place_get_a_new_rulebook(device, kind, mode):
    layer = kind(1, 1, 3).to(device)
    with mode():
        tensor = three_sites(device)
        before = layer(tensor).dense()
        tensor.coords[1, 2] = 5
        expected = layer(nn.SparseTensor(tensor.features, tensor.coords.clone(), (6, 6), 1)).dense()
        assert torch.equal(layer(tensor).dense(), expected)
        assert not torch.equal(before, expected)


def test_an_inverse_layer_refuses_sites_that_were_changed(device):
    coarse = nn.SparseConv2d(1, 1, 2, stride=2).to(device)(three_sites(device))
    coarse.coords[0, 1] = 2
    with pytest.raises(ValueError, match="coords was changed in place"):
        nn.SparseInverseConv2d(1, 1, 2).to(device)(coarse)


def test_a_tensor_first_used_for_inference_can_be_trained_on(device):
    layers = nn.SubmanifoldConv2d(1, 2, 3), nn.SparseConv2d(2, 2, 2, stride=2), nn.SparseMaxPool2d(2, stride=1)
    model, used = nn.SparseSequential(*layers).to(device), three_sites(device)
    with torch.inference_mode():
        model(used)
    found = [torch.autograd.grad(model(x).dense().sum(), [*model.parameters()]) for x in (used, three_sites(device))]
    torch.testing.assert_close(*found)
