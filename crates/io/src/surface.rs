//! The faces of a mesh, and points drawn on them.

use earcut::Earcut;
use earcut::utils3d::project3d_to_2d;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// Polygons as a file lists them, not yet checked against its vertices.
#[derive(Default)]
pub(crate) struct Faces {
    corners: Vec<u32>,
    /// Where each face ends among the corners.
    ends: Vec<usize>,
}

impl Faces {
    /// Adds a face, whose corners are the rows of its vertices. One that could not be read is `None`.
    pub fn push(&mut self, corners: impl IntoIterator<Item = Option<u32>>) {
        self.corners.extend(corners.into_iter().map(|corner| corner.unwrap_or(u32::MAX)));
        self.ends.push(self.corners.len());
    }

    /// Adds a face from the words of a line: the number of corners, the corners, and perhaps a colour.
    pub fn push_counted<'a>(&mut self, mut words: impl Iterator<Item = &'a str>) {
        let count = words.next().and_then(corner).unwrap_or(0) as usize;
        let corners: Vec<Option<u32>> = words.take(count).map(corner).collect();
        self.push(if corners.len() == count { corners } else { Vec::new() });
    }

    /// The triangles, and a note on the faces that are left out because they lack a finite vertex.
    pub fn triangulate(&self, points: &[[f64; 3]]) -> (Vec<[u32; 3]>, Option<String>) {
        let (mut triangles, mut skipped, mut start) = (Vec::new(), 0, 0);
        let (mut earcut, mut ring, mut flat, mut cut) = (Earcut::new(), Vec::new(), Vec::new(), Vec::<u32>::new());
        for &end in &self.ends {
            let face = &self.corners[std::mem::replace(&mut start, end)..end];
            ring.clear();
            ring.extend(face.iter().filter_map(|&row| points.get(row as usize).filter(|point| is_finite(point))));
            match *face {
                _ if ring.len() < face.len().max(3) => skipped += 1,
                [a, b, c] => triangles.push([a, b, c]),
                // A fan around one corner would reach outside a concave polygon.
                _ if project3d_to_2d(&ring, ring.len(), &mut flat) && flat.iter().all(is_finite) => {
                    earcut.earcut(flat.iter().copied(), &[], &mut cut);
                    triangles.extend(cut.as_chunks().0.iter().map(|corners| corners.map(|at: u32| face[at as usize])));
                }
                _ => {}
            }
        }
        let note = || format!("skipped {skipped} of {} faces, which lack a vertex or are damaged", self.ends.len());
        (triangles, (skipped > 0).then(note))
    }
}

/// A vertex's row, which some exporters write as `3.0`.
fn corner(word: &str) -> Option<u32> {
    word.parse().ok().or_else(|| row(crate::text::number(word)?))
}

pub(crate) fn row(number: f64) -> Option<u32> {
    (f64::from(number as u32) == number).then_some(number as u32)
}

pub(crate) fn is_finite<const N: usize>(point: &[f64; N]) -> bool {
    point.iter().all(|value| value.is_finite())
}

/// Independent points, uniform over the triangles' area, or `None` if they have no area.
pub(crate) fn sample(points: &[[f64; 3]], triangles: &[[u32; 3]], count: usize, seed: u64) -> Option<Vec<[f64; 3]>> {
    let corner_and_edges = |triangle: &[u32; 3]| {
        let [a, b, c] = triangle.map(|row| points[row as usize]);
        let [u, v] = [b, c].map(|end| [0, 1, 2].map(|axis| end[axis] - a[axis]));
        (a, u, v)
    };
    let mut total = 0.0;
    let add_area = |triangle| {
        let (_, u, v) = corner_and_edges(triangle);
        total += [(1, 2), (2, 0), (0, 1)].map(|(a, b)| (u[a] * v[b] - u[b] * v[a]).powi(2)).iter().sum::<f64>().sqrt();
        total
    };
    let running_areas: Vec<f64> = triangles.iter().map(add_area).collect();
    let mut random = SmallRng::seed_from_u64(seed);
    let draw = |_| {
        let [place, s, t]: [f64; 3] = random.random();
        let (corner, u, v) = corner_and_edges(&triangles[running_areas.partition_point(|&sum| sum <= place * total)]);
        // The far half of the parallelogram folds back onto the triangle.
        let (s, t) = if s + t > 1.0 { (1.0 - s, 1.0 - t) } else { (s, t) };
        [0, 1, 2].map(|axis| corner[axis] + s * u[axis] + t * v[axis])
    };
    total.is_normal().then(|| (0..count).map(draw).collect())
}
