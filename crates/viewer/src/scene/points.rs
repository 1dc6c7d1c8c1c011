//! Clouds, coloured by values, classes or their own colours.

use std::collections::BTreeSet;

use super::color::{self, GREY};
use super::{Axis, Bounds, Color, Colormap, Colors, Kind, Layer, Points, Scale, Scene, Shape};
use crate::format::{count, number};
use crate::shared::Buffer;

/// Whole numbers are classes if there are no more than this many different ones. No legend lists more.
const MAX_CLASSES: usize = 32;

/// What colours a cloud.
pub(crate) enum Paint<'a> {
    Solid(Color),
    Each(Buffer<Color>),
    /// A name, and a number for each point. NaN is grey.
    Values(&'a str, Buffer<f64>),
    /// A name, and a word for each point.
    Labels(&'a str, &'a [String]),
}

pub(crate) struct Painted<'a> {
    /// The caption of its pane, and its name in a tooltip. It may be empty.
    pub name: &'a str,
    pub points: &'a Points,
    pub paint: Paint<'a>,
}

/// The different values in rising order, if they are a few whole numbers.
fn classes(values: impl Iterator<Item = f64>) -> Option<Vec<f64>> {
    let mut found: Vec<f64> = Vec::new();
    for value in values.filter(|value| !value.is_nan()) {
        if let Err(at) = found.binary_search_by(|known| known.total_cmp(&(value + 0.0))) {
            if value.fract() != 0.0 || found.len() == MAX_CLASSES {
                return None;
            }
            found.insert(at, value + 0.0);
        }
    }
    Some(found)
}

/// The colours' meaning, which all clouds of a scene share.
#[derive(Default)]
struct Key<'a> {
    scale: Option<Scale>,
    classes: Vec<f64>,
    labels: Vec<&'a str>,
    legend: Vec<(Color, String)>,
}

impl<'a> Key<'a> {
    fn new(clouds: &'a [Painted]) -> Self {
        let (mut numbers, mut words) = (Vec::new(), BTreeSet::new());
        for cloud in clouds {
            match &cloud.paint {
                Paint::Values(name, values) => numbers.push((*name, values)),
                Paint::Labels(name, labels) => words.extend(labels.iter().map(|label| (label.as_str(), *name))),
                Paint::Solid(_) | Paint::Each(_) => {}
            }
        }
        let mut key = Self { labels: words.iter().map(|&(label, _)| label).collect(), ..Self::default() };
        let mut names: Vec<String> = words.iter().map(|(label, name)| format!("{name} {label}")).collect();
        if let Some(&(name, _)) = numbers.first() {
            let all = || numbers.iter().flat_map(|(_, values)| values.iter().copied());
            match classes(all()) {
                Some(classes) => key.classes = classes,
                None => key.scale = Some(Scale::over(name, Colormap::Viridis, all())),
            }
            names.extend(key.classes.iter().map(|&class| format!("{name} {}", number(class))));
        }
        key.legend =
            names.into_iter().take(MAX_CLASSES).enumerate().map(|(at, name)| (color::class(at), name)).collect();
        key
    }

    fn colors(&self, paint: &Paint) -> Colors {
        let palette: Vec<Color> = (0..self.labels.len() + self.classes.len()).map(color::class).collect();
        Colors::Each(match (paint, &self.scale) {
            (Paint::Solid(color), _) => return Colors::Solid(*color),
            (Paint::Each(colors), _) => colors.clone(),
            (Paint::Values(_, values), Some(scale)) => scale.colors(values),
            (Paint::Values(_, values), None) => {
                let class = |value: &f64| self.classes.iter().position(|class| class == value);
                values.iter().map(|value| class(value).map_or(GREY, |at| palette[self.labels.len() + at])).collect()
            }
            (Paint::Labels(_, labels), _) => labels
                .iter()
                .map(|label| palette[self.labels.partition_point(|&known| known < label.as_str())])
                .collect(),
        })
    }
}

/// One layer for each cloud: all in one picture, or each in a pane of its own.
pub(crate) fn scene(clouds: &[Painted], side_by_side: bool) -> Scene {
    let key = Key::new(clouds);
    let layer = |(at, cloud): (usize, &Painted)| {
        let name = if cloud.name.is_empty() { "point".into() } else { format!("{}, point", cloud.name) };
        let Points { positions, spacing, .. } = cloud.points;
        let layer = Layer::new(&name, Shape::Dot(*spacing), positions.clone(), key.colors(&cloud.paint));
        let layer = Layer { pane: if side_by_side { at } else { 0 }, ..layer };
        match &cloud.paint {
            Paint::Values(name, values) => layer.with_tooltip(name, values.clone()),
            _ => layer,
        }
    };
    let points = count(clouds.iter().map(|cloud| cloud.points.positions.len()).sum());
    let filled = clouds.iter().filter(|cloud| !cloud.points.positions.is_empty());
    Scene {
        title: match clouds.len() {
            1 => format!("{points} points"),
            many => format!("{many} clouds, {points} points"),
        },
        bounds: filled.map(|cloud| cloud.points.bounds).reduce(Bounds::join).unwrap_or_default(),
        up: Some(Axis::Z),
        layers: clouds.iter().enumerate().map(layer).collect(),
        panes: clouds.iter().filter(|_| side_by_side).map(|cloud| cloud.name.into()).collect(),
        kind: Kind::Points { classes: key.legend.len() },
        scale: key.scale,
        legend: key.legend,
        ..Scene::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn painted(values: [&[f64]; 2]) -> Scene {
        let points = Points::from(vec![[0.0; 3], [1.0; 3]]);
        let cloud =
            |values: &[f64]| Painted { name: "", points: &points, paint: Paint::Values("v", values.to_vec().into()) };
        scene(&values.map(cloud), true)
    }

    fn colors(scene: &Scene, layer: usize) -> Vec<Color> {
        let Colors::Each(colors) = &scene.layers[layer].colors else { panic!("the layer has one colour") };
        colors.to_vec()
    }

    #[test]
    fn clouds_share_their_classes_and_their_scale() {
        let classes = painted([&[40.0, -0.0], &[0.0, f64::NAN]]);
        assert_eq!(classes.legend, [(color::class(0), "v 0".into()), (color::class(1), "v 40".into())]);
        assert_eq!(colors(&classes, 0), [color::class(1), color::class(0)]);
        assert_eq!(colors(&classes, 1), [color::class(0), GREY]);

        let scaled = painted([&[0.5, 1.0], &[1.0, 3.0]]);
        assert_eq!(scaled.scale.as_ref().map(|scale| scale.range), Some([0.5, 3.0]));
        assert!(scaled.legend.is_empty() && colors(&scaled, 0)[1] == colors(&scaled, 1)[0]);
    }
}
