//! A turntable camera with a parallel projection, in which equal lengths look equal.

use egui::{Pos2, Vec2, pos2};
use glam::{DMat3, DVec3};

use super::panes::Pane;
use crate::scene::{Axis, Bounds, Layer, Scene, Shape};

const RADIANS_PER_POINT: f64 = 0.007;
/// A scan of more points than this may have strays, which lie over `STRAY_DISTANCE` times its size away from the rest.
const LARGE_SCAN: usize = 20_000;
const STRAY_DISTANCE: f64 = 5.0;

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
    /// Whether the user has chosen the angles.
    is_turned: bool,
}

impl Camera {
    /// The usual view of a scene: from above if it is flat, and else from a corner.
    pub fn new(scene: &Scene) -> Self {
        let is_flat = scene.up.is_some_and(|up| scene.bounds.0[up as usize] == scene.bounds.1[up as usize]);
        let [yaw, pitch] =
            scene.angles.unwrap_or(if is_flat { [0.0, 90.0] } else { [30.0, 32.0] }).map(f64::to_radians);
        let mut camera =
            Self { up: scene.up, yaw, pitch, target: DVec3::ZERO, span: [1.0; 2], zoom: 1.0, is_turned: false };
        camera.frame(scene, without_strays(scene));
        camera
    }

    /// The first view of the next scene, from the same side if the user chose this one.
    pub fn moved_to(mut self, scene: &Scene) -> Self {
        if !self.is_turned || self.up != scene.up {
            return Self::new(scene);
        }
        self.frame(scene, without_strays(scene));
        self
    }

    /// Frames the scene from an azimuth and an elevation in degrees.
    pub fn look_from(&mut self, angles: [f64; 2], scene: &Scene) {
        ([self.yaw, self.pitch], self.is_turned) = (angles.map(f64::to_radians), true);
        self.frame(scene, without_strays(scene));
    }

    /// The axis that points most nearly at the viewer.
    pub fn facing(&self) -> Axis {
        Axis::NAMED[self.axes().row(2).abs().max_position()].0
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

    /// Frames every point of the scene.
    pub fn fit(&mut self, scene: &Scene) {
        self.frame(scene, None);
    }

    fn frame(&mut self, scene: &Scene, region: Option<Bounds>) {
        let (axes, center) = (self.axes(), scene.bounds.center());
        let is_framed = |point: &DVec3| {
            region.is_none_or(|Bounds(low, high)| point.cmpge(low.into()).all() && point.cmple(high.into()).all())
        };
        let points = scene.layers.iter().flat_map(|layer| {
            let ends = &layer.ends()[..if layer.shape == Shape::Line { layer.len() } else { 0 }];
            (0..layer.len()).map(|at| layer.position(at)).chain(ends.iter().map(|&end| end.into()))
        });
        let seen = |point: DVec3| (axes * (point - center)).to_array();
        let boxes = points.filter(is_framed).map(seen).map(|point| Bounds(point, point));
        let corners = [scene.bounds.0, scene.bounds.1].map(|corner| seen(corner.into()));
        let around = boxes.reduce(Bounds::join).unwrap_or(Bounds::around(corners));
        let edge = |layer: &Layer| if let Shape::Cube(edge) = layer.shape { Some(edge) } else { None };
        let padding = 1.8 * scene.layers.iter().find_map(edge).unwrap_or(0.0);
        self.target = center + axes.transpose() * around.center();
        self.span = [0, 1].map(|axis| (around.1[axis] - around.0[axis] + padding).max(scene.bounds.size() * 1e-9));
        self.zoom = 1.0;
    }

    pub fn projection(&self, Pane { area, space }: Pane) -> Projection {
        let scale = self.zoom * f64::min(f64::from(space.x) / self.span[0], f64::from(space.y) / self.span[1]);
        let center = DVec3::new(area.center().x.into(), area.center().y.into(), 0.0);
        Projection { axes: self.axes(), target: self.target, scale, center }
    }

    pub fn orbit(&mut self, drag: Vec2) {
        self.is_turned = true;
        let limit = std::f64::consts::FRAC_PI_2;
        self.yaw -= f64::from(drag.x) * RADIANS_PER_POINT;
        self.pitch = (self.pitch + f64::from(drag.y) * RADIANS_PER_POINT).clamp(-limit, limit);
    }

    pub fn pan(&mut self, drag: Vec2, pane: Pane) {
        self.target = self.projection(pane).unproject(pane.area.center() - drag);
    }

    /// Zooms so that what is under `pointer` stays there.
    pub fn zoom_at(&mut self, factor: f64, pointer: Pos2, pane: Pane) {
        let before = self.projection(pane).unproject(pointer);
        self.zoom = (self.zoom * factor).clamp(1e-3, 1e6);
        self.target += before - self.projection(pane).unproject(pointer);
    }

    /// Moves the centre of the orbit to the depth of `point`, which changes nothing on the screen.
    pub fn pivot_at(&mut self, point: DVec3) {
        let toward = self.axes().row(2);
        self.target += toward * toward.dot(point - self.target);
    }
}

/// The region that the first picture of a large scan shows, because a few strays would make the rest tiny.
fn without_strays(scene: &Scene) -> Option<Bounds> {
    if scene.layers.iter().all(|layer| layer.len() <= LARGE_SCAN) {
        return None;
    }
    let core = |layer: &Layer| {
        let [x, y, z] = [0, 1, 2].map(|axis| {
            let sample = (0..layer.len()).step_by(layer.len() / 2000 + 1);
            let mut values: Vec<f64> = sample.map(|at| layer.position(at)[axis]).collect();
            values.sort_unstable_by(f64::total_cmp);
            [values[values.len() / 100], values[values.len() - 1 - values.len() / 100]]
        });
        Bounds([x[0], y[0], z[0]], [x[1], y[1], z[1]])
    };
    let core = scene.layers.iter().filter(|layer| layer.len() > 0).map(core).reduce(Bounds::join)?;
    let reach = STRAY_DISTANCE * core.size();
    Some(Bounds(core.0.map(|low| low - reach), core.1.map(|high| high + reach)))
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
