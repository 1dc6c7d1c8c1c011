"""The rules of PyTorch, CuPy, DLPack and CUDA graphs, where arrays and streams pass from one to another."""

import ctypes
import time
import weakref

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

import polykern as pk
from test_runtime import CALLS, float32, points, remembered, run_python, tensor_on

LONG_SLEEP = 200_000_000


def test_lazily_negated_and_zero_tensors_are_read_as_their_values(device):
    x, first = torch.tensor(points()[0], device=device), torch.zeros(1, dtype=torch.int64, device=device)
    negated = torch.tensor([[1 + 2j]], device=device).conj().imag
    assert negated.is_neg()
    assert negated.is_contiguous()
    assert pk.gather(negated, first).item() == -2
    assert pk.scatter_add(torch.ones_like(negated), first, out=negated).item() == -1
    assert_close(pk.gather(x, torch._neg_view(first - 2)), x[2:3])
    # The gradient of `sgn` is a tensor with no memory.
    pk.knn(x.requires_grad_(), x.detach() + 1, 1).distances.sgn().sum().backward()
    assert not x.grad.any()


def test_forward_mode_derivatives_are_refused_rather_than_zero():
    x, indices = torch.tensor(points()[0]), torch.tensor([1])
    with pytest.raises(NotImplementedError, match="features has a tangent"):
        torch.func.jvp(lambda x: pk.gather(x, indices), (x,), (x,))
    with forward_ad.dual_level():
        with pytest.raises(NotImplementedError, match="y has a tangent"):
            pk.chamfer(x, forward_ad.make_dual(x, x))
        assert pk.chamfer(x, x) == 0
        assert pk.fps(forward_ad.make_dual(x, x), 1) == 0


def test_autograd_notices_writes_to_what_it_has_saved(device):
    x, first = torch.tensor(points()[0], device=device), torch.zeros(1, dtype=torch.int64, device=device)
    for loss in (lambda y: (y * x).sum(), lambda y: pk.chamfer(y, x)):
        value = loss(x.clone().requires_grad_())
        pk.scatter_add(torch.ones_like(x[:1]), first, out=x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            value.backward()


def agree_with_numpy(device):
    x = torch.tensor(points(), device=device, requires_grad=True)
    for call in CALLS.values():
        expected = torch.as_tensor(call(float32, points()))
        assert_close(call(tensor_on(device), x).cpu(), expected, atol=1e-5, rtol=1e-4)


ANOTHER_RELEASE = """
import sys, torch
torch.__version__ = torch.torch_version.TorchVersion("2.99.0")
del torch.Tensor.__dlpack_c_exchange_api__, torch._C._dynamo.guards._empty_strided_cuda
import test_exchange, test_operators
test_exchange.agree_with_numpy(sys.argv[1])
for name in test_operators.DIFFERENTIABLE:
    test_operators.test_func_grad_is_autograds_gradient(sys.argv[1], name)
with torch.profiler.profile() as profile:
    test_exchange.agree_with_numpy(sys.argv[1])
assert "polykern::fps" in {event.name for event in profile.events()}
"""


@pytest.mark.needs("torch", "2.4")
def test_an_untested_pytorch_goes_through_the_dispatcher(device):
    run_python("-c", ANOTHER_RELEASE, device)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync"),
        ("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1"),
    ],
)
def test_pytorchs_other_allocators(variable, value):
    run_python("-c", "import test_exchange; test_exchange.agree_with_numpy('cuda')", **{variable: value})


COMPILED = """
import torch, polykern as pk
x = torch.tensor([[0.0], [1.0], [5.0]])
print(torch.compile(lambda x: pk.gather(x, pk.fps(x, 2)), backend="eager", fullgraph=True)(x).tolist())
"""


@pytest.mark.needs("torch", "2.7")
def test_a_first_call_may_be_compiled():
    assert run_python("-c", COMPILED).strip() == "[[0.0], [5.0]]"


def capture_first_calls():
    x, array = torch.zeros(points().shape, device="cuda"), remembered(tensor_on("cuda"))
    calls = [call for name, call in CALLS.items() if name != "conv"]
    for call in calls:
        # The CPU's run only uploads the constants.
        call(lambda values: array(values).cpu(), torch.tensor(points()))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = [call(array, x) for call in calls]
    for values in (points(), points()[::-1].copy()):
        x.copy_(torch.tensor(values))
        graph.replay()
        assert_close(found, [call(array, x) for call in calls], atol=0, rtol=0)
    torch.cuda.set_stream(torch.cuda.Stream())
    (spoiled := torch.cuda.CUDAGraph()).capture_begin()
    with pytest.raises(RuntimeError, match="make this call outside the capture"):
        pk.sparse.from_dense(x[None])
    with pytest.raises(RuntimeError):
        spoiled.capture_end()


@pytest.mark.gpu
@pytest.mark.needs("torch", "2.7")
def test_a_first_call_may_be_captured_and_one_that_waits_says_so():
    run_python("-c", "import test_exchange; test_exchange.capture_first_calls()")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def delay(stream):
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        torch.cuda._sleep(LONG_SLEEP)


@pytest.mark.gpu
@pytest.mark.parametrize("recorded", [False, True])
def test_a_cupy_array_among_tensors_is_read_in_the_order_of_its_own_stream(cupy, recorded):
    x = torch.tensor(points()[0], device="cuda", requires_grad=recorded)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        indices = cupy.zeros(4, "int64")
        for value in (1, 2):
            delay(stream)
            indices.fill(value)
            assert_close(pk.gather(x, indices[::-1]), x[[value] * 4])
        if not recorded:
            torch.cuda._sleep(LONG_SLEEP)
            found = pk.gather(x, indices)
            indices.fill(3)
            assert_close(found, x[[2] * 4])


