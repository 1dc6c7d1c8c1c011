//! The forms in which boxes come, and the checks of shapes and values.

use std::convert::Infallible;
use std::ops::Range;
use std::result::Result as StdResult;

use crate::base::batch::{Batch, Names};
use crate::base::boxes::Format;
use crate::base::error::ensure;
use crate::{Error, Ints, Result, Sizes};

/// The most ground truths or proposals in an image, so that kernels can count in 32 bits.
const MOST: usize = 1 << 30;

/// A batch's ground truths, in `ndarray` views or device views `A`. They are xyxy unless given another
/// [`format`](Self::format), whose number of columns then stands for the 4 in these shapes.
#[derive(Clone, Debug)]
pub struct Boxes<'a, A> {
    pub(super) truths: Form<'a, A>,
    pub(super) crowds: Option<Form<'a, A>>,
    pub(super) crowd_threshold: f64,
    pub(super) format: Format,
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

    /// Says how the ground truths, the crowd regions and the anchors are written.
    pub fn format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// The arrays of the ground truths.
    #[doc(hidden)]
    pub fn arrays(&self) -> &[A] {
        self.truths.arrays()
    }

    /// The same boxes in other arrays.
    #[doc(hidden)]
    pub fn map<'b, B>(&'b self, convert: impl Fn(&'b A) -> B) -> Boxes<'a, B> {
        let Ok(boxes) = self.try_map(|array| Ok::<_, Infallible>(convert(array)));
        boxes
    }

    /// As `map`, with a conversion that can fail.
    #[doc(hidden)]
    pub fn try_map<'b, B, E>(&'b self, convert: impl Fn(&'b A) -> StdResult<B, E>) -> StdResult<Boxes<'a, B>, E> {
        let form = |form: &'b Form<'a, A>| match form {
            Form::Array(array, lengths) => Ok(Form::Array(convert(array)?, *lengths)),
            Form::List(arrays) => arrays.iter().map(&convert).collect::<StdResult<_, E>>().map(Form::List),
        };
        let (truths, crowds) = (form(&self.truths)?, self.crowds.as_ref().map(form).transpose()?);
        Ok(Boxes { truths, crowds, crowd_threshold: self.crowd_threshold, format: self.format })
    }

    fn of(truths: Form<'a, A>) -> Self {
        Self { truths, crowds: None, crowd_threshold: 1.0, format: Format::Xyxy }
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
    /// An image with no annotations often comes as an array of shape `[0]`.
    fn new<A>(names: Names, form: &Form<'a, A>, columns: usize, shape_of: impl Fn(&A) -> &[usize]) -> Result<Self> {
        let (name, formats) = (names.array, Format::columns_by_format());
        let rows = match form {
            Form::Array(array, lengths) => {
                let shape = shape_of(array);
                let shape = if shape == [0] { &[0, columns] } else { shape };
                ensure!(
                    matches!(shape.len(), 2 | 3) && shape.ends_with(&[columns]),
                    "{name} has shape {shape:?}; give [G, {columns}], [B, G, {columns}] or a list of [G, {columns}] \
                     ({formats})"
                );
                let batch = Batch::new(names, shape, lengths.map_or(Sizes::Full, Sizes::Lengths))?;
                Self { names, batch: Some(batch), listed: Vec::new() }
            }
            Form::List(arrays) => {
                let count = |(image, array)| match shape_of(array) {
                    &[0] => Ok(0),
                    &[rows, given] if given == columns => Ok(rows),
                    shape => Err(Error::Value(format!(
                        "{name}[{image}] has shape {shape:?}; give [G, {columns}] ({formats})"
                    ))),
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
        let columns = boxes.format.columns();
        let (sets, count) = match *anchors {
            [0] => (None, 0),
            [count, given] if given == columns => (None, count),
            [sets, count, given] if given == columns => (Some(sets), count),
            _ => {
                return Err(Error::Value(format!(
                    "anchors has shape {anchors:?}; give [P, {columns}] or [B, P, {columns}] ({})",
                    Format::columns_by_format()
                )));
            }
        };
        ensure!(count <= MOST, "anchors has shape {anchors:?}; give at most {MOST} for an image");
        let crowd_names = Names { lengths: "crowd_lengths", ..Names::plain("crowds") };
        let truths = Rows::new(Names::plain("boxes"), &boxes.truths, columns, &shape_of)?;
        let crowds = boxes.crowds.as_ref().map(|form| Rows::new(crowd_names, form, columns, &shape_of)).transpose()?;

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
                "{lengths} is given, but {array} has no batch axis; give [{images}, G, {columns}]"
            );
        }
        let result = batch.into_iter().chain([count]).collect();
        Ok(Self { truths, crowds, images, anchor_sets: sets.unwrap_or(1), anchors: count, result })
    }
}

/// The checked shape of a quality matrix: `max_rows` rows of `width` proposals.
pub(super) fn matrix_batch<'a>(shape: &[usize], lengths: Option<Ints<'a>>) -> Result<Batch<'a>> {
    ensure!(matches!(shape.len(), 2 | 3), "quality has shape {shape:?}; give [G, P] or [B, G, P]");
    let batch = Batch::new(Names::plain("quality"), shape, lengths.map_or(Sizes::Full, Sizes::Lengths))?;
    ensure!(
        batch.max_rows.max(batch.width) <= MOST,
        "quality has shape {shape:?}; give at most {MOST} rows and columns"
    );
    Ok(batch)
}
