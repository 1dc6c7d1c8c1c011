//! Launches `matrix.cu`.

use polykern_gpu::{ErrorSlot, Launch, Layout, Program, Ptr, Scratch, Source, Stream, View};

use super::allocate;
use crate::base::gpu::{BatchArgument, DeviceBatch, begin, checking, mirror, source};
use crate::matcher::inputs::matrix_batch;
use crate::matcher::options::Rule;
use crate::matcher::{DeviceMatches, Options, Rescue};
use crate::{Ints, Real, Result};

static MATRIX: Source = source!("matrix.cu", "rule.cuh");

/// Columns that a block scans.
const TILE: usize = 256;
/// Rows that a warp loads at once.
const ROWS: usize = 4;
const MAX_WARPS: usize = 16;
const THREADS: usize = 256;

pub(super) fn program<T: Real>() -> Program {
    let program = Program::new(&MATRIX).with_type::<T>("Real").with("THREADS", THREADS);
    program.with("TILE", TILE).with("ROWS", ROWS).with("MAX_WARPS", MAX_WARPS)
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Matrix<T> {
    values: Ptr<T>,
    batch: BatchArgument,
    tile_maxima: Ptr<T>,
    rescued_to: Ptr<i32>,
    bad_tiles: Ptr<i32>,
    errors: ErrorSlot,
    images: i32,
    rows: i32,
    columns: i32,
    tiles: i32,
}

mirror!(Matrix<T> as "Matrix" in "matrix.cu" {
    values, batch, tile_maxima, rescued_to, bad_tiles, errors, images, rows, columns, tiles,
});

/// How many warps share a tile's rows: enough to fill the device, while each has some rows to read.
fn plan(blocks: usize, rows: usize, multiprocessors: usize) -> usize {
    (multiprocessors * 128).div_ceil(blocks).min(rows.div_ceil(2 * ROWS)).clamp(1, MAX_WARPS)
}

pub fn match_quality<T: Real>(
    stream: &Stream,
    quality: View<T>,
    lengths: Option<Ints>,
    options: &Options,
) -> Result<DeviceMatches<T>> {
    begin(stream)?;
    let (batch, rule) = (matrix_batch(quality.shape(), lengths)?, Rule::<T>::new(options, 1.0)?);
    if checking() {
        let lengths = lengths.map(|lengths| lengths.read()).transpose()?;
        crate::match_quality(&quality.to_host()?, lengths.as_ref().map(Ints::from), options)?;
    }
    let values = quality.ptr_on(stream, "quality")?;
    let (images, rows, columns, tiles) = (batch.items, batch.max_rows, batch.width, batch.width.div_ceil(TILE));
    let (result, outputs) = allocate(stream, &batch.shape(&[columns]), options.return_quality, options.return_best)?;
    if images * columns == 0 {
        return Ok(result);
    }

    let (mut layout, rescued_images) = (Layout::default(), if options.rescue.is_some() { images } else { 0 });
    let (tile_maxima, rescued_to) = (layout.add(rescued_images * rows * tiles), layout.add(rescued_images * columns));
    let bad_tiles = layout.add(images * tiles);
    let (scratch, table) = (Scratch::new(stream, &layout)?, DeviceBatch::new(stream, &batch)?);
    let matrix = Matrix {
        values,
        batch: table.argument,
        tile_maxima: scratch.ptr(tile_maxima),
        rescued_to: scratch.ptr(rescued_to),
        bad_tiles: scratch.ptr(bad_tiles),
        errors: stream.error_slot("match", "item {} of quality holds a NaN, or has an impossible length")?,
        images: images as i32,
        rows: rows as i32,
        columns: columns as i32,
        tiles: tiles as i32,
    };

    let (program, warps) = (program::<T>(), plan(images * tiles, batch.longest(), stream.properties().multiprocessors));
    let scan = Launch::new(images * tiles, 32 * warps).shared((warps - 1) * TILE * (size_of::<T>() + size_of::<i32>()));
    let per_image = if options.rescue.is_some() { batch.longest().max(1) } else { 1 };
    let revisit = Launch::new(images * per_image, THREADS);
    // SAFETY: the scratch and outputs have the sizes that `Matrix` documents, and kernels check each length.
    unsafe {
        stream.launch(&program, "scan", scan.early(), (matrix, rule, outputs))?;
        stream.launch(&program, "revisit", revisit.early(), (matrix, rule, outputs, per_image as i32))?;
        if matches!(options.rescue, Some(Rescue::Claim | Rescue::Force)) {
            let settle = Launch::new((images * columns).div_ceil(THREADS), THREADS);
            stream.launch(&program, "settle", settle.early(), (matrix, outputs))?;
        }
    }
    Ok(result)
}