class Foreign:
    """Another library's array, which shows only some of what `array` has."""

    def __init__(self, array, names):
        self.array, self.names = array, names

    def __getattr__(self, name):
        if name not in self.names:
            raise AttributeError(name)
        return getattr(self.array, name)


PROTOCOLS = [("__dlpack__", "__dlpack_device__"), ("__cuda_array_interface__",)]


@pytest.mark.gpu
@pytest.mark.parametrize("has_cupy", [True, False])
def test_foreign_gpu_arrays_stay_on_the_gpu_in_order_and_are_released(cupy, monkeypatch, has_cupy):
    if not has_cupy:
        monkeypatch.setattr("importlib.import_module", lambda name: torch if name == "torch" else __import__("absent"))
    x = cupy.asarray(points()[0])
    for names in PROTOCOLS * 2:
        with cupy.cuda.Stream(non_blocking=True) as stream:
            late = cupy.zeros_like(x)
            delay(stream)
            late[...] = x
            # The slice starts inside its allocation.
            given = Foreign(late[5:], names)
            found, held = pk.fps(given, 9), weakref.ref(given.array)
            assert isinstance(found, cupy.ndarray if has_cupy else torch.Tensor)
            assert found.tolist() == pk.fps(points()[0, 5:], 9).tolist()
            del given
            # Another thread lets the array go, when the kernel has run.
            deadline = time.monotonic() + 30
            while held() is not None:
                assert time.monotonic() < deadline
                time.sleep(0.01)


@pytest.fixture
def jax_numpy(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax.numpy")


@pytest.mark.gpu
@pytest.mark.parametrize("has_cupy", [True, False])
def test_a_dropped_jax_array_outlives_the_kernel(cupy, jax_numpy, monkeypatch, has_cupy):
    host = np.random.default_rng(0).random((200_000, 3), np.float32)
    expected = pk.fps(host, 64).tolist()
    assert pk.fps(jax_numpy.asarray(host), 64).tolist() == expected
    jax_numpy.zeros_like(host).block_until_ready()
    if not has_cupy:
        monkeypatch.setattr("importlib.import_module", lambda name: torch if name == "torch" else __import__("absent"))
    for _ in range(3):
        x = jax_numpy.asarray(host).block_until_ready()
        torch.cuda._sleep(LONG_SLEEP)
        found = pk.fps(x, 64)
        del x
        reusers = [jax_numpy.zeros(host.shape, host.dtype).block_until_ready() for _ in range(4)]
        assert found.tolist() == expected
        del reusers


@pytest.mark.gpu
def test_a_jax_array_is_refused_as_out(jax_numpy):
    out = jax_numpy.zeros((2, 1))
    with pytest.raises(ValueError, match="out is read-only"):
        pk.scatter_add(jax_numpy.ones((1, 1)), jax_numpy.zeros(1, "int32"), out=out)
    assert not out.any()


class Exported(Foreign):
    """An array with DLPack's flags, whose address is split into a pointer and an offset."""

    def __init__(self, array, flags):
        super().__init__(array, ["__dlpack_device__"])
        self.flags = flags

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = contents(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        words, (flags, data, byte_offset) = (ctypes.c_uint64 * 10).from_address(address), (3, 4, 9)
        words[flags], words[data], words[byte_offset] = self.flags, words[data] - 8, words[byte_offset] + 8
        return capsule


@pytest.mark.parametrize("library", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
@pytest.mark.needs("numpy", "2.1")
def test_dlpacks_offset_and_read_only_flag_are_kept(library):
    arrays, (writable, read_only) = pytest.importorskip(library), (0, 1)
    x, first = arrays.asarray(np.arange(4.0)[:, None])[2:], arrays.asarray([0])
    row = pk.gather(Exported(x, read_only), first)
    with pytest.raises(ValueError, match="out is read-only"):
        pk.scatter_add(row, first, out=Exported(x, read_only))
    pk.scatter_add(row, first, out=Exported(x, writable))
    assert x.tolist() == [[4], [3]]


PER_THREAD = """
import cupy, numpy, polykern as pk
from concurrent.futures import ThreadPoolExecutor
def sample(seed):
    host, x = numpy.random.default_rng(seed).random((3000, 3), "float32"), cupy.zeros((3000, 3), "float32")
    x.set(host)
    return cupy.cuda.get_current_stream().ptr, bool((pk.fps(x, 500).get() == pk.fps(host, 500)).all())
print(set(ThreadPoolExecutor(4).map(sample, range(16))))
"""


@pytest.mark.gpu
def test_cupys_per_thread_default_streams(cupy):
    assert run_python("-c", PER_THREAD, CUPY_CUDA_PER_THREAD_DEFAULT_STREAM="1").strip() == "{(2, True)}"


@pytest.mark.gpu
def test_backward_runs_on_autograds_thread_and_the_forward_stream():
    x, y = torch.tensor(points(), device="cuda")
    (expected,) = torch.autograd.grad(pk.chamfer(x.requires_grad_(), y), x)
    scale = torch.zeros((), device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        late = x.detach().requires_grad_()
        loss = pk.chamfer(late, y)
        torch.cuda._sleep(LONG_SLEEP)
        assert torch.equal(torch.autograd.grad(loss, late, scale.fill_(1))[0], expected)
