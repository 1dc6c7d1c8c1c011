//! The generated data that the viewer opens with.

use std::f64::consts::{PI, TAU};

use glam::{DVec2, DVec3, dvec2, dvec3};
use polykern_io::Cloud;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::source::Scan;
use crate::scene::Axis;

/// The surface that `point` makes of the unit square, at evenly scattered places.
fn surface(name: &str, count: usize, mut point: impl FnMut(f64, f64) -> DVec3) -> Scan {
    let places = (0..count).map(|at| (at as f64 * dvec2(0.754_877_666_246_693, 0.569_840_290_998_053)).fract());
    let points: Vec<[f32; 3]> = places.map(|place| point(place.x, place.y).as_vec3().into()).collect();
    Scan { angles: Some([30.0, 52.0]), ..Scan::new(name, Cloud::from_f32(&points), Axis::Z) }
}

fn tube(curve: impl Fn(f64) -> DVec3, radius: f64, along: f64, around: f64) -> DVec3 {
    let forward = (curve(TAU * along + 1e-4) - curve(TAU * along)).normalize();
    let side = forward.cross(DVec3::Z).normalize();
    curve(TAU * along) + radius * (side * (TAU * around).cos() + side.cross(forward) * (TAU * around).sin())
}

pub(super) fn knot() -> Scan {
    let curve = |t: f64| (DVec2::from_angle(2.0 * t) * (2.0 + 0.9 * (3.0 * t).cos())).extend(1.05 * (3.0 * t).sin());
    surface("Example: a trefoil knot", 150_000, |along, around| tube(curve, 0.5, along, around))
}

fn direction(u: f64, v: f64) -> DVec3 {
    let height = 2.0 * u - 1.0;
    (DVec2::from_angle(TAU * v) * (1.0 - height * height).sqrt()).extend(height)
}

pub(super) fn rings() -> [Scan; 2] {
    let ring = |t: f64| (DVec2::from_angle(t) * 1.5).extend(0.0);
    let wave = |t: f64| (DVec2::from_angle(t) * (2.4 + 0.4 * (5.0 * t).cos())).extend(0.45 + 0.4 * (5.0 * t).cos());
    [
        surface("Example: a ring", 2048, |along, around| tube(ring, 0.28, along, around)),
        surface("a wavy ring", 2048, |along, around| tube(wave, 0.2, along, around)),
    ]
}

/// A predicted chair that lacks a leg and has an arm too many, and the true one.
pub(super) fn chairs() -> [Scan; 2] {
    // Each part is a block: its centre, and half of its sides.
    let leg = |x: f64, y: f64| (dvec3(0.21 * x, 0.21 * y, 0.21), dvec3(0.025, 0.025, 0.21));
    let shared = [
        (dvec3(0.0, 0.0, 0.44), dvec3(0.25, 0.25, 0.02)),
        (dvec3(0.0, 0.23, 0.82), dvec3(0.25, 0.02, 0.1)),
        (dvec3(-0.21, 0.23, 0.59), dvec3(0.025, 0.02, 0.13)),
        (dvec3(0.21, 0.23, 0.59), dvec3(0.025, 0.02, 0.13)),
        leg(-1.0, -1.0),
        leg(-1.0, 1.0),
        leg(1.0, 1.0),
    ];
    let arm = (dvec3(-0.22, 0.01, 0.64), dvec3(0.03, 0.2, 0.015));
    let mut random = SmallRng::seed_from_u64(2);
    [("Example: a predicted chair", arm), ("the true chair", leg(1.0, -1.0))].map(|(name, own)| {
        let mut points = Vec::new();
        for (center, half) in shared.into_iter().chain([own]) {
            for (axis, side) in [0, 1, 2].into_iter().flat_map(|axis| [(axis, -1.0), (axis, 1.0)]) {
                let area = 4.0 * half.element_product() / half[axis];
                for _ in 0..(40_000.0 * area) as usize {
                    let mut place = DVec3::from(random.random::<[f64; 3]>()) * 2.0 - 1.0;
                    place[axis] = side;
                    points.push((center + half * place).as_vec3().into());
                }
            }
        }
        Scan { angles: Some([30.0, 20.0]), ..Scan::new(name, Cloud::from_f32(&points), Axis::Z) }
    })
}

