//! The forms in which boxes come, and the checks of shapes and values.

use std::ops::Range;

use ndarray::{ArrayRef, ArrayView, Dimension};

use super::Options;
use super::geometry::{MAX_COORDINATE, Xyxy, is_valid};
use crate::batch::{Batch, Names, TASK_BYTES, copied};
use crate::cpu::afford;
use crate::error::ensure;
use crate::{Error, Ints, Real, Result, Sizes};

/// The most ground truths or proposals in an image, so that kernels can count in 32 bits.
const MOST: usize = 1 << 30;

/// A batch's ground truths as x1, y1, x2, y2, in `ndarray` views or device views `A`.
#[derive(Clone, Debug)]
pub struct Boxes<'a, A> {
    pub(super) truths: Form<'a, A>,
    pub(super) crowds: Option<Form<'a, A>>,
    pub(super) crowd_threshold: f64,
}

#[derive(Clone, Debug)]
pub(super) enum Form<'a, A> {
    Array(A, Option<Ints<'a>>),
    List(Vec<A>),
}

impl<'a, A> Boxes<'a, A> {
    /// One image's `[G, 4]`, or a batch's `[B, G, 4]`.
    pub fn new(boxes: A) -> Self {
        Self::of(Form::Array(boxes, None))
    }

    /// `[B, G, 4]`, of which image `b` uses the first `lengths[b]` rows.
    pub fn padded(boxes: A, lengths: impl Into<Ints<'a>>) -> Self {
        Self::of(Form::Array(boxes, Some(lengths.into())))
    }

    /// One `[G, 4]` for each image.
    pub fn list(images: impl IntoIterator<Item = A>) -> Self {
        Self::of(Form::List(images.into_iter().collect()))
    }

    /// Adds crowd regions. An anchor with more than the share `threshold` of its area in one of them
    /// is ignored, and is no ground truth's best or candidate.
    pub fn ignoring(self, crowds: Self, threshold: f64) -> Self {
        Self { crowds: Some(crowds.truths), crowd_threshold: threshold, ..self }
    }

    fn of(truths: Form<'a, A>) -> Self {
        Self { truths, crowds: None, crowd_threshold: 1.0 }
    }
}

impl<'a, A> Form<'a, A> {
    pub fn arrays(&self) -> &[A] {
        match self {
            Self::Array(array, _) => std::slice::from_ref(array),
            Self::List(arrays) => arrays,
        }
    }
}

/// Where the boxes of each image lie.
pub(super) struct Rows<'a> {
    pub names: Names,
    /// Absent for a list.
    pub batch: Option<Batch<'a>>,
    listed: Vec<usize>,
}

impl<'a> Rows<'a> {
    fn new<A>(names: Names, form: &Form<'a, A>, shape_of: impl Fn(&A) -> &[usize]) -> Result<Self> {
        let name = names.array;
        let rows = match form {
            Form::Array(array, lengths) => {
                let shape = with_columns(shape_of(array));
                ensure!(
                    matches!(shape, [_, 4] | [_, _, 4]),
                    "{name} has shape {shape:?}; give [G, 4], [B, G, 4] or a list of [G, 4]"
                );
                let batch = Batch::new(names, shape, lengths.map_or(Sizes::Full, Sizes::Lengths))?;
                Self { names, batch: Some(batch), listed: Vec::new() }
            }
            Form::List(arrays) => {
                let count = |(image, array)| match with_columns(shape_of(array)) {
                    &[rows, 4] => Ok(rows),
                    shape => Err(Error::Value(format!("{name}[{image}] has shape {shape:?}; give [G, 4]"))),
                };
                Self { names, batch: None, listed: arrays.iter().enumerate().map(count).collect::<Result<_>>()? }
            }
        };
        ensure!(rows.longest() <= MOST, "{name} has {} boxes in an image; give at most {MOST}", rows.longest());
        Ok(rows)
    }

    /// Absent if one `[G, 4]` serves every image.
    fn images(&self) -> Option<usize> {
        self.batch.map_or(Some(self.listed.len()), |batch| batch.batched.then_some(batch.items))
    }

    /// The most boxes that an image has, or may have.
    pub fn longest(&self) -> usize {
        self.batch.map_or_else(|| self.listed.iter().copied().max().unwrap_or(0), |batch| batch.longest())
    }

    /// Which of the form's arrays holds an image's boxes, and in which rows.
    pub fn locate(&self, image: usize) -> (usize, Range<usize>) {
        match self.batch {
            Some(batch) => (0, batch.range(if batch.batched { image } else { 0 })),
            None => (image, 0..self.listed[image]),
        }
    }
}

/// An image with no annotations often comes as an array of shape `[0]`.
fn with_columns(shape: &[usize]) -> &[usize] {
    if shape == [0] { &[0, 4] } else { shape }
}

/// The checked shapes of a call on boxes.
pub(super) struct Shapes<'a> {
    pub truths: Rows<'a>,
    pub crowds: Option<Rows<'a>>,
    pub images: usize,
    /// 1 if the images share their anchors.
    pub anchor_sets: usize,
    pub anchors: usize,
    pub result: Vec<usize>,
}

