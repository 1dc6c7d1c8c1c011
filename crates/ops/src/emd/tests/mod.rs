pub(super) mod cases;
mod gpu;

use std::sync::atomic::AtomicBool;

use ndarray::{Array2, Array3, Axis, arr0, array};

use super::*;
use crate::Error;
use crate::base::cpu::levels;
use crate::base::testing::{assert_error, for_each_seed};
use cases::{Case, check_fixed_answers, check_known_answers, clouds};

fn check<T: Real>(case: &Case<T>) {
    let (optimum, clouds) = (case.optimum(), host::Clouds::new(&case.x, &case.y, &case.options, false).unwrap());
    for level in levels() {
        case.assert_solved(optimum, &clouds.matching(|pair| cpu::solve(level, pair, &case.options)).unwrap());
    }
}

#[test]
fn known_answers_padding_openings_and_the_work_limit() {
    check_known_answers(&|x, y, options| reference::emd(x, y, options).unwrap());
    check_fixed_answers(&|x, y, options| emd(x, y, options).unwrap());
}

#[test]
fn the_table_is_solved_at_every_level() {
    Case::<f32>::table().iter().for_each(check);
    Case::<f64>::table().iter().for_each(check);
}

#[test]
fn distant_padded_and_swapping_clouds_are_solved_at_every_level() {
    Case::<f32>::distant().iter().chain(&Case::padded()).chain(&Case::swapping()).for_each(check);
}

#[test]
fn large_clouds_are_solved_alike_on_any_number_of_threads() {
    let on_threads = |case: &Case<f32>, count| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(count).build().unwrap();
        pool.install(|| emd(&case.x, &case.y, &case.options)).unwrap()
    };
    for case in Case::<f32>::large() {
        let found = on_threads(&case, 1);
        assert_eq!(on_threads(&case, 3), found);
        case.assert_solved(found.cost[[]].into(), &found);
    }
}

#[test]
fn squared_distances_between_repeated_points_take_little_work() {
    let options = Options { effort: 600, ..Options::default().squared(true) };
    for seed in 0..3 {
        let [x, y] = [seed, seed + 9].map(|seed| clouds(seed, [1, 12_000, 3]).mapv(|value| (5.0 * value).floor()));
        assert!(emd(&x, &y, &options).unwrap().converged[0], "seed {seed}");
    }
}

#[test]
fn random_cases_keep_the_guarantee() {
    for_each_seed(300, [&|seed| check(&Case::<f32>::random(seed)), &|seed| check(&Case::<f64>::random(seed))]);
}

#[test]
fn the_reference_beats_every_other_matching() {
    for seed in 0..20 {
        let [x, y] = [(seed, 3), (seed + 99, 4)].map(|(seed, rows)| clouds(seed, [1, rows, 2]).remove_axis(Axis(0)));
        let choices =
            (0..64).map(|code| [code % 4, code / 4 % 4, code / 16]).filter(|[a, b, c]| a != b && b != c && a != c);
        let least = choices.map(|rows| (&x - &y.select(Axis(0), &rows)).pow2().sum() / 3.0).fold(f32::MAX, f32::min);
        let found = reference::emd(&x, &y, &Options::default().squared(true)).unwrap();
        assert!((found.cost[[]] - least).abs() < 1e-6);
    }
}

#[test]
fn the_matrix_holds_each_pair() {
    let (a, b, options) = (clouds(1, [3, 40, 3]), clouds(2, [2, 50, 3]), Options::default());
    let costs = emd_matrix(&a, &b, &options).unwrap();
    let alone = |(i, j)| emd(&a.index_axis(Axis(0), i), &b.index_axis(Axis(0), j), &options).unwrap().cost[[]];
    assert_eq!(costs, Array2::from_shape_fn((3, 2), alone).into_dyn());
}

#[test]
fn gradients_follow_the_matching_and_are_zero_where_points_coincide() {
    let (x, y, assignment) =
        (array![[3.0, 4.0], [7.0, 7.0], [1.0, 1.0]], array![[1.0, 1.0], [0.0, 0.0]], array![1, -1, 0]);
    let (of_cost, of_distances) = (arr0(4.0).into_dyn(), array![3.0, 9.0, 9.0].into_dyn());
    for (squared, slope) in [(false, [3.0, 4.0]), (true, [30.0, 40.0])] {
        let (given, options) = ((Some(of_cost.view()), Some(of_distances.view())), Options::default().squared(squared));
        let found = emd_backward(&x, &y, assignment.view().into_dyn(), given.0, given.1, &options).unwrap();
        assert_eq!(found.x, ndarray::arr2(&[slope, [0.0; 2], [0.0; 2]]).into_dyn());
        assert_eq!(found.y, -ndarray::arr2(&[[0.0; 2], slope]).into_dyn());
    }
}

#[test]
fn bad_input_is_named() {
    let (x, options) = (clouds(1, [2, 4, 3]), Options::default());
    assert_error(emd(&x, &clouds(1, [2, 4, 2]), &options), &["[2, 4, 2]", "same last axis"]);
    assert_error(emd(&x, &clouds(1, [3, 4, 3]), &options), &["[3, 4, 3]", "same batch axis"]);
    assert_error(emd(&x, &x, &options.tolerance(f64::NAN)), &["tolerance is NaN"]);
    assert_error(emd(&x, &x, &options.y_lengths(&[1, 5])), &["y_lengths[1] is 5"]);
    assert_error(emd(&x, &(&x / 0.0), &options), &["y holds inf in item 0, row 0"]);
    assert_error(emd(&x, &Array3::zeros((2, MAX_POINTS + 1, 3)), &options), &["down to 1000000 points"]);
    assert_error(emd_matrix(&array![[0.0]], &array![[0.0]], &options), &["two sets of clouds"]);
    let (origin, many) = (Array3::<f32>::zeros((1, 1, 3)), 2_000_000_000);
    let vast = origin.broadcast((many, 1000, 3)).unwrap();
    assert_error(emd(&vast, &vast, &options), &["no memory", "[2000000000, 1000, 3]"]);
    assert_error(emd_matrix(&vast, &vast, &options), &["at most 2^31 pairs"]);
    let backward = |assignment: Array2<i64>| emd_backward(&x, &x, assignment.view().into_dyn(), None, None, &options);
    assert_error(backward(Array2::zeros((2, 3))), &["assignment has shape [2, 3]"]);
    assert_error(backward(Array2::from_elem((2, 4), 4)), &["assignment holds 4 in item 0, row 0"]);
    assert!(matches!(emd(&x, &x, &options.cancel(&AtomicBool::new(true))), Err(Error::Interrupted)));
}
