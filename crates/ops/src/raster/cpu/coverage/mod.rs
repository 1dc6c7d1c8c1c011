//! The share of each pixel's area that lies inside a shape, by the even-odd rule.
//!
//! The edges are cut where they cross, and each piece is directed so that the inside is on the same side of it. These
//! pieces are the true boundary of the shape. So their signed areas add up to the exact coverage, and the gradient of
//! an edge is the integral of the image's gradient along its pieces, times their normal.

mod all_pairs;
mod areas;
mod boundary;
mod integrals;
mod parities;
mod pieces;
mod segment;
mod sweep;
mod walk;
mod window;

use std::mem::MaybeUninit;

use fearless_simd::Level;

use self::areas::Areas;
use self::boundary::Tracer;
use self::integrals::Integrals;
use super::bands::{Band, Rasterizer};
use super::gradient::EdgeGradient;
use crate::raster::scratch::extend;
use crate::{Real, Result};

pub(super) struct Coverage<T> {
    shift: T,
    tracer: Tracer,
    areas: Areas,
    /// For each of the band's edges, the shares of its start and its end in the integral along it.
    shares: Vec<[f64; 2]>,
    gradients: Vec<EdgeGradient<T>>,
}

impl<T: Real> Coverage<T> {
    /// `shift` is taken off every coordinate.
    pub fn new(level: Level, shift: T) -> Self {
        Self { shift, tracer: Tracer::new(level), areas: Areas::new(level), shares: Vec::new(), gradients: Vec::new() }
    }
}

impl<T: Real> Rasterizer<T> for Coverage<T> {
    fn render<'p>(&mut self, band: &Band<T>, pixels: &'p mut [MaybeUninit<T>]) -> Result<&'p mut [T]> {
        let edges = self.tracer.load(&band.shape, self.shift, &band.region)?;
        if edges == 0 {
            pixels.fill(MaybeUninit::new(T::zero()));
        } else {
            self.areas.start(&band.region)?;
            self.tracer.trace(&band.region, &mut self.areas)?;
            self.areas.finish(pixels)?;
        }
        // SAFETY: both branches write all pixels.
        Ok(unsafe { pixels.assume_init_mut() })
    }

    fn differentiate(&mut self, band: &Band<T>, upstream: &[T]) -> Result<&[EdgeGradient<T>]> {
        let Self { shift, tracer, shares, gradients, .. } = self;
        let count = tracer.load(&band.shape, *shift, &band.region)?;
        shares.clear();
        extend(shares, count, |part| part.map(|_| [0.0; 2]))?;
        let mut integrals = Integrals::new(tracer.level, &band.region, upstream, shares);
        tracer.trace(&band.region, &mut integrals)?;
        integrals.flush()?;
        gradients.clear();
        extend(gradients, count, |part| {
            tracer.edges()[part.clone()].iter().zip(&shares[part]).map(|(edge, &[start, end])| {
                let [dx, dy] = edge.step();
                (edge.ends, [start * dy, -start * dx, end * dy, -end * dx].map(T::of))
            })
        })?;
        Ok(gradients)
    }
}
