//! The box that holds each point.

pub(crate) mod cuda;

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayRef, ArrayViewD, Dimension};

use super::Format;
use super::hulls::Hulls;
use super::inputs::{box_batch, check_boxes, check_same_items};
use crate::base::batch::{Batch, Names, dynamic, flat};
use crate::base::boxes::Outlines;
use crate::base::compiled::compiled;
use crate::base::cpu::{self, dispatch};
use crate::base::error::ensure;
use crate::{Real, Result, Sizes};

/// A task tests about so many pairs of a point and a box.
const TASK_PAIRS: usize = 1 << 18;

/// For each of `points`, `[N, 3]`, the first of the [cuboids](Format::Cuboid) `boxes`, `[M, 7]`, that holds it, or −1.
/// Both may have a batch axis.
///
/// A point on a face is inside. A box of no volume holds nothing, so zeros can pad a batch of boxes.
///
/// ```
/// use polykern::ndarray::array;
///
/// let boxes = array![[0.0, 0.0, 0.0, 4.0, 1.0, 1.0, std::f64::consts::FRAC_PI_2]];
/// let found = polykern::points_in_boxes(&array![[0.0, 1.5, 0.0], [1.5, 0.0, 0.0]], &boxes)?;
/// assert_eq!(found, array![0, -1].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn points_in_boxes<T: Real>(
    points: &ArrayRef<T, impl Dimension>,
    boxes: &ArrayRef<T, impl Dimension>,
) -> Result<ArrayD<i64>> {
    compiled!(on_cpu::<T: Real>(Level::new(), &dynamic(points), &dynamic(boxes)))
}

/// The checked shapes of the points and the boxes.
fn batches(points: &[usize], boxes: &[usize]) -> Result<[Batch<'static>; 2]> {
    let points = if points == [0] { &[0, 3] } else { points };
    ensure!(
        matches!(points, [_, 3] | [_, _, 3]),
        "points has shape {points:?}; give [N, 3] or [B, N, 3], with x, y and z alone"
    );
    ensure!(
        matches!(boxes, [0] | [_, 7] | [_, _, 7]),
        "boxes has shape {boxes:?}; give [M, 7] or [B, M, 7], with x, y, z, dx, dy, dz and yaw"
    );
    let points = Batch::new(Names { lengths: "a point far away", ..Names::plain("points") }, points, Sizes::Full)?;
    let boxes = box_batch("boxes", Format::Cuboid, boxes, Sizes::Full)?;
    check_same_items(&points, &boxes).map(|()| [points, boxes])
}

pub(super) fn on_cpu<T: Real>(level: Level, points: &ArrayViewD<T>, boxes: &ArrayViewD<T>) -> Result<ArrayD<i64>> {
    let [clouds, batch] = batches(points.shape(), boxes.shape())?;
    let (shape, points, boxes) = (clouds.shape(&[clouds.max_rows]), flat(points)?, flat(boxes)?);
    check_boxes(&batch, Format::Cuboid, &boxes)?;
    let (mut result, outlines) = (cpu::filled(&shape, -1)?, Outlines::new(Format::Cuboid, &boxes)?);
    let (point_nanoseconds, task_points) = (5 + batch.max_rows / 8, TASK_PAIRS.div_ceil(batch.max_rows + 32));
    let items = result.chunks_mut(clouds.max_rows.max(1)).enumerate();
    cpu::for_each(items, clouds.rows() * point_nanoseconds, |(item, result)| {
        let (points, boxes) = (clouds.item(&points, item), outlines.regions(Format::Cuboid, &boxes));
        clouds.check_finite(item, points)?;
        let boxes = boxes.slice(batch.range(item));
        let (hulls, tasks) = (Hulls::of(boxes)?, result.chunks_mut(task_points).zip(points.chunks(3 * task_points)));
        cpu::for_each(tasks, clouds.max_rows * point_nanoseconds, |(result, points)| {
            dispatch!(level, _ => for (found, &[x, y, z]) in result.iter_mut().zip(points.as_chunks().0) {
                let is_near = |[x1, y1, x2, y2]: [T; 4], _| (x1 <= x) & (x <= x2) & (y1 <= y) & (y <= y2);
                let holds = |at: usize| Format::Cuboid.cuboid(boxes.get(at).row).contains([x, y, z].map(T::as_f64));
                *found = hulls.find(is_near, holds).map_or(-1, |at| at as i64);
            });
            Ok(())
        })
    })?;
    cpu::shaped(&shape, result)
}
