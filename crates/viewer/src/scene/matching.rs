//! Two clouds and the pairs between them.

use glam::DVec3;

use super::color::{BLUE, GREY};
use super::{Axis, Bounds, Colormap, Colors, Layer, Points, Scale, Scene, Shape};
use crate::format::{count, number};
use crate::shared::Buffer;

/// The pairs of a matching, the longest first.
pub(crate) struct Pairs {
    pub lengths: Buffer<f64>,
    pub scale: Scale,
    /// One cloud, the other, and the lines.
    layers: [Layer; 3],
    bounds: Bounds,
}

impl Pairs {
    /// `partners` has a point of `y`, or none, for each point of `x`. `row` takes a side (0 or 1) and a point to
    /// the index that the user knows it by.
    pub fn new([x, y]: [&Points; 2], partners: &[Option<usize>], row: impl Fn(usize, usize) -> usize) -> Self {
        let length = |from: usize, to: usize| DVec3::distance(x.positions[from].into(), y.positions[to].into());
        let pair = |(from, to): (usize, &Option<usize>)| to.map(|to| (from, to, length(from, to)));
        let mut pairs: Vec<(usize, usize, f64)> = partners.iter().enumerate().filter_map(pair).collect();
        pairs.sort_by(|a, b| b.2.total_cmp(&a.2));
        let lengths: Buffer<f64> = pairs.iter().map(|pair| pair.2).collect();
        let scale = Scale::spanning("length of a pair", Colormap::Plasma, &lengths);
        let starts = pairs.iter().map(|pair| x.positions[pair.0]).collect();
        let lines = Layer {
            ends: Some(pairs.iter().map(|pair| y.positions[pair.1]).collect()),
            rows: Some(pairs.iter().map(|pair| row(0, pair.0)).collect()),
            ..Layer::new("first cloud, point", Shape::Line, starts, Colors::Each(scale.colors(&lengths)))
        };
        let lines = lines
            .with_fact("partner", pairs.iter().map(|pair| row(1, pair.1) as f64).collect())
            .with_fact("length", lengths.clone());

        let cloud = |name, cloud: &Points, color, side: usize| {
            let mut partners = vec![f64::NAN; cloud.positions.len()];
            let mut lengths = partners.clone();
            for pair in &pairs {
                let [own, other] = [side, 1 - side].map(|side| [pair.0, pair.1][side]);
                (partners[own], lengths[own]) = (row(1 - side, other) as f64, pair.2);
            }
            let rows = Some((0..partners.len()).map(|at| row(side, at)).collect());
            let layer = Layer { rows, ..Layer::new(name, Shape::Speck, cloud.positions.clone(), Colors::Solid(color)) };
            layer.with_fact("partner", partners.into()).with_fact("length", lengths.into())
        };
        let first = cloud("first cloud, point", x, GREY, 0);
        let second = cloud("second cloud, point", y, BLUE, 1);
        Self { lengths, scale, layers: [first, second, lines], bounds: x.bounds.join(y.bounds) }
    }

    /// The `shown` longest pairs. With a `morph` above 0, points travel that share of their line instead.
    pub fn scene(&self, shown: usize, morph: f64) -> Scene {
        let total = self.lengths.len();
        let [first, second, lines] = self.layers.clone();
        let lines = Layer { limit: shown, ..lines };
        let mut key = vec![(GREY, "first cloud".into()), (BLUE, "second cloud".into())];
        let layers = if morph > 0.0 {
            key.clear();
            vec![Layer { shape: Shape::Marker, progress: morph, ..lines }]
        } else {
            vec![first, second, lines]
        };
        let mean = self.lengths.iter().sum::<f64>() / total.max(1) as f64;
        Scene {
            title: if shown < total {
                format!("The {} longest of {} pairs", count(shown), count(total))
            } else {
                format!("{} pairs", count(total))
            },
            subtitle: format!("mean length {}, longest {}", number(mean), number(self.scale.range[1])),
            key,
            scale: Some(self.scale.clone()),
            bounds: self.bounds,
            up: Some(Axis::Z),
            layers,
            ..Scene::default()
        }
    }
}
