//! Gives each item of a batch its own part of an output.

use crate::base::batch::Batch;

pub(super) fn rows_with_padding(batch: &Batch, item: usize) -> usize {
    if batch.is_packed() { batch.range(item).len() } else { batch.max_rows }
}

/// Cuts an array with `per_row` values for each row of a batch into its items, padding included.
pub(super) fn split_items<'v, T>(
    batch: &Batch,
    mut values: &'v mut [T],
    per_row: usize,
) -> impl Iterator<Item = &'v mut [T]> {
    (0..batch.items)
        .map(move |item| values.split_off_mut(..rows_with_padding(batch, item) * per_row).unwrap_or_default())
}
