//! Divides a batch among threads. The unit of work is a band of 64 rows of one image, whatever the number of threads,
//! so that sums always have the same order.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::gradient::EdgeGradient;
use super::tiles::{Region, TILE};
use crate::base::cpu::threads;
use crate::raster::layout::Shapes;
use crate::raster::settings::Settings;
use crate::raster::shape::Shape;
use crate::{Real, Result};

pub(super) struct Band<'a, T> {
    /// The index of its shape in the batch.
    pub item: usize,
    pub shape: Shape<'a, T>,
    pub region: Region,
    /// Its range among all pixels of the batch.
    pub pixels: Range<usize>,
}

/// Draws bands in one mode, and keeps its scratch memory from one to the next.
pub(super) trait Rasterizer<T> {
    /// Writes all of a band's pixels.
    fn render<'p>(&mut self, band: &Band<T>, pixels: &'p mut [MaybeUninit<T>]) -> Result<&'p mut [T]>;

    /// The gradients of a band's edges, given the loss's gradient for its pixels.
    fn differentiate(&mut self, band: &Band<T>, upstream: &[T]) -> Result<&[EdgeGradient<T>]>;
}

/// The bands of a batch, numbered image by image.
pub(super) struct Bands<'a, T: Real> {
    shapes: &'a Shapes<'a, T>,
    height: usize,
    width: usize,
    pub per_image: usize,
}

impl<'a, T: Real> Bands<'a, T> {
    pub fn new(shapes: &'a Shapes<T>, &Settings { height, width, .. }: &Settings<T>) -> Self {
        Self { shapes, height, width, per_image: if width > 0 { height.div_ceil(TILE) } else { 0 } }
    }

    pub fn len(&self) -> usize {
        self.shapes.len() * self.per_image
    }

    pub fn get(&self, number: usize) -> Band<'a, T> {
        let (&Self { height, width, .. }, item, top) = (self, number / self.per_image, number % self.per_image * TILE);
        let rows = top..height.min(top + TILE);
        let pixels = (item * height + rows.start) * width..(item * height + rows.end) * width;
        Band { item, shape: self.shapes.get(item), region: Region { columns: 0..width, rows }, pixels }
    }

    /// The runs of bands that a thread takes at a time.
    pub fn tasks(&self) -> impl Iterator<Item = Range<usize>> + use<T> {
        let (count, run) = (self.len(), (self.len() / (16 * threads())).clamp(1, 64));
        (0..count).step_by(run).map(move |first| first..count.min(first + run))
    }

    /// Very roughly the time that all bands take.
    pub fn nanoseconds(&self) -> usize {
        self.shapes.len() * (50 + self.height * self.width / 2) + 20 * self.shapes.coordinates.len()
    }
}
