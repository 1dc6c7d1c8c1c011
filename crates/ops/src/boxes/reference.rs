//! The definitions, slow and obvious. Rotated boxes are clipped as polygons, with the system's sine and cosine.

use super::{Format, Mode};
use crate::Real;

type Point = [f64; 2];

/// x, y, z, dx, dy, dz and the angle.
fn cuboid(format: Format, row: &[f64]) -> [f64; 7] {
    match (format, row) {
        (Format::Xyxy, &[x1, y1, x2, y2]) => [(x1 + x2) / 2.0, (y1 + y2) / 2.0, 0.0, x2 - x1, y2 - y1, 1.0, 0.0],
        (Format::Rotated, &[x, y, w, h, angle]) | (Format::Bev, &[x, y, _, w, h, _, angle]) => {
            [x, y, 0.0, w, h, 1.0, angle]
        }
        _ => row.try_into().unwrap(),
    }
}

/// Anticlockwise, and relative to `origin`.
fn corners([x, y, _, w, h, _, angle]: [f64; 7], origin: Point) -> Vec<Point> {
    let (sin, cos) = angle.sin_cos();
    let corner = |[u, v]: Point| [x - origin[0] + cos * u * w - sin * v * h, y - origin[1] + sin * u * w + cos * v * h];
    [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]].map(corner).into()
}

fn edges(polygon: &[Point]) -> impl Iterator<Item = (Point, Point)> {
    (0..polygon.len()).map(|at| (polygon[at], polygon[(at + 1) % polygon.len()]))
}

/// Positive if `point` is to the left of the edge.
fn side((from, to): (Point, Point), point: Point) -> f64 {
    (to[0] - from[0]) * (point[1] - from[1]) - (to[1] - from[1]) * (point[0] - from[0])
}

fn left_part(polygon: Vec<Point>, line: (Point, Point)) -> Vec<Point> {
    let mut part = Vec::new();
    for (from, to) in edges(&polygon) {
        let (before, after) = (side(line, from), side(line, to));
        part.extend((before >= 0.0).then_some(from));
        let crossing = [0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * before / (before - after));
        part.extend((before * after < 0.0).then_some(crossing));
    }
    part
}

pub fn overlap(format: Format, mode: Mode, a: &[f64], b: &[f64]) -> f64 {
    let (a, b) = (cuboid(format, a), cuboid(format, b));
    let [first, second] = [a, b].map(|cuboid| cuboid[3] * cuboid[4] * cuboid[5]);
    let polygon = edges(&corners(b, [a[0], a[1]])).fold(corners(a, [a[0], a[1]]), left_part);
    let area = edges(&polygon).map(|edge| side(edge, [0.0; 2])).sum::<f64>() / 2.0;
    let height = (a[5] / 2.0).min(b[2] - a[2] + b[5] / 2.0) - (-a[5] / 2.0).max(b[2] - a[2] - b[5] / 2.0);
    let shared = area * height.max(0.0);
    match mode {
        _ if first.min(second) == 0.0 => 0.0,
        Mode::Iou => shared / (first + second - shared),
        Mode::Iof => shared / first,
        Mode::Intersection => shared,
    }
}

/// The greedy loop over every pair's IoU.
pub fn nms<T: Real>(format: Format, boxes: &[&[T]], scores: &[T], classes: &[i64], threshold: T) -> Vec<i64> {
    let (mut order, mut kept) = (Vec::from_iter(0..boxes.len()), Vec::<usize>::new());
    order.sort_by(|&a, &b| scores[b].partial_cmp(&scores[a]).unwrap());
    for next in order {
        let suppresses =
            |&at: &usize| classes[at] == classes[next] && format.measure(Mode::Iou, boxes[at], boxes[next]) > threshold;
        if !kept.iter().any(suppresses) {
            kept.push(next);
        }
    }
    kept.into_iter().map(|at| at as i64).collect()
}

pub fn holds(row: &[f64], [x, y, z]: [f64; 3]) -> bool {
    let cuboid = cuboid(Format::Cuboid, row);
    let is_over_footprint = edges(&corners(cuboid, [x, y])).all(|edge| side(edge, [0.0; 2]) >= 0.0);
    is_over_footprint && (z - cuboid[2]).abs() <= cuboid[5] / 2.0 && cuboid[3..6].iter().all(|&size| size > 0.0)
}
