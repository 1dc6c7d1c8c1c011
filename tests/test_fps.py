import numpy as np
import pytest
import torch

import polykern as pk


def textbook(points, k, start=0):
    gaps, picks, radii = np.full(len(points), np.inf, points.dtype), [start], [np.inf]
    while len(picks) < k:
        gaps = np.minimum(gaps, sum(axis * axis for axis in (points - points[picks[-1]]).T))
        gaps[picks[-1]] = -1
        picks.append(int(gaps.argmax()))
        radii.append(np.sqrt(gaps[picks[-1]]))
    return picks, np.array(radii, points.dtype)


def cloud(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def on_x_axis(values, device, dtype=torch.float32):
    return torch.nn.functional.pad(torch.as_tensor(values, dtype=dtype, device=device)[:, None], (0, 2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("size", "dims", "k"), [(100, 1, 100), (1000, 3, 300), (9000, 3, 700), (600, 33, 80)])
def test_is_the_textbook_loop(device, dtype, size, dims, k):
    points = cloud(size, dims, dtype=dtype)
    indices, radii = pk.fps(torch.from_numpy(points).to(device), k, start=7, return_radii=True)
    expected, expected_radii = textbook(points, k, 7)
    assert (indices.dtype, indices.device.type, indices.tolist()) == (torch.int64, device, expected)
    np.testing.assert_array_equal(radii.cpu().numpy(), expected_radii, strict=True)


def test_cases_that_other_libraries_get_wrong(device):
    assert pk.fps(on_x_axis([0, 0, 1, 1], device), 4).tolist() == [0, 2, 1, 3]
    assert pk.fps(on_x_axis([1, 0.5, 0], device), 2).tolist() == [0, 2]
    for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.int32):
        assert pk.fps(on_x_axis([0, 300, 1000], device, dtype), 2).tolist() == [0, 2]
    assert pk.fps(on_x_axis(torch.arange(4_000_000), device), 2).tolist() == [0, 3_999_999]
    scan = torch.from_numpy(cloud(732, 4)).to(device)
    assert pk.fps(scan[:, :3], ratio=100 / 732).tolist() == textbook(cloud(732, 4)[:, :3], 100)[0]
    with pytest.raises(ValueError, match=r"k is 6.* 5 points"):
        pk.fps(scan[:5], 6)


def test_numpy_and_lists():
    points = cloud(50, 4)[::-1, :3].astype(">f4")
    points.flags.writeable = False
    found = pk.fps(points, np.int32(9), start=np.int64(3))
    assert (type(found), found.dtype, found.tolist()) == (np.ndarray, np.int64, textbook(points, 9, 3)[0])
    assert pk.fps([[0], [2**40], [2**40 + 1]], 3).tolist() == [0, 2, 1]


def test_a_float32_ratio_of_k_over_n_gives_k():
    points = cloud(732, 2)
    assert [len(pk.fps(points, ratio=np.float32(k / 732))) for k in range(733)] == list(range(733))
    assert pk.fps(cloud(2, 30, 2), ratio=torch.tensor([0.1, 0.1])).shape == (2, 3)


@pytest.mark.parametrize("tables", [list, np.array, torch.int32, torch.int64])
def test_padded_and_packed_batches(device, tables):
    def table(values):
        return torch.tensor(values, dtype=tables, device=device) if isinstance(tables, torch.dtype) else tables(values)

    array, lengths, starts = cloud(3, 40, 3), [40, 0, 5], [39, 0, 2]
    long, short = textbook(array[0], 8, 39)[0], textbook(array[2, :5], 5, 2)[0]
    array[2, 5:] = np.nan
    points = torch.from_numpy(array).to(device)
    padded = {"lengths": table(lengths), "start": table(starts)}
    assert pk.fps(points, 8, **padded).tolist() == [long, [-1] * 8, short + [-1] * 3]
    assert pk.fps(points, table([1, 2, 3]), **padded).tolist() == [[39, -1, -1], [-1] * 3, short[:3]]
    assert pk.fps(points, ratio=0.2, **padded).tolist() == [long, [-1] * 8, [2] + [-1] * 7]
    rows, packed = torch.cat([points[0], points[2, :5]]), {"offsets": table([0, 40, 40, 45]), "start": table(starts)}
    assert pk.fps(rows, 4, **packed).tolist() == long[:4] + [40 + index for index in short[:4]]
    assert pk.fps(rows, ratio=[0.2, 1, 1], **packed).tolist() == long + [40 + index for index in short]


@pytest.mark.parametrize(("size", "dims", "k"), [(100, 2, 100), (2000, 3, 400), (30_000, 4, 3000), (600, 33, 80)])
def test_continuing_gives_the_same_samples(device, size, dims, k):
    points = torch.from_numpy(cloud(2, size, dims)).to(device)
    whole, radii = pk.fps(points, k, start=5, return_radii=True)
    for given in (1, k // 3, k):
        found, found_radii = pk.fps(points, k, picked=whole[:, :given], return_radii=True)
        assert torch.equal(found, whole)
        assert torch.equal(found_radii[:, given:], radii[:, given:])
        assert found_radii[:, :given].isinf().all()


def test_picked_rows_in_each_layout(device):
    line = on_x_axis([0, 1, 2, 6, 7, 10], device)
    assert pk.fps(line, 4, picked=[5, 1]).tolist() == [5, 1, 3, 0]
    assert pk.fps(line, 2, picked=[], start=4).tolist() == [4, 0]
    pair = torch.stack([line, line])
    for picked in ([[5, 1], []], torch.tensor([[5, 1], [-1, -1]], dtype=torch.int32, device=device)):
        assert pk.fps(pair, 3, picked=picked, start=3).tolist() == [[5, 1, 3], [3, 0, 5]]
    rows = torch.tensor([2, 11, 7], device=device)
    assert pk.fps(pair.view(12, 3), 3, offsets=[0, 6, 12], picked=rows).tolist() == [2, 5, 3, 11, 7, 9]


def test_empty_inputs(device):
    for shape, k, expected in [
        ((0, 3), 2, (0,)),
        ((0, 5, 3), 2, (0, 2)),
        ((2, 0, 3), 2, (2, 0)),
        ((2, 5, 3), 0, (2, 0)),
    ]:
        assert [part.shape for part in pk.fps(torch.zeros(shape, device=device), k, return_radii=True)] == [
            expected
        ] * 2


def test_random_starts(device):
    array = cloud(200, 10, 3)
    points = torch.from_numpy(array).to(device)
    seeded = pk.fps(points, 4, start="random", seed=1).tolist()
    assert (
        seeded
        == pk.fps(array, 4, start="random", seed=1).tolist()
        != pk.fps(array, 4, start="random", seed=2**64 - 1).tolist()
    )
    assert seeded == [textbook(item, 4, picks[0])[0] for item, picks in zip(array, seeded, strict=True)]
    assert {picks[0] for picks in seeded} == set(range(10))
    for values, reseed in ((points, torch.manual_seed), (array, np.random.seed)):
        reseed(3)
        first, second = (pk.fps(values, 1, start="random").tolist() for _ in range(2))
        reseed(3)
        assert pk.fps(values, 1, start="random").tolist() == first != second


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "k or ratio"),
        ({"k": 2, "ratio": 0.5}, ValueError, "not both"),
        ({"k": -1}, ValueError, "k is -1"),
        ({"k": 10**30}, ValueError, "64 bits"),
        ({"k": 0.5}, TypeError, "k holds 0.5"),
        ({"k": True}, TypeError, "k holds True"),
        ({"k": [[1], [2]]}, TypeError, r"k holds \[1\]"),
        ({"k": [1, 2, 3]}, ValueError, "3 entries"),
        ({"ratio": 1.5}, ValueError, "ratio is 1.5"),
        ({"ratio": "half"}, TypeError, "ratio holds 'half'"),
        ({"k": 2, "start": 5}, IndexError, "start is 5"),
        ({"k": 2, "start": 1.0}, TypeError, "start holds 1.0"),
        ({"k": 2, "start": "first"}, ValueError, "start is 'first'"),
        ({"k": 2, "seed": 1}, ValueError, "seed is 1"),
        ({"k": 2, "picked": [0, 1]}, ValueError, r"picked has shape \(2,\); give \[2, P\]"),
        ({"k": 2, "picked": [[0, 1, 2], [0]]}, ValueError, "count towards k"),
        ({"k": 2, "picked": [[0], [5]]}, ValueError, "picked holds 5"),
        ({"k": 2, "picked": [[0.5], [1]]}, TypeError, "picked"),
        ({"k": 2, "lengths": [5, 6]}, ValueError, r"lengths\[1\] is 6"),
        ({"k": 2, "offsets": [0, 5, 10]}, ValueError, "packed"),
    ],
)
def test_bad_arguments(device, arguments, error, message):
    with pytest.raises(error, match=message):
        pk.fps(torch.zeros(2, 5, 3, device=device), **arguments)


