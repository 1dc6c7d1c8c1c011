//! Weighted sums of gathered rows, and the gradient of their weights. A task owns some rows of the result.

use fearless_simd::{Level, Simd};
use num_traits::Zero;

use super::lanes;
use super::tasks::{CACHED_BYTES, ahead, nanoseconds};
use crate::base::cpu::{dispatch, for_each};
use crate::rows::checks::Mixing;
use crate::{Feature, Index, Result};

/// The values that a task reads.
const TASK_VALUES: usize = 1 << 17;

/// The features, and `mixing.terms` indices in range for each row of the result.
pub(crate) struct Neighbors<'a, T, I> {
    pub features: &'a [T],
    pub indices: &'a [I],
    pub mixing: Mixing,
}

impl<T: Feature, I: Index> Neighbors<'_, T, I> {
    pub fn interpolate(&self, level: Level, weights: &[T::Sum], out: &mut [T]) -> Result<()> {
        let channels = self.mixing.targets.channels;
        self.for_each_task(out, channels, |first, features, out| {
            dispatch!(level, simd => match channels {
                32.. => self.mix::<32>(simd, first, features, weights, out, channels),
                16.. => self.mix::<16>(simd, first, features, weights, out, channels),
                8.. => self.mix::<8>(simd, first, features, weights, out, channels),
                4.. => self.mix::<4>(simd, first, features, weights, out, channels),
                2.. => self.mix::<2>(simd, first, features, weights, out, channels),
                _ => self.mix::<1>(simd, first, features, weights, out, 1),
            });
            Ok(())
        })
    }

    /// Writes the rows from `first` on, `N` channels at a time. The last of those may overlap the ones before them.
    #[inline(always)]
    fn mix<const N: usize>(
        &self,
        simd: impl Simd,
        first: usize,
        features: &[T],
        weights: &[T::Sum],
        out: &mut [T],
        channels: usize,
    ) {
        let (terms, is_large) = (self.mixing.terms, size_of_val(features) > CACHED_BYTES);
        let rows = self.indices[first * terms..].chunks_exact(terms).zip(weights[first * terms..].chunks_exact(terms));
        for ((out, (indices, weights)), row) in out.chunks_exact_mut(channels).zip(rows).zip(first..) {
            if is_large {
                (row * terms..(row + 1) * terms).for_each(|at| self.prefetch_after(features, at));
            }
            for at in (0..channels.div_ceil(N)).map(|piece| (piece * N).min(channels - N)) {
                let mut sums = [T::Sum::zero(); N];
                for (&index, &weight) in indices.iter().zip(weights) {
                    let Ok(index) = usize::try_from(index.into()) else { continue };
                    let values = lanes::widen::<T, N>(simd, lanes::piece(features, index * channels + at));
                    for lane in 0..N {
                        sums[lane] += weight * values[lane];
                    }
                }
                out[at..at + N].copy_from_slice(&lanes::narrow::<T, N>(simd, sums));
            }
        }
    }

    /// `out` holds a zero for each index.
    pub fn weight_gradient(&self, level: Level, gradient: &[T], out: &mut [T::Sum]) -> Result<()> {
        let (terms, channels) = (self.mixing.terms, self.mixing.targets.channels);
        self.for_each_task(out, terms, |first, features, out| {
            dispatch!(level, simd => for (out, row) in out.chunks_exact_mut(terms).zip(first..) {
                for (at, out) in (row * terms..).zip(out) {
                    if let Some(values) = self.row(features, at) {
                        *out = lanes::dot(simd, values, &gradient[row * channels..][..channels]);
                    }
                }
            });
            Ok(())
        })
    }

    /// Cuts `out`, which has `width` values a row, into tasks. Each gets its first row's number and its item's features.
    fn for_each_task<U: Send>(
        &self,
        out: &mut [U],
        width: usize,
        work: impl Fn(usize, &[T], &mut [U]) -> Result<()> + Sync,
    ) -> Result<()> {
        if self.indices.is_empty() || self.features.is_empty() {
            return Ok(());
        }
        let Mixing { terms, targets } = self.mixing;
        let (per_item, share) =
            (targets.per_item(self.indices.len()) / terms, TASK_VALUES.div_ceil(terms * (targets.channels + 8)));
        let items = out.chunks_mut(per_item * width).zip(self.features.chunks(targets.size * targets.channels));
        let tasks = items.enumerate().flat_map(|(item, (out, features))| {
            let firsts = (item * per_item..).step_by(share);
            out.chunks_mut(share * width).zip(firsts).map(move |(out, first)| (first, features, out))
        });
        let time = nanoseconds(self.indices.len(), self.indices.len() * targets.channels * size_of::<T>());
        for_each(tasks, time, |(first, features, out)| work(first, features, out))
    }

    #[inline(always)]
    fn prefetch_after(&self, features: &[T], at: usize) {
        if let Some(&later) = self.indices.get(at + ahead::<T>(self.mixing.targets.channels)) {
            lanes::prefetch(features, later.into() as usize, self.mixing.targets.channels);
        }
    }

    /// The row of an item's `features` that the index at this position names.
    #[inline(always)]
    fn row<'f>(&self, features: &'f [T], at: usize) -> Option<&'f [T]> {
        let channels = self.mixing.targets.channels;
        self.prefetch_after(features, at);
        usize::try_from(self.indices[at].into()).ok().map(|index| &features[index * channels..][..channels])
    }
}
