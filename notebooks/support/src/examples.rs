//! Generated data, the same on every run.

use std::array::from_fn;
use std::f64::consts::TAU;

use polykern::ndarray::{Array2, array, aview1};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

type Point = [f64; 3];
/// The least and the greatest corner.
type Block = [Point; 2];

/// How far a ray goes before it meets a block.
fn hit(start: Point, direction: Point, [low, high]: Block) -> Option<f64> {
    let (mut enters, mut leaves) = (0.0_f64, f64::INFINITY);
    for axis in 0..3 {
        let [a, b] = [low, high].map(|corner| (corner[axis] - start[axis]) / direction[axis]);
        (enters, leaves) = (enters.max(a.min(b)), leaves.min(a.max(b)));
    }
    (enters <= leaves).then_some(enters)
}

/// A yard with buildings, in metres, as a laser scanner on a mast sees it: `[N, 3]`.
pub fn scan() -> Array2<f64> {
    const SCANNER: Point = [0.0, 0.0, 5.0];
    const YARD: [Block; 8] = [
        [[-20.1, -20.1, -1.0], [20.1, 20.1, 0.1]],
        [[-24.0, -14.1, 0.0], [-17.1, 3.1, 7.0]],
        [[-24.0, 6.1, 0.0], [-13.1, 24.0, 10.0]],
        [[-9.1, 16.1, 0.0], [11.1, 24.0, 6.0]],
        [[6.1, 5.1, 0.0], [12.1, 7.6, 2.6]],
        [[-10.1, -9.1, 0.0], [-7.6, -3.1, 2.6]],
        [[5.1, -9.1, 0.0], [9.1, -7.1, 1.5]],
        [[-6.1, 8.1, 0.0], [-5.6, 8.6, 6.0]],
    ];
    let mut random = SmallRng::seed_from_u64(0);
    let ray = |_| {
        let (around, up) = (random.random_range(0.0..TAU), random.random_range(-1.3..0.4_f64));
        let direction = [around.cos() * up.cos(), around.sin() * up.cos(), up.sin()];
        let range = YARD.iter().filter_map(|&block| hit(SCANNER, direction, block)).reduce(f64::min)?;
        let range = range * random.random_range(0.999..1.001);
        Some(from_fn(|axis| SCANNER[axis] + range * direction[axis]))
    };
    (0..200_000).filter_map(ray).collect::<Vec<Point>>().into()
}

/// [`scan`] with stray points in the air.
pub fn dusty_scan() -> Array2<f64> {
    let (mut points, mut random) = (scan(), SmallRng::seed_from_u64(1));
    for mut point in points.outer_iter_mut().take(150) {
        point.assign(&aview1(&[-12.0..18.0, -18.0..14.0, 1.5..9.0].map(|span| random.random_range(span))));
    }
    points
}

/// Points spread evenly over a chair, in metres: `[N, 3]`.
pub fn chair() -> Array2<f64> {
    let leg = |x: f64, y: f64, height| [[x, y, 0.0], [x + 0.04, y + 0.04, height]];
    let seat_and_back = [[[0.0, 0.0, 0.42], [0.46, 0.46, 0.45]], [[0.0, 0.43, 0.68], [0.46, 0.46, 0.9]]];
    let legs = [leg(0.0, 0.0, 0.42), leg(0.42, 0.0, 0.42), leg(0.0, 0.42, 0.68), leg(0.42, 0.42, 0.68)];
    let face = |[mut low, mut high]: Block, side: usize| {
        let axis = side % 3;
        (low[axis], high[axis]) = if side < 3 { (low[axis], low[axis]) } else { (high[axis], high[axis]) };
        let area: f64 = (0..3).filter(|&other| other != axis).map(|other| high[other] - low[other]).product();
        ([low, high], area)
    };
    let blocks = seat_and_back.into_iter().chain(legs);
    let faces: Vec<(Block, f64)> = blocks.flat_map(|block| (0..6).map(move |side| face(block, side))).collect();
    let mut random = SmallRng::seed_from_u64(0);
    let point = |_| {
        let ([low, high], _) = faces.choose_weighted(&mut random, |face| face.1).expect("the faces have areas");
        from_fn(|axis| random.random_range(low[axis]..=high[axis]))
    };
    (0..20_000).map(point).collect::<Vec<Point>>().into()
}

/// The mask of a fish, of zeros and ones: `[height, width]`.
pub fn fish() -> Array2<f64> {
    Array2::from_shape_fn((80, 128), |(row, column)| {
        let (x, y) = (column as f64 + 0.5, row as f64 + 0.5 - 44.0);
        let body = ((x - 54.0) / 40.0).hypot(y / 21.0) < 1.0;
        let tail = y.abs() < 0.75 * (x - 84.0) && x < 108.0 + 0.4 * y.abs();
        let fin = y < 0.0 && -y < 0.7 * (x - 20.0) && x < 60.0 - 0.3 * y;
        f64::from(body || tail || fin)
    })
}

/// The objects in a street, `[G, 4]` as x₁, y₁, x₂, y₂, and the image's width and height. The last object is small.
pub fn street() -> (Array2<f64>, [f64; 2]) {
    let boxes = array![
        [46.0, 132.0, 214.0, 228.0],
        [366.0, 128.0, 414.0, 222.0],
        [258.0, 212.0, 306.0, 240.0],
        [289.0, 49.0, 303.0, 63.0],
    ];
    (boxes, [480.0, 288.0])
}
