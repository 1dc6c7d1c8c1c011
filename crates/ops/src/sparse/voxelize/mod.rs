//! Points to unique voxels: each point gets its cell's number, and a stable sort groups equal numbers.

pub(super) mod cuda;
mod grid;
mod results;
#[cfg(test)]
mod tests;

use derive_setters::Setters;
use ndarray::{ArrayRef, ArrayViewD, Dimension};

use self::grid::Grid;
pub use self::results::Voxels;
use crate::base::batch::dynamic;
use crate::base::batch::{Batch, Names, flat};
use crate::base::compiled::compiled;
use crate::base::cpu::{Progress, filled, shaped, zeros};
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
    let cloud = |item| batch.item(&values, item).chunks_exact(batch.width);
    let mut progress = Progress::default();
    let grid = Grid::new::<T>(&batch, options, || {
        let (mut lowest, mut highest) = ([f64::INFINITY; 3], [f64::NEG_INFINITY; 3]);
        for (axis, value) in (0..items).flat_map(cloud).flat_map(|point| point.iter().enumerate()) {
            progress.advance(2)?;
            (lowest[axis], highest[axis]) = (lowest[axis].min(value.as_f64()), highest[axis].max(value.as_f64()));
        }
        Ok([lowest, highest])
    })?;
    let mut keys = filled(&[batch.rows()], grid.skipped)?;
    for item in 0..items {
        for (key, point) in keys[batch.range(item)].iter_mut().zip(cloud(item)) {
            progress.advance(POINT_COST)?;
            *key = grid.key(item, point);
        }
    }
    describe(group(keys, grid.skipped)?, &grid, &batch)
}

fn describe(groups: Groups<u64>, grid: &Grid, batch: &Batch) -> Result<Voxels> {
    let Groups { keys, positions, starts } = groups;
    let (voxels, width, shape) = (starts.len() - 1, 1 + batch.width, batch.shape(&[batch.max_rows]));
    let (mut coords, mut counts) = (zeros(&[voxels, width])?, zeros(&[voxels])?);
    let (mut indices, mut targets) = (filled(&shape, -1)?, filled(&shape, voxels as u32)?);
    let mut progress = Progress::default();
    for (voxel, bounds) in starts.windows(2).enumerate() {
        progress.advance(POINT_COST * (bounds[1] - bounds[0]) as usize)?;
        grid.write_coords(keys[bounds[0] as usize], &mut coords[voxel * width..][..width]);
        counts[voxel] = i64::from(bounds[1] - bounds[0]);
        for at in bounds[0] as usize..bounds[1] as usize {
            (targets[at], indices[positions[at] as usize]) = (voxel as u32, voxel as i64);
        }
    }
    Ok(Voxels {
        coords: shaped(&[voxels, width], coords)?,
        indices: shaped(&shape, indices)?,
        counts: shaped(&[voxels], counts)?,
        inverted: Groups { keys: targets, positions, starts }.into_inverted(&shape, voxels),
        spatial_shape: grid.spatial_shape(),
        origin: grid.origin(),
    })
}
