"""Faults around a call: no memory, an unusable kernel cache, the wrong NVRTC, a fork, and leaks."""

import contextlib
import ctypes
import functools
import gc
import itertools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import polykern as pk
from test_runtime import CALLS, float32, points, remembered, run_python, tensor_on

OUT_OF_MEMORY = """
import torch, polykern as pk
ones, zeros = torch.ones(1 << 22, 1, device="cuda"), torch.zeros(1 << 22, dtype=torch.int32, device="cuda")
calls = {
    "output": lambda: pk.gather(ones, zeros).sum(),
    "small scratch": lambda: pk.scatter_add(ones[: 1 << 18], zeros[: 1 << 18], size=1) * 16,
    "large scratch": lambda: pk.scatter_add(ones, zeros, size=1),
}
small = ones[:2].sum()
for name, call in calls.items():
    torch.cuda.empty_cache()
    before = torch.cuda.memory_allocated()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        call()
    except torch.OutOfMemoryError as error:
        assert "Tried to allocate 2.00 MiB" not in str(error), "the few bytes of a sum should fit"
        print(name)
    assert torch.cuda.memory_allocated() == before
    assert pk.gather(ones, zeros[:1]).item() == 1
    torch.cuda.set_per_process_memory_fraction(1.0)
    assert call().item() == 1 << 22
"""


