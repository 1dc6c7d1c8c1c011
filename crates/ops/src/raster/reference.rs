//! The definitions, slow and obvious: every pixel looks at every edge, and coverage is a sum of trapezoids.

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::settings::Settings;
use super::shape::Shape;
use super::{Mode, Options};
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
        let edges = Vec::from_iter(shape.edges(falloff.shift));
        let areas = if mode == Mode::Coverage { coverage(&shape, falloff.shift, height, width) } else { Vec::new() };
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
                Mode::Coverage => areas[at],
            });
        }
    }
    shaped(&size, images)
}

/// The area inside the shape in each pixel, in float64.
///
/// The image is cut into horizontal slabs at every row, vertex and crossing. In a slab the edges keep their order from
/// left to right, and the inside is the trapezoids between the first and the second, the third and the fourth, and so
/// on.
fn coverage<T: Real>(shape: &Shape<T>, shift: T, height: usize, width: usize) -> Vec<f64> {
    let edges = shape.edges(shift).map(|edge| <[_; 2]>::from(edge.downwards()).map(|end| end.map(T::as_f64)));
    let mut edges = Vec::from_iter(edges);
    edges.sort_by(|[one, _], [other, _]| one[1].total_cmp(&other[1]));
    let x_at =
        |[top, bottom]: &[[f64; 2]; 2], y: f64| top[0] + (y - top[1]) / (bottom[1] - top[1]) * (bottom[0] - top[0]);
    let heights = edges.iter().flatten().map(|end| end[1]).chain((0..=height).map(|row| row as f64));
    let (mut active, mut waiting) = (Vec::<&[[f64; 2]; 2]>::new(), edges.iter().peekable());
    let mut areas = vec![0.0; height * width];
    for [top, bottom] in slabs(heights, 0.0, height as f64) {
        active.extend(std::iter::from_fn(|| waiting.next_if(|[start, _]| start[1] <= top)));
        active.retain(|[_, end]| end[1] > top);
        let lines = Vec::from_iter(active.iter().map(|edge| [x_at(edge, top), x_at(edge, bottom)]));
        let gaps = lines.iter().flat_map(|one| lines.iter().map(|other| [one[0] - other[0], one[1] - other[1]]));
        let crossings = gaps.filter(|&[above, below]| above < 0.0 && below > 0.0);
        let crossings = crossings.map(|[above, below]| top + (bottom - top) * above / (above - below));
        for [upper, lower] in slabs(crossings.chain([top, bottom]), top, bottom) {
            let mut sides = Vec::from_iter(active.iter().map(|edge| [x_at(edge, upper), x_at(edge, lower)]));
            sides.sort_by(|one, other| (one[0] + one[1]).total_cmp(&(other[0] + other[1])));
            for &[left, right] in sides.as_chunks().0 {
                let columns = left[0].min(left[1]) as usize..(right[0].max(right[1]).ceil() as usize).min(width);
                for column in columns {
                    let mean_width = share_left_of(right, column) - share_left_of(left, column);
                    areas[top as usize * width + column] += (lower - upper) * mean_width;
                }
            }
        }
    }
    areas
}

/// The intervals between those of the `heights` that are from `top` to `bottom`.
fn slabs(heights: impl Iterator<Item = f64>, top: f64, bottom: f64) -> Vec<[f64; 2]> {
    let mut heights = Vec::from_iter(heights.filter(|height| (top..=bottom).contains(height)));
    heights.sort_by(f64::total_cmp);
    heights.dedup();
    heights.windows(2).map(|pair| [pair[0], pair[1]]).collect()
}

/// The share of a column that is to the left of a line across a slab, given the line's x at the top and the bottom.
fn share_left_of(line: [f64; 2], column: usize) -> f64 {
    let [one, other] = line.map(|x| x - column as f64);
    let [enter, leave] = [one, other].map(|x| x.clamp(0.0, 1.0));
    let integral = (leave - enter) * (leave + enter) / 2.0 + (other.max(1.0) - one.max(1.0));
    if one == other { enter } else { integral / (other - one) }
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
