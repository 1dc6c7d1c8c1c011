use std::fs;

use polykern_io::{Attribute, Cloud, Column, ReadOptions, Scalar, Values, read_points, write_atomically, write_points};

use crate::samples::{self, COLORS, POINTS};
use crate::{numbers, read, values};

pub fn round_trip(name: &str, cloud: &Cloud) -> (Cloud, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let notes = write_points(folder.path().join(name), cloud).unwrap();
    (read_points(folder.path().join(name), &ReadOptions::default()).unwrap(), notes)
}

#[test]
fn points_and_colors_come_back_from_every_format() {
    let colored = read("a.ply", samples::ply("binary_big_endian")).unwrap().select(&[2, 0]);
    let survey = Cloud::new(vec![[5_400_000.123, -1e-300, 1e300]]);
    for name in ["a.ply", "a.NPY", "a.csv", "a.pcd"] {
        let (back, notes) = round_trip(name, &colored);
        assert_eq!(back.points(), [POINTS[2], POINTS[0]], "{name}");
        assert_eq!(back.colors().unwrap(), [COLORS[2], COLORS[0]], "{name}");
        assert_eq!((back.is_single_precision(), notes.len()), (name != "a.csv", 0));
        assert_eq!(round_trip(name, &survey).0.points(), survey.points());
        assert!(round_trip(name, &Cloud::default()).0.points().is_empty());
    }
}

#[test]
fn names_and_labels_stay_text() {
    let name = "a b\nend_header";
    let stamps = [i64::MAX, 1, 2].map(i64::to_le_bytes).concat();
    let cloud = Cloud::new(POINTS.to_vec())
        .with(Attribute::numbers(name, Column::new(Scalar::U8, [1.0, 2.0, 3.0])))
        .with(Attribute::text("label", vec!["=1+1".into(), "a, \"b\" # c".into(), "".into()]))
        .with(Attribute::numbers("stamp", Column::from_bytes(Scalar::I64, stamps).unwrap()));
    assert_eq!(round_trip("a.csv", &cloud), (cloud.clone(), vec![]));
    let (back, notes) = round_trip("a.ply", &cloud);
    assert_eq!(numbers(&back, "a_b_end_header"), [1.0, 2.0, 3.0]);
    assert_ne!(values(&back, "stamp"), values(&cloud, "stamp"));
    assert!(notes[0].contains("\"label\" is text") && notes[1].contains("rounded"), "{notes:?}");
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("old.csv");
    fs::write(&path, "old").unwrap();
    let failure =
        write_atomically(&path, |out| out.write_all(&[0; 100_000]).and(Err(std::io::Error::other("disk full"))));
    assert!(failure.unwrap_err().to_string().contains("disk full"));
    assert!(
        write_points(folder.path().join("new.las"), &Cloud::default())
            .unwrap_err()
            .to_string()
            .contains(".ply, .npy or .csv")
    );
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn a_write_keeps_links_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let [file, link] = ["file.csv", "link.csv"].map(|name| folder.path().join(name));
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    write_points(&link, &Cloud::default()).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "x,y,z\n");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn what_is_written_is_never_ambiguous() {
    // x counts the rows, or is as large as a Unix time, and the attributes' names are numbers.
    for (rows, attributes, x) in [(1, 40, 0.0), (3, 40, 0.0), (6, 250, 0.0), (50, 1, 0.0), (50, 5, 1.7e9)] {
        let points: Vec<[f64; 3]> = (0..rows).map(|row| [x + f64::from(row), 0.5, 0.25]).collect();
        let attribute = |at: i32| Attribute::numbers(at.to_string(), Column::new(Scalar::F64, (0..rows).map(|_| 0.5)));
        let cloud = (0..attributes).map(attribute).fold(Cloud::new(points), Cloud::with);
        for name in ["a.ply", "a.npy", "a.csv"] {
            let (back, _) = round_trip(name, &cloud);
            assert_eq!((back.points(), back.attributes().len()), (cloud.points(), attributes as usize), "{name}");
        }
    }
}

#[test]
fn files_of_the_first_release_still_open() {
    let data: Vec<u8> = (0..120).flat_map(|at| (at as f32).to_le_bytes()).collect();
    let matrix = read("a.npy", samples::npy("'<f4'", false, "(3, 40, )", &data)).unwrap();
    assert_eq!((matrix.points()[2], matrix.attributes().len()), ([80.0, 81.0, 82.0], 37));
    let table = read("a.csv", "x,y,z,\"a b\",label\n1.0,2.0,3.0,4,oak\n5.0,6.0,7.0,8,\"'=a; \"\"b\"\"\nc\"\n").unwrap();
    assert_eq!((table.points()[1], numbers(&table, "a b")), ([5.0, 6.0, 7.0], vec![4.0, 8.0]));
    assert_eq!(*values(&table, "label"), Values::Text(vec!["oak".into(), "=a; \"b\"\nc".into()]));
}

#[test]
fn a_pcd_file_keeps_its_fields_and_viewpoint() {
    let header = "# .PCD v0.7\nVERSION 0.7\nFIELDS x y z rgba fpfh t\nSIZE 4 4 4 4 4 8\nTYPE F F F U F U\n\
                  COUNT 1 1 1 1 2 1\nWIDTH 1\nHEIGHT 1\nVIEWPOINT 1 2 3 0 1 0 0\nPOINTS 1\n";
    let text = format!("{header}DATA ascii\n5400000.123 2.5 3.0 4278256131 0.5 0.25 18446744073709551615\n");
    let binary = [header.as_bytes(), b"DATA binary\n", &Vec::from_iter(1..=32)].concat();
    let folder = tempfile::tempdir().unwrap();
    for file in [text.into_bytes(), binary] {
        write_points(folder.path().join("a.pcd"), &read("a.pcd", &file).unwrap().select(&[0])).unwrap();
        assert_eq!(fs::read(folder.path().join("a.pcd")).unwrap(), file);
    }
}

#[test]
fn a_bin_file_keeps_its_bits_and_tells_of_rounding() {
    let words = [1.5_f32.to_bits(), 2.5_f32.to_bits(), 3.5_f32.to_bits(), 0x7f80_0001, 7];
    let file = words.map(u32::to_le_bytes).concat();
    let cloud = crate::read_with("a.bin", &file, &ReadOptions::default().columns(5)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.bin");
    assert_eq!((write_points(&path, &cloud).unwrap(), fs::read(&path).unwrap()), (vec![], file));
    let notes = write_points(&path, &Cloud::new(vec![[5_400_000.123, 0.5, 0.0]])).unwrap();
    assert!(matches!(&notes[..], [note] if note.contains("\"x\" is rounded to float32")), "{notes:?}");
}
