//! The operations on polygons and boxes.

use ndarray::{Array2, ArrayD, arr1, aview2};
use polykern::Device;
use polykern::matcher::{self, Boxes, Rescue};
use polykern::raster::{self, Layout, Mode};

use crate::Result;

/// The rings of one shape, packed.
struct Shape {
    vertices: Array2<f64>,
    ring_offsets: Vec<i64>,
    shape_offsets: [i64; 2],
}

impl Shape {
    fn new(rings: &[Vec<[f64; 2]>]) -> Self {
        let ring_offsets =
            (0..=rings.len()).map(|end| rings[..end].iter().map(|ring| ring.len() as i64).sum()).collect();
        Self { vertices: rings.concat().into(), ring_offsets, shape_offsets: [0, rings.len() as i64] }
    }

    fn options(&self, tau: f64) -> raster::Options<'_> {
        let layout =
            Layout::Shapes { ring_offsets: self.ring_offsets[..].into(), shape_offsets: self.shape_offsets[..].into() };
        raster::Options::default().layout(layout).inv_smoothness(tau)
    }
}

/// A square image of one shape, `[1, side, side]`.
pub(crate) fn rasterize(
    device: &Device,
    rings: &[Vec<[f64; 2]>],
    side: usize,
    mode: Mode,
    tau: f64,
) -> Result<ArrayD<f64>> {
    let shape = Shape::new(rings);
    Ok(device.rasterize(&shape.vertices, side, side, &shape.options(tau).mode(mode))?)
}

/// The Dice loss of a shape's soft mask against `target`, and its gradient for each vertex.
pub(crate) fn dice(
    device: &Device,
    rings: &[Vec<[f64; 2]>],
    target: &ArrayD<f64>,
    tau: f64,
) -> Result<(f64, Vec<[f64; 2]>)> {
    let shape = Shape::new(rings);
    let options = shape.options(tau);
    let dice = device.polygon_dice(&shape.vertices, target, &options)?;
    let gradient = device.polygon_dice_backward(&shape.vertices, target, &dice, &arr1(&[1.0]), &options)?;
    Ok((dice.mean_loss(), gradient.rows().into_iter().map(|row| [row[0], row[1]]).collect()))
}

pub(crate) fn match_boxes(
    device: &Device,
    boxes: &[[f64; 4]],
    anchors: &[[f64; 4]],
    [low, high]: [f64; 2],
    rescue: bool,
) -> Result<Vec<i64>> {
    let mut options = matcher::Options::new(low, high);
    options.rescue = rescue.then_some(Rescue::Keep);
    Ok(device.match_boxes(&Boxes::new(aview2(boxes)), &aview2(anchors), &options)?.matches.into_iter().collect())
}
