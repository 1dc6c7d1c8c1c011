//! The calls on host arrays: each checks its arguments, runs the CPU's code and shapes the results.

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayViewD, ArrayViewMutD};

use super::checks::Targets;
use super::{InvertedIndex, Options, Reduced, Reduction, checks, cpu};
use crate::base::batch::flat;
use crate::base::cpu::{for_each, reserve, shaped, zeros};
use crate::{Feature, Index, Result};

pub(super) fn gather<T: Feature, I: Index>(features: &ArrayViewD<T>, indices: &ArrayViewD<I>) -> Result<ArrayD<T>> {
    let targets @ Targets { size, channels, .. } = Targets::of_array("features", features.shape(), indices.shape())?;
    let shape = checks::with_channels(indices.shape(), channels);
    let (features, table, mut out) = (flat(features)?, flat(indices)?, reserve::<T>(&shape)?);
    let width = channels * size_of::<T>();
    // SAFETY: `out` has capacity for a row for each index, all of which get written, and any bytes are a `T`.
    unsafe {
        let bytes = std::slice::from_raw_parts_mut(out.as_mut_ptr().cast(), table.len() * width);
        if !cpu::gather(bytemuck::cast_slice(&features), width, &table, targets.per_item(table.len()), bytes)? {
            checks::in_range(&table, indices.shape(), size)?;
        }
        out.set_len(table.len() * channels);
    }
    shaped(&shape, out)
}

pub(super) fn scatter_add<T: Feature, I: Index>(
    rows: &ArrayViewD<T>,
    indices: &ArrayViewD<I>,
    size: usize,
    options: &Options,
) -> Result<ArrayD<T>> {
    let shape = Targets::of_result(rows.shape(), indices.shape(), size, options.batched)?.shape();
    let mut out = shaped(&shape, zeros(&shape)?)?;
    scatter_add_into(&mut out.view_mut(), rows, indices, options)?;
    Ok(out)
}

pub(super) fn scatter_add_into<T: Feature, I: Index>(
    out: &mut ArrayViewMutD<T>,
    rows: &ArrayViewD<T>,
    indices: &ArrayViewD<I>,
    options: &Options,
) -> Result<()> {
    let targets = Targets::of_destination(out.shape(), rows.shape(), indices.shape(), options.batched)?;
    let (rows, table, level) = (flat(rows)?, flat(indices)?, Level::new());
    checks::in_range(&table, indices.shape(), targets.size)?;
    in_c_order(out, |out| {
        if out.is_empty() || table.is_empty() {
            return Ok(());
        }
        let (per_item, channels) = (targets.per_item(table.len()), targets.channels);
        let items = out.chunks_mut(targets.size * channels).zip(rows.chunks(per_item * channels));
        for_each(items.zip(table.chunks(per_item)), cpu::nanoseconds(table.len(), size_of_val(&*rows)), |item| {
            let ((out, rows), indices) = item;
            cpu::scatter_add(level, out, rows, channels, indices, options.unique)
        })
    })
}

pub(super) fn invert_indices<I: Index>(indices: &ArrayViewD<I>, size: usize) -> Result<InvertedIndex<ArrayD<u32>>> {
    checks::table_lengths(indices.len(), size)?;
    let table = flat(indices)?;
    checks::in_range(&table, indices.shape(), size)?;
    Ok(cpu::invert(&table, size)?.into_inverted(indices.shape(), size))
}

pub(super) fn scatter_add_inverted<T: Feature>(
    out: &mut ArrayViewMutD<T>,
    rows: &ArrayViewD<T>,
    inverted: &InvertedIndex<ArrayViewD<u32>>,
) -> Result<()> {
    let channels = inverted.check_destination(out.shape(), rows.shape())?;
    let (rows, runs) = (flat(rows)?, cpu::Runs::of(inverted)?);
    in_c_order(out, |out| cpu::reduce(Level::new(), out, &mut [], &rows, channels, runs, Reduction::Sum))
}

pub(super) fn scatter_reduce<T: Feature>(
    rows: &ArrayViewD<T>,
    inverted: &InvertedIndex<ArrayViewD<u32>>,
    reduction: Reduction,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    let shape = [inverted.size, checks::row_for_each_index(rows.shape(), &inverted.shape)?];
    let (runs, trace_shape) = (cpu::Runs::of(inverted)?, reduction.trace_shape(shape));
    let (mut values, mut trace) = (zeros(&shape)?, zeros(&trace_shape)?);
    cpu::reduce(Level::new(), &mut values, &mut trace, &flat(rows)?, shape[1], runs, reduction)?;
    Ok(Reduced { values: shaped(&shape, values)?, trace: shaped(&trace_shape, trace)? })
}

pub(super) fn scatter_reduce_backward<T: Feature, I: Index>(
    gradient: &ArrayViewD<T>,
    indices: &ArrayViewD<I>,
    trace: &ArrayViewD<i32>,
    reduction: Reduction,
) -> Result<ArrayD<T>> {
    let [_, channels] = checks::gradient_shape(gradient.shape(), trace.shape(), reduction)?;
    let mut out = gather(gradient, indices)?;
    let (indices, trace) = (flat(indices)?, flat(trace)?);
    in_c_order(&mut out.view_mut(), |out| cpu::distribute_gradient(out, channels, &indices, &trace, reduction))?;
    Ok(out)
}

/// Changes an array of any layout as a slice.
fn in_c_order<T: Feature>(array: &mut ArrayViewMutD<T>, change: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
    if let Some(values) = array.as_slice_mut() {
        return change(values);
    }
    let mut values = flat(array)?.into_owned();
    change(&mut values)?;
    array.iter_mut().zip(values).for_each(|(to, from)| *to = from);
    Ok(())
}
