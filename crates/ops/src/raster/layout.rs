//! How a batch's vertices form rings, and its rings shapes.

use std::borrow::Cow;
use std::ops::Range;

use ndarray::{ArrayRef, Dimension};

use super::scratch::{first_bad, in_parts};
use super::shape::Shape;
use crate::base::batch::{Batch, Names, flat};
use crate::base::cpu::{Progress, reserve};
use crate::base::error::ensure;
use crate::{Error, Ints, Real, Result, Sizes};

/// Squared distances between such coordinates still fit a float32. shapes.cuh has the same limit.
pub(super) const MAX_COORDINATE: f32 = 1e15;
/// So that kernels can count coordinates in 32 bits.
const MAX_VERTICES: usize = 1 << 29;

/// Which vertices make up each shape.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub enum Layout<'a> {
    /// The vertices are one polygon, `[V, 2]`, or several, `[B, V, 2]`.
    #[default]
    Full,
    /// The vertices are `[B, V, 2]`, and polygon `b` uses its first `lengths[b]`.
    Lengths(Ints<'a>),
    /// The vertices are `[ΣV, 2]`, and polygon `b` is those in `ring_offsets[b]..ring_offsets[b + 1]`.
    Rings(Ints<'a>),
    /// The vertices are `[ΣV, 2]`, and a shape has any number of rings.
    Shapes {
        /// Ring `r` is the vertices in `ring_offsets[r]..ring_offsets[r + 1]`.
        ring_offsets: Ints<'a>,
        /// Shape `b` is the rings in `shape_offsets[b]..shape_offsets[b + 1]`.
        shape_offsets: Ints<'a>,
    },
}

/// A layout that fits its vertices: a batch of rings, and a batch whose rows are those rings.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outlines<'a> {
    pub rings: Batch<'a>,
    pub shapes: Batch<'a>,
}

impl<'a> Outlines<'a> {
    pub fn new(vertices: &[usize], layout: Layout<'a>) -> Result<Self> {
        ensure!(
            matches!(vertices, [_, 2] | [_, _, 2]),
            "vertices has shape {vertices:?}; give (x, y) pairs as [V, 2] or [B, V, 2]"
        );
        let sizes = match layout {
            Layout::Full => Sizes::Full,
            Layout::Lengths(lengths) => Sizes::Lengths(lengths),
            Layout::Rings(ring_offsets) | Layout::Shapes { ring_offsets, .. } => Sizes::Offsets(ring_offsets),
        };
        let rings = Batch::new(Names { offsets: "ring_offsets", ..Names::plain("vertices") }, vertices, sizes)?;
        ensure!(rings.rows() <= MAX_VERTICES, "vertices has shape {vertices:?}; give at most {MAX_VERTICES} in a call");
        let names = Names { offsets: "shape_offsets", ..Names::plain("the list of rings") };
        let shapes = match layout {
            Layout::Shapes { shape_offsets, .. } => Batch::new(names, &[rings.items, 1], Sizes::Offsets(shape_offsets)),
            _ => Batch::new(names, &[rings.items, 1, 1], Sizes::Full),
        }?;
        Ok(Self { rings, shapes })
    }

    /// The number of shapes.
    pub fn count(&self) -> usize {
        self.shapes.items
    }

    /// An array shape: the number of shapes and then `tail`, or only `tail` if the vertices are a single polygon.
    pub fn shape(&self, tail: &[usize]) -> Vec<usize> {
        let batched = self.rings.batched || self.rings.is_packed();
        batched.then_some(self.count()).into_iter().chain(tail.iter().copied()).collect()
    }

    /// The shapes of a CPU call, with their coordinates checked.
    pub fn read<'v, T: Real, D: Dimension>(&self, vertices: &'v ArrayRef<T, D>) -> Result<Shapes<'v, T>> {
        for batch in [&self.rings, &self.shapes] {
            let name = batch.table_name();
            ensure!(batch.is_known(), "{name} is on the GPU, but vertices is on the CPU; copy it to the host");
        }
        let ranges = |batch: &Batch| -> Result<Vec<Range<usize>>> {
            let mut ranges = reserve(&[batch.items])?;
            in_parts(batch.items, |items| {
                ranges.extend(items.map(|item| batch.range(item)));
                Ok(())
            })?;
            Ok(ranges)
        };
        let shapes =
            Shapes { coordinates: flat(vertices)?, rings: ranges(&self.rings)?, shapes: ranges(&self.shapes)? };
        let mut progress = Progress::default();
        for (item, shape) in shapes.iter().enumerate() {
            let values = shape.vertices[shape.span()].as_flattened();
            progress.advance(10 + values.len())?;
            if let Some(at) = first_bad(values, |value| value.is_nan() | (value.abs() > T::of(MAX_COORDINATE.into())))?
            {
                return Err(Error::Value(format!(
                    "vertices holds {:?} in item {item}, row {}; give coordinates within ±{MAX_COORDINATE:e}, and \
                     mark padding with lengths",
                    values[at],
                    at / 2
                )));
            }
        }
        Ok(shapes)
    }
}

/// A batch in host memory.
pub(super) struct Shapes<'a, T: Real> {
    pub coordinates: Cow<'a, [T]>,
    rings: Vec<Range<usize>>,
    shapes: Vec<Range<usize>>,
}

impl<T: Real> Shapes<'_, T> {
    pub fn len(&self) -> usize {
        self.shapes.len()
    }

    pub fn get(&self, item: usize) -> Shape<'_, T> {
        Shape { vertices: self.coordinates.as_chunks().0, rings: &self.rings[self.shapes[item].clone()] }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Shape<'_, T>> {
        (0..self.len()).map(|item| self.get(item))
    }
}
