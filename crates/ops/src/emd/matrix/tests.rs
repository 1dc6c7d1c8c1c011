//! Points with many axes, against the reference: the same guarantee, and the optimum at the default tolerance.

use fearless_simd::Level;
use ndarray::{Array2, Array3, ArrayD, Axis, array, s};
use rand::Rng;
use rand::seq::IndexedRandom;

use super::*;
use crate::base::cpu::levels;
use crate::base::testing::{assert_compiles, for_each_seed, rng, stream};
use crate::emd::tests::cases::{Case, SHAPES, assert_matching, clouds};
use crate::emd::{HostMatching, cuda as gpu, emd_matrix, host, reference};

fn on_cpu<T: Real>(level: Level, x: &ArrayD<T>, y: &ArrayD<T>, options: &Options) -> HostMatching<T> {
    let clouds = host::Clouds::new(x, y, options, false).unwrap();
    clouds.matching(|pair| cpu::solve(level, pair, options)).unwrap()
}

fn on_gpu<T: Real>(x: &ArrayD<T>, y: &ArrayD<T>, options: &Options) -> HostMatching<T> {
    let stream = stream();
    let [x, y] = [x, y].map(|cloud| stream.upload(cloud).unwrap());
    gpu::emd(&stream, x.view(), y.view(), options).unwrap().to_host().unwrap()
}

type Solve<'a, T> = &'a dyn Fn(&ArrayD<T>, &ArrayD<T>, &Options) -> HostMatching<T>;

/// Each shape in turn, with sizes on both sides of a band, a strip and a tile, and widths around a step and a chunk.
fn check_random<T: Real>(seed: u64, solve: Solve<T>) {
    let rng = &mut rng(!seed);
    let width = *[8, 17, 79, 256, 257, 530].choose(rng).unwrap();
    let counts = [1, 2, 6, 7, 31, 33, 64, 65, 131];
    let [n, m] = [(); 2].map(|()| *counts[..if width > 100 { 6 } else { 9 }].choose(rng).unwrap());
    let options = Options::default().tolerance(*[0.05, 0.05, 0.0].choose(rng).unwrap()).squared(rng.random());
    let shape = SHAPES[seed as usize / 2 % SHAPES.len()];
    // The squares of so many huge sides would not fit the result.
    let options = options.squared(options.squared && shape.0 != "huge");
    let mut case = Case::<T>::new(seed, shape, [n, if rng.random() { n } else { m }], width, options);
    let found = solve(&case.x.clone().into_dyn(), &case.y.clone().into_dyn(), &case.options);
    case.options.tolerance = case.options.tolerance.min(1e-4);
    case.assert_solved(case.optimum(), &found);
}

fn check_fixed(solve: Solve<f32>) {
    let (x_lengths, y_lengths) = ([70, 0, 20, 45, 7, 70], [70, 9, 80, 3, 0, 1]);
    let (mut x, mut y) = (clouds(1, [6, 70, 300]), clouds(2, [6, 80, 300]));
    for (cloud, lengths) in [(&mut x, x_lengths), (&mut y, y_lengths)] {
        (0..6).for_each(|item| cloud.slice_mut(s![item, lengths[item] as usize.., ..]).fill(f32::NAN));
    }
    let (x, y, options) = (x.into_dyn(), y.into_dyn(), Options::default().x_lengths(&x_lengths).y_lengths(&y_lengths));
    let (found, best) = (solve(&x, &y, &options), reference::emd(&x, &y, &options).unwrap());
    assert_eq!((found.assignment, found.distances, found.cost), (best.assignment, best.distances, best.cost));
    assert!(found.converged.iter().all(|&converged| converged));
    let none = ArrayD::zeros(vec![2, 0, 300]);
    assert_eq!(solve(&none, &none, &Options::default()).cost, array![0.0, 0.0].into_dyn());

    // Beside the largest float32, the other distances underflow. The bound must still be true, and say what it proves.
    let [x, y] = [1, 2].map(|seed| {
        let mut cloud = clouds(seed, [1, 9, 64]).remove_axis(Axis(0));
        cloud.row_mut(0).fill(f32::MAX);
        cloud.into_dyn()
    });
    let (found, best) = (solve(&x, &y, &Options::default()), reference::emd(&x, &y, &Options::default()).unwrap());
    assert!(found.lower_bound[[]] <= best.cost[[]]);
    assert_eq!(found.converged[[]], found.cost[[]] <= 1.05 * found.lower_bound[[]]);
    assert_eq!(solve(&x, &y, &Options::default().tolerance(0.0)).assignment, best.assignment);
}

