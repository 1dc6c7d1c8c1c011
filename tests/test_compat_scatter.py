"""The torch_scatter drop-in, against PyTorch's own scatter."""

import math

import pytest
import torch
from torch.testing import assert_close

from polykern.compat import torch_scatter as ts
from polykern.compat.torch_scatter.utils import broadcast
from test_runtime import run_python

REDUCTIONS = {"sum": "sum", "mul": "prod", "mean": "mean", "min": "amin", "max": "amax"}
# The shape of the values, that of the index, and the axis.
LAYOUTS = [
    ((9,), (9,), -1),
    ((9, 4), (9,), 0),
    ((3, 9), (9,), 1),
    ((2, 9, 3, 2), (9,), -3),
    ((3, 9), (3, 9), -1),
    ((9, 3), (9, 3), 0),
    ((9, 3), (9, 1), 0),
    ((2, 9, 3), (2, 9), 1),
    ((2, 3, 9, 4), (2, 1, 9, 4), 2),
    ((0, 3), (0,), 0),
    ((0, 9), (0, 9), 1),
]
SIZE = 5


def inputs(device, shape, index_shape):
    generator = torch.Generator().manual_seed(0)
    src = torch.randn(shape, dtype=torch.float64, generator=generator)
    return src.to(device).requires_grad_(), torch.randint(SIZE - 1, index_shape, generator=generator).to(device)


def plain(src, index, dim, reduce, out=None):
    shape = list(src.shape)
    shape[dim] = SIZE
    start = src.new_full(shape, reduce == "mul") if out is None else out
    return start.scatter_reduce(dim, broadcast(index, src, dim), src, REDUCTIONS[reduce], include_self=out is not None)


def assert_same_with_gradient(found, expected, src):
    assert_close(found, expected)
    assert found.is_contiguous()
    assert_close(*(torch.autograd.grad(each.sin().sum(), src) for each in (found, expected)))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_scatter_along_any_axis(device, reduce):
    for shape, index_shape, dim in LAYOUTS:
        src, index = inputs(device, shape, index_shape)
        for given in (index, broadcast(index, src, dim)):
            found = ts.scatter(src, given, dim, dim_size=SIZE, reduce=reduce)
            assert_same_with_gradient(found, plain(src, index, dim, reduce), src)
        assert ts.scatter(src, index, dim, reduce=reduce).size(dim) == (index.max() + 1 if index.numel() else 0)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_out_takes_part(device, reduce):
    for shape, index_shape, dim in LAYOUTS:
        src, index = inputs(device, shape, index_shape)
        out = torch.full_like(plain(src, index, dim, "sum"), 0.25)
        expected = plain(src, index, dim, "sum" if reduce == "mean" else reduce, out.clone())
        if reduce == "mean":
            expected = expected / plain(torch.ones_like(src), index, dim, "sum").clamp(min=1)
        assert ts.scatter(src, index, dim, out, reduce=reduce) is out
        assert_same_with_gradient(out, expected, src)


@pytest.mark.parametrize("function", [ts.scatter_min, ts.scatter_max])
def test_an_extreme_comes_with_its_place(device, function):
    for shape, index_shape, dim in LAYOUTS:
        src, index = inputs(device, shape, index_shape)
        values, places = function(src, index, dim, dim_size=SIZE)
        padded = torch.cat([src, src.sum(dim, keepdim=True) * 0], dim)
        assert torch.equal(values, padded.gather(dim, places))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64])
def test_integers_keep_their_type(device, dtype):
    src, index = torch.tensor([200, 101, 7], dtype=dtype, device=device), torch.tensor([0, 0, 2], device=device)
    for reduce, expected in (("mean", [150, 0, 7]), ("min", [101, 0, 7])):
        found = ts.scatter(src, index, reduce=reduce)
        assert (found.dtype, found.tolist()) == (dtype, expected)


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_segments(device, reduce):
    """The second list of offsets leaves out the first value and the last."""
    indptr = torch.tensor([[0, 2, 2, 5, 6, 6], [1, 1, 2, 2, 4, 5]], device=device)
    index = torch.tensor([[0, 0, 2, 2, 2, 3], [-1, 1, 3, 3, 4, -1]], device=device)
    src, _ = inputs(device, (2, 6, 3), ())
    items = [plain(rows[own >= 0], own[own >= 0], 0, reduce) for rows, own in zip(src, index, strict=True)]
    assert_close(ts.segment_csr(src, indptr, reduce=reduce), torch.stack(items))
    assert_close(ts.segment_coo(src[:1], index[:1], dim_size=SIZE, reduce=reduce)[0], items[0])
    assert_close(ts.segment_csr(src, indptr[:1], reduce=reduce), plain(src, index[0], 1, reduce))
    assert_same_with_gradient(ts.segment_csr(src[1], indptr[1], items[0].detach().clone(), reduce), items[1], src)


