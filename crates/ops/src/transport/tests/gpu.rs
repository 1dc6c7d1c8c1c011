use ndarray::{Array3, ArrayD, array};
use polykern_gpu::{DeviceArray, Properties, Stream};

use super::cases::{Case, check_known_answers};
use super::{
    assert_padded_solved, check_mirrored_images, check_nearly_equal_weights, check_one_point_more,
    check_regular_clouds, check_shared_distant_points, padded, solve,
};
use crate::Real;
use crate::base::testing::{assert_compiles, for_each_seed, stream};
use crate::emd::Pairs;
use crate::transport::cuda::sizing::Sizing;
use crate::transport::{HostPlan, Options, cuda, transport_backward};

/// Changes to the sizing. None of those after the second may change a bit of the second's result.
const CHANGES: [fn(&mut Sizing); 4] = [
    |_| (),
    as_team,
    |sizing| {
        as_team(sizing);
        (sizing.flow_budget, sizing.scan_budget, sizing.scan_blocks, sizing.steps) = (3000, 300, 16, 4000);
    },
    |sizing| {
        as_team(sizing);
        sizing.has_matrix = false;
    },
];

/// Levels of over 250 nodes then stay in global memory.
fn as_team(sizing: &mut Sizing) {
    (sizing.team, sizing.shared_bytes, sizing.axes_a_launch) = (3, 8192, 20);
}

fn run<T: Real>(
    stream: &Stream,
    clouds: &[ArrayD<T>; 2],
    weights: &[Option<ArrayD<T>>; 2],
    options: &Options,
    change: impl FnOnce(&mut Sizing),
) -> HostPlan<T> {
    let clouds = clouds.each_ref().map(|cloud| stream.upload(cloud).unwrap());
    let weights = weights.each_ref().map(|weights| weights.as_ref().map(|weights| stream.upload(weights).unwrap()));
    let weights = weights.each_ref().map(|weights| weights.as_ref().map(DeviceArray::view));
    let plan = cuda::transport_with(stream, clouds.each_ref().map(DeviceArray::view), weights, options, change);
    plan.unwrap().to_host().unwrap()
}

fn on_gpu<T: Real>(stream: &Stream, case: &Case<T>, change: impl FnOnce(&mut Sizing)) -> HostPlan<T> {
    run(stream, &case.clouds.clone().map(|cloud| cloud.into_dyn()), &case.weights, &case.options, change)
}

fn bounds_from_cpu<T: Real>(case: &Case<T>) -> [f64; 2] {
    let plan = solve(&Case { options: case.options.tolerance(0.002), ..case.clone() });
    [plan.lower_bound.sum().as_f64(), plan.mean_cost().as_f64()]
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| {
        let gradients = [cuda::gradient::program::<f32>(), cuda::gradient::program::<f64>()];
        [&cuda::programs::<f32>()[..], &cuda::programs::<f64>(), &gradients].concat()
    });
}

