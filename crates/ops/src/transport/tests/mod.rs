mod cases;
mod gpu;

use fearless_simd::Level;
use ndarray::{Array1, Array2, ArrayD, Axis, arr0, array, s};

use self::cases::{Case, check_known_answers};
use super::{HostPlan, Options, host, transport, transport_backward};
use crate::Real;
use crate::base::cpu::levels;
use crate::base::testing::{assert_error, for_each_seed, rng, uniform};
use crate::emd::reference::distance;

fn solve_with<T: Real>(vectors: Level, case: &Case<T>) -> HostPlan<T> {
    let ([x, y], [a, b]) = (case.clouds.each_ref().map(|cloud| cloud.view().into_dyn()), case.weight_views());
    host::plans(vectors, &x, &y, [a.as_deref(), b.as_deref()], &case.options).unwrap()
}

fn solve<T: Real>(case: &Case<T>) -> HostPlan<T> {
    solve_with(Level::new(), case)
}

#[test]
fn known_answers() {
    check_known_answers(solve);
}

#[test]
fn random_cases_keep_the_guarantee_on_every_vector_width() {
    fn check<T: Real>(seed: u64) {
        let case = Case::<T>::random(seed, 50);
        let plans = Vec::from_iter(levels().into_iter().map(|vectors| solve_with(vectors, &case)));
        case.assert_solved([case.optimum(); 2], &plans[0]);
        assert!(plans.iter().all(|plan| *plan == plans[0]), "seed {seed}");
    }
    for_each_seed(200, [&check::<f32>, &check::<f64>]);
}

/// The reference is too slow here. But a bound that skipped a tile wrongly would lie above the other solution's cost.
#[test]
fn random_large_cases_agree_with_their_mirror_images() {
    fn check<T: Real>(seed: u64) {
        let case = Case::<T>::random(seed, 1200);
        let mut mirrored = Case { options: case.options.tolerance(0.001), ..case.clone() };
        mirrored.clouds.reverse();
        mirrored.weights.reverse();
        let other = solve(&mirrored);
        case.assert_solved([other.lower_bound.sum().as_f64(), other.mean_cost().as_f64()], &solve(&case));
    }
    for_each_seed(16, [&check::<f32>, &check::<f64>]);
}

/// One point's mass must spread over all others, in the smallest steps that the masses have.
fn nearly_the_same_cloud(rows: [usize; 2]) -> Case<f64> {
    let points = &Case::<f64>::plain([rows[0].max(rows[1]), 1], 3).clouds[0];
    let clouds = rows.map(|rows| points.slice(s![..rows, ..]).to_owned());
    Case { clouds, weights: [None, None], options: Options::default() }
}

/// By the triangle inequality, the other points' mass can stay where it is.
fn check_one_point_more(solve: impl Fn(&Case<f64>) -> HostPlan<f64>) {
    for (rows, larger) in [([1500, 1499], 0), ([1499, 1500], 1)] {
        let case = nearly_the_same_cloud(rows);
        let (further, others) = (case.clouds[larger].row(1499), case.clouds[1 - larger].rows());
        let sum: f64 = others.into_iter().map(|point| distance(point, further, false)).sum();
        case.assert_solved([sum / 1499.0 / 1500.0; 2], &solve(&case));
    }
}

#[test]
fn a_cloud_and_the_same_with_one_point_more() {
    check_one_point_more(solve);
}

/// The allowance of `assert_solved` for rounding would hide any error here, so the cost is compared directly.
fn check_nearly_equal_weights(solve: impl Fn(&Case<f64>) -> HostPlan<f64>) {
    let Case { clouds: [points, _], weights: [weights, other], .. } = Case::<f64>::plain([150, 150], 3);
    let [weights, other] = [weights, other].map(|weights| weights.map(|all| &all / all.sum()).unwrap());
    // Only the difference of the weights moves.
    let excess = &weights - &other;
    let [given, taken] = [1.0, -1.0].map(|sign| excess.mapv(|value| f64::max(sign * value, 0.0)));
    let (moved, clouds) = (given.sum(), [points.clone(), points]);
    let differences = Case { clouds, weights: [Some(given), Some(taken)], options: Options::default() };
    let optimum = moved * differences.optimum();
    for (step, tolerance, allowed) in [(1e-8, 0.0, 1e-4), (1e-10, 0.05, 0.05), (1e-11, 0.05, 0.05)] {
        let weights = [Some(weights.clone()), Some(&weights - &excess * step)];
        let case = Case { weights, options: Options::default().tolerance(tolerance), ..differences.clone() };
        let plan = solve(&case);
        case.assert_solved([step * optimum; 2], &plan);
        assert!((plan.mean_cost() / (step * optimum) - 1.0).abs() < allowed, "{plan} at {step}");
    }
}

#[test]
fn nearly_equal_weights_keep_the_guarantee() {
    check_nearly_equal_weights(solve);
}

