use std::ops::AddAssign;

use ndarray::{Array3, ArrayRef, Axis, Dimension, array, s};
use polykern_gpu::Properties;

use super::cases::{Case, assert_matching, check_fixed_answers, clouds};
use crate::Real;
use crate::base::testing::{assert_compiles, devices, for_each_seed, stream};
use crate::cuda::Stream;
use crate::emd::cuda::{self, Plan, Variant};
use crate::emd::{DeviceMatching, Gradients, HostMatching, Matching, Options, Pairs, emd, emd_backward, emd_matrix};

/// Changes to the plan. Wide and `f64` clouds take the remaining variants through them.
const CHANGES: [fn(&mut Plan); 5] = [
    |_| (),
    |plan| (plan.variant.shared, plan.team, plan.threads) = (false, 3, 64),
    |plan| (plan.variant.precise, plan.team, plan.threads) = (true, 2, 128),
    |plan| (plan.variant.precise, plan.variant.shared, plan.threads) = (true, false, 256),
    |plan| (plan.variant.shared, plan.team, plan.threads, plan.launches, plan.cycles) = (false, 40, 256, 9, 0),
];

fn start<T: Real, D: Dimension>(
    stream: &Stream,
    clouds: [&ArrayRef<T, D>; 2],
    options: &Options,
    change: impl FnOnce(&mut Plan),
) -> DeviceMatching<T> {
    let [x, y] = clouds.map(|cloud| stream.upload(cloud).unwrap());
    cuda::emd_with(stream, [x.view(), y.view()], options, change).unwrap()
}

fn fetch<T: Real>(found: DeviceMatching<T>) -> HostMatching<T> {
    found.to_host().unwrap()
}

fn item_of(found: &HostMatching<f32>, item: usize) -> HostMatching<f32> {
    Matching {
        cost: found.cost.index_axis(Axis(0), item).to_owned(),
        assignment: found.assignment.index_axis(Axis(0), item).to_owned(),
        distances: found.distances.index_axis(Axis(0), item).to_owned(),
        lower_bound: found.lower_bound.index_axis(Axis(0), item).to_owned(),
        converged: found.converged.index_axis(Axis(0), item).to_owned(),
    }
}

fn check<T: Real>(stream: &Stream, case: &Case<T>, changes: &[fn(&mut Plan)]) {
    let started: Vec<_> =
        changes.iter().map(|change| start(stream, [&case.x, &case.y], &case.options, change)).collect();
    let optimum = case.optimum();
    started.into_iter().for_each(|found| case.assert_solved(optimum, &fetch(found)));
}

#[test]
fn kernels_compile() {
    assert_compiles(|_| {
        let mut solvers = Vec::new();
        for (shared, wide) in [(true, false), (false, false), (false, true)] {
            let [single, double] = [false, true].map(|precise| Variant { precise, shared, wide });
            solvers.extend([single.program::<f32>(), double.program::<f32>(), double.program::<f64>()]);
        }
        [solvers, vec![cuda::gradient_program::<f32>(), cuda::gradient_program::<f64>()]].concat()
    });
}