@pytest.mark.gpu
def test_calls_work_after_pytorch_runs_out_of_memory():
    assert run_python("-c", OUT_OF_MEMORY).splitlines() == ["output", "small scratch", "large scratch"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_calls_work_after_each_of_cupys_allocations_fails(name):
    cupy = pytest.importorskip("cupy")
    pool, x, array = cupy.cuda.MemoryPool(), cupy.asarray(points()), remembered(lambda v: cupy.asarray(float32(v)))
    expected = CALLS[name](array, x).get()

    def call_with_room_for(count):
        made = itertools.count()
        with cupy.cuda.using_allocator(lambda size: pool.malloc(size if next(made) < count else 1 << 42)):
            return CALLS[name](array, x).get()

    for count in itertools.count():
        with contextlib.suppress(cupy.cuda.memory.OutOfMemoryError):
            np.testing.assert_array_equal(call_with_room_for(count), expected)
            break
        assert pool.used_bytes() == 0
        np.testing.assert_array_equal(CALLS[name](array, x).get(), expected)
    assert count > 0


class Heap(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [("fields", ctypes.c_size_t * 10)]


def held_on_host():
    """The bytes that malloc has given out, and the number of Python's small objects."""
    gc.collect()
    measure = ctypes.CDLL(None).mallinfo2
    measure.restype = Heap
    fields = measure().fields
    return np.array([fields[4] + fields[7], sys.getallocatedblocks()])


def leak_figures(library):
    """Prints what 100,000 calls add to the host's heap, its objects, an input's references and the device's memory."""
    if library == "cupy":
        import cupy

        make, synchronize = lambda values: cupy.asarray(float32(values)), cupy.cuda.Device().synchronize
        on_device = cupy.get_default_memory_pool().used_bytes
    elif library == "cuda":
        make, synchronize, on_device = tensor_on("cuda"), torch.cuda.synchronize, torch.cuda.memory_allocated
    else:
        make, synchronize, on_device = float32, int, int
    x, array = make(points()[:, :50]), remembered(make)

    def refused():
        with contextlib.suppress(ValueError):
            pk.fps(x, 2, lengths=[1, 2, 3])

    calls = [functools.partial(call, array, x) for call in CALLS.values()]
    calls += [refused, lambda: pk.fps(x, 2, lengths=[3, 4])]
    if library == "cuda":
        calls.append(lambda: pk.chamfer(x[0].detach().requires_grad_(), x[1]).backward())

    def held_after(count):
        for call in itertools.islice(itertools.cycle(calls), count):
            call()
        synchronize()
        return np.array([*held_on_host(), sys.getrefcount(x), on_device()])

    before = held_after(10_000)
    print(*held_after(100_000) - before)


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
@pytest.mark.parametrize("library", ["numpy", *(pytest.param(on, marks=pytest.mark.gpu) for on in ("cuda", "cupy"))])
def test_many_calls_leak_nothing(library):
    if library == "cupy":
        pytest.importorskip("cupy")
    figures = run_python("-c", f"import test_faults; test_faults.leak_figures({library!r})")
    heap, objects, references, on_device = map(int, figures.split())
    # The least leak in one operation would be 200,000 bytes or 6,000 objects.
    assert heap < 100_000
    assert objects < 1_000
    assert (references, on_device) == (0, 0)


SAMPLE = """
import cupy, numpy, polykern as pk
x = numpy.random.default_rng(0).random((300, 3), "float32")
assert pk.fps(cupy.asarray(x), 9).get().tolist() == pk.fps(x, 9).tolist()
"""


@pytest.fixture
def sample(tmp_path):
    """Compares the GPU with the CPU in a new process, whose cache is `tmp_path/cache`."""
    pytest.importorskip("cupy")

    def run(prelude="", **variables):
        start = f"import ctypes, os, resource, sys\n{prelude}\nos.execv(sys.executable, sys.argv[1:])"
        run_python("-c", start, sys.executable, "-c", SAMPLE, POLYKERN_CACHE=str(tmp_path / "cache"), **variables)

    return run


def entries(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.gpu
def test_sixteen_processes_fill_one_private_cache_and_damage_is_repaired(sample, tmp_path):
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: sample("os.umask(0)"), range(16)))
    whole = entries(tmp_path / "cache")
    assert {path.suffix for path in whole} == {".kernel"}
    assert [path.stat().st_mode & 0o077 for path in (tmp_path / "cache", *whole)] == [0] * (1 + len(whole))
    written = [path.stat().st_ino for path in whole]
    sample()
    assert [path.stat().st_ino for path in whole] == written
    for damage in (lambda entry: entry[:1000], lambda entry: entry[:1000] + bytes(len(entry) - 1000)):
        for path, entry in whole.items():
            path.write_bytes(damage(entry))
        sample()
        assert entries(tmp_path / "cache") == whole


UNUSABLE_CACHES = {
    # Root loses its power to write anywhere: prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE).
    "read-only": (0o500, "ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)"),
    # A write fails part of the way through a kernel.
    "full": (0o700, "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"),
    "public": (0o777, ""),
}


@pytest.mark.gpu
@pytest.mark.parametrize(("mode", "prelude"), UNUSABLE_CACHES.values(), ids=UNUSABLE_CACHES)
def test_an_unusable_cache_costs_only_time(sample, tmp_path, mode, prelude):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(mode)
    sample(prelude, PYTHONDONTWRITEBYTECODE="1")
    assert entries(tmp_path / "cache") == {}


NVRTC = """
int nvrtcVersion(int *major, int *minor) { *major = MAJOR; *minor = 1; return 0; }
int nvrtcGetNumSupportedArchs(int *count) { *count = 1; return 0; }
int nvrtcGetSupportedArchs(int *architectures) { *architectures = 70; return 0; }
"""
UNREACHED = "CreateProgram CompileProgram DestroyProgram GetProgramLogSize GetProgramLog GetCUBINSize GetCUBIN"
UNREACHED += " GetPTXSize GetPTX"


@pytest.mark.gpu
@pytest.mark.parametrize(("major", "reason"), [(11, "older than CUDA 12"), (99, "too new for this driver")])
def test_an_unsuitable_nvrtc_is_named_with_the_remedy_or_passed_over(sample, tmp_path, major, reason):
    library = tmp_path / "nvidia/cu13/lib/libnvrtc.so.13"
    library.parent.mkdir(parents=True)
    source = NVRTC + "".join(f"int nvrtc{name}(void) {{ return 1; }}\n" for name in UNREACHED.split())
    command = ["cc", "-shared", "-fPIC", f"-DMAJOR={major}", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    message = rf"(?s)pip install -U \S*nvidia-cuda-nvrtc.*libnvrtc.so.13: NVRTC {major}.1 is {reason}"
    with pytest.raises(AssertionError, match=message):
        sample(POLYKERN_NVRTC=str(library))
    code = f"import sys, json, polykern as pk; sys.path.insert(0, {str(tmp_path)!r}); print(json.dumps(pk.info()))"
    found = type(pk.info())(*json.loads(run_python("-c", code)))
    assert found.gpu_problem is None
    assert found.nvrtc_path != str(library)


FORK = """
import os, torch, polykern as pk
x = torch.tensor([[0.0], [1.0], [5.0]], device="cuda")
pk.fps(x, 2)
if os.fork() == 0:
    try:
        pk.fps(x, 2)
    except RuntimeError as error:
        print(error)
    print(pk.fps([[0], [1], [5]], 2), flush=True)
    os._exit(0)
os.wait()
print(pk.fps(x, 2).tolist())
"""


@pytest.mark.gpu
def test_a_forked_child_is_told_to_spawn_and_keeps_the_cpu():
    message, *results = run_python("-c", FORK).splitlines()
    assert "spawn" in message
    assert results == ["[0 2]", "[0, 2]"]
