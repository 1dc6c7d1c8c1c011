//! Rasterization on the CPU. A task is a band of 64 rows of one image, whatever the number of threads.
//!
//! The modes that follow from a distance take the band tile by tile. Each edge is measured only against the blocks of
//! pixels that it may be nearest to, and a pixel's side comes from where the edges cross its row.

mod band;
pub(super) mod coco;
mod coverage;
mod field;

use std::borrow::Cow;
use std::mem::MaybeUninit;
use std::ops::Range;

use fearless_simd::{Level, dispatch};

use self::band::{Area, Band};
use self::field::{Block, Field};
use super::layout::Shapes;
use super::shape::Shape;
use super::{Dice, Mode, Settings};
use crate::cpu::{for_each, map, prefetch, reserve, zeros};
use crate::{Real, Result};

/// The side of a tile, and the height of a band.
const TILE: usize = 64;
/// The side of a block of pixels.
const BLOCK: usize = 4;
/// The blocks along a side of a tile.
const BLOCKS: usize = TILE / BLOCK;

type Vector<T, S> = <T as fearless_simd::SimdFloatElement>::Native<S>;

/// The places of an edge's ends in the batch, and their shares of the gradient.
type Pull<T> = ([u32; 2], [T; 4]);

/// Given a shape and a run of pixels of the whole batch, the values there.
type Pixels<'a, T> = dyn Fn(usize, Range<usize>) -> Cow<'a, [T]> + Sync + 'a;

/// A pixel's index as a coordinate. Going through `i32` makes it one instruction.
#[inline(always)]
fn position<T: Real>(index: usize) -> T {
    T::of(f64::from(index as i32))
}

/// The way back, for a whole number. The sum's lowest bits hold it, which spares the checks of a cast.
#[inline(always)]
fn index<T: Real>(position: T) -> usize {
    (position.as_f64() + (1_u64 << 52) as f64).to_bits() as u32 as usize
}

/// The first of the pixels that is at or beyond a coordinate, or their end.
#[inline(always)]
fn ceil_within<T: Real>(coordinate: T, pixels: &Range<usize>) -> usize {
    let (low, high) = (position::<T>(pixels.start), position::<T>(pixels.end));
    let coordinate = if coordinate > low { coordinate } else { low };
    index((if coordinate < high { coordinate } else { high }).ceil())
}

struct Task<'a, T> {
    index: usize,
    shape: Shape<'a, T>,
    ring_signs: &'a [f64],
    area: Area,
    /// The band's place among all pixels of the batch.
    pixels: Range<usize>,
}

/// Calls `work` with the tasks, in the order of their pixels, and a rough count of the nanoseconds that they take.
fn with_tasks<T: Real, R>(
    shapes: &Shapes<T>,
    &Settings { mode, height, width, .. }: &Settings<T>,
    work: impl FnOnce(&mut dyn Iterator<Item = Task<T>>, usize) -> Result<R>,
) -> Result<R> {
    let signs = match mode {
        Mode::Coverage => map(shapes.iter(), 5 * shapes.coordinates.len(), |shape| Ok(shape.ring_signs()))?,
        _ => Vec::new(),
    };
    let mut tasks = shapes.iter().enumerate().flat_map(|(index, shape)| {
        let ring_signs = signs.get(index).map_or(&[][..], Vec::as_slice);
        (0..if width > 0 { height } else { 0 }).step_by(TILE).map(move |top| {
            let rows = top..height.min(top + TILE);
            let pixels = (index * height + rows.start) * width..(index * height + rows.end) * width;
            Task { index, shape, ring_signs, area: Area { columns: 0..width, rows }, pixels }
        })
    });
    work(&mut tasks, shapes.iter().len() * height * width / 2 + 20 * shapes.coordinates.len())
}

