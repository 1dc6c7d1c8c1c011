//! Collects the best neighbours of one query, from a bucket of points at a time.
//!
//! Keeping a list sorted costs a mispredicted branch for each point. Instead, candidates are appended unsorted, and now
//! and then the list is cut down to the best k.

use fearless_simd::prelude::*;
use fearless_simd::{i32x16, mask32x16};

use crate::neighbors::request::SearchSpec;
use crate::{Real, Result};

pub const BUCKET: usize = 32;

/// The longest list of candidates that is sorted by counting. A place in it fits the low bits of a key.
const SHORT_LIST: usize = 128;

/// Takes the neighbours of one query after another.
pub type Sink<'a, Found> = &'a mut dyn FnMut(&[Found]) -> Result<()>;

pub trait Collector<T: Real> {
    /// What it keeps of a neighbour.
    type Found;

    fn new(spec: SearchSpec<T>) -> Self;
    /// What it keeps of a squared distance and an index.
    fn keep(neighbour: (T, u32)) -> Self::Found;
    /// No point beyond this squared distance is wanted.
    fn reach(&self) -> T;
    /// Whether a point could be wanted if its squared distance and its index are at least these.
    fn wants(&self, distance: T, index: u32) -> bool;
    /// Takes a bucket's squared distances. Its indices rise, and distances beyond them repeat the last one.
    fn offer<S: Simd>(&mut self, simd: S, distances: &[T; BUCKET], indices: &[u32]);
    /// Hands over the neighbours in order, and starts afresh.
    fn finish<S: Simd>(&mut self, simd: S, sink: Sink<Self::Found>) -> Result<()>;
}

/// A key that orders as a squared distance does, except that it can tie where they differ.
#[inline(always)]
pub fn coarse<T: Real>(distance: T) -> i32 {
    (distance.as_f64() as f32).to_bits() as i32
}

/// A bit for each of the first `count` distances that is at most `limit`.
#[inline(always)]
pub fn within<S: Simd, T: Real>(simd: S, distances: &[T; BUCKET], count: usize, limit: T) -> u32 {
    let (lanes, mut bits) = (T::Native::<S>::LEN, 0);
    for at in (0..BUCKET).step_by(lanes) {
        bits |= T::Native::<S>::from_slice(simd, &distances[at..at + lanes]).simd_le(limit).to_bitmask() << at;
    }
    (bits & ((1 << count) - 1)) as u32
}

pub struct Nearest<T> {
    k: usize,
    candidates: Vec<(T, u32)>,
    spare: Vec<(T, u32)>,
    /// The k-th best when the list was last cut.
    worst: (T, u32),
    /// The length at which it is cut next.
    full: usize,
}

impl<T: Real> Nearest<T> {
    /// Sorts a short list with no branch on the data: a key's place is the number of lower keys.
    #[inline(always)]
    fn sort_short<S: Simd>(&mut self, simd: S) {
        let count = self.candidates.len();
        let (mut keys, mut places) = ([0; SHORT_LIST], [0; SHORT_LIST]);
        for (at, (key, candidate)) in keys.iter_mut().zip(&self.candidates).enumerate() {
            *key = coarse(candidate.0) & -(SHORT_LIST as i32) | at as i32;
        }
        for at in (0..count).step_by(16) {
            let (own, mut lower) = (i32x16::from_slice(simd, &keys[at..at + 16]), i32x16::splat(simd, 0));
            for &key in &keys[..count] {
                lower -= mask32x16::to_vector(own.simd_gt(key));
            }
            lower.store_slice(&mut places[at..at + 16]);
        }
        self.spare.resize(count, self.worst);
        for (&place, &candidate) in places.iter().zip(&self.candidates) {
            self.spare[place as usize] = candidate;
        }
        std::mem::swap(&mut self.candidates, &mut self.spare);
        // The keys are coarse, so near ties can still be out of order.
        for mut at in 1..count {
            while at > 0
                && self.candidates[at].0 <= self.candidates[at - 1].0
                && self.candidates[at] < self.candidates[at - 1]
            {
                self.candidates.swap(at, at - 1);
                at -= 1;
            }
        }
    }
}

fn order<T: Real>(candidate: &(T, u32)) -> (u64, u32) {
    (candidate.0.as_f64().to_bits(), candidate.1)
}

