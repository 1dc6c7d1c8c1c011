//! Runs a case on a CPU instruction set, on the GPU, or through the reference.

use fearless_simd::Level;
use ndarray::{Array2, Array3, ArrayD, Axis, s};
use polykern_gpu::Stream;

use crate::boxes::Format;
use crate::matcher::reference::{self, Verdict};
use crate::matcher::{AtssOptions, Boxes, HostMatches, Matches, Options, cpu};
use crate::{Ints, Real, Result, cuda};

const CROWD_THRESHOLD: f64 = 0.5;

pub type Images<T> = Vec<Vec<[T; 4]>>;

#[derive(Debug)]
pub enum Backend {
    Cpu(Level),
    Gpu(Stream),
}

pub fn cpus() -> Vec<Backend> {
    crate::base::cpu::levels().into_iter().map(Backend::Cpu).collect()
}

pub fn gpu() -> Backend {
    Backend::Gpu(crate::base::testing::stream())
}

#[derive(Debug)]
pub enum Rule {
    Bands(Options),
    Atss(AtssOptions),
}

/// How boxes and crowds are passed.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    List,
    HostLengths,
    /// On the CPU, the same as `HostLengths`.
    DeviceLengths,
    /// The first image's alone, with no batch axis.
    Single,
}

pub struct Case<T> {
    pub boxes: Images<T>,
    pub crowds: Option<Images<T>>,
    /// One set, or one for each image.
    pub anchors: Images<T>,
    pub layout: Layout,
}

impl<T: Real> Case<T> {
    pub fn new(boxes: &[&[[T; 4]]], anchors: &[[T; 4]]) -> Self {
        let boxes = boxes.iter().map(|boxes| boxes.to_vec()).collect();
        Self { boxes, crowds: None, anchors: vec![anchors.to_vec()], layout: Layout::List }
    }

    pub fn expected(&self, rule: &Rule) -> HostMatches<T> {
        let images = self.boxes.iter().enumerate().map(|(image, boxes)| {
            let anchors = &self.anchors[image % self.anchors.len()];
            let crowds = self.crowds.as_ref().map_or(&[][..], |crowds| &crowds[image]);
            let ignored = reference::ignored(Format::Xyxy, crowds, anchors, CROWD_THRESHOLD);
            match rule {
                Rule::Bands(options) => {
                    reference::match_quality(&reference::iou_matrix(boxes, anchors), &ignored, options)
                }
                Rule::Atss(options) => reference::match_atss(boxes, anchors, &ignored, options),
            }
        });
        match rule {
            Rule::Bands(options) => stacked(images.collect(), options.return_quality, options.return_best),
            Rule::Atss(options) => stacked(images.collect(), options.return_quality, false),
        }
    }

    /// The arrays and lengths of one kind of boxes.
    fn arrange(&self, images: &Images<T>) -> (Vec<ArrayD<T>>, Vec<i64>) {
        let arrays = match self.layout {
            Layout::List | Layout::Single => {
                images.iter().map(|boxes| Array2::from(boxes.clone()).into_dyn()).collect()
            }
            Layout::HostLengths | Layout::DeviceLengths => vec![padded(images)],
        };
        (arrays, images.iter().map(|boxes| boxes.len() as i64).collect())
    }

    fn boxes<'a, A>(&self, kinds: impl Iterator<Item = (Vec<A>, Ints<'a>)>) -> Boxes<'a, A> {
        let kinds = kinds.map(|(mut arrays, lengths)| match self.layout {
            Layout::List => Boxes::list(arrays),
            Layout::Single => Boxes::new(arrays.remove(0)),
            Layout::HostLengths | Layout::DeviceLengths => Boxes::padded(arrays.remove(0), lengths),
        });
        kinds.reduce(|boxes, crowds| boxes.ignoring(crowds, CROWD_THRESHOLD)).unwrap()
    }
}

/// Padding is NaN, so that reading it shows.
fn padded<T: Real>(images: &Images<T>) -> ArrayD<T> {
    let shape = (images.len(), images.iter().map(Vec::len).max().unwrap_or(0), 4);
    Array3::from_shape_fn(shape, |(image, row, at)| images[image].get(row).map_or(T::nan(), |row| row[at])).into_dyn()
}

fn stacked<T: Real>(images: Vec<Vec<Verdict<T>>>, with_quality: bool, with_best: bool) -> HostMatches<T> {
    let all = ArrayD::from_shape_vec(vec![images.len(), images[0].len()], images.concat()).unwrap();
    Matches {
        matches: all.map(|verdict| verdict.matched),
        quality: with_quality.then(|| all.map(|verdict| verdict.quality)),
        best: with_best.then(|| all.map(|verdict| verdict.best)),
    }
}

pub fn expected_of_matrix<T: Real>(quality: &Array3<T>, lengths: &[i64], options: &Options) -> HostMatches<T> {
    let used = lengths.iter().enumerate().map(|(image, &rows)| quality.slice(s![image, ..rows as usize, ..]));
    let images = used.map(|matrix| reference::match_quality(&matrix, &[], options)).collect();
    stacked(images, options.return_quality, options.return_best)
}

impl Backend {
    pub fn match_quality<T: Real>(
        &self,
        quality: &Array3<T>,
        lengths: Option<&[i64]>,
        options: &Options,
    ) -> Result<HostMatches<T>> {
        match self {
            Self::Cpu(level) => cpu::match_quality(*level, quality.view().into_dyn(), lengths.map(Ints::Host), options),
            Self::Gpu(stream) => {
                let lengths = lengths.map(|lengths| stream.upload(&ndarray::aview1(lengths))).transpose()?;
                let lengths = lengths.as_ref().map(|lengths| lengths.view().into());
                cuda::match_quality(stream, stream.upload(quality)?, lengths, options)?.to_host()
            }
        }
    }

    pub fn run<T: Real>(&self, case: &Case<T>, rule: &Rule) -> Result<HostMatches<T>> {
        let kinds = Vec::from_iter([&case.boxes].into_iter().chain(&case.crowds).map(|images| case.arrange(images)));
        let anchors = padded(&case.anchors);
        let anchors = if case.anchors.len() == 1 { anchors.remove_axis(Axis(0)) } else { anchors };
        let stream = match self {
            Self::Gpu(stream) => stream,
            Self::Cpu(level) => {
                let views =
                    kinds.iter().map(|(arrays, lengths)| (arrays.iter().map(|a| a.view()).collect(), lengths.into()));
                return match rule {
                    Rule::Bands(options) => cpu::match_boxes(*level, &case.boxes(views), &anchors, options),
                    Rule::Atss(options) => cpu::match_atss(*level, &case.boxes(views), &anchors, options),
                };
            }
        };
        let uploaded = Vec::from_iter(kinds.iter().map(|(arrays, lengths)| {
            let arrays = Vec::from_iter(arrays.iter().map(|array| stream.upload(array).unwrap()));
            (arrays, lengths, stream.upload(&ndarray::aview1(lengths)).unwrap())
        }));
        let boxes = case.boxes(uploaded.iter().map(|(arrays, on_host, on_device)| {
            let lengths =
                if case.layout == Layout::DeviceLengths { on_device.view().into() } else { Ints::Host(on_host) };
            (arrays.iter().map(|array| array.view()).collect(), lengths)
        }));
        let anchors = stream.upload(&anchors)?;
        let found = match rule {
            Rule::Bands(options) => cuda::match_boxes(stream, &boxes, anchors.view(), options),
            Rule::Atss(options) => cuda::match_atss(stream, &boxes, anchors.view(), options),
        };
        found?.to_host()
    }
}
