//! Solves one problem whose rows are the shorter side. `solver.cuh` takes the same steps.

use fearless_simd::Simd;

use super::vectors::{PADDING, locate, minimum, two_least};
use crate::assignment::schedule::*;
use crate::base::cpu::{self, Progress};
use crate::{Error, Real, Result};

const NOBODY: i32 = -1;

#[derive(Clone, Copy)]
pub(super) struct Problem<'a, T> {
    pub costs: &'a [T],
    pub stride: usize,
    pub rows: usize,
    pub columns: usize,
    /// −1 to maximise, and else 1.
    pub sign: T,
}

impl<'a, T: Real> Problem<'a, T> {
    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [T] {
        &self.costs[row * self.stride..][..self.columns]
    }

    /// A row's costs, with the sign that makes the least best.
    #[inline(always)]
    fn signed_row(&self, row: usize) -> impl Iterator<Item = f64> {
        let sign = self.sign;
        self.row(row).iter().map(move |&cost| (cost * sign).as_f64())
    }
}

pub(super) struct Solver<'a, S, T> {
    simd: S,
    problem: Problem<'a, T>,
    /// A column's reduced cost is its cost less this. Bids and paths only lower it.
    prices: Vec<f64>,
    /// Each column's row.
    pub owners: Vec<i32>,
    /// Each row's column.
    pub choices: Vec<i32>,
    /// The reduced cost of each row's column.
    levels: Vec<f64>,
    /// Reduced costs for a bid, and distances for a path.
    line: Vec<f64>,
    free_rows: usize,
    /// No bid is higher, so that an auction cannot take prices far beyond the scale of the optimum.
    greatest_bid: f64,
    /// The highest price. Where columns are spare, only one with this price is sure not to be needed.
    ceiling: f64,
    progress: Progress,
}

impl<'a, S: Simd, T: Real> Solver<'a, S, T> {
    pub fn new(simd: S, problem: Problem<'a, T>) -> Result<Self> {
        let Problem { rows, columns, .. } = problem;
        Ok(Self {
            simd,
            problem,
            prices: cpu::zeros(&[columns])?,
            owners: cpu::filled(&[columns], NOBODY)?,
            choices: cpu::filled(&[rows], NOBODY)?,
            levels: cpu::zeros(&[rows])?,
            line: cpu::filled(&[columns.next_multiple_of(PADDING)], f64::INFINITY)?,
            free_rows: rows,
            greatest_bid: f64::INFINITY,
            ceiling: 0.0,
            progress: Progress::default(),
        })
    }

    /// False if there is no assignment.
    #[inline(always)]
    pub fn solve(&mut self) -> Result<bool> {
        let (rows, columns) = (self.problem.rows, self.problem.columns);
        let spare = columns - rows;
        let Some(mut least_bid) = (if spare == 0 { self.reduce()? } else { Some(0.0) }) else { return Ok(false) };
        self.bid(FIRST_ROUNDS, 0.0, FEW_ROWS)?;
        let is_stalled =
            rows * rows >= MIN_AUCTION_ROWS * columns && self.free_rows > (rows / STALLED_SHARE + spare).min(rows / 2);
        if is_stalled {
            if spare > 0 {
                let Some(spread) = self.reduce()? else { return Ok(false) };
                least_bid = spread;
            }
            let halvings = if rows < MANY_ROWS { 3 } else { 2 };
            let phases = if least_bid > 0.0 { BASE_PHASES + rows.ilog2() as usize / halvings } else { 0 };
            for _ in 0..phases {
                least_bid /= f64::from(1 << halvings);
                self.free_all();
                self.bid(PHASE_ROUNDS, least_bid, (rows / SETTLED_SHARE).min(SETTLED_ROWS))?;
            }
            self.free_all();
        }
        self.bid(LAST_ROUNDS, 0.0, FEW_ROWS)?;

        let mut previous = cpu::zeros(&[columns])?;
        for row in 0..rows {
            if self.choices[row] == NOBODY && !self.augment(Some(row), &mut previous)? {
                return Ok(false);
            }
        }
        if is_stalled {
            self.leave_out_spare_columns(&mut previous)?;
        }
        Ok(true)
    }

