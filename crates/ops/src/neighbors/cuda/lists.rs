//! Lists of neighbours with no padding. One search counts them, and a second one writes them.

use polykern_gpu::{DeviceArray, Launch, Program, Source, Stream};

use super::search::{Cloud, Method, Outputs, Searcher};
use crate::Real;
use crate::Result;
use crate::base::error::ensure;
use crate::base::gpu::source;
use crate::base::sort::exclusive_sum;
use crate::neighbors::NeighborLists;
use crate::neighbors::request::SearchSpec;

static OFFSETS: Source = source!("offsets.cu");

const THREADS: usize = 256;

pub(super) fn program() -> Program {
    Program::new(&OFFSETS)
}

pub(in crate::neighbors) fn lists<T: Real>(
    stream: &Stream,
    method: Method,
    [points, queries]: [&Cloud<T>; 2],
    spec: SearchSpec<T>,
) -> Result<NeighborLists<DeviceArray<i64>>> {
    let rows = queries.batch.rows();
    let offsets = stream.empty(&[rows + 1])?;
    if rows == 0 || spec.k == 0 {
        // SAFETY: the array has so many entries.
        unsafe { stream.fill_bytes(offsets.ptr(), rows + 1, 0) }?;
        return Ok(NeighborLists { indices: stream.empty(&[0])?, offsets });
    }
    let (searcher, counts) = (Searcher::new(stream, method, [points, queries])?, stream.empty(&[rows])?);
    searcher.run(spec, Outputs::Counts(counts.ptr()))?;
    let (starts, summary) = (exclusive_sum(stream, counts.view())?, stream.empty::<u32>(&[3])?);
    let arguments = (starts.ptr(), rows as u32, offsets.ptr(), summary.ptr());
    // SAFETY: `starts` and `offsets` have an entry more than there are rows, and the summary has three.
    unsafe {
        stream.fill_bytes(summary.ptr(), 3, 0)?;
        stream.launch(&program(), "widen_offsets", Launch::new(rows / THREADS + 1, THREADS), arguments)?;
    }
    let summary = summary.to_host()?;
    let [total, longest, wrapped] = [0, 1, 2].map(|at| summary[at] as usize);
    ensure!(
        wrapped == 0,
        "this radius gives over {} neighbours, the most that a GPU call returns; lower it, or set max_neighbors",
        u32::MAX
    );
    let indices = stream.empty(&[total])?;
    if total > 0 {
        let outputs = Outputs::Lists { indices: indices.ptr(), starts: starts.ptr() };
        searcher.run(SearchSpec { k: longest, ..spec }, outputs)?;
    }
    Ok(NeighborLists { indices, offsets })
}
