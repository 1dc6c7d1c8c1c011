//! The calls on host arrays: each checks its arguments, runs the CPU's code and shapes the results.

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayViewD, ArrayViewMutD};
use polykern_gpu::Element;

use super::checks::{Mixing, Targets};
use super::cpu::{Neighbors, Rows, Runs};
use super::{InvertedIndex, Options, Reduced, Reduction, Segments, Value, checks, cpu};
use crate::base::batch::flat;
use crate::base::cpu::{filled, for_each, reserve, shaped, zeros};
use crate::{Feature, Index, Result};

pub(super) fn gather<T: Element, I: Index>(features: &ArrayViewD<T>, indices: &ArrayViewD<I>) -> Result<ArrayD<T>> {
    let targets @ Targets { size, channels, .. } = Targets::of_array("features", features.shape(), indices.shape())?;
    let shape = targets.gathered_shape(indices.shape());
    let (features, table, mut out) = (flat(features)?, flat(indices)?, reserve::<T>(&shape)?);
    let width = channels * size_of::<T>();
    // SAFETY: `out` has capacity for a row for each index, each of which gets a copy of a row or zeros. An element has no
    // padding.
    unsafe {
        let bytes = std::slice::from_raw_parts_mut(out.as_mut_ptr().cast(), table.len() * width);
        let features = std::slice::from_raw_parts(features.as_ptr().cast(), size_of_val(&*features));
        if !cpu::gather(features, width, &table, targets.per_item(table.len()), bytes)? {
            checks::in_range(&table, indices.shape(), size)?;
        }
        out.set_len(table.len() * channels);
    }
    shaped(&shape, out)
}

