//! Overlaps on the CPU. A row of the matrix tests its box against all hulls at once, and measures the few that it
//! meets.

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayViewD};

use super::gradient::{by_columns, pair_slopes};
use super::request::{IouOptions, Request};
use crate::base::batch::{Batch, flat};
use crate::base::boxes::upright::shared_area;
use crate::base::boxes::{Outlines, Region, Regions};
use crate::base::cpu::{self, Progress, dispatch};
use crate::boxes::Format;
use crate::boxes::hulls::{BLOCK, Hulls};
use crate::boxes::inputs::check_boxes;
use crate::{Real, Result};

/// A task takes about so many pairs.
const TASK_PAIRS: usize = 1 << 15;

pub fn box_iou<T: Real>(level: Level, a: &ArrayViewD<T>, b: &ArrayViewD<T>, options: &IouOptions) -> Result<ArrayD<T>> {
    let (request, IouOptions { format, mode, aligned }) = (Request::new(a.shape(), b.shape(), options)?, *options);
    let (mut result, a, b, columns) = (cpu::zeros(&request.result)?, flat(a)?, flat(b)?, format.columns());
    check_boxes(&request.a, format, &a)?;
    check_boxes(&request.b, format, &b)?;
    let pairs = result.len();
    if aligned {
        let tasks =
            result.chunks_mut(TASK_PAIRS).zip(a.chunks(TASK_PAIRS * columns).zip(b.chunks(TASK_PAIRS * columns)));
        cpu::for_each(tasks, pairs * if format == Format::Xyxy { 3 } else { 50 }, |(result, (a, b))| {
            for (value, (a, b)) in result.iter_mut().zip(a.chunks_exact(columns).zip(b.chunks_exact(columns))) {
                *value = format.measure(mode, a, b);
            }
            Ok(())
        })?;
    } else if pairs > 0 {
        let (outlines, width) = (Outlines::new(format, &b)?, request.b.max_rows);
        let (others, task_rows) = (outlines.regions(format, &b), TASK_PAIRS.div_ceil(width));
        cpu::for_each(result.chunks_mut(request.a.max_rows * width).enumerate(), pairs, |(item, matrix)| {
            let others = others.slice(request.b.range(item));
            let panels = (0..width).step_by(TASK_PAIRS).map(|first| others.slice(first..first + TASK_PAIRS));
            let panels = cpu::map(panels, 5 * width, |panel| Ok((panel, Hulls::of(panel)?)))?;
            // A task is some whole rows, or one panel's part of a long row.
            let (nanoseconds, task_values) = (matrix.len(), task_rows * width.min(TASK_PAIRS));
            let bands = matrix.chunks_mut(task_rows * width).zip(request.a.item(&a, item).chunks(task_rows * columns));
            let tasks =
                bands.flat_map(|(band, a)| band.chunks_mut(task_values).zip(&panels).map(move |part| (part, a)));
            cpu::for_each(tasks, nanoseconds, |((part, (panel, hulls)), a)| {
                dispatch!(level, _ => for (values, row) in part.chunks_mut(width).zip(a.chunks_exact(columns)) {
                    measure_row(options, Region::new(format, row), *panel, hulls, values);
                });
                Ok(())
            })
        })?;
    }
    cpu::shaped(&request.result, result)
}

/// `values` start as zeros.
#[inline(always)]
fn measure_row<T: Real>(options: &IouOptions, own: Region<T>, others: Regions<T>, hulls: &Hulls<T>, values: &mut [T]) {
    let IouOptions { format, mode, .. } = *options;
    if format == Format::Xyxy {
        for (values, block) in values.chunks_mut(BLOCK).zip(&hulls.blocks) {
            for (at, value) in values.iter_mut().enumerate().take(BLOCK) {
                *value = mode.of_upright(own.hull, block.hull(at));
            }
        }
        return;
    }
    let measure = |at: usize| {
        values[at] = format.measure(mode, own.row, others.get(at).row);
        false
    };
    hulls.find(|hull, _| shared_area(own.hull, hull) > T::zero(), measure);
}

