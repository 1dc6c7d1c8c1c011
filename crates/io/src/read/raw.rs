//! Rows of little-endian float32 with no header, as KITTI, nuScenes and mmdetection3d store scans.

use crate::cloud::{Attribute, Cloud};
use crate::column::{Column, Scalar};
use crate::error::Parsed;

const REMEDY: &str = "(--columns N, or columns=N in Python)";
/// Distances from a lidar, in metres. Most returns lie beyond `NEAR`, which no point of a normalised cloud does;
/// the farthest lies between `FAR` and `MAX_RANGE`.
const NEAR: f32 = 1.8;
const FAR: f32 = 5.0;
const MAX_RANGE: f32 = 1000.0;

/// The rows of a data set's lidar sweeps.
struct Sweep {
    width: usize,
    /// Whether the values after x, y and z are in the data set's range.
    has_attributes: fn(&[f32]) -> bool,
    /// The share of rows that must look like returns.
    min_returns: f64,
}

const SWEEPS: [Sweep; 2] = [
    // KITTI: a reflectance.
    Sweep { width: 4, has_attributes: |values| (0.0..=1.0).contains(&values[0]), min_returns: 0.8 },
    // nuScenes: an intensity and the laser's index. Many points lie on the vehicle itself.
    Sweep {
        width: 5,
        has_attributes: |values| {
            (0.0..=255.0).contains(&values[0]) && values[1] == f32::from((values[1] as u8).min(127))
        },
        min_returns: 0.55,
    },
];

pub(super) fn read(file: &[u8], columns: Option<usize>) -> Parsed<Cloud> {
    let values: Vec<f32> = file.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    let width = match columns {
        Some(width @ 3..=1024) => width,
        Some(width) => return Err(format!("columns must be from 3 to 1024 for a .bin file, not {width}")),
        None => sweep_width(&values).ok_or_else(|| ask_for_columns(file, &values))?,
    };
    // Only the coordinates are judged: another column may hold a packed colour or an integer label.
    if let Some(odd) = implausible(values.chunks(width).flat_map(|row| row.iter().take(3))) {
        return Err(other_type(file).unwrap_or_else(|| {
            format!(
                "read as {width} columns of float32, coordinates such as {odd:e} come out; the file has another \
                 number of columns {REMEDY}, or another type, such as int16: {}",
                conversion("TYPE")
            )
        }));
    }
    if has_short_doubles(&values) {
        other_type(file).map_or(Ok(()), Err)?;
    }
    drop(values);
    let stride = 4 * width;
    if !file.len().is_multiple_of(stride) {
        return Err(format!(
            "the file ends at byte {}, inside row {} of {width} float32 values; it is cut off, or it has another \
             number of columns {REMEDY}",
            file.len(),
            file.len() / stride + 1
        ));
    }
    let column = |at| Attribute::numbers("", Column::from_records(Scalar::F32, file, stride, 4 * at, false));
    Cloud::from_unnamed((0..width).map(column).collect())
}

/// The width of the one kind of sweep that the values plainly are.
fn sweep_width(values: &[f32]) -> Option<usize> {
    let mut widths = SWEEPS.iter().filter(|sweep| sweep.matches(values)).map(|sweep| sweep.width);
    widths.next().filter(|_| widths.next().is_none())
}

impl Sweep {
    fn matches(&self, values: &[f32]) -> bool {
        let (mut returns, mut farthest) = (0_usize, 0.0_f32);
        for (point, attributes) in values.chunks_exact(self.width).map(|row| row.split_at(3)) {
            if point.iter().any(|value| value.is_nan()) {
                continue;
            }
            let range = point.iter().map(|value| value * value).sum::<f32>().sqrt();
            if range > MAX_RANGE || !(self.has_attributes)(attributes) {
                return false;
            }
            // In a file with wider rows, some of these "points" are normals, which are near, or colours and
            // labels, which are whole numbers.
            returns += usize::from(range > NEAR && point.iter().any(|value| value.fract() != 0.0));
            farthest = farthest.max(range);
        }
        farthest > FAR && returns as f64 >= self.min_returns * (values.len() / self.width) as f64
    }
}

fn ask_for_columns(file: &[u8], values: &[f32]) -> String {
    let is_doubtful = implausible(values.iter()).is_some() || has_short_doubles(values);
    is_doubtful.then(|| other_type(file)).flatten().unwrap_or_else(|| {
        let fitting: Vec<String> =
            (3..=12).filter(|width| file.len().is_multiple_of(4 * width)).map(|width| width.to_string()).collect();
        let hint = if fitting.is_empty() { String::new() } else { format!("; its size fits {}", fitting.join(", ")) };
        format!(
            "a .bin file does not say how many columns it has, and this one is not plainly a KITTI or nuScenes \
             sweep; give the number of float32 values in a point {REMEDY}{hint}"
        )
    })
}

/// Whether a measurement could have this value. The greatest float32 marks a missing one.
fn is_plausible(value: f64) -> bool {
    !value.is_finite() || value == 0.0 || value.abs() == f64::from(f32::MAX) || (1e-30..1e15).contains(&value.abs())
}

/// An example, if many values are implausible, as they are when the bytes of another type are read as float32.
fn implausible<'a>(values: impl Iterator<Item = &'a f32> + Clone) -> Option<f32> {
    let mut odd = values.clone().copied().filter(|&value| !is_plausible(value.into()));
    odd.next().filter(|_| 20 * (1 + odd.count()) > values.count())
}

/// Whether every other value has 29 low zero bits, as in float64 numbers that float32 could hold. Read as float32,
/// their halves look plausible.
fn has_short_doubles(values: &[f32]) -> bool {
    let (pairs, is_short) = (values.as_chunks().0, |value: f32| value.to_bits().trailing_zeros() >= 29);
    pairs.len() >= 6 && pairs.iter().all(|&[low, _]| is_short(low)) && pairs.iter().any(|&[_, high]| !is_short(high))
}

/// The error for a file whose values are all plausible in another type than little-endian float32.
fn other_type(file: &[u8]) -> Option<String> {
    let (words, (doubles, rest)) = (file.as_chunks().0, file.as_chunks());
    let (name, dtype) = if words.iter().all(|&word| i32::from_le_bytes(word).unsigned_abs() < 1 << 27) {
        ("integers, such as int32", "\"<i4\"")
    } else if rest.is_empty() && doubles.iter().all(|&double| is_plausible(f64::from_le_bytes(double))) {
        ("float64", "\"<f8\"")
    } else if words.iter().all(|&word| is_plausible(f32::from_be_bytes(word).into())) {
        ("big-endian float32", "\">f4\"")
    } else {
        return None;
    };
    Some(format!("a .bin file is read as little-endian float32, but this one holds {name}; {}", conversion(dtype)))
}

fn conversion(dtype: &str) -> String {
    format!("convert it with numpy.save(\"points.npy\", numpy.fromfile(PATH, {dtype}).reshape(-1, COLUMNS))")
}
