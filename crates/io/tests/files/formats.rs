use crate::samples::{self, COLORS, POINTS};
use crate::{assert_refused, numbers, read};

#[test]
fn every_format_gives_the_same_points_and_colors() {
    for (name, file) in samples::all() {
        let cloud = read(name, file).unwrap();
        assert_eq!(cloud.points(), POINTS, "{name}");
        assert_eq!(cloud.colors(), (!name.ends_with(".stl")).then(|| COLORS.into()), "{name}");
        assert_eq!(cloud.dropped(), usize::from(name.ends_with(".pcd")), "{name}");
    }
}

#[test]
fn text_formats_survive_an_editor() {
    for (name, file) in samples::all() {
        let Some(text) = String::from_utf8(file).ok().filter(|text| !text.contains('\0')) else { continue };
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved = [
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
            text.replace('\n', "\r").into(),
            text.replace('\n', " \n\n").into(),
            text.replace(' ', "\t").into(),
            text.to_uppercase().into(),
            text.trim_end().into(),
            utf16,
        ];
        for (way, file) in saved.iter().enumerate() {
            assert_eq!(read(name, file).unwrap().points(), POINTS, "{name}, way {way}");
        }
    }
}

#[test]
fn survey_coordinates_keep_their_millimetres() {
    let point = [5_400_000.123, 612_345.678, 99.001];
    let ply =
        "ply\nformat ascii 1.0\nelement vertex 1\nproperty float x\nproperty float y\nproperty float z\nend_header\n";
    let files = [
        ("a.laz", samples::las(&[point], 2, true)),
        ("a.ply", format!("{ply}5400000.123 612345.678 99.001\n").into()),
        ("a.csv", "5.400.000,123;612.345,678;99,001".into()),
    ];
    for (name, file) in files {
        let cloud = read(name, file).unwrap();
        assert!(!cloud.is_single_precision());
        assert!(
            cloud.points()[0].iter().zip(point).all(|(read, true_value)| (read - true_value).abs() < 1e-8),
            "{name}"
        );
    }
}

#[test]
fn a_survey_longer_than_one_batch_is_read_whole() {
    let points: Vec<[f64; 3]> = (0..60_000).map(|at| [f64::from(at), 0.0, 1.0]).collect();
    let cloud = read("long.laz", samples::las(&points, 2, true)).unwrap();
    assert_eq!(cloud.points(), points);
    assert_eq!(numbers(&cloud, "intensity"), vec![40_000.0; 60_000]);
}

#[test]
fn arrays_that_are_not_points_are_named() {
    assert_refused("a.npy", samples::npy("'<f4'", false, "(2, 5, 3)", &[0; 120]), "2 clouds");
    assert_refused("a.npy", samples::npy("'|O'", false, "(1, 3)", &[0; 24]), "float or integer");
    assert_refused("a.dat", b"\x03\x04\0\0\0", "neither text nor");
    assert_refused("a.ply", "", "empty");
}

#[test]
fn a_file_that_is_cut_inside_its_last_number_gets_a_note() {
    for (name, prefix) in [("a.xyz", ""), ("a.obj", "v ")] {
        let whole: String = (0..10).map(|at| format!("{prefix}{at}.500 2.250 17.125\n")).collect();
        for cut in 0..7 {
            let notes = read(name, &whole[..whole.len() - cut]).unwrap().notes().join("");
            assert_eq!(notes.contains("may be cut off"), cut > 1, "{name} without {cut} bytes");
        }
    }
    let whole =
        [("a.obj", "v 1.500 2.250 3.125\n".repeat(9) + "f 1 2 3"), ("a.csv", "1.5,2,3,255\n".repeat(9) + "1.5,2,3,7")];
    for (name, file) in whole {
        assert_eq!(read(name, file).unwrap().notes(), [""; 0]);
    }
}

#[test]
fn colors_that_only_some_vertices_have_get_a_note() {
    assert!(read("a.obj", "v 1 2 3 1 0 0\nv 4 5 6\n").unwrap().notes()[0].contains("only 1 of the 2 vertices"));
}

#[test]
fn a_known_format_that_is_not_read_is_named_with_a_remedy() {
    assert_refused("a.h5", b"\x89HDF\r\n\x1a\n\0", "HDF5 file, which polykern does not read; convert it with");
    assert_refused("a.bin", b"ASTM-E57\0\0\0\0", "E57");
    assert_refused("a.GLB", b"glTF\x02\0\0\0", "GLB");
    assert_refused("a.txt", "# vtk DataFile Version 3.0\nPOINTS 2 float\n1 2 3\n4 5 6\n", "VTK");
    assert_refused("a.xlsx", b"PK\x03\x04\0", "save the sheet as CSV");
    assert_refused("a.ply.gz", b"\x1f\x8b\x08\0", "unpack it");
    assert_refused("a.ply", "version https://git-lfs.github.com/spec/v1\noid sha256:1\nsize 5\n", "git lfs pull");
}

#[test]
fn a_ply_property_may_be_boolean() {
    let header = "ply\nformat ascii 1.0\nelement vertex 3\nproperty float x\nproperty float y\nproperty float z\n\
                  property bool flag\nend_header\n";
    let cloud = read("a.ply", format!("{header}1 2 3 1\n1 2 3 False\n1 2 3 true\n")).unwrap();
    assert_eq!(numbers(&cloud, "flag"), [1.0, 0.0, 1.0]);
}

#[test]
fn three_columns_that_may_start_with_elapsed_time_get_a_note() {
    let notes = |row: fn(f64) -> [f64; 3]| {
        let rows = (0..30).map(|at| row(f64::from(at) / 10.0)).map(|[a, b, c]| format!("{a} {b} {c}\n"));
        read("a.txt", rows.collect::<String>()).unwrap().notes().join("")
    };
    assert!(notes(|time| [time, time.sin(), time.cos()]).contains("if it holds times"));
    assert_eq!(notes(|x| [x, 2.5, x.cos()]), "");
    assert_eq!(notes(|x| [x, 2.0 * x, x.cos()]), "");
    assert_eq!(notes(|x| [x * x, x.sin(), x.cos()]), "");
}
