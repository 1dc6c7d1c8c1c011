//! The attributes of LAS and LAZ files.

use std::io::Cursor;

use las::point::{Classification, Format};
use las::{Builder, Point, Vlr, Writer};

use crate::samples::{self, POINTS};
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
