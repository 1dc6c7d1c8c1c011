//! A weight as the CPU multiplies it. A GEMM call would pack an offset's matrix again for each block of rows, so it is
//! cut into panels once, and the products go straight from registers into the rows that they belong to.

use std::array::from_fn;
use std::ops::Range;

use fearless_simd::{Level, Simd, SimdBase, SimdFloat};
use half::f16;
use half::slice::HalfFloatSliceExt;
use polykern_gpu::Kind;

use super::Pass;
use crate::base::cpu::{self, CACHE_LINE, dispatch};
use crate::rows::cpu::lanes::prefetch;
use crate::{Feature, Real, Result};

/// The rows that are multiplied at once.
const ROWS: usize = 6;

/// `[offsets, groups, panels, channels, width]` in the table's order of offsets, with the columns padded by zeros.
pub(super) struct Panels<R> {
    level: Level,
    pass: Pass,
    width: usize,
    values: Vec<R>,
    /// The first value, which starts a cache line.
    start: usize,
}

impl<R: Real> Panels<R> {
    pub fn new<T: Feature<Sum = R>>(level: Level, pass: Pass, weight: &[T]) -> Result<Self> {
        let Pass { offsets, groups, channels, columns, .. } = pass;
        let lanes = dispatch!(level, simd => lanes::<R, _>(simd));
        // The sums of the widest panel take three quarters of the registers, which are 32 with the longest vectors.
        let most = if lanes * size_of::<R>() == 64 { 4 } else { 2 };
        // A panel of more vectors loads fewer inputs for each product.
        let cost = |vectors: &usize| columns.div_ceil(vectors * lanes) * (3 * vectors + 2);
        let width = lanes * (1..=most).min_by_key(cost).expect("there are widths");
        let length = groups * columns.next_multiple_of(width) * channels;
        let mut values: Vec<R> = cpu::zeros(&[offsets * length + CACHE_LINE])?;
        let start = values.as_ptr().align_offset(CACHE_LINE);
        let (outer, inner) = if pass.transposed { (channels, columns) } else { (columns, channels) };
        let tasks = values[start..][..offsets * length].chunks_mut(length.max(1)).enumerate();
        cpu::for_each(tasks, weight.len(), |(at, matrices)| {
            let offset = if pass.mirrored { offsets - 1 - at } else { at };
            for (number, panel) in matrices.chunks_exact_mut(channels * width).enumerate() {
                let (group, first) = (number / columns.div_ceil(width), number % columns.div_ceil(width) * width);
                let line = |place: usize| &weight[((group * outer + place) * offsets + offset) * inner..][..inner];
                if pass.transposed {
                    let rows = panel.chunks_exact_mut(width).enumerate();
                    rows.for_each(|(channel, to)| widen(&line(channel)[first..columns.min(first + width)], to));
                } else {
                    transpose(line, first..columns.min(first + width), panel, width);
                }
            }
            Ok(())
        })?;
        Ok(Self { level, pass, width, values, start })
    }

    /// For each pair of a row of `sums` and one of `inputs`, adds to the first the second times an offset's matrices.
    pub fn add_products(&self, offset: usize, inputs: &[R], pairs: &[[u32; 2]], sums: &mut [R]) {
        dispatch!(self.level, simd => match self.width / lanes::<R, _>(simd) {
            1 => self.add_by::<_, 1>(simd, offset, inputs, pairs, sums),
            2 => self.add_by::<_, 2>(simd, offset, inputs, pairs, sums),
            _ if lanes::<R, _>(simd) * size_of::<R>() < 64 => unreachable!("only the longest vectors get wider panels"),
            3 => self.add_by::<_, 3>(simd, offset, inputs, pairs, sums),
            _ => self.add_by::<_, 4>(simd, offset, inputs, pairs, sums),
        });
    }

