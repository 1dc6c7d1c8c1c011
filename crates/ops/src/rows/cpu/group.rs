//! Grouping positions by a key, with the same result as `group.cuh`.

use std::mem::{replace, swap};
use std::ops::Range;

use ndarray::{Array1, ArrayD};

use crate::Result;
use crate::base::cpu::{SharedSlice, for_each, map, parts, threads, zeros};
use crate::rows::InvertedIndex;

/// The counters of a pass stay in the first-level cache, and the cache lines that it writes to in the second.
const MAX_DIGIT_BITS: u32 = 12;
/// With fewer keys to a thread, its counters would cost more than its keys.
const MIN_SHARE: usize = 8 << MAX_DIGIT_BITS;
/// So many counters, one for each key, stay in the second-level cache.
const MAX_COUNTERS: usize = 1 << 16;
/// A call can be stopped between shares.
const MAX_SHARE: usize = 1 << 22;

/// Keys in ascending order, where each came from, and where each run of equal keys starts.
pub(crate) struct Groups<K> {
    pub keys: Vec<K>,
    pub positions: Vec<u32>,
    pub starts: Vec<u32>,
}

/// Groups fewer than 2³¹ keys from 0 to `skipped`, the key of positions that belong to no group.
/// `starts` ends with the end of the last group.
pub(crate) fn group<K: Key>(mut keys: Vec<K>, skipped: u64) -> Result<Groups<K>> {
    // The radix sort does over twice the work, and makes that up only on more than two threads.
    let most_counted = if threads() <= 2 { MAX_SHARE } else { 2 * MIN_SHARE };
    if skipped < keys.len().min(MAX_COUNTERS) as u64 && keys.len() <= most_counted {
        return group_by_counting(keys, skipped as usize);
    }
    let positions = radix_sort(&mut keys, (skipped | 1).ilog2() + 1)?;
    let grouped = keys.partition_point(|&key| key.into() < skipped);
    let is_start = |at: usize| at == 0 || keys[at - 1].into() != keys[at].into();
    let runs = map(parts(0..grouped), 2 * grouped, |part| Ok(part.filter(|&at| is_start(at)).count()))?;
    let mut starts = zeros(&[runs.iter().sum::<usize>() + 1])?;
    let mut rest = &mut starts[..];
    let tasks = parts(0..grouped).zip(runs).map(|(part, runs)| (part, rest.split_off_mut(..runs).unwrap_or_default()));
    for_each(tasks, 2 * grouped, |(part, starts)| {
        let mut run = 0;
        for at in part {
            // Writing at every key takes no branch that could be mispredicted.
            let Some(start) = starts.get_mut(run) else { break };
            *start = at as u32;
            run += usize::from(is_start(at));
        }
        Ok(())
    })?;
    rest[0] = grouped as u32;
    Ok(Groups { keys, positions, starts })
}

/// The same on one thread, with a counter for each key. It takes one pass, and the counters give the starts.
fn group_by_counting<K: Key>(keys: Vec<K>, skipped: usize) -> Result<Groups<K>> {
    let (mut next, mut starts) = (zeros::<u32>(&[skipped + 1])?, zeros(&[skipped + 1])?);
    keys.iter().for_each(|&key| next[key.into() as usize] += 1);
    let (mut before, mut runs) = (0, 0);
    for next in &mut next[..skipped] {
        starts[runs] = before;
        runs += usize::from(*next > 0);
        before += replace(next, before);
    }
    (next[skipped], starts[runs]) = (before, before);
    starts.truncate(runs + 1);
    let (mut sorted, mut positions) = (zeros(&[keys.len()])?, zeros(&[keys.len()])?);
    for (&key, position) in keys.iter().zip(0..) {
        let place = &mut next[key.into() as usize];
        (sorted[*place as usize], positions[*place as usize]) = (key, position);
        *place += 1;
    }
    Ok(Groups { keys: sorted, positions, starts })
}

pub(crate) trait Key: bytemuck::Pod + Into<u64> + Send + Sync {}

impl Key for u32 {}
impl Key for u64 {}

/// Sorts the keys, and returns where each came from. The first pass pairs each key with its position, and the last pass
/// writes the two to separate arrays.
fn radix_sort<K: Key>(keys: &mut [K], bits: u32) -> Result<Vec<u32>> {
    let count = keys.len();
    let passes = bits.div_ceil(count.max(16).ilog2().min(MAX_DIGIT_BITS)).max(2);
    let digit = |pass: u32| bits * pass / passes..bits * (pass + 1) / passes;
    let (mut pairs, mut positions) = (zeros::<(K, u32)>(&[count])?, zeros(&[count])?);
    let mut spare = zeros(&[if passes > 2 { count } else { 0 }])?;
    let to = SharedSlice::new(&mut pairs);
    // SAFETY: a pass gives each place once.
    sort_by_digit(count, digit(0), |at| (keys[at], at as u32), |place, pair| unsafe { to.write(place, pair) })?;
    for pass in 1..passes - 1 {
        let to = SharedSlice::new(&mut spare);
        // SAFETY: as above.
        sort_by_digit(count, digit(pass), |at| pairs[at], |place, pair| unsafe { to.write(place, pair) })?;
        swap(&mut pairs, &mut spare);
    }
    let (to_keys, to_positions) = (SharedSlice::new(keys), SharedSlice::new(&mut positions));
    // SAFETY: as above.
    let write = |place, (key, position)| unsafe {
        to_keys.write(place, key);
        to_positions.write(place, position);
    };
    sort_by_digit(count, digit(passes - 1), |at| pairs[at], write)?;
    Ok(positions)
}

/// One stable pass. Each thread counts the digits of its share, which tells it where its pairs go.
fn sort_by_digit<K: Key>(
    count: usize,
    bits: Range<u32>,
    read: impl Fn(usize) -> (K, u32) + Sync,
    write: impl Fn(usize, (K, u32)) + Sync,
) -> Result<()> {
    let (digits, share) = (1 << bits.len(), count.div_ceil(threads()).clamp(MIN_SHARE, MAX_SHARE));
    let digit = |key: K| (key.into() >> bits.start) as usize & (digits - 1);
    let shares = (0..count).step_by(share).map(|first| first..count.min(first + share));
    let mut counters = map(shares.clone(), 2 * count, |share| {
        let mut counters = vec![0_u32; digits];
        share.for_each(|at| counters[digit(read(at).0)] += 1);
        Ok(counters)
    })?;
    let mut before = 0;
    for digit in 0..digits {
        counters.iter_mut().for_each(|counters| before += replace(&mut counters[digit], before));
    }
    for_each(shares.zip(counters), 2 * count, |(share, mut next)| {
        for pair in share.map(&read) {
            let place = &mut next[digit(pair.0)];
            write(*place as usize, pair);
            *place += 1;
        }
        Ok(())
    })
}

impl Groups<u32> {
    pub fn into_inverted(mut self, shape: &[usize], size: usize) -> InvertedIndex<ArrayD<u32>> {
        let count = self.keys.len();
        self.starts.resize(count.min(size) + 1, count as u32);
        let tables = [self.keys, self.positions, self.starts].map(|table| Array1::from(table).into_dyn());
        InvertedIndex::from_tables(tables, shape, size)
    }
}