/// Houses, a tower and trees on hilly ground, in metres.
pub(super) fn village() -> Scan {
    let ground = |at: DVec2| at.extend(1.6 * (at.x / 9.0).sin() * (at.y / 11.0).cos() - 0.04 * at.x + 0.05 * at.y);
    // Place, half of the floor's sides, and the height of the walls.
    let houses = [
        (dvec2(-12.0, -9.0), dvec2(6.0, 3.5), 5.0),
        (dvec2(9.0, -14.0), dvec2(4.5, 3.0), 4.0),
        (dvec2(3.0, 7.0), dvec2(7.5, 4.0), 6.5),
        (dvec2(-7.0, 7.0), dvec2(2.5, 2.5), 15.0),
        (dvec2(19.0, -1.0), dvec2(4.0, 3.0), 4.0),
    ];
    let trees = [[-22.0, 4.0], [-18.0, 15.0], [-8.0, 22.0], [8.0, 21.0], [19.0, 14.0], [-4.0, -22.0], [-21.0, -16.0]];
    let mut random = SmallRng::seed_from_u64(1);
    surface("Example: a scanned village", 240_000, |u, v| match random.random_range(0..10) {
        0..5 => ground(DVec2::from_angle(TAU * u) * 29.0 * v.sqrt()),
        part @ 5..9 => {
            let (place, half, height) = houses[random.random_range(0..houses.len())];
            let across = dvec2(2.0 * u - 1.0, 2.0 * v - 1.0);
            let side = if random.random() { 1.0 } else { -1.0 };
            let roof = |y: f64| height + half.y * (1.0 - y.abs());
            let (spot, up) = match part {
                5 => (dvec2(across.x, side), v * (height + 1.0) - 1.0),
                6 => (dvec2(side, across.x), v * (roof(across.x) + 1.0) - 1.0),
                _ => (across * 1.1, roof(across.y * 1.1)),
            };
            ground(place) + (spot * half).extend(up)
        }
        _ => {
            let tree = random.random_range(0..trees.len());
            let size = 2.6 + 0.5 * (tree % 3) as f64;
            let crown = direction(u, v) * dvec3(size, size, 1.25 * size) + DVec3::Z * (2.2 * size);
            let trunk = (DVec2::from_angle(TAU * u) * 0.4).extend(v * size);
            ground(trees[tree].into()) + if random.random_bool(0.06) { trunk } else { crown }
        }
    })
}

/// A ring of `count` vertices around the middle of the unit square.
pub(super) fn outline(count: usize, radius: impl Fn(f64) -> f64) -> Vec<[f64; 2]> {
    let angles = (0..count).map(|at| TAU * at as f64 / count as f64);
    angles.map(|angle| (DVec2::from_angle(angle - PI / 2.0) * radius(angle) + 0.5).into()).collect()
}

pub(super) fn blossom() -> Vec<[f64; 2]> {
    outline(160, |angle| 0.31 + 0.105 * (5.0 * angle).cos() - 0.015 * (10.0 * angle).cos())
}

/// An image's size and its objects, of which the last is too thin for any anchor.
pub(super) fn street() -> ([f64; 2], [(&'static str, [f64; 4]); 4]) {
    let objects = [
        ("bus", [78.0, 186.0, 240.0, 286.0]),
        ("person", [488.0, 208.0, 538.0, 312.0]),
        ("dog", [352.0, 300.0, 418.0, 338.0]),
        ("kite", [408.0, 62.0, 436.0, 72.0]),
    ];
    ([640.0, 400.0], objects)
}