def test_nan_is_an_error_on_the_cpu():
    points = cloud(2, 5, 3)
    points[1, 3, 2] = np.nan
    with pytest.raises(ValueError, match="item 1, row 3"):
        pk.fps(points, 2)


def test_threads_do_not_change_the_result():
    points, before = cloud(60_000, 3), pk.info().threads
    try:
        results = [(pk.set_threads(count), pk.fps(points, 3000).tolist())[1] for count in (1, 2, 5)]
    finally:
        pk.set_threads(before)
    assert results[0] == results[1] == results[2]


def test_radii_carry_no_gradient(device):
    points = torch.from_numpy(cloud(2, 30, 3)).to(device).requires_grad_()
    assert not pk.fps(points, 3, return_radii=True)[1].requires_grad


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.needs("torch", "2.7")
def test_compiles(device, dynamic):
    def sample(points):
        packed = pk.fps(points[0], ratio=0.5, offsets=[0, 10, 30], start="random", seed=3)
        return (
            pk.fps(points, points.shape[1] // 4),
            pk.fps(points, ratio=0.1),
            packed,
            pk.fps(points, 1, start="random"),
        )

    points = torch.from_numpy(cloud(2, 30, 3)).to(device)
    results = []
    for function in (sample, torch.compile(sample, fullgraph=True, dynamic=dynamic, backend="aot_eager")):
        torch.manual_seed(0)
        results.append([part.tolist() for part in function(points)])
    assert results[0] == results[1]


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(3, 500, 3), (3, 20_000, 3), (3, 900, 9)])
def test_replays_in_a_graph(shape):
    points, lengths = torch.zeros(shape, device="cuda"), torch.zeros(3, dtype=torch.int32, device="cuda")
    pk.fps(points, 200, lengths=lengths, start=[0, 1, 2])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = pk.fps(points, 200, lengths=lengths, start=[0, 1, 2])
    for sizes in ([shape[1], 100, 300], [5, shape[1], shape[1]]):
        points.normal_()
        lengths.copy_(torch.tensor(sizes))
        graph.replay()
        assert found.tolist() == pk.fps(points.cpu(), 200, lengths=sizes, start=[0, 1, 2]).tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(3, 500, 3), (3, 20_000, 3), (3, 900, 9)])
