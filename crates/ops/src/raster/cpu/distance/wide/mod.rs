//! Measures each patch of pixels against the few edges that may be nearest in it, for edges that reach far.

mod backward;
mod lists;
mod patch;
mod strip;

use std::mem::MaybeUninit;

use fearless_simd::Level;

use self::backward::Backward;
use self::lists::EdgeLists;
use super::band::BandScan;
use super::shading::Shading;
use super::sides::fill;
use crate::base::cpu::{Progress, dispatch};
use crate::raster::Mode;
use crate::raster::cpu::bands::{Band, Rasterizer};
use crate::raster::cpu::gradient::EdgeGradient;
use crate::raster::cpu::prefetcher::Prefetcher;
use crate::raster::cpu::tiles::TILE;
use crate::{Real, Result};

pub(super) struct Wide<T> {
    level: Level,
    shading: Shading<T>,
    scan: BandScan<T>,
    lists: EdgeLists<T>,
    backward: Backward<T>,
    progress: Progress,
}

impl<T: Real> Wide<T> {
    pub fn new(level: Level, shading: Shading<T>) -> Self {
        let (scan, lists, backward, progress) = Default::default();
        Self { level, shading, scan, lists, backward, progress }
    }
}

impl<T: Real> Rasterizer<T> for Wide<T> {
    fn render<'p>(&mut self, band: &Band<T>, pixels: &'p mut [MaybeUninit<T>]) -> Result<&'p mut [T]> {
        let (shading, Self { level, scan, lists, progress, .. }) = (self.shading, self);
        let reach = shading.falloff.reach;
        let is_infinitely_far = shading.mode == Mode::SignedDistance && band.shape.len() == 0;
        let outside = if is_infinitely_far { T::neg_infinity() } else { T::zero() };
        dispatch!(*level, simd => {
            scan.scan(simd, &band.shape, &band.region, &shading.falloff, progress)?;
            scan.edges.find_facings(simd, &band.region, progress)?;
            let pixels = fill(simd, &scan.inside, outside, pixels, band.region.columns.end, progress)?;
            let mut prefetcher = Prefetcher::after(pixels);
            scan.for_each_tile(simd, progress, #[inline(always)] |mut tile, progress| {
                lists.start(simd, &mut tile, reach, progress)?;
                lists.for_each_patch(simd, &tile, reach, progress, #[inline(always)] |patch| {
                    prefetcher.fetch::<4>();
                    patch.render(simd, shading, &band.region, pixels);
                })
            })?;
            Ok(pixels)
        })
    }

    fn differentiate(&mut self, band: &Band<T>, upstream: &[T]) -> Result<&[EdgeGradient<T>]> {
        let (shading, Self { level, scan, lists, backward, progress, .. }) = (self.shading, self);
        let reach = shading.falloff.reach;
        let is_mostly_read = band.region.columns.end <= TILE || shading.mode == Mode::SignedDistance;
        dispatch!(*level, simd => {
            scan.scan(simd, &band.shape, &band.region, &shading.falloff, progress)?;
            scan.edges.find_facings(simd, &band.region, progress)?;
            scan.clear_gradients(&mut backward.gradients)?;
            let mut prefetcher = Prefetcher::after(upstream);
            let mut own = [T::zero(); _];
            scan.for_each_tile(simd, progress, #[inline(always)] |mut tile, progress| {
                lists.start(simd, &mut tile, reach, progress)?;
                backward.make_room(&lists.near)?;
                lists.for_each_patch(simd, &tile, reach, progress, #[inline(always)] |patch| {
                    if is_mostly_read {
                        prefetcher.fetch::<4>();
                    }
                    patch.prefetch_ahead(&band.region, upstream);
                    patch.read(&band.region, upstream, &mut own);
                    backward.add_patch(simd, shading, &patch, &own);
                })?;
                backward.add_sums_to_edges(simd, &lists.near);
                Ok(())
            })
        })?;
        Ok(&backward.gradients)
    }
}
