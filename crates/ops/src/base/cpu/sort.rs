//! An unstable sort that uses the pool, and that can be stopped.

use std::mem::replace;

use bytemuck::Zeroable;

use super::{SharedSlice, collect, for_each, map, parts, threads, zeros};
use crate::Result;

const SHORTEST_SHARED_SORT: usize = 1 << 16;
const LONGEST_PLAIN_SORT: usize = 1 << 18;
const BUCKETS: usize = 128;
/// So many samples for each bucket make the buckets about equally full.
const OVERSAMPLING: usize = 16;

/// Threads deal the values into buckets between sampled bounds, and then each sorts some buckets.
pub(crate) fn sort<T: Ord + Copy + Zeroable + Send + Sync>(values: &mut [T]) -> Result<()> {
    let count = values.len();
    if count < SHORTEST_SHARED_SORT || threads() == 1 || values.is_sorted() {
        return sort_in_place(values);
    }
    let mut samples = collect(values.iter().step_by(count / (BUCKETS * OVERSAMPLING)).copied())?;
    samples.sort_unstable();
    let bounds = Vec::from_iter((1..BUCKETS).map(|bucket| samples[bucket * samples.len() / BUCKETS]));
    let mut dealt = map(parts(0..count), usize::MAX, |part| {
        let buckets = collect(values[part].iter().map(|value| bounds.partition_point(|bound| bound <= value) as u8))?;
        let mut counts = [0; BUCKETS];
        buckets.iter().for_each(|&bucket| counts[usize::from(bucket)] += 1);
        Ok((buckets, counts))
    })?;
    let (mut ranges, mut before) = (Vec::new(), 0);
    for bucket in 0..BUCKETS {
        let start = before;
        dealt.iter_mut().for_each(|(_, counts)| before += replace(&mut counts[bucket], before));
        ranges.push(start..before);
    }
    let mut spare = zeros(&[count])?;
    let to = SharedSlice::new(&mut spare);
    for_each(parts(0..count).zip(dealt), usize::MAX, |(part, (buckets, mut next))| {
        for (&value, bucket) in values[part].iter().zip(buckets) {
            let place = &mut next[usize::from(bucket)];
            // SAFETY: the counts give each place once.
            unsafe { to.write(*place, value) };
            *place += 1;
        }
        Ok(())
    })?;
    let mut rest = values;
    let buckets = ranges.into_iter().map(|range| (rest.split_off_mut(..range.len()).unwrap_or_default(), range));
    for_each(buckets, usize::MAX, |(bucket, range)| {
        bucket.copy_from_slice(&spare[range]);
        sort_in_place(bucket)
    })
}

fn sort_in_place<T: Ord + Send>(values: &mut [T]) -> Result<()> {
    let count = values.len();
    if count <= LONGEST_PLAIN_SORT || values.is_sorted() {
        values.sort_unstable();
        return Ok(());
    }
    let (lower, _, upper) = values.select_nth_unstable(count / 2);
    for_each([lower, upper], usize::MAX, sort_in_place)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lists_are_sorted() {
        let count = 2 * LONGEST_PLAIN_SORT + 1;
        // Distinct values, and so few that one bucket gets most of them.
        for distinct in [count, 3] {
            let mut values = Vec::from_iter((0..count).map(|at| (at * 7919 % count).min(distinct)));
            sort(&mut values).unwrap();
            assert!(values.into_iter().eq((0..count).map(|at| at.min(distinct))));
        }
    }
}
