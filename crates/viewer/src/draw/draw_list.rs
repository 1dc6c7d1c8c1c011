//! One frame of a scene's layers, with every size worked out, so that the CPU and the GPU draw the same.

use egui::{Pos2, Rect};
use glam::DVec3;

use super::camera::{Camera, Projection};
use crate::scene::{Bounds, Layer, Scene, Shape};

/// A cube's edge stops growing here, in pixels, which bounds the work for one of them.
const LARGEST_CUBE: f64 = 400.0;

/// How points are drawn.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct PointStyle {
    /// Eye-dome lighting: a pixel darkens where its neighbours are nearer.
    pub lighting: bool,
    pub point_size: f64,
}

impl Default for PointStyle {
    fn default() -> Self {
        Self { lighting: true, point_size: 1.0 }
    }
}

/// A layer and its sizes in pixels.
#[derive(Clone, PartialEq)]
pub(crate) struct Pass {
    pub layer: Layer,
    /// Half of a dot's or line's width, or of a cube's edge.
    pub radius: f64,
    /// How far it is moved towards the viewer, so that it shows above the points around it.
    pub depth_bias: f64,
}

impl Pass {
    /// How far from its centre a dot or cube covers pixels.
    pub fn reach(&self) -> f64 {
        if matches!(self.layer.shape, Shape::Cube(_)) { self.radius * 3f64.sqrt() } else { self.radius }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct DrawList {
    pub size: [usize; 2],
    /// From the scene to the image's pixels.
    pub projection: Projection,
    pub bounds: Bounds,
    pub passes: Vec<Pass>,
    /// The radius of eye-dome lighting, in pixels. 0 turns it off.
    pub lighting: usize,
}

/// What is under the pointer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Hit {
    pub layer: usize,
    pub at: usize,
}

impl DrawList {
    /// The scene as it fills `screen`, at `density` physical pixels for each of egui's logical ones.
    pub fn new(scene: &Scene, camera: &Camera, style: PointStyle, screen: Rect, density: f32) -> Self {
        let size = (screen.size() * density).round();
        let density = f64::from(density);
        let mut projection = camera.projection(screen);
        projection.scale *= density;
        projection.center = DVec3::new(size.x.into(), size.y.into(), 0.0) / 2.0;
        let dot = |layer: &Layer| match layer.shape {
            Shape::Dot(spacing) => Some((0.8 * spacing * projection.scale / density).clamp(0.9, 3.5)),
            _ => None,
        };
        let dot = scene.layers.iter().find_map(dot);
        let pass = |layer: &Layer| {
            let space = (f64::from(screen.area()) / layer.len().max(1) as f64).sqrt() * camera.zoom.powf(0.75);
            let size = style.point_size * density;
            let (radius, depth_bias) = match layer.shape {
                Shape::Dot(_) => (dot.unwrap_or(1.0) * size, 0.0),
                Shape::SmallDot => ((0.11 * space).clamp(0.8, 3.5) * size, 2.0),
                Shape::Marker => ((0.17 * space).clamp(1.5, 2.2 + 1.3 * dot.unwrap_or(2.0)) * size, 2.5),
                Shape::Line => ((0.04 * space).clamp(0.5, 1.2) * density, 0.0),
                Shape::Cube(edge) => ((edge * projection.scale).clamp(1.5, LARGEST_CUBE) * 0.49, 0.0),
            };
            Pass { layer: layer.clone(), radius: radius.max(0.75), depth_bias: depth_bias * radius }
        };
        Self {
            size: [size.x, size.y].map(|side| side.max(1.0) as usize),
            projection,
            bounds: scene.bounds,
            passes: scene.layers.iter().map(pass).collect(),
            lighting: if style.lighting { (density * dot.unwrap_or(1.0).clamp(1.0, 2.5)).ceil() as usize } else { 0 },
        }
    }

    /// The brightness of the faces of a cube that lie across x, y and z.
    pub fn face_shades(&self) -> DVec3 {
        let light = DVec3::new(-0.35, -0.75, 0.56);
        0.58 + 0.44 * (self.projection.axes.transpose() * light).abs()
    }

    /// The frontmost dot or cube that covers a pixel or, if none does, the one closest to it.
    pub fn pick(&self, pixel: Pos2) -> Option<Hit> {
        const TOLERANCE: f64 = 5.0;
        let pixel = glam::dvec2(pixel.x.into(), pixel.y.into());
        let mut best = (f64::INFINITY, 0.0, None);
        for (layer, pass) in self.passes.iter().enumerate().filter(|(_, pass)| pass.layer.shape != Shape::Line) {
            let radius = pass.radius.midpoint(pass.reach());
            for at in 0..pass.layer.len() {
                let seen = self.projection.project(pass.layer.position(at));
                let distance_squared = seen.truncate().distance_squared(pixel);
                if distance_squared < (radius + TOLERANCE) * (radius + TOLERANCE) {
                    let rank = ((distance_squared.sqrt() - radius).max(0.0), -seen.z - pass.depth_bias);
                    if rank <= (best.0, best.1) {
                        best = (rank.0, rank.1, Some(Hit { layer, at }));
                    }
                }
            }
        }
        best.2
    }
}
