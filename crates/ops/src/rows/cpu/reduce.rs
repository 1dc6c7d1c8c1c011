//! Reductions over an inverted index. A thread owns a range of targets, and takes each one's rows in order.

use fearless_simd::{Level, Simd, dispatch};
use ndarray::ArrayViewD;

use super::group::Groups;
use super::{AHEAD, even_ranges, lanes, nanoseconds};
use crate::cpu::{for_each, threads, zeros};
use crate::rows::{InvertedIndex, Reduction};
use crate::{Error, Feature, Real, Result};

/// Several for each thread even out ranges of unequal work.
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
            (runs.between(task.first, task.first + task.out.len() / channels), zeros(&[channels])?);
        dispatch!(level, simd => task.run(simd, runs, &mut buffer));
        Ok(())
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
    #[inline(always)]
    fn run(self, simd: impl Simd, runs: Runs, sums: &mut [T::Sum]) {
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
            if reduction == Reduction::Max {
                lanes::maxima(simd, rows, positions, sums, out, &mut trace[target * channels..][..channels]);
                continue;
            }
            lanes::fold(simd, sums, out, |_, value| value);
            for position in positions {
                lanes::fold(simd, sums, &rows[position as usize * channels..][..channels], |sum, value| sum + value);
            }
            if reduction == Reduction::Mean {
                sums.iter_mut().for_each(|sum| *sum /= T::Sum::of(count as f64));
                trace[target] = count as i32;
            }
            lanes::store(simd, out, sums);
        }
    }
}