impl<T: Real> Task<'_, T> {
    /// Writes the band to `pixels`, which are zero.
    fn render(&self, level: Level, settings: &Settings<T>, pixels: &mut [T]) {
        let &Settings { mode, width, falloff, .. } = settings;
        match mode {
            Mode::Coverage => coverage::render(&self.shape, self.ring_signs, falloff.shift, &self.area, pixels),
            Mode::SignedDistance if self.shape.len() == 0 => pixels.fill(T::neg_infinity()),
            _ => dispatch!(level, simd => {
                let band = Band::survey(simd, &self.shape, self.area.clone(), &falloff);
                if !band.edges.is_empty() {
                    let mut squared = [Block::splat(falloff.cutoff); _];
                    let mut field = Field::new(mode, falloff, &mut squared);
                    band.for_each_tile(#[inline(always)] |tile| {
                        field.measure(simd, tile, |_| ());
                        field.render(simd, tile, &mut pixels[tile.area.columns.start..], width);
                    });
                }
            }),
        }
    }

    fn differentiate(&self, level: Level, settings: &Settings<T>, upstream: &[T]) -> Vec<Pull<T>> {
        let &Settings { mode, width, falloff, .. } = settings;
        match mode {
            Mode::Coverage => {
                coverage::differentiate(&self.shape, self.ring_signs, falloff.shift, &self.area, upstream)
            }
            Mode::HardMask => Vec::new(),
            _ => dispatch!(level, simd => {
                let band = Band::survey(simd, &self.shape, self.area.clone(), &falloff);
                let mut pulls = Vec::from_iter(band.edges.iter().map(|edge| (edge.ends, [T::zero(); 4])));
                if !pulls.is_empty() {
                    let mut squared = [Block::splat(falloff.cutoff); _];
                    let mut weights = [Block::splat(T::zero()); _];
                    let mut field = Field::new(mode, falloff, &mut squared);
                    band.for_each_tile(#[inline(always)] |tile| {
                        let upstream = &upstream[tile.area.columns.start..];
                        field.measure(simd, tile, #[inline(always)] |(left, top)| {
                            (top..top + BLOCK).for_each(|row| prefetch(upstream.as_ptr().wrapping_add(row * width + left)));
                        });
                        field.weigh(simd, tile, upstream, width, &mut weights);
                        field.gather(simd, tile, &mut weights, &mut pulls);
                    });
                }
                // A band keeps only what it has to say, as signed distances look at every edge.
                if self.area.rows.len() < settings.height {
                    pulls.retain(|(_, shares)| *shares != [T::zero(); 4]);
                    pulls.shrink_to_fit();
                }
                pulls
            }),
        }
    }
}

pub(super) fn render<T: Real>(level: Level, shapes: &Shapes<T>, settings: &Settings<T>) -> Result<Vec<T>> {
    let (count, Settings { height, width, .. }) = (shapes.iter().len(), *settings);
    let mut images = reserve(&[count, height, width])?;
    with_tasks(shapes, settings, |tasks, nanoseconds| {
        let mut rest = images.spare_capacity_mut();
        let tasks = tasks.map(|task| (rest.split_off_mut(..task.pixels.len()).expect("bands fit their images"), task));
        for_each(tasks, nanoseconds, |(pixels, task)| {
            // Clearing a band just before it is drawn leaves it in the cache.
            pixels.fill(MaybeUninit::new(T::zero()));
            // SAFETY: they have just been written.
            task.render(level, settings, unsafe { pixels.assume_init_mut() });
            Ok(())
        })
    })?;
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
    let pulls = with_tasks(shapes, settings, |tasks, nanoseconds| {
        map(tasks, nanoseconds, |task| {
            Ok(task.differentiate(level, settings, &upstream(task.index, task.pixels.clone())))
        })
    })?;
    let mut gradient = zeros::<T>(&[shapes.coordinates.len()])?;
    for (ends, shares) in pulls.iter().flatten() {
        for (coordinate, &share) in shares.iter().enumerate() {
            gradient[2 * ends[coordinate / 2] as usize + coordinate % 2] += share;
        }
    }
    Ok(gradient)
}

pub(super) fn dice<T: Real>(
    level: Level,
    shapes: &Shapes<T>,
    settings: &Settings<T>,
    target: &Pixels<T>,
) -> Result<Dice<Vec<T>>> {
    let bands = with_tasks(shapes, settings, |tasks, nanoseconds| {
        map(tasks, nanoseconds, |task| {
            let mut mask = zeros(&[task.pixels.len()])?;
            task.render(level, settings, &mut mask);
            let target = target(task.index, task.pixels);
            Ok((task.index, dispatch!(level, simd => field::dice_sums(simd, &mask, &target))))
        })
    })?;
    let mut sums = zeros::<[f64; 2]>(&[shapes.iter().len()])?;
    for (index, [overlap, total]) in bands {
        sums[index] = [sums[index][0] + overlap, sums[index][1] + total];
    }
    let of_shape =
        |&[overlap, total]: &[f64; 2]| (T::of(1.0 - (2.0 * overlap + 1.0) / (total + 1.0)), T::of(total + 1.0));
    let (loss, denominator) = sums.iter().map(of_shape).unzip();
    Ok(Dice { loss, denominator })
}
