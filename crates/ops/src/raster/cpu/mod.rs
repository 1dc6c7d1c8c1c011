//! Rasterization on the CPU. A task is a band of 64 rows of one image, whatever the number of threads.
//!
//! The modes that follow from a distance take the band tile by tile. Each edge is measured only against the blocks of
//! pixels that it may be nearest to, and a pixel's side comes from where the edges cross its row.

mod band;
pub(super) mod coco;
mod columns;
mod coverage;
mod edges;
mod field;
mod lanes;
mod pieces;
mod pixels;

use std::borrow::Cow;
use std::mem::{MaybeUninit, replace, take};
use std::ops::Range;

use fearless_simd::Level;

use self::band::{Area, Band};
use self::field::{Field, MOST_PIECES};
use self::pixels::{Next, fill};
use super::layout::Shapes;
use super::shape::Shape;
use super::{Dice, Mode, Settings};
use crate::base::cpu::dispatch;
use crate::base::cpu::{map, prefetch, reserve, threads, zeros};
use crate::base::error::ensure;
use crate::{Real, Result};

/// The side of a tile, and the height of a band.
const TILE: usize = 64;
/// The side of a block of pixels.
const BLOCK: usize = 4;
/// The side of a patch of blocks.
const PATCH: usize = 2 * BLOCK;
/// The blocks along a side of a tile.
const BLOCKS: usize = TILE / BLOCK;

/// The places of an edge's ends in the batch, and their shares of the gradient.
type Pull<T> = ([u32; 2], [T; 4]);

/// Given a shape and a run of pixels of the whole batch, the values there.
type Pixels<'a, T> = dyn Fn(usize, Range<usize>) -> Cow<'a, [T]> + Sync + 'a;

struct Task<'a, T> {
    index: usize,
    shape: Shape<'a, T>,
    ring_signs: &'a [f64],
    area: Area,
    /// The band's place among all pixels of the batch.
    pixels: Range<usize>,
}

/// What a thread keeps from one task to the next.
struct Worker<'a, T> {
    level: Level,
    settings: &'a Settings<T>,
    band: Band<T>,
    field: Field<T>,
    pulls: Vec<Pull<T>>,
}

/// `work` on each task, with the results in order. `attach` gives each task its part of an output.
fn map_tasks<T: Real, Part: Send, R: Send>(
    level: Level,
    shapes: &Shapes<T>,
    settings: &Settings<T>,
    mut attach: impl FnMut(&Task<T>) -> Part,
    work: impl Fn(&mut Worker<T>, &Task<T>, Part) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (&Settings { mode, height, width, falloff }, count) = (settings, shapes.iter().len());
    let signs = match mode {
        Mode::Coverage => map(shapes.iter(), 5 * shapes.coordinates.len(), |shape| Ok(shape.ring_signs()))?,
        _ => Vec::new(),
    };
    let bands = if width > 0 { height.div_ceil(TILE) } else { 0 };
    let tasks = shapes.iter().enumerate().flat_map(|(index, shape)| {
        let ring_signs = signs.get(index).map_or(&[][..], Vec::as_slice);
        (0..bands).map(move |band| {
            let rows = band * TILE..height.min((band + 1) * TILE);
            let pixels = (index * height + rows.start) * width..(index * height + rows.end) * width;
            Task { index, shape, ring_signs, area: Area { columns: 0..width, rows }, pixels }
        })
    });
    let mut tasks = tasks.map(|task| (attach(&task), task));
    let run = (count * bands / (16 * threads())).clamp(1, 64);
    let runs = std::iter::from_fn(|| Some(Vec::from_iter(tasks.by_ref().take(run))).filter(|run| !run.is_empty()));
    let results = map(runs, count * height * width / 2 + 20 * shapes.coordinates.len(), |run| {
        let mut worker =
            Worker { level, settings, band: Band::default(), field: Field::new(mode, falloff), pulls: Vec::new() };
        run.into_iter().map(|(part, task)| work(&mut worker, &task, part)).collect::<Result<Vec<R>>>()
    })?;
    Ok(results.into_iter().flatten().collect())
}

impl<T: Real> Worker<'_, T> {
    fn render<'p>(&mut self, task: &Task<T>, pixels: &'p mut [MaybeUninit<T>]) -> Result<&'p mut [T]> {
        let (&Settings { mode, width, falloff, .. }, Self { level, band, field, .. }) = (self.settings, self);
        match mode {
            Mode::Coverage => {
                let pixels = filled(pixels, T::zero());
                coverage::render(&task.shape, task.ring_signs, falloff.shift, &task.area, pixels);
                Ok(pixels)
            }
            Mode::SignedDistance if task.shape.len() == 0 => Ok(filled(pixels, T::neg_infinity())),
            _ => dispatch!(*level, simd => {
                band.survey(simd, &task.shape, &task.area, &falloff)?;
                let pixels = fill(simd, &band.inside, pixels, width);
                let mut next = Next::after(pixels);
                if mode != Mode::HardMask {
                    band.for_each_tile(simd, #[inline(always)] |tile| {
                        field.measure::<_, false>(simd, tile, #[inline(always)] |_| next.fetch::<2>());
                        field.render(simd, tile, &mut pixels[tile.area.columns.start..], width, &mut next);
                    })?;
                }
                Ok(pixels)
            }),
        }
    }

    /// The pulls of the band's edges.
    fn differentiate(&mut self, task: &Task<T>, upstream: &[T]) -> Result<&[Pull<T>]> {
        let (&Settings { mode, width, falloff, .. }, Self { level, band, field, pulls, .. }) = (self.settings, self);
        let mut most_pieces = 0;
        pulls.clear();
        match mode {
            Mode::Coverage => {
                *pulls = coverage::differentiate(&task.shape, task.ring_signs, falloff.shift, &task.area, upstream);
            }
            Mode::HardMask => {}
            _ => dispatch!(*level, simd => {
                band.survey(simd, &task.shape, &task.area, &falloff)?;
                pulls.extend(band.edges.ends().map(|ends| (ends, [T::zero(); 4])));
                // Of a wide band little is read, so its lines are asked for patch by patch.
                let mut next = Next::after(if width <= TILE { upstream } else { &[] });
                band.for_each_tile(simd, #[inline(always)] |tile| {
                    let upstream = &upstream[tile.area.columns.start..];
                    most_pieces = most_pieces.max(tile.pieces.len());
                    field.measure::<_, true>(simd, tile, #[inline(always)] |[left, top]| {
                        next.fetch::<1>();
                        if width > TILE {
                            let middle = upstream.as_ptr().wrapping_add(top * width + left + BLOCK);
                            (0..PATCH).for_each(|row| prefetch(middle.wrapping_add(row * width)));
                        }
                    });
                    field.weigh(simd, tile, upstream, width, &mut next);
                    if mode == Mode::SignedDistance {
                        field.gather::<_, true>(simd, tile, pulls, &mut next);
                    } else {
                        field.gather::<_, false>(simd, tile, pulls, &mut next);
                    }
                })
            })?,
        }
        ensure!(
            most_pieces <= MOST_PIECES,
            "vertices has {} edges near the same pixels in item {}; simplify the outline",
            band.edges.len(),
            task.index
        );
        Ok(pulls)
    }
}

