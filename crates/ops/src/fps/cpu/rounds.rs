//! One large cloud on many threads: the rounds of `cuda/rounds.cu`, which says why they are exact, with a tree for each
//! part of the cloud. A part proposes the points with a wide gap that it does not veto itself, the parts near it may
//! veto them, and the rest lower the gaps of those parts.

use fearless_simd::Level;

use super::key::Key;
use super::parts::Cut;
use super::tree::{Candidate, Corners, Pairs, Tree, squared_between};
use super::{Check, Cloud};
use crate::base::cpu::{self, Crew, dispatch};
use crate::{Real, Result};

/// With up to three axes, a round's proposals have at least this share of the last round's widest gap. A lower share
/// gives more vetoes, and so do more axes, with which the gaps are more alike.
const SHARE: f64 = 0.55;
/// While a part has fewer picks than this, a round's time is mostly that of the threads' meeting, so a lower share pays.
const EARLY_PICKS: usize = 30;
const EARLY_SHARE: f64 = 0.3;
/// The highest share, for the last rounds.
const LATE_SHARE: f64 = 0.9;
/// A thread has several parts, since some have more picks than others, unless they would be smaller than this.
const PARTS_PER_THREAD: usize = 4;
const PART_POINTS: usize = 4000;
const MOST_PARTS: usize = 256;

/// What is written when a part advances, and only read while the parts are judged.
#[repr(C, align(128))]
struct Part<T, const A: usize> {
    /// The tree's highest key and its box. They come first, so that other cores fetch one cache line.
    top: Key<T>,
    bounds: Corners<T, A>,
    /// A box around the part, within which no other has a point.
    room: Corners<T, A>,
    /// The other parts' squared distances from this one and their numbers, from the nearest.
    neighbors: Vec<(T, usize)>,
    tree: Tree<T, A>,
    /// Its proposals. While it advances, the picks that it is lowered by.
    proposals: Vec<Candidate<T, A>>,
    pairs: Pairs,
}

/// What is written when a part is judged, and only read while the parts advance.
#[repr(C, align(128))]
struct Picks<T, const A: usize> {
    /// Those of the latest round that may reach other parts, and the rest.
    outer: Vec<Candidate<T, A>>,
    /// How many of `keys` come before every point that is left.
    settled: usize,
    inner: Vec<Candidate<T, A>>,
    keys: Vec<Key<T>>,
    /// `settled` before the first round, and after each.
    ends: Vec<usize>,
    pairs: Pairs,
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
        let mut parts = build::<T, A>(level, crew, cloud, tasks, check)?;
        let mut picks = Vec::from_iter(parts.iter().map(|_| Picks::new()));
        let highest = |parts: &[Part<T, A>]| parts.iter().map(|part| part.top).fold(Key::none(), Key::or_higher);
        let (mut top, mut settled, mut rounds) = (highest(&parts), 0, Vec::new());
        while settled < count && top.gap > T::zero() {
            cpu::checkpoint()?;
            let (given, all_picks) = (cloud.given.len(), &picks[..]);
            let threshold = top.gap * T::of(share(cloud.dims, parts.len(), given + settled, given + count));
            crew.for_each(&mut parts, move |number, part| part.advance(level, all_picks, number, threshold))?;
            let all_parts = &parts[..];
            top = highest(all_parts);
            crew.for_each(&mut picks, move |number, picks| picks.judge(level, all_parts, number, top))?;
            rounds.push(picks.iter().map(|picks| picks.settled).sum::<usize>() - settled);
            settled += rounds[rounds.len() - 1];
        }
        let mut keys = in_order(crew, tasks, &picks, &rounds)?;
        keys.truncate(count);
        // Memory is freed fastest by the thread that has allocated it.
        let mut left = Vec::from_iter(parts.into_iter().zip(picks).map(Some));
        crew.for_each(&mut left, |_, part| {
            *part = None;
            Ok(())
        })?;
        Ok(keys)
    })
}

/// The share of the widest gap that a proposal must have, when so many of `count` samples are settled.
fn share(dims: usize, parts: usize, settled: usize, count: usize) -> f64 {
    let usual = if settled < EARLY_PICKS * parts { EARLY_SHARE } else { SHARE };
    // On a surface the squared gaps fall as the picks grow, and in a volume more slowly, so lower ones are not needed.
    let needed = settled as f64 / count as f64;
    usual.max(needed.min(LATE_SHARE)).powf(3.0 / dims.max(3) as f64)
}

