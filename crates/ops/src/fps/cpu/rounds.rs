//! One large cloud on many threads: the rounds of `cuda/rounds.cu`, which says why they are exact, with a tree for each
//! part of the cloud. Leaves propose points with a wide gap, every part may veto them, and the rest lower every part.

use std::cmp::Ordering;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fearless_simd::{Level, Simd};
use rayon::prelude::*;

use super::key::Key;
use super::tree::{Candidate, Tree};
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::base::spatial::Buckets;
use crate::{Real, Result};

/// A round's proposals have at least this share of the last round's widest gap. A lower share gives more vetoes.
const THRESHOLD: f64 = 0.6;

pub(super) fn sample<T: Real>(
    level: Level,
    parts: usize,
    buckets: &Buckets<T>,
    count: usize,
    start: usize,
    origin: [T; 3],
) -> Result<Vec<Key<T>>> {
    let leaves = buckets.bounds.len();
    // A run of buckets is a compact cell if its length is a power of two.
    let share = leaves.div_ceil(parts).next_power_of_two();
    cpu::in_pool(|| {
        let firsts = (0..leaves).step_by(share);
        let mut trees = cpu::map(firsts, usize::MAX, |first| Tree::new(buckets, first..leaves.min(first + share)))?;
        let (mut picks, mut accepted) = (Vec::new(), vec![(Key::first(start), origin)]);
        let mut threshold = T::infinity();
        let top = loop {
            cpu::checkpoint()?;
            let proposals: Vec<_> = (trees.par_iter_mut().with_max_len(1))
                .map(|tree| {
                    dispatch!(level, simd => lower(simd, tree, &accepted));
                    dispatch!(level, simd => tree.proposals(simd, threshold))
                })
                .collect();
            picks.extend(accepted.drain(..).map(|(key, _)| key));
            let top = trees.iter().map(|tree| tree.best().0).fold(Key::none(), Key::or_higher);
            let settled = || picks[1..].iter().filter(|pick| pick.above(top)).count() + 1;
            if top.gap == T::zero() || (picks.len() >= count && settled() >= count) {
                break top;
            }
            threshold = top.gap * T::of(THRESHOLD);
            let proposals = proposals.concat();
            let vetoed: Vec<_> = proposals.iter().map(|_| AtomicBool::new(false)).collect();
            (trees.par_iter_mut().with_max_len(1))
                .for_each(|tree| dispatch!(level, simd => veto(simd, tree, &proposals, &vetoed)));
            accepted.extend(proposals.iter().zip(vetoed).filter(|pair| !pair.1.load(Relaxed)).map(|pair| *pair.0));
        };
        picks.retain(|pick| pick.gap >= top.gap);
        picks[1..].par_sort_unstable_by(|a, b| {
            b.gap.partial_cmp(&a.gap).unwrap_or(Ordering::Equal).then(a.index.cmp(&b.index))
        });
        picks.truncate(count);
        Ok(picks)
    })
}

#[inline(always)]
fn lower<T: Real, S: Simd>(simd: S, tree: &mut Tree<T>, accepted: &[Candidate<T>]) {
    let widest = tree.best().0.gap;
    for &(_, position) in accepted {
        if tree.squared_to(position) <= widest {
            tree.lower(simd, position);
        }
    }
}

#[inline(always)]
fn veto<T: Real, S: Simd>(simd: S, tree: &mut Tree<T>, proposals: &[Candidate<T>], vetoed: &[AtomicBool]) {
    let best = tree.best().0;
    for (&(key, position), vetoed) in proposals.iter().zip(vetoed) {
        let near = tree.squared_to(position) < best.gap && best.above(key);
        if near && !vetoed.load(Relaxed) && tree.vetoes(simd, (key, position)) {
            vetoed.store(true, Relaxed);
        }
    }
}
