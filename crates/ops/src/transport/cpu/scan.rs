//! Prices one side's nodes against all nodes of the other, and lists their best partners.
//!
//! A tile of partners is skipped when its box and its least price show that it cannot enter the list, so the least
//! slack is exact. Partners are ranked with random noise at least as large as the gap. Prices are only that
//! accurate, and without it nearby nodes would all list the same few partners.
//!
//! A node also keeps listing the partner that last drove its price up. Symmetric weights give a plan of many separate
//! parts, and only such pairs tie the parts' prices together. Amid ties, the next flow would forget and undo them.

use std::array::from_fn;
use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{Level, f64x8};

use super::costs::Costs;
use super::nodes::{NO_NODE, Nodes, TILE};
use crate::Result;
use crate::base::cpu::{self, Progress, dispatch};
use crate::transport::schedule::{CANDIDATES, mix, rounded_up};

pub type List = [u32; CANDIDATES];

const LANES: usize = 8;
/// The tiles in a group, which has a box of its own.
const GROUP: usize = 32;
/// The nodes of a task.
const RUN: usize = 256;
const NOISE_BITS: usize = 10;
static NOISE: LazyLock<[f64; (1 << NOISE_BITS) + TILE]> =
    LazyLock::new(|| from_fn(|at| f64::from(mix(at, 0, 0)) / 2_f64.powi(32)));

#[inline(always)]
fn load<S: Simd>(simd: S, values: &[f64], at: usize) -> f64x8<S> {
    f64x8::from_slice(simd, &values[at..at + LANES])
}

/// The boxes and least prices of runs of nodes, padded to whole groups.
struct Boxes {
    lows: [Vec<f64>; 3],
    highs: [Vec<f64>; 3],
    floors: Vec<f64>,
}

impl Boxes {
    /// Each box holds `run` of the given ones. Those with an infinite price are left out.
    fn around(lows: &[Vec<f64>; 3], highs: &[Vec<f64>; 3], prices: &[f64], run: usize) -> Result<Self> {
        let column = |value| cpu::filled(&[prices.len().div_ceil(run).next_multiple_of(GROUP)], value);
        let columns = |value| Result::Ok([column(value)?, column(value)?, column(value)?]);
        let mut boxes = Self { lows: columns(f64::MAX)?, highs: columns(f64::MIN)?, floors: column(f64::INFINITY)? };
        for (inner, &price) in prices.iter().enumerate().filter(|(_, price)| price.is_finite()) {
            let outer = inner / run;
            boxes.floors[outer] = boxes.floors[outer].min(price);
            for axis in 0..3 {
                boxes.lows[axis][outer] = boxes.lows[axis][outer].min(lows[axis][inner]);
                boxes.highs[axis][outer] = boxes.highs[axis][outer].max(highs[axis][inner]);
            }
        }
        Ok(boxes)
    }
}

/// Orders as the float does. It is its own inverse.
#[inline(always)]
fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// The least float above every one that shares a key's high bits.
#[inline(always)]
fn ceiling(key: i64) -> f64 {
    f64::from_bits(ordered((key | i64::from(NO_NODE)) + 1) as u64)
}

struct Scanner<'a> {
    costs: &'a Costs<'a>,
    nodes: &'a [Nodes; 2],
    side: usize,
    tiles: Boxes,
    groups: Boxes,
    noise: f64,
    seed: u32,
}

/// The search for one node's partners.
struct Search<S: Simd> {
    node: usize,
    point: [f64; 3],
    price: f64,
    /// Rising. A key is a slack plus noise, with the partner's number in its low bits.
    keys: [i64; CANDIDATES],
    /// No slack from here up can enter the list.
    limit: f64,
    /// Each lane's least cost plus partner's price.
    least: f64x8<S>,
    tiles: usize,
}

/// Gives each node of `side` the price that makes its least slack zero, and returns its list.
pub fn scan(
    vectors: Level,
    costs: &Costs,
    nodes: &mut [Nodes; 2],
    side: usize,
    noise: f64,
    seed: u32,
) -> Result<Vec<List>> {
    let (count, others) = (nodes[side].len(), &nodes[1 - side]);
    let tiles = Boxes::around(&others.axes, &others.axes, &others.prices, TILE)?;
    let groups = Boxes::around(&tiles.lows, &tiles.highs, &tiles.floors, GROUP)?;
    let tile_work = TILE * costs.further.map_or(1, |further| further.work());
    let work = count * (400 + costs.further.map_or(0, |_| others.len() / TILE * tile_work));
    let (mut lists, mut prices) =
        (cpu::filled(&[count], [NO_NODE; CANDIDATES])?, std::mem::take(&mut nodes[side].prices));
    let mut remembered = std::mem::take(&mut nodes[side].remembered);
    let scanner = Scanner { costs, nodes, side, tiles, groups, noise, seed: mix(seed as usize, 0, 0) };
    let runs = lists.chunks_mut(RUN).zip(prices.chunks_mut(RUN)).zip(remembered.chunks_mut(RUN));
    cpu::for_each(runs.enumerate(), work, |(run, ((lists, prices), remembered))| {
        let (mut previous, mut progress) = ([NO_NODE; CANDIDATES], Progress::default());
        for (at, (list, price)) in lists.iter_mut().zip(prices).enumerate().filter(|(_, pair)| pair.1.is_finite()) {
            let before = *price;
            let tiles = dispatch!(vectors, simd => {
                let search = scanner.search(simd, run * RUN + at, *price, &previous);
                (*list, *price) = (search.keys.map(|key| key as u32 & NO_NODE), rounded_up(-search.least.reduce_min()));
                search.tiles
            });
            previous = *list;
            if remembered[at] != NO_NODE && !list.contains(&remembered[at]) {
                list[CANDIDATES - 1] = remembered[at];
            }
            if *price - before > noise {
                remembered[at] = list[0];
            }
            progress.advance(tiles * tile_work)?;
        }
        Ok(())
    })?;
    nodes[side].prices = prices;
    nodes[side].remembered = remembered;
    Ok(lists)
}

