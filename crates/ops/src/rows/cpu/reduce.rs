//! Reductions over runs of rows. A thread owns a range of targets, and takes each one's rows in order.

use std::ops::Range;

use bytemuck::Zeroable;
use fearless_simd::{Level, Simd};
use ndarray::ArrayViewD;

use super::group::Groups;
use super::lanes;
use super::tasks::{ahead, even_ranges, nanoseconds};
use crate::base::cpu::{CACHE_LINE, Progress, dispatch, for_each, threads, zeros};
use crate::rows::value::{Total, Value};
use crate::rows::{InvertedIndex, Reduction, sums};
use crate::{Error, Result};

/// Several tasks for each thread balance the load when ranges have unequal work.
const TASKS_PER_THREAD: usize = 8;
/// An accurate sum of a narrow row mostly waits for its previous step, so a segment is dealt to up to so many sums.
const INTERLEAVED: usize = 64;
/// A segment of fewer rows gains nothing from that.
const LEAST_INTERLEAVED: usize = 16;

/// The positions of each target's rows.
#[derive(Clone, Copy)]
pub(crate) enum Runs<'a> {
    /// The tables of an inverted index.
    Inverted { targets: &'a [u32], positions: &'a [u32], starts: &'a [u32] },
    /// Checked offsets.
    Segments(&'a [i64]),
}

impl<'a> Runs<'a> {
    pub fn of(inverted: &'a InvertedIndex<ArrayViewD<u32>>) -> Result<Self> {
        inverted.check_tables(|table| table.len())?;
        let [Some(targets), Some(positions), Some(starts)] = inverted.tables.each_ref().map(|table| table.as_slice())
        else {
            return Err(Error::Value("the inverted index has strided tables; build it again".into()));
        };
        Ok(Self::Inverted { targets, positions, starts })
    }

    /// How many rows have one of `size` targets.
    fn used(self, size: usize) -> usize {
        match self {
            Self::Inverted { targets, .. } => targets.partition_point(|&target| (target as usize) < size),
            Self::Segments(offsets) => (offsets[size] - offsets[0]) as usize,
        }
    }

    /// The target of one of the used rows, in their sorted order.
    fn target_at(self, at: usize) -> usize {
        match self {
            Self::Inverted { targets, .. } => targets[at] as usize,
            Self::Segments(offsets) => offsets.partition_point(|&offset| offset - offsets[0] <= at as i64) - 1,
        }
    }

    /// The numbers of the runs with these targets.
    fn of_targets(self, wanted: Range<usize>) -> Range<usize> {
        let Self::Inverted { targets, starts, .. } = self else { return wanted };
        let target = |start: u32| targets.get(start as usize).map_or(usize::MAX, |&target| target as usize);
        let first_from = |bound| starts[..starts.len() - 1].partition_point(|&start| target(start) < bound);
        first_from(wanted.start)..first_from(wanted.end)
    }

    /// A run's target, and its places in the sorted order.
    #[inline(always)]
    fn run(self, run: usize) -> (usize, Range<usize>) {
        match self {
            Self::Inverted { targets, starts, .. } => {
                (targets[starts[run] as usize] as usize, starts[run] as usize..starts[run + 1] as usize)
            }
            Self::Segments(offsets) => (run, offsets[run] as usize..offsets[run + 1] as usize),
        }
    }

    /// The target and the position at each place. Segments have neither table, since a place is a position.
    #[inline(always)]
    fn tables(self) -> [&'a [u32]; 2] {
        if let Self::Inverted { targets, positions, .. } = self { [targets, positions] } else { [&[], &[]] }
    }
}

impl<'a> From<&'a Groups<u32>> for Runs<'a> {
    fn from(groups: &'a Groups<u32>) -> Self {
        Self::Inverted { targets: &groups.keys, positions: &groups.positions, starts: &groups.starts }
    }
}

/// What is reduced: a row for each position.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a, T: Value> {
    pub values: &'a [T],
    pub channels: usize,
    /// For a weighted sum, a weight for each position, and how many positions in turn share a row of `values`.
    pub weights: Option<(&'a [T::Total], u32)>,
}

impl<'a, T: Value> Rows<'a, T> {
    pub fn new(values: &'a [T], channels: usize) -> Self {
        Self { values, channels, weights: None }
    }

