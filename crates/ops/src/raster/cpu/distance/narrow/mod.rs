//! Measures each edge against the few pixels that are within its reach.

mod candidates;
mod field;
mod pixels;

use std::mem::MaybeUninit;

use fearless_simd::Level;

use self::candidates::{Candidates, cover_with_patches};
use self::field::{DistanceField, MOST_CANDIDATES};
use super::band::BandScan;
use super::shading::Shading;
use super::sides::fill;
use crate::base::cpu::{Progress, dispatch, prefetch};
use crate::base::error::ensure;
use crate::raster::Mode;
use crate::raster::cpu::bands::{Band, Rasterizer};
use crate::raster::cpu::gradient::EdgeGradient;
use crate::raster::cpu::prefetcher::Prefetcher;
use crate::raster::cpu::tiles::{BLOCK, PATCH, TILE};
use crate::{Real, Result};

pub(super) struct Narrow<T> {
    level: Level,
    shading: Shading<T>,
    scan: BandScan<T>,
    candidates: Candidates<T>,
    field: DistanceField<T>,
    gradients: Vec<EdgeGradient<T>>,
    progress: Progress,
}

impl<T: Real> Narrow<T> {
    pub fn new(level: Level, shading: Shading<T>) -> Self {
        let (scan, candidates, gradients, progress) = Default::default();
        Self { level, shading, scan, candidates, field: DistanceField::new(shading), gradients, progress }
    }
}

impl<T: Real> Rasterizer<T> for Narrow<T> {
    fn render<'p>(&mut self, band: &Band<T>, pixels: &'p mut [MaybeUninit<T>]) -> Result<&'p mut [T]> {
        let (Shading { mode, falloff }, width) = (self.shading, band.region.columns.end);
        let Self { level, scan, candidates, field, progress, .. } = self;
        dispatch!(*level, simd => {
            scan.scan(simd, &band.shape, &band.region, &falloff, progress)?;
            let pixels = fill(simd, &scan.inside, T::zero(), pixels, width, progress)?;
            let mut prefetcher = Prefetcher::after(pixels);
            if mode != Mode::HardMask {
                scan.for_each_tile(simd, progress, #[inline(always)] |tile, progress| {
                    if cover_with_patches(simd, &tile, falloff.reach, candidates, progress)? {
                        field.measure::<_, false>(simd, &tile, candidates, |_| prefetcher.fetch::<2>())?;
                        field.render(simd, &tile, &mut pixels[tile.region.columns.start..], width, &mut prefetcher);
                    }
                    Ok(())
                })?;
            }
            Ok(pixels)
        })
    }

    fn differentiate(&mut self, band: &Band<T>, upstream: &[T]) -> Result<&[EdgeGradient<T>]> {
        let (falloff, width) = (self.shading.falloff, band.region.columns.end);
        let Self { level, scan, candidates, field, gradients, progress, .. } = self;
        dispatch!(*level, simd => {
            scan.scan(simd, &band.shape, &band.region, &falloff, progress)?;
            scan.clear_gradients(gradients)?;
            // Little of a wide band is read, so it is prefetched patch by patch.
            let mut prefetcher = Prefetcher::after(if width <= TILE { upstream } else { &[] });
            scan.for_each_tile(simd, progress, #[inline(always)] |tile, progress| {
                if !cover_with_patches(simd, &tile, falloff.reach, candidates, progress)? {
                    return Ok(());
                }
                ensure!(
                    candidates.len() <= MOST_CANDIDATES,
                    "vertices has {} edges near the same pixels in item {}; simplify the outline",
                    tile.edges.len(),
                    band.item
                );
                let upstream = &upstream[tile.region.columns.start..];
                field.measure::<_, true>(simd, &tile, candidates, #[inline(always)] |[left, top]| {
                    prefetcher.fetch::<1>();
                    if width > TILE {
                        let middle = upstream.as_ptr().wrapping_add(top * width + left + BLOCK);
                        (0..PATCH).for_each(|row| prefetch(middle.wrapping_add(row * width)));
                    }
                })?;
                field.set_weights(simd, &tile, upstream, width, &mut prefetcher);
                field.add_gradients(simd, &tile, candidates, gradients, &mut prefetcher)
            })
        })?;
        Ok(gradients)
    }
}
