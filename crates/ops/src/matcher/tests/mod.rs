//! One table of cases, run on each CPU instruction set and on the GPU, against the reference.

mod backends;
mod formats;
mod random;

use backends::{Backend, Case, Layout, Rule, cpus, gpu};
use ndarray::{Array2, Array3, array};
use random::Size;
use rayon::prelude::*;

use super::*;
use crate::base::boxes::Format;
use crate::base::testing::{assert_compiles, assert_error, for_each_seed, rng};

const FAR: [f32; 4] = [900.0, 900.0, 910.0, 910.0];
const ANCHORS: [[f32; 4]; 3] = [[0.0, 0.0, 10.0, 10.0], [10.0, 0.0, 20.0, 10.0], [5.0, 5.0, 5.0, 5.0]];

fn rpn() -> Options {
    Options::new(0.3, 0.7).rescuing(Rescue::Keep)
}

fn known_answers(backend: &Backend) {
    let from_matrix = |quality: Array3<f32>, options: &Options| {
        Vec::from_iter(backend.match_quality(&quality, None, options).unwrap().matches)
    };
    assert_eq!(from_matrix(array![[[0.6, 0.1]], [[0.2, 0.1]]], &rpn()), [0, -1, 0, -1]);
    assert_eq!(from_matrix(array![[[0.3, 0.7]]], &Options::new(0.3, 0.7)), [-2, 0]);
    assert_eq!(from_matrix(array![[[-0.9, -0.5, -0.8], [-0.2, -0.7, -0.9]]], &rpn()), [1, 0, -1]);
    let stolen = || array![[[0.9, 0.95, 0.0], [0.2, 0.1, 0.2]]];
    assert_eq!(from_matrix(stolen(), &rpn()), [0, 0, 1]);
    assert_eq!(from_matrix(stolen(), &rpn().rescuing(Rescue::Claim)), [1, 0, 1]);
    assert_eq!(from_matrix(stolen(), &rpn().rescuing(Rescue::Force)), [1, 0, -1]);
    assert_eq!(from_matrix(stolen(), &Options { rescue_floor: 0.25, ..rpn() }), [0, 0, -1]);

    let from_boxes =
        |case: Case<f32>, options| Vec::from_iter(backend.run(&case, &Rule::Bands(options)).unwrap().matches);
    let case = |images: &[&[[f32; 4]]]| Case::new(images, &ANCHORS);
    assert_eq!(from_boxes(case(&[&[FAR], &[], &[ANCHORS[1]]]), rpn()), [-1, -1, -1, -1, -1, -1, -1, 0, -1]);
    assert_eq!(from_boxes(case(&[&[FAR]]), Options { rescue_zero_overlap: true, ..rpn() }), [0, 0, 0]);
    assert_eq!(from_boxes(case(&[&[ANCHORS[2]]]), rpn()), [-1, -1, -1]);
    let crowded = Case { crowds: Some(vec![vec![[0.0, 0.0, 11.0, 10.0]]]), ..case(&[&[[0.0, 0.0, 11.0, 10.0]]]) };
    assert_eq!(from_boxes(crowded, rpn()), [-2, 0, -1]);
    assert_eq!(from_boxes(case(&[]), rpn()), [0; 0]);
    assert_eq!(from_boxes(Case::new(&[&[FAR]], &[]), rpn()), [0; 0]);
}

#[track_caller]
fn assert_same<T: Real>(found: &HostMatches<T>, expected: &HostMatches<T>, case: impl std::fmt::Debug) {
    let pairs = found.matches.indexed_iter().zip(&expected.matches);
    let wrong = Vec::from_iter(pairs.filter(|((_, found), expected)| found != expected).take(8));
    assert!(found == expected, "{:?}, {case:?}: {wrong:?}", T::KIND);
}

