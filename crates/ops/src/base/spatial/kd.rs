//! Splits a cloud into equal buckets of nearby points.
//!
//! The splits only decide the order, so they work on `f32` copies of the coordinates whatever the cloud's type. The
//! boxes come from the true coordinates.

use fearless_simd::Level;
use fearless_simd::prelude::*;
use ndarray::{ArrayView2, s};

use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::{Real, Result};

/// Roughly what splitting costs for each point, in nanoseconds.
const POINT_COST: usize = 12;
/// Rows that a thread copies at a time. They stay in its cache from one axis to the next.
const RUN: usize = 4096;

/// An axis-aligned box.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bounds<T> {
    pub low: [T; 3],
    pub high: [T; 3],
}

/// A cloud in kd order. Bucket `b` is positions `b * size..(b + 1) * size`, and every aligned run of
/// a power of two of buckets is one kd cell.
pub(crate) struct Buckets<T> {
    /// The original row of each position.
    pub order: Vec<u32>,
    /// The coordinates, padded to a whole bucket with copies of the last point. Missing axes are zero.
    pub axes: [Vec<T>; 3],
    /// Each bucket's tight box.
    pub bounds: Vec<Bounds<T>>,
}

/// Orders finite points by their first three axes.
pub(crate) fn kd_buckets<T: Real>(level: Level, points: ArrayView2<T>, size: usize) -> Result<Buckets<T>> {
    let count = points.nrows();
    let [mut x, mut y, mut z] = centred_columns(points)?;
    let mut order = cpu::collect(0..count as u32)?;
    let columns = [&mut x[..], &mut y[..], &mut z[..], bytemuck::cast_slice_mut(&mut order)];
    split(level, Cell { columns, spare: &mut cpu::zeros(&[count])?, sides: &mut cpu::zeros(&[count])? }, size)?;
    drop((x, y, z));

    let (buckets, run) = (count.div_ceil(size), RUN.next_multiple_of(size));
    let mut axes = three_columns(buckets * size)?;
    let mut bounds = vec![Bounds { low: [T::zero(); 3], high: [T::zero(); 3] }; buckets];
    let tasks = runs(&mut axes, run).zip(order.chunks(run)).zip(bounds.chunks_mut(run / size));
    cpu::for_each(tasks, 4 * count, |((axes, order), bounds)| {
        for (axis, (values, column)) in axes.into_iter().zip(points.columns()).enumerate() {
            let (used, padding) = values.split_at_mut(order.len());
            used.iter_mut().zip(order).for_each(|(value, &row)| *value = column[row as usize]);
            padding.fill(used[order.len() - 1]);
            dispatch!(level, simd => measure(simd, values, size, axis, bounds));
        }
        Ok(())
    })?;
    Ok(Buckets { order, axes, bounds })
}

fn three_columns<T: Real>(length: usize) -> Result<[Vec<T>; 3]> {
    Ok([cpu::zeros(&[length])?, cpu::zeros(&[length])?, cpu::zeros(&[length])?])
}

fn runs<T>([x, y, z]: &mut [Vec<T>; 3], run: usize) -> impl Iterator<Item = [&mut [T]; 3]> {
    x.chunks_mut(run).zip(y.chunks_mut(run)).zip(z.chunks_mut(run)).map(|((x, y), z)| [x, y, z])
}

/// The axes as `f32`, measured from a typical point so that map coordinates keep their detail.
fn centred_columns<T: Real>(points: ArrayView2<T>) -> Result<[Vec<f32>; 3]> {
    let count = points.nrows();
    let mut columns = three_columns(count)?;
    cpu::for_each(runs(&mut columns, RUN).enumerate(), 2 * count, |(run, columns)| {
        for (values, column) in columns.into_iter().zip(points.columns()) {
            let [a, b, c] = [1, 2, 3].map(|quarter| column[count * quarter / 4]);
            let (origin, exact) =
                (a.min(b).max(a.max(b).min(c)), column.slice(s![RUN * run..RUN * run + values.len()]));
            ndarray::Zip::from(values).and(exact).for_each(|value, &exact| *value = (exact - origin).as_f64() as f32);
        }
        Ok(())
    })?;
    Ok(columns)
}

/// Fills one axis of each bucket's box.
#[inline(always)]
fn measure<S: Simd, T: Real>(simd: S, values: &[T], size: usize, axis: usize, bounds: &mut [Bounds<T>]) {
    for (bounds, bucket) in bounds.iter_mut().zip(values.chunks_exact(size)) {
        (bounds.low[axis], bounds.high[axis]) = range(simd, bucket);
    }
}

#[inline(always)]
fn range<S: Simd, T: Real>(simd: S, values: &[T]) -> (T, T) {
    let vectors = values.chunks_exact(T::Native::<S>::LEN);
    let rest = vectors.remainder();
    let mut low = T::Native::<S>::splat(simd, values[0]);
    let mut high = low;
    for vector in vectors {
        let vector = T::Native::<S>::from_slice(simd, vector);
        (low, high) = (low.min(vector), high.max(vector));
    }
    rest.iter().fold((low.reduce_min(), high.reduce_max()), |(low, high), &value| (low.min(value), high.max(value)))
}

/// A run of points: x, y, z and the bits of their rows, with scratch of the same length.
struct Cell<'a> {
    columns: [&'a mut [f32]; 4],
    spare: &'a mut [f32],
    sides: &'a mut [u16],
}

