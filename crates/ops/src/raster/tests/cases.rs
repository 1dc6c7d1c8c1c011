//! The shapes on which the reference, the CPU and the GPU are compared.

use std::fmt::Debug;

use ndarray::ArrayD;
use rand::Rng;

use crate::Real;
use crate::base::testing::{rng, uniform};
use crate::raster::cuda::Plan;
use crate::raster::{Layout, Mode, Options, Settings};

pub const MODES: [Mode; 5] = [Mode::Mask, Mode::Boundary, Mode::HardMask, Mode::SignedDistance, Mode::Coverage];

/// The warps that a block may have.
pub const WARPS: [usize; 4] = [1, 4, 8, 16];

pub type Ring = Vec<[f64; 2]>;

pub struct Case {
    pub name: String,
    pub height: usize,
    pub width: usize,
    /// Whether edges lie on pixel borders or on each other.
    pub is_degenerate: bool,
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
    pub fn new(name: impl Into<String>, height: usize, width: usize, shapes: &[Vec<Ring>]) -> Self {
        let totals = |sizes: Vec<usize>| {
            sizes.iter().fold(vec![0], |mut totals, &size| {
                totals.push(totals[totals.len() - 1] + size as i64);
                totals
            })
        };
        let (name, rings) = (name.into(), shapes.concat());
        let ring_offsets = totals(rings.iter().map(Vec::len).collect());
        let shape_offsets = totals(shapes.iter().map(Vec::len).collect());
        Self { name, height, width, is_degenerate: false, vertices: rings.concat(), ring_offsets, shape_offsets }
    }

    /// Two shapes of rough rings of either winding, some of which cross themselves, each other and the image's border.
    fn rough(seed: u64, height: usize, width: usize, counts: &[u32]) -> Self {
        let mut rng = rng(!seed);
        let ring = |rng: &mut rand::rngs::SmallRng| {
            let (count, turn) = (counts[rng.random_range(0..counts.len())], [-1.0, 1.0, 2.0][rng.random_range(0..3)]);
            let [x, y] = [width, height].map(|side| rng.random_range(0.0..side as f64));
            let radius = rng.random_range(2.0..4.0 + 0.8 * height.max(width).min(150) as f64);
            Vec::from_iter((0..count).map(|vertex| {
                let angle = turn * std::f64::consts::TAU * (f64::from(vertex) + rng.random::<f64>()) / f64::from(count);
                let radius = radius * rng.random_range(0.6..1.0);
                [x + radius * angle.cos(), y + radius * angle.sin()]
            }))
        };
        let shapes =
            Vec::from_iter((0..2).map(|_| Vec::from_iter((0..rng.random_range(1..3)).map(|_| ring(&mut rng)))));
        Self::new(format!("seed {seed}, {height} × {width}"), height, width, &shapes)
    }

    pub fn random(seed: u64) -> Self {
        let mut rng = rng(seed);
        if seed % 401 == 400 {
            return Self::rough(seed, rng.random_range(65..200), rng.random_range(65..200), &[50, 200, 400]);
        }
        let mut side = || {
            let most = [20, 70, 140][rng.random_range(0..3)];
            rng.random_range(1..most)
        };
        Self::rough(seed, side(), side(), &[3, 4, 9, 31, 33])
    }

    /// A wavy ring that nearly fills its image.
    fn dense_ring(count: usize, height: usize, width: usize) -> Self {
        let ring = (0..count).map(|vertex| {
            let angle = std::f64::consts::TAU * vertex as f64 / count as f64 + 0.1;
            let radius = 0.4 + 0.08 * (7.0 * angle + 1.0).sin();
            [(0.504 + radius * angle.cos()) * width as f64, (0.506 + radius * angle.sin()) * height as f64]
        });
        Self::new(format!("{count} vertices"), height, width, &[vec![ring.collect()]])
    }

    /// Degenerate shapes, and sizes on both sides of every boundary of the CPU's and the GPU's code.
    pub fn table() -> Vec<Self> {
        // Vectors and runs of pixels, cells, COCO tiles, tiles, and the CPU's groups of tiles.
        let sides = [(1, 1), (3, 5), (4, 4), (5, 3), (7, 17), (8, 16), (9, 15), (16, 8), (17, 7), (31, 33), (32, 32)];
        let more = [(33, 31), (63, 65), (64, 64), (65, 63), (128, 3), (129, 9), (2, 128), (3, 512), (2, 513)];
        let images = sides.into_iter().chain(more).zip(0..);
        let images = images.map(|((height, width), seed)| Self::rough(seed, height, width, &[3, 5, 9]));
        // Groups and chunks of edges, a block's threads, and a warp's chunks.
        let mut counts = vec![16, 32, 128, 256, 512, 1024];
        for (warps, backward) in WARPS.into_iter().flat_map(|warps| [(warps, false), (warps, true)]) {
            counts
                .extend([Plan::shared_capacity::<f32>(warps, backward), Plan::shared_capacity::<f64>(warps, backward)]);
        }
        counts.extend([Plan::segment_capacity::<f32>(), Plan::segment_capacity::<f64>()]);
        counts.sort_unstable();
        counts.dedup();
        let outlines =
            counts.into_iter().flat_map(|count| [count, count + 1].map(|count| Self::dense_ring(count, 3, 18)));
        // Long outlines over several tiles, of which the second has more chunks than there are slots for them.
        let long = [Self::dense_ring(40, 9, 560), Self::dense_ring(400, 10, 70), Self::dense_ring(16_500, 1, 66)];
        Self::degenerate().into_iter().chain(images).chain(outlines).chain(long).collect()
    }

