//! One large cloud on many threads: the rounds of `cuda/rounds.cu`, which says why they are exact, with a tree for each
//! part of the cloud. A part proposes the points with a wide gap that it does not veto itself, the parts near it may
//! veto them, and the rest lower the gaps of those parts.
//!
//! Fetching what another core has written takes longer than a pick. So no part reads another's tree: they only exchange
//! the proposals near their borders.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fearless_simd::Level;

use super::key::Key;
use super::parts::Cut;
use super::tree::{Candidate, Corners, Pairs, Tree, squared_between};
use super::{Check, Cloud};
use crate::base::cpu::{self, Crew, dispatch};
use crate::{Real, Result};

/// With up to three axes, a round's proposals have at least a share of the last round's widest gap. A lower share gives
/// fewer rounds but more vetoes, so it rises with the picks that a part has: from the first of these to the second.
const SHARES: [f64; 2] = [0.3, 0.65];
const RISING_PICKS: f64 = 400.0;
/// The highest share, for the last rounds.
const LATE_SHARE: f64 = 0.9;
/// A thread has several parts, since some have more picks than others, unless they would be smaller than this.
const PARTS_PER_THREAD: usize = 4;
const PART_POINTS: usize = 4000;
const MOST_PARTS: usize = 256;

/// What a part shows the others in one round.
#[repr(align(128))]
struct Post<T, const A: usize> {
    /// Its highest key.
    top: Key<T>,
    /// Those of its proposals that may reach other parts, and whether one of those has vetoed each.
    proposals: Vec<Candidate<T, A>>,
    vetoed: Vec<AtomicBool>,
}

#[repr(C, align(128))]
struct Part<T, const A: usize> {
    /// How many of `picks` come before every point that is left.
    settled: usize,
    /// `settled` before the first round, and after each.
    ends: Vec<usize>,
    picks: Vec<Key<T>>,
    /// A box around the part, within which no other has a point.
    room: Corners<T, A>,
    tree: Tree<T, A>,
    /// The other parts' squared distances from this one and their numbers, from the nearest.
    neighbors: Vec<(T, usize)>,
    /// Its proposals that reach no other part, and so are picked.
    inner: Vec<Candidate<T, A>>,
    /// The other parts' proposals that may reach this one, and for each its post and its place there.
    incoming: Vec<Candidate<T, A>>,
    origins: Vec<(usize, usize)>,
    pairs: Pairs,
    vetoed: Vec<bool>,
}

/// Up to `count` picks that follow the given rows.
pub(super) fn sample<T: Real, const A: usize>(
    level: Level,
    threads: usize,
    cloud: Cloud<T>,
    count: usize,
    check: Check,
) -> Result<Vec<Key<T>>> {
    let tasks =
        (cloud.len() / PART_POINTS).clamp(threads, PARTS_PER_THREAD * threads).next_power_of_two().min(MOST_PARTS);
    cpu::with_crew(threads, tasks, |crew| {
        let mut parts = build::<T, A>(level, crew, cloud, [threads, tasks], check)?;
        let blank = |part: &Part<T, A>| Post { top: part.tree.best().0, proposals: Vec::new(), vetoed: Vec::new() };
        let [mut posts, mut earlier] = [0; 2].map(|_| Vec::from_iter(parts.iter().map(blank)));
        let highest = |posts: &[Post<T, A>]| posts.iter().map(|post| post.top).fold(Key::none(), Key::or_higher);
        let (mut top, mut settled, mut rounds, given) = (highest(&posts), 0, Vec::new(), cloud.given.len());
        while settled < count && top.gap > T::zero() {
            cpu::checkpoint()?;
            std::mem::swap(&mut posts, &mut earlier);
            let share = T::of(share(cloud.dims, parts.len(), given + settled, given + count));
            let (mut both, earlier) = (Vec::from_iter(parts.iter_mut().zip(&mut posts)), &earlier[..]);
            crew.for_each(&mut both, move |number, (part, post)| {
                part.take_picks(level, earlier, number)?;
                part.propose(level, top.gap, share, post);
                Ok(())
            })?;
            let posts = &posts[..];
            top = highest(posts);
            crew.for_each(&mut parts, move |_, part| {
                part.judge(level, posts);
                part.settle(top);
                Ok(())
            })?;
            rounds.push(parts.iter().map(|part| part.settled).sum::<usize>() - settled);
            settled += rounds[rounds.len() - 1];
        }
        let mut keys = in_order(crew, tasks, &parts, &rounds)?;
        keys.truncate(count);
        Ok(keys)
    })
}

