//! The optimal cost of one pair by successive shortest paths: slow and plain.

use ndarray::Array2;

/// `costs` is `[n, m]`, and each side's weights have a positive sum.
pub fn optimum(costs: &Array2<f64>, weights: [&[f64]; 2]) -> f64 {
    let (n, m) = costs.dim();
    let [mut supplies, mut demands] = weights.map(|weights| {
        let sum: f64 = weights.iter().sum();
        Vec::from_iter(weights.iter().map(|weight| weight / sum))
    });
    // With integers, rounding cannot make a cycle negative.
    let largest = costs.fold(f64::MIN_POSITIVE, |largest, &cost| largest.max(cost));
    let lengths = costs.mapv(|cost| (cost / largest * 2_f64.powi(100)) as i128);
    let mut flows = Array2::<f64>::zeros((n, m));
    loop {
        // Each node's distance from the sources with mass left, and the node before it.
        let mut sources = Vec::from_iter(supplies.iter().map(|&left| (left > 0.0).then_some((0, usize::MAX))));
        let mut targets: Vec<Option<(i128, usize)>> = vec![None; m];
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for ((i, j), &length) in lengths.indexed_iter() {
                let mut offer = |to: &mut Option<(i128, usize)>, distance, from| {
                    if to.is_none_or(|(known, _)| distance < known) {
                        (*to, changed) = (Some((distance, from)), true);
                    }
                };
                if let Some((distance, _)) = sources[i] {
                    offer(&mut targets[j], distance + length, i);
                }
                if let Some((distance, _)) = targets[j].filter(|_| flows[[i, j]] > 0.0) {
                    offer(&mut sources[i], distance - length, j);
                }
            }
        }
        let open = (0..m).filter(|&j| demands[j] > 0.0 && targets[j].is_some());
        let Some(end) = open.min_by_key(|&j| targets[j]) else { return (flows * costs).sum() };

        let (mut forwards, mut backwards, mut j) = (Vec::new(), Vec::new(), end);
        let start = loop {
            let i = targets[j].unwrap().1;
            forwards.push([i, j]);
            j = sources[i].unwrap().1;
            if j == usize::MAX {
                break i;
            }
            backwards.push([i, j]);
        };
        let mass = backwards.iter().fold(supplies[start].min(demands[end]), |mass, &arc| mass.min(flows[arc]));
        forwards.into_iter().for_each(|arc| flows[arc] += mass);
        backwards.into_iter().for_each(|arc| flows[arc] -= mass);
        supplies[start] -= mass;
        demands[end] -= mass;
    }
}
