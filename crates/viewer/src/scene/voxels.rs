//! Voxels as cubes.

use super::{Axis, Colors, Kind, Layer, Points, Scale, Scene, Shape};
use crate::format::count;
use crate::shared::Buffer;

/// Cubes with edges of `size` around `centers`, coloured by `values`.
pub(crate) fn scene(centers: &Points, size: f64, scale: Scale, values: Buffer<f64>) -> Scene {
    let cubes = Layer::new("voxel", Shape::Cube(size), centers.positions.clone(), Colors::Each(scale.colors(&values)));
    Scene {
        kind: Kind::Voxels,
        title: format!("{} voxels", count(centers.positions.len())),
        layers: vec![cubes.with_tooltip(&scale.label, values)],
        scale: Some(scale),
        bounds: centers.bounds,
        up: Some(Axis::Z),
        ..Scene::default()
    }
}
