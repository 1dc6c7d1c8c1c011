//! Random cases, rich in ties.

use ndarray::Array3;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use super::backends::{Case, Images, Layout};
use crate::Real;
use crate::base::boxes::random::pick;
use crate::matcher::{AtssOptions, Label, Options, Rescue};

/// Both sides of each warp, tile, strip and group.
pub const PROPOSALS: [usize; 17] = [1, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 2048, 2049, 4096, 4097];
const TRUTHS: [usize; 10] = [0, 1, 1, 2, 3, 5, 9, 32, 33, 70];
const SIDE: f64 = 128.0;

/// Each image has one of the numbers `truths` of ground truths.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub images: usize,
    pub truths: &'static [usize],
    pub proposals: usize,
    pub levels: usize,
}

pub fn size(rng: &mut SmallRng) -> Size {
    let (images, levels) = (rng.random_range(1..4), rng.random_range(1..6));
    Size { images, truths: &TRUTHS, proposals: pick(rng, &PROPOSALS), levels }
}

pub fn options(rng: &mut SmallRng) -> Options {
    let mut options = Options::new(0.25, 0.5);
    if rng.random_bool(0.5) {
        let count = rng.random_range(0..5);
        options.thresholds = (0..count).map(|_| pick(rng, &[-0.25, 0.0, 0.1, 0.25, 0.5, 0.7, 1.0])).collect();
        options.thresholds.sort_by(f64::total_cmp);
        options.labels = (0..=count).map(|_| pick(rng, &[Label::Matched, Label::Background, Label::Ignored])).collect();
    }
    Options {
        rescue: pick(rng, &[None, Some(Rescue::Keep), Some(Rescue::Keep), Some(Rescue::Claim), Some(Rescue::Force)]),
        rescue_floor: pick(rng, &[f64::NEG_INFINITY, f64::NEG_INFINITY, 0.0, 0.25]),
        rescue_zero_overlap: rng.random_bool(0.3),
        return_quality: rng.random_bool(0.25),
        return_best: rng.random_bool(0.2),
        ..options
    }
}

pub fn atss_options(rng: &mut SmallRng, level_sizes: Vec<usize>) -> AtssOptions {
    AtssOptions { level_sizes, topk: pick(rng, &[1, 2, 9, 9, 9, 32, 33, 128]), return_quality: rng.random() }
}

/// Values in steps, so that many tie, and NaN in the padding.
pub fn matrix<T: Real>(rng: &mut SmallRng, size: Size) -> (Array3<T>, Vec<i64>) {
    let (rows, columns) = (pick(rng, size.truths), size.proposals);
    let lengths = Vec::from_iter((0..size.images).map(|_| rng.random_range(0..=2 * rows).min(rows) as i64));
    let (steps, top) = (pick(rng, &[2.0, 20.0, 1e3, 1e6]), pick(rng, &[-0.1, 0.01, 0.3, 1.0]));
    let quality = Array3::from_shape_fn((lengths.len(), rows, columns), |(image, row, _)| match row as i64 {
        row if row >= lengths[image] => T::nan(),
        _ if rng.random_bool(0.1) => T::neg_infinity(),
        _ => T::of(f64::round(rng.random_range(-1.0..top) * steps) / steps),
    });
    (quality, lengths)
}

/// Boxes with corners on a lattice, from points to the whole image; some lie outside it.
fn boxes<T: Real>(rng: &mut SmallRng, count: usize, step: f64) -> Vec<[T; 4]> {
    let one = |_| {
        let [x, y] = [(); 2].map(|()| rng.random_range(-0.3..1.1) * SIDE);
        let [width, height] = [(); 2].map(|()| rng.random_range(0.0..1.0_f64).powi(2) * SIDE);
        [x, y, x + width, y + height].map(|value| T::of((value / step).round() * step))
    };
    (0..count).map(one).collect()
}

/// Grids of growing anchors in two shapes, row by row, as a feature pyramid has.
fn pyramid<T: Real>(level_sizes: &[usize]) -> Vec<[T; 4]> {
    let level = |(level, &size): (usize, &usize)| {
        let (across, half) = ((size / 2).isqrt() + 1, (4 << level) as f64);
        (0..size).map(move |at| {
            let [x, y] = [at / 2 % across, at / 2 / across].map(|cell| (cell as f64 * SIDE / across as f64).round());
            let stretch = [1.0, std::f64::consts::SQRT_2][at % 2];
            [x - half * stretch, y - half / stretch, x + half * stretch, y + half / stretch].map(T::of)
        })
    };
    level_sizes.iter().enumerate().flat_map(level).collect()
}

/// A case and its anchors' level sizes.
pub fn case<T: Real>(rng: &mut SmallRng, size: Size) -> (Case<T>, Vec<usize>) {
    let (images, count) = (size.images, size.proposals);
    let mut level_sizes = vec![count];
    for _ in 1..size.levels {
        let last = level_sizes.pop().unwrap();
        level_sizes.extend([last - last / 4, last / 4]);
    }
    let (step, sets) = (pick(rng, &[8.0, 1.0, 1e-3]), pick(rng, &[1, 1, images]));
    let anchor_set = |_| {
        let mut anchors = if rng.random_bool(0.75) { pyramid(&level_sizes) } else { boxes(rng, count, step) };
        if rng.random_bool(0.1) {
            anchors.shuffle(rng);
        }
        anchors
    };
    let anchors = (0..sets).map(anchor_set).collect();
    let (layout, has_crowds) =
        (pick(rng, &[Layout::List, Layout::HostLengths, Layout::DeviceLengths]), rng.random_bool(0.3));
    let mut batch = |counts: &[usize]| -> Images<T> {
        let counts = Vec::from_iter((0..images).map(|_| pick(rng, counts)));
        counts.into_iter().map(|count| boxes(rng, count, step)).collect()
    };
    (
        Case { boxes: batch(size.truths), crowds: has_crowds.then(|| batch(&[0, 1, 4, 40])), anchors, layout },
        level_sizes,
    )
}
