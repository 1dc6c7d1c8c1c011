//! Lower bounds on a row's cost plus price in each tile of targets. `cuda/tiles.cuh` explains floors and tilts.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::costs::{Bidder, Cloud, Costs, TILE, fast_min, load, rounding};
use crate::Real;
use crate::base::cpu::SharedSlice;
use crate::base::spatial::Bounds;

/// A tile with fewer owners keeps its tilt.
const MIN_OWNERS: usize = 3;

/// The tiles in a supertile, which has a box and a floor of its own.
pub(super) const SUPERTILE: usize = 64;

/// Each column has a value for each box, and is padded to whole vectors.
pub(super) struct Boxes<W> {
    lows: [Vec<W>; 3],
    highs: [Vec<W>; 3],
    floors: Vec<W>,
}

pub(super) struct Tiles<W> {
    pub plain: Boxes<W>,
    pub supertiles: Boxes<W>,
    tilts: Option<Tilts<W>>,
}

struct Tilts<W> {
    slopes: [Vec<W>; 3],
    floors: Vec<W>,
    /// What its tile's slope adds to each target's price.
    tilt_offsets: Vec<W>,
}

/// The tiles' floors, for threads to raise. One that lags behind the prices is still a lower bound.
pub(super) struct Floors<'a, W> {
    plain: SharedSlice<'a, W>,
    /// With the tilt offsets.
    tilted: Option<(SharedSlice<'a, W>, &'a [W])>,
}

impl<W: Real> Floors<'_, W> {
    /// # Safety
    /// No other thread sets this tile's floors.
    #[inline]
    pub unsafe fn set(&self, tile: usize, prices: &[W]) {
        let prices = &prices[..TILE];
        // SAFETY: the caller's promise.
        unsafe { self.plain.write(tile, floor(|at| prices[at])) };
        if let Some((floors, tilt_offsets)) = &self.tilted {
            let tilt_offsets = &tilt_offsets[tile * TILE..][..TILE];
            // SAFETY: likewise.
            unsafe { floors.write(tile, floor(|at| prices[at] * (W::one() - margin::<W>()) + tilt_offsets[at])) };
        }
    }
}

/// Covers the rounding of a tilted bound.
#[inline(always)]
fn margin<W: Real>() -> W {
    W::of(16.0 * rounding::<W>())
}

#[inline(always)]
fn floor<W: Real>(value: impl Fn(usize) -> W) -> W {
    let quarter = |at: usize| fast_min(fast_min(value(at), value(at + 4)), fast_min(value(at + 8), value(at + 12)));
    fast_min(fast_min(quarter(0), quarter(1)), fast_min(quarter(2), quarter(3)))
}

impl<W: Real> Boxes<W> {
    /// A box around each run of tiles.
    fn new(tiles: &[Bounds<W>], run: usize) -> Self {
        let count = tiles.len().div_ceil(run).next_multiple_of(TILE);
        let column = |corner: &dyn Fn(&Bounds<W>) -> W, outer: fn(W, W) -> W| {
            let values = tiles.chunks(run).filter_map(|run| run.iter().map(corner).reduce(outer));
            values.chain(std::iter::repeat(W::zero())).take(count).collect()
        };
        Self {
            lows: [0, 1, 2].map(|axis| column(&|tile| tile.low[axis], W::min)),
            highs: [0, 1, 2].map(|axis| column(&|tile| tile.high[axis], W::max)),
            floors: vec![W::infinity(); count],
        }
    }

    pub fn len(&self) -> usize {
        self.floors.len()
    }

    /// Sets a row's bounds for the boxes from `first` on.
    #[inline(always)]
    pub fn bound<S: Simd>(&self, simd: S, bidder: &Bidder<W>, first: usize, bounds: &mut [W]) {
        let lanes = W::Native::<S>::LEN;
        for (at, bounds) in (first..).step_by(lanes).zip(bounds.chunks_exact_mut(lanes)) {
            let mut sum = W::Native::<S>::splat(simd, W::zero());
            for axis in 0..3 {
                let (low, high) = (load(simd, &self.lows[axis], at), load(simd, &self.highs[axis], at));
                let side = low.max(bidder.point[axis]).min(high) - bidder.point[axis];
                sum += side * side;
            }
            (bidder.cost::<S>(sum) + load(simd, &self.floors, at)).store_slice(bounds);
        }
    }
}

impl<W: Real> Tiles<W> {
    pub fn new(targets: &Cloud<W>) -> Self {
        Self { plain: Boxes::new(&targets.tiles, 1), supertiles: Boxes::new(&targets.tiles, SUPERTILE), tilts: None }
    }

    pub fn supertile_count(&self) -> usize {
        self.plain.len().div_ceil(SUPERTILE)
    }

    /// A supertile's tiles, which are whole vectors.
    #[inline(always)]
    pub fn of_supertile(&self, supertile: usize) -> Range<usize> {
        supertile * SUPERTILE..self.plain.len().min((supertile + 1) * SUPERTILE)
    }

