//! The picture in the middle of the window: moving the camera, and what is under the pointer.

use egui::{PointerButton, Pos2, Rect, Response, Sense, StrokeKind, Ui};
use polykern_io::Values;

use super::camera_bar::{self, Slab};
use crate::draw::camera::{Camera, Projection};
use crate::draw::draw_list::{DrawList, Hit};
use crate::draw::panes::Panes;
use crate::draw::{self, Canvas};
use crate::format;
use crate::scene::{Axis, Bounds, Layer, Scene, Slice};
use crate::shared::Memo;

/// The picture is drawn in less detail for this long after it last moved.
const DRAFT_SECONDS: f64 = 0.2;
/// A tooltip lists no more attributes of a point than this.
const MAX_ATTRIBUTES: usize = 12;

/// The pointer's state in one frame, for a view to react to.
pub(super) struct Pointer {
    pub response: Response,
    pub projection: Projection,
    /// The layer and the user's index of the point or voxel that was clicked.
    pub clicked: Option<(usize, usize)>,
}

impl Pointer {
    /// Where the pointer is in a flat scene.
    pub fn place(&self, on_screen: Pos2) -> [f64; 2] {
        self.projection.unproject(on_screen).truncate().into()
    }

    /// Where the first button went down in this frame.
    pub fn pressed(&self) -> Option<Pos2> {
        let pressed =
            self.response.ctx.input(|input| input.pointer.press_origin().filter(|_| input.pointer.primary_pressed()));
        pressed.filter(|_| self.response.is_pointer_button_down_on())
    }

    /// Where the pointer is while the first button stays down.
    pub fn held(&self) -> Option<Pos2> {
        self.response.ctx.input(|input| input.pointer.latest_pos().filter(|_| input.pointer.primary_down()))
    }
}

/// A scene's bounds, its up axis, and whether it has no layers yet. The camera frames it anew when these change.
type Framing = (Bounds, Option<Axis>, bool);

/// One view's camera and slice.
#[derive(Default)]
pub(super) struct Viewport {
    /// The camera, and the scene that it was set up for.
    camera: Option<(Camera, Framing)>,
    slab: Option<Slab>,
    pub screen: Option<Rect>,
    hit: Memo<(DrawList, Pos2), Option<Hit>>,
    /// When the layers, the slice or the camera last changed.
    moved: Memo<(Vec<Layer>, Option<Slice>, Camera), f64>,
}

impl Viewport {
    pub fn camera(&mut self, scene: &Scene) -> &mut Camera {
        let framing = (scene.bounds, scene.up, scene.layers.is_empty());
        let earlier = self.camera.take_if(|(_, old)| *old != framing).map(|(camera, _)| camera);
        let first_view = || earlier.map_or_else(|| Camera::new(scene), |camera| camera.moved_to(scene));
        &mut self.camera.get_or_insert_with(|| (first_view(), framing)).0
    }

    pub fn sliced(&self, scene: Scene) -> Scene {
        Scene { slice: self.slab.filter(|_| scene.up.is_some()).map(|slab| slab.slice(&scene)), ..scene }
    }

    pub fn bar(&mut self, ui: &mut Ui, scene: &Scene) {
        let mut camera = *self.camera(scene);
        camera_bar::show(ui, scene, &mut camera, &mut self.slab);
        *self.camera(scene) = camera;
    }

