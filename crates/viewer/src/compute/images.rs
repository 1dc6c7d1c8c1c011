//! The operations on polygons and boxes.

use ndarray::{Array2, ArrayD, arr1, aview2};
use polykern::cuda;
use polykern::matcher::{self, Boxes, Rescue};
use polykern::raster::{self, Dice, Layout, Mode};

use super::Device;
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

impl Device {
    /// A square image of one shape, `[1, side, side]`.
    pub(crate) fn rasterize(self, rings: &[Vec<[f64; 2]>], side: usize, mode: Mode, tau: f64) -> Result<ArrayD<f64>> {
        let shape = Shape::new(rings);
        let options = shape.options(tau).mode(mode);
        Ok(self.run(
            || polykern::rasterize(&shape.vertices, side, side, &options),
            |stream| {
                Ok(cuda::rasterize(stream, stream.upload(&shape.vertices)?.view(), side, side, &options)?.to_host()?)
            },
        )?)
    }

    /// The Dice loss of a shape's soft mask against `target`, and its gradient for each vertex.
    pub(crate) fn dice(self, rings: &[Vec<[f64; 2]>], target: &ArrayD<f64>, tau: f64) -> Result<(f64, Vec<[f64; 2]>)> {
        let shape = Shape::new(rings);
        let (options, one) = (shape.options(tau), arr1(&[1.0]));
        let (loss, gradient) = self.run(
            || {
                let dice = polykern::polygon_dice(&shape.vertices, target, &options)?;
                let views = Dice::new(dice.loss.view(), dice.denominator.view());
                Ok((dice.loss.sum(), polykern::polygon_dice_backward(&shape.vertices, target, &views, &one, &options)?))
            },
            |stream| {
                let (vertices, target, one) =
                    (stream.upload(&shape.vertices)?, stream.upload(target)?, stream.upload(&one)?);
                let dice = cuda::polygon_dice(stream, vertices.view(), target.view(), &options)?;
                let views = Dice::new(dice.loss.view(), dice.denominator.view());
                let gradient =
                    cuda::polygon_dice_backward(stream, vertices.view(), target.view(), &views, one.view(), &options)?;
                Ok((dice.loss.to_host()?.sum(), gradient.to_host()?))
            },
        )?;
        Ok((loss, gradient.rows().into_iter().map(|row| [row[0], row[1]]).collect()))
    }

    pub(crate) fn match_boxes(
        self,
        boxes: &[[f64; 4]],
        anchors: &[[f64; 4]],
        [low, high]: [f64; 2],
        rescue: bool,
    ) -> Result<Vec<i64>> {
        let options = matcher::Options::new(low, high);
        let options = if rescue { options.rescuing(Rescue::Keep) } else { options };
        let (boxes, anchors) = (aview2(boxes), aview2(anchors));
        let matches = self.run(
            || Ok(polykern::match_boxes(&Boxes::new(boxes), &anchors, &options)?.matches),
            |stream| {
                let (boxes, anchors) = (stream.upload(&boxes)?, stream.upload(&anchors)?);
                Ok(cuda::match_boxes(stream, &Boxes::new(boxes.view()), anchors.view(), &options)?.matches.to_host()?)
            },
        )?;
        Ok(matches.into_iter().collect())
    }
}