/// The share of the widest gap that a proposal must have, when so many of `count` samples are settled.
fn share(dims: usize, parts: usize, settled: usize, count: usize) -> f64 {
    // With more axes the gaps are more alike, and even the early rounds would have too many proposals.
    let risen = if dims > 4 { 1.0 } else { (settled as f64 / parts as f64 / RISING_PICKS).sqrt().min(1.0) };
    let usual = SHARES[0] + (SHARES[1] - SHARES[0]) * risen;
    // On a surface the squared gaps fall as the picks grow, and in a volume more slowly, so lower ones are not needed.
    let needed = settled as f64 / count as f64;
    usual.max(needed.min(LATE_SHARE)).powf(3.0 / dims.max(3) as f64)
}

/// The parts that have any points. Each is built by the thread that goes on to use it.
fn build<T: Real, const A: usize>(
    level: Level,
    crew: &mut Crew,
    cloud: Cloud<T>,
    [threads, tasks]: [usize; 2],
    check: Check,
) -> Result<Vec<Part<T, A>>> {
    let (given, mut cut) = (cloud.spread_given()?, Cut::new(level, crew, cloud, tasks, check)?);
    // A wide part has more picks, so the threads that are dealt the widest get the narrowest of the next deal.
    cut.widest_first.chunks_mut(threads).skip(1).step_by(2).for_each(<[usize]>::reverse);
    let parts = crew.map(tasks, |task| {
        let rows = cut.rows(cut.widest_first[task])?;
        if rows.is_empty() {
            return Ok(None);
        }
        let mut tree = Tree::over_rows(level, cloud, &rows)?;
        tree.lower_by_all(level, &given)?;
        Ok(Some(Part::new(tree, cut.room(cut.widest_first[task]))))
    })?;
    let mut parts = Vec::from_iter(parts.into_iter().flatten());
    let boxes = Vec::from_iter(parts.iter().map(|part| part.tree.bounds()));
    crew.for_each(&mut parts, |number, part| {
        part.neighbors.extend(boxes.iter().map(|other| squared_between(other, &boxes[number])).zip(0..));
        part.neighbors.swap_remove(number);
        part.neighbors.sort_unstable_by_key(|other| other.0.as_f64().to_bits());
        Ok(())
    })?;
    Ok(parts)
}

/// The settled picks, given how many each round has settled. Those of a round all come after those of the round before.
fn in_order<T: Real, const A: usize>(
    crew: &mut Crew,
    tasks: usize,
    parts: &[Part<T, A>],
    rounds: &[usize],
) -> Result<Vec<Key<T>>> {
    let mut keys = cpu::filled(&[rounds.iter().sum()], Key::none())?;
    let (mut rest, mut shares) = (&mut keys[..], Vec::from_iter((0..tasks).map(|_| Vec::new())));
    for (round, &count) in rounds.iter().enumerate() {
        shares[round % tasks].push((round, rest.split_off_mut(..count).unwrap_or_default()));
    }
    crew.for_each(&mut shares, |_, share| {
        for (round, keys) in share {
            cpu::checkpoint()?;
            let mut rest = &mut keys[..];
            for settled in parts.iter().map(|part| &part.picks[part.ends[*round]..part.ends[*round + 1]]) {
                rest.split_off_mut(..settled.len()).unwrap_or_default().copy_from_slice(settled);
            }
            keys.sort_unstable_by_key(|key| key.rank());
        }
        Ok(())
    })?;
    Ok(keys)
}

impl<T: Real, const A: usize> Part<T, A> {
    fn new(tree: Tree<T, A>, room: Corners<T, A>) -> Self {
        Self {
            settled: 0,
            ends: vec![0],
            picks: Vec::new(),
            room,
            tree,
            neighbors: Vec::new(),
            inner: Vec::new(),
            incoming: Vec::new(),
            origins: Vec::new(),
            pairs: Pairs::default(),
            vetoed: Vec::new(),
        }
    }

