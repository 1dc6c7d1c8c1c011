use half::{bf16, f16};
use ndarray::{Array2, array};
use polykern_gpu::Stream;
use rand::Rng;
use rayon::prelude::*;

use super::*;
use crate::Real;
use crate::base::sort::tests::any_size;
use crate::base::testing::{assert_compiles, assert_error, cases, rng, stream};
use crate::rows::tests::{matrix, quarters};
use crate::rows::{Reduction, reference};
use crate::sparse::{RulebookOptions, rulebook};

/// Pooling is a gather of every window and a maximum for each; its gradient runs back through both.
fn check<T: Feature>(stream: Option<&Stream>, seed: u64, density: f64, channels: usize, options: &RulebookOptions) {
    let (mut rng, shape) = (rng(seed), [6, 7, 8]);
    let sites = ndarray::indices([2, 6, 7, 8]).into_iter().filter(|_| rng.random_bool(density));
    let coords = Array2::from(Vec::from_iter(sites.map(|(item, z, y, x)| [item, z, y, x].map(|at| at as i32))));
    let rules = rulebook(&coords, &shape, options).unwrap();
    let (outputs, taps) = rules.neighbors().dim();
    let (features, gradient) =
        (quarters::<T>(&mut rng, coords.nrows(), channels), quarters::<T>(&mut rng, outputs, channels));

    let sources: Vec<i64> = rules.neighbors().iter().map(|&row| row.into()).collect();
    let windows: Vec<i64> = (0..).zip(&sources).map(|(at, &row)| if row < 0 { -1 } else { at / taps as i64 }).collect();
    let gathered = reference::gather(features.view(), &sources);
    let (values, shares) = reference::scatter_reduce(gathered.view(), &windows, gradient.view(), Reduction::Max);
    let backward = reference::scatter_add(features.mapv(|_| T::zeroed()).view(), shares.view(), &sources);

    let found = || -> Result<_> {
        let Some(stream) = stream else {
            let pooled = max_pool(&features, &rules)?;
            return Ok([pooled.values, max_pool_backward(&gradient, &pooled.trace, &rules)?]);
        };
        let rules = crate::sparse::cuda::rulebook(stream, stream.upload(&coords)?.view(), &shape, options)?;
        let pooled = crate::sparse::cuda::max_pool(stream, stream.upload(&features)?.view(), &rules)?;
        let backward = crate::sparse::cuda::max_pool_backward(
            stream,
            stream.upload(&gradient)?.view(),
            pooled.trace.view(),
            &rules,
        )?;
        Ok([pooled.values.to_host()?, backward.to_host()?])
    };
    assert!(found().unwrap().map(matrix) == [values, backward], "seed {seed}, {channels} channels, {options:?}");
    check_average(stream, &rules, &features, &gradient);
}

/// The sums are exact, so one rounding gives the means. Each share of the gradient is rounded too.
fn check_average<T: Feature>(stream: Option<&Stream>, rules: &Rulebook, features: &Array2<T>, gradient: &Array2<T>) {
    let window = |output: usize| {
        Vec::from_iter(rules.neighbors().row(output).iter().filter_map(|&row| usize::try_from(row).ok()))
    };
    let count = |output| T::Sum::of(window(output).len() as f64);
    let means = Array2::from_shape_fn(gradient.dim(), |(output, channel)| {
        let sum = window(output).iter().fold(T::Sum::zero(), |sum, &row| sum + features[[row, channel]].widen());
        T::narrow(sum / count(output))
    });
    let shares = Array2::from_shape_fn(features.dim(), |(input, channel)| {
        let readers = rules.readers().row(input).to_vec().into_iter().filter_map(|row| usize::try_from(row).ok());
        T::narrow(readers.fold(T::Sum::zero(), |sum, output| sum + gradient[[output, channel]].widen() / count(output)))
    });
    let found = || -> Result<_> {
        let Some(stream) = stream else {
            let pooled = average_pool(features, rules)?;
            return Ok([pooled.values, average_pool_backward(gradient, &pooled.trace, rules)?]);
        };
        let (rules, gradient) = (rules.upload(stream)?, stream.upload(gradient)?);
        let pooled = crate::sparse::cuda::average_pool(stream, stream.upload(features)?.view(), &rules)?;
        let backward = crate::sparse::cuda::average_pool_backward(stream, &gradient, &pooled.trace, &rules)?;
        Ok([pooled.values.to_host()?, backward.to_host()?])
    };
    assert!(found().unwrap().map(matrix) == [means, shares], "{rules}, {} channels", features.ncols());
}

type Check = fn(Option<&Stream>, u64, f64, usize, &RulebookOptions);

const TYPES: [Check; 4] = [check::<f16>, check::<bf16>, check::<f32>, check::<f64>];

/// Every width of pack, rows on both sides of a block, and windows on both sides of the loads in flight.
fn check_cases(stream: Option<&Stream>) {
    let (halving, window) = (RulebookOptions::new(&[2]).stride(&[2]), RulebookOptions::new(&[3]));
    let [three, four, five] = [[1, 1, 3], [1, 2, 2], [5, 1, 1]].map(|kernel| RulebookOptions::new(&kernel));
    let strided = window.clone().stride(&[1, 2, 2]).padding(&[1]);
    check::<f32>(stream, 0, 0.0, 4, &halving);
    check::<f32>(stream, 0, 0.3, 0, &halving);
    check::<f64>(stream, 0, 0.02, 512, &three);
    check::<f64>(stream, 0, 0.02, 257, &four);
    for check in TYPES {
        for (channels, options) in [(16, &halving), (18, &window.clone().submanifold(true)), (3, &strided), (12, &five)]
        {
            check(stream, 0, 0.2, channels, options);
        }
    }
}

fn check_random_cases(quick: u64, on_gpu: bool) {
    (0..cases(quick)).into_par_iter().for_each(|seed| {
        let rng = &mut rng(seed);
        let [kernel, stride] = [4, 3].map(|most| [(); 3].map(|()| rng.random_range(1..=most)));
        let options = RulebookOptions::new(&kernel);
        let options = if rng.random() { options.submanifold(true) } else { options.stride(&stride).padding(&[1]) };
        let (density, channels) = (any_size(rng, 8.0) as f64 / 512.0, any_size(rng, 5.0));
        TYPES[seed as usize % 4](on_gpu.then(stream).as_ref(), seed, density, channels, &options);
    });
}

#[test]
fn cpu_agrees_with_the_reference() {
    check_cases(None);
    check_random_cases(20, false);
    let rules = rulebook(&array![[0, 0]], &[2], &RulebookOptions::new(&[2])).unwrap();
    assert_error(max_pool(&array![[1.0_f32], [2.0]], &rules), &["features has 2 rows", "1 sites"]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_agrees_with_the_reference() {
    check_cases(Some(&stream()));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_agrees_on_random_cases() {
    check_random_cases(20, true);
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| crate::rows::cuda::tiling::programs(&cuda::POOL));
}
