//! One large cloud on many threads: the rounds of `cuda/rounds.cu`, which says why they are exact, with a tree for each
//! part of the cloud. A part proposes the points with a wide gap that it does not veto itself, the parts near it may
//! veto them, and the rest lower the gaps of those parts.

use fearless_simd::{Level, Simd};
use rayon::prelude::*;

use super::key::Key;
use super::tree::{Candidate, Tree, squared_between};
use super::{Cloud, parts};
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::{Real, Result};

/// With up to three axes, a round's proposals have at least this share of the last round's widest gap. A lower share
/// gives more vetoes, and so do more axes, with which the gaps are more alike.
const THRESHOLD: f64 = 0.6;

/// Up to `count` picks that follow the given rows.
pub(super) fn sample<T: Real, const A: usize>(
    level: Level,
    parts: usize,
    cloud: Cloud<T>,
    count: usize,
) -> Result<Vec<Key<T>>> {
    let share = T::of(THRESHOLD.powf(3.0 / cloud.dims.max(3) as f64));
    cpu::in_pool(|| {
        let given = cloud.spread_given()?;
        let mut trees = cpu::map(parts::cut(cloud, parts)?, usize::MAX, |rows| {
            let mut tree = Tree::<T, A>::over_rows(level, cloud, &rows)?;
            tree.lower_by_all(level, &mut given.iter().copied()).map(|()| tree)
        })?;
        let neighbors = cpu::map(&trees, 20 * trees.len().pow(2), |tree| Ok(by_distance(&trees, tree)))?;

        let mut bests = Vec::from_iter(trees.iter().map(|tree| tree.best().0));
        let (mut picks, mut accepted) = (Vec::<Key<T>>::new(), vec![Vec::<Candidate<T, A>>::new(); trees.len()]);
        let mut top = bests.iter().copied().fold(Key::none(), Key::or_higher);
        while top.gap > T::zero()
            && (picks.len() < count || picks.iter().filter(|pick| pick.above(top)).count() < count)
        {
            cpu::checkpoint()?;
            let advance = |((tree, best), neighbors): ((&mut Tree<T, A>, &mut Key<T>), &Vec<(T, usize)>)| {
                let near = neighbors.iter().take_while(|other| other.0 <= best.gap);
                tree.lower_by_all(level, &mut near.flat_map(|other| &accepted[other.1]).map(|pick| pick.1))?;
                *best = tree.best().0;
                Ok(dispatch!(level, simd => propose(simd, tree, top.gap * share)))
            };
            let parts = trees.par_iter_mut().zip(&mut bests).zip(&neighbors).with_max_len(1);
            let proposals = parts.map(advance).collect::<Result<Vec<_>>>()?;
            picks.extend(accepted.iter().flatten().map(|pick| pick.0));
            top = bests.iter().copied().fold(Key::none(), Key::or_higher);

            let judge = |(part, mut proposals): (usize, Vec<_>)| {
                for &(distance, other) in neighbors[part].iter().take_while(|other| other.0 < top.gap) {
                    if other != part && distance < bests[other].gap {
                        dispatch!(level, simd => veto(simd, &trees[other], &mut proposals));
                    }
                }
                proposals
            };
            accepted = proposals.into_par_iter().enumerate().with_max_len(1).map(judge).collect();
        }
        picks.retain(|pick| pick.gap >= top.gap);
        picks.par_sort_unstable_by(|a, b| parts::order(b.gap, a.gap).then(a.index.cmp(&b.index)));
        picks.truncate(count);
        Ok(picks)
    })
}

/// The trees' squared distances from one of them and their numbers, from the nearest.
fn by_distance<T: Real, const A: usize>(trees: &[Tree<T, A>], from: &Tree<T, A>) -> Vec<(T, usize)> {
    let mut others = Vec::from_iter(trees.iter().map(|tree| squared_between(&tree.bounds(), &from.bounds())).zip(0..));
    others.sort_unstable_by(|a, b| parts::order(a.0, b.0));
    others
}

#[inline(always)]
fn propose<T: Real, S: Simd, const A: usize>(simd: S, tree: &Tree<T, A>, threshold: T) -> Vec<Candidate<T, A>> {
    if tree.best().0.gap < threshold {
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
