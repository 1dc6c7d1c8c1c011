//! The attributes of LAS and LAZ files.

use std::io::Cursor;

use las::point::{Classification, Format};
use las::{Builder, Point, Vlr, Writer};
use polykern_io::{Attribute, Column, Scalar, write_points};

use crate::samples::{self, POINTS};
use crate::writing::round_trip;
use crate::{numbers, read};

fn builder(minor_version: u8, format: u8, compressed: bool) -> Builder {
    let mut builder = Builder::from((1, minor_version));
    builder.point_format = Format::new(format).unwrap();
    builder.point_format.is_compressed = compressed;
    builder
}

fn write(builder: Builder, points: impl IntoIterator<Item = Point>) -> Vec<u8> {
    let format = builder.point_format;
    let mut writer = Writer::new(Cursor::new(Vec::new()), builder.into_header().unwrap()).unwrap();
    for point in points {
        let (gps_time, nir) = (format.has_gps_time.then_some(1.0), format.has_nir.then_some(1));
        writer.write_point(Point { gps_time, nir, color: format.has_color.then(Default::default), ..point }).unwrap();
    }
    writer.into_inner().unwrap().into_inner()
}

fn of_class(class: u8) -> Point {
    Point { classification: Classification::new(class).unwrap(), ..Default::default() }
}

#[test]
fn class_12_stays_class_12_in_the_older_point_formats() {
    for (minor_version, format) in [(0, 0), (1, 1), (2, 0), (2, 1), (2, 2), (2, 3), (3, 3), (4, 1)] {
        for compressed in [false, true] {
            // In these formats the writer stores an overlap as class 12.
            let overlap = Point { is_overlap: true, is_key_point: true, ..of_class(1) };
            let file = write(builder(minor_version, format, compressed), [of_class(2), overlap, of_class(31)]);
            let cloud = read("a.las", file).unwrap();
            assert_eq!(numbers(&cloud, "classification"), [2.0, 12.0, 31.0], "1.{minor_version}, format {format}");
            assert_eq!(numbers(&cloud, "key_point"), [0.0, 1.0, 0.0]);
            assert!(cloud.notes().is_empty(), "{:?}", cloud.notes());
        }
    }
}

#[test]
fn the_newer_point_formats_keep_class_and_overlap_apart() {
    for format in [6, 7, 8] {
        let mut file =
            write(builder(4, format, false), [Point { is_overlap: true, ..of_class(2) }, of_class(200), of_class(1)]);
        // The writer refuses class 12, which is byte 16 of the last point.
        let last = file.len() - usize::from(Format::new(format).unwrap().len());
        file[last + 16] = 12;
        let cloud = read("a.las", file).unwrap();
        assert_eq!(numbers(&cloud, "classification"), [2.0, 200.0, 12.0]);
        assert_eq!(numbers(&cloud, "overlap"), [1.0, 0.0, 0.0]);
    }
}

#[test]
fn extra_bytes_become_attributes() {
    let descriptor = |name: &str, kind: u8, scale: Option<f64>| {
        let mut bytes = [0; 192];
        (bytes[2], bytes[3]) = (kind, if scale.is_some() { 8 } else { 0 });
        bytes[4..4 + name.len()].copy_from_slice(name.as_bytes());
        bytes[112..120].copy_from_slice(&scale.unwrap_or(0.0).to_le_bytes());
        bytes
    };
    for (format, compressed) in [(1, false), (1, true), (6, false), (6, true)] {
        let mut builder = builder(4, format, compressed);
        builder.point_format.extra_bytes = 7;
        let data = [descriptor("height", 4, Some(0.25)), descriptor("tree", 5, None)].concat();
        builder.vlrs.push(Vlr { user_id: "LASF_Spec".into(), record_id: 4, description: String::new(), data });
        let extra_bytes = [&(-6_i16).to_le_bytes()[..], &70_000_u32.to_le_bytes(), &[9]].concat();
        let cloud = read("a.laz", write(builder, [Point { extra_bytes, ..of_class(2) }])).unwrap();
        assert_eq!(["height", "tree", "extra_byte_6"].map(|name| numbers(&cloud, name)[0]), [-1.5, 70_000.0, 9.0]);
    }
}

#[test]
fn points_that_the_header_does_not_count_get_a_note() {
    let mut file = samples::las(&POINTS, 2, false);
    file[107] = 1;
    assert!(read("a.las", file).unwrap().notes()[0].contains("room for 2 more"));
}

#[test]
fn a_selection_is_written_with_every_field_and_its_coordinate_system() {
    let record = |user_id: &str, record_id| Vlr {
        user_id: user_id.into(),
        record_id,
        description: String::new(),
        data: b"UTM 32N".into(),
    };
    for (minor_version, format, compressed, name) in
        [(2, 3, false, "a.laz"), (2, 1, true, "a.las"), (4, 8, true, "a.laz"), (4, 6, false, "a.las")]
    {
        let mut builder = builder(minor_version, format, compressed);
        builder.point_format.extra_bytes = 2;
        builder.transforms.x = las::Transform { scale: 0.001, offset: 5_400_000.0 };
        match minor_version {
            4 => builder.evlrs = vec![record("other", 1), record("LASF_Projection", 2112)],
            _ => builder.vlrs = vec![record("LASF_Projection", 34737)],
        }
        let point = |at: u8| Point {
            x: 5_400_000.123 + f64::from(at),
            extra_bytes: vec![at, 9],
            is_overlap: at == 3,
            ..of_class(at)
        };
        let selection = read("a.las", write(builder, (0..5).map(point))).unwrap().select(&[3, 1]);
        let (back, notes) = round_trip(name, &selection);
        assert_eq!((back.points(), back.attributes(), notes), (selection.points(), selection.attributes(), vec![]));

        let folder = tempfile::tempdir().unwrap();
        let marked = back.with(Attribute::numbers("distance", Column::new(Scalar::F32, [1.0, 2.0])));
        assert!(write_points(folder.path().join(name), &marked).unwrap()[0].contains("\"distance\" is not from"));
        let file = std::fs::read(folder.path().join(name)).unwrap();
        let count = |text: &[u8]| file.windows(text.len()).filter(|&window| window == text).count();
        assert_eq!([count(b"LASF_Projection"), count(b"laszip encoded")], [1, usize::from(name == "a.laz")]);
        let header = las::Header::new(Cursor::new(file)).unwrap();
        assert_eq!((header.number_of_points(), header.bounds().max.x.round()), (2, 5_400_003.0));
    }
}