    pub fn degenerate() -> Vec<Self> {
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
        let cases = [
            Self::new("degenerate rings", 9, 11, &degenerate),
            Self::new("long edges", 67, 129, &[vec![slanted]]),
            Self::new("no pixels", 3, 0, &[vec![square(0.0, 1.0)]]),
            Self::new("no shapes", 3, 3, &[]),
        ];
        cases.map(|case| Self { is_degenerate: true, ..case }).into()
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

    /// [`upstream`](Self::upstream), but zero for the pixels whose gradient may jump with the rounding of `T`.
    pub fn stable_upstream<T: Real>(&self, options: &Options) -> ArrayD<T> {
        let (vertices, mut upstream) = (self.vertices::<f64>(), self.upstream::<T>());
        if matches!(options.mode, Mode::Coverage | Mode::HardMask) {
            return upstream;
        }
        let (settings, outlines) = Settings::<f64>::for_images(vertices.shape(), 1, 1, options).unwrap();
        // Finite differences move the vertices by 1e-7.
        let (shapes, slack) = (outlines.read(&vertices).unwrap(), self.rounding::<T>().max(1e-6));
        for (shape, mut image) in shapes.iter().zip(upstream.outer_iter_mut()) {
            let edges = Vec::from_iter(shape.edges(settings.falloff.shift).map(|edge| (edge, edge.along())));
            for (at, weight) in image.iter_mut().enumerate() {
                let pixel = [(at % self.width) as f64, (at / self.width) as f64];
                // A point of the outline is a vertex, or lies between an edge's two. A shared vertex counts once.
                let (mut nearest, mut least, mut second) = ([u32::MAX; 2], f64::INFINITY, f64::INFINITY);
                for (edge, along) in &edges {
                    let t = (pixel[0] - edge.from[0]) * along[0] + (pixel[1] - edge.from[1]) * along[1];
                    let point = [edge.ends[usize::from(t >= 1.0)], edge.ends[usize::from(t > 0.0)]];
                    let [x, y] = edge.offset_along(*along, pixel);
                    let distance = (x * x + y * y).sqrt();
                    if point != nearest {
                        second = second.min(distance.max(least));
                        (nearest, least) = if distance < least { (point, distance) } else { (nearest, least) };
                    }
                }
                // Next to a vertex, a distance's direction turns quickly.
                let is_at_vertex = options.mode == Mode::SignedDistance && nearest[0] == nearest[1] && least < 0.05;
                if second < least + slack * (1.0 + least / 100.0) || is_at_vertex {
                    *weight = T::zero();
                }
            }
        }
        upstream
    }

    /// A coordinate's rounding error.
    fn rounding<T: Real>(&self) -> f64 {
        T::epsilon().as_f64() * (self.width.max(self.height) as f64 + 100.0)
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
        let falloff = options.inv_smoothness.sqrt().min(1.0);
        let tolerance = match options.mode {
            Mode::HardMask => 0.0,
            // The errors of all edges in a pixel add up.
            Mode::Coverage => self.rounding::<T>() * (2.0 + (self.vertices.len() as f64).sqrt()),
            _ => self.rounding::<T>() / falloff,
        };
        // Each image has a scale of its own.
        let size = (self.height * self.width).max(1);
        assert_eq!(actual.len(), expected.len());
        for (actual, expected) in actual.chunks(size).zip(expected.chunks(size)) {
            assert_close(actual, expected, tolerance, &(&self.name, options));
        }
    }

    #[track_caller]
    pub fn assert_gradients<T: Real>(&self, options: &Options, actual: &[T], expected: &[f64]) {
        let tolerance = if options.mode == Mode::Coverage {
            // An edge that is nearly level has no sharp place at which it leaves a row.
            10.0 * T::epsilon().as_f64().sqrt()
        } else {
            self.rounding::<T>() * options.inv_smoothness.recip().max(20.0)
        };
        assert_close(actual, expected, tolerance, &(&self.name, options));
    }
}
