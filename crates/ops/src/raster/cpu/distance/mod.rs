//! The modes that follow from a pixel's side of the outline and its distance to it.
//!
//! A band is taken tile by tile, and a pixel's side comes from where the edges cross its row.

mod band;
mod closest;
mod columns;
mod edges;
mod narrow;
mod shading;
mod sides;
mod wide;

use fearless_simd::Level;

use super::bands::Rasterizer;
use crate::Real;
use crate::raster::settings::Settings;

pub(super) fn rasterizer<T: Real>(level: Level, settings: &Settings<T>) -> Box<dyn Rasterizer<T>> {
    let shading = shading::Shading { mode: settings.mode, falloff: settings.falloff };
    // If edges affect pixels this far away, it pays to drop those that another edge is always nearer than.
    if settings.falloff.reach > T::of(16.0) {
        Box::new(wide::Wide::new(level, shading))
    } else {
        Box::new(narrow::Narrow::new(level, shading))
    }
}
