//! Masks as pycocotools draws them.
//!
//! It rounds the vertices to a lattice of fifths of a pixel, walks along each edge one lattice step at a time, and
//! flips the rest of a column wherever a step crosses the column's middle. A mask is the union of its rings.

use ndarray::{ArrayD, ArrayRef, ArrayViewD, Dimension};

use super::layout::{MAX_COORDINATE, Shapes};
use super::settings::check_size;
use super::{Layout, Outlines, cpu};
use crate::base::batch::dynamic;
use crate::base::batch::flat;
use crate::base::compiled::compiled;
use crate::base::cpu::shaped;
use crate::base::error::ensure;
use crate::{Real, Result};

pub(super) const FIFTHS: i32 = 5;
/// Differences of lattice positions must fit 32 bits. coco.cu has the same limit.
const MAX_LATTICE: f64 = 1e9;

/// Each shape's mask, equal to that of pycocotools: `[B, height, width]`. A shape's rings are parts, never holes.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::raster::Layout;
///
/// let square = array![[1.0, 0.0], [3.0, 0.0], [3.0, 1.0], [1.0, 1.0]];
/// let mask = polykern::coco_masks(&square, 2, 3, Layout::Full)?;
/// assert_eq!(mask, array![[false, true, true], [false, false, false]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn coco_masks(
    vertices: &ArrayRef<f64, impl Dimension>,
    height: usize,
    width: usize,
    layout: Layout,
) -> Result<ArrayD<bool>> {
    coco_masks_core(&dynamic(vertices), height, width, layout)
}

fn coco_masks_core(vertices: &ArrayViewD<f64>, height: usize, width: usize, layout: Layout) -> Result<ArrayD<bool>> {
    let outlines = check(vertices.shape(), None, height, width, layout)?;
    let shapes = outlines.read(vertices)?;
    let frames = frames::<f64>(&shapes, None, height, width)?;
    shaped(&outlines.shape(&[height, width]), cpu::coco::masks(&shapes, &frames, height, width)?)
}

/// As [`coco_masks`], with each shape's xyxy box, `[B, 4]`, stretched over the image. These are the targets of
/// Mask R-CNN, as detectron2's `PolygonMasks.crop_and_resize` makes them.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::raster::Layout;
///
/// let square = array![[[10.0, 10.0], [20.0, 10.0], [20.0, 20.0], [10.0, 20.0]]];
/// let boxes = array![[10.0_f32, 10.0, 30.0, 30.0]];
/// let masks = polykern::coco_masks_in_boxes(&square, &boxes, 2, 2, Layout::Full)?;
/// assert_eq!(masks, array![[[true, false], [false, false]]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn coco_masks_in_boxes<B: Real>(
    vertices: &ArrayRef<f64, impl Dimension>,
    boxes: &ArrayRef<B, impl Dimension>,
    height: usize,
    width: usize,
    layout: Layout,
) -> Result<ArrayD<bool>> {
    compiled!(coco_masks_in_boxes_core::<B: Real>(&dynamic(vertices), &dynamic(boxes), height, width, layout))
}

fn coco_masks_in_boxes_core<B: Real>(
    vertices: &ArrayViewD<f64>,
    boxes: &ArrayViewD<B>,
    height: usize,
    width: usize,
    layout: Layout,
) -> Result<ArrayD<bool>> {
    let outlines = check(vertices.shape(), Some(boxes.shape()), height, width, layout)?;
    let shapes = outlines.read(vertices)?;
    let frames = frames(&shapes, Some(&flat(boxes)?), height, width)?;
    shaped(&outlines.shape(&[height, width]), cpu::coco::masks(&shapes, &frames, height, width)?)
}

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
    let frame_of = |(item, shape): (usize, super::shape::Shape<f64>)| {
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
        for (row, &vertex) in shape.rings().flat_map(|ring| ring.vertices).enumerate() {
            ensure!(
                frame.fifths(vertex).iter().all(|value| value.abs() <= MAX_LATTICE),
                "vertices holds {vertex:?} in item {item}, row {row}; clip it to within {:e} pixels of the mask",
                MAX_LATTICE / f64::from(FIFTHS)
            );
        }
        Ok(frame)
    };
    shapes.iter().enumerate().map(frame_of).collect()
}

/// The way from a shape's coordinates to its mask's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Frame {
    origin: [f64; 2],
    scale: [f64; 2],
}

impl Frame {
    fn fifths(&self, vertex: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| f64::from(FIFTHS) * ((vertex[axis] - self.origin[axis]) * self.scale[axis]) + 0.5)
    }

    pub fn lattice(&self, vertex: [f64; 2]) -> [i32; 2] {
        self.fifths(vertex).map(|value| value as i32)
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
