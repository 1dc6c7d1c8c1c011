//! One frame of a scene's layers, with every size worked out, so that the CPU and the GPU draw the same.

use egui::{Pos2, Rect};
use glam::DVec3;

use super::camera::{Camera, Projection};
use crate::scene::{Bounds, Layer, Scene, Shape};

/// A cube's edge stops growing here, in pixels, which bounds the work for one of them.
const LARGEST_CUBE: f64 = 400.0;

/// How points are drawn.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Look {
    /// Eye-dome lighting: a pixel darkens where its neighbours are nearer.
    pub lighting: bool,
    pub point_size: f64,
}

impl Default for Look {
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
    /// How much nearer it is drawn than it is.
    pub lift: f64,
}

impl Pass {
    /// How far from its centre one of them covers pixels.
    pub fn reach(&self) -> f64 {
        if matches!(self.layer.shape, Shape::Cube(_)) { self.radius * 3f64.sqrt() } else { self.radius }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct Shot {
    pub size: [usize; 2],
    /// To pixels of the image.
    pub projection: Projection,
    pub bounds: Bounds,
    pub passes: Vec<Pass>,
    /// How far eye-dome lighting looks, in pixels. 0 turns it off.
    pub lighting: usize,
}

/// What is under the pointer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Hit {
    pub layer: usize,
    pub at: usize,
}

impl Shot {
    /// The scene as it fills `screen`, at `density` pixels to a point.
    pub fn new(scene: &Scene, camera: &Camera, look: Look, screen: Rect, density: f32) -> Self {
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
            let room = (f64::from(screen.area()) / layer.len().max(1) as f64).sqrt() * camera.zoom.powf(0.75);
            let size = look.point_size * density;
            let (radius, lift) = match layer.shape {
                Shape::Dot(_) => (dot.unwrap_or(1.0) * size, 0.0),
                Shape::Speck => ((0.11 * room).clamp(0.8, 3.5) * size, 2.0),
                Shape::Marker => ((0.17 * room).clamp(1.5, 2.2 + 1.3 * dot.unwrap_or(2.0)) * size, 2.5),
                Shape::Line => ((0.04 * room).clamp(0.5, 1.2) * density, 0.0),
                Shape::Cube(edge) => ((edge * projection.scale).clamp(1.5, LARGEST_CUBE) * 0.49, 0.0),
            };
            Pass { layer: layer.clone(), radius: radius.max(0.75), lift: lift * radius }
        };
        Self {
            size: [size.x, size.y].map(|side| side.max(1.0) as usize),
            projection,
            bounds: scene.bounds,
            passes: scene.layers.iter().map(pass).collect(),
            lighting: if look.lighting { (density * dot.unwrap_or(1.0).clamp(1.0, 2.5)).ceil() as usize } else { 0 },
        }
    }

    /// The brightness of the faces of a cube that lie across x, y and z.
    pub fn face_shades(&self) -> DVec3 {
        let light = DVec3::new(-0.35, -0.75, 0.56);
        0.58 + 0.44 * (self.projection.axes.transpose() * light).abs()
    }

    /// The nearest dot or cube at a pixel, or else the one closest to it.
    pub fn pick(&self, pixel: Pos2) -> Option<Hit> {
        const SLACK: f64 = 5.0;
        let pixel = glam::dvec2(pixel.x.into(), pixel.y.into());
        let mut best = (f64::INFINITY, 0.0, None);
        for (layer, pass) in self.passes.iter().enumerate().filter(|(_, pass)| pass.layer.shape != Shape::Line) {
            let radius = pass.radius.midpoint(pass.reach());
            for at in 0..pass.layer.len() {
                let seen = self.projection.project(pass.layer.position(at));
                let distance_squared = seen.truncate().distance_squared(pixel);
                if distance_squared < (radius + SLACK) * (radius + SLACK) {
                    let rank = ((distance_squared.sqrt() - radius).max(0.0), -seen.z - pass.lift);
                    if rank <= (best.0, best.1) {
                        best = (rank.0, rank.1, Some(Hit { layer, at }));
                    }
                }
            }
        }
        best.2
    }
}
