//! The checks of shapes and values that the operations on boxes share.

use polykern_gpu::{ErrorSlot, Stream, View};

use super::Format;
use crate::base::batch::{Batch, Names};
use crate::base::error::ensure;
use crate::{Real, Result, Sizes};

/// `[N, K]` or `[B, N, K]`. An image with no annotations often comes as an array of shape `[0]`.
pub(super) fn box_batch<'a>(
    name: &'static str,
    format: Format,
    shape: &[usize],
    sizes: Sizes<'a>,
) -> Result<Batch<'a>> {
    let columns = format.columns();
    let shape = if shape == [0] { &[0, columns] } else { shape };
    ensure!(
        matches!(shape.len(), 2 | 3) && shape.ends_with(&[columns]),
        "{name} has shape {shape:?}; give [N, {columns}] or [B, N, {columns}], or another format: {}",
        Format::columns_by_format()
    );
    Batch::new(Names::plain(name), shape, sizes)
}

/// Two arrays of one call have the same batch axis, or both have none.
pub(super) fn check_same_items(first: &Batch, second: &Batch) -> Result<()> {
    let describe =
        |batch: &Batch| format!("{} has shape {:?}", batch.names.array, batch.shape(&[batch.max_rows, batch.width]));
    ensure!(
        (first.batched, first.items) == (second.batched, second.items),
        "{} and {}; give both the same batch axis, or neither",
        describe(first),
        describe(second)
    );
    Ok(())
}

/// Names the first used box that is bad input.
pub(super) fn check_boxes<T: Real>(batch: &Batch, format: Format, values: &[T]) -> Result<()> {
    let items = if values.is_empty() { 0 } else { batch.items };
    (0..items).try_for_each(|item| format.check(batch.names.array, item, batch.item(values, item)))
}

/// As [`check_boxes`], for boxes on a GPU. It waits for them.
pub(super) fn check_device_boxes<T: Real>(batch: &Batch, format: Format, values: View<T>) -> Result<()> {
    check_boxes(batch, format, values.to_host()?.as_slice().unwrap_or_default())
}

/// Where a kernel reports the row of a bad box in the array of this name.
pub(super) fn bad_box_slot(stream: &Stream, operation: &'static str, array: &str) -> Result<ErrorSlot> {
    macro_rules! problem {
        ($array:literal) => {
            concat!(
                "row {} of ",
                $array,
                " (counted through the batch) has a negative size, a NaN, a number beyond 1e18 or an angle beyond 1e8"
            )
        };
    }
    let problem = match array {
        "a" => problem!("a"),
        "b" => problem!("b"),
        _ => problem!("boxes"),
    };
    Ok(stream.error_slot(operation, problem)?)
}
