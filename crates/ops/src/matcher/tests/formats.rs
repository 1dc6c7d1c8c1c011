//! Every format under every rule, against the reference on the matrix of `box_iou`.

use ndarray::{Array3, ArrayView2, Axis, Ix2, s};
use rand::Rng;

use super::random::options;
use crate::base::boxes::random::{FORMATS, boxes, pick};
use crate::base::testing::{assert_error, for_each_seed, rng, stream};
use crate::boxes::{Format, IouOptions};
use crate::matcher::{AtssOptions, Boxes, Options, reference};
use crate::{Device, Real, box_iou};

const CROWD_THRESHOLD: f64 = 0.4;

fn rows<T>(boxes: ArrayView2<'_, T>) -> Vec<&[T]> {
    boxes.into_outer_iter().map(|row| row.to_slice().unwrap()).collect()
}

fn check<T: Real>(device: &Device, seed: u64) {
    let rng = &mut rng(seed);
    let (format, options, images) = (pick(rng, &FORMATS[1..]), options(rng), rng.random_range(1..3));
    let (truths, crowds) = (pick(rng, &[0, 1, 5, 40]), pick(rng, &[0, 0, 3]));
    let count = pick(rng, &[1, 65, 129, 600, 4200]);
    let all: Array3<T> = boxes(rng, format, images, count + truths + crowds);
    let mut anchors = all.slice(s![.., ..count, ..]).to_owned();
    if rng.random() {
        // Anchors in order make tiles that can be skipped.
        let mut order = Vec::from_iter(0..count);
        order.sort_by(|&a, &b| all[[0, a, 0]].partial_cmp(&all[[0, b, 0]]).unwrap());
        anchors = anchors.select(Axis(1), &order).as_standard_layout().into_owned();
    }
    let (truths, crowds) = all.slice(s![.., count.., ..]).split_at(Axis(1), truths);

    let list = |boxes| Boxes::list(ndarray::ArrayView3::<T>::into_outer_iter(boxes));
    let given = list(truths).ignoring(list(crowds), CROWD_THRESHOLD).format(format);
    let found = device.match_boxes(&given, &anchors, &options).unwrap();
    for image in 0..images {
        let [truths, crowds, anchors] = [truths, crowds, anchors.view()].map(|of| of.index_axis_move(Axis(0), image));
        let matrix = box_iou(&truths, &anchors, &IouOptions::default().format(format)).unwrap();
        let ignored = reference::ignored(format, &rows(crowds), &rows(anchors), CROWD_THRESHOLD);
        let expected = reference::match_quality(&matrix.into_dimensionality::<Ix2>().unwrap(), &ignored, &options);
        for (anchor, verdict) in expected.into_iter().enumerate() {
            let at = [image, anchor];
            assert_eq!(found.matches[at], verdict.matched, "seed {seed}, anchor {at:?}");
            assert!(found.quality.as_ref().is_none_or(|quality| quality[at] == verdict.quality), "seed {seed}");
            assert!(found.best.as_ref().is_none_or(|best| best[at] == verdict.best), "seed {seed}");
        }
    }
}

fn bad_input(device: &Device) {
    let (good, bad) = (ndarray::array![[0.0, 0.0, 1.0, 1.0, 0.0]], ndarray::array![[0.0, 0.0, 1.0, -1.0, 0.0]]);
    for (boxes, anchors) in [(&good, &bad), (&bad, &good)] {
        let boxes = Boxes::new(boxes.view()).format(Format::Rotated);
        assert_error(device.match_boxes(&boxes, anchors, &Options::new(0.3, 0.7)), &["item 0", "negative"]);
        assert_error(device.match_atss(&boxes, anchors, &AtssOptions::new([1])), &["only xyxy"]);
    }
}

#[test]
fn cpu_is_exact_on_random_cases() {
    for_each_seed(300, [&|seed| check::<f32>(&Device::Cpu, seed), &|seed| check::<f64>(&Device::Cpu, seed)]);
    bad_input(&Device::Cpu);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_is_exact_on_random_cases() {
    let gpu = || Device::Cuda(stream());
    for_each_seed(200, [&|seed| check::<f32>(&gpu(), seed), &|seed| check::<f64>(&gpu(), seed)]);
    bad_input(&gpu());
}
