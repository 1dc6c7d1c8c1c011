use half::{bf16, f16};
use ndarray::{Array2, Array3, ArrayD, ArrayView2, Axis, stack};
use rand::Rng;
use rayon::prelude::*;

use super::*;
use crate::Real;
use crate::base::sort::tests::{any_size, narrowed};
use crate::base::testing::{assert_compiles, assert_error, cases, rng, stream};
use crate::rows::reference;
use crate::rows::tests::quarters;

/// Items, channels, size, results and terms: empty axes, a last group with fewer planes, several tiles and parts, long
/// runs, and planes on both sides of what shared memory holds.
const SHAPES: [[usize; 5]; 10] = [
    [2, 3, 0, 5, 1],
    [2, 3, 4, 0, 3],
    [2, 3, 4, 5, 0],
    [1, 1, 1, 1, 1],
    [3, 13, 300, 7001, 1],
    [2, 9, 40, 2500, 3],
    [1, 2, 2, 7000, 1],
    [1, 3, 70_000, 3100, 2],
    [1, 2, 9000, 9500, 1],
    [70, 16, 5, 33, 3],
];

/// One term stands for a call without weights.
fn check<T: Feature>(seed: u64, shape @ [items, channels, size, count, terms]: [usize; 5], on_gpu: bool) {
    let rng = &mut rng(seed);
    let mut batch =
        |length| quarters::<T>(rng, items * channels, length).into_shape_with_order((items, channels, length));
    let (features, gradient) = (batch(size).unwrap(), batch(count).unwrap());
    let indices = Array3::from_shape_simple_fn((items, count, terms), || rng.random_range(-1..size as i64));
    let weights = indices.mapv(|_| T::Sum::of(if terms == 1 { 1.0 } else { rng.random_range(-4..4).into() }));
    let each = Vec::from_iter((0..items).map(|item| {
        let [features, gradient] = [&features, &gradient].map(|all| all.index_axis(Axis(0), item).reversed_axes());
        let (indices, weights) = (indices.index_axis(Axis(0), item), weights.index_axis(Axis(0), item));
        reference::interpolate(features, indices, weights, gradient)
    }));
    let stacked = |planes: Vec<ArrayView2<T>>| stack(Axis(0), &planes).unwrap().into_dyn();
    let gathered = stacked(each.iter().map(|item| item.0.t()).collect());
    let sums = stacked(each.iter().map(|item| item.1.t()).collect());

    let (features, gradient, name) = (features.into_dyn(), gradient.into_dyn(), format!("{shape:?} {:?}", T::KIND));
    let (indices, weights) = match terms {
        1 => (indices.remove_axis(Axis(2)).into_dyn(), None),
        _ => (indices.into_dyn(), Some(weights.into_dyn())),
    };
    if !on_gpu {
        let weights = || weights.as_ref().map(|all| all.view());
        assert!(gather(&features.view(), &indices.view(), weights()).unwrap() == gathered, "{name}");
        assert!(scatter_add(&gradient.view(), &indices.view(), weights(), size).unwrap() == sums, "{name}");
        return;
    }
    let stream = &stream();
    let (features, gradient) = (stream.upload(&features).unwrap(), stream.upload(&gradient).unwrap());
    let (indices, weights) = (stream.upload(&indices).unwrap(), weights.map(|all| stream.upload(&all).unwrap()));
    let weights = weights.as_ref().map(|all| all.view());
    // With two multiprocessors, even a small call stages its planes.
    for device in [stream.properties(), narrowed(stream.properties(), 2), narrowed(stream.properties().oldest(), 2)] {
        let mut out = stream.empty(gathered.shape()).unwrap();
        cuda::gather_on(stream, device, out.view_mut(), features.view(), indices.view(), weights).unwrap();
        assert!(out.to_host().unwrap() == gathered, "gathering {name} on {device:?}");
    }
    let found = cuda::scatter_add(stream, &gradient.view(), &indices.view(), weights, size).unwrap();
    assert!(found.to_host().unwrap() == sums, "adding {name}");
}

fn check_cases(on_gpu: bool) {
    SHAPES.into_par_iter().for_each(|shape| check::<f32>(0, shape, on_gpu));
    (0..cases(24)).into_par_iter().for_each(|seed| {
        let rng = &mut rng(seed);
        let [items, channels, size, count] = [2.0, 4.0, 10.0, 13.0].map(|bits| any_size(rng, bits));
        let check = [check::<f16>, check::<f64>, check::<bf16>, check::<f32>][seed as usize % 4];
        check(seed, [items + 1, channels, size, count, [1, 3, 5][seed as usize % 3]], on_gpu);
    });
}

#[test]
fn cpu_agrees_with_the_reference() {
    check_cases(false);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_agrees_on_fixed_and_random_cases() {
    check_cases(true);
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| [cuda::programs::<f16>(), cuda::programs::<f32>(), cuda::programs::<f64>()].concat());
}

#[test]
fn bad_calls_are_named() {
    let (features, indices) = (ArrayD::<f32>::zeros(vec![1, 2, 3]), Array2::from_elem((1, 4), 3).into_dyn());
    assert_error(gather(&features.view(), &indices.view(), None), &["indices[0, 0] is 3"]);
    assert_error(gather(&features.view(), &indices.t(), None), &["indices has shape [4, 1]"]);
    assert_error(gather_into(features.clone().view_mut(), &features.view(), &indices.view(), None), &["out has shape"]);
    assert_error(scatter_add(&features.view(), &indices.view(), None, 9), &["gradient has shape [1, 2, 3]"]);
}
