//! The buttons above the picture: Fit, the three straight views, and the slice.

use egui::{Button, Key, Slider, Ui};

use super::widgets::{choice, shortcut};
use crate::draw::camera::Camera;
use crate::format::number;
use crate::scene::{Axis, Scene, Slice};

/// Each with its azimuth and elevation in degrees.
const VIEWS: [(&str, [f64; 2]); 3] = [("Top", [0.0, 90.0]), ("Front", [0.0, 0.0]), ("Side", [90.0, 0.0])];

/// A slice in shares of the scene's extent, so that it stays in the scene when another cloud is shown.
#[derive(Clone, Copy)]
pub(super) struct Slab {
    axis: Axis,
    middle: f64,
    thickness: f64,
}

/// Where the scene starts along an axis, and how far it reaches from there.
fn extent(scene: &Scene, axis: Axis) -> (f64, f64) {
    let [low, high] = [scene.bounds.0, scene.bounds.1].map(|corner| corner[axis as usize]);
    if high > low { (low, high - low) } else { (low - 0.5, 1.0) }
}

impl Slab {
    /// Through the median point, since the middle of a scan's bounds is often empty.
    fn across(axis: Axis, scene: &Scene) -> Self {
        let (low, length) = extent(scene, axis);
        let sample = scene.layers.iter().take(1).flat_map(|layer| {
            (0..layer.len()).step_by(layer.len() / 1000 + 1).map(move |at| layer.position(at)[axis as usize])
        });
        let mut places: Vec<f64> = sample.collect();
        places.sort_by(f64::total_cmp);
        Self {
            axis,
            middle: places.get(places.len() / 2).map_or(0.5, |median| (median - low) / length),
            thickness: 0.1,
        }
    }

    pub fn slice(self, scene: &Scene) -> Slice {
        let (low, length) = extent(scene, self.axis);
        Slice { axis: self.axis, range: [-0.5, 0.5].map(|side| low + length * (self.middle + side * self.thickness)) }
    }

    fn controls(&mut self, ui: &mut Ui, scene: &Scene) {
        let mut axis = self.axis;
        choice(ui, &mut axis, Axis::NAMED);
        if axis != self.axis {
            *self = Self::across(axis, scene);
        }
        let (low, length) = extent(scene, axis);
        let decimals = (3.0 - length.log10().floor()).clamp(0.0, 15.0) as usize;
        ui.spacing_mut().slider_width = ((ui.available_width() - 270.0) / 2.0).clamp(40.0, 180.0);
        let mut labelled = |name: &str, slider: Slider| {
            ui.add_space(6.0);
            let label = ui.label(name);
            ui.add(slider).labelled_by(label.id).changed()
        };
        let (mut middle, mut thickness) = (low + length * self.middle, length * self.thickness);
        let place = Slider::new(&mut middle, low..=low + length).custom_formatter(|at, _| format!("{at:.decimals$}"));
        if labelled("At", place) {
            self.middle = (middle - low) / length;
        }
        let width = Slider::new(&mut thickness, length / 1000.0..=length).logarithmic(true);
        if labelled("Thickness", width.custom_formatter(|width, _| number(width))) {
            self.thickness = thickness / length;
        }
    }
}

pub(super) fn show(ui: &mut Ui, scene: &Scene, camera: &mut Camera, slab: &mut Option<Slab>) {
    ui.spacing_mut().item_spacing.x = 4.0;
    let is_narrow = ui.available_width() < 800.0;
    ui.horizontal(|ui| {
        if ui.button("Fit").on_hover_text("Frame the whole scene (F)").clicked() || shortcut(ui, Key::F, false) {
            camera.fit(scene);
        }
        if scene.up.is_none() {
            return;
        }
        for (name, angles) in VIEWS {
            ui.button(name).clicked().then(|| camera.look_from(angles, scene));
        }
        let toggle = ui.add(Button::new("Slice").selected(slab.is_some()));
        if toggle.on_hover_text("Show only a thin layer, to look inside").clicked() {
            *slab = slab.is_none().then(|| Slab::across(camera.facing(), scene));
        }
        if let Some(slab) = slab.as_mut().filter(|_| !is_narrow) {
            ui.add_space(6.0);
            slab.controls(ui, scene);
        }
    });
    if let Some(slab) = slab.as_mut().filter(|_| is_narrow && scene.up.is_some()) {
        ui.horizontal(|ui| slab.controls(ui, scene));
    }
}
