//! What the Python drop-ins for graphs need around a search. Their clouds come with a batch vector, which has the number
//! of each point's cloud, and their results are lists of edges.

pub mod cuda;
#[cfg(test)]
mod tests;

use ndarray::{ArrayD, ArrayViewD};

use crate::base::batch::flat;
use crate::base::cpu;
use crate::base::error::ensure;
use crate::{Error, Real, Result};

/// `[count + 3]` for `points`, `[N, D]`: the rows at which the clouds 0 to `count` start; then 1 if `batch` falls
/// anywhere, and else 0; and last the number of rows from the first one that is not finite on.
///
/// With no `batch`, or one that falls, the starts mean nothing.
pub fn survey<T: Real>(points: &ArrayViewD<T>, batch: Option<ArrayViewD<i64>>, count: usize) -> Result<ArrayD<i64>> {
    let [rows, width] = checked(points.shape(), batch.as_ref().map(|batch| batch.shape()), count)?;
    let (values, batch) = (flat(points)?, batch.as_ref().map(|batch| flat(batch)).transpose()?.unwrap_or_default());
    let mut found = cpu::reserve(&[count + 3])?;
    found.extend((0..=count as i64).map(|cloud| batch.partition_point(|&number| number < cloud) as i64));
    // No early exit, so that the usual case is vectorised.
    let is_finite = values.iter().fold(true, |all, value| all & value.is_finite());
    let first_bad = if is_finite { None } else { values.iter().position(|value| !value.is_finite()) };
    found.extend([i64::from(!batch.is_sorted()), first_bad.map_or(0, |at| (rows - at / width) as i64)]);
    cpu::shaped(&[count + 3], found)
}

/// `[2, E]`: each neighbour's query above the neighbour. `indices` is `[Q, K]`, or lists with the `offsets` that
/// [`radius_search`](crate::radius_search) has given.
pub fn edges(indices: &ArrayViewD<i64>, offsets: Option<ArrayViewD<i64>>) -> Result<ArrayD<i64>> {
    let [queries, width] = checked_lists(indices.shape(), offsets.as_ref().map(|offsets| offsets.shape()))?;
    let (offsets, count) = (offsets.as_ref().map(|offsets| flat(offsets)).transpose()?, indices.len());
    let mut edges = cpu::reserve(&[2, count])?;
    for query in 0..queries {
        let end = offsets.as_ref().map_or((query + 1) * width, |offsets| offsets[query + 1] as usize);
        edges.resize(end.min(count), query as i64);
    }
    ensure!(edges.len() == count, "offsets ends at {}, but there are {count} indices; give their own", edges.len());
    edges.extend_from_slice(&flat(indices)?);
    cpu::shaped(&[2, count], edges)
}

/// The number of queries, and without offsets that of each one's neighbours.
fn checked_lists(indices: &[usize], offsets: Option<&[usize]>) -> Result<[usize; 2]> {
    match (indices, offsets) {
        (&[queries, width], None) => Ok([queries, width]),
        (&[_], Some(&[ends])) if ends > 0 => Ok([ends - 1, 0]),
        _ => Err(Error::Value(format!("indices has shape {indices:?}; give [Q, K], or [E] with offsets of [Q + 1]"))),
    }
}

fn checked(points: &[usize], batch: Option<&[usize]>, count: usize) -> Result<[usize; 2]> {
    let is_matched = points.len() == 2 && batch.is_none_or(|batch| batch == &points[..1]);
    ensure!(is_matched, "points has shape {points:?} and batch {:?}; give [N, D] and [N]", batch.unwrap_or_default());
    ensure!(count <= i32::MAX as usize, "there are {count} clouds; number them below 2^31");
    Ok([points[0], points[1]])
}
