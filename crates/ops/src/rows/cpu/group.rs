//! Grouping positions by a key, with the same result as `group.cuh`.

use ndarray::{Array1, ArrayD};

use crate::Result;
use crate::cpu::zeros;
use crate::rows::InvertedIndex;

/// The counters of a pass stay in the first-level cache, and its write fronts in the second.
const MOST_DIGIT_BITS: u32 = 12;

/// Keys in ascending order, where each came from, and where each run of equal keys starts.
pub(crate) struct Groups<K> {
    pub keys: Vec<K>,
    pub positions: Vec<u32>,
    pub starts: Vec<u32>,
}

/// Groups fewer than 2³¹ keys from 0 to `skipped`, the key of positions that belong to no group.
/// `starts` ends with the end of the last group.
pub(crate) fn group<K: bytemuck::Pod + Into<u64>>(mut keys: Vec<K>, skipped: u64) -> Result<Groups<K>> {
    let count = keys.len();
    let mut pairs: Vec<(K, u32)> = zeros(&[count])?;
    for ((pair, &key), position) in pairs.iter_mut().zip(&keys).zip(0..) {
        *pair = (key, position);
    }
    let pairs = radix_sort(pairs, (skipped | 1).ilog2() + 1)?;
    let (mut positions, mut starts) = (zeros(&[count])?, zeros(&[count + 1])?);
    let (grouped, mut runs, mut previous) = (pairs.partition_point(|pair| pair.0.into() < skipped), 0, skipped);
    for (at, pair) in pairs[..grouped].iter().enumerate() {
        starts[runs] = at as u32;
        runs += usize::from(pair.0.into() != previous);
        previous = pair.0.into();
    }
    starts[runs] = grouped as u32;
    starts.truncate(runs + 1);
    for ((key, position), pair) in keys.iter_mut().zip(&mut positions).zip(pairs) {
        (*key, *position) = pair;
    }
    Ok(Groups { keys, positions, starts })
}

fn radix_sort<K: bytemuck::Pod + Into<u64>>(mut pairs: Vec<(K, u32)>, bits: u32) -> Result<Vec<(K, u32)>> {
    let passes = bits.div_ceil(pairs.len().max(16).ilog2().min(MOST_DIGIT_BITS));
    let digit_bits = bits.div_ceil(passes);
    let (mut spare, mut next) = (zeros(&[pairs.len()])?, vec![0_u32; 1 << digit_bits]);
    for shift in (0..bits).step_by(digit_bits as usize) {
        let digit = |pair: &(K, u32)| (pair.0.into() >> shift) as usize & ((1 << digit_bits) - 1);
        next.fill(0);
        pairs.iter().for_each(|pair| next[digit(pair)] += 1);
        next.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
        for pair in &pairs {
            let place = &mut next[digit(pair)];
            spare[*place as usize] = *pair;
            *place += 1;
        }
        std::mem::swap(&mut pairs, &mut spare);
    }
    Ok(pairs)
}

impl Groups<u32> {
    pub fn into_inverted(mut self, shape: &[usize], size: usize) -> InvertedIndex<ArrayD<u32>> {
        let count = self.keys.len();
        self.starts.resize(count.min(size) + 1, count as u32);
        let tables = [self.keys, self.positions, self.starts].map(|table| Array1::from(table).into_dyn());
        InvertedIndex::from_tables(tables, shape, size)
    }
}