    /// An auction can leave a column free below the ceiling, where it may be better than one in use. For each of those,
    /// a search finds the column that is best left out.
    #[inline(always)]
    fn leave_out_spare_columns(&mut self, previous: &mut [i32]) -> Result<()> {
        let mut doubtful = 0;
        for (price, _) in self.prices.iter_mut().zip(&self.owners).filter(|&(_, &owner)| owner == NOBODY) {
            if *price < self.ceiling { doubtful += 1 } else { *price = f64::NEG_INFINITY }
        }
        (0..doubtful).try_for_each(|_| self.augment(None, previous).map(drop))
    }

    /// Lowers the ceiling to the price that as many columns as rows have or undercut. Columns above it get that price,
    /// and lose their rows. It is as if rows that cost nothing anywhere had bid for the spare columns.
    fn lower_ceiling(&mut self) {
        let prices = &mut self.line[..self.prices.len()];
        prices.copy_from_slice(&self.prices);
        self.ceiling = *prices.select_nth_unstable_by(self.problem.rows - 1, f64::total_cmp).1;
        for (price, owner) in self.prices.iter_mut().zip(&mut self.owners).filter(|(price, _)| **price > self.ceiling) {
            *price = self.ceiling;
            if let Ok(row) = usize::try_from(std::mem::replace(owner, NOBODY)) {
                self.choices[row] = NOBODY;
                self.free_rows += 1;
            }
        }
    }

    fn free_all(&mut self) {
        self.owners.fill(NOBODY);
        self.choices.fill(NOBODY);
        self.free_rows = self.problem.rows;
    }

    /// Puts a row's reduced costs in `line`.
    #[inline(always)]
    fn reduce_row(&mut self, row: usize) -> Result<()> {
        for ((reduced, cost), price) in self.line.iter_mut().zip(self.problem.signed_row(row)).zip(&self.prices) {
            *reduced = cost - price;
        }
        self.progress.advance(10 + self.line.len() / 2)
    }

    /// Starts the prices, and gives the spread of the reduced costs. `None` if too many lines are all forbidden.
    #[inline(never)]
    fn reduce(&mut self) -> Result<Option<f64>> {
        let size = self.problem.rows;
        let mut least = cpu::filled(&[self.problem.columns], f64::INFINITY)?;
        self.prices.fill(0.0);
        self.simd.vectorize(
            #[inline(always)]
            || {
                for row in 0..size {
                    self.reduce_row(row)?;
                    let level = minimum(self.simd, &self.line);
                    self.levels[row] = level;
                    for (least, cost) in least.iter_mut().zip(&self.line) {
                        *least = if cost - level < *least { cost - level } else { *least };
                    }
                }
                Ok::<_, Error>(())
            },
        )?;
        if self.levels.contains(&f64::INFINITY) {
            return Ok(None);
        }
        self.prices = least;
        if size < self.problem.columns {
            self.lower_ceiling();
        }
        self.greatest_bid = self.prices.iter().copied().fold(0.0, f64::max);
        let sample = |row: usize| {
            let column = (row + size / 2) % size;
            (self.problem.row(row)[column] * self.problem.sign).as_f64() - self.levels[row] - self.prices[column]
        };
        let spread = (0..size).map(sample).filter(|reduced| reduced.is_finite()).fold(0.0, f64::max);
        Ok(self.greatest_bid.is_finite().then_some(spread.min(self.greatest_bid)))
    }

    /// Rounds in which each free row bids the gap to its second-best column, plus `least_bid`, for its best one.
    /// The highest bid takes a column and lowers its price by that much. They end when at most `few` rows are free.
    #[inline(never)]
    fn bid(&mut self, rounds: usize, least_bid: f64, few: usize) -> Result<()> {
        self.simd.vectorize(
            #[inline(always)]
            || {
                let mut bids = cpu::reserve(&[self.free_rows])?;
                for _ in 0..rounds {
                    if self.free_rows <= few {
                        break;
                    }
                    bids.clear();
                    for row in 0..self.problem.rows {
                        if self.choices[row] == NOBODY {
                            bids.extend(self.make_bid(row, least_bid)?);
                        }
                    }
                    if bids.is_empty() {
                        break;
                    }
                    self.accept(&mut bids);
                    if least_bid > 0.0 && self.problem.rows < self.problem.columns {
                        self.lower_ceiling();
                    }
                }
                Ok(())
            },
        )
    }

