//! The sums over the axes by which neighbours are ranked, a vector of points or boxes at a time.
//!
//! A box's distance is rounded by the same steps as a point's, and rounding is monotonic. So no point is nearer than
//! its box, and skipping boxes is exact.

use fearless_simd::prelude::*;

use super::collect::BUCKET;
use crate::Real;
use crate::neighbors::request::Metric;

/// The queries that brute force compares with a vector of points while it is in a register.
pub const GROUP: usize = 8;

/// Runs `$work` with a constant for the metric, and with one for the width in the usual case.
macro_rules! specialised {
    ($metric:expr, $query:ident, |$is_l1:ident| $work:expr) => {
        if $metric == Metric::Manhattan {
            let $is_l1 = true;
            $work
        } else if let Ok($query) = <&[_; 3]>::try_from($query) {
            let $is_l1 = false;
            $work
        } else {
            let $is_l1 = false;
            $work
        }
    };
}

/// What one axis adds to a distance.
#[inline(always)]
fn term<S: Simd, T: Real>(difference: T::Native<S>, is_l1: bool) -> T::Native<S> {
    if is_l1 { difference.abs() } else { difference * difference }
}

/// `bucket` has the points' values for each axis.
#[inline(always)]
pub fn to_points<S: Simd, T: Real>(simd: S, bucket: &[[T; BUCKET]], query: &[T], metric: Metric) -> [T; BUCKET] {
    let (lanes, mut sums) = (T::Native::<S>::LEN, [T::zero(); BUCKET]);
    specialised!(metric, query, |is_l1| for (axis, &centre) in bucket[..query.len()].iter().zip(query) {
        for (sums, values) in sums.chunks_exact_mut(lanes).zip(axis.chunks_exact(lanes)) {
            let difference = T::Native::<S>::from_slice(simd, values) - centre;
            (T::Native::<S>::from_slice(simd, sums) + term::<S, T>(difference, is_l1)).store_slice(sums);
        }
    });
    sums
}

/// `boxes` has the lowest and the highest values for each axis.
#[inline(always)]
pub fn to_boxes<S: Simd, T: Real, const N: usize>(
    simd: S,
    boxes: &[[[T; N]; 2]],
    query: &[T],
    metric: Metric,
) -> [T; N] {
    let (lanes, mut sums) = (T::Native::<S>::LEN, [T::zero(); N]);
    specialised!(metric, query, |is_l1| for (ends, &centre) in boxes[..query.len()].iter().zip(query) {
        for at in (0..N).step_by(lanes) {
            let low = T::Native::<S>::from_slice(simd, &ends[0][at..at + lanes]);
            let high = T::Native::<S>::from_slice(simd, &ends[1][at..at + lanes]);
            let (sums, difference) = (&mut sums[at..at + lanes], low.max(centre).min(high) - centre);
            (T::Native::<S>::from_slice(simd, sums) + term::<S, T>(difference, is_l1)).store_slice(sums);
        }
    });
    sums
}

/// Fills `distances` for a group of queries, given axis by axis. Returns whether any is within its query's reach.
#[inline(always)]
pub fn group_to_points<S: Simd, T: Real>(
    simd: S,
    bucket: &[[T; BUCKET]],
    queries: &[[T; GROUP]],
    metric: Metric,
    reaches: &[T; GROUP],
    distances: &mut [[T; BUCKET]; GROUP],
) -> bool {
    let (lanes, mut is_within) = (T::Native::<S>::LEN, false);
    for at in (0..BUCKET).step_by(lanes) {
        let mut sums = [T::Native::<S>::splat(simd, T::zero()); GROUP];
        specialised!(metric, queries, |is_l1| for (axis, centres) in bucket[..queries.len()].iter().zip(queries) {
            let values = T::Native::<S>::from_slice(simd, &axis[at..at + lanes]);
            for (sum, &centre) in sums.iter_mut().zip(centres) {
                *sum += term::<S, T>(values - centre, is_l1);
            }
        });
        let mut within = sums[0].simd_le(reaches[0]);
        for query in 0..GROUP {
            within |= sums[query].simd_le(reaches[query]);
            sums[query].store_slice(&mut distances[query][at..at + lanes]);
        }
        is_within |= within.any_true();
    }
    is_within
}
