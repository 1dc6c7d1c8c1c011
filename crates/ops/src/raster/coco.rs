//! Masks as pycocotools draws them.
//!
//! It rounds the vertices to a lattice of fifths of a pixel, walks along each edge one lattice step at a time, and
//! flips the rest of a column wherever a step crosses the column's middle. A mask is the union of its rings.

use super::layout::{Layout, MAX_COORDINATE, Outlines, Shapes};
use super::settings::check_size;
use crate::base::cpu::{Progress, reserve};
use crate::base::error::ensure;
use crate::{Real, Result};

/// Lattice steps in a pixel.
pub(super) const UPSAMPLING: i32 = 5;
/// Differences of lattice positions must fit 32 bits. coco.cu has the same limit.
const MAX_LATTICE: f64 = 1e9;

pub(super) fn check<'a>(
    vertices: &[usize],
    boxes: Option<&[usize]>,
    height: usize,
    width: usize,
    layout: Layout<'a>,
) -> Result<Outlines<'a>> {
    check_size(height, width)?;
    let outlines = Outlines::new(vertices, layout)?;
    if let Some(boxes) = boxes {
        let wanted = outlines.shape(&[4]);
        ensure!(boxes == wanted, "boxes has shape {boxes:?}; give an xyxy box for each shape, as {wanted:?}");
    }
    Ok(outlines)
}

/// Each shape's frame. All its vertices are checked to land on the lattice.
pub(super) fn frames<B: Real>(
    shapes: &Shapes<f64>,
    boxes: Option<&[B]>,
    height: usize,
    width: usize,
) -> Result<Vec<Frame>> {
    let (mut frames, mut progress) = (reserve(&[shapes.len()])?, Progress::default());
    for (item, shape) in shapes.iter().enumerate() {
        progress.advance(20)?;
        let mut frame = Frame { origin: [0.0; 2], scale: [1.0; 2] };
        if let Some(bounds) = boxes.map(|boxes| &boxes[4 * item..][..4]) {
            ensure!(
                bounds.iter().all(|value| value.abs() <= B::of(MAX_COORDINATE.into())),
                "boxes holds {bounds:?} in item {item}; give coordinates within ±{MAX_COORDINATE:e}"
            );
            for (axis, pixels) in [width as f64, height as f64].into_iter().enumerate() {
                // The scale is rounded to the boxes' type, as NumPy does it for detectron2.
                let side = bounds[axis + 2] - bounds[axis];
                frame.scale[axis] = if side < B::of(0.1) { pixels / 0.1 } else { (B::of(pixels) / side).as_f64() };
                frame.origin[axis] = bounds[axis].as_f64();
            }
        }
        for (row, &vertex) in shape.vertices[shape.span()].iter().enumerate() {
            progress.advance(2)?;
            ensure!(
                frame.upsample(vertex).iter().all(|value| value.abs() <= MAX_LATTICE),
                "vertices holds {vertex:?} in item {item}, row {row}; clip it to within {:e} pixels of the mask",
                MAX_LATTICE / f64::from(UPSAMPLING)
            );
        }
        frames.push(frame);
    }
    Ok(frames)
}

/// The transform from a shape's coordinates to its mask's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Frame {
    origin: [f64; 2],
    scale: [f64; 2],
}

impl Frame {
    fn upsample(&self, vertex: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| f64::from(UPSAMPLING) * ((vertex[axis] - self.origin[axis]) * self.scale[axis]) + 0.5)
    }

    pub fn lattice(&self, vertex: [f64; 2]) -> [i32; 2] {
        self.upsample(vertex).map(|value| value as i32)
    }
}

/// An edge's lattice points, in rising order along the axis in which it is longer.
pub(super) struct Walk {
    pub start: [i32; 2],
    /// Whether that axis is x.
    pub flat: bool,
    pub steps: i32,
    pub slope: f64,
}

impl Walk {
    pub fn new(from: [i32; 2], to: [i32; 2]) -> Self {
        let flat = (to[0] - from[0]).abs() >= (to[1] - from[1]).abs();
        let (along, across) = if flat { (0, 1) } else { (1, 0) };
        let (start, end) = if from[along] > to[along] { (to, from) } else { (from, to) };
        let steps = end[along] - start[along];
        Self { start, flat, steps, slope: f64::from(end[across] - start[across]) / f64::from(steps) }
    }

    pub fn point(&self, step: i32) -> [i32; 2] {
        let ([x, y], across) =
            (self.start, |start: i32| (f64::from(start) + self.slope * f64::from(step) + 0.5) as i32);
        if self.flat { [x + step, across(y)] } else { [across(x), y + step] }
    }
}
