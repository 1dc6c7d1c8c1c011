//! The order of each cloud of a batch along a Hilbert curve. See `curve.cuh`.

use polykern_gpu::{DeviceArray, Launch, Layout, Program, Properties, Ptr, Scratch, Slot, Source, Stream, View};

use crate::base::batch::Batch;
use crate::base::gpu::{DeviceBatch, mirror, source};
use crate::base::sort::{Partial, SINGLE_BLOCK_ROWS, TEAM_THREADS, Teams, countable, share};
use crate::{Real, Result};

static ORDER: Source =
    source!("order.cu", "curve.cuh", "box.cuh", "clouds.cuh", "../sort/radix.cuh", "../sort/team.cuh");

/// `CurveWork` in curve.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct CurveWork {
    order: Ptr<u32>,
    spare_order: Ptr<u32>,
    keys: Ptr<u32>,
    spare_keys: Ptr<u32>,
    arrivals: Ptr<u32>,
    partials: Ptr<Partial>,
    share: u32,
    unused: u32,
}

mirror!(CurveWork as "CurveWork" in "curve.cuh" {
    order, spare_order, keys, spare_keys, arrivals, partials, share, unused,
});

/// How a kernel that includes curve.cuh divides a batch among its blocks, and the scratch that it needs.
pub(crate) struct CurvePlan {
    share: usize,
    blocks: usize,
    /// Whether some cloud may have several blocks.
    has_teams: bool,
    teams: Teams,
    spares: [Slot<u32>; 3],
}

impl CurvePlan {
    pub fn new(layout: &mut Layout, batch: &Batch, device: Properties) -> Result<Self> {
        let rows = countable(batch.rows())? as usize;
        let whole_clouds = !batch.is_packed() && batch.max_rows <= SINGLE_BLOCK_ROWS;
        let share = if whole_clouds {
            (batch.items.div_ceil(device.multiprocessors) * batch.max_rows).max(1)
        } else {
            share(rows, batch.max_rows, device)
        };
        let blocks = rows.div_ceil(share).max(1);
        let (teams, spares) = (Teams::new(layout, blocks), [(); 3].map(|()| layout.add(rows)));
        Ok(Self { share, blocks, has_teams: !whole_clouds && blocks > 1, teams, spares })
    }

    /// Readies the scratch for a launch that writes `order`, which has an entry for each row.
    pub fn prepare(&self, stream: &Stream, scratch: &Scratch, order: Ptr<u32>) -> Result<CurveWork> {
        if self.has_teams {
            self.teams.prepare(stream, scratch)?;
        }
        let (arrivals, partials) = self.teams.pointers(scratch);
        let [spare_order, keys, spare_keys] = self.spares.map(|slot| scratch.ptr(slot));
        Ok(CurveWork { order, spare_order, keys, spare_keys, arrivals, partials, share: self.share as u32, unused: 0 })
    }

    /// A grid with a row of blocks for each plan. The plans have divided the multiprocessors among them.
    pub fn launch(plans: &[Self]) -> Launch {
        let blocks = plans.iter().map(|plan| plan.blocks).max().unwrap_or(0);
        let launch = Launch::grid([blocks, plans.len(), 1], TEAM_THREADS);
        if plans.iter().any(|plan| plan.has_teams) { launch.cooperative() } else { launch }
    }
}

/// The result of [`curve_order`].
pub(crate) struct CurveOrder<T> {
    /// For each cloud's rows, its own row numbers (from zero) along the curve. Equal points keep their
    /// order, and padding is left unwritten. Bad offsets make every entry zero.
    pub order: DeviceArray<u32>,
    /// `[B, 2, 3]`: each cloud's lowest and highest corner. They are NaN if its size is bad or one of
    /// its first three axes is not finite, and +∞ and −∞ if it is empty.
    pub bounds: DeviceArray<T>,
}

pub(super) fn program<T: Real>() -> Program {
    Program::new(&ORDER).with_type::<T>("Real")
}

/// Orders each cloud by its first three axes. `table` is `batch` on the device.
pub(crate) fn curve_order<T: Real>(
    stream: &Stream,
    points: View<T>,
    batch: &Batch,
    table: &DeviceBatch,
) -> Result<CurveOrder<T>> {
    assert!(batch.width > 0 && points.len() == batch.rows() * batch.width);
    let mut layout = Layout::default();
    let plan = CurvePlan::new(&mut layout, batch, stream.properties())?;
    let result = CurveOrder { order: stream.empty(&[batch.rows()])?, bounds: stream.empty(&[batch.items, 2, 3])? };
    let scratch = Scratch::new(stream, &layout)?;
    let (work, launch) = (plan.prepare(stream, &scratch, result.order.ptr())?, CurvePlan::launch(&[plan]));
    let points = points.ptr_on(stream, batch.names.array)?;
    let arguments = (points, countable(batch.width)?, table.argument, work, result.bounds.ptr());
    // SAFETY: the plan sized the scratch for this batch, whose spans lie within `points`.
    unsafe { stream.launch(&program::<T>(), "curve_order", launch, arguments) }?;
    Ok(result)
}
