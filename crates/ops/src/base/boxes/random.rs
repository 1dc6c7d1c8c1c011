//! Random boxes for tests, rich in the pairs that are hard: nearly equal, touching, thin, flat, and far from the
//! origin.

use std::f64::consts::{FRAC_PI_2, PI};

use ndarray::Array3;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::Format;
use crate::Real;

pub const FORMATS: [Format; 4] = [Format::Xyxy, Format::Rotated, Format::Cuboid, Format::Bev];

pub fn pick<T: Copy>(rng: &mut SmallRng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

/// x, y, z, dx, dy, dz and the angle, as a row of `format`.
fn written(format: Format, [x, y, z, dx, dy, dz, angle]: [f64; 7]) -> Vec<f64> {
    match format {
        Format::Xyxy => vec![x - dx / 2.0, y - dy / 2.0, x + dx / 2.0, y + dy / 2.0],
        Format::Rotated => vec![x, y, dx, dy, angle],
        _ => vec![x, y, z, dx, dy, dz, angle],
    }
}

fn relative(rng: &mut SmallRng, [x, y, z, dx, dy, dz, angle]: [f64; 7]) -> [f64; 7] {
    let (noise, (sin, cos)) = (pick(rng, &[0.0, 1e-15, 1e-7, 1e-4, 0.02, 0.3]), angle.sin_cos());
    let step = dx * pick(rng, &[0.25, 0.5, 1.0]);
    let [x, y, z, dx, dy, dz, angle] = match rng.random_range(0..8) {
        0 => [x, y, z, dy, dx, dz, angle + FRAC_PI_2],
        1 => [x, y, z, dx, dy, dz, angle + PI * pick(rng, &[-1.0, 2.0, 1001.0])],
        2 => [x + cos * step, y + sin * step, z, dx, dy, dz, angle],
        3 => [x, y, z, dx * pick(rng, &[0.0, 0.5, 1e-3]), dy, dz, angle],
        _ => [x, y, z, dx, dy, dz, angle],
    };
    let mut jitter = || noise * rng.random_range(-1.0..1.0);
    let [x, y, z] = [x + dy * jitter(), y + dy * jitter(), z + dz * jitter()];
    [x, y, z, dx * (1.0 + jitter()), dy * (1.0 + jitter()), dz * (1.0 + jitter()), angle + jitter()]
}

/// `[images, count, K]`. Many boxes are relatives of an earlier one of their image.
pub fn boxes<T: Real>(rng: &mut SmallRng, format: Format, images: usize, count: usize) -> Array3<T> {
    let (origin, unit) = (pick(rng, &[0.0, 0.0, 5000.0]), pick(rng, &[0.3, 1.0, 64.0]));
    let (side, related) = (unit * (count as f64).sqrt() * pick(rng, &[0.2, 1.0, 4.0]), pick(rng, &[0.2, 0.8]));
    let mut values = Vec::new();
    for _ in 0..images {
        let mut image = Vec::<[f64; 7]>::new();
        for _ in 0..count {
            let parent = image.choose(rng).copied().filter(|_| rng.random_bool(related));
            image.push(parent.map(|parent| relative(rng, parent)).unwrap_or_else(|| {
                let [x, y] = [(); 2].map(|()| origin + (rng.random_range(0.0..side / unit) * 8.0).round() / 8.0 * unit);
                let [dx, dy, dz] = [(); 3].map(|()| unit * f64::from(rng.random_range(1..6)));
                let angles = [0.0, FRAC_PI_2, rng.random_range(-PI..PI), rng.random_range(-PI..PI)];
                [x, y, unit * rng.random::<f64>(), dx, dy * pick(rng, &[1.0, 1.0, 0.1, 1e-4]), dz, pick(rng, &angles)]
            }));
        }
        values.extend(image.into_iter().flat_map(|cuboid| written(format, cuboid)).map(T::of));
    }
    Array3::from_shape_vec((images, count, format.columns()), values).unwrap()
}