impl<'a> Shapes<'a> {
    pub fn new<A>(boxes: &Boxes<'a, A>, shape_of: impl Fn(&A) -> &[usize], anchors: &[usize]) -> Result<Self> {
        let (sets, count) = match *with_columns(anchors) {
            [count, 4] => (None, count),
            [sets, count, 4] => (Some(sets), count),
            _ => return Err(Error::Value(format!("anchors has shape {anchors:?}; give [P, 4] or [B, P, 4]"))),
        };
        ensure!(count <= MOST, "anchors has shape {anchors:?}; give at most {MOST} for an image");
        let crowd_names = Names { lengths: "crowd_lengths", ..Names::plain("crowds") };
        let truths = Rows::new(Names::plain("boxes"), &boxes.truths, &shape_of)?;
        let crowds = boxes.crowds.as_ref().map(|form| Rows::new(crowd_names, form, &shape_of)).transpose()?;

        let batch = truths.images().or(sets);
        let images = batch.unwrap_or(1);
        for (name, given) in [("anchors", sets), ("crowds", crowds.as_ref().and_then(Rows::images))] {
            let given = given.unwrap_or(images);
            ensure!(given == images, "{name} holds {given} images, but the batch has {images}; give one for each");
        }
        for batch in [Some(&truths), crowds.as_ref()].into_iter().flatten().filter_map(|rows| rows.batch) {
            let Names { array, lengths, .. } = batch.names;
            ensure!(
                batch.table().is_none() || batch.items == images,
                "{lengths} is given, but {array} has no batch axis; give [{images}, G, 4]"
            );
        }
        let result = batch.into_iter().chain([count]).collect();
        Ok(Self { truths, crowds, images, anchor_sets: sets.unwrap_or(1), anchors: count, result })
    }
}

/// The bytes of a proposal's results, given whether its quality and its best ground truth are among them.
pub(super) fn result_bytes<T>(with_quality: bool, with_best: bool) -> usize {
    size_of::<i64>() * (1 + usize::from(with_best)) + size_of::<T>() * usize::from(with_quality)
}

/// Refuses a CPU call on boxes that does not fit in memory. With `surveyed`, each ground truth is a task.
pub(super) fn afford_boxes<T, D: Dimension, E: Dimension>(
    boxes: &Boxes<ArrayView<T, D>>,
    anchors: &ArrayRef<T, E>,
    result_bytes: usize,
    surveyed: bool,
) -> Result<()> {
    let Shapes { truths, images, anchors: count, .. } = Shapes::new(boxes, |array| array.shape(), anchors.shape())?;
    let arrays = [Some(&boxes.truths), boxes.crowds.as_ref()].into_iter().flatten().flat_map(Form::arrays);
    let copies = arrays.map(|array| copied(array)).fold(copied(anchors), usize::saturating_add);
    let truths = match truths.batch {
        _ if !surveyed => 0,
        Some(batch) if batch.table().is_none() => images.saturating_mul(batch.room),
        _ => (0..images).map(|image| truths.locate(image).1.len()).sum(),
    };
    let tasks = [images.saturating_add(truths), count.min(1), TASK_BYTES];
    afford(format_args!("{images} images of {count} anchors"), &[&[copies], &[images, count, result_bytes], &tasks])
}

/// The same for a matrix, whose rescue keeps each proposal's best row, and each row's highest value.
pub(super) fn afford_matrix<T, D: Dimension>(
    quality: &ArrayRef<T, D>,
    lengths: Option<Ints>,
    options: &Options,
) -> Result<()> {
    let (batch, rescues) = (matrix_batch(quality.shape(), lengths)?, usize::from(options.rescue.is_some()));
    let each = result_bytes::<T>(options.return_quality, options.return_best) + rescues * size_of::<i32>();
    let (rows, tasks) =
        ([batch.rows(), batch.width.min(rescues), size_of::<T>()], [batch.items, batch.width.min(1), TASK_BYTES]);
    let parts: [&[usize]; _] = [&[copied(quality)], &[batch.items, batch.width, each], &rows, &tasks];
    afford(format_args!("the matches of quality {:?}", quality.shape()), &parts)
}

/// The checked shape of a quality matrix: `room` rows of `width` proposals.
pub(super) fn matrix_batch<'a>(shape: &[usize], lengths: Option<Ints<'a>>) -> Result<Batch<'a>> {
    ensure!(matches!(shape.len(), 2 | 3), "quality has shape {shape:?}; give [G, P] or [B, G, P]");
    let batch = Batch::new(Names::plain("quality"), shape, lengths.map_or(Sizes::Full, Sizes::Lengths))?;
    ensure!(batch.room.max(batch.width) <= MOST, "quality has shape {shape:?}; give at most {MOST} rows and columns");
    Ok(batch)
}

/// Names the first box of an image that is bad input.
pub(super) fn check_boxes<T: Real>(name: &str, image: usize, boxes: &[Xyxy<T>]) -> Result<()> {
    let Some(row) = boxes.iter().position(|&corners| !is_valid(corners)) else { return Ok(()) };
    let corners = boxes[row];
    let remedy = if corners.iter().all(|value| value.abs() <= T::of(MAX_COORDINATE)) {
        "give x1, y1, x2, y2 with x1 <= x2 and y1 <= y2. Are the boxes xywh?".into()
    } else {
        format!("give finite coordinates within {MAX_COORDINATE:e} of zero")
    };
    Err(Error::Value(format!("{name} holds {corners:?} in item {image}, row {row}; {remedy}")))
}