    #[inline(always)]
    fn add_by<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        offset: usize,
        inputs: &[R],
        pairs: &[[u32; 2]],
        sums: &mut [R],
    ) {
        let (Pass { groups, channels, columns, .. }, (in_width, out_width)) = (self.pass, self.pass.widths());
        let (lanes, across) = (lanes::<R, S>(simd), columns.div_ceil(self.width));
        let (width, length) = (VECTORS * lanes, channels * VECTORS * lanes);
        for number in 0..groups * across {
            let (group, first) = (number / across, number % across * width);
            let panel = &self.values[self.start + (offset * groups * across + number) * length..][..length];
            for (turn, some) in pairs.chunks(ROWS).enumerate() {
                if number == 0 {
                    let coming = pairs.iter().skip((turn + 2) * ROWS).take(ROWS);
                    coming.for_each(|pair| prefetch(inputs, pair[1] as usize, in_width));
                }
                // Past the last row, that row is multiplied again.
                let row = |at: usize| some[at.min(some.len() - 1)][1] as usize * in_width + group * channels;
                let rows = from_fn(|at| &inputs[row(at)..][..channels]);
                let next = panel.as_ptr().wrapping_add(length + turn % VECTORS * channels * lanes);
                let products = multiply::<R, S, VECTORS>(simd, rows, panel, next);
                for (pair, product) in some.iter().zip(&products) {
                    let sums = &mut sums[pair[0] as usize * out_width + group * columns..][first..columns];
                    for (sums, vector) in sums.chunks_mut(lanes).zip(product) {
                        if sums.len() == lanes {
                            (R::Native::from_slice(simd, sums) + *vector).store_slice(sums);
                        } else {
                            sums.iter_mut().zip(vector.as_slice()).for_each(|(sum, &term)| *sum += term);
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn lanes<R: Real, S: Simd>(_: S) -> usize {
    R::Native::<S>::LEN
}

/// The products of some rows and a panel. Meanwhile a part of the `next` panel is brought into the cache.
#[inline(always)]
fn multiply<R: Real, S: Simd, const VECTORS: usize>(
    simd: S,
    rows: [&[R]; ROWS],
    panel: &[R],
    next: *const R,
) -> [[R::Native<S>; VECTORS]; ROWS] {
    let (lanes, channels) = (lanes::<R, S>(simd), rows[0].len());
    let mut sums = [[R::Native::splat(simd, R::zero()); VECTORS]; ROWS];
    let rows = rows.map(|row| &row[..channels]);
    for (channel, line) in (0..channels).zip(panel.chunks_exact(VECTORS * lanes)) {
        cpu::prefetch_far(next.wrapping_add(channel * lanes));
        let weights: [_; VECTORS] = from_fn(|at| R::Native::from_slice(simd, &line[at * lanes..][..lanes]));
        for row in 0..ROWS {
            let value = R::Native::splat(simd, rows[row][channel]);
            for at in 0..VECTORS {
                sums[row][at] = weights[at].mul_add(value, sums[row][at]);
            }
        }
    }
    sums
}

/// Writes some lines as the columns of a matrix with rows of `width`.
fn transpose<'a, T: Feature>(
    line: impl Fn(usize) -> &'a [T],
    numbers: Range<usize>,
    matrix: &mut [T::Sum],
    width: usize,
) {
    /// So many lines are read together, which share the sets of the first cache if their length is a power of two.
    const LINES: usize = 8;
    for first in (0..numbers.len()).step_by(LINES) {
        let lines: [_; LINES] = from_fn(|place| line((numbers.start + first + place).min(numbers.end - 1)));
        for (channel, row) in matrix.chunks_exact_mut(width).enumerate() {
            row[first..numbers.len()].iter_mut().zip(&lines).for_each(|(to, line)| *to = line[channel].widen());
        }
    }
}

/// Converts a row into the start of another.
#[inline]
pub(super) fn widen<T: Feature>(row: &[T], to: &mut [T::Sum]) {
    if T::KIND == Kind::F16 {
        // One value at a time, each would test for the conversion instruction.
        let (row, to) = (bytemuck::cast_slice::<T, f16>(row), bytemuck::cast_slice_mut(&mut to[..row.len()]));
        row.convert_to_f32_slice(to);
    } else {
        to.iter_mut().zip(row).for_each(|(to, value)| *to = value.widen());
    }
}
