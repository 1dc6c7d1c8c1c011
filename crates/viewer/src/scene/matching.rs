//! Two clouds and the pairs between them.

use glam::DVec3;

use super::color::{BLUE, GREY, RED};
use super::{Axis, Bounds, Color, Colormap, Colors, Kind, Layer, Points, Scale, Scene, Shape};
use crate::format::{count, number};
use crate::shared::Buffer;

const CLOUDS: [(Color, &str); 2] = [(GREY, "first cloud"), (BLUE, "second cloud")];

fn cloud_layer(side: usize, cloud: &Points) -> Layer {
    let (color, name) = CLOUDS[side];
    Layer::new(&format!("{name}, point"), Shape::SmallDot, cloud.positions.clone(), Colors::Solid(color))
}

/// One or two clouds that are not matched yet.
pub(crate) fn unmatched(clouds: &[&Points]) -> Scene {
    let sizes: Vec<String> = clouds.iter().map(|cloud| count(cloud.positions.len())).collect();
    Scene {
        title: format!("{} points", sizes.join(" and ")),
        legend: CLOUDS[..clouds.len()].iter().map(|&(color, name)| (color, name.into())).collect(),
        layers: clouds.iter().enumerate().map(|(side, cloud)| cloud_layer(side, cloud)).collect(),
        ..Scene::default()
    }
}

/// The pairs of a matching, the longest first.
pub(crate) struct Pairs {
    pub lengths: Buffer<f64>,
    pub scale: Scale,
    /// One cloud, the other, and the lines.
    layers: [Layer; 3],
    bounds: Bounds,
}

impl Pairs {
    /// `partners` has a point of `y`, or none, for each point of `x`.
    pub fn new(clouds: [&Points; 2], partners: &[Option<usize>]) -> Self {
        Self::between(clouds, partners.iter().enumerate().filter_map(|(from, to)| Some((from, (*to)?))))
    }

    /// A point may be in several of the pairs. Its tooltip then tells of the longest.
    pub fn between([x, y]: [&Points; 2], pairs: impl Iterator<Item = (usize, usize)>) -> Self {
        let length = |from: usize, to: usize| DVec3::distance(x.positions[from].into(), y.positions[to].into());
        let mut pairs: Vec<(usize, usize, f64)> = pairs.map(|(from, to)| (from, to, length(from, to))).collect();
        pairs.sort_by(|a, b| b.2.total_cmp(&a.2));
        let lengths: Buffer<f64> = pairs.iter().map(|pair| pair.2).collect();
        let scale = Scale::spanning("length of a pair", Colormap::Plasma, &lengths);
        let starts = pairs.iter().map(|pair| x.positions[pair.0]).collect();
        let lines = Layer {
            ends: Some(pairs.iter().map(|pair| y.positions[pair.1]).collect()),
            rows: Some(pairs.iter().map(|pair| pair.0).collect()),
            ..Layer::new("first cloud, point", Shape::Line, starts, Colors::Each(scale.colors(&lengths)))
        };
        let lines = lines
            .with_tooltip("partner", pairs.iter().map(|pair| pair.1 as f64).collect())
            .with_tooltip("length", lengths.clone());

        let cloud = |layer: Layer, side: usize| {
            let mut partners = vec![f64::NAN; layer.len()];
            let mut lengths = partners.clone();
            for pair in pairs.iter().rev() {
                let [own, other] = [side, 1 - side].map(|side| [pair.0, pair.1][side]);
                (partners[own], lengths[own]) = (other as f64, pair.2);
            }
            layer.with_tooltip("partner", partners.into()).with_tooltip("length", lengths.into())
        };
        let (first, second) = (cloud(cloud_layer(0, x), 0), cloud(cloud_layer(1, y), 1));
        Self { lengths, scale, layers: [first, second, lines], bounds: x.bounds.join(y.bounds) }
    }

    /// Colours the points that have no partner.
    pub fn with_leftovers_marked(mut self) -> Self {
        for (layer, (color, _)) in self.layers.iter_mut().zip(CLOUDS) {
            let (_, partners) = &layer.tooltip_values[0];
            if partners.iter().any(|partner| partner.is_nan()) {
                let colors = partners.iter().map(|partner| if partner.is_nan() { RED } else { color }).collect();
                layer.colors = Colors::Each(colors);
            }
        }
        self
    }

    /// The `shown` longest pairs, of which at most `max_lines` are drawn. With a `morph` above 0, every one of their
    /// points travels that share of its line instead.
    pub fn scene(&self, shown: usize, max_lines: usize, morph: f64) -> Scene {
        let total = self.lengths.len();
        let shown = shown.min(total);
        let [first, second, lines] = self.layers.clone();
        let lines = Layer { limit: shown, ..lines };
        let (layers, legend, drawn) = if morph > 0.0 {
            (vec![Layer { shape: Shape::Marker, progress: morph, ..lines }], Vec::new(), shown)
        } else {
            let has_leftovers = [&first, &second].iter().any(|cloud| matches!(cloud.colors, Colors::Each(_)));
            let keys = CLOUDS.into_iter().chain(has_leftovers.then_some((RED, "no partner")));
            let legend = keys.map(|(color, name)| (color, name.into())).collect();
            (vec![first, second, lines.thinned(max_lines)], legend, shown.min(max_lines))
        };
        let longest = if shown < total { format!("The {} longest of ", count(shown)) } else { String::new() };
        let part = if drawn < shown { format!(" ({} drawn)", count(drawn)) } else { String::new() };
        let mean = self.lengths.iter().sum::<f64>() / total.max(1) as f64;
        Scene {
            kind: Kind::Matching,
            title: format!("{longest}{} pairs{part}", count(total)),
            subtitle: format!("mean length {}, longest {}", number(mean), number(self.scale.range[1])),
            legend,
            scale: Some(self.scale.clone()),
            bounds: self.bounds,
            up: Some(Axis::Z),
            layers,
            ..Scene::default()
        }
    }
}
