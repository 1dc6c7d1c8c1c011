"""What every operation shares: array libraries, processes, threads, streams and the dispatcher."""

import copy
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import polykern as pk

SQUARE = [[[1.0, 1.0], [6.0, 1.5], [6.5, 6.0], [1.0, 5.0]]]
SITES = [[0, 1, 1], [0, 1, 2], [0, 3, 3]]

# Each takes a function that makes an array, and [2, 300, 3] points.
CALLS = {
    "fps": lambda _, x: pk.fps(x, 40),
    "knn": lambda _, x: pk.knn(x, x[:, :50], 4).distances,
    "ball_query": lambda _, x: pk.ball_query(x, x[:, :50], 0.3, 4),
    "chamfer": lambda _, x: pk.chamfer(x[0], x[1]),
    "emd": lambda _, x: pk.emd(x[0, :40], x[1, :40], tolerance=0).cost,
    "rasterize": lambda _, x: pk.rasterize(x[:, :5, :2] * 8, 8, 8),
    "polygon_dice": lambda _, x: pk.polygon_dice(x[:, :5, :2] * 3, x[:, :3]),
    "match": lambda _, x: pk.match(x, low=0.3, high=0.999, allow_low_quality=True),
    "match_boxes": lambda array, x: pk.match_boxes(
        x[0, :4, :1].T.cumsum(1), array([[0.0, 0, 2, 2]]), low=0.3, high=0.7
    ),
    "gather": lambda array, x: pk.gather(x[0], array([2, -1])),
    "scatter_add": lambda array, x: pk.scatter_add(x[0, :3], array([1, 1, -1]), size=2),
    "conv": lambda array, x: pk.sparse.conv(
        x[0, :3], x[1, :18].reshape(2, 3, 3, 3), pk.sparse.rulebook(array(SITES), (4, 4), 3, submanifold=True)
    ),
}


def points():
    return np.random.default_rng(0).random((2, 300, 3), np.float32)


def tensor_on(device):
    return lambda values: torch.tensor(values, device=device)


def float32(values):
    array = np.array(values)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def remembered(make):
    """`make`, but each array is made only once, since an upload waits."""
    made = {}
    return lambda values: made[str(values)] if str(values) in made else made.setdefault(str(values), make(values))


def run_python(*arguments, **variables):
    """The output of a new process, which can import the tests."""
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path} | variables
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", CALLS)
def test_tensors_agree_with_numpy_also_under_autocast(device, name):
    expected = CALLS[name](float32, points())
    assert isinstance(expected, np.ndarray | np.generic)
    x = torch.tensor(points(), device=device)
    found = CALLS[name](tensor_on(device), x)
    assert found.device == x.device
    assert_close(found.cpu(), torch.as_tensor(expected), atol=1e-5, rtol=1e-4)
    if name != "conv":
        with torch.autocast(device, torch.bfloat16):
            assert_close(CALLS[name](tensor_on(device), x), found)


def test_any_layout_and_dlpack_give_the_same_result():
    class Foreign:
        def __dlpack__(self, **options):
            return x.__dlpack__(**options)

        def __dlpack_device__(self):
            return x.__dlpack_device__()

    x = points()
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for given in (x.astype(">f4"), np.asfortranarray(x), x[:, ::-1].copy()[:, ::-1], unaligned, Foreign()):
        np.testing.assert_array_equal(pk.fps(given, 20), pk.fps(x, 20))


def test_what_is_not_coordinates_is_named():
    for given, error, message in [
        (np.zeros((4, 3), complex), TypeError, "points has type complex128"),
        ([[1, 2], [3]], ValueError, "points cannot be read"),
        (np.array([[2**60]]), ValueError, "points holds 1152921504606846976"),
        (torch.eye(3).to_sparse(), TypeError, "points has layout"),
    ]:
        with pytest.raises(error, match=message):
            pk.fps(given, 1)


def test_import_needs_neither_torch_nor_a_gpu():
    code = "import sys, polykern as pk; print(pk.fps([[0], [1], [5]], 2), 'torch' in sys.modules, pk.info().threads)"
    assert run_python("-c", code, POLYKERN_THREADS="3").split() == ["[0", "2]", "False", "3"]


def test_a_whole_result_in_place_of_an_array_names_its_fields():
    for points in (np.eye(3), torch.eye(3, requires_grad=True)):
        with pytest.raises(TypeError, match="indices is a whole Neighbors; give one of its fields: indices, distances"):
            pk.gather(points, pk.knn(points, points, 2))


def test_the_command_starts_without_numpy():
    code = "import sys, polykern.__main__; print('numpy' in sys.modules, sys.modules['polykern'].fps([[0], [5]], 2))"
    assert run_python("-c", code).split() == ["False", "[0", "1]"]


def test_a_library_whose_import_is_blocked_counts_as_absent():
    code = "import sys; sys.modules.update(torch=None, cupy=None, jax=None); import polykern as pk; "
    assert run_python("-c", code + "print(pk.fps([[0], [1], [5]], 2))").split() == ["[0", "2]"]


