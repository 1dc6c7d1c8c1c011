//! The launches of `survey.cu` and `edges.cu`.

use polykern_gpu::{DeviceArray, Launch, Program, Ptr, Source, Stream, View};

use super::{checked, checked_lists};
use crate::base::gpu::{begin, source};
use crate::{Real, Result};

static SURVEY: Source = source!("survey.cu");
pub(super) static EDGES: Source = source!("edges.cu");

const THREADS: usize = 256;

pub(super) fn program<T: Real>() -> Program {
    Program::new(&SURVEY).with_type::<T>("Real")
}

/// [`survey`](super::survey) on a GPU.
pub fn survey<T: Real>(
    stream: &Stream,
    points: &View<T>,
    batch: Option<View<i64>>,
    count: usize,
) -> Result<DeviceArray<i64>> {
    begin(stream)?;
    let [rows, width] = checked(points.shape(), batch.map(|batch| batch.shape()), count)?;
    let batch = batch.map_or(Ok(Ptr::NULL), |batch| batch.ptr_on(stream, "batch"))?;
    let found = stream.zeros(&[count + 3])?;
    let blocks = points.len().max(rows).max(count + 1).div_ceil(THREADS).min(8 * stream.properties().multiprocessors);
    let arguments = (points.ptr_on(stream, "points")?, batch, rows as i64, width as i64, count as i64, found.ptr());
    // SAFETY: the shapes are checked above, and the result has its size.
    unsafe { stream.launch(&program::<T>(), "survey", Launch::new(blocks, THREADS), arguments) }?;
    Ok(found)
}

/// [`edges`](super::edges) on a GPU.
pub fn edges(stream: &Stream, indices: &View<i64>, offsets: Option<View<i64>>) -> Result<DeviceArray<i64>> {
    begin(stream)?;
    let [queries, width] = checked_lists(indices.shape(), offsets.map(|offsets| offsets.shape()))?;
    let offsets = offsets.map_or(Ok(Ptr::NULL), |offsets| offsets.ptr_on(stream, "offsets"))?;
    let (count, from) = (indices.len(), indices.ptr_on(stream, "indices")?);
    let edges = stream.empty(&[2, count])?;
    if count > 0 && queries > 0 {
        let launch = Launch::new(queries.div_ceil(THREADS / 32), THREADS);
        let arguments = (from, offsets, queries as i64, width as i64, count as i64, edges.ptr());
        // SAFETY: the shapes are checked above, and the kernel keeps the offsets within the indices.
        unsafe { stream.launch(&Program::new(&EDGES), "list_edges", launch, arguments) }?;
    }
    Ok(edges)
}
