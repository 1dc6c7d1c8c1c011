//! One large cloud on many threads: the rounds of `cuda/rounds.cu`, which says why they are exact, with a tree for each
//! part of the cloud. A part proposes the points with a wide gap that it does not veto itself, the parts near it may
//! veto them, and the rest lower the gaps of those parts.

use fearless_simd::{Level, Simd};
use rayon::prelude::*;

use super::crew::{Crew, Shared};
use super::key::Key;
use super::tree::{Candidate, Corners, Tree, squared_between};
use super::{Cloud, parts};
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::{Real, Result};

/// With up to three axes, a round's proposals have at least this share of the last round's widest gap. A lower share
/// gives more vetoes, and so do more axes, with which the gaps are more alike.
const THRESHOLD: f64 = 0.6;
/// A thread has several parts, since some have more picks than others, unless they would be smaller than this.
const PARTS_PER_THREAD: usize = 4;
const PART_POINTS: usize = 4000;

/// What the threads share. In one pass a `Shared` value has one writer or only readers.
struct Rounds<T, const A: usize> {
    level: Level,
    parts: Vec<Part<T, A>>,
    share: T,
    /// The widest gap after the latest picks were applied.
    widest: Shared<T>,
}

struct Part<T, const A: usize> {
    /// The parts' squared distances from this one and their numbers, from the nearest.
    neighbors: Vec<(T, usize)>,
    bounds: Corners<T, A>,
    /// These three are written when the part advances. `top` is the tree's highest key.
    tree: Shared<Tree<T, A>>,
    top: Shared<Key<T>>,
    proposals: Shared<Vec<Candidate<T, A>>>,
    /// All its picks so far, and where those of the latest round begin. They are written when it is judged.
    picks: Shared<(Vec<Candidate<T, A>>, usize)>,
}

