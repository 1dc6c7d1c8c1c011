//! Passes over the indices alone: finding repeats, and inverting them.

use super::group::{Groups, group};
use crate::base::cpu::{for_each, map, threads, zeros};
use crate::rows::checks;
use crate::{Index, Result};

/// The indices that are not −1.
pub(super) fn targets<'a, I: Index>(indices: impl Iterator<Item = &'a I>) -> impl Iterator<Item = usize> {
    indices.filter_map(|&index| usize::try_from(index.into()).ok())
}

/// Sets a bit for each of `values`, all below `size`. Returns the bits, or the position of the first repeated value.
fn mark(mut values: impl Iterator<Item = usize>, size: usize) -> Result<std::result::Result<Vec<u64>, usize>> {
    let mut seen: Vec<u64> = zeros(&[size.div_ceil(64)])?;
    let repeat = values.position(|value| {
        let (word, bit) = (&mut seen[value / 64], 1 << (value % 64));
        std::mem::replace(word, *word | bit) & bit != 0
    });
    Ok(repeat.map_or(Ok(seen), Err))
}

/// The position of the first of `values`, all below `size`, that has come before.
pub(crate) fn first_repeat(values: impl Iterator<Item = usize>, size: usize) -> Result<Option<usize>> {
    Ok(mark(values, size)?.err())
}

/// Whether an index other than −1 comes twice. Up to `parts` threads mark a share each.
pub(super) fn has_repeat<I: Index>(indices: &[I], size: usize, parts: usize) -> Result<bool> {
    // Each thread has a bit set of all rows, so its share must be large enough to outweigh clearing and merging that.
    let share = indices.len().div_ceil(parts).max(size / 16).max(1);
    let marks = map(indices.chunks(share), 2 * indices.len(), |indices| mark(targets(indices.iter()), size))?;
    let merge = |mut seen: Vec<u64>, more: Vec<u64>| {
        let both =
            seen.iter_mut().zip(more).fold(0, |both, (word, more)| both | std::mem::replace(word, *word | more) & more);
        (both == 0).then_some(seen)
    };
    let merged = marks.into_iter().map(|seen| seen.ok()).reduce(|seen, more| merge(seen?, more?));
    Ok(matches!(merged, Some(None)))
}

/// Groups the positions by their row among those of all items. Each item has `size` rows and `per_item` indices.
pub(crate) fn invert<I: Index>(indices: &[I], size: usize, per_item: usize) -> Result<Groups<u32>> {
    let rows = size.saturating_mul(indices.len().checked_div(per_item).unwrap_or(1));
    checks::table_lengths(indices.len(), rows)?;
    let mut keys = zeros(&[indices.len()])?;
    let (share, per_item) = (indices.len().div_ceil(threads()).max(1), per_item.max(1));
    let items = keys.chunks_mut(per_item).zip(indices.chunks(per_item)).enumerate();
    let tasks = items.flat_map(|(item, (keys, indices))| {
        keys.chunks_mut(share).zip(indices.chunks(share)).map(move |share| (share, (item * size) as u32))
    });
    for_each(tasks, indices.len(), |((keys, indices), first)| {
        for (key, &index) in keys.iter_mut().zip(indices) {
            *key = first.saturating_add(index.into() as u32).min(rows as u32);
        }
        Ok(())
    })?;
    group(keys, rows as u64)
}
