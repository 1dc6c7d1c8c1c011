//! The optimal total, slow and obvious: rows join one at a time along a path found by Bellman and Ford, with no prices.

use ndarray::ArrayView2;

/// `None` if the infinite costs leave no assignment. Sums of the costs must be exact, as those of small integers are.
pub fn least_total(cost: ArrayView2<f64>) -> Option<f64> {
    let cost = if cost.nrows() > cost.ncols() { cost.t() } else { cost.view() };
    let (mut owners, mut total) = (vec![None::<usize>; cost.ncols()], 0.0);
    for start in 0..cost.nrows() {
        // For each column, the cheapest way to fill it, and the column whose owner then moves there.
        let mut ways = Vec::from_iter(cost.row(start).iter().map(|&cost| (cost, None::<usize>)));
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (from, owner) in owners.iter().enumerate().filter_map(|(column, owner)| Some((column, (*owner)?))) {
                for to in 0..cost.ncols() {
                    let through = ways[from].0 - cost[[owner, from]] + cost[[owner, to]];
                    if through < ways[to].0 {
                        (ways[to], has_changed) = ((through, Some(from)), true);
                    }
                }
            }
        }
        let free = (0..cost.ncols()).filter(|&column| owners[column].is_none() && ways[column].0.is_finite());
        let mut column = free.min_by(|&a, &b| ways[a].0.total_cmp(&ways[b].0))?;
        total += ways[column].0;
        while let Some(from) = ways[column].1 {
            (owners[column], column) = (owners[from], from);
        }
        owners[column] = Some(start);
    }
    Some(total)
}
