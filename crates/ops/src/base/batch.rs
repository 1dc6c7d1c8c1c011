//! Dense, padded and packed batches: where each item's rows lie.

use std::ops::Range;

use ndarray::{Array2, ArrayD, ArrayRef, ArrayViewD, Dimension};
use polykern_gpu::{DeviceArray, View};

use crate::base::error::ensure;
use crate::{Real, Result};

/// The most items in a batch and the most rows in an item, so that kernels can count in 32 bits.
const MAX_COUNT: usize = i32::MAX as usize;

/// A list of integers. A GPU call takes it from host or device memory without synchronising; a CPU call needs `Host`.
#[derive(Clone, Copy, Debug)]
pub enum Ints<'a> {
    /// In host memory.
    Host(&'a [i64]),
    /// On the device, 32 bits wide.
    Device32(View<'a, i32>),
    /// On the device, 64 bits wide.
    Device64(View<'a, i64>),
}

impl<'a> From<&'a [i64]> for Ints<'a> {
    fn from(values: &'a [i64]) -> Self {
        Self::Host(values)
    }
}

impl<'a, const N: usize> From<&'a [i64; N]> for Ints<'a> {
    fn from(values: &'a [i64; N]) -> Self {
        Self::Host(values)
    }
}

impl<'a> From<&'a Vec<i64>> for Ints<'a> {
    fn from(values: &'a Vec<i64>) -> Self {
        Self::Host(values)
    }
}

impl<'a> From<View<'a, i32>> for Ints<'a> {
    fn from(values: View<'a, i32>) -> Self {
        Self::Device32(values)
    }
}

impl<'a> From<View<'a, i64>> for Ints<'a> {
    fn from(values: View<'a, i64>) -> Self {
        Self::Device64(values)
    }
}

impl<'a> From<&'a DeviceArray<i32>> for Ints<'a> {
    fn from(values: &'a DeviceArray<i32>) -> Self {
        Self::Device32(values.view())
    }
}

impl<'a> From<&'a DeviceArray<i64>> for Ints<'a> {
    fn from(values: &'a DeviceArray<i64>) -> Self {
        Self::Device64(values.view())
    }
}

impl<'a> Ints<'a> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Host(values) => values.len(),
            Self::Device32(values) => values.len(),
            Self::Device64(values) => values.len(),
        }
    }

    /// The values, if they are in host memory.
    pub(crate) fn host(&self) -> Option<&'a [i64]> {
        if let Self::Host(values) = self { Some(values) } else { None }
    }

    /// The values. If they are on the GPU, this synchronises with it.
    pub(crate) fn read(&self) -> Result<Vec<i64>> {
        Ok(match self {
            Self::Host(values) => values.to_vec(),
            Self::Device32(values) => values.to_host()?.into_iter().map(i64::from).collect(),
            Self::Device64(values) => values.to_host()?.into_iter().collect(),
        })
    }
}

/// How many rows each item of a batch has.
#[derive(Clone, Copy, Debug, Default)]
pub enum Sizes<'a> {
    /// The array is `[N, D]`, or `[B, N, D]` with every row used.
    #[default]
    Full,
    /// The array is `[B, N, D]`, and item `b` uses its first `lengths[b]` rows.
    Lengths(Ints<'a>),
    /// The array is `[ΣN, D]`, and item `b` is rows `offsets[b]..offsets[b + 1]`.
    Offsets(Ints<'a>),
}

/// The names that error messages give to an array, its lengths and its offsets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Names {
    pub array: &'static str,
    pub lengths: &'static str,
    pub offsets: &'static str,
}

impl Names {
    /// An array whose sizes are plain `lengths` and `offsets`.
    pub const fn plain(array: &'static str) -> Self {
        Self { array, lengths: "lengths", offsets: "offsets" }
    }
}

/// A checked batch, seen as `rows` rows of `width` values. Sizes on the device are checked by kernels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batch<'a> {
    pub names: Names,
    pub sizes: Sizes<'a>,
    pub items: usize,
    /// Whether the array has a batch axis.
    pub batched: bool,
    /// The length of the array's row axis, and so the most rows that an item can have: the padded length of an item, or
    /// all rows when packed.
    pub max_rows: usize,
    /// The length of its last axis.
    pub width: usize,
}