    #[inline(always)]
    fn make_bid(&mut self, row: usize, least_bid: f64) -> Result<Option<Bid>> {
        self.reduce_row(row)?;
        let [best, second] = two_least(self.simd, &self.line);
        if best == f64::INFINITY {
            return Ok(None);
        }
        // Each row looks from its own number on, so that rows with equal costs choose different columns.
        let column = locate(self.simd, &self.line, best, |column| column >= row);
        let gap = (second - best).min(self.greatest_bid);
        let amount = if gap.is_finite() { gap } else { 0.0 } + least_bid;
        self.levels[row] = best + amount;
        Ok((amount > 0.0 || self.owners[column] == NOBODY).then_some(Bid { column, row, amount }))
    }

    fn accept(&mut self, bids: &mut Vec<Bid>) {
        // A GPU compares the amounts in float32, so that a bid and its row fit one word.
        bids.sort_unstable_by_key(|bid| (bid.column, !(bid.amount as f32).to_bits(), bid.row));
        bids.dedup_by_key(|bid| bid.column);
        for &mut Bid { column, row, amount } in bids {
            self.prices[column] -= amount;
            match std::mem::replace(&mut self.owners[column], row as i32) {
                NOBODY => self.free_rows -= 1,
                outbid => self.choices[outbid as usize] = NOBODY,
            }
            self.choices[row] = column as i32;
        }
    }

    /// Gives the row `start` a column by Dijkstra's search for the nearest free one. False if none can be reached.
    /// `None` is a row that costs nothing anywhere, and its column is left out from then on.
    #[inline(never)]
    fn augment(&mut self, start: Option<usize>, previous: &mut [i32]) -> Result<bool> {
        self.simd.vectorize(
            #[inline(always)]
            || self.search(start, previous),
        )
    }

    #[inline(always)]
    fn search(&mut self, start: Option<usize>, previous: &mut [i32]) -> Result<bool> {
        // A settled column's distance is NaN, which no comparison picks.
        self.line.fill(f64::INFINITY);
        let (mut row, mut offset, mut settled) = (start.unwrap_or(0), 0.0, Vec::new());
        if start.is_none() {
            self.line.iter_mut().zip(&self.prices).for_each(|(distance, price)| *distance = -price);
            previous.fill(NOBODY);
            offset = f64::INFINITY;
        }
        let (mut column, total) = loop {
            let reduced = self.problem.signed_row(row).zip(&self.prices).map(|(cost, price)| cost - price);
            for ((distance, from), reduced) in self.line.iter_mut().zip(&mut *previous).zip(reduced) {
                let is_shorter = reduced + offset < *distance;
                *from = if is_shorter { row as i32 } else { *from };
                *distance = if is_shorter { reduced + offset } else { *distance };
            }
            let nearest = minimum(self.simd, &self.line);
            if nearest == f64::INFINITY {
                return Ok(false);
            }
            let column = locate(self.simd, &self.line, nearest, |column| self.owners[column] == NOBODY);
            let Ok(owner) = usize::try_from(self.owners[column]) else { break (column, nearest) };
            (row, offset, self.line[column]) = (owner, nearest - self.levels[owner], f64::NAN);
            settled.push((column, nearest));
            self.progress.advance(10 + self.line.len() / 2)?;
        };

        for (column, distance) in settled {
            self.prices[column] -= total - distance;
            self.levels[self.owners[column] as usize] += total - distance;
        }
        if let Some(start) = start {
            self.levels[start] = total;
        }
        loop {
            let row = previous[column];
            self.owners[column] = row;
            if row == NOBODY {
                self.prices[column] = f64::NEG_INFINITY;
                return Ok(true);
            }
            let Ok(given_up) = usize::try_from(std::mem::replace(&mut self.choices[row as usize], column as i32))
            else {
                return Ok(true);
            };
            column = given_up;
        }
    }
}

struct Bid {
    column: usize,
    row: usize,
    amount: f64,
}
