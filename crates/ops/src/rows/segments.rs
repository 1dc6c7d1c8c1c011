//! Segments: rows that are in the order of their targets already.

use super::checks::{self, Targets};
use crate::base::error::ensure;
use crate::{Error, Ints, Result};

/// Where the segments of [`segment_reduce`](crate::segment_reduce) lie. Any list of offsets converts into it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Segments<'a> {
    /// Segment `s` is rows `offsets[s]..offsets[s + 1]`.
    pub offsets: Ints<'a>,
    /// Whether rows before the first offset and after the last may be left out. If not, such rows are an error.
    pub partial: bool,
}

impl<'a, Offsets: Into<Ints<'a>>> From<Offsets> for Segments<'a> {
    fn from(offsets: Offsets) -> Self {
        Self { offsets: offsets.into(), partial: false }
    }
}

impl<'a> Segments<'a> {
    /// Sets [`partial`](field@Self::partial).
    pub fn partial(self, partial: bool) -> Self {
        Self { partial, ..self }
    }

    /// The number of `rows`, and their targets.
    pub(super) fn targets(&self, rows: &[usize]) -> Result<(usize, Targets)> {
        ensure!(matches!(rows.len(), 1 | 2), "rows has shape {rows:?}; give [M] or [M, C]");
        let size = self.check(rows[0])?;
        Ok((rows[0], Targets::of_result(rows, &rows[..1], size, false)?))
    }

    /// Checks them against `count` rows as far as the host can, and returns their number.
    pub(super) fn check(&self, count: usize) -> Result<usize> {
        ensure!(self.offsets.len() > 0, "offsets is empty; give one entry more than there are segments, from 0 on");
        let size = self.offsets.len() - 1;
        checks::table_lengths(count, size)?;
        ensure!(
            size > 0 || count == 0 || self.partial,
            "offsets has one entry; it must run from 0 to the {count} rows"
        );
        let Some(offsets) = self.offsets.host() else { return Ok(size) };
        let (first, last, count) = (offsets[0], offsets[size], count as i64);
        let fits = if self.partial { first >= 0 && last <= count } else { (first, last) == (0, count) };
        ensure!(fits, "offsets runs from {first} to {last}; it must run from 0 to {count}, the number of rows");
        match offsets.windows(2).position(|pair| pair[0] > pair[1]) {
            None => Ok(size),
            Some(at) => Err(Error::Value(format!(
                "offsets falls from {} to {} after entry {at}; give running totals of the sizes",
                offsets[at],
                offsets[at + 1]
            ))),
        }
    }

    /// The offsets of a CPU call.
    pub(super) fn on_host(&self) -> Result<&'a [i64]> {
        let elsewhere =
            || Error::Value("offsets is on the GPU, but the rows are on the CPU; copy it to the host".into());
        self.offsets.host().ok_or_else(elsewhere)
    }
}
