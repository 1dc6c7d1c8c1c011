use ndarray::{Array3, Axis};

use super::*;
use crate::Device;

/// A batch, and its first item without a batch axis.
fn check<T: Feature>(device: &Device, seed: u64, [items, size, count, terms, channels]: [usize; 5]) {
    fn batch<T: Feature>(rng: &mut SmallRng, (items, rows, width): (usize, usize, usize)) -> Array3<T> {
        quarters(rng, items * rows, width).into_shape_with_order((items, rows, width)).unwrap()
    }
    let rng = &mut rng(seed);
    let (features, gradient) = (batch::<T>(rng, (items, size, channels)), batch::<T>(rng, (items, count, channels)));
    let indices = Array3::from_shape_simple_fn((items, count, terms), || rng.random_range(-1..size as i64));
    let mut weights = batch::<T::Sum>(rng, indices.dim());
    weights.zip_mut_with(&indices, |weight, &index| *weight = if index < 0 { T::Sum::of(f64::NAN) } else { *weight });
    let options = Options::default().batched(true);
    let sums = device.interpolate(&features, &indices, &weights).unwrap();
    let of_features = device.interpolate_feature_gradient(&gradient, &indices, &weights, size, &options).unwrap();
    let of_weights = device.interpolate_weight_gradient(&gradient, &features, &indices).unwrap();
    for item in 0..items {
        let name = format!("item {item} of {:?} at {:?}, {:?}, seed {seed}", features.dim(), indices.dim(), T::KIND);
        let (features, gradient) = (features.index_axis(Axis(0), item), gradient.index_axis(Axis(0), item));
        let (indices, weights) = (indices.index_axis(Axis(0), item), weights.index_axis(Axis(0), item));
        let expected = reference::interpolate(features, indices, weights, gradient);
        assert!(sums.index_axis(Axis(0), item) == expected.0.view().into_dyn(), "{name}");
        assert!(of_features.index_axis(Axis(0), item) == expected.1.view().into_dyn(), "{name}");
        assert!(of_weights.index_axis(Axis(0), item) == expected.2.into_dyn(), "{name}");
        if item == 0 {
            let (indices, options) = (indices.mapv(|index| index as i32), Options::default());
            assert!(matrix(device.interpolate(&features, &indices, &weights).unwrap()) == expected.0, "{name}");
            let found = device.interpolate_feature_gradient(&gradient, &indices, &weights, size, &options);
            assert!(matrix(found.unwrap()) == expected.1, "{name}");
        }
    }
}

fn check_cases(device: impl Fn() -> Device + Sync, count: u64) {
    let types = [check::<f32>, check::<f16>, check::<f64>, check::<bf16>];
    // No terms, long runs, several tasks, and rows that a whole warp shares.
    let shapes = [[2, 3, 4, 0, 4], [1, 2, 3000, 3, 4], [2, 50, 700, 5, 72], [1, 4, 9, 3, 600]];
    (0..cases(count)).into_par_iter().for_each(|seed| {
        let random = [2.0, 7.0, 8.0, 3.5, 5.0].map({
            let mut rng = rng(seed);
            move |bits| any_size(&mut rng, bits)
        });
        types[seed as usize % 4](&device(), seed, shapes.get(seed as usize / 2).copied().unwrap_or(random));
    });
}

#[test]
fn cpu_agrees_with_the_reference() {
    check_cases(|| Device::Cpu, 60);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_agrees_on_random_cases() {
    check_cases(|| Device::Cuda(stream()), 24);
}
