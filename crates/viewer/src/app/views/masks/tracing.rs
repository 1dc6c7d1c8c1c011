//! The outline of a run-length mask, and a polygon that follows it.

use std::collections::BTreeMap;

use glam::DVec2;

use super::Rings;

/// A larger mask is traced with pixels left out.
const LARGEST_SIDE: f64 = 1024.0;

/// The rings along the edges of the pixels that are inside, all of which lie within `bounds`.
pub(super) fn outline([left, top, right, bottom]: [f64; 4], contains: impl Fn(usize, usize) -> bool) -> Rings {
    let step = ((right - left).max(bottom - top) / LARGEST_SIDE).ceil().max(1.0);
    let place = |[x, y]: [i32; 2]| [(left + f64::from(x) * step).min(right), (top + f64::from(y) * step).min(bottom)];
    let [columns, rows] = [right - left, bottom - top].map(|side| (side / step).ceil() as i32);
    let is_inside = |x: i32, y: i32| {
        let [column, row] = place([x, y]);
        (0..columns).contains(&x) && (0..rows).contains(&y) && contains(column as usize, row as usize)
    };
    // From each corner, the corners that its edges lead to. Edges run clockwise around the inside.
    let mut edges = BTreeMap::<[i32; 2], Vec<[i32; 2]>>::new();
    for (x, y) in (0..=columns).flat_map(|x| (0..=rows).map(move |y| (x, y))) {
        let own = is_inside(x, y);
        for (neighbor, from, to) in
            [(is_inside(x, y - 1), [x, y], [x + 1, y]), (is_inside(x - 1, y), [x, y + 1], [x, y])]
        {
            if neighbor != own {
                edges.entry(if own { from } else { to }).or_default().push(if own { to } else { from });
            }
        }
    }
    let mut rings = Vec::new();
    while let Some((&start, _)) = edges.first_key_value() {
        let (mut ring, mut corner, mut heading) = (Vec::new(), start, [0; 2]);
        while let Some(mut ends) = edges.remove(&corner) {
            let next = ends.remove(0);
            if !ends.is_empty() {
                edges.insert(corner, ends);
            }
            let direction = [next[0] - corner[0], next[1] - corner[1]];
            ring.extend((direction != heading).then(|| place(corner)));
            (corner, heading) = (next, direction);
        }
        rings.push(ring);
    }
    rings
}

/// Leaves out the vertices that are within `tolerance` of the rest, by Douglas and Peucker's method. A ring that is
/// too thin for that stays as it is.
pub(super) fn simplified(ring: &[[f64; 2]], tolerance: f64) -> Vec<[f64; 2]> {
    let vertex = |at: usize| DVec2::from(ring[at % ring.len()]);
    let (mut kept, mut spans) = (Vec::new(), vec![(0, ring.len())]);
    while let Some((first, last)) = spans.pop() {
        let (start, edge) = (vertex(first), vertex(last) - vertex(first));
        let distance = |at: usize| {
            let along = (vertex(at) - start).dot(edge) / edge.length_squared().max(f64::MIN_POSITIVE);
            vertex(at).distance(start + edge * along.clamp(0.0, 1.0))
        };
        match (first + 1..last).max_by(|&a, &b| distance(a).total_cmp(&distance(b))) {
            Some(farthest) if distance(farthest) > tolerance => spans.extend([(farthest, last), (first, farthest)]),
            _ => kept.push(ring[first]),
        }
    }
    if kept.len() < 3 { ring.to_vec() } else { kept }
}

#[cfg(test)]
mod tests {
    use polykern::Device;
    use polykern::raster::Mode;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn an_outline_covers_exactly_its_mask() {
        let pixels: [[bool; 16]; 16] = SmallRng::seed_from_u64(0).random();
        let contains = |x: usize, y: usize| x >= 3 && y >= 1 && pixels[y][x];
        let rings = outline([3.0, 1.0, 16.0, 16.0], contains);
        let drawn = crate::compute::rasterize(&Device::Cpu, &rings, 16, Mode::Coverage, 1.0).unwrap();
        assert!(
            drawn.iter().enumerate().all(|(at, &share)| (share - f64::from(contains(at % 16, at / 16))).abs() < 1e-9)
        );
    }

    #[test]
    fn a_staircase_becomes_a_triangle() {
        let rings = outline([0.0, 0.0, 40.0, 40.0], |x, y| x <= y);
        assert_eq!((rings.len(), rings[0].len()), (1, 82));
        assert_eq!(simplified(&rings[0], 1.0), [[0.0, 0.0], [40.0, 40.0], [0.0, 40.0]]);
    }
}
