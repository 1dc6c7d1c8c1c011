//! The indices of a gather or scatter, as a kernel's argument.

use polykern_gpu::{ErrorSlot, Stream, View};

use crate::base::batch::flat;
use crate::base::gpu::{IntsArgument, begin, checking, index_errors, mirror};
use crate::rows::checks::{self, Targets};
use crate::{Index, Result};

/// `RowIndices` in indices.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::rows) struct RowIndices {
    values: IntsArgument,
    errors: ErrorSlot,
    pub count: usize,
    size: usize,
    per_item: usize,
}

mirror!(RowIndices as "RowIndices" in "indices.cuh" { values, errors, count, size, per_item });

impl RowIndices {
    /// Starts a call of `operation` with these indices.
    pub fn begin<I: Index>(stream: &Stream, operation: &'static str, indices: View<I>, to: Targets) -> Result<Self> {
        begin(stream)?;
        if checking() {
            checks::in_range(&flat(&indices.to_host()?)?, indices.shape(), to.size)?;
        }
        let (values, errors) = (IntsArgument::of(stream, "indices", indices)?, index_errors(stream, operation)?);
        let (count, per_item) = (indices.len(), to.items.map_or(0, |_| to.per_item(indices.len())));
        Ok(Self { values, errors, count, size: to.size, per_item })
    }
}
