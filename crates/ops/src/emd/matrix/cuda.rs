//! Plans and launches `matrix.cu` around the solver of `assign`, for as many pairs at a time as have room.

use polykern_gpu::{Launch, Layout, Program, Properties, Ptr, Scratch, Source, Stream, View};

use super::{CHUNK, MAX_BYTES, Precision};
use crate::assignment::cuda::assign_wide;
use crate::base::gpu::{BatchArgument, DeviceBatch, mirror, source};
use crate::emd::cuda::Results;
use crate::emd::{Options, Pairs};
use crate::{Real, Result};

static MATRIX: Source = source!("matrix.cu");

const TILE: usize = 64;
const THREADS: usize = 128;
/// The blocks of `fill_matrices` that keep a multiprocessor busy.
const BUSY_BLOCKS: usize = 4;
/// Tiny matrices come no more than this many at a time, since each pair has other scratch too.
const MOST_PAIRS: usize = 1 << 16;

/// `Clouds` in matrix.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct Clouds<T> {
    points: Ptr<T>,
    magnitudes: Ptr<u64>,
    batch: BatchArgument,
}

mirror!(Clouds<T> as "Clouds" in "matrix.cu" { points, magnitudes, batch });

/// `Group` in matrix.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct Group<T> {
    x: Clouds<T>,
    y: Clouds<T>,
    used_rows: Ptr<i32>,
    used_columns: Ptr<i32>,
    partners: Ptr<i64>,
    matched: Ptr<f64>,
    first: u32,
    count: u32,
    crossed: u32,
    axes: u32,
    squared: u32,
    rows: u32,
    columns: u32,
    parts: u32,
}

mirror!(Group<T> as "Group" in "matrix.cu" {
    x, y, used_rows, used_columns, partners, matched, first, count, crossed, axes, squared, rows, columns, parts,
});

pub(super) fn program<T: Real, W: Real>() -> Program {
    Program::new(&MATRIX).with_type::<T>("Real").with_type::<W>("Work").with("CHUNK", CHUNK)
}

/// The most rows and columns that a pair's matrix has.
fn sizes(pairs: &Pairs) -> [usize; 2] {
    [pairs.x.longest().min(pairs.y.longest()).max(1), pairs.longest().max(1)]
}

/// The pairs whose matrices have room together, or one.
fn room(pairs: &Pairs, precision: Precision) -> usize {
    ((MAX_BYTES - 1) / precision.bytes(sizes(pairs))).clamp(1, MOST_PAIRS)
}

pub(in crate::emd) fn suits<T: Real>(pairs: &Pairs, options: &Options, device: Properties) -> bool {
    let turns =
        pairs.count().min(device.multiprocessors).div_ceil(room(pairs, Precision::new::<T>(pairs.x.width, options)));
    super::suits::<T>(sizes(pairs), pairs.x.width, turns, options)
}

/// There is at least one pair, and its matrix fits.
pub(in crate::emd) fn solve<T: Real>(
    stream: &Stream,
    clouds: [View<T>; 2],
    pairs: &Pairs,
    options: &Options,
    results: Results<T>,
) -> Result<()> {
    let precision = Precision::new::<T>(pairs.x.width, options);
    let solve = if precision.is_double { solve_in::<T, f64> } else { solve_in::<T, f32> };
    solve(stream, clouds, pairs, options, precision, results)
}

fn solve_in<T: Real, W: Real>(
    stream: &Stream,
    [x, y]: [View<T>; 2],
    pairs: &Pairs,
    options: &Options,
    precision: Precision,
    results: Results<T>,
) -> Result<()> {
    let ([rows, columns], width, device) = (sizes(pairs), pairs.x.width, stream.properties());
    let at_once = pairs.count().div_ceil(pairs.count().div_ceil(room(pairs, precision)));
    let (tiles, chunks) = (rows.div_ceil(TILE) * columns.div_ceil(TILE), width.div_ceil(CHUNK));
    let busy = BUSY_BLOCKS * device.multiprocessors;
    let parts = chunks.div_ceil(chunks.div_ceil(busy.div_ceil(at_once * tiles)));

    let (mut layout, clouds) = (Layout::default(), pairs.x.items + pairs.y.items);
    let (costs, magnitudes) = (layout.add::<W>(parts * at_once * rows * columns), layout.add(clouds));
    let (used_rows, used_columns) = (layout.add(at_once), layout.add(at_once));
    let (partners, matched) = (layout.add(at_once * rows), layout.add(at_once * rows));
    let scratch = Scratch::new(stream, &layout)?;
    let (costs, magnitudes) = (scratch.ptr(costs), scratch.ptr(magnitudes));
    let tables = [DeviceBatch::new(stream, &pairs.x)?, DeviceBatch::new(stream, &pairs.y)?];
    let mut group = Group {
        x: Clouds { points: x.ptr_on(stream, pairs.x.names.array)?, magnitudes, batch: tables[0].argument },
        y: Clouds {
            points: y.ptr_on(stream, pairs.y.names.array)?,
            magnitudes: magnitudes.offset(pairs.x.items),
            batch: tables[1].argument,
        },
        used_rows: scratch.ptr(used_rows),
        used_columns: scratch.ptr(used_columns),
        partners: scratch.ptr(partners),
        matched: scratch.ptr(matched),
        first: 0,
        count: 0,
        crossed: if pairs.crossed { pairs.y.items as u32 } else { 0 },
        axes: width as u32,
        squared: options.squared.into(),
        rows: rows as u32,
        columns: columns as u32,
        parts: parts as u32,
    };

    let (program, slices) = (program::<T, W>(), (columns * width).div_ceil(4096).min(busy.div_ceil(clouds)));
    // SAFETY: each cloud has a magnitude, and the kernel reads only used rows.
    unsafe {
        stream.fill_bytes(magnitudes, clouds, 0)?;
        stream.launch(&program, "measure_clouds", Launch::new(clouds * slices, 512), (group, slices as u32))?;
    }
    let Results { cost, lower_bound, converged, assignment, distances } = results;
    let Precision { error, underflow, tolerance, .. } = precision;
    for first in (0..pairs.count()).step_by(at_once) {
        let count = at_once.min(pairs.count() - first);
        (group.first, group.count) = (first as u32, count as u32);
        let each = |things: usize| Launch::new((count * things).div_ceil(THREADS), THREADS);
        let last = (group, costs, cost, lower_bound, converged, assignment, distances, error, underflow, tolerance);
        // SAFETY: the scratch holds `at_once` pairs, and the results have an entry for every pair. A matrix is finite
        // and no taller than wide, so each of its used rows gets a partner.
        unsafe {
            stream.launch(
                &program,
                "fill_matrices",
                Launch::grid([count * tiles, parts, 1], THREADS),
                (group, costs),
            )?;
            if parts > 1 {
                stream.launch(&program, "add_parts", each(rows * columns), (group, costs))?;
            }
            assign_wide(stream, costs, [count, rows, columns], [group.used_rows, group.used_columns], group.partners)?;
            stream.launch(&program, "measure_matches", each(32 * rows), (group,))?;
            stream.launch(&program, "write_results", each(THREADS), last)?;
        }
    }
    Ok(())
}
