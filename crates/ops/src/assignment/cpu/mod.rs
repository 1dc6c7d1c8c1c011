//! The CPU path: each item is checked, turned so that its rows are the shorter side, and solved on one thread.

mod solver;
mod vectors;

use fearless_simd::{Level, Simd};
use ndarray::{ArrayD, ArrayViewD};
use solver::{Problem, Solver};

use super::request::{MAX_COST, Options, batches};
use crate::base::batch::flat;
use crate::base::cpu::{self, Progress, dispatch};
use crate::base::error::ensure;
use crate::{Error, Real, Result};

pub fn assign<T: Real>(level: Level, cost: &ArrayViewD<T>, options: &Options) -> Result<ArrayD<i64>> {
    let [rows, columns] = batches(cost.shape(), options)?;
    rows.check_on_host()?;
    columns.check_on_host()?;
    let (shape, cost) = (rows.shape(&[rows.max_rows]), flat(cost)?);
    let (mut result, sign) = (cpu::filled(&shape, -1)?, if options.maximize { -T::one() } else { T::one() });
    cpu::for_each(result.chunks_mut(rows.max_rows.max(1)).enumerate(), 2 * cost.len(), |(item, result)| {
        let problem = Problem {
            costs: rows.item(&cost, item),
            stride: rows.width,
            rows: rows.range(item).len(),
            columns: columns.range(item).len(),
            sign,
        };
        if problem.rows.min(problem.columns) == 0 {
            return Ok(());
        }
        dispatch!(level, simd => solve_item(simd, item, problem, result))
    })?;
    cpu::shaped(&shape, result)
}

#[inline(always)]
fn solve_item<S: Simd, T: Real>(simd: S, item: usize, given: Problem<T>, result: &mut [i64]) -> Result<()> {
    let is_tall = given.rows > given.columns;
    let turned = if is_tall { transposed(&given)? } else { Vec::new() };
    let (rows, columns) = if is_tall { (given.columns, given.rows) } else { (given.rows, given.columns) };
    let problem = if is_tall { Problem { costs: &turned, stride: columns, rows, columns, ..given } } else { given };
    let mut progress = Progress::default();
    for row in 0..rows {
        // No early exit, so that the loop is vectorised.
        if !problem.row(row).iter().fold(true, |all, &cost| all & is_allowed(cost * problem.sign)) {
            return Err(bad_cost(item, &given));
        }
        progress.advance(columns / 4)?;
    }

    let mut solver = Solver::new(simd, problem)?;
    ensure!(
        solver.solve()?,
        "item {item} of cost has no assignment: its infinite costs leave some {} without a partner; allow more pairs, \
         or give them a large finite cost",
        if is_tall { "column" } else { "row" }
    );
    let partners = if is_tall { &solver.owners } else { &solver.choices };
    result.iter_mut().zip(partners).for_each(|(to, &partner)| *to = partner.into());
    Ok(())
}

#[inline(always)]
fn is_allowed<T: Real>(signed_cost: T) -> bool {
    (signed_cost.abs() <= T::of(MAX_COST).min(T::max_value())) | (signed_cost == T::infinity())
}

#[cold]
fn bad_cost<T: Real>(item: usize, problem: &Problem<T>) -> Error {
    let is_bad = |&(row, column): &(usize, usize)| !is_allowed(problem.row(row)[column] * problem.sign);
    let mut places = (0..problem.rows).flat_map(|row| (0..problem.columns).map(move |column| (row, column)));
    let (row, column) = places.find(is_bad).unwrap_or_default();
    Error::Value(format!(
        "cost holds {:?} in item {item}, row {row}, column {column}; give a number within {MAX_COST:e} of zero, \
         or {} to forbid the pair",
        problem.row(row)[column],
        problem.sign * T::infinity()
    ))
}

fn transposed<T: Real>(problem: &Problem<T>) -> Result<Vec<T>> {
    /// Rows that are read together, so that each write fills a cache line.
    const BAND: usize = 16;
    let (mut turned, mut progress) = (cpu::zeros(&[problem.columns, problem.rows])?, Progress::default());
    for top in (0..problem.rows).step_by(BAND) {
        // The last band repeats its last row, which is then not written.
        let band: [&[T]; BAND] = std::array::from_fn(|at| problem.row((top + at).min(problem.rows - 1)));
        for (column, line) in (0..problem.columns).zip(turned.chunks_exact_mut(problem.rows)) {
            match line[top..].first_chunk_mut() {
                Some(part) => *part = band.map(|row| row[column]),
                None => line[top..].iter_mut().zip(band).for_each(|(to, row)| *to = row[column]),
            }
        }
        progress.advance(BAND * problem.columns)?;
    }
    Ok(turned)
}
