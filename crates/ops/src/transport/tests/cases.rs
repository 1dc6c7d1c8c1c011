//! Inputs, and the check of a plan against all of its promises.

use std::collections::HashSet;

use ndarray::{Array1, Array2, ArrayD, ArrayViewD, Ix2, array};
use rand::Rng;
use rand::rngs::SmallRng;

use crate::Real;
use crate::base::testing::{rng, uniform};
use crate::emd::reference::distance;
use crate::transport::{HostPlan, Options, reference};

#[derive(Clone, Debug)]
pub struct Case<T> {
    pub clouds: [Array2<T>; 2],
    pub weights: [Option<ArrayD<T>>; 2],
    pub options: Options<'static>,
}

fn cloud<T: Real>(rng: &mut SmallRng, rows: usize, axes: usize) -> Array2<T> {
    let mut points: Array2<f64> = uniform(rng, &[rows, axes], 0.0, 1.0).into_dimensionality::<Ix2>().unwrap();
    match rng.random_range(0..12) {
        0 => points.mapv_inplace(|value| (3.0 * value).round()),
        1 => points.fill(0.4),
        2 => points += 5.0,
        3 => points.rows_mut().into_iter().step_by(2).for_each(|mut point| point.fill(0.0)),
        4 => points.rows_mut().into_iter().step_by(3).for_each(|mut point| point += 100.0),
        5 => points[[0, 0]] = 1e4,
        _ => {}
    }
    points.mapv(T::of)
}

fn weights<T: Real>(rng: &mut SmallRng, rows: usize) -> Option<ArrayD<T>> {
    let mut weights: ArrayD<f64> = uniform(rng, &[rows], 0.0, 1.0);
    match rng.random_range(0..6) {
        0 => return None,
        1 => weights.mapv_inplace(|value| 10_f64.powf(-9.0 * value)),
        2 => weights.mapv_inplace(|value| (3.0 * value).floor()),
        3 => weights[[rows / 2]] = rows as f64,
        _ => {}
    }
    weights[[rows - 1]] += 1e-3;
    Some(weights.mapv(T::of))
}

impl<T: Real> Case<T> {
    pub fn random(seed: u64, most: usize) -> Self {
        let rng = &mut rng(seed);
        let (rows, axes) =
            ([(); 2].map(|()| rng.random_range(1..=most)), [1, 2, 3, 3, 3, 5, 40][rng.random_range(0..7)]);
        let scale = T::of([1.0, 1.0, 1e-12, 1e12][rng.random_range(0..4)]);
        let options = Options::default().tolerance([0.0, 0.0, 0.005, 0.05, 0.5][rng.random_range(0..5)]);
        Self {
            clouds: rows.map(|rows| cloud::<T>(rng, rows, axes).mapv(|value| value * scale)),
            weights: rows.map(|rows| weights(rng, rows)),
            options: options.squared(rng.random()),
        }
    }

    /// Uniform points with random weights.
    pub fn plain(rows: [usize; 2], axes: usize) -> Self {
        let rng = &mut rng(1);
        let clouds = rows.map(|rows| uniform(rng, &[rows, axes], 0.0, 1.0).into_dimensionality().unwrap());
        Self { clouds, weights: rows.map(|rows| Some(uniform(rng, &[rows], 0.0, 1.0))), options: Options::default() }
    }

    pub fn weight_views(&self) -> [Option<ArrayViewD<'_, T>>; 2] {
        self.weights.each_ref().map(|weights| weights.as_ref().map(|weights| weights.view()))
    }

    fn shares(&self, side: usize) -> Vec<f64> {
        let weights = self.weights[side].as_ref().map(|weights| weights.iter().map(|weight| weight.as_f64()).collect());
        let weights: Vec<f64> = weights.unwrap_or_else(|| vec![1.0; self.clouds[side].nrows()]);
        let sum: f64 = weights.iter().sum();
        weights.into_iter().map(|weight| weight / sum).collect()
    }

    fn cost(&self, source: usize, target: usize) -> f64 {
        distance(self.clouds[0].row(source), self.clouds[1].row(target), self.options.squared)
    }

    pub fn optimum(&self) -> f64 {
        let costs = Array2::from_shape_fn((self.clouds[0].nrows(), self.clouds[1].nrows()), |(i, j)| self.cost(i, j));
        reference::optimum(&costs, [&self.shares(0), &self.shares(1)])
    }

    /// What rounding may add to a cost: a share of it, and the last digits of a mass that crosses the clouds.
    fn rounding(&self, cost: f64) -> f64 {
        let farthest =
            |side: usize| (0..self.clouds[side].nrows()).map(move |row| self.cost(row * (1 - side), row * side));
        2.0 * T::epsilon().as_f64() * cost + 1e-13 * farthest(0).chain(farthest(1)).fold(0.0, f64::max)
    }

