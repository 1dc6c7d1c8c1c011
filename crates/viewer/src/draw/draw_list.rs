//! One frame of a scene's layers, with every size worked out, so that the CPU and the GPU draw the same.

use std::ops::Range;

use egui::{Pos2, Rect};
use glam::DVec3;

use super::camera::{Camera, Projection};
use super::panes::Panes;
use crate::scene::{Bounds, Layer, Scene, Shape, Slice};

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
    /// From the scene to the image's pixels.
    pub projection: Projection,
    /// The columns and the rows of its pane.
    pub clip: [Range<usize>; 2],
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

    /// The brightness of the faces of a cube that lie across x, y and z.
    pub fn face_shades(&self) -> DVec3 {
        let light = DVec3::new(-0.35, -0.75, 0.56);
        0.58 + 0.44 * (self.projection.axes.transpose() * light).abs()
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct DrawList {
    pub size: [usize; 2],
    pub bounds: Bounds,
    pub slice: Option<Slice>,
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
        let size = (screen.size() * density).round().max(egui::Vec2::splat(1.0));
        let pixel = |place: Pos2| ((place - screen.min) * density).round().min(size);
        let (density, panes) = (f64::from(density), Panes::new(scene, screen));
        let scale = camera.projection(panes.get(0)).scale;
        let dot_radius = |layer: &Layer| match layer.shape {
            Shape::Dot(spacing) => Some((0.8 * spacing * scale).clamp(0.9, 3.5)),
            _ => None,
        };
        let dot = scene.layers.iter().find_map(dot_radius);
        let pass = |layer: &Layer| {
            let pane = panes.get(layer.pane);
            let (first, last) = (pixel(pane.area.min), pixel(pane.area.max));
            let center = DVec3::new((first.x + last.x).into(), (first.y + last.y).into(), 0.0) / 2.0;
            let projection = Projection { scale: scale * density, center, ..camera.projection(pane) };
            let clip = [0, 1].map(|axis| first[axis] as usize..last[axis] as usize);
            let space = (f64::from(pane.area.area()) / layer.len().max(1) as f64).sqrt() * camera.zoom.powf(0.75);
            let size = style.point_size * density;
            let (radius, depth_bias) = match layer.shape {
                Shape::Dot(_) => (dot_radius(layer).unwrap_or(1.0) * size, 0.0),
                Shape::SmallDot => ((0.11 * space).clamp(0.8, 3.5) * size, 2.0),
                Shape::Marker => ((0.17 * space).clamp(1.5, 2.2 + 1.3 * dot.unwrap_or(2.0)) * size, 2.5),
                Shape::Line => ((0.04 * space).clamp(0.5, 1.2) * density, 0.0),
                Shape::Cube(edge) => ((edge * projection.scale).clamp(1.5, LARGEST_CUBE) * 0.49, 0.0),
            };
            Pass { layer: layer.clone(), projection, clip, radius: radius.max(0.75), depth_bias: depth_bias * radius }
        };
        Self {
            size: [size.x, size.y].map(|side| side as usize),
            bounds: scene.bounds,
            slice: scene.slice,
            passes: scene.layers.iter().map(pass).collect(),
            lighting: if style.lighting { (density * dot.unwrap_or(1.0).clamp(1.0, 2.5)).ceil() as usize } else { 0 },
        }
    }

    /// Whether the slice, if there is one, shows a dot, line or cube.
    #[inline]
    pub fn shows(&self, layer: &Layer, at: usize) -> bool {
        self.slice.is_none_or(|slice| slice.holds(layer, at))
    }

    /// The frontmost dot or cube that covers a pixel or, if none does, the one closest to it.
    pub fn pick(&self, pixel: Pos2) -> Option<Hit> {
        const TOLERANCE: f64 = 5.0;
        let pixel = glam::dvec2(pixel.x.into(), pixel.y.into());
        let mut best = (f64::INFINITY, 0.0, None);
        for (layer, pass) in self.passes.iter().enumerate().filter(|(_, pass)| pass.layer.shape != Shape::Line) {
            if !(0..2).all(|axis| pass.clip[axis].contains(&(pixel[axis] as usize))) {
                continue;
            }
            let radius = pass.radius.midpoint(pass.reach());
            for at in 0..pass.layer.len() {
                let seen = pass.projection.project(pass.layer.position(at));
                let distance_squared = seen.truncate().distance_squared(pixel);
                if distance_squared < (radius + TOLERANCE) * (radius + TOLERANCE) && self.shows(&pass.layer, at) {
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
