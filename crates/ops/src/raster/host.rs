//! The calls on host arrays: each checks its arguments, runs the CPU's code and shapes the results.

use std::borrow::Cow;
use std::ops::Range;

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayViewD};

use super::scratch::extend;
use super::target::{HostTargets, Targets, check_range};
use super::{Dice, Layout, Options, Settings, coco, cpu};
use crate::base::batch::flat;
use crate::base::cpu::{dispatch, shaped};
use crate::{Real, Result};

pub(super) fn rasterize<T: Real>(
    vertices: &ArrayViewD<T>,
    height: usize,
    width: usize,
    options: &Options,
) -> Result<ArrayD<T>> {
    let (settings, outlines) = Settings::for_images(vertices.shape(), height, width, options)?;
    let images = cpu::render(Level::new(), &outlines.read(vertices)?, &settings)?;
    shaped(&outlines.shape(&[height, width]), images)
}

pub(super) fn rasterize_backward<T: Real>(
    vertices: &ArrayViewD<T>,
    image_gradient: &ArrayViewD<T>,
    options: &Options,
) -> Result<ArrayD<T>> {
    let (settings, outlines) = Settings::like(vertices.shape(), "image_gradient", image_gradient.shape(), options)?;
    let (upstream, shapes) = (flat(image_gradient)?, outlines.read(vertices)?);
    let gradient = cpu::differentiate(Level::new(), &shapes, &settings, &|_, pixels| Ok(upstream[pixels].into()))?;
    shaped(vertices.shape(), gradient)
}

/// Target images in C order.
struct TargetPixels<'a, T: Real> {
    pixels: Targets<Cow<'a, [u8]>, Cow<'a, [T]>>,
    settings: &'a Settings<T>,
}

impl<'a, T: Real> TargetPixels<'a, T> {
    fn new(target: &'a HostTargets<T>, settings: &'a Settings<T>) -> Result<Self> {
        let pixels = match target {
            Targets::Mask(bytes) => Targets::Mask(flat(bytes)?),
            Targets::Soft(floats) => Targets::Soft(flat(floats)?),
        };
        Ok(Self { pixels, settings })
    }

    /// The values of a band. It is checked here, and not with the whole array, so that memory is read once.
    fn values(&self, band: Range<usize>) -> Result<Cow<'_, [T]>> {
        let Targets::Soft(floats) = &self.pixels else { return Ok(self.affine(band, T::one(), T::zero())?.into()) };
        dispatch!(Level::new(), _ => check_range(&floats[band.clone()], band.start, self.settings))?;
        Ok(floats[band].into())
    }

    /// `slope · value + offset` for each pixel of a band.
    fn affine(&self, band: Range<usize>, slope: T, offset: T) -> Result<Vec<T>> {
        let mut results = Vec::new();
        if let Targets::Mask(bytes) = &self.pixels {
            let (bytes, set) = (&bytes[band], slope + offset);
            let convert = move |&byte: &u8| if byte == 0 { offset } else { set };
            dispatch!(Level::new(), _ => extend(&mut results, bytes.len(), |part| bytes[part].iter().map(convert)))?;
        } else {
            let values = self.values(band)?;
            extend(&mut results, values.len(), |part| values[part].iter().map(move |&value| slope * value + offset))?;
        }
        Ok(results)
    }
}

pub(super) fn polygon_dice<T: Real>(
    vertices: &ArrayViewD<T>,
    target: &HostTargets<T>,
    options: &Options,
) -> Result<Dice<ArrayD<T>>> {
    let (settings, outlines) = Settings::for_dice(vertices.shape(), target.shape(), &[], options)?;
    let (target, shapes) = (TargetPixels::new(target, &settings)?, outlines.read(vertices)?);
    let Dice { loss, denominator } = cpu::dice(Level::new(), &shapes, &settings, &|_, band| target.values(band))?;
    let shape = outlines.shape(&[]);
    Ok(Dice { loss: shaped(&shape, loss)?, denominator: shaped(&shape, denominator)? })
}

pub(super) fn polygon_dice_backward<T: Real>(
    vertices: &ArrayViewD<T>,
    target: &HostTargets<T>,
    dice: &Dice<ArrayViewD<T>>,
    loss_gradient: &ArrayViewD<T>,
    options: &Options,
) -> Result<ArrayD<T>> {
    let per_shape = [dice.loss.shape(), dice.denominator.shape(), loss_gradient.shape()];
    let (settings, outlines) = Settings::for_dice(vertices.shape(), target.shape(), &per_shape, options)?;
    let (loss, denominator, loss_gradient) = (flat(&dice.loss)?, flat(&dice.denominator)?, flat(loss_gradient)?);
    let (target, shapes) = (TargetPixels::new(target, &settings)?, outlines.read(vertices)?);
    // The loss's gradient for a mask's pixel is affine in the target's.
    let coefficients = |item: usize| {
        let scale = loss_gradient[item] / denominator[item];
        (-(scale + scale), scale * (T::one() - loss[item]))
    };
    let mut gradient = cpu::differentiate(Level::new(), &shapes, &settings, &|item, band| {
        let (slope, offset) = coefficients(item);
        Ok(target.affine(band, slope, offset)?.into())
    })?;
    // A NaN loss must also show in the vertices that are nearest to no pixel.
    for item in (0..shapes.len()).filter(|&item| coefficients(item).1.is_nan()) {
        gradient.as_chunks_mut().0[shapes.get(item).span()].fill([T::nan(); 2]);
    }
    shaped(vertices.shape(), gradient)
}

pub(super) fn coco_masks(
    vertices: &ArrayViewD<f64>,
    height: usize,
    width: usize,
    layout: Layout,
) -> Result<ArrayD<bool>> {
    draw_coco::<f64>(vertices, None, height, width, layout)
}

pub(super) fn coco_masks_in_boxes<B: Real>(
    vertices: &ArrayViewD<f64>,
    boxes: &ArrayViewD<B>,
    height: usize,
    width: usize,
    layout: Layout,
) -> Result<ArrayD<bool>> {
    draw_coco(vertices, Some(boxes), height, width, layout)
}

fn draw_coco<B: Real>(
    vertices: &ArrayViewD<f64>,
    boxes: Option<&ArrayViewD<B>>,
    height: usize,
    width: usize,
    layout: Layout,
) -> Result<ArrayD<bool>> {
    let outlines = coco::check(vertices.shape(), boxes.map(|boxes| boxes.shape()), height, width, layout)?;
    let (shapes, boxes) = (outlines.read(vertices)?, boxes.map(|boxes| flat(boxes)).transpose()?);
    let frames = coco::frames(&shapes, boxes.as_deref(), height, width)?;
    shaped(&outlines.shape(&[height, width]), cpu::coco::masks(&shapes, &frames, height, width)?)
}
