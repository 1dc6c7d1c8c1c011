//! Convolution on the CPU. A thread takes a block of table rows and, for each offset, multiplies the rows that they
//! read there in one matrix product. The blocks depend only on the shapes, so every sum has a fixed order.

use std::borrow::Cow;
use std::ops::Range;

use fearless_simd::Level;
use ndarray::{ArrayD, ArrayView2, ArrayViewD, ArrayViewMut2, s};
use num_traits::Zero;

use super::panels::{Panels, widen};
use super::{Pass, depthwise};
use crate::base::batch::flat;
use crate::base::cpu;
use crate::base::error::ensure;
use crate::{Feature, Result};

/// The weight gradient is summed in about this many tasks. Each holds about `TASK_VALUES`, and all `PART_VALUES`.
const TASKS: usize = 48;
const TASK_VALUES: usize = 1 << 17;
const PART_VALUES: usize = 1 << 24;

impl Pass {
    /// Enough rows to share the reading of a matrix, and few enough to stay in the L2 cache.
    fn block_rows(&self) -> usize {
        ((1 << 16) / (self.groups * self.channels.max(self.columns)).max(1)).clamp(256, 2048)
    }

    fn nanoseconds(&self) -> usize {
        (self.targets * self.offsets).saturating_mul(2 + self.products() / 128)
    }

    /// The multiplications for one link. A narrow group takes as long as a vector of them.
    fn products(&self) -> usize {
        self.groups * self.channels * self.columns.max(4)
    }

    fn table<'a>(&self, table: &'a ArrayViewD<i32>) -> Result<Cow<'a, [i32]>> {
        ensure!(table.shape() == [self.targets, self.offsets], "the rulebook has been altered; build it again");
        flat(table)
    }

    /// The rows of a block of the table that have an offset, and what each reads there.
    fn pairs<'a>(&self, table: &[i32], offset: usize, buffer: &'a mut [[u32; 2]]) -> &'a mut [[u32; 2]] {
        let mut count = 0;
        for (row, target) in table.chunks_exact(self.offsets).zip(0..) {
            // No branch, as it could not be predicted.
            buffer[count] = [target, row[offset] as u32];
            count += usize::from((row[offset] as usize) < self.sources);
        }
        &mut buffer[..count]
    }
}

fn matrix<S>(values: &[S], rows: usize, width: usize) -> ArrayView2<'_, S> {
    ArrayView2::from_shape((rows, width), values).expect("there are enough values")
}

fn matrix_mut<S>(values: &mut [S], rows: usize, width: usize) -> ArrayViewMut2<'_, S> {
    ArrayViewMut2::from_shape((rows, width), values).expect("there are enough values")
}

/// One side of each pair, as a matrix of sums' type.
fn gather<'a, T: Feature>(
    values: &[T],
    width: usize,
    (pairs, side): (&[[u32; 2]], usize),
    buffer: &'a mut [T::Sum],
) -> ArrayView2<'a, T::Sum> {
    for (to, pair) in buffer.chunks_exact_mut(width.max(1)).zip(pairs) {
        widen(&values[pair[side] as usize * width..][..width], to);
    }
    matrix(buffer, pairs.len(), width)
}

fn add<S: crate::Real>(sums: &mut [S], terms: &[S]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term);
}

/// The columns of a group, in a matrix with `width` of them for each.
fn of_group(group: usize, width: usize) -> Range<usize> {
    group * width..(group + 1) * width
}

enum Weight<R> {
    Depthwise(Vec<R>),
    Panels(Panels<R>),
}

pub(super) fn convolve<T: Feature>(
    level: Level,
    pass: Pass,
    table: &ArrayViewD<i32>,
    features: &ArrayViewD<T>,
    weight: &ArrayViewD<T>,
    bias: Option<&ArrayViewD<T>>,
) -> Result<ArrayD<T>> {
    let (Pass { targets, offsets, .. }, (_, width)) = (pass, pass.widths());
    let (table, features, weight) = (pass.table(table)?, flat(features)?, flat(weight)?);
    let weight = match pass.is_depthwise() {
        true => Weight::Depthwise(depthwise::by_offset(pass, &weight)?),
        false => Weight::Panels(Panels::new(level, pass, &weight)?),
    };
    let start: Vec<_> = (0..width).map(|column| bias.map_or(Zero::zero(), |bias| bias[column].widen())).collect();
    let mut out = cpu::zeros(&[targets, width])?;
    let blocks = out.chunks_mut(pass.block_rows() * width.max(1)).zip(table.chunks(pass.block_rows() * offsets));
    cpu::for_each(blocks, pass.nanoseconds(), |(out, table)| {
        let mut sums = start.repeat(table.len() / offsets);
        match &weight {
            Weight::Depthwise(weight) => depthwise::add_products(pass, table, &features, weight, &mut sums),
            Weight::Panels(weight) => add_products(pass, table, &features, weight, &mut sums),
        }?;
        out.iter_mut().zip(sums).for_each(|(to, sum)| *to = T::narrow(sum));
        Ok(())
    })?;
    cpu::shaped(&[targets, width], out)
}

