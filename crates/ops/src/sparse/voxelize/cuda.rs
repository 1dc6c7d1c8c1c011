//! Voxels on a GPU.

use polykern_gpu::{DeviceArray, Launch, Layout, Program, Scratch, Source, Stream, View};

use super::grid::Grid;
use super::{NAMES, VoxelOptions};
use crate::base::batch::{Batch, flat};
use crate::base::gpu::{DeviceBatch, begin, source};
use crate::rows::InvertedIndex;
use crate::rows::cuda::group::Grouper;
use crate::{Ints, Real, Result};

static VOXELIZE: Source = source!(
    "voxelize.cu",
    "../../rows/cuda/group.cuh",
    "../../base/sort/keys.cuh",
    "../../base/sort/radix.cuh",
    "../../base/sort/team.cuh"
);

const THREADS: usize = 256;
/// The words of `Status` in voxelize.cu.
const FINITE: usize = 6;
const VOXELS: usize = 7;

/// [`Voxels`](crate::sparse::Voxels) on a GPU.
pub type Voxels = super::Voxels<DeviceArray<i32>, DeviceArray<i64>, DeviceArray<u32>>;

pub(super) fn program<T: Real>() -> Program {
    Program::new(&VOXELIZE).with_type::<T>("Real")
}

pub fn voxelize<T: Real>(stream: &Stream, points: View<T>, options: &VoxelOptions) -> Result<Voxels> {
    begin(stream)?;
    let given = Batch::new(NAMES, points.shape(), options.sizes)?;
    let sizes = given.table().map(|table| table.read()).transpose()?.unwrap_or_default();
    let batch = Batch::new(NAMES, points.shape(), given.sizes_from(Ints::Host(&sizes)))?;
    let (from, table, rows) = (points.ptr_on(stream, "points")?, DeviceBatch::new(stream, &given)?, batch.rows());
    let (program, status) = (program::<T>(), stream.empty::<u64>(&[VOXELS + 1])?);
    // SAFETY: that is the array's length.
    unsafe { stream.fill_bytes(status.ptr(), VOXELS + 1, 0xff) }?;
    let read_status = || -> Result<_> {
        let words = status.to_host()?;
        if words[FINITE] == 0 {
            Batch::finite(NAMES, points.shape(), batch.sizes, &flat(&points.to_host()?)?)?;
        }
        Ok(words)
    };

    let grid = Grid::new::<T>(&batch, options, || {
        let launch =
            Launch::grid([rows.div_ceil(THREADS).min(stream.properties().multiprocessors), batch.width, 1], THREADS);
        let arguments = (from, table.argument, rows as u32, batch.width as i32, status.ptr());
        // SAFETY: the batch describes the points, which have at most three axes.
        unsafe { stream.launch(&program, "measure", launch, arguments) }?;
        // With no points, the lowest corner does not lie below the highest.
        let (words, decode) =
            (read_status()?, |word: u64| f64::from_bits(if word >> 63 == 1 { word ^ 1 << 63 } else { !word }));
        Ok([std::array::from_fn(|axis| decode(words[axis])), std::array::from_fn(|axis| decode(!words[3 + axis]))])
    })?;

    let mut layout = Layout::default();
    let (keys, all_starts) = (layout.add::<u64>(rows), layout.add::<u32>(rows + 1));
    let grouper = Grouper::new(&mut layout, rows, grid.skipped, stream.properties());
    let (scratch, positions) = (Scratch::new(stream, &layout)?, stream.empty::<u32>(&[rows])?);
    let (launch, job) =
        grouper.prepare(stream, &scratch, (scratch.ptr(keys), positions.ptr(), scratch.ptr(all_starts)))?;
    // SAFETY: every array has an entry for each point.
    unsafe { stream.launch(&program, "group_points", launch, (from, table.argument, grid, job, status.ptr())) }?;

    let (voxels, shape) = (read_status()?[VOXELS] as usize, batch.shape(&[batch.max_rows]));
    let (coords, counts) = (stream.empty(&[voxels, 1 + batch.width])?, stream.empty(&[voxels])?);
    let (indices, targets, starts) = (stream.empty(&shape)?, stream.empty(&[rows])?, stream.empty(&[voxels + 1])?);
    let arguments = (grid, job, voxels as u32, coords.ptr(), indices.ptr(), counts.ptr(), targets.ptr(), starts.ptr());
    // SAFETY: the arrays were made for these numbers of points and voxels.
    unsafe { stream.launch(&program, "describe", Launch::new((rows + 1).div_ceil(THREADS), THREADS), arguments) }?;
    let inverted = InvertedIndex::from_tables([targets, positions, starts], &shape, voxels);
    Ok(Voxels { coords, indices, counts, inverted, spatial_shape: grid.spatial_shape(), origin: grid.origin() })
}