def test_bad_tables_on_the_gpu_poison_their_cloud(shape):
    points = torch.from_numpy(cloud(*shape)).cuda()
    expected = pk.fps(points, 20)
    expected[1] = -1
    indices, radii = pk.fps(points, 20, lengths=torch.tensor([shape[1], -4, shape[1]]).cuda(), return_radii=True)
    assert torch.equal(indices, expected)
    assert torch.equal(radii.isnan(), expected < 0)
    with pytest.raises(ValueError, match=r"earlier fps .* item 1"):
        pk.fps(points, 20)
    assert torch.equal(pk.fps(points, 20, start=torch.tensor([0, shape[1], 0]).cuda()), expected)
    with pytest.raises(IndexError, match=f"index {shape[1]}"):
        pk.fps(points, 20)


@pytest.mark.gpu
@pytest.mark.parametrize("dims", [3, 6])
@pytest.mark.parametrize(
    "kind", ["normal", "lattice", "line", "padded", "outlier", "spilled", "ragged", "dust", "many", "continued"]
)
def test_large_clouds_agree_with_the_cpu(kind, dims):
    points, arguments = cloud(216_000, dims), {"k": 30_000}
    if kind == "lattice":
        points = np.indices((60, 60, 60), np.float32).reshape(3, -1).T
    elif kind == "line":
        points = np.arange(216_000, dtype=np.float32)[:, None]
    elif kind == "padded":
        points[20_000:] = 0
    elif kind == "outlier":
        points[77] = 1e15
    elif kind == "spilled":
        points = cloud(2_000_000, dims)
    elif kind == "ragged":
        arguments = {"ratio": 0.25, "offsets": [*range(0, 30_000, 150), 35_000, 60_000, 215_000, 216_000]}
    elif kind == "dust":
        arguments = {"ratio": 0.25, "offsets": [*range(0, 9000, 3), *range(9000, 200_000, 300), 216_000]}
    elif kind == "many":
        points, arguments = cloud(300, 5000, dims), {"k": 1000}
    elif kind == "continued":
        points, arguments = cloud(2_000_000, dims), {"k": 30_000, "picked": np.arange(20_000)}
    expected = pk.fps(points, **arguments)
    np.testing.assert_array_equal(pk.fps(torch.from_numpy(points).cuda(), **arguments).cpu().numpy(), expected)
