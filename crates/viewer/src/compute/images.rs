//! The operations on polygons and boxes.

use ndarray::{Array2, ArrayD, aview2};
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

/// How well a shape covers a target.
pub(crate) struct Overlap {
    pub iou: f64,
    /// Dice's loss with squares in its denominator, which is 0 just where the two images are equal.
    pub loss: f64,
    /// The loss's gradient for each vertex.
    pub gradient: Vec<[f64; 2]>,
}

/// Compares a shape's coverage with `target`, which is `[1, side, side]`.
pub(crate) fn overlap(device: &Device, rings: &[Vec<[f64; 2]>], target: &ArrayD<f64>) -> Result<Overlap> {
    let (shape, side) = (Shape::new(rings), target.shape()[1]);
    let options = shape.options(1.0).mode(Mode::Coverage);
    let coverage = device.rasterize(&shape.vertices, side, side, &options)?;
    let sum = |term: fn(f64, f64) -> f64| coverage.iter().zip(target).map(|(&a, &b)| term(a, b)).sum::<f64>();
    let squares = sum(|a, b| a * a + b * b).max(f64::MIN_POSITIVE);
    let loss = sum(|a, b| (a - b) * (a - b)) / squares;
    let slopes = (&coverage * (1.0 - loss) - target) * (2.0 / squares);
    let gradient = device.rasterize_backward(&shape.vertices, &slopes, &options)?;
    Ok(Overlap {
        iou: 1.0 - sum(|a, b| (a - b).abs()) / sum(f64::max).max(f64::MIN_POSITIVE),
        loss,
        gradient: gradient.rows().into_iter().map(|row| [row[0], row[1]]).collect(),
    })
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
