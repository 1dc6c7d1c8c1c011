//! The definitions, slow and obvious: every pixel looks at every edge.

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::shape::{Ring, Shape};
use super::{Mode, Options, Settings};
use crate::base::cpu::{shaped, zeros};
use crate::{Real, Result};

/// What [`rasterize`](super::rasterize) computes.
pub fn rasterize<T: Real, D: Dimension>(
    vertices: &ArrayRef<T, D>,
    height: usize,
    width: usize,
    options: &Options,
) -> Result<ArrayD<T>> {
    let (Settings { mode, falloff, .. }, outlines) =
        Settings::<T>::for_images(vertices.shape(), height, width, options)?;
    let (shapes, size) = (outlines.read(vertices)?, outlines.shape(&[height, width]));
    let mut images = zeros(&size)?;
    for (shape, image) in shapes.iter().zip(images.chunks_mut((height * width).max(1))) {
        let (signs, edges) = (shape.ring_signs(), Vec::from_iter(shape.edges(falloff.shift)));
        for (at, value) in image.iter_mut().enumerate() {
            let pixel = [at % width, at / width].map(|index| T::of(index as f64));
            let inside = edges.iter().filter(|edge| edge.passes_right_of(pixel)).count() % 2 == 1;
            let offsets = edges.iter().map(|edge| edge.offset_along(edge.along(), pixel));
            let squared = || offsets.map(|[x, y]| x * x + y * y).fold(T::infinity(), T::min).as_f64();
            let sign = if inside { 1.0 } else { -1.0 };
            *value = T::of(match mode {
                Mode::Mask => 1.0 / (1.0 + (-sign * squared() / options.inv_smoothness).exp()),
                Mode::Boundary => (-squared() / options.inv_smoothness).exp(),
                Mode::HardMask => inside.into(),
                Mode::SignedDistance => sign * squared().sqrt(),
                Mode::Coverage => coverage(&shape, &signs, pixel.map(|index| index.as_f64() + falloff.shift.as_f64())),
            });
        }
    }
    shaped(&size, images)
}

/// The rings' signed areas in the pixel with this corner, summed, and folded into [0, 1] by the even-odd rule.
fn coverage<T: Real>(shape: &Shape<T>, signs: &[f64], corner: [f64; 2]) -> f64 {
    let area: f64 = shape.rings().zip(signs).map(|(ring, sign)| sign * clipped_area(ring, corner)).sum();
    (area - 2.0 * (area / 2.0).round()).abs()
}

/// Clips a ring to each side of a pixel in turn (Sutherland and Hodgman).
fn clipped_area<T: Real>(ring: Ring<T>, corner: [f64; 2]) -> f64 {
    let sides =
        |points: &[[f64; 2]]| Vec::from_iter((0..points.len()).map(|at| (points[at], points[(at + 1) % points.len()])));
    let mut points =
        Vec::from_iter(ring.vertices.iter().map(|vertex| [0, 1].map(|axis| vertex[axis].as_f64() - corner[axis])));
    for (axis, border, inwards) in [(0, 0.0, 1.0), (0, 1.0, -1.0), (1, 0.0, 1.0), (1, 1.0, -1.0)] {
        let depth = |point: [f64; 2]| (point[axis] - border) * inwards;
        for (from, to) in sides(&std::mem::take(&mut points)) {
            if depth(from) >= 0.0 {
                points.push(from);
            }
            if (depth(from) >= 0.0) != (depth(to) >= 0.0) {
                let t = depth(from) / (depth(from) - depth(to));
                points.push([0, 1].map(|axis| from[axis] + t * (to[axis] - from[axis])));
            }
        }
    }
    sides(&points).iter().map(|(from, to)| from[0] * to[1] - to[0] * from[1]).sum::<f64>() / 2.0
}

/// A COCO mask, by taking every step of every edge's walk.
#[cfg(test)]
pub(super) fn coco_mask(shape: &Shape<f64>, frame: &super::coco::Frame, height: usize, width: usize) -> Vec<bool> {
    let mut mask = vec![false; height * width];
    for ring in shape.rings() {
        let mut inside = vec![false; height * width];
        for edge in ring.edges(0.0) {
            let walk = super::coco::Walk::new(frame.lattice(edge.from), frame.lattice(edge.to));
            for (here, next) in (0..walk.steps).map(|step| (walk.point(step), walk.point(step + 1))) {
                let [column, row] = [0, 1].map(|axis| (f64::from(here[axis].min(next[axis])) + 0.5) / 5.0 - 0.5);
                if here[0] != next[0] && column.fract() == 0.0 && (0.0..width as f64).contains(&column) {
                    (row.ceil() as usize..height).for_each(|row| inside[row * width + column as usize] ^= true);
                }
            }
        }
        mask.iter_mut().zip(inside).for_each(|(pixel, inside)| *pixel |= inside);
    }
    mask
}