def test_gathers(device):
    src = torch.arange(12.0, device=device).view(2, 3, 2)
    indptr, index = (torch.tensor(x, device=device) for x in ([[0, 1, 1, 3], [0, 0, 2, 3]], [[0, 2, 2], [1, 1, 2]]))
    expected = src.gather(1, index[..., None].expand(2, 3, 2))
    for found in (ts.gather_coo(src, index), ts.gather_csr(src, indptr)):
        assert torch.equal(found, expected)
    assert ts.gather_csr(src[0, :, 0], indptr[0] + 1, src.new_full((5,), 9)).tolist() == [9, 0, 4, 4, 9]


def test_composites(device):
    src, index = inputs(device, (2, 30, 3), (30,))
    softmax, log_softmax = ts.scatter_softmax(src + 800, index, 1), ts.scatter_log_softmax(src, index, 1)
    logsumexp, std = ts.scatter_logsumexp(src, index, 1, dim_size=SIZE), ts.scatter_std(src, index, 1)
    own = src[:, index == 2]
    found = softmax[:, index == 2], log_softmax[:, index == 2], logsumexp[:, 2], std[:, 2]
    expected = own.softmax(1), own.log_softmax(1), own.logsumexp(1), own.std(1)
    for pair in zip(found, expected, strict=True):
        assert_close(*pair, rtol=1e-6, atol=1e-9)
        gradients = (torch.autograd.grad(each.sin().sum(), src, retain_graph=True) for each in pair)
        assert_close(*gradients, rtol=1e-5, atol=1e-7)
    assert not logsumexp[:, -1].any()
    out = torch.tensor([0.0, 3.0])
    ts.scatter_logsumexp(torch.tensor([0.0, -math.inf]), torch.tensor([0, 1]), out=out)
    assert_close(out, torch.tensor([math.log(2), 3.0]))


def pool(src: torch.Tensor, index: torch.Tensor, indptr: torch.Tensor) -> torch.Tensor:
    weighted = src * ts.scatter_softmax(src, index, 0, 5)
    return ts.scatter(weighted, index, 0, None, 5, "max") + ts.segment_csr(src, indptr, None, "mean")


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
@pytest.mark.needs("torch", "2.7")
def test_scripts_and_compiles(device):
    given = *inputs(device, (9, 2, 3), (9,)), torch.tensor([0, 2, 2, 3, 8, 9], device=device)
    scripted = [torch.jit.script(pool)] if hasattr(torch.jit, "script") else []
    for function in (*scripted, torch.compile(pool, fullgraph=True, backend="aot_eager")):
        assert_same_with_gradient(function(*given), pool(*given), given[0])


def test_bad_calls_are_named():
    src, index = torch.ones(2, 2), torch.tensor([[0, 2], [1, 1]])
    with pytest.raises(IndexError):
        ts.scatter(src, index, dim_size=2)
    with pytest.raises(ValueError, match="reduce is 'median'"):
        ts.scatter(src, index, reduce="median")
    with pytest.raises(ValueError, match=r"out has shape \[4, 3\]"):
        ts.scatter(src, index, out=torch.zeros(4, 3))
    with pytest.raises(ValueError, match="offsets runs from 0 to 3"):
        ts.segment_csr(src, torch.tensor([0, 3]))


def test_install_serves_the_submodules():
    run_python(
        "-c",
        """
import polykern
polykern.compat.install("torch_scatter")
import torch_scatter
from torch_scatter.composite.softmax import scatter_softmax
from torch_scatter.scatter import scatter
from torch_scatter.segment_csr import segment_csr
from torch_scatter.utils import broadcast
assert (torch_scatter.scatter, torch_scatter.segment_csr) == (scatter, segment_csr)
assert torch_scatter.scatter_softmax is scatter_softmax and scatter.__module__.startswith("polykern")
""",
    )
