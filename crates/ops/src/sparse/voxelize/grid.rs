//! The grid that points fall into, and the checks on its options.

use super::VoxelOptions;
use crate::base::batch::Batch;
use crate::base::error::ensure;
use crate::base::gpu::mirror;
use crate::rows::checks;
use crate::{Real, Result};

/// Bounds this close to a whole number of voxels, in voxels, are taken to be one.
const SLACK: f64 = 0.01;
const MAX_ALIGN: usize = 1 << 16;
/// So many voxels from zero, a float32 quotient starts to be wrong by a thousandth of a voxel. It is in voxelize.cu
/// too.
const FAR_CELLS: f64 = 8192.0;

/// Axes are in the points' order (x, y, z), and those from `dims` on are unused.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Grid {
    /// Points are kept in `low..high`.
    low: [f64; 3],
    high: [f64; 3],
    /// A point's cell is `cell(point, anchor, size) - first`.
    anchor: [f64; 3],
    size: [f64; 3],
    first: [f64; 3],
    cells: [u64; 3],
    dims: u64,
    /// The cells of the whole batch, and so the key of a point that is in none.
    pub skipped: u64,
}

mirror!(Grid as "Grid" in "voxelize.cu" { low, high, anchor, size, first, cells, dims, skipped });

/// The quotient is in the points' precision, as in other libraries. Without bounds, a far point's is in float64.
#[inline]
fn cell<T: Real>(value: T, anchor: f64, size: f64, has_bounds: bool) -> f64 {
    let quotient = ((value - T::of(anchor)) / T::of(size)).as_f64();
    if has_bounds || quotient.abs() < FAR_CELLS { quotient.floor() } else { (value.as_f64() / size).floor() }
}

impl Grid {
    /// `extent` gives the lowest and highest corner of the points, and is called if there are no bounds.
    pub fn new<T: Real>(
        batch: &Batch,
        options: &VoxelOptions,
        extent: impl FnOnce() -> Result<[[f64; 3]; 2]>,
    ) -> Result<Self> {
        let (dims, given) = (batch.width, &options.voxel_size);
        ensure!((1..=3).contains(&dims), "points has {dims} columns; give up to 3, and any others as features");
        checks::table_lengths(batch.rows(), 0)?;
        ensure!([1, dims].contains(&given.len()), "voxel_size is {given:?}; give one value, or {dims}");
        let is_length = |&size: &f64| T::of(size).is_normal() && size > 0.0;
        ensure!(given.iter().all(is_length), "voxel_size is {given:?}; give finite lengths above 0");
        ensure!((1..=MAX_ALIGN).contains(&options.align), "align is {}; give 1 to {MAX_ALIGN} cells", options.align);
        let size: [f64; 3] = std::array::from_fn(|axis| given[axis % given.len()]);
        let (mut low, mut high) = ([f64::NEG_INFINITY; 3], [f64::INFINITY; 3]);
        let (mut anchor, mut first, mut cells) = ([0.0; 3], [0.0; 3], [1.0; 3]);

        if let Some(bounds @ [from, to]) = &options.bounds {
            ensure!(from.len() == dims && to.len() == dims, "bounds is {bounds:?}; give two corners of {dims} values");
            for axis in 0..dims {
                (low[axis], high[axis], anchor[axis]) = (from[axis], to[axis], from[axis]);
                let length = T::of(to[axis]) - T::of(from[axis]);
                ensure!(
                    length.is_finite() && to[axis] > from[axis],
                    "bounds is {bounds:?}; give finite corners, low first"
                );
                cells[axis] = ((to[axis] - from[axis]) / size[axis] - SLACK).ceil().max(1.0);
            }
        } else {
            let ([lowest, highest], align) = (extent()?, options.align as f64);
            for axis in 0..dims {
                let cell = |corner: [f64; 3]| cell(T::of(corner[axis]), 0.0, size[axis], false);
                let block = |corner| if lowest[axis] <= highest[axis] { (cell(corner) / align).floor() } else { 0.0 };
                (first[axis], cells[axis]) = (block(lowest) * align, (block(highest) - block(lowest) + 1.0) * align);
            }
        }
        let all = cells.iter().product::<f64>() * batch.items.max(1) as f64;
        ensure!(
            cells.iter().all(|&count| count <= f64::from(i32::MAX)) && all < i64::MAX as f64,
            "voxel_size {given:?} gives a grid of {:?} cells, too many to number; use larger voxels or narrower bounds",
            &cells[..dims]
        );
        let cells = cells.map(|count| count as u64);
        let skipped = cells.iter().product::<u64>() * batch.items as u64;
        Ok(Self { low, high, anchor, size, first, cells, dims: dims as u64, skipped })
    }

    /// Keys order as (batch, z, y, x) does.
    pub fn key<T: Real>(&self, item: usize, point: &[T]) -> u64 {
        let mut key = item as u64;
        for (axis, &value) in point.iter().enumerate().rev() {
            if value < T::of(self.low[axis]) || value >= T::of(self.high[axis]) {
                return self.skipped;
            }
            let cell = cell(value, self.anchor[axis], self.size[axis], self.low[axis].is_finite()) - self.first[axis];
            key = key * self.cells[axis] + (cell as u64).min(self.cells[axis] - 1);
        }
        key
    }

    pub fn write_coords(&self, mut key: u64, coords: &mut [i32]) {
        for (coordinate, cells) in coords[1..].iter_mut().rev().zip(self.cells) {
            (*coordinate, key) = ((key % cells) as i32, key / cells);
        }
        coords[0] = key as i32;
    }

    pub fn spatial_shape(&self) -> Vec<usize> {
        self.cells[..self.dims as usize].iter().rev().map(|&cells| cells as usize).collect()
    }

    pub fn origin(&self) -> Vec<f64> {
        (0..self.dims as usize).map(|axis| self.anchor[axis] + self.first[axis] * self.size[axis]).collect()
    }
}
