//! The options and the checked shapes of a call.

use derive_setters::Setters;

use crate::base::batch::{Batch, Names};
use crate::base::error::ensure;
use crate::{Ints, Result, Sizes};

/// Beyond this, a sum of costs could overflow.
pub(super) const MAX_COST: f64 = 1e290;
/// The most rows or columns, so that kernels can count in 32 bits.
const MAX_COUNT: usize = 1 << 30;

/// The options of [`assign`](crate::assign).
#[derive(Clone, Copy, Debug, Default, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct Options<'a> {
    /// Whether to find the greatest total instead.
    pub maximize: bool,
    /// The used rows of each item.
    #[setters(into)]
    pub row_lengths: Option<Ints<'a>>,
    /// The used columns of each item.
    #[setters(into)]
    pub column_lengths: Option<Ints<'a>>,
}

/// The used rows and the used columns of each item.
pub(super) fn batches<'a>(shape: &[usize], options: &Options<'a>) -> Result<[Batch<'a>; 2]> {
    ensure!(matches!(shape.len(), 2 | 3), "cost has shape {shape:?}; give [R, C] or [B, R, C]");
    let sizes = |lengths: Option<Ints<'a>>| lengths.map_or(Sizes::Full, Sizes::Lengths);
    let rows = Batch::new(Names { lengths: "row_lengths", ..Names::plain("cost") }, shape, sizes(options.row_lengths))?;
    ensure!(
        rows.max_rows.max(rows.width) <= MAX_COUNT,
        "cost has shape {shape:?}; give at most {MAX_COUNT} rows and columns"
    );
    let names = Names { lengths: "column_lengths", ..Names::plain("the transpose of cost") };
    let columns = Batch::new(names, &rows.shape(&[rows.width, rows.max_rows]), sizes(options.column_lengths))?;
    Ok([rows, columns])
}
