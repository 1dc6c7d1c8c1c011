//! The definitions, slow and obvious.

use crate::Real;
use crate::neighbors::NeighborLists;
use crate::neighbors::request::{Metric, Pair, SearchSpec};

pub fn search<T: Real>(pair: &Pair, [points, queries]: [&[T]; 2], spec: SearchSpec<T>) -> (Vec<i64>, Vec<T>) {
    let (k, width) = (spec.k, pair.points.width);
    let mut indices = vec![-1; pair.queries.rows() * k];
    let mut distances = vec![T::infinity(); indices.len()];
    for item in 0..pair.points.items {
        let base = if pair.points.is_packed() { pair.points.range(item).start } else { 0 };
        for row in pair.queries.range(item) {
            let query = &queries[row * width..][..width];
            let term = |a: T, b: T| if spec.metric == Metric::Manhattan { (a - b).abs() } else { (a - b) * (a - b) };
            let sum = |point: &[T]| point.iter().zip(query).fold(T::zero(), |sum, (&a, &b)| sum + term(a, b));
            let mut found: Vec<_> = pair.points.item(points, item).chunks(width).map(sum).zip(base..).collect();
            match spec.ball {
                Some(limit) => found.retain(|&(distance, _)| distance < limit),
                None => found.sort_by(|a, b| a.partial_cmp(b).unwrap()),
            }
            for (rank, &(distance, index)) in found.iter().take(k).enumerate() {
                indices[row * k + rank] = index as i64;
                distances[row * k + rank] = if spec.metric == Metric::Euclidean { distance.sqrt() } else { distance };
            }
        }
    }
    (indices, if spec.ball.is_some() { Vec::new() } else { distances })
}

pub fn lists<T: Real>(pair: &Pair, values: [&[T]; 2], spec: SearchSpec<T>) -> NeighborLists<Vec<i64>> {
    let k = spec.k.min(pair.points.longest());
    let (padded, _) = search(pair, values, SearchSpec { k, ..spec });
    let mut lists = NeighborLists { indices: Vec::new(), offsets: vec![0] };
    for row in 0..pair.queries.rows() {
        lists.indices.extend(padded[row * k..][..k].iter().filter(|&&index| index >= 0));
        lists.offsets.push(lists.indices.len() as i64);
    }
    lists
}

pub fn chamfer<T: Real>(pair: &Pair, [x, y]: [&[T]; 2], metric: Metric) -> Vec<f64> {
    let mut cost = vec![0.0; pair.points.items];
    for (pair, values) in [(*pair, [x, y]), (pair.swapped(), [y, x])] {
        let (_, distances) = search(&pair, values, SearchSpec { k: 1, ball: None, metric });
        for item in (0..cost.len()).filter(|&item| !pair.points.range(item).is_empty()) {
            let rows = pair.queries.range(item);
            cost[item] += rows.clone().map(|row| distances[row].as_f64() / rows.len() as f64).sum::<f64>();
        }
    }
    cost
}

/// The six scores of each pair of clouds.
pub fn compare(pair: &Pair, [x, y]: [&[f64]; 2], threshold: f64) -> Vec<[f64; 6]> {
    let spec = SearchSpec { k: 1, ball: None, metric: Metric::Euclidean };
    let (from_x, from_y) = (search(&pair.swapped(), [y, x], spec).1, search(pair, [x, y], spec).1);
    let of_item = |item| {
        let sides = [&from_x[pair.points.range(item)], &from_y[pair.queries.range(item)]];
        if sides.iter().any(|side| side.is_empty()) {
            return [f64::INFINITY, f64::INFINITY, f64::INFINITY, 0.0, 0.0, 0.0];
        }
        let means = |power| sides.map(|side| side.iter().map(|d| d.powi(power)).sum::<f64>() / side.len() as f64);
        let [precision, recall] =
            sides.map(|side| side.iter().filter(|&&distance| distance < threshold).count() as f64 / side.len() as f64);
        let hausdorff = sides.concat().into_iter().fold(0.0, f64::max);
        let f_score = 2.0 / (1.0 / precision + 1.0 / recall);
        [(means(1)[0] + means(1)[1]) / 2.0, means(2)[0] + means(2)[1], hausdorff, precision, recall, f_score]
    };
    (0..pair.points.items).map(of_item).collect()
}
