//! The definition: the textbook loop on one cloud.

use ndarray::ArrayView2;

use crate::Real;

/// Each sample's index and its distance to the earlier ones. The `given` rows, at least one, come first.
pub fn fps<T: Real>(points: ArrayView2<T>, count: usize, given: &[usize]) -> Vec<(usize, T)> {
    let mut gaps = vec![Some(T::infinity()); points.nrows()];
    let rows = Vec::from_iter(points.outer_iter().map(|row| row.to_vec()));
    let mut samples = Vec::new();
    let mut next = None;
    while samples.len() < count.min(points.nrows()) {
        let forced = given.get(samples.len()).map(|&row| (row, T::infinity()));
        let Some((pick, squared)) = forced.or(next.take()) else { break };
        samples.push((pick, squared.sqrt()));
        gaps[pick] = None;
        for (index, gap) in gaps.iter_mut().enumerate() {
            let Some(gap) = gap else { continue };
            let apart = rows[index].iter().zip(&rows[pick]).map(|(&a, &b)| a - b);
            *gap = gap.min(apart.fold(T::zero(), |sum, apart| sum + apart * apart));
            if next.is_none_or(|(_, widest)| *gap > widest) {
                next = Some((index, *gap));
            }
        }
    }
    samples
}
