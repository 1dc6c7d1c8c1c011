//! The greedy loop on the CPU, with a task for each class of each image. A box meets only the boxes that were kept.

use std::cmp::Reverse;

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayViewD};

use super::kept::Kept;
use super::request::{NmsOptions, Request};
use crate::base::batch::flat;
use crate::base::boxes::Region;
use crate::base::cpu::{self, Progress, dispatch};
use crate::base::error::ensure;
use crate::boxes::inputs::check_boxes;
use crate::boxes::{Format, Mode};
use crate::{Real, Result};

/// Orders boxes by falling score, and then by their row.
type Turn = (Reverse<i64>, usize);

fn turn<T: Real>(score: T, row: usize) -> Turn {
    // Adding zero gives both zeros one key.
    let bits = (score.as_f64() + 0.0).to_bits() as i64;
    (Reverse(if bits < 0 { bits ^ i64::MAX } else { bits }), row)
}

pub fn nms<T: Real, S: Real>(
    level: Level,
    boxes: &ArrayViewD<T>,
    scores: &ArrayViewD<S>,
    classes: Option<ArrayViewD<i64>>,
    threshold: f64,
    options: &NmsOptions,
) -> Result<ArrayD<i64>> {
    let shapes = [boxes.shape(), scores.shape()];
    let Request { batch, limit, width } =
        Request::new(shapes, classes.as_ref().map(|of| of.shape()), threshold, options)?;
    batch.check_on_host()?;
    let (boxes, scores, classes) = (flat(boxes)?, flat(scores)?, classes.as_deref().map(flat).transpose()?);
    check_boxes(&batch, options.format, &boxes)?;
    let mut result = cpu::filled(&[batch.items, width], -1)?;

    let nanoseconds = |count: usize| count.saturating_mul(50 + count.min(limit) / 32);
    let images = result.chunks_mut(width.max(1)).enumerate();
    cpu::for_each(images, batch.items.saturating_mul(nanoseconds(batch.max_rows)), |(image, result)| {
        let (rows, boxes) = (batch.range(image), batch.item(&boxes, image));
        let (scores, classes) = (&scores[rows.clone()], classes.as_ref().map(|classes| &classes[rows]));
        let nan = scores.iter().position(|score| score.is_nan());
        ensure!(nan.is_none(), "scores holds NaN in item {image}, row {}; remove the box", nan.unwrap_or(0));
        let queued = |(row, &score)| (classes.map_or(0, |classes: &[i64]| classes[row]), turn(score, row));
        let mut queue = cpu::collect(scores.iter().enumerate().map(queued))?;
        cpu::sort(&mut queue)?;
        let by_class = cpu::map(queue.chunk_by(|a, b| a.0 == b.0), nanoseconds(queue.len()), |class| {
            suppress_at(level, options.format, boxes, class, T::of(threshold), limit)
        })?;
        let mut kept = cpu::collect(by_class.into_iter().flatten())?;
        cpu::sort(&mut kept)?;
        result.iter_mut().zip(kept).for_each(|(to, (_, row))| *to = row as i64);
        Ok(())
    })?;
    if batch.batched {
        return cpu::shaped(&[batch.items, width], result);
    }
    result.truncate(result.partition_point(|&row| row >= 0));
    cpu::shaped(&[result.len()], result)
}

/// Not generic in the scores, so that the vector code is compiled once for both of their types.
#[inline(never)]
fn suppress_at<T: Real>(
    level: Level,
    format: Format,
    boxes: &[T],
    queue: &[(i64, Turn)],
    threshold: T,
    limit: usize,
) -> Result<Vec<Turn>> {
    dispatch!(level, _ => suppress(level, format, boxes, queue, threshold, limit))
}

/// The first `limit` boxes that one class keeps, in any order.
#[inline(always)]
fn suppress<T: Real>(
    level: Level,
    format: Format,
    boxes: &[T],
    queue: &[(i64, Turn)],
    threshold: T,
    limit: usize,
) -> Result<Vec<Turn>> {
    let (limit, mut progress) = (limit.min(queue.len()), Progress::default());
    let mut kept = Kept::with_capacity(limit)?;
    let row_of = |(_, row): Turn| &boxes[row * format.columns()..][..format.columns()];
    for (done, &(_, turn)) in (1..).zip(queue) {
        if kept.labels.len() == limit {
            break;
        }
        let (own, mut measured) = (Region::new(format, row_of(turn)), 0);
        let suppresses = |earlier: Turn| {
            measured += 1;
            format.measure(Mode::Iou, row_of(earlier), own.row) > threshold
        };
        if !kept.any(&own, threshold, suppresses) {
            kept.push(level, turn, own, queue.len() - done)?;
        }
        progress.advance(20 + kept.labels.len() / 8 + 50 * measured)?;
    }
    Ok(kept.labels)
}