    /// Lowers its gaps by the last round's proposals that no part has vetoed.
    fn take_picks(&mut self, level: Level, posts: &[Post<T, A>], number: usize) -> Result<()> {
        let (Self { inner: latest, incoming, origins, tree, pairs, .. }, own) = (&mut *self, &posts[number]);
        append_kept(latest, &own.proposals, |at| !own.vetoed[at].load(Relaxed));
        let own_picks = latest.len();
        append_kept(latest, incoming, |at| !posts[origins[at].0].vetoed[origins[at].1].load(Relaxed));
        if !latest.is_empty() {
            dispatch!(level, simd => tree.lower_by_round(simd, latest, pairs))?;
        }
        self.picks.extend(self.inner[..own_picks].iter().map(|pick| pick.0));
        Ok(())
    }

    /// Proposes its points whose gap has this share of the `widest`, which no gap of any part exceeds.
    fn propose(&mut self, level: Level, widest: T, share: T, post: &mut Post<T, A>) {
        let Self { tree, room, inner, incoming: found, pairs, vetoed, .. } = self;
        let (top, threshold) = (tree.best().0, widest * share);
        found.clear();
        if top.gap >= threshold && top.gap > T::zero() {
            dispatch!(level, simd => tree.propose(simd, threshold.max(T::min_positive_value()).min(top.gap), found));
            veto(level, tree, found, pairs, vetoed);
        }
        inner.clear();
        append_kept(inner, found, |at| !vetoed[at] & encloses(room, found[at].1, widest));
        post.top = top;
        post.proposals.clear();
        append_kept(&mut post.proposals, found, |at| !vetoed[at] & !encloses(room, found[at].1, widest));
        post.vetoed.clear();
        post.vetoed.resize_with(post.proposals.len(), AtomicBool::default);
    }

    /// Notes the other parts' proposals that may reach this one, and marks those that it vetoes.
    fn judge(&mut self, level: Level, posts: &[Post<T, A>]) {
        let Self { tree, neighbors, incoming, origins, pairs, vetoed, .. } = self;
        let (widest, bounds) = (tree.best().0.gap, tree.bounds());
        let near = &neighbors[..neighbors.partition_point(|other| other.0 < widest)];
        // These fetches from other cores overlap.
        near.iter().for_each(|other| cpu::prefetch(&raw const posts[other.1].proposals));
        for proposals in near.iter().map(|other| &posts[other.1].proposals) {
            proposals.iter().step_by(2).for_each(|proposal| cpu::prefetch(proposal));
        }
        incoming.clear();
        origins.clear();
        for &(_, other) in near {
            for (at, &(key, position)) in posts[other].proposals.iter().enumerate() {
                if squared_between(&bounds, &(position, position)) < widest {
                    incoming.push((key, position));
                    origins.push((other, at));
                }
            }
        }
        veto(level, tree, incoming, pairs, vetoed);
        for (&(other, at), _) in origins.iter().zip(&*vetoed).filter(|origin| *origin.1) {
            posts[other].vetoed[at].store(true, Relaxed);
        }
    }

    /// Settles its picks that are above the `top` of all points.
    fn settle(&mut self, top: Key<T>) {
        let mut settled = self.settled;
        for at in self.settled..self.picks.len() {
            self.picks.swap(at, settled);
            settled += usize::from(self.picks[settled].rank() < top.rank());
        }
        self.settled = settled;
        self.ends.push(settled);
    }
}

fn veto<T: Real, const A: usize>(
    level: Level,
    tree: &Tree<T, A>,
    proposals: &[Candidate<T, A>],
    pairs: &mut Pairs,
    vetoed: &mut Vec<bool>,
) {
    dispatch!(level, simd => tree.veto(simd, proposals, pairs, vetoed));
}

/// Whether all that is within this squared distance of a position in the box is in it too.
fn encloses<T: Real, const A: usize>((low, high): &Corners<T, A>, position: [T; A], squared: T) -> bool {
    (0..A).fold(true, |encloses, axis| {
        let (low, high) = (position[axis] - low[axis], position[axis] - high[axis]);
        encloses & (low * low > squared) & (high * high > squared)
    })
}

/// Appends the values at the places that are kept, with no branch to mispredict.
#[inline]
fn append_kept<V: Copy>(list: &mut Vec<V>, values: &[V], is_kept: impl Fn(usize) -> bool) {
    let mut length = list.len();
    list.extend_from_slice(values);
    for (at, &value) in values.iter().enumerate() {
        list[length] = value;
        length += usize::from(is_kept(at));
    }
    list.truncate(length);
}
