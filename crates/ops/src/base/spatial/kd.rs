//! Splits a cloud into equal buckets of nearby points.
//!
//! The splits only decide the order, so they work on `f32` copies of the coordinates whatever the cloud's type. The
//! boxes come from the true coordinates.

use fearless_simd::Level;
use fearless_simd::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayViewMut1, ArrayViewMut2, Axis, s};

use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::{Real, Result};

/// Roughly what splitting costs for each point, in nanoseconds.
const POINT_COST: usize = 12;
/// Rows that a thread copies at a time. They stay in its cache from one axis to the next.
const RUN: usize = 4096;
/// Above this many points, threads share the columns of one cell.
const SHARED_CELL: usize = 1 << 16;
const SHAPED: &str = "the values were made for this shape";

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

/// The rows of finite points in the order of [`Buckets`], split along all their axes. They rise within a
/// bucket.
pub(crate) fn kd_order<T: Real>(level: Level, points: ArrayView2<T>, size: usize) -> Result<Vec<u32>> {
    let (count, width) = points.dim();
    let mut columns = Array2::from_shape_vec((width + 1, count), cpu::zeros(&[width + 1, count])?).expect(SHAPED);
    fill_columns(points, columns.view_mut())?;
    let spare_rows = if count > SHARED_CELL { width + 1 } else { 1 };
    let mut spare = Array2::from_shape_vec((spare_rows, count), cpu::zeros(&[spare_rows, count])?).expect(SHAPED);
    split(
        level,
        Cell { columns: columns.view_mut(), spare: spare.view_mut(), sides: &mut cpu::zeros(&[count])? },
        size,
    )?;
    drop(spare);
    let mut order = cpu::reserve(&[count])?;
    order.extend_from_slice(bytemuck::cast_slice(contiguous(columns.row_mut(width))));
    Ok(order)
}

/// Orders finite points by their first three axes.
pub(crate) fn kd_buckets<T: Real>(level: Level, points: ArrayView2<T>, size: usize) -> Result<Buckets<T>> {
    let count = points.nrows();
    let order = kd_order(level, points.slice(s![.., ..points.ncols().min(3)]), size)?;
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

/// Writes the axes as `f32`, measured from a typical point so that map coordinates keep their detail, and then the
/// rows.
fn fill_columns<T: Real>(points: ArrayView2<T>, mut columns: ArrayViewMut2<f32>) -> Result<()> {
    let count = points.nrows();
    cpu::for_each(columns.axis_chunks_iter_mut(Axis(1), RUN).enumerate(), 2 * count, |(run, mut columns)| {
        let rows = RUN * run..RUN * run + columns.ncols();
        for (values, column) in columns.rows_mut().into_iter().zip(points.columns()) {
            let [a, b, c] = [1, 2, 3].map(|quarter| column[count * quarter / 4]);
            let (origin, exact) = (a.min(b).max(a.max(b).min(c)), column.slice(s![rows.clone()]));
            ndarray::Zip::from(values).and(exact).for_each(|value, &exact| *value = (exact - origin).as_f64() as f32);
        }
        let numbers = contiguous(columns.row_mut(points.ncols()));
        numbers.iter_mut().zip(rows).for_each(|(bits, row)| *bits = f32::from_bits(row as u32));
        Ok(())
    })
}

#[inline(always)]
fn contiguous<'a>(column: ArrayViewMut1<'a, f32>) -> &'a mut [f32] {
    column.into_slice().expect("a column is contiguous")
}

/// Fills one axis of each bucket's box.
#[inline(always)]
fn measure<S: Simd, T: Real>(simd: S, values: &[T], size: usize, axis: usize, bounds: &mut [Bounds<T>]) {
    for (bounds, bucket) in bounds.iter_mut().zip(values.chunks_exact(size)) {
        (bounds.low[axis], bounds.high[axis]) = range(simd, bucket);
    }
}

/// The lowest and the highest value.
#[inline(always)]
pub(crate) fn range<S: Simd, T: Real>(simd: S, values: &[T]) -> (T, T) {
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

/// A run of points, with scratch of the same length. The arrays hold a column of the points in each of their rows: the
/// axes, and then the bits of the points' row numbers.
struct Cell<'a> {
    columns: ArrayViewMut2<'a, f32>,
    /// One for each column if threads share the cell.
    spare: ArrayViewMut2<'a, f32>,
    sides: &'a mut [u16],
}

impl Cell<'_> {
    fn split_at(self, at: usize) -> [Self; 2] {
        let (columns, spare) = (self.columns.split_at(Axis(1), at), self.spare.split_at(Axis(1), at));
        let sides = self.sides.split_at_mut(at);
        [
            Cell { columns: columns.0, spare: spare.0, sides: sides.0 },
            Cell { columns: columns.1, spare: spare.1, sides: sides.1 },
        ]
    }
}

