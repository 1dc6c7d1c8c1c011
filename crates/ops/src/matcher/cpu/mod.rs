//! The CPU paths: the host's view of the inputs, and the outputs that tasks share out.

mod atss;
mod boxes;
mod matrix;
mod tiles;

use std::borrow::Cow;

pub(super) use atss::match_atss;
pub(super) use boxes::match_boxes;
use fearless_simd::{Level, dispatch};
pub(super) use matrix::match_quality;
use ndarray::{ArrayRef, ArrayView, Dimension};
use tiles::{GROUP, Group, Summary, TILE};

use super::geometry::Xyxy;
use super::inputs::{Form, Rows, Shapes, check_boxes};
use super::options::Rule;
use super::{BACKGROUND, Boxes, HostMatches, Matches, Rescue};
use crate::batch::{Batch, flat};
use crate::{Real, Result, cpu};

/// One kind of boxes of a batch, checked.
struct HostBoxes<'a, T: Real> {
    arrays: Vec<Cow<'a, [T]>>,
    rows: &'a Rows<'a>,
}

impl<'a, T: Real> HostBoxes<'a, T> {
    fn new<D: Dimension>(form: &'a Form<ArrayView<T, D>>, rows: &'a Rows, images: usize) -> Result<Self> {
        rows.batch.as_ref().map_or(Ok(()), check_on_host)?;
        let boxes = Self { arrays: form.arrays().iter().map(|array| flat(array)).collect::<Result<_>>()?, rows };
        if rows.longest() > 0 {
            (0..images).try_for_each(|image| check_boxes(rows.names.array, image, boxes.of(image)))?;
        }
        Ok(boxes)
    }

    fn of(&self, image: usize) -> &[Xyxy<T>] {
        let (array, rows) = self.rows.locate(image);
        &self.arrays[array].as_chunks().0[rows]
    }
}

fn check_on_host(batch: &Batch) -> Result<()> {
    Batch::on_host(batch.names, &[batch.items, batch.room, batch.width], batch.sizes).map(drop)
}

/// A call's checked boxes, and its anchors with their index.
struct Scene<'a, T: Real> {
    truths: HostBoxes<'a, T>,
    crowds: Option<HostBoxes<'a, T>>,
    anchors: Cow<'a, [T]>,
    groups: Vec<Group<T>>,
    shapes: &'a Shapes<'a>,
}

/// One image of a [`Scene`].
struct Image<'a, T> {
    truths: &'a [Xyxy<T>],
    crowds: &'a [Xyxy<T>],
    anchors: &'a [Xyxy<T>],
    groups: &'a [Group<T>],
}

impl<T> Image<'_, T> {
    #[inline(always)]
    fn summary(&self, tile: usize) -> &Summary<T> {
        &self.groups[tile / GROUP].tiles[tile % GROUP]
    }
}

impl<'a, T: Real> Scene<'a, T> {
    fn new<D: Dimension, E: Dimension>(
        level: Level,
        boxes: &'a Boxes<ArrayView<T, D>>,
        anchors: &'a ArrayRef<T, E>,
        shapes: &'a Shapes,
        with_centers: bool,
    ) -> Result<Self> {
        let truths = HostBoxes::new(&boxes.truths, &shapes.truths, shapes.images)?;
        let crowds = boxes.crowds.as_ref().zip(shapes.crowds.as_ref());
        let crowds = crowds.map(|(form, rows)| HostBoxes::new(form, rows, shapes.images)).transpose()?;
        let anchors = flat(anchors)?;

        let sets = anchors.as_chunks().0.chunks(shapes.anchors.max(1));
        let tasks = sets.clone().flat_map(|set| set.chunks(GROUP * TILE));
        let summarise = |group| Ok(dispatch!(level, simd => Group::new(simd, group, with_centers)));
        let groups: Option<_> = cpu::map(tasks, anchors.len() / 2, summarise)?.into_iter().collect();
        if groups.is_none() {
            sets.enumerate().try_for_each(|(image, set)| check_boxes("anchors", image, set))?;
        }
        Ok(Self { truths, crowds, anchors, groups: groups.unwrap_or_default(), shapes })
    }