#[test]
fn every_card_has_room_for_its_teams_and_memory_is_linear() {
    for (card, [items, n, m, axes]) in Properties::CARDS.into_iter().flat_map(|card| {
        [[1, 1_000_000, 700_000, 3], [32, 2048, 3000, 3], [5000, 500, 700, 2], [40, 3000, 2000, 512]]
            .map(|shape| (card, shape))
    }) {
        let pairs = Pairs::new(&[items, n, axes], &[items, m, axes], &Options::default(), false).unwrap();
        let sizing = Sizing::new(&pairs, 0.05, card);
        assert!(sizing.team == 1 || sizing.team * sizing.pairs <= card.multiprocessors, "{sizing:?}");
        assert!(sizing.shared_bytes < card.shared_memory, "{sizing:?}");
        let matrix = if sizing.has_matrix { 8 * n * m } else { 0 };
        assert!(sizing.offsets().stride as usize - matrix <= 515 * (n + m) + 8192, "{sizing:?}");
        assert!(sizing.has_matrix == (axes > 8) && matrix * sizing.pairs < 256 << 20, "{sizing:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_known_answers() {
    let stream = stream();
    check_known_answers(|case| on_gpu(&stream, case, |_| ()));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_random_cases_keep_the_guarantee() {
    fn check<T: Real>(seed: u64) {
        let case = Case::<T>::random(seed, 50);
        case.assert_solved([case.optimum(); 2], &on_gpu(&stream(), &case, CHANGES[seed as usize / 2 % 2]));
    }
    for_each_seed(100, [&check::<f32>, &check::<f64>]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_large_cases_agree_with_the_cpu_however_they_are_divided() {
    fn check<T: Real>(seed: u64) {
        let (case, stream) = (Case::<T>::random(seed, 2500), stream());
        let (bounds, plans) = (bounds_from_cpu(&case), CHANGES.map(|change| on_gpu(&stream, &case, change)));
        plans.iter().for_each(|plan| case.assert_solved(bounds, plan));
        assert!(plans[1] == plans[2] && plans[1] == plans[3], "seed {seed}");
    }
    for_each_seed(12, [&check::<f32>, &check::<f64>]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_cloud_and_the_same_with_one_point_more() {
    let stream = stream();
    CHANGES[..2].iter().for_each(|change| check_one_point_more(|case| on_gpu(&stream, case, change)));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_nearly_equal_weights_keep_the_guarantee() {
    let stream = stream();
    CHANGES[..2].iter().for_each(|change| check_nearly_equal_weights(|case| on_gpu(&stream, case, change)));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_mirrored_images_are_proven_optimal() {
    let stream = stream();
    check_mirrored_images(|case| on_gpu(&stream, case, |_| ()));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_shared_distant_points_do_not_hide_a_better_plan() {
    let stream = stream();
    CHANGES[..2].iter().for_each(|change| check_shared_distant_points(|case| on_gpu(&stream, case, change)));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_repeated_and_evenly_spaced_points_converge() {
    let stream = stream();
    check_regular_clouds(|case| on_gpu(&stream, case, |_| ()));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_large_and_lopsided_pairs() {
    let stream = stream();
    for rows in [[30_000, 40_000], [3, 20_000], [20_000, 1]] {
        let case = Case::<f32> { options: Options::default().tolerance(0.02), ..Case::plain(rows, 3) };
        let plan = solve(&case);
        case.assert_solved([plan.lower_bound.sum().into(), plan.mean_cost().into()], &on_gpu(&stream, &case, |_| ()));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_the_work_limit_leaves_a_true_plan_and_bound() {
    let case = Case::<f32> { options: Options::default().tolerance(0.0), ..Case::plain([700, 600], 3) };
    let (stream, bounds) = (stream(), bounds_from_cpu(&case));
    for (steps, flow_budget) in [(1, 1), (4, 500), (10, 1_000_000)] {
        let plan = on_gpu(&stream, &case, |sizing| (sizing.steps, sizing.flow_budget) = (steps, flow_budget));
        case.assert_feasible(&plan);
        assert!(!plan.converged[[]] && f64::from(plan.lower_bound.sum()) <= bounds[1], "{plan}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_cases_with_padding_and_their_gradients() {
    let (stream, (clouds, weights, lengths)) = (stream(), padded());
    let (y_lengths, weights) = (stream.upload(&ndarray::arr1(&lengths[1])).unwrap(), weights.map(Some));
    let on_host = Options::default().x_lengths(&lengths[0]).y_lengths(&lengths[1]);
    let plans = run(&stream, &clouds, &weights, &on_host.y_lengths(&y_lengths), |sizing| sizing.pairs = 3);
    assert_padded_solved(&plans);

    let of_cost = array![1.0, -2.0, 3.0, 4.0].into_dyn();
    let [x, y, masses, factors] =
        [&clouds[0], &clouds[1], &plans.masses, &of_cost].map(|array| stream.upload(array).unwrap());
    let ends = [&plans.sources, &plans.targets].map(|array| stream.upload(array).unwrap());
    for options in [on_host, on_host.squared(true)] {
        let ends = ends.each_ref().map(DeviceArray::view);
        let found =
            cuda::transport_backward(&stream, [x.view(), y.view()], ends, masses.view(), factors.view(), &options);
        let found = found.unwrap().to_host().unwrap();
        let wanted = transport_backward(
            &clouds[0],
            &clouds[1],
            &plans.sources,
            &plans.targets,
            &plans.masses,
            &of_cost,
            &options,
        );
        let wanted = wanted.unwrap();
        assert!((found.x - wanted.x).iter().chain(&(found.y - wanted.y)).all(|error| error.abs() < 1e-5));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_bad_weights_spoil_only_their_pair() {
    let clouds = [0.0_f32, 1.0].map(|value| Array3::from_elem((4, 2, 1), value).into_dyn());
    let weights = array![[1.0, -1.0], [0.0, 0.0], [f32::INFINITY, 1.0], [0.0, 2.0]].into_dyn();
    let plans = run(&stream(), &clouds, &[None, Some(weights)], &Options::default(), |_| ());
    assert_eq!(plans.cost.mapv(f32::is_nan), array![true, true, true, false].into_dyn());
    assert_eq!(plans.converged, array![false, false, false, true].into_dyn());
    assert_eq!((plans.cost[3], plans.sources.iter().filter(|&&row| row >= 0).count()), (1.0, 2));

    let tiny = array![[3e-45, 1e-45], [1e-38, 0.0], [2e-38, 1e-45], [1.0, 1e-45]].into_dyn();
    let plans = run(&stream(), &clouds, &[None, Some(tiny)], &Options::default(), |_| ());
    assert_eq!(plans.cost.mapv(f32::is_nan), array![true, true, false, false].into_dyn());
}
