import numpy as np
import pytest

import polykern as pk

POINTS = np.array([[5_400_000.123, 612_345.678, 99.001], [-1.5, 0.0, 1e-9]])


@pytest.mark.parametrize("extension", ["ply", "npy", "csv"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, ">f8", np.float16, np.int32])
def test_points_come_back_unchanged(tmp_path, extension, dtype):
    points = (POINTS % 1000 if dtype is np.float16 else POINTS).astype(dtype)[::-1]
    pk.write_points(tmp_path / f"a.{extension}", points)
    back = pk.read_points(tmp_path / f"a.{extension}")
    assert np.array_equal(back.astype(dtype), points)
    assert back.dtype == (np.float32 if dtype in (np.float32, np.float16) and extension != "csv" else np.float64)


def test_attributes_keep_their_types(tmp_path):
    attributes = {"red": np.array([1, 255], np.uint8), "time": np.array([0.1, 1e9], ">f8"), "seen": [True, False]}
    pk.write_points(tmp_path / "a.ply", POINTS, attributes)
    _, back = pk.read_points(tmp_path / "a.ply", return_attributes=True)
    assert {name: (column.dtype, column.tolist()) for name, column in back.items()} == {
        "red": (np.uint8, [1, 255]),
        "time": (np.float64, [0.1, 1e9]),
        "seen": (np.uint8, [1, 0]),
    }


def test_labels_need_csv(tmp_path):
    labels = {"label": ["oak, old", "=1+1"]}
    pk.write_points(tmp_path / "a.csv", POINTS, labels)
    assert pk.read_points(tmp_path / "a.csv", return_attributes=True)[1]["label"].tolist() == labels["label"]
    with pytest.warns(UserWarning, match="left out"):
        pk.write_points(tmp_path / "a.ply", POINTS, labels)


@pytest.mark.parametrize("array", [POINTS, np.asfortranarray(POINTS), POINTS.astype(">f4"), POINTS[None], POINTS[:0]])
def test_numpy_reads_and_writes_the_same_files(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    points = pk.read_points(str(tmp_path / "a.npy"))
    assert np.array_equal(points, array.reshape(-1, 3))
    pk.write_points(tmp_path / "b.npy", points)
    assert np.array_equal(np.load(tmp_path / "b.npy"), points)


def test_a_tensor_with_a_gradient_is_written(tmp_path):
    torch = pytest.importorskip("torch")
    pk.write_points(tmp_path / "a.ply", torch.eye(3).bfloat16().requires_grad_())
    assert np.array_equal(pk.read_points(tmp_path / "a.ply"), np.eye(3))


def test_dropped_rows_are_counted(tmp_path):
    np.savetxt(tmp_path / "a.xyz", np.vstack([POINTS, [np.nan] * 3]))
    with pytest.warns(UserWarning, match="dropped 1 of 3 rows"):
        assert np.array_equal(pk.read_points(tmp_path / "a.xyz"), POINTS)


def test_options_settle_what_a_file_cannot_say(tmp_path):
    (tmp_path / "a.txt").write_text("1,234\t2\t3\n")
    with pytest.raises(ValueError, match=r"line 1.*decimal"):
        pk.read_points(tmp_path / "a.txt")
    assert pk.read_points(tmp_path / "a.txt", decimal="comma").tolist() == [[1.234, 2, 3]]
    np.arange(10, dtype="<f4").tofile(tmp_path / "a.bin")
    assert pk.read_points(tmp_path / "a.bin", columns=5).tolist() == [[0, 1, 2], [5, 6, 7]]


def test_bad_calls_raise_and_leave_the_old_file(tmp_path):
    path = tmp_path / "a.ply"
    path.write_text("old")
    with pytest.raises(FileNotFoundError, match=r"missing\.ply"):
        pk.read_points(tmp_path / "missing.ply")
    with pytest.raises(ValueError, match="columns"):
        pk.read_points(path, columns=-1)
    with pytest.raises(ValueError, match=r"shape \(2, 4\)"):
        pk.write_points(path, np.zeros((2, 4)))
    with pytest.raises(ValueError, match="one value for each point"):
        pk.write_points(path, POINTS, {"red": [1]})
    with pytest.raises(ValueError, match="other than x"):
        pk.write_points(path, POINTS, {"X": [1, 2]})
    with pytest.raises(TypeError, match="real numbers"):
        pk.write_points(path, POINTS * 1j)
    with pytest.raises(TypeError, match="integers, floats or strings"):
        pk.write_points(path, POINTS, {"phase": [1j, 2j]})
    assert path.read_text() == "old"


@pytest.mark.parametrize("count", [4, 12, 512, 2048, 10_000])
@pytest.mark.parametrize("low", [-1, 0])
def test_a_normalised_bin_file_asks_for_its_columns(tmp_path, count, low):
    points = np.random.default_rng(count).uniform(low, 1, (count, 3)).astype("<f4")
    points.tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match="columns=N"):
        pk.read_points(tmp_path / "a.bin")
    assert np.array_equal(pk.read_points(tmp_path / "a.bin", columns=3), points)


@pytest.mark.parametrize("shape", [(2, 100), (3, 40), (6, 256), (1, 3, 100_000)])
def test_a_channels_first_array_is_refused_until_columns_is_given(tmp_path, shape):
    array = np.random.default_rng(0).random(shape)
    np.save(tmp_path / "a.npy", array)
    channels = array.reshape(shape[-2:])
    with pytest.raises(ValueError, match=f"transposed; give columns={len(channels)} "):
        pk.read_points(tmp_path / "a.npy")
    points = pk.read_points(tmp_path / "a.npy", columns=len(channels))
    assert np.array_equal(points[:, : len(channels)], channels[:3].T)


@pytest.mark.parametrize("extension", ["ply", "npy", "csv"])
def test_few_points_with_many_attributes_come_back_whole(tmp_path, extension):
    points, features = np.split(np.random.default_rng(0).random((3, 67)), [3], axis=1)
    pk.write_points(tmp_path / f"a.{extension}", points, {f"f{at}": column for at, column in enumerate(features.T)})
    back, attributes = pk.read_points(tmp_path / f"a.{extension}", return_attributes=True)
    assert np.array_equal(back, points)
    assert np.array_equal(np.stack(list(attributes.values()), axis=1), features)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_batches_and_archives_of_numpy_are_read(tmp_path, save):
    batch = np.random.default_rng(0).random((4, 20, 3), dtype=np.float32)
    np.save(tmp_path / "a.npy", np.asfortranarray(batch))
    save(tmp_path / "b.npz", predicted=batch[0], target=batch[1], epoch=3, note="text", extra=np.array([{}]))
    assert np.array_equal(list(pk.read_clouds(tmp_path / "a.npy").values()), batch)
    assert np.array_equal(pk.read_points(f"{tmp_path}/b.npz:target"), batch[1])
    assert list(pk.read_clouds(tmp_path)) == [*(f"a.npy:{at}" for at in range(4)), "b.npz:predicted", "b.npz:target"]
    with pytest.raises(ValueError, match="pick one"):
        pk.read_points(tmp_path / "b.npz")
    with pytest.raises(FileNotFoundError):
        pk.read_clouds(tmp_path / "missing")