#[test]
fn random_cases_are_optimal_at_every_level() {
    fn check<T: Real>(seed: u64) {
        let level = *levels().choose(&mut rng(seed)).unwrap();
        check_random::<T>(seed, &|x, y, options| on_cpu(level, x, y, options));
    }
    for_each_seed(168, [&check::<f32>, &check::<f64>]);
}

#[test]
fn padding_and_underflow() {
    check_fixed(&|x, y, options| on_cpu(Level::new(), x, y, options));
}

#[test]
fn a_shuffled_copy_is_found_across_tiles() {
    let x = clouds(1, [1, 401, 20]).remove_axis(Axis(0));
    let order = Vec::from_iter((0..401).map(|row| row * 100 % 401));
    let y: Array2<f32> = x.select(Axis(0), &order) + 1e-3;
    let found = on_cpu(Level::new(), &y.clone().into_dyn(), &x.clone().into_dyn(), &Options::default());
    let [cost, lower] = assert_matching(y.view(), x.view(), false, &found);
    assert!(found.assignment.iter().map(|&row| row as usize).eq(order) && cost <= 1.00001 * lower);
}

#[test]
fn only_matrices_under_the_limit_are_made() {
    let (rough, exact) = (Options::default(), Options::default().tolerance(0.0));
    assert!(suits::<f32>([8191, 8192], 256, 9, &rough) && !suits::<f32>([8192, 8192], 256, 9, &rough));
    assert!(suits::<f32>([4095, 8192], 256, 9, &exact) && !suits::<f32>([4096, 8192], 256, 9, &exact));
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| vec![cuda::program::<f32, f32>(), cuda::program::<f32, f64>(), cuda::program::<f64, f64>()]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_random_cases_are_optimal() {
    for_each_seed(168, [&|seed| check_random::<f32>(seed, &on_gpu), &|seed| check_random::<f64>(seed, &on_gpu)]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_padding_and_underflow() {
    check_fixed(&on_gpu);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_poisons_only_the_bad_pairs() {
    let (mut x, mut y, stream) = (clouds(1, [4, 20, 300]), clouds(2, [4, 20, 300]), stream());
    (x[[0, 5, 3]], y[[3, 19, 299]]) = (f32::NAN, f32::NEG_INFINITY);
    let lengths = stream.upload(&array![20, 21, 20, 20]).unwrap();
    let (x, y) = (stream.upload(&x).unwrap(), stream.upload(&y).unwrap());
    let found = gpu::emd(&stream, x.view(), y.view(), &Options::default().y_lengths(lengths.view())).unwrap();
    let found = found.to_host().unwrap();
    assert_eq!(found.converged, array![false, false, true, false].into_dyn());
    assert_eq!(found.cost.mapv(f32::is_nan), array![true, true, false, true].into_dyn());
    assert_eq!(found.assignment.sum_axis(Axis(1)), array![-20, -20, 190, -20].into_dyn());
}

/// More pairs than one group holds, and a pair that a team solves.
#[test]
#[ignore = "needs a GPU"]
fn gpu_large_calls_agree_with_the_cpu() {
    let (stream, options) = (stream(), Options::default().squared(true));
    let is_close = |a: &ArrayD<f32>, b: &ArrayD<f32>| a.iter().zip(b).all(|(a, b)| (a - b).abs() <= 1e-6 * b);
    let (a, b): (Array3<f32>, _) = (clouds(1, [263, 3, 64]), clouds(2, [251, 2, 64]));
    let (on_a, on_b) = (stream.upload(&a).unwrap(), stream.upload(&b).unwrap());
    let costs = gpu::emd_matrix(&stream, on_a.view(), on_b.view(), &options).unwrap().to_host().unwrap();
    assert!(is_close(&costs, &emd_matrix(&a, &b, &options).unwrap()));

    let [x, y] = [(3, 520), (4, 500)].map(|(seed, rows)| clouds(seed, [1, rows, 1000]).into_dyn());
    assert!(is_close(&on_gpu(&x, &y, &options).cost, &on_cpu(Level::new(), &x, &y, &options).cost));
}