pub(super) fn scatter_add<T: Value, I: Index>(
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

pub(super) fn scatter_add_into<T: Value, I: Index>(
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
    Ok(cpu::invert(&table, size, table.len())?.into_inverted(indices.shape(), size))
}

pub(super) fn scatter_add_inverted<T: Value>(
    out: &mut ArrayViewMutD<T>,
    rows: &ArrayViewD<T>,
    inverted: &InvertedIndex<ArrayViewD<u32>>,
) -> Result<()> {
    let channels = inverted.check_destination(out.shape(), rows.shape())?.channels;
    let (rows, runs) = (flat(rows)?, Runs::of(inverted)?);
    in_c_order(out, |out| cpu::reduce(Level::new(), out, &mut [], Rows::new(&rows, channels), runs, Reduction::Sum))
}

pub(super) fn scatter_reduce<T: Value>(
    rows: &ArrayViewD<T>,
    inverted: &InvertedIndex<ArrayViewD<u32>>,
    reduction: Reduction,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    let targets = Targets::of_result(rows.shape(), &inverted.shape, inverted.size, false)?;
    reduce(Rows::new(&flat(rows)?, targets.channels), Runs::of(inverted)?, targets, reduction)
}

pub(super) fn scatter_reduce_indices<T: Value, I: Index>(
    rows: &ArrayViewD<T>,
    indices: &ArrayViewD<I>,
    size: usize,
    reduction: Reduction,
    traced: bool,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    let targets = Targets::of_result(rows.shape(), indices.shape(), size, false)?;
    checks::table_lengths(indices.len(), size)?;
    if reduction == Reduction::Sum {
        let values = scatter_add(rows, indices, size, &Options::default())?;
        return Ok(Reduced { values, trace: shaped(&[0], Vec::new())? });
    }
    let traced = traced || !reduction.has_winners();
    if traced && !cpu::unsorted::is_quicker::<T>(indices.len(), size, targets.channels, reduction) {
        return scatter_reduce(rows, &invert_indices(indices, size)?.view(), reduction);
    }
    let (rows, table) = (flat(rows)?, flat(indices)?);
    checks::in_range(&table, indices.shape(), size)?;
    reduced(targets, traced.then_some(reduction), |values, trace| {
        cpu::unsorted::reduce(Level::new(), values, trace, Rows::new(&rows, targets.channels), &table, reduction)
    })
}

pub(super) fn segment_reduce<T: Value>(
    rows: &ArrayViewD<T>,
    segments: Segments,
    reduction: Reduction,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    let (_, targets) = segments.targets(rows.shape())?;
    reduce(Rows::new(&flat(rows)?, targets.channels), Runs::Segments(segments.on_host()?), targets, reduction)
}

fn reduce<T: Value>(
    rows: Rows<T>,
    runs: Runs,
    targets: Targets,
    reduction: Reduction,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    reduced(targets, Some(reduction), |values, trace| cpu::reduce(Level::new(), values, trace, rows, runs, reduction))
}

/// A reduction's result, which `fill` makes from zeros.
fn reduced<T: Value>(
    targets: Targets,
    traced: Option<Reduction>,
    fill: impl FnOnce(&mut [T], &mut [i32]) -> Result<()>,
) -> Result<Reduced<ArrayD<T>, ArrayD<i32>>> {
    let shape = targets.shape();
    let trace_shape = traced.map_or(vec![0], |reduction| reduction.trace_shape(&shape));
    let (mut values, mut trace) = (zeros(&shape)?, zeros(&trace_shape)?);
    fill(&mut values, &mut trace)?;
    Ok(Reduced { values: shaped(&shape, values)?, trace: shaped(&trace_shape, trace)? })
}

pub(super) fn scatter_reduce_backward<T: Feature, I: Index>(
    gradient: &ArrayViewD<T>,
    indices: &ArrayViewD<I>,
    trace: &ArrayViewD<i32>,
    reduction: Reduction,
) -> Result<ArrayD<T>> {
    let channels = Targets::of_gradient(gradient.shape(), trace.shape(), reduction)?.channels;
    let mut out = gather(gradient, indices)?;
    let (indices, trace) = (flat(indices)?, flat(trace)?);
    in_c_order(&mut out.view_mut(), |out| cpu::distribute_gradient(out, channels, &indices, &trace, reduction))?;
    Ok(out)
}

pub(super) fn segment_reduce_backward<T: Feature>(
    gradient: &ArrayViewD<T>,
    segments: Segments,
    count: usize,
    trace: &ArrayViewD<i32>,
    reduction: Reduction,
) -> Result<ArrayD<T>> {
    checks::row_for_each_segment(gradient.shape(), segments.check(count)?)?;
    let mut indices = filled(&[count], -1_i32)?;
    for (bounds, segment) in segments.on_host()?.windows(2).zip(0..i32::MAX) {
        indices[bounds[0] as usize..bounds[1] as usize].fill(segment);
    }
    scatter_reduce_backward(gradient, &shaped(&[count], indices)?.view(), trace, reduction)
}

pub(super) fn interpolate<T: Feature, I: Index>(
    features: &ArrayViewD<T>,
    indices: &ArrayViewD<I>,
    weights: &ArrayViewD<T::Sum>,
) -> Result<ArrayD<T>> {
    let mixing = Mixing::of_features(features.shape(), indices.shape())?;
    checks::weight_for_each_index(weights.shape(), indices.shape())?;
    let (shape, table) = (mixing.result_shape(indices.shape()), flat(indices)?);
    checks::in_range(&table, indices.shape(), mixing.targets.size)?;
    let (neighbors, mut out) = (Neighbors { features: &flat(features)?, indices: &table, mixing }, zeros(&shape)?);
    neighbors.interpolate(Level::new(), &flat(weights)?, &mut out)?;
    shaped(&shape, out)
}

pub(super) fn interpolate_feature_gradient<T: Feature, I: Index>(
    gradient: &ArrayViewD<T>,
    indices: &ArrayViewD<I>,
    weights: &ArrayViewD<T::Sum>,
    size: usize,
    options: &Options,
) -> Result<ArrayD<T>> {
    let Mixing { targets, terms } = Mixing::of_gradient(gradient.shape(), indices.shape(), size, options.batched)?;
    checks::weight_for_each_index(weights.shape(), indices.shape())?;
    let (gradient, table, weights) = (flat(gradient)?, flat(indices)?, flat(weights)?);
    checks::in_range(&table, indices.shape(), size)?;
    let groups = cpu::invert(&table, size, targets.per_item(table.len()))?;
    let rows = Rows { values: &gradient, channels: targets.channels, weights: Some((&*weights, terms as u32)) };
    Ok(reduce(rows, (&groups).into(), targets, Reduction::Sum)?.values)
}

pub(super) fn interpolate_weight_gradient<T: Feature, I: Index>(
    gradient: &ArrayViewD<T>,
    features: &ArrayViewD<T>,
    indices: &ArrayViewD<I>,
) -> Result<ArrayD<T::Sum>> {
    let mixing = Mixing::of_features(features.shape(), indices.shape())?;
    mixing.check_gradient(gradient.shape(), indices.shape())?;
    let (table, mut out) = (flat(indices)?, zeros(indices.shape())?);
    checks::in_range(&table, indices.shape(), mixing.targets.size)?;
    let neighbors = Neighbors { features: &flat(features)?, indices: &table, mixing };
    neighbors.weight_gradient(Level::new(), &flat(gradient)?, &mut out)?;
    shaped(indices.shape(), out)
}

/// Changes an array of any layout as a slice.
pub(super) fn in_c_order<T: Value>(
    array: &mut ArrayViewMutD<T>,
    change: impl FnOnce(&mut [T]) -> Result<()>,
) -> Result<()> {
    if let Some(values) = array.as_slice_mut() {
        return change(values);
    }
    let mut values = flat(array)?.into_owned();
    change(&mut values)?;
    array.iter_mut().zip(values).for_each(|(to, from)| *to = from);
    Ok(())
}
