//! Gives each pixel's gradient to its nearest edge.

use fearless_simd::prelude::*;

use super::lists::NearEdge;
use super::patch::{Patch, Pixels};
use super::strip::{Offsets, STRIP, Strip, load};
use crate::raster::Mode;
use crate::raster::cpu::distance::shading::Shading;
use crate::raster::cpu::gradient::{EdgeGradient, add_shares};
use crate::raster::cpu::lanes::{Block, Vector, lanes_of, position, sum_each, untag};
use crate::raster::cpu::tiles::PATCH;
use crate::raster::scratch::lengthen;
use crate::raster::shape::Edge;
use crate::{Real, Result};

/// Within this squared distance of the outline, rounding spoils the direction of a pixel's offset.
const ON_OUTLINE: f64 = 1.0 / 256.0;

/// A strip's offsets from this many edges are kept. Any further edges are measured twice.
const MOST_KEPT: usize = 256;

#[derive(Default)]
pub(super) struct Backward<T> {
    pub gradients: Vec<EdgeGradient<T>>,
    /// For each near edge, the x and y of its gradient and of its end's share. Summing lanes is slow, so that is done
    /// once for a tile.
    sums: Vec<[Block<T>; 4]>,
    kept: Vec<Offsets<T>>,
}

impl<T: Real> Backward<T> {
    #[inline(always)]
    pub fn make_room(&mut self, near: &[NearEdge<T>]) -> Result<()> {
        let zeros = [Block::splat(T::zero()); 4];
        lengthen(&mut self.sums, near.len(), zeros)?;
        lengthen(&mut self.kept, near.len().min(MOST_KEPT), [zeros; STRIP])
    }

    /// `upstream` is the loss's gradient for the patch's pixels.
    #[inline(always)]
    pub fn add_patch<S: Simd>(&mut self, simd: S, shading: Shading<T>, patch: &Patch<'_, T>, upstream: &Pixels<T>) {
        let (lanes, zero) = (Vector::<T, S>::LEN, Vector::<T, S>::splat(simd, T::zero()));
        let (gradients, sums, kept) = (&mut self.gradients[..], &mut self.sums[..], &mut self.kept[..]);
        let on_outline = T::of(if shading.mode == Mode::SignedDistance { ON_OUTLINE } else { 0.0 });
        for first in Strip::<T, S>::starts() {
            let mut strip = Strip::<T, S>::new(simd, patch.corner, first, shading.falloff.cutoff);
            strip.measure(patch.near, patch.listed.get(MOST_KEPT..).unwrap_or_default());
            strip.measure_and_keep(patch.near, patch.listed, kept);
            // Pixels on the outline get no weight here, and are taken one by one.
            let (mut weights, mut singles) = ([zero; STRIP], 0);
            for (vector, (weight, &squared)) in weights.iter_mut().zip(&strip.least).enumerate() {
                let (start, is_single) = (first + vector * lanes, squared.simd_lt(on_outline));
                let upstream = Vector::<T, S>::from_slice(simd, &upstream[start..start + lanes]);
                let inside = lanes_of::<T, S>(simd, patch.inside >> start);
                *weight = is_single.select(zero, shading.weight::<S>(squared, inside, upstream));
                singles |= is_single.to_bitmask() << (vector * lanes);
            }
            for (part, listed) in patch.listed.chunks(MOST_KEPT).enumerate() {
                if part > 0 {
                    strip.measure_and_keep(patch.near, listed, kept);
                }
                for (&at, offsets) in listed.iter().zip(&*kept) {
                    strip.claim(offsets, &mut weights, &mut sums[untag(at)]);
                }
                let mut unseen = singles;
                while unseen != 0 {
                    let place = unseen.trailing_zeros() as usize;
                    unseen &= unseen - 1;
                    let (pixel, vector, lane) = (first + place, place / lanes % STRIP, place % lanes);
                    let least = { strip.least }[vector][lane];
                    for (&at, offsets) in listed.iter().zip(&*kept) {
                        let [x, y, t, squared] = &offsets[vector];
                        if squared.0[lane] == least {
                            let offset = [x.0[lane], y.0[lane], t.0[lane]];
                            add_on_outline(gradients, patch, at, pixel, offset, upstream[pixel]);
                            singles &= !(1 << place);
                            break;
                        }
                    }
                }
            }
        }
    }

    /// Leaves the sums at zero.
    #[inline(always)]
    pub fn add_sums_to_edges<S: Simd>(&mut self, simd: S, near: &[NearEdge<T>]) {
        for (edge, sums) in near.iter().zip(&mut self.sums) {
            let [x, y, end_x, end_y] = load(simd, sums);
            *sums = [Block::splat(T::zero()); 4];
            let shares = sum_each::<T, S>([x - end_x, y - end_y, end_x, end_y]);
            add_shares(&mut self.gradients[untag(edge.segment.index)], shares);
        }
    }
}

/// Adds the gradient of one pixel's signed distance from edge `at`, with its [`direction`] in place of its offset.
#[inline(always)]
fn add_on_outline<T: Real>(
    gradients: &mut [EdgeGradient<T>],
    patch: &Patch<'_, T>,
    at: T,
    pixel: usize,
    [x, y, t]: [T; 3],
    upstream: T,
) {
    let index = untag(patch.near[untag(at)].segment.index);
    let point = [position(patch.corner[0] + pixel % PATCH), position(patch.corner[1] + pixel / PATCH)];
    let weight = if patch.inside >> pixel & 1 == 1 { -upstream } else { upstream };
    let [x, y] = direction(&patch.edges.get(index), point, [x, y], t);
    let (x, y) = (x * weight, y * weight);
    add_shares(&mut gradients[index], [x - x * t, y - y * t, x * t, y * t]);
}

/// The offset of a pixel on the outline as a unit vector.
///
/// The offset itself is rounding noise. The normal is not, and its side comes from the test for being inside.
#[inline(always)]
fn direction<T: Real>(edge: &Edge<T>, [column, row]: [T; 2], offset: [T; 2], t: T) -> [T; 2] {
    let (top, bottom) = edge.downwards();
    let (dx, dy) = (bottom[0] - top[0], bottom[1] - top[1]);
    let (is_left, normal) =
        if dy == T::zero() { (row >= top[1], [dy, dx.abs()]) } else { (column < edge.crossing(row), [-dy, dx]) };
    let side = if is_left { T::one() } else { -T::one() };
    let [x, y] = if t > T::zero() && t < T::one() { [normal[0] * side, normal[1] * side] } else { offset };
    let squared = x * x + y * y;
    let scale = if squared > T::of(1e-30) { squared.sqrt().recip() } else { T::zero() };
    [x * scale, y * scale]
}