/// The best plan falls into many separate parts, whose prices must still agree.
fn check_mirrored_images(solve: impl Fn(&Case<f64>) -> HostPlan<f64>) {
    let grid = Array2::from_shape_fn((48 * 48, 2), |(pixel, axis)| [pixel / 48, pixel % 48][axis] as f64);
    let image = Array2::from_shape_fn((48, 48), |(row, column)| {
        let (y, x) = (row as f64, column as f64);
        2.0 + (0.21 * x + 0.05 * y).sin() + (0.13 * y + 0.003 * x * y).cos()
    });
    for mirrored in [image.t(), image.slice(s![..;-1, ..])] {
        let weights = [image.view(), mirrored].map(|image| Some(image.flatten().into_owned().into_dyn()));
        let case = Case { clouds: [grid.clone(), grid.clone()], weights, options: Options::default().tolerance(0.0) };
        let plan = solve(&case);
        case.assert_feasible(&plan);
        assert!(plan.converged[[]] && plan.mean_cost() <= (1.0 + 1e-11) * plan.lower_bound.sum(), "{plan}");
    }
}

#[test]
fn many_axes_get_a_finer_tolerance() {
    let case = Case::<f32>::plain([30, 40], 3200);
    let plan = solve(&case);
    assert!(f64::from(plan.mean_cost()) < 1.0025 * case.optimum(), "{plan}");
}

#[test]
fn distant_light_points_do_not_spoil_the_bound() {
    for rows in 3..12 {
        let mut case =
            Case::<f64> { options: Options::default().tolerance(0.0).squared(true), ..Case::plain([rows, 20], 2) };
        for side in 0..2 {
            case.clouds[side][[0, side]] = 1e5;
            case.weights[side].as_mut().unwrap()[0] = 1e-12;
        }
        case.assert_solved([case.optimum(); 2], &solve(&case));
    }
}

/// Both clouds have the same points far away, which cost nothing. They must not pass for a limit of precision.
fn check_shared_distant_points(solve: impl Fn(&Case<f64>) -> HostPlan<f64>) {
    let distant: [(&[f64], _); 4] =
        [(&[1e8], true), (&[1e15], false), (&[-5e6; 60], true), (&[1e8, -1e16, 1e30], true)];
    for ((places, squared), tolerance) in distant.into_iter().flat_map(|each| [(each, 0.0), (each, 0.05)]) {
        let options = Options::default().tolerance(tolerance).squared(squared);
        let mut case = Case::<f64> { weights: [None, None], options, ..Case::plain([60, 60], 3) };
        let optimum = case.optimum() * 60.0 / (60 + places.len()) as f64;
        for (cloud, &place) in places.iter().flat_map(|place| [(0, place), (1, place)]) {
            case.clouds[cloud].push_row(array![place, place, place].view()).unwrap();
        }
        let plan = solve(&case);
        let (cost, bound) = (plan.mean_cost() / optimum, plan.lower_bound.sum() / optimum);
        let is_close = cost <= (1.0 + tolerance) * bound + 1e-8 && plan.converged[[]];
        assert!(
            bound <= 1.0 + 1e-12 && is_close,
            "{bound} to {cost} times the optimum, with {places:?} at {tolerance}"
        );
    }
}

#[test]
fn shared_distant_points_do_not_hide_a_better_plan() {
    check_shared_distant_points(solve);
}

/// Amid so many ties, the flows stall unless the spread grows.
fn check_regular_clouds(solve: impl Fn(&Case<f64>) -> HostPlan<f64>) {
    let unweighted = |clouds, options| Case::<f64> { clouds, weights: [None, None], options };
    let cells = Case::<f64>::plain([8192; 2], 3).clouds.map(|cloud| cloud.mapv(|value| (8.0 * value).floor()));
    let counts = cells.each_ref().map(|cloud| {
        let mut counts = ArrayD::zeros(vec![512]);
        cloud.dot(&array![1.0, 8.0, 64.0]).for_each(|&cell| counts[[cell as usize]] += 1.0);
        Some(counts)
    });
    let lattice = Array2::from_shape_fn((512, 3), |(cell, axis)| (cell >> (3 * axis) & 7) as f64);
    let merged = Case { weights: counts, ..unweighted([lattice.clone(), lattice], Options::default().tolerance(0.0)) };
    let repeated = unweighted(cells, Options::default());
    repeated.assert_solved([self::solve(&merged).mean_cost(); 2], &solve(&repeated));

    // On a line the mass keeps its order.
    let lines = [0..5000, 1..7001].map(|steps| Array1::from_iter(steps.map(f64::from)).insert_axis(Axis(1)));
    let optimum = (0..35_000).map(|part| f64::from(1 + part / 5 - part / 7).powi(2)).sum::<f64>() / 35_000.0;
    let lines = unweighted(lines, Options::default().squared(true));
    lines.assert_solved([optimum; 2], &solve(&lines));
}

