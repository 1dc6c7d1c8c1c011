//! Hard voxelization on a GPU.

use polykern_gpu::{AsView, DeviceArray, Launch, Layout, Program, Scratch, Source, Stream, View};

use super::{Cells, HardVoxelOptions};
use crate::base::compiled::compiled;
use crate::base::gpu::{begin, source};
use crate::base::sort::exclusive_sum;
use crate::rows::cuda::group::Grouper;
use crate::{Real, Result};

static HARD_VOXELS: Source =
    source!("hard_voxels.cu", "../../rows/cuda/group.cuh", "../../base/sort/radix.cuh", "../../base/sort/team.cuh");

const THREADS: usize = 256;

type HardVoxels = super::HardVoxels<DeviceArray<i32>, DeviceArray<i64>>;

pub(super) fn program<T: Real>() -> Program {
    Program::new(&HARD_VOXELS).with_type::<T>("Real")
}

/// [`hard_voxelize`](super::hard_voxelize) on a GPU, with the same result. It synchronises once, to count the voxels.
pub fn hard_voxelize<T: Real>(
    stream: &Stream,
    points: impl AsView<T>,
    options: &HardVoxelOptions,
) -> Result<HardVoxels> {
    compiled!(on_gpu::<T: Real>(stream, points.as_view(), options))
}

fn on_gpu<T: Real>(stream: &Stream, points: View<T>, options: &HardVoxelOptions) -> Result<HardVoxels> {
    begin(stream)?;
    let (cells, program) = (Cells::new::<T>(points.shape(), options)?, program::<T>());
    let (from, rows, mut layout) = (points.ptr_on(stream, "points")?, points.shape()[0], Layout::default());
    let (keys, positions, starts) = (layout.add::<u64>(rows), layout.add::<u32>(rows), layout.add::<u32>(rows + 1));
    let grouper = Grouper::new(&mut layout, rows, cells.skipped, stream.properties());
    let (scratch, is_first) = (Scratch::new(stream, &layout)?, stream.empty::<u32>(&[rows])?);
    let (team, job) =
        grouper.prepare(stream, &scratch, (scratch.ptr(keys), scratch.ptr(positions), scratch.ptr(starts)))?;
    let each_point = Launch::new(rows.div_ceil(THREADS), THREADS);
    // SAFETY: every array has an entry for each point.
    unsafe {
        stream.launch(&program, "group_by_cell", team, (from, cells, job))?;
        stream.launch(&program, "mark_first_points", each_point, (job, is_first.ptr()))?;
    }
    let ranks = exclusive_sum(stream, is_first.view())?;
    // SAFETY: the total follows the sums.
    let occupied = unsafe { View::<u32>::from_raw(stream, ranks.ptr().offset(rows).address(), &[1]) }.to_host()?[0];

    let (voxels, room) = (options.max_voxels.min(occupied as usize), options.max_points);
    let (members, coords) = (stream.empty(&[voxels, room])?, stream.empty(&[voxels, cells.axes as usize])?);
    let (counts, indices) = (stream.empty(&[voxels])?, stream.empty(&[rows])?);
    let sizes = [occupied, voxels as u32, room as u32];
    let arguments = (cells, job, ranks.ptr(), sizes, members.ptr(), coords.ptr(), counts.ptr(), indices.ptr());
    // SAFETY: the arrays were made for these sizes.
    unsafe {
        stream.fill_bytes(members.ptr(), voxels * room, 0xff)?;
        stream.launch(&program, "list_members", each_point, arguments)?;
    }
    Ok(HardVoxels { members, coords, counts, indices })
}
