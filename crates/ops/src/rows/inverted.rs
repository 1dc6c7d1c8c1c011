//! The inverted index: for each row, the positions that name it.

use ndarray::{ArrayD, ArrayViewD};
use polykern_gpu::{DeviceArray, View};

use super::checks::{self, Targets};
use crate::Result;
use crate::base::error::ensure;

/// Indices grouped by the row that they name, from [`invert_indices`](crate::invert_indices).
///
/// Building it is the sort inside a scatter, so keep it when the same indices serve several calls.
/// `A` is the storage, on the host or on a GPU.
#[derive(Clone, Debug)]
pub struct InvertedIndex<A> {
    /// The indices in ascending order, with `size` for −1; the position of each; and where each run of
    /// equal ones starts, padded with their count.
    pub(super) tables: [A; 3],
    pub(super) shape: Vec<usize>,
    pub(super) size: usize,
}

impl<A> InvertedIndex<A> {
    /// The number of rows that the indices refer to.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The shape of the indices.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// For bindings, which hold the tables in their own arrays.
    #[doc(hidden)]
    pub fn from_tables(tables: [A; 3], shape: &[usize], size: usize) -> Self {
        Self { tables, shape: shape.to_vec(), size }
    }

    /// The inverse of `from_tables`.
    #[doc(hidden)]
    pub fn into_tables(self) -> [A; 3] {
        self.tables
    }

    /// The same index in other arrays.
    #[doc(hidden)]
    pub fn map<'a, B>(&'a self, convert: impl Fn(&'a A) -> B) -> InvertedIndex<B> {
        InvertedIndex::from_tables(self.tables.each_ref().map(convert), &self.shape, self.size)
    }

    /// As `map`, with a conversion that can fail.
    pub(crate) fn try_map<'a, B>(&'a self, convert: impl Fn(&'a A) -> Result<B>) -> Result<InvertedIndex<B>> {
        let [targets, positions, starts] = self.tables.each_ref().map(convert);
        Ok(InvertedIndex::from_tables([targets?, positions?, starts?], &self.shape, self.size))
    }

    pub(super) fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub(super) fn check_tables(&self, length: impl Fn(&A) -> usize) -> Result<()> {
        let (found, wanted) = (self.tables.each_ref().map(length), checks::table_lengths(self.count(), self.size)?);
        ensure!(found == wanted, "the inverted index has tables of {found:?} entries, not {wanted:?}; build it again");
        Ok(())
    }

    pub(super) fn check_destination(&self, out: &[usize], rows: &[usize]) -> Result<Targets> {
        let (targets @ Targets { size, .. }, own) =
            (Targets::of_destination(out, rows, &self.shape, false)?, self.size);
        ensure!(size == own, "out has {size} rows, but the indices were inverted for {own}; invert them for {size}");
        Ok(targets)
    }
}

impl InvertedIndex<ArrayD<u32>> {
    /// Borrows it for an operation.
    pub fn view(&self) -> InvertedIndex<ArrayViewD<'_, u32>> {
        self.map(|table| table.view())
    }
}

impl InvertedIndex<DeviceArray<u32>> {
    /// Borrows it for an operation.
    pub fn view(&self) -> InvertedIndex<View<'_, u32>> {
        self.map(DeviceArray::view)
    }

    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<InvertedIndex<ArrayD<u32>>> {
        self.try_map(|table| Ok(table.to_host()?))
    }
}
