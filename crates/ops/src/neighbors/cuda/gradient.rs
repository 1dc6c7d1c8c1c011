//! The launches of gradient.cu.

use polykern_gpu::{DeviceArray, Launch, Layout, Program, Ptr, Scratch, Source, Stream, View};

use super::search::Cloud;
use crate::base::gpu::{BatchArgument, checking, index_errors, mirror, source};
use crate::base::sort::{Sorter, countable};
use crate::neighbors::request::{Links, Metric};
use crate::{Real, Result};

static GRADIENT: Source = source!("gradient.cu", "../../base/spatial/clouds.cuh");

const THREADS: usize = 256;

#[derive(Clone, Copy)]
#[repr(C)]
struct Side<T> {
    values: Ptr<T>,
    neighbors: Ptr<i64>,
    gradient: Ptr<T>,
    clouds: BatchArgument,
    first_row: u32,
    first_link: u32,
    k: u32,
}

mirror!(Side<T> as "Side" in "gradient.cu" { values, neighbors, gradient, clouds, first_row, first_link, k });

#[derive(Clone, Copy)]
#[repr(C)]
struct Graph<T> {
    sides: [Side<T>; 2],
    targets: Ptr<u32>,
    scales: Ptr<f64>,
    rows: u32,
    links: u32,
    dims: u32,
    metric: u32,
}

mirror!(Graph<T> as "Graph" in "gradient.cu" { sides, targets, scales, rows, links, dims, metric });

pub(super) fn program<T: Real>() -> Program {
    Program::new(&GRADIENT).with_type::<T>("Real")
}

pub(super) fn gradients<T: Real>(
    stream: &Stream,
    clouds: [Cloud<T>; 2],
    links: Links<View<i64>, View<T>>,
    metric: Metric,
) -> Result<(DeviceArray<T>, DeviceArray<T>)> {
    let (neighbors, ks, weights, means) = match links {
        Links::Knn { k, indices, weights } => ([Ptr::NULL, indices.ptr_on(stream, "indices")?], [0, k], weights, 0_u32),
        Links::Chamfer { nearest: [x, y], weights } => {
            ([x.ptr_on(stream, "x_nearest")?, y.ptr_on(stream, "y_nearest")?], [1, 1], weights, 1)
        }
    };
    let (rows, width) = (clouds.each_ref().map(|cloud| cloud.batch.rows()), clouds[0].batch.width);
    let (all_rows, all_links) = (countable(rows[0] + rows[1])?, countable(rows[0] * ks[0] + rows[1] * ks[1])?);
    let [first, second] =
        clouds.each_ref().map(|cloud| stream.empty(&cloud.batch.shape(&[cloud.batch.max_rows, width])));
    let outputs: [DeviceArray<T>; 2] = [first?, second?];
    let (mut layout, count) = (Layout::default(), all_links as usize);
    let (scales, tables) = (layout.add(count), [(); 3].map(|()| layout.add::<u32>(count)));
    let sorter = Sorter::new(&mut layout, count, u32::BITS - all_rows.leading_zeros(), stream.properties());
    let scratch = Scratch::new(stream, &layout)?;
    let (scales, [targets, sorted_targets, sorted_links]) = (scratch.ptr(scales), tables.map(|slot| scratch.ptr(slot)));
    let sides = [0, 1].map(|side| Side {
        values: clouds[side].values,
        neighbors: neighbors[side],
        gradient: outputs[side].ptr(),
        clouds: clouds[side].table.argument,
        first_row: (side * rows[0]) as u32,
        first_link: (side * rows[0] * ks[0]) as u32,
        k: ks[side] as u32,
    });
    let (dims, metric) = (width as u32, metric as u32);
    let graph = Graph { sides, targets, scales, rows: all_rows, links: all_links, dims, metric };
    let thread_each = |count: usize| Launch::new(count.div_ceil(THREADS), THREADS);

    let errors = index_errors(stream, if means == 1 { "chamfer_backward" } else { "knn_backward" })?;
    let arguments = (graph, weights.ptr_on(stream, "the gradient")?, means, errors);
    // SAFETY: the shapes were checked, and the kernel follows only indices that lie within their cloud.
    unsafe { stream.launch(&program::<T>(), "weigh_links", thread_each(count), arguments) }?;
    sorter.teams.prepare(stream, &scratch)?;
    // SAFETY: each table has an entry for every link, and the teams' scratch has just been cleared.
    unsafe { sorter.run(stream, &scratch, (targets, Ptr::NULL), (sorted_targets, sorted_links)) }?;
    let arguments = (graph, sorted_targets, sorted_links);
    // SAFETY: every target is a row or "none", and a thread writes one coordinate.
    unsafe { stream.launch(&program::<T>(), "sum_links", thread_each(all_rows as usize * width), arguments) }?;
    if checking() {
        stream.synchronize()?;
    }
    Ok(outputs.into())
}
