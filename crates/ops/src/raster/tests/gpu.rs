use ndarray::{Array3, ArrayD, Axis, array};
use polykern_gpu::{DeviceArray, Element, Stream};

use super::{Case, MODES, assert_close};
use crate::raster::cuda::{Input, Plan, programs};
use crate::raster::{Dice, Layout, Mode, Options, Settings, Target};
use crate::testing::{assert_compiles, cases, rng, stream, uniform};
use crate::{Real, Result, cuda};

fn values<T: Element>(array: Result<DeviceArray<T>>) -> Vec<T> {
    array.unwrap().to_host().unwrap().into_iter().collect()
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| [programs::<f32>(), programs::<f64>()].concat());
}

/// Runs a case with one block for each shape or several, and with each number of warps.
fn compare<T: Real>(stream: &Stream, case: &Case, has_ties: bool) {
    let vertices = case.vertices::<T>();
    let on_device = stream.upload(&vertices).unwrap();
    let plans = [(1, 4), (3, 8), (2, 16)];
    for (options, (parts, warps)) in case.options().zip(plans.into_iter().cycle().skip(vertices.len() % 3)) {
        let (settings, outlines) = Settings::for_images(vertices.shape(), case.height, case.width, &options).unwrap();
        let plan = |backward| Plan::new::<T>(&outlines, parts, warps, backward);
        let input = Input::new(stream, on_device.view(), outlines).unwrap();
        let expected = crate::rasterize(&vertices, case.height, case.width, &options).unwrap();
        case.assert_images(&options, &values(input.render(&settings, plan(false))), expected.as_slice().unwrap());

        let mut upstream = case.upstream::<T>();
        if options.mode == Mode::Coverage {
            // Where an outline crosses itself, coverage has kinks at 0 and 1, and rounding picks their side.
            let is_kink = |share: f64| share.min(1.0 - share) < 1e-4 && !has_ties;
            upstream.zip_mut_with(&expected, |weight, share| *weight *= T::of((!is_kink(share.as_f64())).into()));
        }
        let device_upstream = stream.upload(&upstream).unwrap();
        let gradient = || values(input.differentiate(&settings, plan(true), device_upstream.view()));
        let expected = crate::rasterize_backward(&vertices, &upstream, &options).unwrap().mapv(T::as_f64);
        let first = gradient();
        assert!(first == gradient(), "{} {options:?} does not repeat", case.name);
        // Rounding picks between edges that are equally near, and between copies of a vertex.
        if !has_ties || options.mode == Mode::Coverage || case.width == 0 {
            case.assert_gradients(&options, &first, expected.as_slice().unwrap());
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_awkward_shapes_match_the_cpu() {
    let stream = stream();
    for case in Case::awkward() {
        compare::<f32>(&stream, &case, true);
        compare::<f64>(&stream, &case, true);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_random_shapes_match_the_cpu() {
    let stream = stream();
    for case in (0..cases(6)).map(Case::random) {
        compare::<f32>(&stream, &case, false);
        compare::<f64>(&stream, &case, false);
    }
}

/// On both sides of the vertex counts at which an outline leaves shared memory, and beyond that at which chunks share slots.
#[test]
#[ignore = "needs a GPU"]
fn gpu_long_outlines_match_the_cpu() {
    let stream = stream();
    for count in [153, 154, 192, 193, 384, 385, 769, 16_500] {
        compare::<f64>(&stream, &Case::dense_ring(count, 1.0), false);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_dice_matches_the_cpu() {
    fn check<T: Real, U: Target<T>>(stream: &Stream, case: &Case, target: &ArrayD<U>, inv_smoothness: f64) {
        let (vertices, options) =
            (case.vertices::<T>(), Options::default().layout(case.layout()).inv_smoothness(inv_smoothness));
        let expected = crate::polygon_dice(&vertices, target, &options).unwrap();
        let weights = uniform::<T>(&mut rng(0), expected.loss.shape(), 1e3, 2e3);
        let parts = Dice::new(expected.loss.view(), expected.denominator.view());
        let gradient =
            crate::polygon_dice_backward(&vertices, target, &parts, &weights, &options).unwrap().mapv(T::as_f64);

        let [vertices, weights] = [vertices, weights].map(|array| stream.upload(&array).unwrap());
        let target = stream.upload(target).unwrap();
        let dice = cuda::polygon_dice(stream, vertices.view(), target.view(), &options).unwrap();
        let parts = Dice::new(dice.loss.view(), dice.denominator.view());
        let actual =
            cuda::polygon_dice_backward(stream, vertices.view(), target.view(), &parts, weights.view(), &options);
        case.assert_gradients(&options, &values(actual), gradient.as_slice().unwrap());
        assert_close(
            &values(Ok(dice.loss)),
            expected.loss.as_slice().unwrap(),
            50.0 * T::epsilon().as_f64(),
            &case.name,
        );
    }
    let stream = stream();
    for case in (0..cases(4)).map(Case::random) {
        check::<f32, bool>(&stream, &case, &case.upstream::<f32>().mapv(|value| value > 0.0), 0.5);
        check::<f64, f64>(&stream, &case, &case.upstream::<f64>().abs(), 50.0);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_poisons_only_the_bad_item() {
    let stream = stream();
    let mut vertices = Array3::from_shape_fn((5, 4, 2), |(_, vertex, axis)| {
        [[1.0, 1.0], [69.0, 2.0], [3.0, 6.0], [f32::NAN; 2]][vertex][axis]
    });
    vertices[[2, 1, 0]] = -1e30;
    let (on_device, lengths) = (stream.upload(&vertices).unwrap(), stream.upload(&array![3, 4, 3, 5, 3]).unwrap());
    let upstream = stream.upload(&Array3::ones((5, 8, 70))).unwrap();
    for mode in MODES {
        let options = Options::default().mode(mode).layout(Layout::Lengths(lengths.view().into()));
        let images = cuda::rasterize(&stream, on_device.view(), 8, 70, &options).unwrap().to_host().unwrap();
        let gradient =
            cuda::rasterize_backward(&stream, on_device.view(), upstream.view(), &options).unwrap().to_host().unwrap();
        for (item, bad) in [false, true, true, true, false].into_iter().enumerate() {
            assert!(images.index_axis(Axis(0), item).iter().all(|value| value.is_nan() == bad), "{mode:?} {item}");
            assert_eq!(gradient[[item, 0, 0]].is_nan(), bad && mode != Mode::HardMask, "{mode:?} {item}");
            assert!(bad || gradient[[item, 3, 0]] == 0.0);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_stays_in_bounds_with_bad_offsets() {
    let stream = stream();
    let vertices = stream.upload(&uniform::<f64>(&mut rng(0), &[12, 2], 0.0, 8.0)).unwrap();
    let upstream = stream.upload(&Array3::ones((2, 8, 8))).unwrap();
    for (rings, shapes) in
        [([0, 3, 6, 99, 9, 12], [0, 1, 5]), ([0, 3, 9, 6, 9, 12], [0, 1, 5]), ([0, 3, 6, 7, 9, 12], [0, 1, 9])]
    {
        let [rings, shapes] = [&rings[..], &shapes].map(|table| stream.upload(&ndarray::aview1::<i64>(table)).unwrap());
        let layout = Layout::Shapes { ring_offsets: rings.view().into(), shape_offsets: shapes.view().into() };
        for mode in [Mode::Mask, Mode::Coverage] {
            let options = Options::default().mode(mode).layout(layout);
            let images = values(cuda::rasterize(&stream, vertices.view(), 8, 8, &options));
            let gradient = values(cuda::rasterize_backward(&stream, vertices.view(), upstream.view(), &options));
            assert!(images.iter().enumerate().all(|(at, value)| value.is_nan() == (at >= 64)));
            assert!(gradient.iter().enumerate().all(|(at, value)| value.is_nan() == (at >= 6)));
        }
        assert!(!values(cuda::coco_masks(&stream, vertices.view(), 8, 8, layout))[64..].contains(&true));
    }
}
