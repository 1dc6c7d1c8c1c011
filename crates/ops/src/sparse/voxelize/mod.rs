//! Points to unique voxels: each point gets its cell's number, and a stable sort groups equal numbers.

pub(super) mod cuda;
mod grid;
mod results;
#[cfg(test)]
mod tests;

use std::array::from_fn;
use std::ops::Range;

use derive_setters::Setters;
use ndarray::{ArrayRef, ArrayViewD, Dimension};

use self::grid::Grid;
pub use self::results::Voxels;
use crate::base::batch::dynamic;
use crate::base::batch::{Batch, Names, flat};
use crate::base::compiled::compiled;
use crate::base::cpu::{SharedSlice, filled, for_each, map, parts, shaped, zeros};
use crate::rows::cpu::group::{Groups, group};
use crate::{Real, Result, Sizes};

const NAMES: Names = Names::plain("points");
/// Roughly what a pass costs for each point, in nanoseconds.
const POINT_COST: usize = 15;

/// The options of [`voxelize`]. Lists follow the points' axes: (x, y, z).
#[derive(Clone, Debug, Setters)]
#[non_exhaustive]
pub struct VoxelOptions<'a> {
    /// One length for all axes, or one for each.
    #[setters(skip)]
    pub voxel_size: Vec<f64>,
    /// The grid's lowest and highest corner. Points outside are left out. Without bounds, the voxels' faces lie at
    /// multiples of `voxel_size`, and the grid holds all points.
    #[setters(skip)]
    pub bounds: Option<[Vec<f64>; 2]>,
    /// Without bounds, the grid's origin and size are multiples of this many cells: 32 by default. Strided layers then
    /// lose no voxel, and a cloud's result does not depend on its batch, while their total stride divides this.
    pub align: usize,
    /// The lengths of a padded batch, or the offsets of a packed one.
    pub sizes: Sizes<'a>,
}

impl VoxelOptions<'_> {
    /// Voxels of this size, in a grid that holds all points.
    pub fn new(voxel_size: &[f64]) -> Self {
        Self { voxel_size: voxel_size.to_vec(), bounds: None, align: 32, sizes: Sizes::Full }
    }

    /// Starts the grid at `low`, and keeps only the points in `low..high`.
    pub fn bounds(self, low: &[f64], high: &[f64]) -> Self {
        Self { bounds: Some([low.to_vec(), high.to_vec()]), ..self }
    }
}

/// The voxels that hold `points`: `[N, D]` or `[B, N, D]` as (x, y, z), with D from 1 to 3.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::rows::Reduction;
/// use polykern::sparse::{VoxelOptions, voxelize};
///
/// let points = array![[2.5_f32, 0.5], [0.25, 0.5], [0.75, 0.0]];
/// let voxels = voxelize(&points, &VoxelOptions::new(&[1.0]))?;
/// assert_eq!(voxels.coords, array![[0, 0, 0], [0, 0, 2]].into_dyn());
/// let centres = polykern::scatter_reduce(&points, &voxels.inverted.view(), Reduction::Mean)?;
/// assert_eq!(centres.values, array![[0.5, 0.25], [2.5, 0.5]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn voxelize<T: Real>(points: &ArrayRef<T, impl Dimension>, options: &VoxelOptions) -> Result<Voxels> {
    compiled!(voxelize_core::<T: Real>(&dynamic(points), options))
}

fn voxelize_core<T: Real>(points: &ArrayViewD<T>, options: &VoxelOptions) -> Result<Voxels> {
    let values = flat(points)?;
    let batch = Batch::finite(NAMES, points.shape(), options.sizes, &values)?;
    let items = if values.is_empty() { 0 } else { batch.items };
    let points =
        |rows: &Range<usize>| values[rows.start * batch.width..rows.end * batch.width].chunks_exact(batch.width);
    let tasks = || (0..items).flat_map(|item| parts(batch.range(item)).map(move |rows| (item, rows)));
    let grid = Grid::new::<T>(&batch, options, || {
        let empty = [[f64::INFINITY; 3], [f64::NEG_INFINITY; 3]];
        let extents = map(tasks(), 2 * values.len(), |(_, rows)| {
            let [mut lowest, mut highest] = empty;
            for (axis, value) in points(&rows).flat_map(|point| point.iter().enumerate()) {
                (lowest[axis], highest[axis]) = (lowest[axis].min(value.as_f64()), highest[axis].max(value.as_f64()));
            }
            Ok([lowest, highest])
        })?;
        Ok(extents.iter().fold(empty, |[lowest, highest], [low, high]| {
            [from_fn(|axis| lowest[axis].min(low[axis])), from_fn(|axis| highest[axis].max(high[axis]))]
        }))
    })?;
    let has_padding = matches!(options.sizes, Sizes::Lengths(_));
    let mut keys = if has_padding { filled(&[batch.rows()], grid.skipped) } else { zeros(&[batch.rows()]) }?;
    let shared = SharedSlice::new(&mut keys);
    for_each(tasks(), POINT_COST * batch.rows(), |(item, rows)| {
        // SAFETY: no two tasks have a row in common.
        for (key, point) in unsafe { shared.part(rows.clone()) }.iter_mut().zip(points(&rows)) {
            *key = grid.key(item, point);
        }
        Ok(())
    })?;
    describe(group(keys, grid.skipped)?, &grid, &batch)
}

fn describe(groups: Groups<u64>, grid: &Grid, batch: &Batch) -> Result<Voxels> {
    let Groups { keys, positions, starts } = groups;
    let (voxels, width, shape) = (starts.len() - 1, 1 + batch.width, batch.shape(&[batch.max_rows]));
    let (mut coords, mut counts) = (zeros(&[voxels, width])?, zeros(&[voxels])?);
    let (mut indices, mut targets) = (zeros(&shape)?, zeros(&shape)?);
    let (to_coords, to_counts) = (SharedSlice::new(&mut coords), SharedSlice::new(&mut counts));
    for_each(parts(0..voxels), POINT_COST * voxels, |part| {
        for voxel in part {
            // SAFETY: the voxel is this task's alone.
            unsafe {
                grid.write_coords(keys[starts[voxel] as usize], to_coords.part(voxel * width..(voxel + 1) * width));
                to_counts.write(voxel, i64::from(starts[voxel + 1] - starts[voxel]));
            }
        }
        Ok(())
    })?;
    let (to_indices, to_targets) = (SharedSlice::new(&mut indices), SharedSlice::new(&mut targets));
    for_each(parts(0..keys.len()), POINT_COST * keys.len(), |part| {
        // The skipped points come last, as if in one voxel more.
        let mut voxel = starts.partition_point(|&start| start as usize <= part.start) - 1;
        for at in part {
            voxel += usize::from(starts.get(voxel + 1) == Some(&(at as u32)));
            // SAFETY: each place is in one part, and each position occurs once.
            unsafe {
                to_targets.write(at, voxel as u32);
                to_indices.write(positions[at] as usize, if voxel < voxels { voxel as i64 } else { -1 });
            }
        }
        Ok(())
    })?;
    Ok(Voxels {
        coords: shaped(&[voxels, width], coords)?,
        indices: shaped(&shape, indices)?,
        counts: shaped(&[voxels], counts)?,
        inverted: Groups { keys: targets, positions, starts }.into_inverted(&shape, voxels),
        spatial_shape: grid.spatial_shape(),
        origin: grid.origin(),
    })
}
