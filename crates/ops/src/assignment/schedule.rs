//! How long the rows bid, on either device. These numbers change the speed and the choice among ties, never the cost.

/// The most rounds with exact bids before and after the auction. They end early once only `FEW_ROWS` rows are free.
pub(super) const FIRST_ROUNDS: usize = 3;
pub(super) const LAST_ROUNDS: usize = 32;
pub(super) const FEW_ROWS: usize = 2;

/// The auction needs this many rows, times the ratio of columns to rows. It runs if half the rows are still free, or
/// 1 / `STALLED_SHARE` of them and one for each spare column.
pub(super) const MIN_AUCTION_ROWS: usize = 32;
pub(super) const STALLED_SHARE: usize = 8;
/// A phase of the auction ends after this many rounds, or when 1 / `SETTLED_SHARE` of the rows are free and no more
/// than `SETTLED_ROWS`.
pub(super) const PHASE_ROUNDS: usize = 128;
pub(super) const SETTLED_SHARE: usize = 32;
pub(super) const SETTLED_ROWS: usize = 64;
/// Each phase divides the minimum bid by 8, starting from the spread of the costs. From this many rows on it divides by
/// 4, since better prices then save more in the searches than they cost.
pub(super) const MANY_ROWS: usize = 640;
/// The auction has this many phases, and one more for each such factor in the number of rows.
pub(super) const BASE_PHASES: usize = 1;
