//! One large cloud on many threads: the rounds of `cuda/rounds.cu`, which says why they are exact, with a tree for each
//! part of the cloud. A part proposes the points with a wide gap that it does not veto itself, the parts near it may
//! veto them, and the rest lower the gaps of those parts.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use fearless_simd::{Level, Simd};
use rayon::prelude::*;

use super::crew::Crew;
use super::key::Key;
use super::tree::{Candidate, Tree, squared_between};
use super::{Cloud, parts};
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::{Real, Result};

/// With up to three axes, a round's proposals have at least this share of the last round's widest gap. A lower share
/// gives more vetoes, and so do more axes, with which the gaps are more alike.
const THRESHOLD: f64 = 0.6;
/// Several, since most picks fall in the sparse parts.
const PARTS_PER_THREAD: usize = 4;

/// What the threads share. In one pass a lock has one writer or only readers, so no thread waits for one.
struct Rounds<T, const A: usize> {
    level: Level,
    parts: Vec<Part<T, A>>,
    share: T,
    /// The widest gap after the latest picks were applied.
    widest: RwLock<T>,
}

struct Part<T, const A: usize> {
    tree: RwLock<Tree<T, A>>,
    /// The parts' squared distances from this one and their numbers, from the nearest.
    neighbors: Vec<(T, usize)>,
    proposals: RwLock<Vec<Candidate<T, A>>>,
    accepted: RwLock<Vec<Candidate<T, A>>>,
}

/// Up to `count` picks that follow the given rows.
pub(super) fn sample<T: Real, const A: usize>(
    level: Level,
    threads: usize,
    cloud: Cloud<T>,
    count: usize,
) -> Result<Vec<Key<T>>> {
    cpu::in_pool(|| {
        let rounds = Rounds::<T, A>::new(level, cloud, PARTS_PER_THREAD * threads)?;
        let work = |pass: usize, part| if pass.is_multiple_of(2) { rounds.advance(part) } else { rounds.judge(part) };
        let mut picks = Crew::with(threads, rounds.parts.len(), &work, |crew| {
            let mut picks = Vec::<Key<T>>::new();
            rounds.find_top();
            loop {
                cpu::checkpoint()?;
                crew.pass()?;
                let top = rounds.find_top();
                let settled = || picks.iter().filter(|pick| pick.above(top)).count();
                if top.gap == T::zero() || (picks.len() >= count && settled() >= count) {
                    picks.retain(|pick| pick.gap >= top.gap);
                    return Result::Ok(picks);
                }
                crew.pass()?;
                rounds.parts.iter().for_each(|part| picks.extend(read(&part.accepted).iter().map(|pick| pick.0)));
            }
        })?;
        picks.par_sort_unstable_by(|a, b| parts::order(b.gap, a.gap).then(a.index.cmp(&b.index)));
        picks.truncate(count);
        Ok(picks)
    })
}

impl<T: Real, const A: usize> Rounds<T, A> {
    fn new(level: Level, cloud: Cloud<T>, parts: usize) -> Result<Self> {
        let given = cloud.spread_given()?;
        let trees = cpu::map(parts::cut(cloud, parts)?, usize::MAX, |rows| {
            let mut tree = Tree::over_rows(level, cloud, &rows)?;
            tree.lower_by_all(level, &mut given.iter().copied()).map(|()| tree)
        })?;
        let boxes = Vec::from_iter(trees.iter().map(Tree::bounds));
        let parts = cpu::map(trees, 20 * boxes.len().pow(2), |tree| {
            let distances = boxes.iter().map(|other| squared_between(other, &tree.bounds()));
            let mut neighbors = Vec::from_iter(distances.zip(0..));
            neighbors.sort_unstable_by(|a, b| parts::order(a.0, b.0));
            Ok(Part { tree: tree.into(), neighbors, proposals: RwLock::default(), accepted: RwLock::default() })
        })?;
        let share = T::of(THRESHOLD.powf(3.0 / cloud.dims.max(3) as f64));
        Ok(Self { level, parts, share, widest: T::zero().into() })
    }

    /// Returns the highest key that is left, and notes its gap.
    fn find_top(&self) -> Key<T> {
        let top = self.parts.iter().map(|part| read(&part.tree).best().0).fold(Key::none(), Key::or_higher);
        *write(&self.widest) = top.gap;
        top
    }

    /// Lowers a part's gaps by the last round's picks, and lets it propose anew.
    fn advance(&self, number: usize) -> Result<()> {
        let (part, threshold) = (&self.parts[number], *read(&self.widest) * self.share);
        let mut tree = write(&part.tree);
        let widest = tree.best().0.gap;
        for &(_, other) in part.neighbors.iter().take_while(|other| other.0 <= widest) {
            tree.lower_by_all(self.level, &mut read(&self.parts[other].accepted).iter().map(|pick| pick.1))?;
        }
        *write(&part.proposals) = dispatch!(self.level, simd => propose(simd, &tree, threshold));
        Ok(())
    }

    /// Accepts those of a part's proposals that no other part vetoes.
    fn judge(&self, number: usize) -> Result<()> {
        let (part, widest) = (&self.parts[number], *read(&self.widest));
        let mut proposals = std::mem::take(&mut *write(&part.proposals));
        for &(_, other) in part.neighbors.iter().take_while(|other| other.0 < widest) {
            if other != number && !proposals.is_empty() {
                dispatch!(self.level, simd => veto(simd, &read(&self.parts[other].tree), &mut proposals));
            }
        }
        *write(&part.accepted) = proposals;
        Ok(())
    }
}

fn read<V>(lock: &RwLock<V>) -> RwLockReadGuard<'_, V> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

fn write<V>(lock: &RwLock<V>) -> RwLockWriteGuard<'_, V> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}

#[inline(always)]
fn propose<T: Real, S: Simd, const A: usize>(simd: S, tree: &Tree<T, A>, threshold: T) -> Vec<Candidate<T, A>> {
    if tree.best().0.gap < threshold || threshold == T::zero() {
        return Vec::new();
    }
    let mut proposals = tree.proposals(simd, threshold);
    veto(simd, tree, &mut proposals);
    proposals
}

/// Removes the proposals that a point of the tree vetoes.
#[inline(always)]
fn veto<T: Real, S: Simd, const A: usize>(simd: S, tree: &Tree<T, A>, proposals: &mut Vec<Candidate<T, A>>) {
    let (best, bounds, mut kept) = (tree.best().0, tree.bounds(), 0);
    for at in 0..proposals.len() {
        let (key, position) = proposals[at];
        let near = best.above(key) && squared_between(&bounds, &(position, position)) < best.gap;
        proposals[kept] = (key, position);
        kept += usize::from(!(near && tree.vetoes(simd, (key, position))));
    }
    proposals.truncate(kept);
}