    fn image(&self, image: usize) -> Image<'_, T> {
        let (set, count) = (image % self.shapes.anchor_sets, self.shapes.anchors);
        let groups = count.div_ceil(GROUP * TILE);
        Image {
            truths: self.truths.of(image),
            crowds: self.crowds.as_ref().map_or(&[], |crowds| crowds.of(image)),
            anchors: &self.anchors.as_chunks().0[set * count..][..count],
            groups: &self.groups[set * groups..][..groups],
        }
    }

    /// `work` on each ground truth, with the results by image.
    fn map_truths<R: Send>(&self, work: impl Fn(&Image<T>, Xyxy<T>) -> R + Sync) -> Result<Vec<Vec<R>>> {
        let images = if self.shapes.anchors == 0 { 0 } else { self.shapes.images };
        let images: Vec<_> = (0..images).map(|image| self.image(image)).collect();
        let tasks = images.iter().flat_map(|image| image.truths.iter().map(move |&truth| (image, truth)));
        let nanoseconds = tasks.clone().count() * (1000 + self.shapes.anchors / 64);
        let mut results = cpu::map(tasks, nanoseconds, |(image, truth)| Ok(work(image, truth)))?.into_iter();
        Ok(images.iter().map(|image| results.by_ref().take(image.truths.len()).collect()).collect())
    }
}

/// A call's results, which start out as zeros.
struct Outputs<T> {
    matches: Vec<i64>,
    quality: Option<Vec<T>>,
    best: Option<Vec<i64>>,
}

impl<T: Real> Outputs<T> {
    fn new(shape: &[usize], with_quality: bool, with_best: bool) -> Result<Self> {
        Ok(Self {
            matches: cpu::zeros(shape)?,
            quality: with_quality.then(|| cpu::zeros(shape)).transpose()?,
            best: with_best.then(|| cpu::zeros(shape)).transpose()?,
        })
    }

    fn all(&mut self) -> Part<'_, T> {
        Part { matches: &mut self.matches, quality: self.quality.as_deref_mut(), best: self.best.as_deref_mut() }
    }

    /// Cuts each image's `proposals` into parts of `size`: the image, the part's number in it, and the part.
    fn parts(&mut self, proposals: usize, size: usize) -> impl Iterator<Item = (usize, usize, Part<'_, T>)> {
        let images = self.all().chunks(proposals).enumerate();
        images.flat_map(move |(image, all)| all.chunks(size).enumerate().map(move |(at, part)| (image, at, part)))
    }

    fn finish(self, shape: &[usize]) -> Result<HostMatches<T>> {
        Ok(Matches {
            matches: cpu::shaped(shape, self.matches)?,
            quality: self.quality.map(|values| cpu::shaped(shape, values)).transpose()?,
            best: self.best.map(|values| cpu::shaped(shape, values)).transpose()?,
        })
    }
}

/// The results of some consecutive proposals.
struct Part<'a, T> {
    matches: &'a mut [i64],
    quality: Option<&'a mut [T]>,
    best: Option<&'a mut [i64]>,
}

impl<T: Real> Part<'_, T> {
    #[inline(always)]
    fn chunks(mut self, size: usize) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let next = ..size.min(self.matches.len());
            let matches = self.matches.split_off_mut(next).filter(|matches| !matches.is_empty())?;
            let quality = self.quality.as_mut().and_then(|rest| rest.split_off_mut(next));
            Some(Part { matches, quality, best: self.best.as_mut().and_then(|rest| rest.split_off_mut(next)) })
        })
    }

    /// Labels proposals by their highest quality and its ground truth. Values beyond the part are unused.
    #[inline(always)]
    fn label<const N: usize>(&mut self, rule: &Rule<T>, quality: &[T; N], best: &[i32; N]) {
        self.matches.iter_mut().zip(&rule.apply(quality, best)).for_each(|(to, &from)| *to = from.into());
        if let Some(out) = &mut self.quality {
            out.copy_from_slice(&quality[..self.matches.len()]);
        }
        if let Some(out) = &mut self.best {
            out.iter_mut().zip(best).for_each(|(to, &from)| *to = from.into());
        }
    }

    /// For an image with no ground truth.
    fn label_background(&mut self) {
        self.matches.fill(BACKGROUND);
        self.best.iter_mut().for_each(|best| best.fill(BACKGROUND));
    }

    /// Rescues the proposal `at`. Ground truths take their turns in rising order.
    fn rescue(&mut self, rescue: Rescue, at: usize, own_best: i32, truth: usize, quality: T) {
        if rescue == Rescue::Keep {
            self.matches[at] = own_best.into();
        } else {
            self.assign(at, truth, quality);
        }
    }

    fn assign(&mut self, at: usize, truth: usize, quality: T) {
        self.matches[at] = truth as i64;
        self.quality.iter_mut().for_each(|out| out[at] = quality);
    }
}

/// Lets one more ground truth, with its `values`, compete for each proposal.
#[inline(always)]
fn compete<T: Real>(quality: &mut [T], best: &mut [i32], values: &[T], truth: usize) {
    for ((quality, best), &value) in quality.iter_mut().zip(best).zip(values) {
        (*quality, *best) = if value > *quality { (value, truth as i32) } else { (*quality, *best) };
    }
}
