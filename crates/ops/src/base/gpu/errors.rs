//! How a GPU call reports bad values: in a later call on its stream, or at once under `POLYKERN_CHECK=1`.

use std::sync::LazyLock;

use polykern_gpu::{ErrorSlot, Stream, View};

use crate::base::batch::{Batch, Ints, flat};
use crate::{Real, Result};

/// Starts every GPU call: returns the error for bad input that an earlier kernel on the stream has found.
pub(crate) fn begin(stream: &Stream) -> Result<()> {
    Ok(stream.check_deferred()?)
}

/// The error slot of an operation whose only bad input is an index out of range.
pub(crate) fn index_errors(stream: &Stream, operation: &'static str) -> Result<ErrorSlot> {
    Ok(stream.error_slot(operation, "")?)
}

/// Whether calls are to read their inputs back and check them as the CPU does.
pub(crate) fn checking() -> bool {
    static CHECK: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("POLYKERN_CHECK").is_some_and(|value| !value.is_empty() && value != "0"));
    *CHECK
}

/// Under [`checking`], checks a batch's sizes and values. Otherwise it does nothing.
pub(crate) fn check_finite<T: Real>(batch: &Batch, values: View<T>) -> Result<()> {
    if checking() {
        let table = batch.table().map(|table| table.read()).transpose()?.unwrap_or_default();
        let host = values.to_host()?;
        Batch::finite(batch.names, values.shape(), batch.sizes_from(Ints::Host(&table)), &flat(&host)?)?;
    }
    Ok(())
}