pub fn box_iou_backward<T: Real>(
    a: &ArrayViewD<T>,
    b: &ArrayViewD<T>,
    gradient: &ArrayViewD<T>,
    options: &IouOptions,
) -> Result<(ArrayD<T>, ArrayD<T>)> {
    let (request, format) = (Request::new(a.shape(), b.shape(), options)?, options.format);
    request.check_gradient(gradient.shape())?;
    let (shapes, a, b, gradient) = ([a.shape(), b.shape()], flat(a)?, flat(b)?, flat(gradient)?);
    check_boxes(&request.a, format, &a)?;
    check_boxes(&request.b, format, &b)?;
    let outlines = [Outlines::new(format, &a)?, Outlines::new(format, &b)?];
    let sides = [(&request.a, outlines[0].regions(format, &a)), (&request.b, outlines[1].regions(format, &b))];
    let all_finite = gradient.iter().fold(true, |all, weight| all & weight.is_finite());
    let of_side = |side: usize| cpu::shaped(shapes[side], side_gradient(options, sides, side, &gradient, all_finite)?);
    Ok((of_side(0)?, of_side(1)?))
}

/// The gradient for the boxes of one side: each sums over the pairs that it is in.
fn side_gradient<T: Real>(
    options: &IouOptions,
    sides: [(&Batch, Regions<T>); 2],
    side: usize,
    gradient: &[T],
    all_finite: bool,
) -> Result<Vec<T>> {
    const TASK_BOXES: usize = 16;
    let (IouOptions { format, mode, aligned }, columns) = (*options, options.format.columns());
    let ((batch, boxes), (other_batch, others), width) = (sides[side], sides[1 - side], sides[1].0.max_rows);
    let mut result = cpu::zeros::<T>(&[boxes.len(), columns])?;
    let has_many_pairs = !aligned && other_batch.max_rows >= BLOCK && batch.max_rows >= 4;
    // A weight that is not finite must show in the result, even where the slopes are zero.
    let skips_distant = has_many_pairs && all_finite;
    let items = 0..if skips_distant { other_batch.items } else { 0 };
    let hulls = cpu::map(items, 5 * others.len(), |item| Hulls::of(others.slice(other_batch.range(item))))?;
    let nanoseconds = gradient.len() * if aligned { 150 } else { 3 };
    cpu::for_each(result.chunks_mut(TASK_BOXES * columns).enumerate(), nanoseconds, |(task, rows)| {
        let mut progress = Progress::default();
        for (own, row) in (task * TASK_BOXES..).zip(rows.chunks_mut(columns)) {
            let (region, item, mut sum) = (boxes.get(own), own / batch.max_rows, [0.0; 7]);
            let partners = if aligned { own..own + 1 } else { other_batch.range(item) };
            let meets = |hull| shared_area(region.hull, hull) > T::zero();
            progress.advance(partners.len())?;
            let mut add = |other: usize| {
                let (first, second) = if side == 0 { (own, other) } else { (other, own) };
                let weight = gradient[if aligned { own } else { first * width + second % width }].as_f64();
                if weight.is_finite() && (weight == 0.0 || !meets(others.hulls[other])) {
                    return progress.advance(3);
                }
                let [first, second] = [sides[0].1.get(first), sides[1].1.get(second)].map(|of| format.cuboid(of.row));
                let slopes = pair_slopes(mode, &first, &second, side == 0);
                sum.iter_mut().zip(slopes).for_each(|(sum, slope)| *sum += weight * slope);
                progress.advance(150)
            };
            if let Some(hulls) = hulls.get(item) {
                let mut outcome = Ok(());
                dispatch!(Level::new(), _ => hulls.find(|hull, _| meets(hull), |at| {
                    outcome = add(partners.start + at);
                    outcome.is_err()
                }));
                outcome?;
            } else {
                partners.into_iter().try_for_each(add)?;
            }
            row.iter_mut().zip(by_columns(format, sum)).for_each(|(to, value)| *to = T::of(value));
        }
        Ok(())
    })?;
    Ok(result)
}
