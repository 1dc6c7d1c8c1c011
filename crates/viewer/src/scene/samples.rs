//! A cloud and the samples taken from it.

use super::color::{GREY, RED};
use super::{Axis, Colormap, Colors, Kind, Layer, Points, Scale, Scene, Shape};
use crate::format::count;
use crate::shared::Buffer;

/// How the cloud behind the samples is coloured.
#[derive(Clone, PartialEq)]
pub(crate) struct CloudColors {
    pub colors: Colors,
    /// The values that the colours stand for.
    pub values: Option<(Scale, Buffer<f64>)>,
}

impl CloudColors {
    pub const PLAIN: Self = Self { colors: Colors::Solid(GREY), values: None };

    pub fn of(scale: Scale, values: Vec<f64>) -> Self {
        Self { colors: Colors::Each(scale.colors(&values)), values: Some((scale, values.into())) }
    }
}

/// The samples are coloured by their order, unless the cloud has a colour scale of its own.
pub(crate) fn scene(cloud: &Points, cloud_colors: &CloudColors, samples: &[usize]) -> Scene {
    let order: Buffer<f64> = (1..=samples.len()).map(|rank| rank as f64).collect();
    let mut points =
        Layer::new("point", Shape::Dot(cloud.spacing), cloud.positions.clone(), cloud_colors.colors.clone());
    let (scale, colors, legend) = match &cloud_colors.values {
        Some((scale, values)) => {
            points = points.with_tooltip(&scale.label, values.clone());
            (scale.clone(), Colors::Solid(RED), vec![(RED, "sample".into())])
        }
        None => {
            let scale = Scale::spanning("order of sampling", Colormap::Plasma, &order);
            (scale.clone(), Colors::Each(scale.colors(&order)), vec![])
        }
    };
    let positions = samples.iter().map(|&row| cloud.positions[row]).collect();
    let markers =
        Layer { rows: Some(samples.to_vec().into()), ..Layer::new("point", Shape::Marker, positions, colors) };
    Scene {
        kind: Kind::Samples,
        title: format!("{} samples of {} points", count(samples.len()), count(cloud.positions.len())),
        scale: Some(scale).filter(|_| !samples.is_empty() || cloud_colors.values.is_some()),
        legend,
        bounds: cloud.bounds,
        up: Some(Axis::Z),
        layers: vec![points, markers.with_tooltip("sample number", order)],
        ..Scene::default()
    }
}