    /// The entries come first and differ, meet both sides' weights, and have the stated cost.
    #[track_caller]
    pub fn assert_feasible(&self, plan: &HostPlan<T>) {
        let used = plan.sources.iter().take_while(|&&source| source >= 0).count();
        let entries = plan.sources.iter().zip(&plan.targets).zip(plan.masses.iter().map(|mass| mass.as_f64()));
        assert!(entries.clone().skip(used).all(|entry| entry == ((&-1, &-1), 0.0)));
        let (mut left, mut seen, mut cost) = ([self.shares(0), self.shares(1)], HashSet::new(), 0.0);
        for ((&source, &target), mass) in entries.take(used) {
            assert!(mass > 0.0 && seen.insert((source, target)), "{source} gives {mass} to {target}");
            left[0][source as usize] -= mass;
            left[1][target as usize] -= mass;
            cost += mass * self.cost(source as usize, target as usize);
        }
        for (side, left) in left.into_iter().enumerate() {
            for (row, (left, share)) in left.into_iter().zip(self.shares(side)).enumerate() {
                let allowed = share * (T::epsilon().as_f64() + 1e-12) + 1e-18 * self.clouds[side].nrows() as f64;
                assert!(left.abs() <= allowed, "row {row} of side {side} has {left} left of {share}");
            }
        }
        assert!((plan.mean_cost().as_f64() - cost).abs() <= self.rounding(cost), "{plan} moves {cost}");
    }

    /// `optimum` lies between its two values.
    #[track_caller]
    pub fn assert_solved(&self, optimum: [f64; 2], plan: &HostPlan<T>) {
        self.assert_feasible(plan);
        let (cost, bound) = (plan.mean_cost().as_f64(), plan.lower_bound.sum().as_f64());
        let (rounding, tolerance) = (self.rounding(cost), self.options.tolerance);
        let holds = bound <= optimum[1] + rounding && optimum[0] <= cost + rounding;
        let is_close = cost <= (1.0 + tolerance) * bound + rounding && plan.converged.iter().all(|&proven| proven);
        let shapes = self.clouds.each_ref().map(|cloud| cloud.dim());
        assert!(holds && is_close, "{plan}, {bound} to {cost}, for {optimum:?} with {shapes:?} and {:?}", self.options);
    }
}

/// Clouds on a line whose answers can be worked out by hand.
pub fn check_known_answers(solve: impl Fn(&Case<f64>) -> HostPlan<f64>) {
    let line = |values: &[f64]| Array2::from_shape_vec((values.len(), 1), values.to_vec()).unwrap();
    let case = |x, y, weights: [&[f64]; 2]| Case {
        clouds: [line(x), line(y)],
        weights: weights.map(|weights| (!weights.is_empty()).then(|| Array1::from(weights.to_vec()).into_dyn())),
        options: Options::default().tolerance(0.0),
    };
    let known = [
        (case(&[0.0], &[0.0, 10.0], [&[], &[]]), 5.0),
        (case(&[0.0, 1.0], &[0.0, 1.0], [&[3.0, 1.0], &[1.0, 3.0]]), 0.5),
        (case(&[0.0, 50.0], &[2.0], [&[7.0, 0.0], &[0.9999999]]), 2.0),
        (case(&[0.0, 1e9], &[0.0], [&[1.0, 1e-9], &[]]), 1.0 / (1.0 + 1e-9)),
        (case(&[1e300, -1e300], &[0.0], [&[1e308, 1e308], &[1e-320]]), 1e300),
    ];
    for (case, cost) in &known {
        assert!((solve(case).mean_cost() / cost - 1.0).abs() < 1e-8, "{case:?}");
    }
    let plan = solve(&known[0].0);
    assert_eq!(plan.sources, array![0, 0, -1, -1, -1, -1].into_dyn());
    assert_eq!(plan.masses, array![0.5, 0.5, 0.0, 0.0, 0.0, 0.0].into_dyn());

    let mut same = Case::<f64>::plain([300, 300], 3);
    same.clouds[1] = same.clouds[0].slice(ndarray::s![..;-1, ..]).to_owned();
    same.weights[1] = same.weights[0].as_ref().map(|weights| weights.slice(ndarray::s![..;-1]).to_owned().into_dyn());
    let plan = solve(&same);
    same.assert_solved([0.0; 2], &plan);
    assert_eq!(plan.mean_cost(), 0.0);
}