/// Up to `count` picks that follow the given rows.
pub(super) fn sample<T: Real, const A: usize>(
    level: Level,
    threads: usize,
    cloud: Cloud<T>,
    count: usize,
) -> Result<Vec<Key<T>>> {
    cpu::in_pool(|| {
        let rounds =
            Rounds::<T, A>::new(level, cloud, (cloud.len() / PART_POINTS).clamp(threads, PARTS_PER_THREAD * threads))?;
        // SAFETY: a pass takes each part once, and ends before the next begins.
        let work = |pass: usize, part| unsafe {
            if pass.is_multiple_of(2) { rounds.advance(part) } else { rounds.judge(part) }
        };
        let mut picks = Crew::with(threads, rounds.parts.len(), &work, |crew| {
            loop {
                cpu::checkpoint()?;
                crew.pass()?;
                // SAFETY: no task runs between passes.
                if let Some(picks) = unsafe { rounds.conclude(count) } {
                    return Result::Ok(picks);
                }
                crew.pass()?;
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
        let widest = Shared::new(trees.iter().map(|tree| tree.best().0).fold(Key::none(), Key::or_higher).gap);
        let boxes = Vec::from_iter(trees.iter().map(Tree::bounds));
        let parts = cpu::map(trees, 20 * boxes.len().pow(2), |tree| {
            let distances = boxes.iter().map(|other| squared_between(other, &tree.bounds()));
            let mut neighbors = Vec::from_iter(distances.zip(0..));
            neighbors.sort_unstable_by(|a, b| parts::order(a.0, b.0));
            let (bounds, top) = (tree.bounds(), Shared::new(tree.best().0));
            let (proposals, picks) = (Shared::new(Vec::new()), Shared::new((Vec::new(), 0)));
            Ok(Part { neighbors, bounds, tree: Shared::new(tree), top, proposals, picks })
        })?;
        let share = T::of(THRESHOLD.powf(3.0 / cloud.dims.max(3) as f64));
        Ok(Self { level, parts, share, widest })
    }

    /// Notes the widest gap that is left. Gives the picks if `count` of them come before all other points, or if none
    /// has a gap.
    ///
    /// # Safety
    /// No task is running.
    unsafe fn conclude(&self, count: usize) -> Option<Vec<Key<T>>> {
        // SAFETY: the caller's promise.
        let (tops, picks, widest) = unsafe {
            let parts = self.parts.iter();
            (parts.clone().map(|part| *part.top.read()), parts.map(|part| &part.picks.read().0), self.widest.write())
        };
        let (top, keys) = (tops.fold(Key::none(), Key::or_higher), picks.clone().flatten().map(|pick| pick.0));
        *widest = top.gap;
        let is_enough =
            picks.map(Vec::len).sum::<usize>() >= count && keys.clone().filter(|key| key.above(top)).count() >= count;
        (is_enough || top.gap == T::zero()).then(|| keys.filter(|key| key.gap >= top.gap).collect())
    }

    /// Lowers a part's gaps by the last round's picks, and lets it propose anew.
    ///
    /// # Safety
    /// Only other parts advance meanwhile.
    unsafe fn advance(&self, number: usize) -> Result<()> {
        let part = &self.parts[number];
        // SAFETY: advancing parts write only these three, and use no other part's.
        let (tree, top, proposals) = unsafe { (part.tree.write(), part.top.write(), part.proposals.write()) };
        let near = part.neighbors.iter().take_while(|other| other.0 <= top.gap);
        // SAFETY: as above.
        let latest = near.map(|other| unsafe { self.parts[other.1].picks.read() }).map(|(all, first)| &all[*first..]);
        tree.lower_by_all(self.level, &mut latest.flatten().map(|pick| pick.1))?;
        // SAFETY: as above.
        let threshold = *unsafe { self.widest.read() } * self.share;
        (*top, *proposals) = (tree.best().0, dispatch!(self.level, simd => propose(simd, tree, threshold)));
        Ok(())
    }

    /// Accepts those of a part's proposals that no other part vetoes.
    ///
    /// # Safety
    /// Only other parts are judged meanwhile.
    unsafe fn judge(&self, number: usize) -> Result<()> {
        let part = &self.parts[number];
        // SAFETY: parts that are judged write only their own proposals and picks, and use no other part's.
        let (proposals, (picks, first), widest) =
            unsafe { (part.proposals.write(), part.picks.write(), *self.widest.read()) };
        for &(distance, other) in part.neighbors.iter().take_while(|other| other.0 < widest) {
            // SAFETY: as above.
            let (tree, top) = unsafe { (self.parts[other].tree.read(), *self.parts[other].top.read()) };
            if other != number && !proposals.is_empty() && distance < top.gap {
                dispatch!(self.level, simd => veto(simd, tree, (top, self.parts[other].bounds), proposals));
            }
        }
        *first = picks.len();
        picks.append(proposals);
        Ok(())
    }
}

#[inline(always)]
fn propose<T: Real, S: Simd, const A: usize>(simd: S, tree: &Tree<T, A>, threshold: T) -> Vec<Candidate<T, A>> {
    if tree.best().0.gap < threshold || threshold == T::zero() {
        return Vec::new();
    }
    let mut proposals = tree.proposals(simd, threshold);
    veto(simd, tree, (tree.best().0, tree.bounds()), &mut proposals);
    proposals
}

/// Removes the proposals that a point of the tree vetoes.
#[inline(always)]
fn veto<T: Real, S: Simd, const A: usize>(
    simd: S,
    tree: &Tree<T, A>,
    (best, bounds): (Key<T>, Corners<T, A>),
    proposals: &mut Vec<Candidate<T, A>>,
) {
    let mut kept = 0;
    for at in 0..proposals.len() {
        let (key, position) = proposals[at];
        let near = best.above(key) && squared_between(&bounds, &(position, position)) < best.gap;
        proposals[kept] = (key, position);
        kept += usize::from(!(near && tree.vetoes(simd, (key, position))));
    }
    proposals.truncate(kept);
}
