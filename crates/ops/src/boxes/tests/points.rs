use ndarray::{Array2, Array3, ArrayD, array, s};
use rand::Rng;

use crate::base::batch::dynamic;
use crate::base::boxes::random::{boxes, pick};
use crate::base::cpu::levels;
use crate::base::testing::{assert_error, for_each_seed, rng, stream};
use crate::boxes::points::on_cpu;
use crate::boxes::{Format, reference};
use crate::{Device, Real};

/// Points around the boxes, and the reference's answer.
fn case<T: Real>(seed: u64) -> (Array3<T>, Array3<T>, ArrayD<i64>) {
    let rng = &mut rng(seed);
    let (items, count, box_count) = (pick(rng, &[1, 2]), pick(rng, &[1, 40, 257]), pick(rng, &[1, 32, 33, 300]));
    let boxes = boxes::<T>(rng, Format::Cuboid, items, box_count);
    // The shift keeps them off the faces, where the reference may round the other way.
    let points = Array3::from_shape_fn((items, count, 3), |(item, row, axis)| {
        let near = boxes.slice(s![item, row % box_count, ..]);
        near[axis] + near[5] * T::of(rng.random_range(-0.7..0.7)) + T::of(0.001_234_5)
    });
    let expected = Array2::from_shape_fn((items, count), |(item, row)| {
        let point = [0, 1, 2].map(|axis| points[[item, row, axis]].as_f64());
        let holds = |&at: &usize| reference::holds(&boxes.slice(s![item, at, ..]).mapv(T::as_f64).to_vec(), point);
        (0..box_count).find(holds).map_or(-1, |at| at as i64)
    });
    (points, boxes, expected.into_dyn())
}

fn check_cpu<T: Real>(seed: u64) {
    let (points, boxes, expected) = case::<T>(seed);
    for level in levels() {
        assert_eq!(on_cpu(level, &dynamic(&points), &dynamic(&boxes)).unwrap(), expected, "seed {seed}");
    }
}

fn check_gpu<T: Real>(seed: u64) {
    let (points, boxes, _) = case::<T>(seed);
    let expected = crate::points_in_boxes(&points, &boxes).unwrap();
    assert_eq!(Device::Cuda(stream()).points_in_boxes(&points, &boxes).unwrap(), expected, "seed {seed}");
}

fn known_answers(device: &Device) {
    let mut boxes = array![[0.0; 7], [0.0, 0.0, 0.0, 2.0, 2.0, 2.0, 0.0], [0.0, 0.0, 0.0, 8.0, 8.0, 2.0, 0.0]];
    let mut points = array![[0.0, 0.0, 0.0], [1.0, -1.0, 1.0], [1.5, 0.0, 0.0], [0.0, 0.0, 1.5]];
    assert_eq!(device.points_in_boxes(&points, &boxes).unwrap(), array![1, 1, 2, -1].into_dyn());
    boxes[[2, 5]] = -2.0;
    assert_error(device.points_in_boxes(&points, &boxes), &["boxes", "row 2", "negative"]);
    points[[3, 2]] = f32::NAN;
    assert_error(device.points_in_boxes(&points, &boxes.slice(s![..2, ..])), &["points", "row 3"]);
}

#[test]
fn cpu_gives_known_answers() {
    known_answers(&Device::Cpu);
}

#[test]
fn cpu_is_exact_on_random_cases() {
    for_each_seed(60, [&check_cpu::<f32>, &check_cpu::<f64>]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_gives_known_answers() {
    known_answers(&Device::Cuda(stream()));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_equals_the_cpu_on_random_cases() {
    for_each_seed(60, [&check_gpu::<f32>, &check_gpu::<f64>]);
}
