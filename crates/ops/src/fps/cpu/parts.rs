//! Cuts a cloud into boxes of about equally many points. The cuts come from a sample, so that the threads can sort the
//! rows into the boxes in one pass. They only affect the speed.

use fearless_simd::{Level, prelude::*};

use super::tree::Corners;
use super::{Check, Cloud};
use crate::base::cpu::{self, Crew, dispatch};
use crate::{Real, Result};

/// Rows of the sample for each part.
const SAMPLED: usize = 16;

pub(super) struct Cut<T> {
    /// A binary heap of axes and values, from place 1.
    cuts: Vec<(usize, T)>,
    /// The parts, from the one whose points spread most.
    pub widest_first: Vec<usize>,
    /// Runs of the cloud's rows, each sorted by part, and where its parts begin.
    runs: Vec<(Vec<u32>, Vec<usize>)>,
}

impl<T: Real> Cut<T> {
    /// `parts` is a power of two, and the crew's number of tasks.
    pub fn new(level: Level, crew: &mut Crew, cloud: Cloud<T>, parts: usize, check: Check) -> Result<Self> {
        let ((cuts, widest_first), size) = (cuts(cloud, parts), cloud.len());
        let runs = crew.map(parts, |run| {
            let rows = run * size / parts..(run + 1) * size / parts;
            let values = &cloud.values[rows.start * cloud.dims..rows.end * cloud.dims];
            if !values.iter().fold(true, |all, value| all & value.is_finite()) {
                check()?;
            }
            let (mut sorted, mut spare) = (cpu::reserve(&[rows.len()])?, cpu::zeros(&[rows.len()])?);
            sorted.extend(rows.start as u32..rows.end as u32);
            let mut starts = vec![0; parts + 1];
            starts[parts] = rows.len();
            for (place, &(axis, cut)) in cuts.iter().enumerate().skip(1) {
                cpu::checkpoint()?;
                let span = parts >> place.ilog2();
                let first = place * span - parts;
                let (rows, values) = (&mut sorted[starts[first]..starts[first + span]], &cloud.values[axis..]);
                starts[first + span / 2] = starts[first]
                    + dispatch!(level, simd => partition(simd, rows, &mut spare, values, cloud.dims, cut));
            }
            Ok((sorted, starts))
        })?;
        Ok(Self { cuts, widest_first, runs })
    }

    /// The box between the cuts around a part.
    pub fn room<const A: usize>(&self, part: usize) -> Corners<T, A> {
        let (mut low, mut high, mut place) = ([T::neg_infinity(); A], [T::infinity(); A], self.cuts.len() + part);
        while place > 1 {
            let (axis, cut) = self.cuts[place / 2];
            if place % 2 == 0 {
                high[axis] = high[axis].min(cut)
            } else {
                low[axis] = low[axis].max(cut)
            }
            place /= 2;
        }
        (low, high)
    }

    /// The rising rows of a part, which may have none.
    pub fn rows(&self, part: usize) -> Result<Vec<u32>> {
        let pieces = self.runs.iter().map(|(sorted, starts)| &sorted[starts[part]..starts[part + 1]]);
        let mut rows = cpu::reserve(&[pieces.clone().map(<[u32]>::len).sum()])?;
        pieces.for_each(|piece| rows.extend_from_slice(piece));
        Ok(rows)
    }
}

/// Moves the rows whose value is below the cut to the front, and counts them. The values are `stride` apart.
#[inline(always)]
fn partition<T: Real, S: Simd>(
    simd: S,
    rows: &mut [u32],
    spare: &mut [u32],
    values: &[T],
    stride: usize,
    cut: T,
) -> usize {
    let (lanes, is_below) = (S::u32s::LEN, |row: u32| values[row as usize * stride] < cut);
    let (whole, mut below) = (rows.len() / lanes * lanes, 0);
    for at in (0..whole).step_by(lanes) {
        let bits = rows[at..at + lanes].iter().rev().fold(0, |bits, &row| 2 * bits + u64::from(is_below(row)));
        let vector = S::u32s::from_slice(simd, &rows[at..at + lanes]);
        vector.compress(SimdMask::from_bitmask(simd, bits)).store_slice(&mut rows[below..][..lanes]);
        vector.compress(SimdMask::from_bitmask(simd, !bits)).store_slice(&mut spare[at - below..][..lanes]);
        below += bits.count_ones() as usize;
    }
    for at in whole..rows.len() {
        let row = rows[at];
        (rows[below], spare[at - below]) = (row, row);
        below += usize::from(is_below(row));
    }
    let above = rows.len() - below;
    rows[below..].copy_from_slice(&spare[..above]);
    below
}

/// The cloud is not yet known to be finite.
fn cuts<T: Real>(cloud: Cloud<T>, parts: usize) -> (Vec<(usize, T)>, Vec<usize>) {
    // Steps of the golden ratio share no period with a grid or a scanner.
    let draw = |step: usize| ((step as f64 * 0.618_033_988_749_895).fract() * cloud.len() as f64) as u32;
    let mut sample = Vec::from_iter((0..parts * SAMPLED).map(|step| cloud.row(draw(step))));
    let mut cuts = vec![(0, T::zero())];
    for level in 0..parts.ilog2() {
        for rows in sample.chunks_mut((parts * SAMPLED) >> level) {
            let axis = widest_axis(rows).0;
            let middle =
                rows.select_nth_unstable_by(rows.len() / 2, |a, b| a[axis].as_f64().total_cmp(&b[axis].as_f64()));
            cuts.push((axis, middle.1[axis]));
        }
    }
    let mut parts = Vec::from_iter(sample.chunks(SAMPLED).map(|rows| widest_axis(rows).1).enumerate());
    parts.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));
    (cuts, parts.into_iter().map(|part| part.0).collect())
}

/// The axis on which these rows lie farthest from their mean, and how far in all.
fn widest_axis<T: Real>(rows: &[&[T]]) -> (usize, f64) {
    let spread = |axis: usize| {
        let values = rows.iter().map(|row| row[axis].as_f64());
        let mean = values.clone().sum::<f64>() / rows.len() as f64;
        values.map(|value| (value - mean).abs()).sum::<f64>()
    };
    (0..rows[0].len()).map(|axis| (axis, spread(axis))).max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
}
