use std::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, FRAC_PI_4};

use ndarray::{Array3, ArrayD, Axis, arr2, arr3, array, s};

use crate::base::batch::dynamic;
use crate::base::boxes::random::{FORMATS, boxes, pick};
use crate::base::cpu::levels;
use crate::base::testing::{assert_error, for_each_seed, rng, stream, uniform};
use crate::boxes::iou::box_iou_at;
use crate::boxes::{Format, IouOptions, Mode, reference};
use crate::{Device, Real, box_iou, box_iou_backward};

const MODES: [Mode; 3] = [Mode::Iou, Mode::Iof, Mode::Intersection];

fn rotated() -> IouOptions {
    IouOptions::default().format(Format::Rotated)
}

fn known_answers(device: &Device) {
    let iou = |a: [f32; 5], b: [f32; 5]| device.box_iou(&arr2(&[a]), &arr2(&[b]), &rotated()).unwrap()[[0, 0]];
    let long = [2500.0, 1400.0, 2000.0, 200.0, 2.0];
    assert_eq!(iou(long, long), 1.0);
    for at in 0..5 {
        let mut next = long;
        next[at] = next[at].next_up();
        assert!((0.99999..=1.0).contains(&iou(long, next)));
    }
    assert!((0.999_999..=1.0).contains(&iou([0.0, 0.0, 4.0, 2.0, 0.0], [0.0, 0.0, 2.0, 4.0, FRAC_PI_2])));
    assert!((iou([0.0, 0.0, 2.0, 2.0, 0.0], [0.0, 0.0, 2.0, 2.0, FRAC_PI_4]) - FRAC_1_SQRT_2).abs() < 1e-7);
    assert_eq!(iou([0.0, 0.0, 2.0, 2.0, 0.0], [2.0, 0.5, 2.0, 2.0, 0.0]), 0.0);
    assert_eq!(iou([0.0, 0.0, 2e-30, 1e-30, 1.0], [0.0, 0.0, 1e-30, 1e-30, 1.0]), 0.5);
    // The angle turns the w side towards +y.
    assert!(iou([0.0, 0.0, 8.0, 1.0, FRAC_PI_4], [2.0, 2.0, 1.0, 1.0, 0.0]) > 0.1);

    let (aligned, pairs) = (rotated().aligned(true), arr2(&[[1.0, 1.0, 0.0, 2.0, 0.5], long]));
    assert_eq!(device.box_iou(&pairs, &pairs, &aligned).unwrap(), array![0.0, 1.0].into_dyn());
    let gradients = device.box_iou_backward(&pairs, &pairs, &array![1.0, 1.0], &aligned).unwrap();
    assert!(gradients.0.iter().chain(&gradients.1).all(|slope| slope.abs() < 1e-9), "{gradients:?}");

    let (low, high) = (array![[0.0, 0.0, 0.0, 2.0, 2.0, 2.0, 0.0]], array![[1.0, 0.0, 1.0, 2.0, 2.0, 2.0, 0.0]]);
    let measure = |format, mode| device.box_iou(&low, &high, &rotated().format(format).mode(mode)).unwrap()[[0, 0]];
    assert_eq!(MODES.map(|mode| measure(Format::Cuboid, mode)), [1.0 / 7.0, 0.25, 2.0]);
    assert_eq!(MODES.map(|mode| measure(Format::Bev, mode)), [1.0 / 3.0, 0.5, 2.0]);
}

/// Two halves of one set of boxes, so that many pairs are relatives.
fn case<T: Real>(seed: u64, sizes: &[usize]) -> (Array3<T>, Array3<T>, IouOptions) {
    let rng = &mut rng(seed);
    let options = IouOptions { format: pick(rng, &FORMATS), mode: pick(rng, &MODES), aligned: seed.is_multiple_of(5) };
    let (images, rows) = (pick(rng, &[1, 3]), pick(rng, sizes));
    let columns = if options.aligned { rows } else { pick(rng, sizes) };
    let all = boxes::<T>(rng, options.format, images, rows + columns);
    (all.slice(s![.., ..rows, ..]).to_owned(), all.slice(s![.., rows.., ..]).to_owned(), options)
}

