//! Rows of little-endian float32 with no header, as KITTI, nuScenes and mmdetection3d store scans.

use crate::cloud::{Attribute, Cloud};
use crate::column::{Column, Scalar};
use crate::error::Parsed;

const REMEDY: &str = "(--columns N, or columns=N in Python)";

pub(super) fn read(file: &[u8], columns: Option<usize>, usual: usize) -> Parsed<Cloud> {
    let width = columns.unwrap_or(usual);
    if !(3..=1024).contains(&width) {
        return Err(format!("columns must be from 3 to 1024, not {width}"));
    }
    if let (None, Some(likely)) = (columns, likelier_width(file, usual)) {
        return Err(format!(
            "a .bin file does not say how many columns it has, and this one looks like {likely}, not the usual \
             {usual}; give the number {REMEDY}"
        ));
    }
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

/// A width that fits the values much better than `usual`: at the true width, a value resembles the one a row above.
fn likelier_width(file: &[u8], usual: usize) -> Option<usize> {
    let values: Vec<f32> = file.as_chunks().0.iter().take(1 << 16).copied().map(f32::from_le_bytes).collect();
    if values.len() < 256 {
        return None;
    }
    let unlikeness = |width: usize| {
        let gaps = values.iter().zip(&values[width..]).map(|(a, b)| (a - b).abs() / (a.abs() + b.abs()));
        gaps.filter(|gap| gap.is_finite()).sum::<f32>() / (values.len() - width) as f32
    };
    let widths = (3..=9).filter(|width| width % usual != 0 && file.len().is_multiple_of(4 * width));
    let scores: Vec<(usize, f32)> = widths.map(|width| (width, unlikeness(width))).collect();
    let best = scores.iter().map(|&(_, score)| score).reduce(f32::min)?;
    let &(width, _) = scores.iter().find(|&&(_, score)| score <= 1.1 * best)?;
    (best < 0.7 * unlikeness(usual)).then_some(width)
}
