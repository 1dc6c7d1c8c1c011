//! Masks by the rule of pycocotools, without its walk: each edge solves for the steps that flip a column.

use crate::Result;
use crate::base::cpu::{Progress, for_each, zeros};
use crate::raster::coco::{Frame, UPSAMPLING, Walk};
use crate::raster::layout::Shapes;
use crate::raster::shape::Shape;

/// Small masks go to a task in groups of about this many pixels.
const TASK_PIXELS: usize = 1 << 14;

pub(in crate::raster) fn masks(
    shapes: &Shapes<f64>,
    frames: &[Frame],
    height: usize,
    width: usize,
) -> Result<Vec<bool>> {
    let mut masks = zeros(&[frames.len(), height, width])?;
    let size = (height * width).max(1);
    let group = TASK_PIXELS.div_ceil(size);
    let nanoseconds = frames.len() * 20 * (height + width) + 10 * shapes.coordinates.len();
    for_each(masks.chunks_mut(group * size).enumerate(), nanoseconds, |(task, masks)| {
        let (mut flips, mut progress) = (zeros(&[height, width])?, Progress::default());
        for (mask, item) in masks.chunks_mut(size).zip(task * group..) {
            fill(&shapes.get(item), &frames[item], width, &mut flips, mask, &mut progress)?;
        }
        Ok(())
    })?;
    Ok(masks)
}

/// The first pixel whose middle is at or beyond a lattice position.
fn pixel_from(position: i32, count: usize) -> usize {
    (((position.max(0) + 2) / UPSAMPLING) as usize).min(count)
}

/// The upper lattice row of the step with which a walk goes from `middle` to the next lattice column, or back.
fn level_at(walk: &Walk, middle: i32) -> i32 {
    let [x, y] = walk.start;
    if walk.flat {
        return walk.point(middle - x)[1].min(walk.point(middle - x + 1)[1]);
    }
    let has_crossed = |steps| (walk.point(steps)[0] > middle) == (walk.slope > 0.0);
    let mut steps = (((f64::from(middle - x) + 0.5) / walk.slope) as i32).clamp(0, walk.steps - 1);
    while steps > 0 && has_crossed(steps) {
        steps -= 1;
    }
    while steps + 1 < walk.steps && !has_crossed(steps + 1) {
        steps += 1;
    }
    y + steps
}

/// Sets the pixels of a shape in `mask`, which is `width` wide. `flips` is as large, and zero before and after.
fn fill(
    shape: &Shape<'_, f64>,
    frame: &Frame,
    width: usize,
    flips: &mut [bool],
    mask: &mut [bool],
    progress: &mut Progress,
) -> Result<()> {
    let height = mask.len() / width;
    for ring in shape.rings() {
        let (mut top, mut bottom, mut left, mut right) = (height, 0, width, 0);
        for edge in ring.edges(0.0) {
            let (from, to) = (frame.lattice(edge.from), frame.lattice(edge.to));
            let columns = pixel_from(from[0].min(to[0]), width)..pixel_from(from[0].max(to[0]), width);
            progress.advance(10 + 10 * columns.len())?;
            if columns.is_empty() {
                continue;
            }
            (left, right) = (left.min(columns.start), right.max(columns.end));
            let walk = Walk::new(from, to);
            for column in columns {
                let row = pixel_from(level_at(&walk, UPSAMPLING * column as i32 + 2), height);
                (top, bottom) = (top.min(row), bottom.max(row));
                if row < height {
                    flips[row * width + column] ^= true;
                }
            }
        }
        for row in top..height.min(bottom + 1) {
            progress.advance(10 + right - left)?;
            let (current, below) = flips[row * width..].split_at_mut(width);
            let current = &mut current[left..right];
            mask[row * width..][left..right].iter_mut().zip(&*current).for_each(|(pixel, &inside)| *pixel |= inside);
            if let Some(below) = below.get_mut(left..right) {
                below.iter_mut().zip(&*current).for_each(|(flip, &inside)| *flip ^= inside);
            }
            current.fill(false);
        }
    }
    Ok(())
}
