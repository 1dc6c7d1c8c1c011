//! The CPU against the reference's total, and the GPU against the CPU's very assignment.

use ndarray::{Array2, Array3, ArrayD, array, s};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::reference::least_total;
use super::*;
use crate::base::cpu::levels;
use crate::base::testing::{assert_compiles, assert_error, devices, for_each_seed, rng, stream};

const FORBIDDEN: f64 = f64::INFINITY;

/// Integer costs of the kinds that steer the solver differently.
fn matrix(rng: &mut SmallRng, rows: usize, columns: usize) -> Array2<f64> {
    let (kind, range) = (rng.random_range(0..7), *[2, 10, 10_000].choose(rng).unwrap());
    let mut cloud = |count, shift: f64| {
        Vec::from_iter((0..count).map(|_| [(); 2].map(|()| shift + rng.random_range(0.0..1000.0_f64))))
    };
    let (x, y) = (cloud(rows, 0.0), cloud(columns, if kind == 1 { 2000.0 } else { 0.0 }));
    let (blocked_share, blocked) = (*[0.0, 0.0, 0.3, 0.8].choose(rng).unwrap(), *[FORBIDDEN, 1e7].choose(rng).unwrap());
    Array2::from_shape_fn((rows, columns), |(row, column)| match kind {
        _ if rng.random_bool(blocked_share) => blocked,
        0 | 1 => (x[row][0] - y[column][0]).hypot(x[row][1] - y[column][1]).round(),
        2 => ((row % 512) * (column % 512)) as f64,
        3 => x[row][0].round() - y[column][0].round() + f64::from(rng.random_range(0..range)),
        4 => (y[column][0] * 10.0 + x[row][0] * y[column][1] / 200.0).round(),
        _ => f64::from(rng.random_range(-range..range)),
    })
}

/// A padded batch, with NaN in the padding.
struct Case<T> {
    items: Vec<Array2<f64>>,
    cost: Array3<T>,
    lengths: [Vec<i64>; 2],
    maximize: bool,
}

impl<T: Real> Case<T> {
    fn new(rng: &mut SmallRng, shapes: &[(usize, usize)]) -> Self {
        let items = Vec::from_iter(shapes.iter().map(|&(rows, columns)| matrix(rng, rows, columns)));
        let lengths = [0, 1].map(|axis| Vec::from_iter(items.iter().map(|item| item.shape()[axis] as i64)));
        let ([rows, columns], maximize) =
            (lengths.each_ref().map(|of| *of.iter().max().unwrap() as usize), rng.random());
        let cost = Array3::from_shape_fn((items.len(), rows, columns), |(item, row, column)| {
            items[item].get((row, column)).map_or(T::nan(), |&cost| T::of(if maximize { -cost } else { cost }))
        });
        Self { items, cost, lengths, maximize }
    }

    fn random(seed: u64) -> Self {
        let rng = &mut rng(seed);
        let shapes = Vec::from_iter((0..rng.random_range(1..4)).map(|_| {
            let [rows, columns] = [(); 2].map(|()| *[0, 1, 2, 3, 7, 31, 32, 33, 50, 51, 60, 70].choose(rng).unwrap());
            if rng.random() { (rows, rows) } else { (rows, columns) }
        }));
        Self::new(rng, &shapes)
    }

    fn options(&self) -> Options<'_> {
        Options::default().maximize(self.maximize).row_lengths(&self.lengths[0]).column_lengths(&self.lengths[1])
    }

    fn on_cpu(&self, level: Level) -> Result<ArrayD<i64>> {
        cpu::assign(level, &dynamic(&self.cost), &self.options())
    }

    fn check_cpu(&self) {
        let Some(totals) = self.items.iter().map(|item| least_total(item.view())).collect::<Option<Vec<_>>>() else {
            return assert_error(self.on_cpu(Level::new()), &["has no assignment"]);
        };
        let found = self.on_cpu(Level::new()).unwrap();
        levels().into_iter().for_each(|level| assert_eq!(self.on_cpu(level).unwrap(), found));
        for (at, (item, total)) in self.items.iter().zip(totals).enumerate() {
            let pairs = found.slice(s![at, ..]).into_iter().enumerate().filter(|&(_, &column)| column != -1);
            let pairs = Vec::from_iter(pairs.map(|(row, &column)| (row, column as usize)));
            let columns = std::collections::BTreeSet::from_iter(pairs.iter().map(|pair| pair.1));
            assert_eq!([pairs.len(), columns.len()], [item.nrows().min(item.ncols()); 2]);
            assert_eq!(pairs.iter().map(|&pair| item[pair]).sum::<f64>(), total, "{item}");
        }
    }

    fn check_gpu(&self) {
        let (stream, expected) = (stream(), self.on_cpu(Level::new()).ok());
        let cost = stream.upload(&self.cost).unwrap();
        let [rows, columns] = self.lengths.each_ref().map(|of| stream.upload(&ndarray::aview1(of)).unwrap());
        let tables = [self.options(), self.options().row_lengths(&rows).column_lengths(&columns)];
        for (device, options) in devices(&stream).into_iter().zip(tables) {
            let found = cuda::assign_on(&stream, device, cost.view(), &options).unwrap().to_host().map_err(Into::into);
            match &expected {
                Some(expected) => assert_eq!(&found.unwrap(), expected),
                None => assert_error(found, &["earlier assign", "has no assignment"]),
            }
        }
    }
}

#[test]
fn cpu_is_optimal_on_random_cases() {
    for_each_seed(600, [&|seed| Case::<f32>::random(seed).check_cpu(), &|seed| Case::<f64>::random(seed).check_cpu()]);
}