    #[inline(always)]
    fn row(&self, row: u32) -> &'a [T] {
        &self.values[row as usize * self.channels..][..self.channels]
    }

    /// Adds narrow rows that follow each other accurately, by taking several of them as one wide row.
    #[inline(always)]
    fn add_consecutive(&self, simd: impl Simd, sums: &mut [T::Total], run: Range<usize>) {
        let (channels, mut width) =
            (self.channels, self.channels << (INTERLEAVED / self.channels).min(run.len() / 2).ilog2());
        let [mut totals, mut errors] = [[T::Total::zeroed(); INTERLEAVED]; 2];
        totals[..channels].copy_from_slice(&sums[..channels]);
        for row in self.values[run.start * channels..run.end * channels].chunks(width) {
            lanes::add_accurately(simd, &mut totals, &mut errors, row, |value| value);
        }
        while width > channels {
            width /= 2;
            let ((totals, other_totals), (errors, other_errors)) =
                (totals.split_at_mut(width), errors.split_at_mut(width));
            lanes::merge_sums([totals, errors], [other_totals, other_errors]);
        }
        sums[..channels].copy_from_slice(&totals[..channels]);
        sums[channels..].copy_from_slice(&errors[..channels]);
    }

    /// Adds the rows at these positions to `sums`, a row of sums and then a row of their errors.
    #[inline(always)]
    fn add_to(&self, simd: impl Simd, sums: &mut [T::Total], positions: impl Iterator<Item = u32>, accurately: bool) {
        for position in positions {
            let Some((weights, terms)) = self.weights else {
                lanes::add_terms(simd, sums, self.row(position), accurately, |value| value);
                continue;
            };
            let weight = weights[position as usize];
            lanes::add_terms(simd, sums, self.row(position / terms), accurately, |value| weight.times(value));
        }
    }
}

/// Writes the targets that have rows. A sum starts from what `out` holds.
pub(crate) fn reduce<T: Value>(
    level: Level,
    mut out: &mut [T],
    mut trace: &mut [i32],
    rows: Rows<T>,
    runs: Runs,
    reduction: Reduction,
) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let (size, channels) = (out.len() / rows.channels, rows.channels);
    let (used, traced) = (runs.used(size), trace.len() / size);
    let tasks = even_ranges(used, |at| runs.target_at(at), TASKS_PER_THREAD * threads(), size).map(|targets| {
        let out = out.split_off_mut(..targets.len() * channels).unwrap_or_default();
        let trace = trace.split_off_mut(..targets.len() * traced).unwrap_or_default();
        Task { targets, out, trace, rows, reduction }
    });
    for_each(tasks, nanoseconds(used, used * channels * size_of::<T>()), |task| {
        // A load that straddles two cache lines would wait for the store before it.
        let mut buffer: Vec<T::Total> = zeros(&[2 * channels + CACHE_LINE])?;
        let start = buffer.as_ptr().align_offset(CACHE_LINE);
        dispatch!(level, simd => match channels {
            1 => Task { rows: Rows { channels: 1, ..rows }, ..task }.run(simd, runs, &mut [T::Total::zeroed(); 2]),
            _ => task.run(simd, runs, &mut buffer[start..][..2 * channels]),
        })
    })
}

struct Task<'a, T: Value> {
    targets: Range<usize>,
    out: &'a mut [T],
    trace: &'a mut [i32],
    rows: Rows<'a, T>,
    reduction: Reduction,
}

impl<T: Value> Task<'_, T> {
    /// `buffer` holds two rows.
    #[inline(always)]
    fn run(self, simd: impl Simd, runs: Runs, buffer: &mut [T::Total]) -> Result<()> {
        let mut progress = Progress::default();
        let Self { targets, out, trace, rows, reduction } = self;
        let (first, channels, [sorted_targets, sorted_positions]) = (targets.start, rows.channels, runs.tables());
        let ahead = ahead::<T>(channels);
        if reduction.has_winners() {
            trace.fill(-1);
        }
        for (target, run) in runs.of_targets(targets).map(|run| runs.run(run)).filter(|run| !run.1.is_empty()) {
            let (target, count) = (target - first, run.len());
            if let Some(&later) = sorted_targets.get(run.start + ahead) {
                lanes::prefetch(out, later as usize - first, channels);
            }
            let out = &mut out[target * channels..][..channels];
            let positions = run.clone().map(|at| {
                if let Some(&later) = sorted_positions.get(at + ahead) {
                    let row = rows.weights.map_or(later, |(_, terms)| later / terms);
                    lanes::prefetch(rows.values, row as usize, channels);
                }
                sorted_positions.get(at).map_or(at as u32, |&position| position)
            });
            progress.advance(nanoseconds(count, count * size_of_val(out)))?;
            if reduction.has_winners() {
                let (best, winners) = (&mut buffer[..channels], &mut trace[target * channels..][..channels]);
                match reduction {
                    Reduction::Min => lanes::extremes::<T, true>(simd, rows.values, positions, best, out, winners),
                    _ => lanes::maxima(simd, rows.values, positions, best, out, winners),
                }
                continue;
            }
            lanes::fold(simd, &mut buffer[..channels], out, |_, value| value);
            let accurately = sums::needs_accuracy::<T>(reduction, count);
            if accurately || reduction == Reduction::Mean {
                buffer[channels..].fill(T::Total::zeroed());
            }
            if sorted_positions.is_empty() && accurately && channels <= INTERLEAVED / 4 && count >= LEAST_INTERLEAVED {
                rows.add_consecutive(simd, buffer, run);
            } else {
                rows.add_to(simd, buffer, positions, accurately);
            }
            let (totals, errors) = buffer.split_at_mut(channels);
            if reduction == Reduction::Mean {
                for (total, &mut error) in totals.iter_mut().zip(errors) {
                    *total = total.mean(error, count);
                }
                trace[target] = count as i32;
            }
            lanes::store(simd, out, totals);
        }
        Ok(())
    }
}
