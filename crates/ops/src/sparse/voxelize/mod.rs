//! Points to unique voxels: each point gets its cell's number, and a stable sort groups equal numbers.

pub(super) mod cuda;
mod grid;
#[cfg(test)]
mod tests;

use ndarray::{ArrayD, ArrayRef, Dimension};

use self::grid::Grid;
use crate::batch::{Batch, Names, copied, flat};
use crate::cpu::{afford, shaped, zeros};
use crate::rows::InvertedIndex;
use crate::rows::cpu::group::{Groups, group};
use crate::{Real, Result, Sizes};

const NAMES: Names = Names::plain("points");

/// The options of [`voxelize`]. Lists follow the points' axes: (x, y, z).
#[derive(Clone, Debug)]
pub struct VoxelOptions<'a> {
    voxel_size: Vec<f64>,
    bounds: Option<[Vec<f64>; 2]>,
    sizes: Sizes<'a>,
}

impl<'a> VoxelOptions<'a> {
    /// Voxels with one length for all axes, or one for each. Their faces lie at multiples of it, and
    /// the grid just holds the points.
    pub fn new(voxel_size: &[f64]) -> Self {
        Self { voxel_size: voxel_size.to_vec(), bounds: None, sizes: Sizes::Full }
    }

    /// Starts the grid at `low`, and keeps only the points in `low..high`.
    pub fn bounds(self, low: &[f64], high: &[f64]) -> Self {
        Self { bounds: Some([low.to_vec(), high.to_vec()]), ..self }
    }

    /// The lengths of a padded batch, or the offsets of a packed one.
    pub fn sizes(self, sizes: Sizes<'a>) -> Self {
        Self { sizes, ..self }
    }
}

/// The occupied voxels of a batch of clouds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Voxels<Coords = ArrayD<i32>, Indices = ArrayD<i64>, Table = ArrayD<u32>> {
    /// `[V, 1 + D]` as (batch, z, y, x), sorted.
    pub coords: Coords,
    /// Each point's voxel, or −1 for padding and points outside the bounds.
    pub indices: Indices,
    /// `[V]`: the number of points in each voxel.
    pub counts: Indices,
    /// `indices` inverted, with which [`scatter_reduce`](crate::scatter_reduce) pools the points' features.
    pub inverted: InvertedIndex<Table>,
    /// The grid's lengths as (z, y, x).
    pub spatial_shape: Vec<usize>,
    /// The grid's lowest corner as (x, y, z).
    pub origin: Vec<f64>,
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
pub fn voxelize<T: Real, D: Dimension>(points: &ArrayRef<T, D>, options: &VoxelOptions) -> Result<Voxels> {
    // Each point has a key, and a place in two lists of keys with positions to sort between.
    let scratch = [Batch::new(NAMES, points.shape(), options.sizes)?.rows(), 5 * size_of::<u64>()];
    afford(format_args!("the voxels of points {:?}", points.shape()), &[&[copied(points)], &scratch])?;
    let values = flat(points)?;
    let batch = Batch::finite(NAMES, points.shape(), options.sizes, &values)?;
    let items = if values.is_empty() { 0 } else { batch.items };
    let cloud = |item| batch.item(&values, item).chunks_exact(batch.width);
    let grid = Grid::new::<T>(&batch, options, || {
        let (mut lowest, mut highest) = ([f64::INFINITY; 3], [f64::NEG_INFINITY; 3]);
        for (axis, value) in (0..items).flat_map(cloud).flat_map(|point| point.iter().enumerate()) {
            (lowest[axis], highest[axis]) = (lowest[axis].min(value.as_f64()), highest[axis].max(value.as_f64()));
        }
        Ok([lowest, highest])
    })?;
    let mut keys = zeros(&[batch.rows()])?;
    keys.fill(grid.skipped);
    for item in 0..items {
        keys[batch.range(item)].iter_mut().zip(cloud(item)).for_each(|(key, point)| *key = grid.key(item, point));
    }
    describe(group(keys, grid.skipped)?, &grid, &batch)
}

fn describe(groups: Groups<u64>, grid: &Grid, batch: &Batch) -> Result<Voxels> {
    let Groups { keys, positions, starts } = groups;
    let (voxels, width, shape) = (starts.len() - 1, 1 + batch.width, batch.shape(&[batch.room]));
    let (mut coords, mut counts) = (zeros(&[voxels, width])?, zeros(&[voxels])?);
    let (mut indices, mut targets) = (zeros(&shape)?, zeros(&shape)?);
    indices.fill(-1);
    targets.fill(voxels as u32);
    for (voxel, bounds) in starts.windows(2).enumerate() {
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