#[test]
fn repeated_and_evenly_spaced_points_converge() {
    check_regular_clouds(solve);
}

#[test]
fn a_matrix_changes_no_bit() {
    let case = Case::<f32>::plain([90, 70], 45);
    let plans = [false, true].map(|has_matrix| {
        let (points, mut entries) = (case.clouds.each_ref().map(|cloud| cloud.view()), Vec::new());
        let (vectors, weights) = (Level::new(), [None; 2]);
        let problem = super::cpu::Problem { vectors, points, weights, squared: false, tolerance: 0.01, has_matrix };
        let summary = super::cpu::solve(&problem, |_, source, target, mass| entries.push((source, target, mass)));
        (summary.unwrap().lower_bound, entries)
    });
    assert_eq!(plans[0], plans[1]);
}

type Sides = [ArrayD<f32>; 2];

/// A batch with lengths, whose padding is NaN: both clouds, both weights and both lengths.
fn padded() -> (Sides, Sides, [[i64; 4]; 2]) {
    let lengths = [[60, 1, 0, 33], [45, 20, 7, 0]];
    let array = |seed: usize, tail: &[usize]| {
        let used = lengths[seed % 2];
        let mut values: ArrayD<f32> =
            uniform(&mut rng(seed as u64), &[&[4, used[0] as usize], tail].concat(), 0.0, 1.0);
        for (mut item, length) in values.outer_iter_mut().zip(used) {
            item.slice_axis_mut(Axis(0), (length as usize..).into()).fill(f32::NAN);
        }
        values
    };
    ([array(0, &[3]), array(1, &[3])], [array(2, &[]), array(3, &[])], lengths)
}

/// Checks the plans of `padded`.
fn assert_padded_solved(plans: &HostPlan<f32>) {
    let (clouds, weights, lengths) = padded();
    for (item, (n, m)) in lengths[0].into_iter().zip(lengths[1]).enumerate() {
        let used = |side: usize| 0..[n, m][side] as usize;
        let case = Case {
            clouds: [0, 1].map(|side| clouds[side].slice(s![item, used(side), ..]).to_owned()),
            weights: [0, 1].map(|side| Some(weights[side].slice(s![item, used(side)]).to_owned().into_dyn())),
            options: Options::default(),
        };
        let plan = HostPlan {
            cost: plans.cost.select(Axis(0), &[item]),
            lower_bound: plans.lower_bound.select(Axis(0), &[item]),
            converged: plans.converged.select(Axis(0), &[item]),
            sources: plans.sources.select(Axis(0), &[item]),
            targets: plans.targets.select(Axis(0), &[item]),
            masses: plans.masses.select(Axis(0), &[item]),
        };
        if item < 2 {
            case.assert_solved([case.optimum(); 2], &plan);
        } else {
            assert_eq!((plan.mean_cost(), plan.converged[0], plan.masses.sum()), (0.0, true, 0.0));
            assert!(plan.sources.iter().chain(&plan.targets).all(|&row| row == -1));
        }
    }
}

#[test]
fn padding_and_empty_clouds_are_left_out() {
    let ([x, y], [a, b], lengths) = padded();
    let options = Options::default().x_lengths(&lengths[0]).y_lengths(&lengths[1]);
    assert_padded_solved(&transport(&x, &y, Some(a.view()), Some(b.view()), &options).unwrap());
}

#[test]
fn bad_weights_name_their_side() {
    let (x, options) = (array![[0.0], [1.0]], Options::default());
    let of_x = |weights: ArrayD<f64>| transport(&x, &x, Some(weights.view()), None, &options);
    let of_y = |weights: ArrayD<f64>| transport(&x, &x, None, Some(weights.view()), &options);
    assert_error(of_x(array![1.0, -2.0].into_dyn()), &["x_weights holds -2", "row 1"]);
    assert_error(of_y(array![f64::NAN, 1.0].into_dyn()), &["y_weights holds NaN", "row 0"]);
    assert_error(of_y(array![0.0, 0.0].into_dyn()), &["y_weights is all zero"]);
    assert_error(of_x(array![1.0].into_dyn()), &["x_weights has shape [1]", "[2]"]);
}

#[test]
fn gradients_match_differences() {
    for squared in [false, true] {
        let case =
            Case::<f64> { options: Options::default().tolerance(0.0).squared(squared), ..Case::plain([7, 5], 2) };
        let (plan, [x, y]) = (solve(&case), &case.clouds);
        let found = transport_backward(x, y, &plan.sources, &plan.targets, &plan.masses, &arr0(3.0), &case.options);
        let found = found.unwrap();
        for (side, gradient) in [found.x, found.y].into_iter().enumerate() {
            for (at, slope) in gradient.indexed_iter() {
                let mut moved = case.clone();
                moved.clouds[side][[at[0], at[1]]] += 1e-7;
                assert!((3e7 * (moved.optimum() - plan.mean_cost()) - slope).abs() < 1e-4);
            }
        }
    }
}