    /// With `grabbed`, a view is using the drag, and the camera stays.
    pub fn show(&mut self, ui: &mut Ui, canvas: &mut Canvas, scene: &Scene, grabbed: bool) -> Pointer {
        let (screen, response) =
            ui.allocate_exact_size(ui.available_size().max(egui::vec2(1.0, 1.0)), Sense::click_and_drag());
        let response = response.accessible_name(format!("Scene: {}. {}", scene.title, scene.warning));
        self.screen = Some(screen);
        let mut camera = *self.camera(scene);

        let panes = Panes::new(scene, screen);
        let pane = response.hover_pos().map_or(panes.get(0), |place| panes.nearest(place));
        let pointer = response.hover_pos().filter(|_| !response.dragged());
        let draw_list = DrawList::new(scene, &camera, canvas.style, screen, 1.0);
        let hit = pointer.and_then(|at| {
            *self.hit.get((draw_list, at - screen.min.to_vec2()), |(draw_list, at)| draw_list.pick(*at))
        });

        let (scroll, pinch, shift) =
            ui.input(|input| (input.smooth_scroll_delta().y, input.zoom_delta(), input.modifiers.shift));
        let factor = f64::from((scroll * 0.0025).exp() * pinch);
        if let Some(pointer) = pointer.filter(|_| factor != 1.0) {
            hit.inspect(|hit| camera.pivot_at(scene.layers[hit.layer].position(hit.at)));
            camera.zoom_at(factor, pointer, pane);
        }
        if response.dragged_by(PointerButton::Primary) && scene.up.is_some() && !shift {
            camera.orbit(response.drag_delta());
        } else if response.dragged() && !grabbed {
            camera.pan(response.drag_delta(), pane);
        }
        *self.camera(scene) = camera;

        canvas.draft = self.is_moving(ui, scene, camera);
        canvas.paint(ui, screen, scene, &camera);
        let projection = camera.projection(pane);
        if let Some(pointer) = pointer.filter(|_| !grabbed) {
            describe(ui, &response, scene, &projection, pointer, hit);
        }
        let clicked = hit.filter(|_| response.clicked()).map(|hit| (hit.layer, scene.layers[hit.layer].row(hit.at)));
        Pointer { response, projection, clicked }
    }

    /// Whether the picture changed a moment ago, as it does in a drag or a playback.
    fn is_moving(&mut self, ui: &Ui, scene: &Scene, camera: Camera) -> bool {
        let now = ui.input(|input| input.time);
        let moved = *self.moved.get((scene.layers.clone(), scene.slice, camera), |_| now);
        let moving = now - moved < DRAFT_SECONDS;
        if moving {
            ui.ctx().request_repaint_after_secs(DRAFT_SECONDS as f32);
        }
        moving
    }
}

/// A point's attributes, apart from those that the layer's own values repeat. Words come before numbers.
fn attributes(layer: &Layer, at: usize) -> Vec<String> {
    let Some(point) = layer.cloud.as_ref().map(|cloud| cloud.select(&[layer.row(at)])) else { return Vec::new() };
    let mut attributes: Vec<_> = point.attributes().iter().collect();
    attributes.retain(|attribute| layer.tooltip_values.iter().all(|(name, _)| *name != attribute.name));
    attributes.sort_by_key(|attribute| attribute.column().is_some());
    let line = |attribute: &&polykern_io::Attribute| match &attribute.values {
        Values::Numbers(column) => {
            format!("{}: {}", attribute.name, column.iter().map(format::number).collect::<String>())
        }
        Values::Text(labels) => format!("{}: {}", attribute.name, labels[0]),
    };
    attributes.iter().take(MAX_ATTRIBUTES).map(line).collect()
}

/// Marks what is under the pointer, and gives its index and values.
fn describe(ui: &Ui, response: &Response, scene: &Scene, projection: &Projection, pointer: Pos2, hit: Option<Hit>) {
    let painter = ui.painter_at(response.rect);
    let mark = egui::Stroke::new(1.5, ui.visuals().strong_text_color());
    let text = if let Some(Hit { layer, at }) = hit {
        let layer = &scene.layers[layer];
        let seen = projection.project(layer.position(at));
        painter.circle_stroke(egui::pos2(seen.x as f32, seen.y as f32), 8.0, mark);
        let mut lines = vec![
            format!("{} {}", layer.name, layer.row(at)),
            format::position(layer.position(at).into(), scene.bounds.size()),
        ];
        for (name, values) in &layer.tooltip_values {
            lines.extend(
                values
                    .get(at)
                    .filter(|value| !value.is_nan())
                    .map(|&value| format!("{name}: {}", format::number(value))),
            );
        }
        lines.extend(attributes(layer, at));
        lines.join("\n")
    } else if let Some((area, text)) = draw::hint(&scene.figures, scene.raster.as_ref(), projection, pointer) {
        painter.rect_stroke(area, 0.0, mark, StrokeKind::Middle);
        text
    } else {
        return;
    };
    let tooltip = egui::Tooltip::always_open(ui.ctx().clone(), ui.layer_id(), response.id, egui::PopupAnchor::Pointer);
    tooltip.gap(16.0).show(|ui| ui.add(egui::Label::new(text).extend()));
}
