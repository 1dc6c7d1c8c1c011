//! How a GPU call reports bad values: late through the mailbox, or at once under `POLYKERN_CHECK=1`.

use std::sync::LazyLock;

use polykern_gpu::{Stream, View};

use crate::batch::{Batch, Ints, flat};
use crate::{Error, Real, Result};

/// Starts every GPU call: returns the error for an index that an earlier kernel has skipped.
pub(crate) fn begin(stream: &Stream) -> Result<()> {
    match stream.device().take_mail() {
        None => Ok(()),
        Some([row, -1]) => Err(Error::Value(format!(
            "an earlier call on cuda:{} skipped coords row {row}, which is repeated or outside the grid; \
             set POLYKERN_CHECK=1 to stop at that call",
            stream.device().ordinal()
        ))),
        Some([index, rows_and_one]) => Err(Error::Index(format!(
            "an earlier call on cuda:{} skipped the index {index}, which is out of range for {} rows; \
             set POLYKERN_CHECK=1 to stop at that call",
            stream.device().ordinal(),
            rows_and_one - 1
        ))),
    }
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
