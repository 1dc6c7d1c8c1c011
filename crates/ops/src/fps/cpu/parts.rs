//! Cuts a cloud into boxes of about equally many points. The cuts come from a sample, so that the threads can sort the
//! rows into the boxes in one pass. They only affect the speed.

use std::cmp::Ordering;

use super::Cloud;
use crate::base::cpu;
use crate::{Real, Result};

/// Rows of the sample for each part.
const SAMPLED: usize = 16;
/// Rows that a thread sorts at a time, and those whose searches it interleaves.
const RUN: usize = 8192;
const TOGETHER: usize = 8;

/// The rows of each part that has any, for at most 256 parts.
pub(super) fn cut<T: Real>(cloud: Cloud<T>, parts: usize) -> Result<Vec<Vec<u32>>> {
    let (size, parts) = (cloud.len(), parts.next_power_of_two().min(256));
    // Steps of the golden ratio share no period with a grid or a scanner.
    let draw = |step: usize| ((step as f64 * 0.618_033_988_749_895).fract() * size as f64) as u32;
    let mut sample = Vec::from_iter((0..parts * SAMPLED).map(draw));
    // A binary heap of axes and values, from place 1.
    let mut cuts = vec![(0, T::zero())];
    for level in 0..parts.ilog2() {
        for rows in sample.chunks_mut((parts * SAMPLED) >> level) {
            let axis = widest_axis(cloud, rows);
            let middle =
                rows.select_nth_unstable_by(rows.len() / 2, |&a, &b| order(cloud.row(a)[axis], cloud.row(b)[axis]));
            cuts.push((axis, cloud.row(*middle.1)[axis]));
        }
    }

    let runs = cpu::map((0..size).step_by(RUN), 8 * size, |first| {
        let rows = first as u32..size.min(first + RUN) as u32;
        let (mut owners, mut ends) = (Vec::with_capacity(RUN), vec![0; parts + 1]);
        for first in rows.clone().step_by(TOGETHER) {
            let group: [_; TOGETHER] = std::array::from_fn(|at| cloud.row((first + at as u32).min(rows.end - 1)));
            let mut places = [1; TOGETHER];
            for _ in 0..parts.ilog2() {
                for (place, row) in places.iter_mut().zip(group) {
                    let (axis, value) = cuts[*place];
                    *place = 2 * *place + usize::from(row[axis] >= value);
                }
            }
            owners.extend(places.iter().map(|place| (place - parts) as u8));
        }
        owners.truncate(rows.len());
        owners.iter().for_each(|&owner| ends[usize::from(owner) + 1] += 1);
        (0..parts).for_each(|part| ends[part + 1] += ends[part]);
        let (mut sorted, mut next) = (vec![0; rows.len()], ends.clone());
        for (row, owner) in rows.zip(owners) {
            sorted[next[usize::from(owner)]] = row;
            next[usize::from(owner)] += 1;
        }
        Ok((sorted, ends))
    })?;
    let mut rows = cpu::map(0..parts, size, |part| {
        let pieces = runs.iter().map(|(sorted, ends)| &sorted[ends[part]..ends[part + 1]]);
        let mut rows = cpu::reserve(&[pieces.clone().map(<[u32]>::len).sum()])?;
        pieces.for_each(|piece| rows.extend_from_slice(piece));
        Ok(rows)
    })?;
    rows.retain(|rows| !rows.is_empty());
    Ok(rows)
}

/// The axis on which these rows lie farthest from their mean.
fn widest_axis<T: Real>(cloud: Cloud<T>, rows: &[u32]) -> usize {
    let spread = |axis: usize| {
        let values = rows.iter().map(|&row| cloud.row(row)[axis].as_f64());
        let mean = values.clone().sum::<f64>() / rows.len() as f64;
        values.map(|value| (value - mean).abs()).sum::<f64>()
    };
    (0..cloud.dims).map(|axis| (axis, spread(axis))).max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |widest| widest.0)
}

/// The order of finite numbers.
pub(super) fn order<T: Real>(a: T, b: T) -> Ordering {
    a.partial_cmp(&b).unwrap_or(Ordering::Equal)
}