/// Matches from boxes, by ATSS and from a matrix. The size is random unless it is given.
fn check<T: Real>(backends: &[Backend], seed: u64, size: Option<Size>, rescue: Option<Rescue>) {
    let rng = &mut rng(seed);
    let size = size.unwrap_or_else(|| random::size(rng));
    let mut options = random::options(rng);
    options.rescue = rescue.or(options.rescue);
    let (case, level_sizes) = random::case::<T>(rng, size);
    for rule in [Rule::Bands(options.clone()), Rule::Atss(random::atss_options(rng, level_sizes))] {
        let expected = case.expected(&rule);
        for backend in backends {
            assert_same(&backend.run(&case, &rule).unwrap(), &expected, (seed, size, backend, &rule));
        }
    }
    let (quality, lengths) = random::matrix::<T>(rng, size);
    let expected = backends::expected_of_matrix(&quality, &lengths, &options);
    for backend in backends {
        let found = backend.match_quality(&quality, Some(&lengths), &options).unwrap();
        assert_same(&found, &expected, (seed, size, backend, &options));
    }
}

fn random_cases(backends: fn() -> Vec<Backend>) {
    for_each_seed(
        400,
        [&|seed| check::<f32>(&backends(), seed, None, None), &|seed| check::<f64>(&backends(), seed, None, None)],
    );
}

fn boundaries(backends: fn() -> Vec<Backend>) {
    let size = |images, truths, proposals, levels| Size { images, truths, proposals, levels };
    let mut sizes = Vec::from_iter(random::PROPOSALS.map(|proposals| size(2, &[3, 32, 33], proposals, 3)));
    sizes.extend([
        // The images that one launch lists.
        size(64, &[0, 1], 40, 1),
        size(65, &[1, 2], 40, 1),
        size(130, &[0, 3], 130, 2),
        // So many ground truths that each gets few warps, and a matrix's tile the most.
        size(3, &[300], 700, 2),
        size(1, &[4], 5000, 16),
        // The tiles of a matrix, and of anchors, that a block takes at once.
        size(1, &[3], 1 << 16, 2),
        size(1, &[3], (1 << 16) + 1, 2),
        size(1, &[2], (1 << 19) + 1, 5),
    ]);
    sizes.into_par_iter().enumerate().with_max_len(1).for_each(|(at, size)| {
        let (seed, rescue) = (2 * at as u64, [Rescue::Keep, Rescue::Claim, Rescue::Force][at % 3]);
        check::<f32>(&backends(), seed, Some(size), Some(rescue));
        check::<f64>(&backends(), seed + 1, Some(size), Some(Rescue::Keep));
    });
}

#[test]
fn cpu_gives_known_answers() {
    cpus().iter().for_each(known_answers);
}

#[test]
fn cpu_is_exact_at_boundaries() {
    boundaries(cpus);
}

