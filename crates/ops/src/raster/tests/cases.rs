//! The shapes on which the reference, the CPU and the GPU are compared.

use std::fmt::Debug;

use ndarray::ArrayD;
use rand::Rng;

use crate::Real;
use crate::raster::{Layout, Mode, Options};
use crate::testing::{rng, uniform};

pub const MODES: [Mode; 5] = [Mode::Mask, Mode::Boundary, Mode::HardMask, Mode::SignedDistance, Mode::Coverage];

type Ring = Vec<[f64; 2]>;

pub struct Case {
    pub name: String,
    pub height: usize,
    pub width: usize,
    vertices: Ring,
    ring_offsets: Vec<i64>,
    shape_offsets: Vec<i64>,
}

/// Each value is within `tolerance` of its expected one, relative to the largest of those or to 1.
#[track_caller]
pub fn assert_close<T: Real, U: Real>(actual: &[T], expected: &[U], tolerance: f64, what: &impl Debug) {
    assert_eq!(actual.len(), expected.len(), "{what:?}");
    let scale = expected.iter().map(|value| value.as_f64().abs()).filter(|value| value.is_finite()).fold(1.0, f64::max);
    for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let (actual, expected) = (actual.as_f64(), expected.as_f64());
        assert!(
            actual == expected || (actual - expected).abs() <= tolerance * scale,
            "{what:?}: {actual} at {at}, not {expected}"
        );
    }
}

impl Case {
    fn new(name: impl Into<String>, height: usize, width: usize, shapes: &[Vec<Ring>]) -> Self {
        let totals =
            |sizes: Vec<usize>| Vec::from_iter((0..=sizes.len()).map(|end| sizes[..end].iter().sum::<usize>() as i64));
        let (name, rings) = (name.into(), shapes.concat());
        let ring_offsets = totals(rings.iter().map(Vec::len).collect());
        let shape_offsets = totals(shapes.iter().map(Vec::len).collect());
        Self { name, height, width, vertices: rings.concat(), ring_offsets, shape_offsets }
    }

    /// Rough rings of either winding, some of which cross themselves, each other and the image's border.
    pub fn random(seed: u64) -> Self {
        let mut rng = rng(seed);
        let sides = [1, 7, 16, 33, 63, 64, 65, 70, 130];
        let (height, width) = (sides[rng.random_range(0..8)], sides[rng.random_range(2..9)]);
        let ring = |rng: &mut rand::rngs::SmallRng| {
            let (count, turn) = ([3, 4, 9, 31, 33][rng.random_range(0..5)], [-1.0, 1.0, 2.0][rng.random_range(0..3)]);
            let [x, y] = [width, height].map(|side| rng.random_range(0.0..side as f64));
            let radius = rng.random_range(2.0..50.0);
            Vec::from_iter((0..count).map(|vertex| {
                let angle = turn * std::f64::consts::TAU * (f64::from(vertex) + rng.random::<f64>()) / f64::from(count);
                let radius = radius * rng.random_range(0.6..1.0);
                [x + radius * angle.cos(), y + radius * angle.sin()]
            }))
        };
        let shapes =
            Vec::from_iter((0..2).map(|_| Vec::from_iter((0..rng.random_range(1..3)).map(|_| ring(&mut rng)))));
        Self::new(format!("seed {seed}"), height, width, &shapes)
    }

    /// A wavy ring on an image that is 70 · `stretch` pixels wide.
    pub fn dense_ring(count: u32, stretch: f64) -> Self {
        let ring = (0..count).map(|vertex| {
            let angle = std::f64::consts::TAU * f64::from(vertex) / f64::from(count) + 0.1;
            let radius = 1.0 + 0.2 * (7.0 * angle + 1.0).sin();
            [(35.3 + 30.0 * radius * angle.cos()) * stretch, 9.1 + 7.0 * radius * angle.sin()]
        });
        Self::new(format!("{count} vertices"), 18, (70.0 * stretch) as usize, &[vec![ring.collect()]])
    }

    pub fn awkward() -> Vec<Self> {
        let square = |low: f64, high: f64| vec![[low, low], [high, low], [high, high], [low, high]];
        let degenerate = [
            vec![],
            vec![vec![], vec![[3.5, 4.5]], vec![], vec![[6.0, 1.0], [9.5, 7.5]], vec![]],
            vec![vec![[1.5, 1.5], [1.5, 1.5], [5.5, 1.5], [9.5, 1.5], [9.5, 8.5], [9.5, 8.5], [1.5, 1.5]]],
            vec![vec![[0.0, 0.0], [1e-25, 0.0], [0.0, 1e-25]]],
            vec![square(-40.0, 50.0)],
            vec![square(1e6, 1.1e6)],
            vec![square(0.0, 9.0), square(2.0, 6.0), vec![[9.0, 0.0], [11.0, 0.0], [11.0, 9.0], [9.0, 9.0]]],
        ];
        let slanted = vec![[-3.2, -2.5], [131.0, 66.0], [64.0, 64.0], [0.5, 63.5]];
        vec![
            Self::new("degenerate rings", 9, 11, &degenerate),
            Self::new("long edges", 67, 129, &[vec![slanted]]),
            Self::new("no pixels", 3, 0, &[vec![square(0.0, 1.0)]]),
            Self::new("no shapes", 3, 3, &[]),
            Self::dense_ring(40, 8.0),
        ]
    }

    /// Both types get the same values.
    pub fn vertices<T: Real>(&self) -> ArrayD<T> {
        ArrayD::from_shape_fn(vec![self.vertices.len(), 2], |at| T::of(f64::from(self.vertices[at[0]][at[1]] as f32)))
    }

    pub fn layout(&self) -> Layout<'_> {
        Layout::Shapes { ring_offsets: (&self.ring_offsets).into(), shape_offsets: (&self.shape_offsets).into() }
    }

    pub fn upstream<T: Real>(&self) -> ArrayD<T> {
        uniform(&mut rng(7), &[self.shape_offsets.len() - 1, self.height, self.width], -1.0, 1.0)
    }

    /// Every mode, and falloffs from far thinner than a pixel to wider than the image.
    pub fn options(&self) -> impl Iterator<Item = Options<'_>> {
        let options = Options::default().layout(self.layout());
        let more = [
            options.inv_smoothness(0.001),
            options.inv_smoothness(100.0),
            options.mode(Mode::Boundary).inv_smoothness(30.0),
        ];
        MODES.map(|mode| options.mode(mode)).into_iter().chain(more.map(|options| options.pixel_center(0.0)))
    }

    #[track_caller]
    pub fn assert_images<T: Real>(&self, options: &Options, actual: &[T], expected: &[T]) {
        // A coordinate's rounding error, over the width of the falloff.
        let rounding = T::epsilon().as_f64() * (self.width.max(self.height) as f64 + 100.0);
        let tolerance =
            if options.mode == Mode::HardMask { 0.0 } else { rounding / options.inv_smoothness.sqrt().min(1.0) };
        // Each image has a scale of its own.
        let size = (self.height * self.width).max(1);
        assert_eq!(actual.len(), expected.len());
        for (actual, expected) in actual.chunks(size).zip(expected.chunks(size)) {
            assert_close(actual, expected, tolerance, &(&self.name, options));
        }
    }

    #[track_caller]
    pub fn assert_gradients<T: Real>(&self, options: &Options, actual: &[T], expected: &[f64]) {
        // Near a vertex two edges tie, up to the square root of the rounding error.
        let tolerance = 10.0 * T::epsilon().as_f64().sqrt();
        assert_close(actual, expected, tolerance, &(&self.name, options));
    }
}