impl Scanner<'_> {
    #[inline(always)]
    fn search<S: Simd>(&self, simd: S, node: usize, price: f64, previous: &List) -> Search<S> {
        let mut search = Search {
            node,
            point: self.nodes[self.side].point(node),
            price,
            keys: [ordered(f64::MAX.to_bits() as i64); CANDIDATES],
            limit: self.first_limit(node, price, previous),
            least: f64x8::splat(simd, f64::INFINITY),
            tiles: 0,
        };
        let (groups, mut bounds) = (self.nodes[1 - self.side].len().div_ceil(TILE * GROUP), [0.0; GROUP]);
        for first in (0..groups).step_by(LANES) {
            let mut open = self.bounds(simd, &self.groups, first, &search).simd_lt(search.limit).to_bitmask();
            while open != 0 {
                let first_tile = (first + open.trailing_zeros() as usize) * GROUP;
                open &= open - 1;
                let mut tiles = 0;
                for at in (0..GROUP).step_by(LANES) {
                    let found = self.bounds(simd, &self.tiles, first_tile + at, &search);
                    found.store_slice(&mut bounds[at..at + LANES]);
                    tiles |= found.simd_lt(search.limit).to_bitmask() << at;
                }
                while tiles != 0 {
                    let tile = tiles.trailing_zeros() as usize;
                    tiles &= tiles - 1;
                    if bounds[tile] < search.limit {
                        self.visit(simd, first_tile + tile, &mut search);
                    }
                }
            }
        }
        search
    }

    /// The list of the node before, which lies near, shows how large a key can at most be.
    #[inline(always)]
    fn first_limit(&self, node: usize, price: f64, previous: &List) -> f64 {
        if previous[CANDIDATES - 1] == NO_NODE {
            return f64::INFINITY;
        }
        let mut largest = i64::MIN;
        for &partner in previous {
            let partner = partner as usize;
            let (source, target) = if self.side == 0 { (node, partner) } else { (partner, node) };
            let value = self.costs.between(self.nodes, source, target) + self.nodes[1 - self.side].prices[partner];
            let key = value + price + self.noise_of(node, partner / TILE)[partner % TILE] * self.noise;
            largest = largest.max(ordered(key.to_bits() as i64));
        }
        ceiling(largest)
    }

    #[inline(always)]
    fn noise_of(&self, node: usize, tile: usize) -> &'static [f64] {
        &NOISE[(mix(node, tile, self.seed) >> (32 - NOISE_BITS)) as usize..][..TILE]
    }

    #[inline(always)]
    fn cost<S: Simd>(&self, sums: f64x8<S>) -> f64x8<S> {
        if self.costs.squared { sums } else { sums.sqrt() }
    }

    /// Lower bounds on the slacks within some boxes. They are rounded as the slacks are, so they hold exactly.
    #[inline(always)]
    fn bounds<S: Simd>(&self, simd: S, boxes: &Boxes, at: usize, search: &Search<S>) -> f64x8<S> {
        let mut sums = f64x8::splat(simd, 0.0);
        for axis in 0..3 {
            let (low, high) = (load(simd, &boxes.lows[axis], at), load(simd, &boxes.highs[axis], at));
            let side = low.max(search.point[axis]).min(high) - search.point[axis];
            sums += side * side;
        }
        self.cost(sums) + load(simd, &boxes.floors, at) + search.price
    }

    #[inline(always)]
    fn visit<S: Simd>(&self, simd: S, tile: usize, search: &mut Search<S>) {
        let (others, noise) = (&self.nodes[1 - self.side], self.noise_of(search.node, tile));
        let (mut keys, mut entering) = ([0.0; TILE], 0);
        for part in (0..TILE).step_by(LANES) {
            let (at, mut sums) = (tile * TILE + part, f64x8::splat(simd, 0.0));
            for axis in 0..3 {
                let side = load(simd, &others.axes[axis], at) - search.point[axis];
                sums += side * side;
            }
            let prices = load(simd, &others.prices, at);
            if let Some(further) = self.costs.further {
                let open = (self.cost(sums) + prices + search.price).simd_lt(search.limit).to_bitmask();
                let rest: [f64; LANES] = from_fn(|lane| match (open >> lane & 1, self.side) {
                    (0, _) => f64::INFINITY,
                    (_, 0) => further.between(search.node, at + lane),
                    _ => further.between(at + lane, search.node),
                });
                sums += load(simd, &rest, 0);
            }
            let values = self.cost(sums) + prices;
            search.least = search.least.min(values);
            let found = values + search.price + load(simd, noise, part) * self.noise;
            found.store_slice(&mut keys[part..part + LANES]);
            entering |= found.simd_lt(search.limit).to_bitmask() << part;
        }
        while entering != 0 {
            let lane = entering.trailing_zeros() as usize;
            entering &= entering - 1;
            let mut key = ordered(keys[lane].to_bits() as i64) & !i64::from(NO_NODE) | (tile * TILE + lane) as i64;
            for kept in &mut search.keys {
                (*kept, key) = (key.min(*kept), key.max(*kept));
            }
        }
        search.limit = search.limit.min(ceiling(search.keys[CANDIDATES - 1]));
        search.tiles += 1;
    }
}
