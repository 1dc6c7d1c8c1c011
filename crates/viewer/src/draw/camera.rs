//! A turntable camera with a parallel projection, in which equal lengths look equal.

use egui::{Pos2, Rect, Vec2, pos2};
use glam::{DMat3, DVec3};

use crate::scene::{Axis, Scene, Shape};

const RADIANS_PER_POINT: f64 = 0.007;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Camera {
    /// None looks straight at an image, with y down.
    up: Option<Axis>,
    yaw: f64,
    pitch: f64,
    target: DVec3,
    /// The width and height that fit the screen at a zoom of 1.
    span: [f64; 2],
    pub zoom: f64,
}

impl Camera {
    /// The usual view of a scene: from above if it is flat, and else from a corner.
    pub fn new(scene: &Scene) -> Self {
        let is_flat = scene.up.is_some_and(|up| scene.bounds.0[up as usize] == scene.bounds.1[up as usize]);
        let [yaw, pitch] =
            scene.angles.unwrap_or(if is_flat { [0.0, 90.0] } else { [30.0, 32.0] }).map(f64::to_radians);
        let mut camera = Self { up: scene.up, yaw, pitch, target: DVec3::ZERO, span: [1.0; 2], zoom: 1.0 };
        camera.fit(scene);
        camera
    }

    /// Rows: the screen's right, its down, and the direction to the viewer.
    fn axes(&self) -> DMat3 {
        let Some(up) = self.up else { return DMat3::IDENTITY };
        let [up, east, north] = [0, 1, 2].map(|turn| DVec3::AXES[(up as usize + turn) % 3]);
        // With y up, the front of a model faces +z.
        let (east, north) = if up == DVec3::Y { (north, -east) } else { (east, north) };
        let right = east * self.yaw.cos() + north * self.yaw.sin();
        let toward = right.cross(up) * self.pitch.cos() + up * self.pitch.sin();
        DMat3::from_cols(right, right.cross(toward), toward).transpose()
    }

    /// Frames the scene. A large scan's few stray points would make the rest tiny, and are left out.
    pub fn fit(&mut self, scene: &Scene) {
        let axes = self.axes();
        let center = scene.bounds.center();
        let mut seen: Vec<DVec3> = Vec::new();
        let mut padding: f64 = 0.0;
        for layer in &scene.layers {
            seen.extend(
                (0..layer.len()).step_by(layer.len() / 20_000 + 1).map(|at| axes * (layer.position(at) - center)),
            );
            if let Shape::Cube(edge) = layer.shape {
                padding = 1.8 * edge;
            }
        }
        if seen.is_empty() {
            seen.extend([scene.bounds.0, scene.bounds.1].map(|corner| axes * (DVec3::from(corner) - center)));
        }
        let is_large = scene.layers.iter().any(|layer| layer.len() > 20_000);
        let [x, y, z] = [0, 1, 2].map(|axis| {
            let mut values: Vec<f64> = seen.iter().map(|point| point[axis]).collect();
            values.sort_unstable_by(f64::total_cmp);
            let (outliers, last) = (if is_large { values.len() / 100 } else { 0 }, values.len() - 1);
            let (low, high) = (values[outliers], values[last - outliers]);
            let reach = (high - low) / 10.0;
            [values[0].max(low - reach), values[last].min(high + reach)]
        });
        self.target = center + axes.transpose() * DVec3::from([x, y, z].map(|[low, high]| low.midpoint(high)));
        self.span = [x, y].map(|[low, high]| (high - low + padding).max(scene.bounds.size() * 1e-9));
        self.zoom = 1.0;
    }

    pub fn projection(&self, screen: Rect) -> Projection {
        // The title and the legend need the top and the bottom.
        let space = (screen.size() - Vec2::new(48.0, 140.0)).max(screen.size() / 2.0);
        let scale = self.zoom * f64::min(f64::from(space.x) / self.span[0], f64::from(space.y) / self.span[1]);
        let center = DVec3::new(screen.center().x.into(), screen.center().y.into(), 0.0);
        Projection { axes: self.axes(), target: self.target, scale, center }
    }

    pub fn orbit(&mut self, drag: Vec2) {
        let limit = std::f64::consts::FRAC_PI_2;
        self.yaw -= f64::from(drag.x) * RADIANS_PER_POINT;
        self.pitch = (self.pitch + f64::from(drag.y) * RADIANS_PER_POINT).clamp(-limit, limit);
    }

    pub fn pan(&mut self, drag: Vec2, screen: Rect) {
        self.target = self.projection(screen).unproject(screen.center() - drag);
    }

    /// Zooms so that what is under `pointer` stays there.
    pub fn zoom_at(&mut self, factor: f64, pointer: Pos2, screen: Rect) {
        let before = self.projection(screen).unproject(pointer);
        self.zoom = (self.zoom * factor).clamp(1e-3, 1e6);
        self.target += before - self.projection(screen).unproject(pointer);
    }

    /// Moves the centre of the orbit to the depth of `point`, which changes nothing on the screen.
    pub fn pivot_at(&mut self, point: DVec3) {
        let toward = self.axes().row(2);
        self.target += toward * toward.dot(point - self.target);
    }
}

/// Takes a position to x and y on the screen, and to a depth in the same unit that grows towards the viewer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Projection {
    pub axes: DMat3,
    pub target: DVec3,
    pub scale: f64,
    pub center: DVec3,
}

impl Projection {
    #[inline]
    pub fn project(&self, point: DVec3) -> DVec3 {
        self.axes * (point - self.target) * self.scale + self.center
    }

    pub fn place(&self, [x, y]: [f64; 2]) -> Pos2 {
        let on_screen = self.project(DVec3::new(x, y, 0.0));
        pos2(on_screen.x as f32, on_screen.y as f32)
    }

    pub fn unproject(&self, pointer: Pos2) -> DVec3 {
        self.target
            + self.axes.transpose() * (DVec3::new(pointer.x.into(), pointer.y.into(), 0.0) - self.center) / self.scale
    }
}
