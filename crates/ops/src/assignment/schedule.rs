//! How long the rows bid, on either device. These numbers change the speed and the choice among ties, never the cost.

/// The most rounds with exact bids before and after the auction. They end early once only `FEW_ROWS` rows are free.
pub(super) const FIRST_ROUNDS: usize = 3;
pub(super) const LAST_ROUNDS: usize = 32;
pub(super) const FEW_ROWS: usize = 2;

/// The auction runs for a square matrix of at least this many rows, if over 1 / `STALLED_SHARE` of them are still free.
pub(super) const MIN_AUCTION_ROWS: usize = 32;
pub(super) const STALLED_SHARE: usize = 8;
/// A phase of the auction ends after this many rounds, or when at most 1 / `SETTLED_SHARE` of the rows are free.
pub(super) const PHASE_ROUNDS: usize = 128;
pub(super) const SETTLED_SHARE: usize = 32;
/// Each phase divides the minimum bid by this. The first divides the spread of the costs by it.
pub(super) const BID_DIVISOR: usize = 8;
/// The auction has this many phases, and one more for each factor of 8 in the number of rows.
pub(super) const BASE_PHASES: usize = 1;