impl<'a> Batch<'a> {
    pub fn new(names: Names, shape: &[usize], sizes: Sizes<'a>) -> Result<Self> {
        let Names { array, lengths, offsets } = names;
        let (items, max_rows, width) = match (shape, sizes) {
            (&[rows, width], Sizes::Offsets(table)) => {
                ensure!(table.len() > 0, "{offsets} is empty; give B + 1 entries that start at 0");
                ensure!(
                    table.len() > 1 || rows == 0,
                    "{offsets} has one entry, and so no item; it must run from 0 to {rows}, the rows of {array}"
                );
                (table.len() - 1, rows, width)
            }
            (_, Sizes::Offsets(_)) => {
                return Err(crate::Error::Value(format!(
                    "{array} has shape {shape:?}; with {offsets} it must be packed as [rows, D]"
                )));
            }
            (&[rows, width], _) => (1, rows, width),
            (&[items, rows, width], _) => (items, rows, width),
            _ => return Err(crate::Error::Value(format!("{array} has shape {shape:?}; give [N, D] or [B, N, D]"))),
        };
        ensure!(
            items.max(max_rows) <= MAX_COUNT,
            "{array} has shape {shape:?}; split it into at most {MAX_COUNT} items and rows"
        );
        if let Sizes::Lengths(table) = sizes {
            let given = table.len();
            ensure!(given == items, "{lengths} has {given} entries; give one for each of the {items} items of {array}");
        }
        let batch = Self { names, sizes, items, batched: shape.len() == 3, max_rows, width };
        batch.check_sizes()?;
        Ok(batch)
    }

    /// As `new`, for a CPU call: the sizes must be on the host, and the used rows finite.
    /// `values` is the array in C order.
    pub fn finite<T: Real>(names: Names, shape: &[usize], sizes: Sizes<'a>, values: &[T]) -> Result<Self> {
        let batch = Self::on_host(names, shape, sizes)?;
        for item in 0..if values.is_empty() { 0 } else { batch.items } {
            batch.check_finite(item, batch.item(values, item))?;
        }
        Ok(batch)
    }

    /// As `new`, for a CPU call: the sizes must be on the host.
    pub fn on_host(names: Names, shape: &[usize], sizes: Sizes<'a>) -> Result<Self> {
        let batch = Self::new(names, shape, sizes)?;
        batch.check_on_host().map(|()| batch)
    }

    /// A CPU call needs the sizes on the host.
    pub fn check_on_host(&self) -> Result<()> {
        let (table, array) = (self.table_name(), self.names.array);
        ensure!(self.is_known(), "{table} is on the GPU, but {array} is on the CPU; copy it to the host");
        Ok(())
    }

    fn check_sizes(&self) -> Result<()> {
        let (name, array, max_rows) = (self.table_name(), self.names.array, self.max_rows as i64);
        match self.sizes {
            Sizes::Lengths(Ints::Host(lengths)) => {
                for (item, length) in lengths.iter().enumerate() {
                    ensure!(
                        (0..=max_rows).contains(length),
                        "{name}[{item}] is {length}; it must be from 0 to {max_rows}, the rows of {array}"
                    );
                }
            }
            Sizes::Offsets(Ints::Host(offsets)) => {
                let (first, last) = (offsets[0], offsets[self.items]);
                ensure!(
                    (first, last) == (0, max_rows),
                    "{name} runs from {first} to {last}; it must run from 0 to {max_rows}, the rows of {array}"
                );
                for (item, pair) in offsets.windows(2).enumerate() {
                    ensure!(
                        pair[0] <= pair[1],
                        "{name} falls from {} to {} after entry {item}; give running totals of the sizes",
                        pair[0],
                        pair[1]
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Rejects NaN and infinity in one item's used rows.
    pub fn check_finite<T: Real>(&self, item: usize, values: &[T]) -> Result<()> {
        // No early exit, so that the loop is vectorised.
        if values.iter().fold(true, |finite, value| finite & value.is_finite()) {
            return Ok(());
        }
        let at = values.iter().position(|value| !value.is_finite()).unwrap_or(0);
        Err(crate::Error::Value(format!(
            "{} holds {} in item {item}, row {}; remove the row, or mark padding with {}",
            self.names.array,
            values[at],
            at / self.width,
            self.names.lengths
        )))
    }

    pub fn table_name(&self) -> &'static str {
        if self.is_packed() { self.names.offsets } else { self.names.lengths }
    }

    pub fn table(&self) -> Option<Ints<'a>> {
        match self.sizes {
            Sizes::Full => None,
            Sizes::Lengths(table) | Sizes::Offsets(table) => Some(table),
        }
    }

    /// The same sizes from another table, such as a host copy of this one.
    pub fn sizes_from<'b>(&self, table: Ints<'b>) -> Sizes<'b> {
        match self.sizes {
            Sizes::Full => Sizes::Full,
            Sizes::Lengths(_) => Sizes::Lengths(table),
            Sizes::Offsets(_) => Sizes::Offsets(table),
        }
    }

    pub fn is_packed(&self) -> bool {
        matches!(self.sizes, Sizes::Offsets(_))
    }

    /// Whether the host knows every item's size.
    pub fn is_known(&self) -> bool {
        self.table().is_none_or(|table| table.host().is_some())
    }

    /// All rows of the array, padding included.
    pub fn rows(&self) -> usize {
        if self.is_packed() { self.max_rows } else { self.items * self.max_rows }
    }

    /// An item's used rows among all rows. If the sizes are on the device, this is every row that the item could use.
    pub fn range(&self, item: usize) -> Range<usize> {
        match self.sizes {
            Sizes::Offsets(Ints::Host(offsets)) => offsets[item] as usize..offsets[item + 1] as usize,
            Sizes::Offsets(_) => 0..self.max_rows,
            Sizes::Lengths(Ints::Host(lengths)) => item * self.max_rows..item * self.max_rows + lengths[item] as usize,
            _ => item * self.max_rows..(item + 1) * self.max_rows,
        }
    }

    /// The most rows that an item has, or may have.
    pub fn longest(&self) -> usize {
        match self.table().and_then(|table| table.host()) {
            Some(_) => (0..self.items).map(|item| self.range(item).len()).max().unwrap_or(0),
            None => self.max_rows,
        }
    }

    /// An item's used values within the whole array.
    pub fn item<'v, T>(&self, values: &'v [T], item: usize) -> &'v [T] {
        let rows = self.range(item);
        &values[rows.start * self.width..rows.end * self.width]
    }

    /// The shape `tail`, preceded by the batch axis if the array has one.
    pub fn shape(&self, tail: &[usize]) -> Vec<usize> {
        self.batched.then_some(self.items).into_iter().chain(tail.iter().copied()).collect()
    }
}