/// Moves the points that come first on the longest axis to the front, and goes on with both sides. They keep their
/// order.
fn split(level: Level, mut cell: Cell, size: usize) -> Result<()> {
    let (count, width) = (cell.sides.len(), cell.columns.nrows() - 1);
    if count <= size {
        return Ok(());
    }
    let lower = count.div_ceil(size).next_power_of_two() / 2 * size;
    let Cell { columns, spare, sides } = &mut cell;
    let axes = columns.outer_iter_mut().map(contiguous).take(width).enumerate();
    if count > SHARED_CELL {
        let extents =
            cpu::map(axes, usize::MAX, |(axis, values)| Ok((axis, dispatch!(level, simd => extent(simd, values)))))?;
        let longest = extents.into_iter().fold((0, 0.0), longer);
        let (keys, scratch) = (contiguous(columns.row_mut(longest.0)), contiguous(spare.row_mut(0)));
        dispatch!(level, simd => choose_sides(simd, keys, scratch, lower, sides));
        cpu::for_each(columns.outer_iter_mut().zip(spare.outer_iter_mut()), usize::MAX, |(column, spare)| {
            dispatch!(level, simd => partition(simd, contiguous(column), contiguous(spare), sides));
            Ok(())
        })?;
    } else {
        let (mut longest, spare) = ((0, 0.0), contiguous(spare.row_mut(0)));
        dispatch!(level, simd => for (axis, values) in axes {
            longest = longer(longest, (axis, extent(simd, values)));
        });
        dispatch!(level, simd => {
            choose_sides(simd, contiguous(columns.row_mut(longest.0)), spare, lower, sides);
            for column in columns.outer_iter_mut() {
                partition(simd, contiguous(column), spare, sides);
            }
        });
    }
    cpu::for_each(cell.split_at(lower), count * POINT_COST, |half| split(level, half, size))
}

#[inline(always)]
fn extent<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let (low, high) = range(simd, values);
    high - low
}

/// Of two axes with their extents, the longer one, or else the first.
#[inline(always)]
fn longer(first: (usize, f32), second: (usize, f32)) -> (usize, f32) {
    if second.1 > first.1 { second } else { first }
}

/// Marks the `lower` lowest keys: a mask for each whole vector, and then a flag for each further key.
#[inline(always)]
fn choose_sides<S: Simd>(simd: S, keys: &[f32], spare: &mut [f32], lower: usize, sides: &mut [u16]) {
    let lanes = S::f32s::LEN;
    spare.copy_from_slice(keys);
    let (pivot, mut ties) = select(simd, spare, lower);

    let (vectors, whole) = (keys.len() / lanes, keys.len() / lanes * lanes);
    for (side, keys) in sides.iter_mut().zip(keys.chunks_exact(lanes)) {
        let keys = S::f32s::from_slice(simd, keys);
        *side = keys.simd_lt(pivot).to_bitmask() as u16;
        let mut equal = if ties > 0 { keys.simd_eq(pivot).to_bitmask() as u16 } else { 0 };
        while equal != 0 && ties > 0 {
            *side |= 1 << equal.trailing_zeros();
            (equal, ties) = (equal & (equal - 1), ties - 1);
        }
    }
    for (side, &key) in sides[vectors..].iter_mut().zip(&keys[whole..]) {
        let tied = key == pivot && ties > 0;
        (*side, ties) = (u16::from(key < pivot || tied), ties - usize::from(tied));
    }
}

/// Moves the marked values to the front.
#[inline(always)]
fn partition<S: Simd>(simd: S, column: &mut [f32], spare: &mut [f32], sides: &[u16]) {
    let lanes = S::f32s::LEN;
    let (vectors, whole) = (column.len() / lanes, column.len() / lanes * lanes);
    let (mut front, mut back) = (0, 0);
    for (at, &side) in (0..whole).step_by(lanes).zip(sides) {
        let values = S::f32s::from_slice(simd, &column[at..at + lanes]);
        values.compress(SimdMask::from_bitmask(simd, side.into())).store_slice(&mut column[front..front + lanes]);
        values.compress(SimdMask::from_bitmask(simd, (!side).into())).store_slice(&mut spare[back..back + lanes]);
        front += side.count_ones() as usize;
        back = at + lanes - front;
    }
    for (at, &side) in (whole..column.len()).zip(&sides[vectors..]) {
        (column[front], spare[back]) = (column[at], column[at]);
        front += usize::from(side);
        back = at + 1 - front;
    }
    column[front..].copy_from_slice(&spare[..back]);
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