#[test]
fn cpu_is_exact_on_random_cases() {
    random_cases(cpus);
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| [cuda::programs::<f32>(Format::Cuboid), cuda::programs::<f64>(Format::Rotated)].concat());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_gives_known_answers() {
    known_answers(&gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_is_exact_at_boundaries() {
    boundaries(|| vec![gpu()]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_is_exact_on_random_cases() {
    random_cases(|| vec![gpu()]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_reports_the_bad_image() {
    let (backend, good) = (gpu(), vec![ANCHORS[1]]);
    for bad in [[f32::NAN, 0.0, 1.0, 1.0], [0.0, 0.0, f32::INFINITY, 1.0], [5.0, 5.0, 2.0, 9.0], [0.0, 0.0, 1e30, 1e30]]
    {
        let sound = || Case::new(&[&good, &good], &ANCHORS);
        let spoilt = [
            Case { boxes: vec![vec![FAR, bad], good.clone()], ..sound() },
            Case { crowds: Some(vec![vec![bad], vec![]]), ..sound() },
            Case { anchors: vec![vec![FAR, bad, FAR], ANCHORS.to_vec()], ..sound() },
        ];
        for rule in [Rule::Bands(Options { return_quality: true, ..rpn() }), Rule::Atss(AtssOptions::new([3]))] {
            for case in &spoilt {
                assert_error(backend.run(case, &rule), &["earlier match_", "item 0 has a box"]);
                assert_eq!(Vec::from_iter(backend.run(&sound(), &rule).unwrap().matches), [-1, 0, -1, -1, 0, -1]);
            }
        }
    }

    let mut quality = Array3::from_elem((3, 2, 700), 0.8_f32);
    quality[[0, 1, 600]] = f32::NAN;
    for options in [Options::new(0.3, 0.7), rpn(), rpn().rescuing(Rescue::Claim)] {
        assert_error(backend.match_quality(&quality, None, &options), &["earlier match", "item 0 of quality"]);
        assert_error(backend.match_quality(&quality.mapv(|_| 0.8), Some(&[2, 3, 1]), &options), &["item 1"]);
    }
}

#[test]
fn bad_values_are_named() {
    let (backend, rule) = (&cpus()[0], Rule::Bands(rpn()));
    let with_box = |bad| backend.run(&Case::new(&[&[], &[FAR, bad]], &ANCHORS), &rule);
    assert_error(with_box([5.0, 5.0, 2.0, 9.0]), &["boxes holds [5.0, 5.0, 2.0, 9.0] in item 1, row 1", "xywh?"]);
    assert_error(with_box([0.0, f32::NAN, 1.0, 1.0]), &["NaN", "finite"]);
    assert_error(with_box([0.0, 0.0, 1e30, 1e30]), &["1e30", "within 1e18"]);
    let mut anchors = vec![FAR; 5000];
    anchors[4321][3] = 0.0;
    assert_error(backend.run(&Case::new(&[&[FAR]], &anchors), &rule), &["anchors holds", "row 4321"]);
    let quality = array![[[0.0, 0.0], [0.0, f32::NAN]]];
    assert_error(backend.match_quality(&quality, None, &rpn()), &["NaN in item 0, row 1, column 1"]);
    assert_error(backend.match_quality(&quality, Some(&[3]), &rpn()), &["lengths[0] is 3"]);
}

#[test]
fn bad_shapes_and_options_are_named() {
    let (four, five, batch) = (Array2::<f32>::zeros((2, 4)), Array2::zeros((2, 5)), Array3::zeros((3, 2, 4)));
    let (one, pair) = (Boxes::new(four.view()), Boxes::list([four.view(), four.view()]));
    assert_error(match_boxes(&Boxes::list([four.view(), five.view()]), &four, &rpn()), &["boxes[1] has shape [2, 5]"]);
    assert_error(match_boxes(&one, &five, &rpn()), &["anchors has shape [2, 5]"]);
    assert_error(match_boxes(&pair, &batch, &rpn()), &["anchors holds 3 images", "has 2"]);
    assert_error(match_boxes(&one.clone().ignoring(pair, 0.5), &four, &rpn()), &["crowds holds 2 images"]);
    assert_error(match_boxes(&one.clone().ignoring(one.clone(), 50.0), &four, &rpn()), &["crowd_threshold is 50"]);
    assert_error(match_quality(&array![0.5], None, &rpn()), &["quality has shape [1]"]);
    assert_error(match_quality(&four, None, &Options::new(0.7, 0.3)), &["low = 0.7", "high = 0.3"]);
    assert_error(match_quality(&four, None, &Options::new(f64::NAN, 0.3)), &["low = NaN"]);
    assert_error(match_quality(&four, None, &Options::with_labels([0.5], [])), &["labels has 0 entries", "give 2"]);
    assert_error(match_atss(&one, &four, &AtssOptions::new([1, 2])), &["adds up to 3", "2 anchors"]);
    assert_error(match_atss(&one, &four, &AtssOptions { topk: 0, ..AtssOptions::new([2]) }), &["topk is 0"]);
}

#[test]
fn one_image_of_boxes_serves_a_batch_of_anchors() {
    let case = Case { anchors: vec![ANCHORS.to_vec(), vec![FAR; 3]], ..Case::new(&[&ANCHORS[..2]], &[]) };
    let result = cpus()[0].run(&Case { layout: Layout::Single, ..case }, &Rule::Bands(rpn())).unwrap();
    assert_eq!(result.matches, array![[0, 1, -1], [-1, -1, -1]].into_dyn());
}
