"""What users store opens again: pickled results, and the modules and checkpoints of format version 1."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import polykern as pk
from polykern import nn
from test_runtime import SITES, points

VERSION_1 = Path(__file__).parent / "stored" / "modules-1.pt"


def through_torch_save(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("store", [lambda x: pickle.loads(pickle.dumps(x)), through_torch_save, copy.deepcopy])
@pytest.mark.parametrize("library", ["numpy", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_result_survives_pickling(library, store):
    def array(values):
        return np.array(values) if library == "numpy" else torch.tensor(values, device=library)

    x, y = array(points())
    strided = pk.sparse.rulebook(array(SITES), (4, 4), 3, stride=2, padding=1)
    weight = y[:9].reshape(1, 3, 3, 3)
    for result, use in [
        (pk.knn(x, y, 2), tuple),
        (pk.emd(x, y), tuple),
        (pk.invert_indices(array([1, 1, -1]), 2), lambda inverted: pk.scatter_add(x[:3], inverted)),
        (pk.sparse.voxelize(x, 0.3), lambda v: (pk.gather(v.features, v.inverted), v.coords, v.counts, v.origin)),
        (strided, lambda rules: pk.sparse.conv(x[:3], weight, rules)),
        (strided.inverse(), lambda rules: pk.sparse.conv(x[: len(rules.in_coords)], weight, rules)),
    ]:
        stored = store(result)
        assert (type(stored), repr(stored)) == (type(result), repr(result))
        assert_close(use(stored), use(result), atol=0, rtol=0)
    assert store(pk.info()) == pk.info()
    assert store(picture := pk.plot.samples(x, [0, 1])).png() == picture.png()


def test_a_sparse_tensor_is_pickled_with_its_way_back(device):
    down, up = nn.SparseConv2d(3, 2, 3, stride=2).to(device), nn.SparseInverseConv2d(2, 1, 3).to(device)
    with torch.no_grad():
        coarse = down(nn.SparseTensor(torch.rand(3, 3, device=device), torch.tensor(SITES, device=device), (5, 5)))
    for stored in (pickle.loads(pickle.dumps(coarse)), copy.deepcopy(coarse)):
        assert torch.equal(up(stored).features, up(coarse).features)
    coarse.coords[0, 1] += 1
    with pytest.raises(ValueError, match="no way back"):
        up(copy.deepcopy(coarse))


def modules():
    """Every class of `pk.nn`. The stored file holds this dictionary, its state dicts, and what `outputs` gave."""

    def network(dims):
        def layer(kind, *arguments, **options):
            return getattr(nn, f"{kind}{dims}d")(*arguments, **options)

        return nn.SparseSequential(
            layer("SubmanifoldConv", 3, 2, 3, dilation=2),
            torch.nn.ReLU(),
            layer("SparseConv", 2, 2, 3, stride=2, padding=1),
            layer("SparseInverseConv", 2, 2, 3),
            layer("SparseMaxPool", 2),
            layer("SparseConvTranspose", 2, 1, 2, stride=2, bias=False),
        )

    losses = (
        nn.EMDLoss(tolerance=0, squared=True),
        nn.ChamferLoss(reduction="sum"),
        nn.PolygonDiceLoss(inv_smoothness=2),
    )
    return dict(zip(["emd", "chamfer", "dice", 2, 3], [*losses, network(2), network(3)], strict=True))


def outputs(modules):
    x = torch.arange(72.0).cos().view(2, 12, 3)
    found = [modules["emd"](*x), modules["chamfer"](*x), modules["dice"](x[0, :, :2] + 2, x[1] > 0)]
    for dims in (2, 3):
        coords = (torch.arange(4**dims).view(1, *[4] * dims) % 5 == 0).nonzero()[:4]
        found.append(modules[dims](nn.SparseTensor(x[0, :4], coords, [4] * dims, 1)).dense().detach())
    return found


def test_the_modules_and_state_dicts_of_version_1_open():
    stored, fresh = torch.load(VERSION_1, weights_only=False), modules()
    for name, module in fresh.items():
        module.load_state_dict(stored["states"][name])
    assert repr(stored["modules"]) == repr(fresh)
    assert_close(outputs(stored["modules"]), stored["outputs"])
    assert_close(outputs(fresh), stored["outputs"])
