//! Hard voxelization, as detectors do it: the first voxels that a cloud reaches, and the first points of each.
//!
//! Trained models depend on which points those are, and on the rounding of the cells, so the drop-ins need this beside
//! [`voxelize`](super::voxelize()).

pub(super) mod cuda;
#[cfg(test)]
mod tests;

use ndarray::{ArrayD, ArrayRef, ArrayViewD, Dimension};

use crate::base::batch::{dynamic, flat};
use crate::base::compiled::compiled;
use crate::base::cpu::{Progress, filled, reserve, shaped, zeros};
use crate::base::error::ensure;
use crate::base::gpu::mirror;
use crate::rows::checks;
use crate::{Real, Result};

const MAX_AXES: usize = 4;
/// Roughly what a pass costs for each point, in nanoseconds.
const POINT_COST: usize = 15;

/// The options of [`hard_voxelize`]. Lists follow the points' axes: (x, y, z).
#[derive(Clone, Copy, Debug)]
pub struct HardVoxelOptions<'a> {
    /// A length for each axis.
    pub voxel_size: &'a [f64],
    /// The lowest corner and then the highest. The grid has the nearest whole number of voxels between them.
    pub bounds: &'a [f64],
    /// The most voxels.
    pub max_voxels: usize,
    /// The most points in a voxel.
    pub max_points: usize,
}

/// Voxels in the order of their first points.
#[derive(Clone, Debug, PartialEq)]
pub struct HardVoxels<Table = ArrayD<i32>, Indices = ArrayD<i64>> {
    /// `[V, max_points]`: the rows of each voxel's first points, and then −1.
    pub members: Table,
    /// `[V, D]` as (z, y, x).
    pub coords: Table,
    /// `[V]`: the number of members.
    pub counts: Table,
    /// Each point's voxel, or −1.
    pub indices: Indices,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Cells {
    low: [f64; MAX_AXES],
    size: [f64; MAX_AXES],
    lengths: [u64; MAX_AXES],
    axes: u64,
    /// The values of a point, of which the first `axes` are its position.
    columns: u64,
    /// The number of cells, and so the key of a point that is in none.
    skipped: u64,
}

mirror!(Cells as "Cells" in "hard_voxels.cu" { low, size, lengths, axes, columns, skipped });

impl Cells {
    fn new<T: Real>(points: &[usize], options: &HardVoxelOptions) -> Result<Self> {
        let (HardVoxelOptions { voxel_size, bounds, .. }, [rows, columns]) =
            (*options, checks::matrix("points", points)?);
        let axes = voxel_size.len();
        checks::table_lengths(rows, 0)?;
        ensure!((1..=MAX_AXES).contains(&axes), "voxel_size is {voxel_size:?}; give 1 to {MAX_AXES} lengths");
        ensure!(bounds.len() == 2 * axes, "bounds is {bounds:?}; give two corners of {axes} values");
        ensure!(columns >= axes, "points has {columns} columns; give at least {axes}, the position first");
        let most = i32::MAX as usize;
        ensure!(options.max_points <= most, "max_points is {}; give at most {most}", options.max_points);
        let (low, size, lengths) = ([0.0; MAX_AXES], [1.0; MAX_AXES], [1; MAX_AXES]);
        let mut cells = Self { low, size, lengths, axes: axes as u64, columns: columns as u64, skipped: 1 };
        for (axis, &size) in voxel_size.iter().enumerate() {
            let length = ((T::of(bounds[axes + axis]) - T::of(bounds[axis])) / T::of(size)).as_f64().round();
            cells.skipped = cells.skipped.saturating_mul(length as u64);
            ensure!(
                size > 0.0 && (1.0..=most as f64).contains(&length) && cells.skipped < 1 << 63,
                "voxel_size {voxel_size:?} and bounds {bounds:?} give {length} cells along axis {axis}; \
                 give positive sizes and the lowest corner first, for 1 to 2^63 cells in all"
            );
            (cells.low[axis], cells.size[axis], cells.lengths[axis]) = (bounds[axis], size, length as u64);
        }
        Ok(cells)
    }

    #[inline]
    fn key<T: Real>(&self, point: &[T]) -> u64 {
        let mut key = 0;
        for axis in (0..self.axes as usize).rev() {
            let cell = ((point[axis] - T::of(self.low[axis])) / T::of(self.size[axis])).as_f64();
            if !(0.0..self.lengths[axis] as f64).contains(&cell) {
                return self.skipped;
            }
            key = key * self.lengths[axis] + u64::from(cell as u32);
        }
        key
    }
}

/// The voxels of `points`, `[N, C]`, whose first columns are their positions. A point that is outside the grid or not
/// finite is in none.
pub fn hard_voxelize<T: Real>(points: &ArrayRef<T, impl Dimension>, options: &HardVoxelOptions) -> Result<HardVoxels> {
    compiled!(on_cpu::<T: Real>(&dynamic(points), options))
}

/// One pass numbers the cells with a hash table, and a second one lists their members.
fn on_cpu<T: Real>(points: &ArrayViewD<T>, options: &HardVoxelOptions) -> Result<HardVoxels> {
    let (cells, values) = (Cells::new::<T>(points.shape(), options)?, flat(points)?);
    let (rows, axes, room) = (points.shape()[0], cells.axes as usize, options.max_points);
    let most = options.max_voxels.min(rows);
    let slot_bits = (4 * most).next_power_of_two().ilog2().max(1);
    // A slot holds a voxel's number plus one.
    let (mut slots, mut keys) = (zeros::<u32>(&[1 << slot_bits])?, reserve::<u64>(&[most])?);
    let (mut indices, mut progress) = (filled(&[rows], -1_i64)?, Progress::default());
    for (point, index) in values.chunks_exact(cells.columns as usize).zip(&mut indices) {
        progress.advance(POINT_COST)?;
        let key = cells.key(point);
        if key == cells.skipped {
            continue;
        }
        let mixed = key.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let mut slot = ((mixed ^ mixed >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93) >> (64 - slot_bits)) as usize;
        while slots[slot] != 0 && keys[slots[slot] as usize - 1] != key {
            slot = (slot + 1) & (slots.len() - 1);
        }
        if slots[slot] == 0 && keys.len() < most {
            keys.push(key);
            slots[slot] = keys.len() as u32;
        }
        *index = i64::from(slots[slot]) - 1;
    }

    let voxels = keys.len();
    let (mut members, mut counts) = (filled(&[voxels, room], -1)?, zeros::<i32>(&[voxels])?);
    for (&index, row) in indices.iter().zip(0..) {
        progress.advance(POINT_COST)?;
        if let Some(count) = counts.get_mut(index as usize).filter(|count| (**count as usize) < room) {
            members[index as usize * room + *count as usize] = row;
            *count += 1;
        }
    }
    let mut coords = zeros(&[voxels, axes])?;
    for (coords, mut key) in coords.chunks_exact_mut(axes).zip(keys) {
        for (coordinate, length) in coords.iter_mut().rev().zip(cells.lengths) {
            (*coordinate, key) = ((key % length) as i32, key / length);
        }
    }
    Ok(HardVoxels {
        members: shaped(&[voxels, room], members)?,
        coords: shaped(&[voxels, axes], coords)?,
        counts: shaped(&[voxels], counts)?,
        indices: shaped(&[rows], indices)?,
    })
}
