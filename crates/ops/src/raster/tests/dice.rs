use ndarray::{Array1, Array2, Array3, ArrayD, Axis, array};

use super::all_cases;
use super::cases::assert_close;
use crate::base::cpu::levels;
use crate::base::testing::{assert_error, rng, stream, uniform};
use crate::raster::{Dice, Options, Settings, Target, cpu};
use crate::{Device, Result, polygon_dice, polygon_dice_backward, rasterize, rasterize_backward};

#[test]
fn dice_equals_its_two_steps() {
    for case in all_cases() {
        let (vertices, target) = (case.vertices::<f64>(), case.upstream::<f64>().mapv(|value| value > 0.0));
        let (options, ones) = (Options::default().layout(case.layout()), target.mapv(f64::from));
        let masks = rasterize(&vertices, case.height, case.width, &options).unwrap();
        let sum = |images: ArrayD<f64>| images.sum_axis(Axis(2)).sum_axis(Axis(1));
        let (overlap, total) = (sum(&masks * &ones) * 2.0 + 1.0, sum(&masks + &ones) + 1.0);
        let dice = polygon_dice(&vertices, &target, &options).unwrap();
        let (settings, outlines) = Settings::for_dice(vertices.shape(), target.shape(), &[], &options).unwrap();
        let (shapes, pixels) = (outlines.read(&vertices).unwrap(), ones.as_slice().unwrap());
        let at_level = |level| cpu::dice(level, &shapes, &settings, &|_, run| Ok(pixels[run].into())).unwrap().loss;
        for loss in levels().into_iter().map(at_level).chain([dice.loss.iter().copied().collect()]) {
            assert_close(&loss, (1.0 - &overlap / &total).as_slice().unwrap(), 1e-12, &case.name);
        }

        let weights = uniform::<f64>(&mut rng(1), total.shape(), 1.0, 2.0);
        let upstream = ArrayD::from_shape_fn(masks.shape(), |at| {
            weights[at[0]] * (overlap[at[0]] / total[at[0]] - 2.0 * ones[&at]) / total[at[0]]
        });
        let dice = Dice::new(dice.loss.view(), dice.denominator.view());
        let gradient = polygon_dice_backward(&vertices, &target, &dice, &weights, &options).unwrap();
        let expected = rasterize_backward(&vertices, &upstream, &options).unwrap();
        assert_close(gradient.as_slice().unwrap(), expected.as_slice().unwrap(), 1e-12, &case.name);
    }
}

/// The loss and gradient of three equal shapes, which have a vertex that is far from every pixel.
fn loss_and_gradient<U: Target<f32>>(device: &Device, target: &Array3<U>) -> Result<[ArrayD<f32>; 2]> {
    let outline = array![[1.0, 1.0], [60.0, 2.0], [300.0, 300.0], [600.0, 900.0], [-90.0, 300.0], [3.0, 66.0]];
    let (vertices, options) = (outline.broadcast((3, 6, 2)).unwrap(), Options::default());
    let dice = device.polygon_dice(&vertices, target, &options)?;
    let gradient = device.polygon_dice_backward(&vertices, target, &dice, &Array1::ones(3), &options)?;
    Ok([dice.loss, gradient])
}

fn target_with(value: f32) -> Array3<f32> {
    let mut target = Array3::from_elem((3, 70, 67), 0.5);
    target[[1, 68, 40]] = value;
    target
}

fn assert_only_the_second_item_is_nan(device: &Device, value: f32) {
    let clean = loss_and_gradient(device, &target_with(1.0)).unwrap();
    for (found, clean) in loss_and_gradient(device, &target_with(value)).unwrap().iter().zip(clean) {
        assert!(found.index_axis(Axis(0), 1).iter().all(|value| value.is_nan()), "{value}");
        assert_eq!(found.select(Axis(0), &[0, 2]), clean.select(Axis(0), &[0, 2]));
    }
}

fn assert_bytes_are_masks(device: &Device) {
    let bytes = Array3::from_shape_fn((3, 70, 67), |(item, row, column)| [255, 1, 7][item] * u8::from(row > column));
    let expected = loss_and_gradient(device, &bytes.mapv(|byte| f32::from(byte > 0))).unwrap();
    assert_eq!(loss_and_gradient(device, &bytes).unwrap(), expected);
    assert_eq!(loss_and_gradient(device, &bytes.mapv(|byte| byte > 0)).unwrap(), expected);
}

/// The shape covers the image, and every partial sum of the target rounds in the same direction.
fn assert_large_sums_are_accurate(device: &Device, side: usize) {
    let cover = array![[-50.0_f32, -50.0], [1e5, -50.0], [-50.0, 1e5]];
    let dice = device.polygon_dice(&cover, &Array2::from_elem((side, side), 0.1_f32), &Options::default()).unwrap();
    let pixels = (side * side) as f64;
    let (overlap, denominator) = (f64::from(0.1_f32) * pixels, (1.0 + f64::from(0.1_f32)) * pixels + 1.0);
    assert_close(&[dice.denominator[[]]], &[denominator], 1.5e-6, &"denominator");
    assert_close(&[dice.loss[[]]], &[1.0 - (2.0 * overlap + 1.0) / denominator], 5e-7, &"loss");
}

#[test]
fn any_byte_but_zero_is_one() {
    assert_bytes_are_masks(&Device::Cpu);
}

#[test]
fn a_target_out_of_range_is_an_error_and_a_nan_is_passed_on() {
    let (triangles, ones) = (Array3::<f32>::zeros((3, 3, 2)), ArrayD::ones(vec![3]));
    for (value, text) in [(255.0, "holds 255.0"), (-0.001, "holds -0.001"), (f32::INFINITY, "holds inf")] {
        let (target, phrases) = (target_with(value), ["target", text, "item 1, row 68, column 40", "from 0 to 1"]);
        assert_error(polygon_dice(&triangles, &target, &Options::default()), &phrases);
        let dice = Dice::new(ones.view(), ones.view());
        assert_error(polygon_dice_backward(&triangles, &target, &dice, &ones, &Options::default()), &phrases);
    }
    assert_only_the_second_item_is_nan(&Device::Cpu, f32::NAN);
}

#[test]
fn sums_over_a_large_image_are_accurate() {
    assert_large_sums_are_accurate(&Device::Cpu, 8192);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_bytes_are_masks_and_bad_targets_give_nan() {
    let device = Device::Cuda(stream());
    assert_bytes_are_masks(&device);
    for value in [255.0, -0.001, f32::INFINITY, f32::NAN] {
        assert_only_the_second_item_is_nan(&device, value);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_sums_over_a_large_image_are_accurate() {
    assert_large_sums_are_accurate(&Device::Cuda(stream()), 8192);
}
