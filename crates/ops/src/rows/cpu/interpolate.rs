//! Weighted sums of gathered rows, and the gradient of their weights. A task owns some rows of the result.

use fearless_simd::Level;
use num_traits::Zero;

use super::lanes;
use super::tasks::{AHEAD, nanoseconds};
use crate::base::cpu::{dispatch, for_each, zeros};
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
        let (terms, channels) = (self.mixing.terms, self.mixing.targets.channels);
        self.for_each_task(out, channels, |first, features, out| {
            let mut sums = zeros(&[channels])?;
            dispatch!(level, simd => for (out, row) in out.chunks_exact_mut(channels).zip(first..) {
                sums.fill(T::Sum::zero());
                for (at, &weight) in (row * terms..).zip(&weights[row * terms..][..terms]) {
                    if let Some(values) = self.row(features, at) {
                        lanes::fold(simd, &mut sums, values, |sum, value| sum + weight * value);
                    }
                }
                lanes::store(simd, out, &sums);
            });
            Ok(())
        })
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

    /// The row of an item's `features` that the index at this position names.
    #[inline(always)]
    fn row<'f>(&self, features: &'f [T], at: usize) -> Option<&'f [T]> {
        let channels = self.mixing.targets.channels;
        if let Some(&later) = self.indices.get(at + AHEAD) {
            lanes::prefetch(features, later.into() as usize, channels);
        }
        usize::try_from(self.indices[at].into()).ok().map(|index| &features[index * channels..][..channels])
    }
}
