//! The CPU paths: the inputs, checked and indexed.

mod atss;
mod boxes;
mod matrix;
mod outputs;
mod tiles;

use std::borrow::Cow;

pub(super) use atss::match_atss;
pub(super) use boxes::match_boxes;
use fearless_simd::Level;
use fearless_simd::prelude::*;
pub(super) use matrix::match_quality;
use ndarray::{ArrayRef, ArrayView, Dimension};
use tiles::{GROUP, Group, Summary, TILE};

use super::Boxes;
use super::inputs::{Form, Rows, Shapes};
use crate::base::batch::{Batch, flat};
use crate::base::boxes::upright::larger;
use crate::base::boxes::{Format, Outlines, Region, Regions};
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::{Real, Result};

/// One kind of boxes of a batch, checked.
struct HostBoxes<'a, T: Real> {
    format: Format,
    arrays: Vec<(Cow<'a, [T]>, Outlines<T>)>,
    rows: &'a Rows<'a>,
}

impl<'a, T: Real> HostBoxes<'a, T> {
    fn new<D: Dimension>(
        format: Format,
        form: &'a Form<ArrayView<T, D>>,
        rows: &'a Rows,
        images: usize,
    ) -> Result<Self> {
        rows.batch.as_ref().map_or(Ok(()), Batch::check_on_host)?;
        let outlined = |array: &'a ArrayView<T, D>| {
            let values = flat(array)?;
            Outlines::new(format, &values).map(|outlines| (values, outlines))
        };
        let boxes = Self { format, arrays: form.arrays().iter().map(outlined).collect::<Result<_>>()?, rows };
        if rows.longest() > 0 {
            (0..images).try_for_each(|image| format.check(rows.names.array, image, boxes.of(image).rows))?;
        }
        Ok(boxes)
    }

    fn of(&self, image: usize) -> Regions<'_, T> {
        let (array, rows) = self.rows.locate(image);
        let (values, outlines) = &self.arrays[array];
        outlines.regions(self.format, values).slice(rows)
    }
}

/// A call's checked boxes, and its anchors with their index.
struct Scene<'a, T: Real> {
    truths: HostBoxes<'a, T>,
    crowds: Option<HostBoxes<'a, T>>,
    anchors: (Cow<'a, [T]>, Outlines<T>),
    groups: Vec<Group<T>>,
    shapes: &'a Shapes<'a>,
}

/// One image of a [`Scene`].
struct Image<'a, T> {
    truths: Regions<'a, T>,
    crowds: Regions<'a, T>,
    anchors: Regions<'a, T>,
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
    ) -> Result<Self> {
        let (format, count) = (boxes.format, shapes.anchors);
        let truths = HostBoxes::new(format, &boxes.truths, &shapes.truths, shapes.images)?;
        let crowds = boxes.crowds.as_ref().zip(shapes.crowds.as_ref());
        let crowds = crowds.map(|(form, rows)| HostBoxes::new(format, form, rows, shapes.images)).transpose()?;
        let anchors = flat(anchors)?;
        let outlines = Outlines::new(format, &anchors)?;

        let all = outlines.regions(format, &anchors);
        let sets = (0..all.len()).step_by(count.max(1)).map(|first| all.slice(first..first + count));
        let tasks = sets
            .clone()
            .flat_map(|set| (0..count).step_by(GROUP * TILE).map(move |at| set.slice(at..at + GROUP * TILE)));
        let summarise = |group| Ok(dispatch!(level, simd => Group::new(simd, group)));
        let groups: Option<_> = cpu::map(tasks, anchors.len() / 2, summarise)?.into_iter().collect();
        if groups.is_none() {
            sets.enumerate().try_for_each(|(image, set)| format.check("anchors", image, set.rows))?;
        }
        Ok(Self { truths, crowds, anchors: (anchors, outlines), groups: groups.unwrap_or_default(), shapes })
    }

    fn image(&self, image: usize) -> Image<'_, T> {
        let (set, count) = (image % self.shapes.anchor_sets, self.shapes.anchors);
        let (groups, (anchors, outlines)) = (count.div_ceil(GROUP * TILE), &self.anchors);
        Image {
            truths: self.truths.of(image),
            crowds: self.crowds.as_ref().map(|crowds| crowds.of(image)).unwrap_or_default(),
            anchors: outlines.regions(self.truths.format, anchors).slice(set * count..(set + 1) * count),
            groups: &self.groups[set * groups..][..groups],
        }
    }

    /// `work` on each ground truth, with the results by image.
    fn map_truths<R: Send>(&self, work: impl Fn(&Image<T>, Region<T>) -> R + Sync) -> Result<Vec<Vec<R>>> {
        let images = if self.shapes.anchors == 0 { 0 } else { self.shapes.images };
        let images = cpu::collect((0..images).map(|image| self.image(image)))?;
        let tasks = images.iter().flat_map(|image| image.truths.iter().map(move |truth| (image, truth)));
        let nanoseconds = tasks.clone().count() * (1000 + self.shapes.anchors / 64);
        let mut results = cpu::map(tasks, nanoseconds, |(image, truth)| Ok(work(image, truth)))?.into_iter();
        Ok(images.iter().map(|image| results.by_ref().take(image.truths.len()).collect()).collect())
    }
}

/// `None` if a value is NaN.
#[inline(always)]
fn maximum<S: Simd, T: Real>(simd: S, values: &[T]) -> Option<T> {
    let chunks = values.chunks_exact(T::Native::<S>::LEN);
    let (rest, mut highest) = (chunks.remainder(), T::Native::<S>::splat(simd, T::neg_infinity()));
    let mut bad = highest.is_nan();
    for chunk in chunks {
        let vector = T::Native::<S>::from_slice(simd, chunk);
        (highest, bad) = (highest.max(vector), bad | vector.is_nan());
    }
    let is_bad = bad.any_true() || rest.iter().any(|value| value.is_nan());
    (!is_bad).then_some(rest.iter().copied().fold(highest.reduce_max(), larger))
}

/// Lets one more ground truth, with its `values`, compete for each proposal.
#[inline(always)]
fn compete<T: Real>(quality: &mut [T], best: &mut [i32], values: &[T], truth: usize) {
    for ((quality, best), &value) in quality.iter_mut().zip(best).zip(values) {
        // Ground truths come in rising order, so maxima will do, and they vectorise.
        *best = (*best).max(if value > *quality { truth as i32 } else { 0 });
        *quality = larger(value, *quality);
    }
}