fn check_cpu<T: Real>(seed: u64) {
    let (a, b, options) = case::<T>(seed, &[0, 1, 5, 32, 33, 50]);
    let found = box_iou(&a, &b, &options).unwrap();
    for level in levels() {
        assert_eq!(box_iou_at(level, &dynamic(&a), &dynamic(&b), &options).unwrap(), found);
    }
    for (at, value) in found.indexed_iter() {
        let [first, second] = [a.slice(s![at[0], at[1], ..]), b.slice(s![at[0], at[found.ndim() - 1], ..])];
        let [first, second] = [first, second].map(|row| row.mapv(T::as_f64).to_vec());
        let expected = reference::overlap(options.format, options.mode, &first, &second);
        assert!(
            (value.as_f64() - expected).abs() <= 1e-6 * expected.max(1.0),
            "{first:?} {second:?}: {value}, {expected}"
        );
        assert!(value.as_f64() >= 0.0 && (value.as_f64() <= 1.0 || options.mode == Mode::Intersection));
    }
}

fn check_gpu<T: Real>(seed: u64) {
    let (a, b, options) = case::<T>(seed, &[0, 1, 3, 40, 255, 256, 257, 700]);
    assert_gpu_agrees(a, b, options, seed);
}

fn assert_gpu_agrees<T: Real>(a: Array3<T>, b: Array3<T>, options: IouOptions, seed: u64) {
    let (device, expected) = (Device::Cuda(stream()), box_iou(&a, &b, &options).unwrap());
    assert_eq!(device.box_iou(&a, &b, &options).unwrap(), expected, "seed {seed}");
    let weights = uniform::<T>(&mut rng(seed), expected.shape(), -1.0, 1.0);
    let found = device.box_iou_backward(&a, &b, &weights, &options).unwrap();
    let expected = box_iou_backward(&a, &b, &weights, &options).unwrap();
    for (found, expected) in found.0.iter().chain(&found.1).zip(expected.0.iter().chain(&expected.1)) {
        let (error, size) = ((*found - *expected).abs().as_f64(), expected.abs().as_f64());
        assert!(error <= 1e-5 * size.max(1.0), "seed {seed}: {found}, {expected}");
    }
}

#[test]
fn cpu_gives_known_answers() {
    known_answers(&Device::Cpu);
}

#[test]
fn cpu_is_accurate_on_random_cases() {
    for_each_seed(400, [&check_cpu::<f32>, &check_cpu::<f64>]);
}

#[test]
fn the_gradient_of_a_matrix_is_that_of_its_rows() {
    for format in FORMATS {
        let [a, b] = [9, 70].map(|count| boxes::<f64>(&mut rng(count as u64), format, 2, count));
        let (weights, options) = (uniform::<f64>(&mut rng(0), &[2, 9, 70], -1.0, 1.0), IouOptions::default());
        let whole = box_iou_backward(&a, &b, &weights, &options.format(format)).unwrap().0;
        assert!(whole.iter().any(|&slope| slope != 0.0));
        for row in 0..9 {
            let one = s![.., row..=row, ..];
            let alone = box_iou_backward(&a.slice(one), &b, &weights.slice(one), &options.format(format)).unwrap().0;
            assert_eq!(alone.slice(s![.., .., ..]), whole.slice(one));
        }
    }
}

#[test]
fn a_long_row_is_the_transpose_of_a_long_column() {
    for format in [Format::Xyxy, Format::Rotated] {
        let (many, options) = (boxes::<f64>(&mut rng(1), format, 1, 70_000), IouOptions::default().format(format));
        let few = many.slice(s![.., ..;30_000, ..]);
        let (rows, columns) = (box_iou(&few, &many, &options).unwrap(), box_iou(&many, &few, &options).unwrap());
        assert_eq!(rows[[0, 2, 60_000]], 1.0);
        assert!((rows - columns.permuted_axes(vec![0, 2, 1])).iter().all(|error| error.abs() < 1e-9));
    }
}