fn filled<T: Copy>(pixels: &mut [MaybeUninit<T>], value: T) -> &mut [T] {
    pixels.fill(MaybeUninit::new(value));
    // SAFETY: they have just been written.
    unsafe { pixels.assume_init_mut() }
}

pub(super) fn render<T: Real>(level: Level, shapes: &Shapes<T>, settings: &Settings<T>) -> Result<Vec<T>> {
    let (count, Settings { height, width, .. }) = (shapes.iter().len(), *settings);
    let mut images = reserve(&[count, height, width])?;
    let mut rest = images.spare_capacity_mut();
    let attach = |task: &Task<T>| {
        let pixels;
        (pixels, rest) = take(&mut rest).split_at_mut(task.pixels.len());
        pixels
    };
    map_tasks(level, shapes, settings, attach, |worker, task, pixels| worker.render(task, pixels).map(drop))?;
    // SAFETY: the bands cover the images, and each has been written.
    unsafe { images.set_len(count * height * width) };
    Ok(images)
}

/// The gradient for all coordinates, given the `upstream` one for the pixels.
pub(super) fn differentiate<T: Real>(
    level: Level,
    shapes: &Shapes<T>,
    settings: &Settings<T>,
    upstream: &Pixels<T>,
) -> Result<Vec<T>> {
    let mut gradient = zeros::<[T; 2]>(&[shapes.coordinates.len() / 2])?;
    // A shape of one band gets its own part of the gradient, and the place at which that starts.
    let (mut rest, mut taken) = (&mut gradient[..], 0);
    let attach = |task: &Task<T>| {
        let end = task.shape.rings.last().filter(|_| settings.height <= TILE)?.end;
        let first = replace(&mut taken, end);
        Some((rest.split_off_mut(..end - first)?, first))
    };
    let bands = map_tasks(level, shapes, settings, attach, |worker, task, part| {
        let pulls = worker.differentiate(task, &upstream(task.index, task.pixels.clone()))?;
        if let Some((gradient, first)) = part {
            add_pulls(gradient, first, pulls);
            return Ok(Vec::new());
        }
        // With a long reach every band has every edge, so it keeps only those that it moves.
        Ok(pulls.iter().filter(|(_, shares)| *shares != [T::zero(); 4]).copied().collect())
    })?;
    bands.iter().for_each(|pulls| add_pulls(&mut gradient, 0, pulls));
    Ok(gradient.into_flattened())
}

/// `gradient` is that of the vertices from `first` on.
fn add_pulls<T: Real>(gradient: &mut [[T; 2]], first: usize, pulls: &[Pull<T>]) {
    for &(ends, [start_x, start_y, end_x, end_y]) in pulls {
        for (vertex, [x, y]) in ends.into_iter().zip([[start_x, start_y], [end_x, end_y]]) {
            let sum = &mut gradient[vertex as usize - first];
            *sum = [sum[0] + x, sum[1] + y];
        }
    }
}

pub(super) fn dice<T: Real>(
    level: Level,
    shapes: &Shapes<T>,
    settings: &Settings<T>,
    target: &Pixels<T>,
) -> Result<Dice<Vec<T>>> {
    let bands = map_tasks(
        level,
        shapes,
        settings,
        |_| (),
        |worker, task, ()| {
            let mut room = reserve(&[task.pixels.len()])?;
            let mask = worker.render(task, &mut room.spare_capacity_mut()[..task.pixels.len()])?;
            let target = target(task.index, task.pixels.clone());
            Ok((task.index, dispatch!(level, simd => lanes::dice_sums(simd, mask, &target))))
        },
    )?;
    let mut sums = zeros::<[f64; 2]>(&[shapes.iter().len()])?;
    for (index, [overlap, total]) in bands {
        sums[index] = [sums[index][0] + overlap, sums[index][1] + total];
    }
    let of_shape =
        |&[overlap, total]: &[f64; 2]| (T::of(1.0 - (2.0 * overlap + 1.0) / (total + 1.0)), T::of(total + 1.0));
    let (loss, denominator) = sums.iter().map(of_shape).unzip();
    Ok(Dice { loss, denominator })
}
