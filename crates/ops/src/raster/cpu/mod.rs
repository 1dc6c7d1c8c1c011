//! Rasterization on the CPU: runs a mode's rasterizer on each band of rows, and puts the results together.

mod bands;
pub(super) mod coco;
mod coverage;
mod distance;
mod gradient;
mod lanes;
mod prefetcher;
mod tiles;

use std::borrow::Cow;
use std::mem::replace;
use std::ops::Range;

use fearless_simd::Level;

use self::bands::{Bands, Rasterizer};
use self::coverage::Coverage;
use self::gradient::add_to_vertices;
use super::layout::Shapes;
use super::scratch::{extend, grow, in_parts};
use super::settings::Settings;
use super::{Dice, Mode};
use crate::base::cpu::{Progress, dispatch, for_each, map, reserve, zeros};
use crate::{Real, Result};

/// Given a shape's index and a range of the whole batch's pixels, the values there.
type Pixels<'a, T> = dyn Fn(usize, Range<usize>) -> Result<Cow<'a, [T]>> + Sync + 'a;

/// What the tasks of a call share.
struct Job<'a, T: Real> {
    level: Level,
    settings: &'a Settings<T>,
    bands: Bands<'a, T>,
}

impl<'a, T: Real> Job<'a, T> {
    fn new(level: Level, shapes: &'a Shapes<T>, settings: &'a Settings<T>) -> Self {
        Self { level, settings, bands: Bands::new(shapes, settings) }
    }

    fn rasterizer(&self) -> Box<dyn Rasterizer<T> + '_> {
        match self.settings.mode {
            Mode::Coverage => Box::new(Coverage::new(self.level, self.settings.falloff.shift)),
            _ => distance::rasterizer(self.level, self.settings),
        }
    }
}

pub(super) fn render<T: Real>(level: Level, shapes: &Shapes<T>, settings: &Settings<T>) -> Result<Vec<T>> {
    let size = [shapes.len(), settings.height, settings.width];
    let mut images = reserve(&size)?;
    let (job, mut rest) = (Job::new(level, shapes, settings), images.spare_capacity_mut());
    let tasks = job.bands.tasks().map(|task| {
        let count = job.bands.get(task.end - 1).pixels.end - job.bands.get(task.start).pixels.start;
        (task, rest.split_off_mut(..count).expect("the bands lie in the images"))
    });
    for_each(tasks, job.bands.nanoseconds(), |(task, mut pixels)| {
        let mut rasterizer = job.rasterizer();
        for band in task.map(|number| job.bands.get(number)) {
            rasterizer.render(&band, pixels.split_off_mut(..band.pixels.len()).expect("the band lies in the task"))?;
        }
        Ok(())
    })?;
    // SAFETY: the bands cover the images, and each has been written.
    unsafe { images.set_len(size.iter().product()) };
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
    if settings.mode == Mode::HardMask {
        return Ok(gradient.into_flattened());
    }
    let (job, mut rest, mut taken) = (Job::new(level, shapes, settings), &mut gradient[..], 0);
    // With one band to an image no two tasks share a vertex, so each adds straight to its own part of the gradient.
    let mut own_part = |task: &Range<usize>| {
        let end = task.clone().rev().find_map(|item| shapes.get(item).rings.last())?.end;
        let first = replace(&mut taken, end);
        Some((rest.split_off_mut(..end - first)?, first))
    };
    let tasks = job.bands.tasks().map(|task| (if job.bands.per_image == 1 { own_part(&task) } else { None }, task));
    let postponed = map(tasks, job.bands.nanoseconds(), |(mut own, task)| {
        let (mut rasterizer, mut postponed) = (job.rasterizer(), Vec::new());
        for band in task.map(|number| job.bands.get(number)) {
            let edges = rasterizer.differentiate(&band, &upstream(band.item, band.pixels.clone())?)?;
            in_parts(edges.len(), |part| {
                if let Some((gradient, first)) = &mut own {
                    add_to_vertices(gradient, *first, &edges[part]);
                } else {
                    // With a wide falloff every band lists every edge, so only those with a gradient are kept.
                    let nonzero = edges[part].iter().filter(|(_, gradient)| *gradient != [T::zero(); 4]);
                    grow(&mut postponed, nonzero.clone().count())?;
                    postponed.extend(nonzero);
                }
                Ok(())
            })?;
        }
        Ok(postponed)
    })?;
    let mut progress = Progress::default();
    for edges in postponed.iter().flat_map(|edges| edges.chunks(4096)) {
        progress.advance(5 * edges.len())?;
        add_to_vertices(&mut gradient, 0, edges);
    }
    Ok(gradient.into_flattened())
}

pub(super) fn dice<T: Real>(
    level: Level,
    shapes: &Shapes<T>,
    settings: &Settings<T>,
    target: &Pixels<T>,
) -> Result<Dice<Vec<T>>> {
    let job = Job::new(level, shapes, settings);
    let mut sums = zeros::<[f64; 2]>(&[job.bands.len()])?;
    let mut rest = &mut sums[..];
    let tasks = job.bands.tasks().map(|task| (rest.split_off_mut(..task.len()).expect("each band has sums"), task));
    for_each(tasks, job.bands.nanoseconds(), |(sums, task)| {
        let (mut rasterizer, mut scratch) = (job.rasterizer(), Vec::new());
        for (sums, band) in sums.iter_mut().zip(task.map(|number| job.bands.get(number))) {
            grow(&mut scratch, band.pixels.len())?;
            let mask = rasterizer.render(&band, &mut scratch.spare_capacity_mut()[..band.pixels.len()])?;
            let target = target(band.item, band.pixels)?;
            in_parts(mask.len(), |part| {
                dispatch!(level, simd => lanes::add_dice_sums(simd, &mask[part.clone()], &target[part], sums));
                Ok(())
            })?;
        }
        Ok(())
    })?;
    let (per_image, mut dice) = (job.bands.per_image, Dice::new(Vec::new(), Vec::new()));
    let sum = |item: usize, which: usize| -> f64 {
        sums[item * per_image..][..per_image].iter().map(|sums| sums[which]).sum()
    };
    let loss = |item| T::of(1.0 - (2.0 * sum(item, 0) + 1.0) / (sum(item, 1) + 1.0));
    extend(&mut dice.loss, shapes.len(), |items| items.map(loss))?;
    extend(&mut dice.denominator, shapes.len(), |items| items.map(|item| T::of(sum(item, 1) + 1.0)))?;
    Ok(dice)
}