impl<T: Real> Collector<T> for Nearest<T> {
    type Found = (T, u32);

    fn keep(neighbour: (T, u32)) -> (T, u32) {
        neighbour
    }

    fn new(spec: SearchSpec<T>) -> Self {
        Self { k: spec.k, candidates: Vec::new(), spare: Vec::new(), worst: (T::infinity(), u32::MAX), full: spec.k }
    }

    #[inline(always)]
    fn reach(&self) -> T {
        self.worst.0
    }

    #[inline(always)]
    fn wants(&self, distance: T, index: u32) -> bool {
        (distance, index) < self.worst
    }

    #[inline(always)]
    fn offer<S: Simd>(&mut self, simd: S, distances: &[T; BUCKET], indices: &[u32]) {
        if self.k == 1 {
            let mut least = T::Native::<S>::splat(simd, T::infinity());
            for vector in distances.chunks_exact(T::Native::<S>::LEN) {
                least = least.min(T::Native::<S>::from_slice(simd, vector));
            }
            let least = least.reduce_min();
            let best = (least, indices[within(simd, distances, BUCKET, least).trailing_zeros() as usize]);
            self.worst = if best < self.worst { best } else { self.worst };
            return;
        }
        let mut bits = within(simd, distances, indices.len(), self.worst.0);
        self.candidates.extend((0..bits.count_ones()).map(|_| {
            let at = bits.trailing_zeros() as usize % BUCKET;
            bits &= bits - 1;
            (distances[at], indices[at])
        }));
        if self.candidates.len() >= self.full {
            if self.candidates.len() <= SHORT_LIST {
                self.sort_short(simd);
            } else {
                self.candidates.select_nth_unstable_by_key(self.k - 1, order);
            }
            self.candidates.truncate(self.k);
            (self.worst, self.full) = (self.candidates[self.k - 1], self.k + self.k / 2);
        }
    }

    #[inline(always)]
    fn finish<S: Simd>(&mut self, simd: S, sink: Sink<(T, u32)>) -> Result<()> {
        if self.k == 1 {
            self.candidates.push(self.worst);
        } else if self.candidates.len() <= SHORT_LIST {
            self.sort_short(simd);
        } else {
            self.candidates.sort_unstable_by_key(order);
        }
        sink(&self.candidates[..self.k.min(self.candidates.len())])?;
        self.candidates.clear();
        (self.worst, self.full) = ((T::infinity(), u32::MAX), self.k);
        Ok(())
    }
}

pub struct Ball<T> {
    k: usize,
    squared_radius: T,
    candidates: Vec<u32>,
    /// The k-th lowest index when the list was last cut.
    worst: u32,
}

impl<T: Real> Collector<T> for Ball<T> {
    type Found = u32;

    fn keep((_, index): (T, u32)) -> u32 {
        index
    }

    fn new(spec: SearchSpec<T>) -> Self {
        Self { k: spec.k, squared_radius: spec.ball.unwrap_or_default(), candidates: Vec::new(), worst: u32::MAX }
    }

    #[inline(always)]
    fn reach(&self) -> T {
        self.squared_radius
    }

    #[inline(always)]
    fn wants(&self, distance: T, index: u32) -> bool {
        distance < self.squared_radius && index < self.worst
    }

    #[inline(always)]
    fn offer<S: Simd>(&mut self, simd: S, distances: &[T; BUCKET], indices: &[u32]) {
        let mut bits = within(simd, distances, indices.len(), self.squared_radius);
        while bits != 0 {
            let at = bits.trailing_zeros() as usize;
            if indices[at] > self.worst {
                break;
            }
            if distances[at] < self.squared_radius {
                self.candidates.push(indices[at]);
            }
            bits &= bits - 1;
        }
        if self.candidates.len() >= self.k + self.k.div_ceil(2) {
            self.worst = *self.candidates.select_nth_unstable(self.k - 1).1;
            self.candidates.truncate(self.k);
        }
    }

    #[inline(always)]
    fn finish<S: Simd>(&mut self, _: S, sink: Sink<u32>) -> Result<()> {
        self.candidates.sort_unstable();
        sink(&self.candidates[..self.k.min(self.candidates.len())])?;
        self.candidates.clear();
        self.worst = u32::MAX;
        Ok(())
    }
}