#[test]
fn gradients_are_finite_differences() {
    for seed in 0..48 {
        let (rng, format) = (&mut rng(seed), FORMATS[seed as usize % 4]);
        let options = IouOptions { format, mode: MODES[seed as usize % 3], aligned: seed >= 24 };
        let mut pair = uniform::<f64>(rng, &[2, 2, 3, format.columns()], 0.5, 2.5);
        if format == Format::Xyxy {
            pair.slice_mut(s![.., .., .., 2..]).mapv_inplace(|end| end + 2.0);
        }
        let measure =
            |pair: &ArrayD<f64>| box_iou(&pair.index_axis(Axis(0), 0), &pair.index_axis(Axis(0), 1), &options);
        let weights = uniform::<f64>(rng, measure(&pair).unwrap().shape(), -1.0, 1.0);
        let (for_a, for_b) =
            box_iou_backward(&pair.index_axis(Axis(0), 0), &pair.index_axis(Axis(0), 1), &weights, &options).unwrap();
        assert!(for_a.iter().any(|&slope| slope != 0.0));
        for (at, slope) in for_a.iter().chain(&for_b).enumerate() {
            let [below, above] = [-1e-6, 1e-6].map(|step| {
                let mut moved = pair.clone();
                moved.as_slice_mut().unwrap()[at] += step;
                (measure(&moved).unwrap() * &weights).sum()
            });
            assert!(((above - below) / 2e-6 - slope).abs() < 1e-6, "seed {seed}, number {at}");
        }
    }
}

#[test]
fn bad_input_is_named() {
    let good = [0.0, 0.0, 1.0, 1.0, 0.0];
    let with = |bad: [f32; 5]| box_iou(&arr2(&[good]), &arr2(&[good, bad]), &rotated());
    assert_error(
        with([0.0, 0.0, -1.0, 1.0, 0.0]),
        &["b holds [0.0, 0.0, -1.0, 1.0, 0.0] in item 0, row 1", "negative"],
    );
    assert_error(with([0.0, 0.0, 1.0, 1.0, f32::NAN]), &["NaN", "row 1", "finite"]);
    assert_error(with([0.0, 0.0, 1.0, 1.0, 1e9]), &["radians"]);
    let (one, two) = (arr2(&[good]), arr2(&[good, good]));
    assert_error(box_iou(&one, &one, &IouOptions::default()), &["a has shape [1, 5]; give [N, 4]", "rotated has 5"]);
    assert_error(box_iou(&one, &two, &rotated().aligned(true)), &["a has 1 boxes and b has 2"]);
    assert_error(box_iou(&one, &arr3(&[[good]]), &rotated()), &["b has shape [1, 1, 5]", "same batch axis"]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_gives_known_answers() {
    known_answers(&Device::Cuda(stream()));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_equals_the_cpu_on_random_cases() {
    for_each_seed(150, [&check_gpu::<f32>, &check_gpu::<f64>]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_reports_the_bad_row() {
    let (device, good) = (Device::Cuda(stream()), array![[0.0, 0.0, 1.0, 1.0, 0.0], [0.0, 0.0, 1.0, 1.0, 0.0]]);
    for (size, aligned) in [(-1.0, false), (-1.0, true), (f32::NAN, false), (f32::NAN, true)] {
        let mut bad = good.clone();
        bad[[1, 2]] = size;
        let found = device.box_iou(&good, &bad, &rotated().aligned(aligned));
        if aligned && size.is_nan() {
            assert_eq!(found.unwrap().mapv(f32::is_nan), array![false, true].into_dyn());
        } else {
            assert_error(found, &["earlier box_iou", "row 1 of b"]);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_shares_the_gradient_of_a_small_case_with_few_boxes_among_warps() {
    for counts in [[3, 17_000], [1100, 2]] {
        let [a, b] = counts.map(|count| boxes::<f64>(&mut rng(count as u64), Format::Rotated, 2, count));
        assert_gpu_agrees(a, b, IouOptions::default().format(Format::Rotated), 0);
    }
}