impl Cell<'_> {
    fn split_at(self, at: usize) -> [Self; 2] {
        let [x, y, z, rows] = self.columns.map(|column| column.split_at_mut(at));
        let (spare, sides) = (self.spare.split_at_mut(at), self.sides.split_at_mut(at));
        [
            Cell { columns: [x.0, y.0, z.0, rows.0], spare: spare.0, sides: sides.0 },
            Cell { columns: [x.1, y.1, z.1, rows.1], spare: spare.1, sides: sides.1 },
        ]
    }
}

fn split(level: Level, mut cell: Cell, size: usize) -> Result<()> {
    let count = cell.spare.len();
    if count <= size {
        return Ok(());
    }
    let lower = count.div_ceil(size).next_power_of_two() / 2 * size;
    dispatch!(level, simd => partition(simd, &mut cell, lower));
    cpu::for_each(cell.split_at(lower), count * POINT_COST, |half| split(level, half, size))
}

/// Moves the `lower` points that come first on the longest axis to the front. Both sides keep their order.
#[inline(always)]
fn partition<S: Simd>(simd: S, cell: &mut Cell, lower: usize) {
    let lanes = S::f32s::LEN;
    let (mut longest, mut extent) = (0, 0.0);
    for axis in 0..3 {
        let (low, high) = range(simd, cell.columns[axis]);
        if high - low > extent {
            (longest, extent) = (axis, high - low);
        }
    }
    let keys = &*cell.columns[longest];
    cell.spare.copy_from_slice(keys);
    let (pivot, mut ties) = select(simd, cell.spare, lower);

    let (vectors, whole) = (keys.len() / lanes, keys.len() / lanes * lanes);
    for (side, keys) in cell.sides.iter_mut().zip(keys.chunks_exact(lanes)) {
        let keys = S::f32s::from_slice(simd, keys);
        *side = keys.simd_lt(pivot).to_bitmask() as u16;
        let mut equal = if ties > 0 { keys.simd_eq(pivot).to_bitmask() as u16 } else { 0 };
        while equal != 0 && ties > 0 {
            *side |= 1 << equal.trailing_zeros();
            (equal, ties) = (equal & (equal - 1), ties - 1);
        }
    }
    for (side, &key) in cell.sides[vectors..].iter_mut().zip(&keys[whole..]) {
        let tied = key == pivot && ties > 0;
        (*side, ties) = (u16::from(key < pivot || tied), ties - usize::from(tied));
    }

    for column in &mut cell.columns {
        let (mut front, mut back) = (0, 0);
        for (at, &side) in (0..whole).step_by(lanes).zip(&*cell.sides) {
            let values = S::f32s::from_slice(simd, &column[at..at + lanes]);
            values.compress(SimdMask::from_bitmask(simd, side.into())).store_slice(&mut column[front..front + lanes]);
            values
                .compress(SimdMask::from_bitmask(simd, (!side).into()))
                .store_slice(&mut cell.spare[back..back + lanes]);
            front += side.count_ones() as usize;
            back = at + lanes - front;
        }
        for (at, &side) in (whole..column.len()).zip(&cell.sides[vectors..]) {
            (column[front], cell.spare[back]) = (column[at], column[at]);
            front += usize::from(side);
            back = at + 1 - front;
        }
        column[front..].copy_from_slice(&cell.spare[..back]);
    }
}

/// The value of this rank among `values`, and how many of the lower ranks hold the same value.
#[inline(always)]
fn select<S: Simd>(simd: S, mut values: &mut [f32], mut rank: usize) -> (f32, usize) {
    let lanes = S::f32s::LEN;
    // Quickselect that keeps one side only. The rounds are limited, so bad pivots cannot make it quadratic.
    for _ in 0..24 {
        let count = values.len();
        if count <= 2 * lanes {
            break;
        }
        let [a, b, c] = [1, 3, 5].map(|sixth| values[count * sixth / 6]);
        let pivot = a.min(b).max(a.max(b).min(c));
        let (below, not_above) = count_around(simd, values, pivot);
        if (below..not_above).contains(&rank) {
            return (pivot, rank - below);
        }
        let (keep_low, mut kept) = (rank < below, 0);
        for at in (0..count / lanes).map(|vector| vector * lanes) {
            let vector = S::f32s::from_slice(simd, &values[at..at + lanes]);
            let keep = if keep_low { vector.simd_lt(pivot) } else { vector.simd_gt(pivot) };
            vector.compress(keep).store_slice(&mut values[kept..kept + lanes]);
            kept += keep.to_bitmask().count_ones() as usize;
        }
        for at in count / lanes * lanes..count {
            let value = values[at];
            values[kept] = value;
            kept += usize::from(if keep_low { value < pivot } else { value > pivot });
        }
        rank -= if keep_low { 0 } else { not_above };
        values = &mut values[..kept];
    }
    let (lower, &mut pivot, _) = values.select_nth_unstable_by(rank, f32::total_cmp);
    (pivot, lower.iter().filter(|&&value| value == pivot).count())
}

/// How many values are below the pivot, and how many are not above it.
#[inline(always)]
fn count_around<S: Simd>(simd: S, values: &[f32], pivot: f32) -> (usize, usize) {
    let vectors = values.chunks_exact(S::f32s::LEN);
    let (mut below, mut not_above) = (0, 0);
    for &value in vectors.remainder() {
        below += usize::from(value < pivot);
        not_above += usize::from(value <= pivot);
    }
    for vector in vectors {
        let vector = S::f32s::from_slice(simd, vector);
        below += vector.simd_lt(pivot).to_bitmask().count_ones() as usize;
        not_above += vector.simd_le(pivot).to_bitmask().count_ones() as usize;
    }
    (below, not_above)
}
