//! Checks the rows that a call continues from. `cuda/picked.cu` checks the same of rows that are on a GPU.

use std::ops::Range;

use super::request::Request;
use crate::base::cpu;
use crate::base::error::ensure;
use crate::{Error, Result};

const COUNTS_TOWARDS_K: &str = "they count towards k, so give k as their number plus that of the new samples";

/// Each cloud's entries of `picked`, or nothing unless that is on the host.
pub(super) fn check(request: &Request) -> Result<Vec<Range<usize>>> {
    let (batch, Some(picked)) = (&request.batch, request.picked) else { return Ok(Vec::new()) };
    let (entries, clouds, shape) = (picked.len(), batch.items, request.shape());
    ensure!(
        batch.is_packed() || entries.is_multiple_of(clouds),
        "picked has {entries} entries; give equally many for each of the {clouds} clouds, padded with -1"
    );
    ensure!(
        entries <= shape.iter().fold(1, |size: usize, &length| size.saturating_mul(length)),
        "picked has {entries} entries, but the result has shape {shape:?}; {COUNTS_TOWARDS_K}"
    );
    let Some(rows) = picked.host() else { return Ok(Vec::new()) };

    let (mut marks, mut ranges) = (cpu::zeros::<u64>(&[batch.rows().div_ceil(64)])?, cpu::reserve(&[clouds])?);
    let mut end = 0;
    for cloud in 0..clouds {
        let range = batch.range(cloud);
        let (first, origin, limit) = match batch.is_packed() {
            true => (end, range.start, entries),
            false => (cloud * (entries / clouds), 0, (cloud + 1) * (entries / clouds)),
        };
        let own = origin as i64..(origin + range.len()) as i64;
        end = first + rows[first..limit].iter().take_while(|row| own.contains(row)).count();
        if !batch.is_packed() {
            let stray = (end..limit).find(|&entry| rows[entry] != -1);
            stray.map_or(Ok(()), |entry| Err(misplaced(rows[entry], own.end, &format!("item {cloud} of points"))))?;
        }
        let (given, asked) = (end - first, request.asked(cloud));
        ensure!(given <= asked, "picked has {given} rows of cloud {cloud}, which gives {asked}; {COUNTS_TOWARDS_K}");
        for &row in &rows[first..end] {
            let mark = range.start + row as usize - origin;
            ensure!(marks[mark / 64] >> (mark % 64) & 1 == 0, "picked holds row {row} twice; give each row once");
            marks[mark / 64] |= 1 << (mark % 64);
        }
        ranges.push(first..end);
    }
    match rows.get(end).filter(|_| batch.is_packed()) {
        Some(&row) => Err(misplaced(row, batch.max_rows as i64, "points")),
        None => Ok(ranges),
    }
}

/// The error for a row that fits no cloud where it stands.
fn misplaced(row: i64, size: i64, array: &str) -> Error {
    if (0..size).contains(&row) {
        Error::Value(format!("picked holds {row} out of order; give one cloud's rows after another, and -1 only last"))
    } else {
        Error::Value(format!(
            "picked holds {row}, but {array} has {size} rows; give indices from 0 that are below that"
        ))
    }
}