    pub fn floors(&mut self) -> Floors<'_, W> {
        let tilted = self.tilts.as_mut().map(|tilts| (SharedSlice::new(&mut tilts.floors), &tilts.tilt_offsets[..]));
        Floors { plain: SharedSlice::new(&mut self.plain.floors), tilted }
    }

    pub fn update_floors(&mut self, prices: &[W]) {
        let floors = self.floors();
        // SAFETY: there is no other thread.
        prices.chunks_exact(TILE).enumerate().for_each(|(tile, prices)| unsafe { floors.set(tile, prices) });
        self.update_supertile_floors();
    }

    pub fn update_supertile_floors(&mut self) {
        for (lowest, floors) in self.supertiles.floors.iter_mut().zip(self.plain.floors.chunks(SUPERTILE)) {
            *lowest = floors.chunks_exact(TILE).map(|run| floor(|at| run[at])).fold(W::infinity(), fast_min);
        }
    }

    /// Tilts each tile by the mean slope of its owners' costs.
    pub fn tilt(&mut self, costs: &Costs<W>, owners: &[u32], prices: &[W]) {
        let (count, Boxes { lows, highs, .. }) = (self.plain.len(), &self.plain);
        let tilts = self.tilts.get_or_insert_with(|| Tilts {
            slopes: [(); 3].map(|()| vec![W::zero(); count]),
            floors: vec![W::infinity(); count],
            tilt_offsets: vec![W::zero(); prices.len()],
        });
        for (tile, owners) in owners.chunks(TILE).enumerate() {
            let half_size = [0, 1, 2].map(|axis| (highs[axis][tile] - lows[axis][tile]) * W::of(0.5));
            let centre_from = |point: [W; 3]| [0, 1, 2].map(|axis| lows[axis][tile] - point[axis] + half_size[axis]);
            let (mut sum, mut owned) = ([W::zero(); 3], 0);
            for &row in owners.iter().filter(|&&row| (row as usize) < costs.bidders.len()) {
                let [x, y, z] = centre_from(costs.bidders.point(row as usize));
                let length = (x * x + y * y + z * z).max(W::min_positive_value()).sqrt();
                let steepness = if costs.squared { W::of(2.0) } else { length.recip() };
                (sum, owned) = ([sum[0] + x * steepness, sum[1] + y * steepness, sum[2] + z * steepness], owned + 1);
            }
            if owned >= MIN_OWNERS {
                (0..3).for_each(|axis| tilts.slopes[axis][tile] = sum[axis] / W::of(owned as f64));
            }
            for target in tile * TILE..tile * TILE + owners.len() {
                let offset = centre_from(costs.targets.point(target));
                tilts.tilt_offsets[target] = (0..3).fold(-W::min_positive_value(), |tilt_offset, axis| {
                    let slope = tilts.slopes[axis][tile];
                    tilt_offset - slope * offset[axis] - margin::<W>() * slope.abs() * half_size[axis]
                });
            }
        }
        self.update_floors(prices);
    }

    /// Sets a row's bounds for the tiles from `first` on.
    #[inline(always)]
    pub fn bound<S: Simd>(&self, simd: S, bidder: &Bidder<W>, first: usize, bounds: &mut [W]) {
        self.plain.bound(simd, bidder, first, bounds);
        let (Some(tilts), lanes) = (&self.tilts, W::Native::<S>::LEN) else { return };
        for (at, bounds) in (first..).step_by(lanes).zip(bounds.chunks_exact_mut(lanes)) {
            load(simd, bounds, 0).max(self.tilted_bounds(simd, tilts, bidder, at)).store_slice(bounds);
        }
    }

    #[inline(always)]
    fn tilted_bounds<S: Simd>(&self, simd: S, tilts: &Tilts<W>, bidder: &Bidder<W>, at: usize) -> W::Native<S> {
        let zero = W::Native::<S>::splat(simd, W::zero());
        let (mut half_sizes, mut sides, mut sum) = ([zero; 3], [zero; 3], zero);
        for axis in 0..3 {
            let low = load(simd, &self.plain.lows[axis], at);
            half_sizes[axis] = (load(simd, &self.plain.highs[axis], at) - low) * W::of(0.5);
            sides[axis] = low - bidder.point[axis] + half_sizes[axis];
            sum += sides[axis] * sides[axis];
        }
        let (scale, steepness) = if bidder.costs.squared {
            (zero + bidder.weight, zero + bidder.weight * W::of(2.0))
        } else {
            // Smaller squares have lost digits.
            let scale = (zero + bidder.weight) / sum.max(W::min_positive_value() / margin::<W>()).sqrt();
            (scale, scale)
        };
        let mut least = sum * scale * (W::one() - margin::<W>());
        for axis in 0..3 {
            let slope = sides[axis] * steepness;
            least -=
                ((slope - load(simd, &tilts.slopes[axis], at)).abs() + slope.abs() * margin::<W>()) * half_sizes[axis];
        }
        least + load(simd, &tilts.floors, at)
    }
}