/// The parts that have any points. Each is built by the thread that goes on to use it.
fn build<T: Real, const A: usize>(
    level: Level,
    crew: &mut Crew,
    cloud: Cloud<T>,
    tasks: usize,
    check: Check,
) -> Result<Vec<Part<T, A>>> {
    let (given, cut) = (cloud.spread_given()?, Cut::new(level, crew, cloud, tasks, check)?);
    let parts = crew.map(tasks, |part| {
        let rows = cut.rows(part)?;
        if rows.is_empty() {
            return Ok(None);
        }
        let mut tree = Tree::over_rows(level, cloud, &rows)?;
        tree.lower_by_all(level, &given)?;
        let (top, bounds, pairs) = (tree.best().0, tree.bounds(), Pairs::default());
        Ok(Some(Part { top, bounds, room: cut.room(part), neighbors: Vec::new(), tree, proposals: Vec::new(), pairs }))
    })?;
    let mut parts = Vec::from_iter(parts.into_iter().flatten());
    let boxes = Vec::from_iter(parts.iter().map(|part| part.bounds));
    crew.for_each(&mut parts, |number, part| {
        part.neighbors.extend(boxes.iter().map(|other| squared_between(other, &part.bounds)).zip(0..));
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
    picks: &[Picks<T, A>],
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
            for settled in picks.iter().map(|picks| &picks.keys[picks.ends[*round]..picks.ends[*round + 1]]) {
                rest.split_off_mut(..settled.len()).unwrap_or_default().copy_from_slice(settled);
            }
            keys.sort_unstable_by_key(|key| key.rank());
        }
        Ok(())
    })?;
    Ok(keys)
}

impl<T: Real, const A: usize> Part<T, A> {
    /// Lowers its gaps by the last round's picks, and proposes anew.
    fn advance(&mut self, level: Level, picks: &[Picks<T, A>], number: usize, threshold: T) -> Result<()> {
        let Self { top, neighbors, tree, proposals, pairs, .. } = self;
        proposals.clone_from(&picks[number].inner);
        proposals.extend_from_slice(&picks[number].outer);
        for other in neighbors.iter().take_while(|other| other.0 <= top.gap) {
            proposals.extend_from_slice(&picks[other.1].outer);
        }
        if !proposals.is_empty() {
            dispatch!(level, simd => tree.lower_by_round(simd, proposals, pairs))?;
            *top = tree.best().0;
        }
        proposals.clear();
        if top.gap >= threshold && top.gap > T::zero() {
            dispatch!(level, simd => tree.propose(simd, threshold.max(T::min_positive_value()).min(top.gap), proposals));
            veto(level, tree, proposals, pairs);
        }
        Ok(())
    }

    /// Whether no point of another part is within this squared distance of a position in this one.
    fn encloses(&self, position: [T; A], squared: T) -> bool {
        (0..A).fold(true, |encloses, axis| {
            let (low, high) = (position[axis] - self.room.0[axis], position[axis] - self.room.1[axis]);
            encloses & (low * low > squared) & (high * high > squared)
        })
    }
}

impl<T: Real, const A: usize> Picks<T, A> {
    fn new() -> Self {
        Self {
            outer: Vec::new(),
            settled: 0,
            inner: Vec::new(),
            keys: Vec::new(),
            ends: vec![0],
            pairs: Pairs::default(),
        }
    }

    /// Settles the picks above the `top` of all points, and accepts the proposals that no other part vetoes.
    fn judge(&mut self, level: Level, parts: &[Part<T, A>], number: usize, top: Key<T>) -> Result<()> {
        let (part, mut settled, Self { outer, inner, keys, ends, pairs, .. }) = (&parts[number], 0, &mut *self);
        let first = ends[ends.len() - 1];
        for at in first..keys.len() {
            keys.swap(at, first + settled);
            settled += usize::from(keys[first + settled].rank() < top.rank());
        }
        ends.push(first + settled);
        outer.clear();
        inner.clear();
        for &proposal in &part.proposals {
            std::hint::select_unpredictable(part.encloses(proposal.1, top.gap), &mut *inner, &mut *outer)
                .push(proposal);
        }
        for &(distance, other) in part.neighbors.iter().take_while(|other| other.0 < top.gap) {
            if !outer.is_empty() && distance < parts[other].top.gap {
                veto(level, &parts[other].tree, outer, pairs);
            }
        }
        keys.extend(inner.iter().chain(&*outer).map(|pick| pick.0));
        self.settled = first + settled;
        Ok(())
    }
}

fn veto<T: Real, const A: usize>(
    level: Level,
    tree: &Tree<T, A>,
    proposals: &mut Vec<Candidate<T, A>>,
    pairs: &mut Pairs,
) {
    dispatch!(level, simd => tree.veto(simd, proposals, pairs));
}
