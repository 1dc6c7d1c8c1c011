//! The numbers that steer the solver on both devices. `cuda/mod.rs` passes them to the kernels.

/// The partners that a scan lists for each node.
pub const CANDIDATES: usize = 8;
/// A scan keeps a partner's number in so many low bits of its key.
pub const NODE_BITS: usize = 20;

/// The larger cloud has at most so many nodes on the coarsest level.
pub const COARSEST_NODES: usize = 32;
/// Each level has 2 to this power times the nodes of the one before.
pub const LEVEL_STEP: usize = 2;
/// A coarse level only gives a start, so it allows this gap, in percent, and at most so many flows. A rougher start
/// would cost the finest level more than it saves, whatever the tolerance.
pub const COARSE_PERCENT: usize = 15;
pub const COARSE_FLOWS: usize = 1;
/// The work limit of the finest level. Most pairs take one or two flows, and about ten with no tolerance.
pub const MAX_FLOWS: usize = 64;

/// A flow leaves a gap of about ε. So ε is this share of the allowed gap, in percent, but it stays between the present
/// gap divided by `SLOWEST_FALL` and by `FASTEST_FALL`.
pub const EPSILON_PERCENT: usize = 40;
pub const SLOWEST_FALL: usize = 3;
pub const FASTEST_FALL: usize = 16;
/// A flow that does not halve the gap multiplies the level's *spread* by so much, up to `MAX_SPREAD`. The scans' noise
/// grows with the spread, so that equal points list different partners, and ε's share of the allowed gap shrinks.
pub const SPREAD_STEP: usize = 4;
pub const MAX_SPREAD: usize = 64;
/// A gap below 2 to minus this power of the prices is rounding.
pub const ROUNDING_BITS: usize = 48;
/// Prices above 2 to this power times the cost are so large that their rounding may hide a better plan.
pub const LARGE_PRICE_BITS: usize = 20;
/// Prices are rounded up by 2 to minus this power of themselves.
pub const MARGIN_BITS: usize = 51;

/// A network's costs are integers, in which ε is 2 to this power.
pub const EPSILON_BITS: usize = 8;
/// Costs get random noise below 2 to this power. Amid ties a flow can use too many arcs, and then a smaller ε brings it
/// near the one optimum of the noisy costs, which is a forest.
pub const NOISE_BITS: usize = 6;
/// Costs are clamped to 2 to this power, so that one fits in a word beside a node's number.
pub const COST_BITS: usize = 41;
/// Where very little mass moves, the gap is tiny and its slacks are not. So that they escape the clamp, ε is at least 2
/// to minus this power of their typical size.
pub const SLACK_BITS: usize = 24;

/// Prices are updated globally after so many discharges for each node, or after `TURNS_BETWEEN_UPDATES` turns.
pub const DISCHARGES_BETWEEN_UPDATES: usize = 4;
pub const TURNS_BETWEEN_UPDATES: usize = 64;
/// An update looks at least so many ε away from the nodes that lack mass, and further if that reaches too few others.
pub const MIN_REACH: usize = 16;
pub const MAX_REACH: usize = 1 << 30;

/// One excess visits the nodes that lack mass one at a time. So the network is reversed when those are so many times as
/// many as the nodes with an excess, and then they all move at once.
pub const REVERSAL_RATIO: usize = 4;

/// The level to start on. On level `l`, a node of the larger cloud holds 2ˡ points.
pub fn coarsest_level(points: usize) -> usize {
    (0..).step_by(LEVEL_STEP).find(|level| points <= COARSEST_NODES << level).expect("some level is coarse enough")
}

/// For each side, the power of two of points in a node. The sides get about equally many nodes.
pub fn shifts(points: [usize; 2], level: usize) -> [usize; 2] {
    let most = points[0].max(points[1]).div_ceil(1 << level) * 3 / 2;
    points.map(|count| (0..level).find(|shift| count.div_ceil(1 << shift) <= most).unwrap_or(level))
}

/// Sums over a plan's entries, weighted by their masses, after both scans.
#[derive(Clone, Copy, Default)]
pub struct Measure {
    pub cost: f64,
    pub gap: f64,
    /// The size of the terms in the gap.
    pub magnitude: f64,
    /// The squares of the slacks beyond rounding. Divided by the gap, it is the typical slack that makes up the gap.
    pub squares: f64,
}

/// A distant point's price is large and coarse. Were it rounded down, its partners' prices would rise by all of that,
/// however little mass it has.
#[inline(always)]
pub fn rounded_up(price: f64) -> f64 {
    price + price.abs() / (1_u64 << MARGIN_BITS) as f64
}

/// What a level does after both scans.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Proven,
    Improve,
    /// Keep the plan, and start its prices again from zero.
    ClearPrices,
}

impl Measure {
    /// A coarse node that holds distant points leaves prices as large as its costs, which the finer plan may not need.
    /// Prices that have grown that large again since they were cleared, at `cleared_cost`, are needed.
    pub fn verdict(&self, bound: f64, tolerance: f64, cleared_cost: f64) -> Verdict {
        let unproven = self.cost - bound - tolerance * bound;
        let are_large = self.magnitude > self.cost * (1_u64 << LARGE_PRICE_BITS) as f64;
        if unproven > self.magnitude / (1_u64 << ROUNDING_BITS) as f64 {
            Verdict::Improve
        } else if unproven > 0.0 && are_large && 2.0 * self.cost < cleared_cost {
            Verdict::ClearPrices
        } else {
            Verdict::Proven
        }
    }

    pub fn next_spread(&self, before: &Self, spread: usize) -> usize {
        if 2.0 * self.gap > before.gap { MAX_SPREAD.min(spread * SPREAD_STEP) } else { spread }
    }

    pub fn epsilon(&self, tolerance: f64, spread: usize) -> f64 {
        let enough = tolerance * self.cost * (EPSILON_PERCENT as f64 / 100.0) / spread as f64;
        let wanted = enough.max(self.gap / FASTEST_FALL as f64).min(self.gap / SLOWEST_FALL as f64);
        wanted.max(self.squares / self.gap / (1 << SLACK_BITS) as f64)
    }
}

/// The tolerance to prove. With many axes all distances are much alike, and any plan would be within the given one. A
/// very fine one would not show in the result's type.
pub fn tolerance<T: crate::Real>(given: f64, axes: usize) -> f64 {
    (given * (FEW_AXES as f64 / axes as f64).min(1.0).sqrt()).max(T::epsilon().as_f64() / 4.0)
}

/// Mixes two nodes' numbers and a seed, as `mix` in `cuda/state.cuh` does.
#[inline(always)]
pub fn mix(a: usize, b: usize, seed: u32) -> u32 {
    let hash = (a as u32).wrapping_mul(0x9e37_79b1) ^ (b as u32).wrapping_mul(0x85eb_ca77) ^ seed;
    let hash = (hash ^ hash >> 15).wrapping_mul(0x2c1b_3c6d);
    (hash ^ hash >> 13).wrapping_mul(0x297a_2d39)
}

/// Points with more axes get a matrix of their costs beyond the first three, if it is small, and a finer tolerance.
const FEW_AXES: usize = 8;
const MAX_MATRIX_BYTES: usize = 256 << 20;

/// Whether each of `pairs` pairs that are solved at once gets a matrix.
pub fn has_matrix([n, m]: [usize; 2], axes: usize, pairs: usize) -> bool {
    axes > FEW_AXES && (n * m * size_of::<f64>()).saturating_mul(pairs) < MAX_MATRIX_BYTES
}