#[test]
fn slow_work_is_planned_in_more_launches() {
    let options = Options::default();
    let pairs = |rows, axes| Pairs::new(&[rows, axes], &[rows, axes], &options, false).unwrap();
    for card in Properties::CARDS {
        let [scan, wide] = [3, 64].map(|axes| cuda::plan::<f32>(&pairs(110_000, axes), &options, card));
        assert!(wide.launches > 4 * scan.launches, "{wide:?} {scan:?}");
        assert!(scan.in_f64(&pairs(110_000, 3), card).launches > 4 * scan.launches, "{scan:?}");
    }
    let batch = Pairs::new(&[999, 4000, 3], &[999, 4000, 3], &options, false).unwrap();
    let takes_one_launch = |sm| cuda::plan::<f64>(&batch, &options, Properties::of_card(sm)).variant.shared;
    assert_eq!([86, 90].map(takes_one_launch), [false, true]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_known_answers_padding_openings_and_the_work_limit() {
    check_fixed_answers(&|x, y, options| fetch(start(&stream(), [x, y], options, |_| ())));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_the_table_is_solved_in_every_variant() {
    let stream = stream();
    Case::<f32>::table().iter().for_each(|case| check(&stream, case, &CHANGES));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_the_table_is_solved_in_f64() {
    let stream = stream();
    Case::<f64>::table().iter().for_each(|case| check(&stream, case, &CHANGES[..2]));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_distant_padded_and_swapping_clouds_are_solved_in_every_variant() {
    let stream = stream();
    let cases = [Case::<f32>::distant(), Case::padded(), Case::swapping()];
    cases.iter().flatten().for_each(|case| check(&stream, case, &CHANGES));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_small_case_with_tilts_and_districts_is_proven() {
    let (x, y) = (clouds(1, [1, 1056, 3]) * 0.2 + 2.0, clouds(2, [1, 1056, 3]));
    let found = item_of(&fetch(start(&stream(), [&x, &y], &Options::default().tolerance(0.01), CHANGES[1])), 0);
    let [cost, lower] = assert_matching(x.index_axis(Axis(0), 0), y.index_axis(Axis(0), 0), false, &found);
    let near = emd(&x, &y, &Options::default().tolerance(0.001)).unwrap();
    assert!(lower <= near.cost[[0]].into() && cost <= 1.01 * lower);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_large_clouds_are_solved_alike_in_any_number_of_launches() {
    let stream = stream();
    for case in Case::<f32>::large() {
        let solve = |change: fn(&mut Plan)| fetch(start(&stream, [&case.x, &case.y], &case.options, change));
        let found = solve(|plan| plan.launches = 1);
        assert_eq!(solve(|plan| (plan.launches, plan.cycles) = (200, 0)), found);
        let on_cpu = emd(&case.x, &case.y, &case.options).unwrap();
        case.assert_both_solved([&found, &on_cpu]);
        case.assert_both_solved([&solve(|plan| (plan.variant.shared, plan.team) = (false, 1)), &on_cpu]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_pauses_within_scans_bids_paths_and_swaps_change_nothing() {
    let stream = stream();
    // Rows, axes, the shift between the clouds, the tolerance and the team.
    for (rows, axes, shift, tolerance, team) in
        [(2100, 3, 0.0, 0.05, 5), (1100, 3, 2.0, 0.05, 3), (300, 3, 0.0, 0.0, 1), (1300, 5, 0.0, 0.05, 2)]
    {
        let (x, y) = (clouds(1, [1, rows, axes]) + shift, clouds(2, [1, rows, axes]));
        let solve = |launches| {
            fetch(start(&stream, [&x, &y], &Options::default().tolerance(tolerance), |plan| {
                (plan.variant.shared, plan.team, plan.launches, plan.cycles) = (false, team, launches, 0)
            }))
        };
        let found = solve(1);
        assert!(found.converged[[0]]);
        assert_eq!(solve(2000), found);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_helpers_follow_a_pair_that_starts_again_with_its_padding() {
    let stream = stream();
    for case in Case::<f32>::padded() {
        let solve = |team| fetch(start(&stream, [&case.x, &case.y], &case.options, |plan| plan.team = team));
        assert_eq!(solve(4), solve(1));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_batch_goes_on_in_the_next_launch() {
    let (stream, options) = (stream(), Options::default());
    let count = 40 * stream.properties().multiprocessors;
    let (x, y) = (clouds(1, [count, 40, 3]), clouds(2, [count, 40, 3]));
    for shared in [true, false] {
        let solve = |launches| {
            let change = |plan: &mut Plan| (plan.variant.shared, plan.launches, plan.cycles) = (shared, launches, 0);
            fetch(start(&stream, [&x, &y], &options, change))
        };
        assert_eq!(solve(7), solve(1));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_random_cases_keep_the_guarantee() {
    fn check_seed<T: Real>(seed: u64) {
        check(&stream(), &Case::<T>::random(seed), &[CHANGES[seed as usize / 2 % CHANGES.len()]]);
    }
    for_each_seed(200, [&check_seed::<f32>, &check_seed::<f64>]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_clouds_fit_on_both_sides_of_the_shared_memory_limit() {
    fn check_limit<T: Real>(stream: &Stream, device: Properties) {
        let options = Options::default();
        let pairs = |count| Pairs::new(&[999, 40, 3], &[999, count, 3], &options, false).unwrap();
        let shared = |count| cuda::plan::<T>(&pairs(count), &options, device).variant.shared;
        let last = (0..).step_by(128).take_while(|&count| shared(count)).last().unwrap();
        assert!(!shared(last + 1));
        for count in [last, last + 1] {
            let [x, y] = [(1, 40), (2, count)]
                .map(|(seed, rows)| clouds(seed, [1, rows, 3]).remove_axis(Axis(0)).mapv(|value| T::of(value.into())));
            let case = Case { name: format!("{count} targets"), x, y, options };
            let found = start(stream, [&case.x, &case.y], &case.options, |plan| plan.variant.shared = count == last);
            case.assert_solved(case.optimum(), &fetch(found));
        }
    }
    let stream = stream();
    for device in devices(&stream) {
        check_limit::<f32>(&stream, device);
        check_limit::<f64>(&stream, device);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_small_pair_gives_the_same_bits_in_any_company() {
    let (stream, options) = (stream(), Options::default());
    let (x, y) = (clouds(1, [1, 70, 3]), clouds(2, [1, 70, 3]));
    let alone = fetch(start(&stream, [&x, &y], &options, |_| ()));
    let first = item_of(&alone, 0);
    assert_matching(x.index_axis(Axis(0), 0), y.index_axis(Axis(0), 0), false, &first);
    // Beyond one pair for each multiprocessor, blocks take tickets for further pairs.
    let multiprocessors = stream.properties().multiprocessors;
    for count in [multiprocessors, multiprocessors + 1, 4 * multiprocessors + 1] {
        let [x, y] = [&x, &y].map(|cloud| cloud.broadcast((count, 70, 3)).unwrap().to_owned());
        let found = fetch(start(&stream, [&x, &y], &options, |_| ()));
        (0..count).for_each(|item| assert_eq!(item_of(&found, item), first));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_results_do_not_depend_on_helpers_or_on_other_streams() {
    let (x, y) = (clouds(1, [2, 400, 3]), clouds(2, [2, 400, 3]));
    let streams = [stream(), stream()];
    // Each of the large teams would fill the device by itself.
    let plans =
        [(1, true), (1000, true), (1000, false), (1000, false), (3, true)].into_iter().zip(streams.iter().cycle());
    let started = plans.map(|((team, shared), stream)| {
        start(stream, [&x, &y], &Options::default(), |plan| {
            (plan.team, plan.threads, plan.variant.shared) = (team, 128, shared)
        })
    });
    let found: Vec<_> = started.collect::<Vec<_>>().into_iter().map(fetch).collect();
    assert!(found.iter().flat_map(|found| &found.converged).all(|&converged| converged));
    [(0, 1), (0, 4), (2, 3)].into_iter().for_each(|(one, other)| assert_eq!(found[one], found[other]));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_distant_pairs_depend_neither_on_helpers_nor_on_the_pair_before() {
    let (stream, options) = (stream(), Options::default());
    let (mut x, y) = (clouds(1, [2, 1100, 3]) * 0.3, clouds(2, [2, 1100, 3]));
    x.slice_mut(s![0, .., 0]).add_assign(2.0);
    x.slice_mut(s![1, .., 1]).add_assign(-3.0);
    for shared in [true, false] {
        let solve = |clouds: [&Array3<f32>; 2], team| {
            let change = |plan: &mut Plan| (plan.team, plan.threads, plan.variant.shared) = (team, 1024, shared);
            fetch(start(&stream, clouds.map(|cloud| &**cloud), &options, change))
        };
        let alone = solve([&x, &y], 1);
        assert!(alone.converged.iter().all(|&converged| converged));
        for found in [3, 1000].map(|team| solve([&x, &y], team)) {
            assert!(if shared { found == alone } else { found.converged == alone.converged });
        }
        // A multiprocessor holds one such block, and each begins with the first pair.
        let blocks = stream.properties().multiprocessors;
        let items: Vec<_> = (0..blocks + 3).map(|item| usize::from(item >= blocks)).collect();
        let found = solve([&x.select(Axis(0), &items), &y.select(Axis(0), &items)], 1);
        items.iter().enumerate().for_each(|(at, &item)| assert_eq!(item_of(&found, at), item_of(&alone, item)));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_poisons_only_the_bad_pairs() {
    let (mut x, y, stream) = (clouds(1, [3, 20, 4]), clouds(2, [3, 20, 4]), stream());
    x[[0, 5, 3]] = f32::NAN;
    let lengths = stream.upload(&array![20, 21, 20]).unwrap();
    let (x, y) = (stream.upload(&x).unwrap(), stream.upload(&y).unwrap());
    let found = cuda::emd(&stream, x.view(), y.view(), &Options::default().y_lengths(lengths.view())).unwrap();
    assert_eq!(found.converged.to_host().unwrap(), array![false, false, true].into_dyn());
    assert_eq!(found.cost.to_host().unwrap().mapv(f32::is_nan), array![true, true, false].into_dyn());
    assert_eq!(found.assignment.to_host().unwrap().sum_axis(Axis(1)), array![-20, -20, 190].into_dyn());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_matrix_and_gradients_agree_with_the_cpu() {
    let (x, mut y, stream) = (clouds(1, [5, 30, 3]), clouds(2, [5, 25, 3]), stream());
    y.slice_mut(s![0, .., ..]).assign(&x.slice(s![0, ..25, ..]));
    let (on_x, on_y) = (stream.upload(&x).unwrap(), stream.upload(&y).unwrap());
    for squared in [false, true] {
        let options = Options::default().tolerance(0.0).squared(squared).x_lengths(&[30, 4, 0, 30, 26]);
        let costs = cuda::emd_matrix(&stream, on_x.view(), on_y.view(), &options).unwrap();
        assert_eq!(costs.to_host().unwrap(), emd_matrix(&x, &y, &options).unwrap());

        let found = emd(&x, &y, &options).unwrap();
        let given = [&found.cost + 1.0, &found.distances - 1.0];
        let expected =
            emd_backward(&x, &y, found.assignment.view(), Some(given[0].view()), Some(given[1].view()), &options);
        let (assignment, given) =
            (stream.upload(&found.assignment).unwrap(), given.map(|of| stream.upload(&of).unwrap()));
        let given = (Some(given[0].view()), Some(given[1].view()));
        let got = cuda::emd_backward(&stream, on_x.view(), on_y.view(), assignment.view(), given.0, given.1, &options)
            .unwrap();
        assert_eq!(Gradients { x: got.x.to_host().unwrap(), y: got.y.to_host().unwrap() }, expected.unwrap());
    }
}