/// Most of these stall, so that an auction runs and may leave the wrong columns free.
#[test]
fn cpu_is_optimal_with_spare_columns() {
    let check = |seed| {
        let rng = &mut rng(seed);
        let shape = (rng.random_range(56..64), rng.random_range(64..96));
        Case::<f32>::new(rng, &[shape]).check_cpu();
    };
    for_each_seed(200, [&check, &check]);
}

/// Enough rows for the slower schedule. The planted pairs cost nothing beyond their row's and column's own share.
#[test]
fn a_planted_optimum_is_found_in_a_large_matrix() {
    let (rng, size) = (&mut rng(0), 700);
    let shares = Vec::from_iter((0..size).map(|_| rng.random_range(0..1_000_000)));
    let place = |at: usize| at * 333 % size;
    let cost = Array2::from_shape_fn((size, size), |(row, column)| {
        (row.abs_diff(place(column)).pow(2) + shares[row] + shares[column]) as f32
    });
    assert!(assign(&cost, &Options::default()).unwrap().iter().map(|&column| place(column as usize)).eq(0..size));
}

/// A huge finite cost is how many programs forbid a pair. It must not blur the small costs.
#[test]
fn huge_costs_that_can_be_avoided_change_nothing() {
    for seed in 0..200 {
        let item = matrix(&mut rng(seed), 40, [40, 41, 48][seed as usize % 3]);
        let Some(total) = least_total(item.mapv(|cost| if cost == 1e7 { FORBIDDEN } else { cost }).view()) else {
            continue;
        };
        let found = assign(&item.mapv(|cost| if cost >= 1e7 { f32::MAX } else { cost as f32 }), &Options::default());
        let chosen = found.unwrap().into_iter().enumerate().map(|(row, column)| item[[row, column as usize]]);
        assert_eq!(chosen.sum::<f64>(), total, "seed {seed}");
    }
}

#[test]
fn bad_input_is_named() {
    let (plain, cost) = (Options::default(), array![[[1.0, 2.0], [3.0, 4.0]], [[1.0, f64::NAN], [-FORBIDDEN, 4.0]]]);
    assert_error(assign(&cost, &plain), &["cost holds NaN in item 1, row 0, column 1", "or inf to forbid"]);
    assert_error(assign(&cost, &plain.column_lengths(&[2, 1])), &["-inf in item 1, row 1, column 0"]);
    assert_error(assign(&array![[FORBIDDEN]], &plain.maximize(true)), &["holds inf", "or -inf to forbid"]);
    assert_error(assign(&array![[f64::MAX]], &plain), &["within 1e290"]);
    assert_error(assign(&array![[1.0, FORBIDDEN], [2.0, FORBIDDEN]], &plain), &["item 0", "no assignment", "some row"]);
    assert_error(assign(&cost, &plain.column_lengths(&[2, 3])), &["column_lengths[1] is 3"]);
    assert_error(assign(&array![1.0], &plain), &["cost has shape [1]"]);
}

#[test]
fn kernels_compile() {
    let variants =
        [(2, 1, false), (2, 2, false), (2, 2, true), (2, 4, false), (1, 4, true), (0, 4, false), (0, 4, true)];
    assert_compiles(|_| {
        let single = variants.map(|(parts, at_once, has_teams)| cuda::program::<f32>(parts, at_once, has_teams));
        single.into_iter().chain([false, true].map(|has_teams| cuda::program::<f64>(2, 2, has_teams))).collect()
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_equals_the_cpu_on_random_cases() {
    for_each_seed(300, [&|seed| Case::<f32>::random(seed).check_gpu(), &|seed| Case::<f64>::random(seed).check_gpu()]);
}

/// A thread with several columns, arrays that leave shared memory, and a batch that leaves an item few threads.
#[test]
#[ignore = "needs a GPU"]
fn gpu_equals_the_cpu_on_large_cases() {
    let many = [(90, 100), (100, 100), (100, 7)].repeat(700);
    let shapes = [&[(1025, 1025), (300, 300)][..], &[(3000, 40)], &[(60, 10_000)], &[(20, 20_000), (9, 5)], &many];
    for (seed, shapes) in shapes.into_iter().cycle().take(10).enumerate() {
        Case::<f32>::new(&mut rng(seed as u64), shapes).check_gpu();
    }
}

/// Teams of blocks, on items of every kind and on some that are too small for them.
#[test]
#[ignore = "needs a GPU"]
fn gpu_equals_the_cpu_in_teams() {
    fn check<T: Real>(seed: u64) {
        let shapes = [&[(420, 420)][..], &[(400, 450), (3, 2), (0, 9)], &[(700, 650), (70, 70)]];
        Case::<T>::new(&mut rng(seed), shapes[seed as usize % 3]).check_gpu();
    }
    for_each_seed(30, [&check::<f32>, &check::<f64>]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_reports_the_bad_item() {
    let stream = stream();
    for bad in [f64::NAN, -FORBIDDEN, f64::MAX] {
        let cost = stream.upload(&array![[[1.0, 2.0]], [[3.0, bad]]]).unwrap();
        let found = crate::cuda::assign(&stream, &cost, &Options::default()).unwrap();
        crate::base::testing::assert_deferred(&stream, &["earlier assign", "item 1 of cost"]);
        assert_eq!(found.to_host().unwrap(), array![[0], [-1]].into_dyn());

        // The last block of a team finds this one.
        let large = Array2::from_shape_fn((500, 500), |place| if place == (499, 499) { bad } else { 1.0 });
        let found = crate::cuda::assign(&stream, stream.upload(&large).unwrap(), &Options::default()).unwrap();
        crate::base::testing::assert_deferred(&stream, &["earlier assign", "item 0 of cost"]);
        assert!(found.to_host().unwrap().iter().all(|&column| column == -1));
    }
}