/// An array's values in C order, copied only if the array has another layout.
pub(crate) fn flat<T: polykern_gpu::Element, D: Dimension>(
    array: &ArrayRef<T, D>,
) -> Result<std::borrow::Cow<'_, [T]>> {
    if let Some(values) = array.as_slice() {
        return Ok(values.into());
    }
    let mut values = crate::base::cpu::zeros(array.shape())?;
    values.iter_mut().zip(array.iter()).for_each(|(to, from)| *to = *from);
    Ok(values.into())
}

/// An array as a view with any number of axes, which is how the compiled cores take it.
pub(crate) fn dynamic<T>(array: &ArrayRef<T, impl Dimension>) -> ArrayViewD<'_, T> {
    array.view().into_dyn()
}

/// An array that is known to have two axes, with that in its type.
pub(crate) fn matrix<T>(array: ArrayD<T>) -> Array2<T> {
    array.into_dimensionality().expect("the array has two axes")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::testing::assert_error;

    const NAMES: Names = Names::plain("points");

    #[test]
    fn each_layout_gives_its_rows() {
        let ranges = |shape: &[usize], sizes| {
            let batch = Batch::new(NAMES, shape, sizes).unwrap();
            ((0..batch.items).map(|item| batch.range(item)).collect::<Vec<_>>(), batch.longest(), batch.shape(&[7]))
        };
        assert_eq!(ranges(&[2, 4, 3], Sizes::Full), (vec![0..4, 4..8], 4, vec![2, 7]));
        assert_eq!(ranges(&[2, 4, 3], Sizes::Lengths(Ints::Host(&[0, 3]))), (vec![0..0, 4..7], 3, vec![2, 7]));
        assert_eq!(ranges(&[5, 3], Sizes::Offsets(Ints::Host(&[0, 2, 2, 5]))), (vec![0..2, 2..2, 2..5], 3, vec![7]));
    }

    #[test]
    fn bad_sizes_are_named() {
        let lengths = |values| Batch::new(NAMES, &[2, 4, 3], Sizes::Lengths(Ints::Host(values)));
        let offsets = |values| Batch::new(NAMES, &[4, 3], Sizes::Offsets(Ints::Host(values)));
        assert_error(Batch::new(NAMES, &[4], Sizes::Full), &["points", "[4]"]);
        assert_error(lengths(&[1]), &["lengths has 1 entries", "2 items"]);
        assert_error(lengths(&[1, 5]), &["lengths[1] is 5", "0 to 4"]);
        assert_error(lengths(&[-1, 2]), &["lengths[0] is -1"]);
        assert_error(offsets(&[]), &["offsets is empty"]);
        assert_error(offsets(&[0, 5]), &["from 0 to 5", "0 to 4"]);
        assert_error(offsets(&[0, 3, 2, 4]), &["falls from 3 to 2"]);
    }

    #[test]
    fn only_used_rows_must_be_finite() {
        let values = [0.0, 1.0, 2.0, f32::NAN];
        let finite = |lengths| Batch::finite(NAMES, &[2, 2, 1], Sizes::Lengths(Ints::Host(lengths)), &values);
        assert!(finite(&[2, 1]).is_ok());
        assert_error(finite(&[2, 2]), &["points holds NaN in item 1, row 1"]);
    }
}
