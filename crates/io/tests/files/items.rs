//! Batches, archives and folders, and their pairing.

use std::path::Path;

use polykern_io::{Item, ReadOptions, list_clouds, pair_clouds, read_points};
use tempfile::TempDir;

use crate::samples::{npy, npz};

fn folder(files: &[(&str, Vec<u8>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    folder
}

/// An array whose values count from `first`.
fn counting(shape: &[usize], first: f32) -> Vec<u8> {
    let data = Vec::from_iter((0..shape.iter().product()).flat_map(|at: usize| (first + at as f32).to_le_bytes()));
    npy("'<f4'", false, &format!("{shape:?}").replace('[', "(").replace(']', ",)"), &data)
}

fn names(path: impl AsRef<Path>) -> Vec<String> {
    list_clouds(path).unwrap().iter().map(|item| item.name().into()).collect()
}

fn first_point(path: impl AsRef<Path>) -> Result<[f64; 3], String> {
    read_points(path, &ReadOptions::default()).map(|cloud| cloud.points()[0]).map_err(|error| error.to_string())
}

#[test]
fn a_batch_is_several_clouds_in_either_order() {
    let data = Vec::from_iter((0..12).flat_map(|at| (at as f32).to_le_bytes()));
    let folder = folder(&[("c.npy", counting(&[2, 2, 3], 0.0)), ("f.npy", npy("'<f4'", true, "(2, 2, 3)", &data))]);
    let path = |name| folder.path().join(name);
    assert_eq!(names(path("c.npy")), ["0", "1"]);
    let second = |name| list_clouds(path(name)).unwrap()[1].read(&ReadOptions::default()).unwrap();
    assert_eq!(second("c.npy").points(), [[6.0, 7.0, 8.0], [9.0, 10.0, 11.0]]);
    assert_eq!(second("f.npy").points(), [[1.0, 5.0, 9.0], [3.0, 7.0, 11.0]]);
    assert_eq!(first_point(path("c.npy:1")), Ok([6.0, 7.0, 8.0]));
    assert!(first_point(path("c.npy")).unwrap_err().contains("2 clouds (\"0\", \"1\"); pick one"));
    assert!(first_point(path("c.npy:2")).unwrap_err().contains("no cloud called \"2\""));
}

#[test]
fn a_batch_with_its_channels_first_needs_columns() {
    let folder = folder(&[("a.npy", counting(&[2, 3, 40], 0.5))]);
    assert!(first_point(folder.path().join("a.npy:1")).unwrap_err().contains("may be transposed"));
    let cloud = read_points(folder.path().join("a.npy:1"), &ReadOptions::default().columns(3)).unwrap();
    assert_eq!((cloud.points().len(), cloud.points()[0]), (40, [120.5, 160.5, 200.5]));
}

#[test]
fn an_archive_has_named_clouds() {
    let arrays = [
        ("predicted", counting(&[2, 1, 3], 0.0)),
        ("loss", counting(&[3], 0.0)),
        ("normals", counting(&[1, 3], 20.0)),
        ("target", counting(&[1, 3], 10.0)),
    ];
    let whole = npz(&arrays);
    let files = [
        ("cut.npz", whole[..99].into()),
        ("a.npz", whole),
        ("one.npz", npz(&arrays[1..])),
        ("none.npz", npz(&arrays[1..2])),
    ];
    let folder = folder(&files);
    let path = |name| folder.path().join(name);
    assert_eq!(names(path("a.npz")), ["predicted:0", "predicted:1", "target"]);
    assert_eq!(names(path("a.npz:predicted")), ["0", "1"]);
    for (name, x) in [("a.npz:predicted:1", 3.0), ("a.npz:target", 10.0), ("a.npz:normals", 20.0), ("one.npz", 10.0)] {
        assert_eq!(first_point(path(name)), Ok([x, x + 1.0, x + 2.0]));
    }
    assert!(first_point(path("none.npz")).unwrap_err().contains("\"loss\" of shape [3]"));
    assert!(first_point(path("cut.npz")).unwrap_err().contains("cut off or damaged"));
}

#[test]
fn folders_pair_by_name_whatever_the_extension() {
    let point = || b"1 2 3\n".to_vec();
    let names = ["x/cars/1.xyz", "x/a.xyz", "x/b.xyz", "x/only.xyz", "x/.hidden.xyz", "x/notes.md"];
    let others = ["y/cars/1.txt", "y/a.csv", "y/b.txt", "y/b.xyz"];
    let mut files = Vec::from_iter(names.iter().chain(&others).map(|&name| (name, point())));
    let batch = counting(&[2, 1, 3], 0.0);
    files.extend([("x/set.npy", batch.clone()), ("y/set.npz", npz(&[("points", batch)])), ("x/bad.npz", point())]);
    let folder = folder(&files);
    let path = |name| folder.path().join(name);
    let pairing = pair_clouds(path("x"), path("y")).unwrap();
    let pairs = Vec::from_iter(pairing.pairs.iter().map(|pair| pair.items.each_ref().map(Item::name).join(" ")));
    let expected =
        ["a.xyz a.csv", "b.xyz b.xyz", "cars/1.xyz cars/1.txt", "set.npy:0 set.npz:0", "set.npy:1 set.npz:1"];
    assert_eq!(pairs, [&expected[..], &["bad.npz bad.npz"]].concat());
    assert_eq!(Vec::from_iter(pairing.unpaired.iter().map(Item::name)), ["only.xyz", "b.txt"]);

    let with_one = pair_clouds(path("x/a.xyz"), path("x/set.npy")).unwrap().pairs;
    assert_eq!(Vec::from_iter(with_one.iter().map(|pair| &pair.name)), ["0", "1"]);
    assert!(pair_clouds(path("x/cars"), path("y")).unwrap_err().to_string().contains("none of its clouds (\"1.xyz\")"));
}
