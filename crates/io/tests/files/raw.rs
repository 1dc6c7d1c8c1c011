//! `.bin` files, which say neither how many columns they have nor of what type.

use polykern_io::ReadOptions;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::{assert_refused, numbers, read, read_with};

type Column = fn(&mut SmallRng) -> f32;

const METRES: Column = |random| random.random_range(-40.0..40.0);
const HEIGHT: Column = |random| random.random_range(-2.0..1.0);
const UNIT: Column = |random| random.random();
const SIGNED: Column = |random| random.random_range(-1.0..1.0);
const STANDARD: Column = |random| (0..3).map(|_| random.random_range(-1.0..1.0)).sum();
const BYTE: Column = |random| random.random::<u8>().into();
const INDEX: Column = |random| random.random_range(0..32_u8).into();
const FLAG: Column = |random| random.random::<bool>().into();

fn values(rows: usize, columns: &[Column]) -> Vec<f32> {
    let mut random = SmallRng::seed_from_u64(rows as u64);
    columns.iter().cycle().take(rows * columns.len()).map(|column| column(&mut random)).collect()
}

fn file(rows: usize, columns: &[Column]) -> Vec<u8> {
    values(rows, columns).into_iter().flat_map(f32::to_le_bytes).collect()
}

#[test]
fn a_kitti_or_nuscenes_sweep_needs_no_option() {
    for rows in [1, 3, 20, 600] {
        let kitti = read("000001.bin", file(rows, &[METRES, METRES, HEIGHT, UNIT])).unwrap();
        assert_eq!((numbers(&kitti, "intensity").len(), kitti.is_single_precision()), (rows, true));
        let nuscenes = read("lidar.pcd.bin", file(rows, &[METRES, METRES, HEIGHT, BYTE, INDEX])).unwrap();
        assert_eq!(nuscenes.points().len(), rows);
    }
    assert_refused("cut.bin", &file(600, &[METRES, METRES, HEIGHT, UNIT])[..9598], "inside row 600");
}

#[test]
fn any_other_layout_asks_for_its_columns() {
    let layouts: [&[Column]; 12] = [
        &[UNIT; 3],
        &[SIGNED; 3],
        &[STANDARD; 3],
        &[INDEX; 3],
        &[METRES, METRES, HEIGHT],
        &[UNIT; 4],
        &[METRES, METRES, HEIGHT, BYTE, BYTE, BYTE],
        &[METRES, METRES, HEIGHT, UNIT, UNIT, UNIT],
        &[METRES, METRES, HEIGHT, UNIT, SIGNED, SIGNED, SIGNED],
        &[METRES, METRES, HEIGHT, UNIT, SIGNED, SIGNED, SIGNED, UNIT],
        &[METRES, METRES, HEIGHT, UNIT, BYTE, BYTE, BYTE, FLAG],
        &[METRES, METRES, HEIGHT, UNIT, UNIT, UNIT, UNIT, UNIT, SIGNED, SIGNED, SIGNED, FLAG],
    ];
    for (case, columns) in layouts.into_iter().enumerate() {
        for rows in (1..=40).chain([512, 1000]) {
            let file = file(rows, columns);
            for name in ["a.bin", "a.pcd.bin"] {
                let message = read(name, &file).err().unwrap_or_default();
                assert!(message.contains("columns"), "layout {case} with {rows} rows: {message:?}");
            }
            let cloud = read_with("a.bin", &file, &ReadOptions::default().columns(columns.len())).unwrap();
            let expected: Vec<[f64; 3]> = values(rows, columns)
                .chunks(columns.len())
                .map(|row| [row[0], row[1], row[2]].map(f64::from))
                .collect();
            assert_eq!(cloud.points(), expected);
        }
    }
}

#[test]
fn another_type_is_named_with_or_without_columns() {
    let sweep = values(128, &[METRES, METRES, HEIGHT, UNIT]);
    let encode = |bytes: fn(f32) -> Vec<u8>| sweep.iter().copied().flat_map(bytes).collect::<Vec<u8>>();
    let files = [
        ("holds float64", encode(|value| (f64::from(value) / 0.999).to_le_bytes().into())),
        ("holds float64", encode(|value| f64::from(value).to_le_bytes().into())),
        ("holds float64", encode(|value| f64::from(value.round()).to_le_bytes().into())),
        ("holds integers", encode(|value| ((1000.0 * value) as i32).to_le_bytes().into())),
        ("holds integers", encode(|value| ((1000.0 * value) as i64).to_le_bytes().into())),
        ("holds big-endian float32", encode(|value| value.to_be_bytes().into())),
    ];
    for (cause, file) in files {
        assert_refused("a.bin", &file, cause);
        assert!(read_with("a.bin", &file, &ReadOptions::default().columns(4)).unwrap_err().contains(cause));
    }
    let shorts = encode(|value| ((500.0 * value) as i16).to_le_bytes().into());
    assert!(read_with("a.bin", shorts, &ReadOptions::default().columns(4)).unwrap_err().contains("int16"));
}

#[test]
fn a_column_after_the_coordinates_may_hold_any_bits() {
    let file = file(100, &[SIGNED, SIGNED, SIGNED, |random| f32::from_bits(random.random_range(1..1 << 24))]);
    assert_refused("a.bin", &file, "give the number");
    assert_eq!(read_with("a.bin", file, &ReadOptions::default().columns(4)).unwrap().points().len(), 100);
}
