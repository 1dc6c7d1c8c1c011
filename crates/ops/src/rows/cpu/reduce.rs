//! Reductions over an inverted index. A thread owns a range of targets, and takes each one's rows in order.

use fearless_simd::{Level, Simd};
use ndarray::ArrayViewD;

use super::group::Groups;
use super::lanes;
use super::tasks::{AHEAD, even_ranges, nanoseconds};
use crate::base::cpu::dispatch;
use crate::base::cpu::{Progress, for_each, threads, zeros};
use crate::rows::{InvertedIndex, Reduction, sums};
use crate::{Error, Feature, Real, Result};

/// Several tasks for each thread balance the load when ranges have unequal work.
const TASKS_PER_THREAD: usize = 8;

/// The tables of an inverted index.
#[derive(Clone, Copy)]
pub(crate) struct Runs<'a> {
    targets: &'a [u32],
    positions: &'a [u32],
    starts: &'a [u32],
}

impl<'a> Runs<'a> {
    pub fn of(inverted: &'a InvertedIndex<ArrayViewD<u32>>) -> Result<Self> {
        inverted.check_tables(|table| table.len())?;
        let [Some(targets), Some(positions), Some(starts)] = inverted.tables.each_ref().map(|table| table.as_slice())
        else {
            return Err(Error::Value("the inverted index has strided tables; build it again".into()));
        };
        Ok(Self { targets, positions, starts })
    }

    /// The runs whose targets are in `first..end`.
    fn between(self, first: usize, end: usize) -> Self {
        let target = |start: u32| self.targets.get(start as usize).map_or(usize::MAX, |&target| target as usize);
        let [low, high] = [first, end]
            .map(|bound| self.starts[..self.starts.len() - 1].partition_point(|&start| target(start) < bound));
        Self { starts: &self.starts[low..=high], ..self }
    }
}

impl<'a> From<&'a Groups<u32>> for Runs<'a> {
    fn from(groups: &'a Groups<u32>) -> Self {
        Self { targets: &groups.keys, positions: &groups.positions, starts: &groups.starts }
    }
}

/// Writes the targets that have rows. A sum starts from what `out` holds.
pub(crate) fn reduce<T: Feature>(
    level: Level,
    mut out: &mut [T],
    mut trace: &mut [i32],
    rows: &[T],
    channels: usize,
    runs: Runs,
    reduction: Reduction,
) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let size = out.len() / channels;
    let (used, traced) = (runs.targets.partition_point(|&target| (target as usize) < size), trace.len() / size);
    let tasks = even_ranges(used, |at| runs.targets[at] as usize, TASKS_PER_THREAD * threads(), size).map(|targets| {
        let out = out.split_off_mut(..targets.len() * channels).unwrap_or_default();
        let trace = trace.split_off_mut(..targets.len() * traced).unwrap_or_default();
        Task { first: targets.start, out, trace, rows, channels, reduction }
    });
    for_each(tasks, nanoseconds(runs.positions.len(), size_of_val(rows)), |task| {
        let (runs, mut buffer) =
            (runs.between(task.first, task.first + task.out.len() / channels), zeros(&[2, channels])?);
        dispatch!(level, simd => task.run(simd, runs, &mut buffer))
    })
}

/// The targets from `first` on.
struct Task<'a, T> {
    first: usize,
    out: &'a mut [T],
    trace: &'a mut [i32],
    rows: &'a [T],
    channels: usize,
    reduction: Reduction,
}

impl<T: Feature> Task<'_, T> {
    /// `buffer` holds two rows.
    #[inline(always)]
    fn run(self, simd: impl Simd, runs: Runs, buffer: &mut [T::Sum]) -> Result<()> {
        let mut progress = Progress::default();
        let Self { first, out, trace, rows, channels, reduction } = self;
        if reduction == Reduction::Max {
            trace.fill(-1);
        }
        for bounds in runs.starts.windows(2) {
            let run = bounds[0] as usize..bounds[1] as usize;
            let (target, count) = (runs.targets[run.start] as usize - first, run.len());
            if let Some(&later) = runs.targets.get(run.start + AHEAD) {
                lanes::prefetch(out, later as usize - first, channels);
            }
            let out = &mut out[target * channels..][..channels];
            let positions = run.map(|at| {
                lanes::prefetch(rows, runs.positions.get(at + AHEAD).map_or(0, |&later| later as usize), channels);
                runs.positions[at]
            });
            progress.advance(nanoseconds(count, count * size_of_val(out)))?;
            if reduction == Reduction::Max {
                let best = &mut buffer[..channels];
                lanes::maxima(simd, rows, positions, best, out, &mut trace[target * channels..][..channels]);
                continue;
            }
            lanes::fold(simd, &mut buffer[..channels], out, |_, value| value);
            let added = positions.map(|position| &rows[position as usize * channels..][..channels]);
            if sums::needs_accuracy::<T>(reduction, count) || reduction == Reduction::Mean {
                buffer[channels..].fill(T::Sum::of(0.0));
            }
            if sums::needs_accuracy::<T>(reduction, count) {
                for row in added {
                    lanes::add_accurately(simd, buffer, row);
                }
            } else {
                for row in added {
                    lanes::fold(simd, &mut buffer[..channels], row, |sum, value| sum + value);
                }
            }
            let (totals, errors) = buffer.split_at_mut(channels);
            if reduction == Reduction::Mean {
                for (total, &mut error) in totals.iter_mut().zip(errors) {
                    *total = sums::mean(*total, error, T::Sum::of(count as f64));
                }
                trace[target] = count as i32;
            }
            lanes::store(simd, out, totals);
        }
        Ok(())
    }
}