/// Adds to the `sums` of a block of the table's rows what those read.
fn add_products<T: Feature>(
    pass: Pass,
    table: &[i32],
    features: &[T],
    weight: &Panels<T::Sum>,
    sums: &mut [T::Sum],
) -> Result<()> {
    let (offsets, (in_width, _)) = (pass.offsets, pass.widths());
    let (rows, mut progress) = (table.len() / offsets, cpu::Progress::default());
    let is_widened = size_of::<T>() < size_of::<T::Sum>();
    let (mut widened, mut buffer) = (cpu::zeros(&[if is_widened { rows } else { 0 }, in_width])?, vec![[0; 2]; rows]);
    for offset in 0..offsets {
        let pairs = pass.pairs(table, offset, &mut buffer);
        if pairs.is_empty() {
            continue;
        }
        progress.advance(pairs.len() * pass.products() / 32)?;
        if is_widened {
            gather(features, in_width, (pairs, 1), &mut widened);
            pairs.iter_mut().zip(0..).for_each(|(pair, row)| pair[1] = row);
        }
        weight.add_products(offset, if is_widened { &widened } else { bytemuck::cast_slice(features) }, pairs, sums);
    }
    Ok(())
}

/// The values of `[groups, columns, offsets, channels]`.
pub(super) fn weight_gradient<T: Feature>(
    pass: Pass,
    table: &ArrayViewD<i32>,
    features: &ArrayViewD<T>,
    gradient: &ArrayViewD<T>,
) -> Result<Vec<T>> {
    let (Pass { targets, offsets, channels, .. }, (_, width)) = (pass, pass.widths());
    let (table, features, gradient) = (pass.table(table)?, flat(features)?, flat(gradient)?);
    let mut out = cpu::zeros(&[width, offsets, channels])?;
    if out.is_empty() || targets == 0 {
        return Ok(out);
    }
    // A task takes some rows and some offsets: so few that their sums stay in the cache, and need not be held in parts.
    let span = if pass.is_depthwise() { offsets } else { (TASK_VALUES / (width * channels)).clamp(1, offsets) };
    let (spans, block) = (offsets.div_ceil(span), pass.block_rows().min(targets));
    let parts = TASKS.div_ceil(spans).min(PART_VALUES / out.len()).max(1);
    let part = targets.div_ceil(parts).next_multiple_of(block);
    let tasks = table.chunks(part * offsets).zip(gradient.chunks(part * width));
    let tasks = tasks.flat_map(|rows| (0..offsets).step_by(span).map(move |at| (rows, at..offsets.min(at + span))));
    let sums = cpu::map(tasks, pass.nanoseconds(), |((table, gradient), taken)| match pass.is_depthwise() {
        true => depthwise::weight_sums(pass, table, &features, gradient),
        false => weight_sums(pass, taken, table, &features, gradient),
    })?;
    let (line, work) = (offsets * channels, out.len() * sums.len() / spans);
    let lines_a_task = (TASK_VALUES / 16).div_ceil(line);
    cpu::for_each(out.chunks_mut(lines_a_task * line).zip((0..).step_by(lines_a_task)), work, |(lines, first)| {
        let mut total = cpu::zeros(&[span * channels])?;
        for (line, column) in lines.chunks_exact_mut(line).zip(first..) {
            for (at, out) in line.chunks_mut(span * channels).enumerate() {
                total.fill(Zero::zero());
                let parts = sums[at..].iter().step_by(spans);
                parts.for_each(|part| add(&mut total, &part[column * out.len()..][..out.len()]));
                out.iter_mut().zip(&total).for_each(|(to, &sum)| *to = T::narrow(sum));
            }
        }
        Ok(())
    })?;
    Ok(out)
}

/// The weight's gradient at some offsets, from some rows of the table and of the gradient.
fn weight_sums<T: Feature>(
    pass: Pass,
    taken: Range<usize>,
    table: &[i32],
    features: &[T],
    gradient: &[T],
) -> Result<Vec<T::Sum>> {
    let (Pass { offsets, groups, channels, columns, .. }, (in_width, width)) = (pass, pass.widths());
    let (block, mut progress) = (pass.block_rows().min(pass.targets), cpu::Progress::default());
    let (mut sums, mut buffer) = (cpu::zeros(&[width, taken.len(), channels])?, vec![[0; 2]; block]);
    let (mut inputs, mut outputs) = (cpu::zeros(&[block, in_width])?, cpu::zeros(&[block, width])?);
    for (table, gradient) in table.chunks(block * offsets).zip(gradient.chunks(block * width)) {
        let mut all = matrix_mut(&mut sums, width, taken.len() * channels);
        for (offset, mut sums) in taken.clone().zip(all.axis_chunks_iter_mut(ndarray::Axis(1), channels)) {
            let pairs = pass.pairs(table, offset, &mut buffer);
            progress.advance(block + pairs.len() * pass.products() / 32)?;
            let outputs = gather(gradient, width, (pairs, 0), &mut outputs);
            let inputs = gather(features, in_width, (pairs, 1), &mut inputs);
            for group in 0..groups {
                let outputs = outputs.slice(s![.., of_group(group, columns)]);
                let inputs = inputs.slice(s![.., of_group(group, channels)]);
                cpu::add_product(outputs.t(), inputs, sums.slice_mut(s![of_group(group, columns), ..]));
            }
        }
    }
    Ok(sums)
}
