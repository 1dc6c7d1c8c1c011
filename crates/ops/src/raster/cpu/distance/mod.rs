//! The modes that follow from a pixel's side of the outline and its distance to it.
//!
//! A band is taken tile by tile. Each edge is measured only against the patches of pixels that it may be nearest to,
//! and a pixel's side comes from where the edges cross its row.

mod band;
mod candidates;
mod closest;
mod columns;
mod edges;
mod field;
mod pixels;

use std::mem::MaybeUninit;

use fearless_simd::Level;

use self::band::BandScan;
use self::field::{DistanceField, MOST_CANDIDATES};
use self::pixels::fill;
use super::bands::{Band, Rasterizer};
use super::gradient::EdgeGradient;
use super::prefetcher::Prefetcher;
use super::tiles::{BLOCK, PATCH, TILE};
use crate::base::cpu::{Progress, dispatch, prefetch};
use crate::base::error::ensure;
use crate::raster::Mode;
use crate::raster::scratch::extend;
use crate::raster::settings::Settings;
use crate::{Real, Result};

pub(super) struct Distances<'a, T> {
    level: Level,
    settings: &'a Settings<T>,
    scan: BandScan<T>,
    field: DistanceField<T>,
    gradients: Vec<EdgeGradient<T>>,
    progress: Progress,
}

impl<'a, T: Real> Distances<'a, T> {
    pub fn new(level: Level, settings: &'a Settings<T>) -> Self {
        let field = DistanceField::new(settings.mode, settings.falloff);
        Self { level, settings, scan: BandScan::default(), field, gradients: Vec::new(), progress: Progress::default() }
    }
}

impl<T: Real> Rasterizer<T> for Distances<'_, T> {
    fn render<'p>(&mut self, band: &Band<T>, pixels: &'p mut [MaybeUninit<T>]) -> Result<&'p mut [T]> {
        let (&Settings { mode, width, falloff, .. }, Self { level, scan, field, progress, .. }) = (self.settings, self);
        let is_infinitely_far = mode == Mode::SignedDistance && band.shape.len() == 0;
        let outside = if is_infinitely_far { T::neg_infinity() } else { T::zero() };
        dispatch!(*level, simd => {
            scan.scan(simd, &band.shape, &band.region, &falloff, progress)?;
            let pixels = fill(simd, &scan.inside, outside, pixels, width, progress)?;
            let mut prefetcher = Prefetcher::after(pixels);
            if mode != Mode::HardMask {
                scan.for_each_tile(simd, progress, #[inline(always)] |tile| {
                    field.measure::<_, false>(simd, tile, #[inline(always)] |_| prefetcher.fetch::<2>())?;
                    field.render(simd, tile, &mut pixels[tile.region.columns.start..], width, &mut prefetcher);
                    Ok(())
                })?;
            }
            Ok(pixels)
        })
    }

    fn differentiate(&mut self, band: &Band<T>, upstream: &[T]) -> Result<&[EdgeGradient<T>]> {
        let &Settings { width, falloff, .. } = self.settings;
        let Self { level, scan, field, gradients, progress, .. } = self;
        gradients.clear();
        dispatch!(*level, simd => {
            scan.scan(simd, &band.shape, &band.region, &falloff, progress)?;
            extend(gradients, scan.edges.len(), |part| scan.edges.ends(part).map(|ends| (ends, [T::zero(); 4])))?;
            // Little of a wide band is read, so it is prefetched patch by patch.
            let mut prefetcher = Prefetcher::after(if width <= TILE { upstream } else { &[] });
            scan.for_each_tile(simd, progress, #[inline(always)] |tile| {
                ensure!(
                    tile.candidates.len() <= MOST_CANDIDATES,
                    "vertices has {} edges near the same pixels in item {}; simplify the outline",
                    tile.edges.len(),
                    band.item
                );
                let upstream = &upstream[tile.region.columns.start..];
                field.measure::<_, true>(simd, tile, #[inline(always)] |[left, top]| {
                    prefetcher.fetch::<1>();
                    if width > TILE {
                        let middle = upstream.as_ptr().wrapping_add(top * width + left + BLOCK);
                        (0..PATCH).for_each(|row| prefetch(middle.wrapping_add(row * width)));
                    }
                })?;
                field.set_weights(simd, tile, upstream, width, gradients, &mut prefetcher)?;
                field.add_gradients(simd, tile, gradients, &mut prefetcher)
            })
        })?;
        Ok(gradients)
    }
}