def sample_many(_=None):
    """Enough work for the thread pool."""
    return pk.fps(torch.rand(8, 4000, 3, generator=torch.Generator().manual_seed(0)), 200)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers_after_the_parent_has_run(start):
    expected = sample_many()
    options = {"num_workers": 1, "multiprocessing_context": start, "timeout": 120}
    for found in torch.utils.data.DataLoader(range(2), collate_fn=sample_many, **options):
        assert torch.equal(found, expected)


THREADS = """
import sys, polykern as pk
if sys.argv[1] != "none":
    import torch
    torch.set_num_threads(int(sys.argv[1]))
print(pk.info().threads)
"""


@pytest.mark.parametrize(
    ("own", "of_torch", "of_openmp", "expected"), [("", "none", "3", 3), ("", "5", "3", 5), ("7", "5", "3", 7)]
)
def test_the_thread_count_follows_pytorch_and_openmp(own, of_torch, of_openmp, expected):
    assert int(run_python("-c", THREADS, of_torch, POLYKERN_THREADS=own, OMP_NUM_THREADS=of_openmp)) == expected


WORKER = """
import os, torch, polykern as pk, test_runtime
def threads_started(_):
    before = len(os.listdir("/proc/self/task"))
    test_runtime.sample_many()
    return pk.info().threads, len(os.listdir("/proc/self/task")) - before
torch.set_num_threads(4)
print(*threads_started(0)[:1], *next(iter(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=threads_started))))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads through /proc")
def test_a_data_loader_worker_starts_no_threads():
    assert run_python("-c", WORKER, POLYKERN_THREADS="").split() == ["4", "1", "0"]


def test_several_threads_at_once(device):
    x = torch.tensor(points(), device=device)
    expected = [call(tensor_on(device), x) for call in CALLS.values()]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda call: call(tensor_on(device), x), [*CALLS.values()] * 5))
    assert_close(found, expected * 5, atol=0, rtol=0)


def test_losses_reduce_pickle_and_copy(device):
    x, y = torch.tensor(points(), device=device).view(2, 3, 100, 3)
    vertices, target = torch.tensor(SQUARE * 2, device=device), torch.eye(8, device=device).expand(2, 8, 8)
    for module, inputs, expected in [
        (pk.nn.EMDLoss(squared=True), (x, y), pk.emd(x, y, squared=True).cost.mean()),
        (pk.nn.ChamferLoss(reduction="sum"), (x, y), pk.chamfer(x, y).sum()),
        (pk.nn.PolygonDiceLoss(reduction="none"), (vertices, target), pk.polygon_dice(vertices, target)),
    ]:
        for clone in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
            assert_close(clone(*inputs), expected)


def test_ddp_example_on_two_gloo_processes(tmp_path):
    example = Path(__file__).parent.parent / "examples" / "distributed.py"
    # A gloo thread that outlives the script aborts the process now and then, as it frees a tensor.
    (script := tmp_path / "script.py").write_text(
        "import pathlib, runpy\n"
        f"runpy.run_path({str(example)!r}, run_name='__main__')\n"
        "threads = [name.read_text() for name in pathlib.Path('/proc/self/task').glob('*/comm')]\n"
        "assert not any('gloo' in name for name in threads), threads\n"
    )
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    output = run_python(*launcher, str(script), "--steps", "40", "--points", "64", CUDA_VISIBLE_DEVICES="")
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert losses[-1] < 0.7 * losses[0]
    # A row that no rank had filled would make this zero.
    assert 0.1 < float(re.search(r"matching distance ([\d.]+)", output)[1]) < losses[0]


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_work_follows_the_current_stream(name):
    source = torch.tensor(points(), device="cuda")
    expected, x = CALLS[name](tensor_on("cuda"), source), torch.zeros_like(source)
    array = remembered(tensor_on("cuda"))
    CALLS[name](array, source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        found = CALLS[name](array, x.copy_(source)).cpu()
    assert torch.equal(found, expected.cpu())


@pytest.mark.gpu
def test_mixed_devices_are_an_error():
    x = torch.tensor(points(), device="cuda")
    with pytest.raises(ValueError, match="queries is on the CPU, but points is on cuda:0"):
        pk.knn(x, x.cpu(), 1)


CUPY = """
import sys
sys.modules["torch"] = None
import cupy, numpy, polykern as pk
host = numpy.random.default_rng(0).random((2, 200, 4), "float32")[..., :3]
with cupy.cuda.Stream(non_blocking=True):
    x = cupy.asarray(host)[:, ::-1]
    samples, cost = pk.fps(x, 30), pk.emd(x[0], x[1], tolerance=0).cost
    assert isinstance(samples, cupy.ndarray) and (samples.get() == pk.fps(host[:, ::-1], 30)).all()
    assert abs(cost.get() - pk.emd(*host, tolerance=0).cost) < 1e-5
    x[0, 5, 0] = numpy.nan
    try:
        pk.fps(x, 2)
    except ValueError as error:
        print(error)
"""


@pytest.mark.gpu
def test_cupy_without_torch_and_checked_calls():
    pytest.importorskip("cupy")
    assert "points holds NaN in item 0, row 5" in run_python("-c", CUPY, POLYKERN_CHECK="1")
