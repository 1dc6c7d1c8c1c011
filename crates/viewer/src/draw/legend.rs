//! The title, the key, the colour scale, the captions, the ruler and the axis marker around a scene.

use egui::{Align2, FontId, Mesh, Painter, Pos2, Rect, Visuals, pos2, vec2};

use super::camera::Projection;
use super::panes::Panes;
use super::theme::paint;
use crate::format;
use crate::scene::{Axis, Scale, Scene, color};

const MARGIN: f32 = 16.0;
const BAR: egui::Vec2 = vec2(190.0, 9.0);
/// The length of an axis of the marker, up to its letter.
const ARM: f32 = 27.0;

pub(super) fn draw(
    painter: &Painter,
    visuals: &Visuals,
    scene: &Scene,
    projection: &Projection,
    panes: &Panes,
    screen: Rect,
) {
    let inside = screen.shrink(MARGIN);
    let label = |place, anchor: Align2, text: &str, size, color| {
        let galley = painter.layout(text.into(), FontId::proportional(size), color, inside.width());
        let area = anchor.anchor_size(place, galley.size());
        // Points may lie behind the text.
        painter.rect_filled(area.expand2(vec2(4.0, 1.0)), 4.0, visuals.extreme_bg_color.gamma_multiply(0.75));
        painter.galley(area.min, galley, color);
        area
    };
    for (at, caption) in scene.panes.iter().enumerate().filter(|_| scene.panes.len() > 1) {
        let area = panes.get(at).area;
        painter.rect_stroke(area.shrink(2.0), 6.0, visuals.widgets.noninteractive.bg_stroke, egui::StrokeKind::Inside);
        let text =
            painter.layout(caption.clone(), FontId::proportional(13.0), visuals.text_color(), area.width() - 24.0);
        let place = Rect::from_min_size(area.min + vec2(12.0, 8.0), text.size());
        painter.rect_filled(place.expand2(vec2(4.0, 1.0)), 4.0, visuals.extreme_bg_color.gamma_multiply(0.75));
        painter.galley(place.min, text, visuals.text_color());
    }
    let mut top = inside.top() - 4.0;
    let lines = [(&scene.title, 18.0, visuals.strong_text_color()), (&scene.subtitle, 13.0, visuals.weak_text_color())];
    let warning = (&scene.warning, 13.0, paint(color::RED, visuals));
    for (text, size, color) in lines.into_iter().chain([warning]).filter(|line| !line.0.is_empty()) {
        top = label(pos2(inside.left(), top), Align2::LEFT_TOP, text, size, color).bottom() + 3.0;
    }

    let mut next = inside.left_bottom();
    let right = inside.right() - if scene.scale.is_some() { BAR.x + MARGIN } else { 0.0 };
    for (color, name) in &scene.legend {
        if next.x > inside.left() && next.x + 7.0 * name.len() as f32 > right {
            next = pos2(inside.left(), next.y - 19.0);
        }
        let area = label(next + vec2(15.0, 0.0), Align2::LEFT_BOTTOM, name, 13.0, visuals.text_color());
        painter.circle_filled(pos2(next.x + 4.5, area.center().y), 4.5, paint(*color, visuals));
        next.x = area.right() + 14.0;
    }
    if let Some(scale) = &scene.scale {
        let bar = Align2::RIGHT_BOTTOM.anchor_size(inside.right_bottom() - vec2(0.0, 14.0), BAR);
        label(bar.left_top() - vec2(0.0, 4.0), Align2::LEFT_BOTTOM, &scale.label, 13.0, visuals.text_color());
        let ends = [(bar.left_bottom(), Align2::LEFT_TOP), (bar.right_bottom(), Align2::RIGHT_TOP)];
        for ((corner, anchor), text) in ends.into_iter().zip(scale.end_labels()) {
            label(corner + vec2(0.0, 3.0), anchor, &text, 12.0, visuals.weak_text_color());
        }
        painter.rect_filled(bar, 0.0, visuals.extreme_bg_color);
        painter.add(gradient(scale, bar, visuals));
    }
    if scene.up.is_some() && screen.width() > 640.0 {
        let longest = 110.0 / projection.scale;
        let power = 10f64.powf(longest.log10().floor());
        let length = [5.0, 2.0].into_iter().map(|step| step * power).find(|&length| length <= longest).unwrap_or(power);
        let area =
            label(inside.right_top(), Align2::RIGHT_TOP, &format::number(length), 12.0, visuals.weak_text_color());
        let start = inside.right() - (length * projection.scale) as f32;
        painter.hline(start..=inside.right(), area.bottom() + 3.0, (1.5, visuals.weak_text_color()));
    }
    if scene.up.is_some() && screen.width() > 440.0 {
        axis_marker(painter, visuals, projection, inside.right_top() + vec2(-ARM - 8.0, ARM + 52.0));
    }
}

/// The three axes as the camera sees them, the nearest one on top.
fn axis_marker(painter: &Painter, visuals: &Visuals, projection: &Projection, origin: Pos2) {
    let mut axes = Axis::NAMED.map(|(axis, name)| (projection.axes.col(axis as usize), axis, name));
    axes.sort_by(|a, b| a.0.z.total_cmp(&b.0.z));
    for (seen, axis, name) in axes {
        let color = paint([color::RED, color::GREEN, color::BLUE][axis as usize], visuals);
        let tip = origin + ARM * vec2(seen.x as f32, seen.y as f32);
        painter.line_segment([origin, tip], (2.0, color));
        painter.circle_filled(tip, 7.5, color);
        painter.text(
            tip - vec2(0.0, 1.0),
            Align2::CENTER_CENTER,
            name,
            FontId::proportional(12.0),
            egui::Color32::BLACK,
        );
    }
}

fn gradient(scale: &Scale, bar: Rect, visuals: &Visuals) -> Mesh {
    const STEPS: u8 = 64;
    let mut mesh = Mesh::default();
    for step in 0..STEPS {
        let [left, right] = [step, step + 1].map(|step| bar.left() + bar.width() * f32::from(step) / f32::from(STEPS));
        let color = scale.map.at(f64::from(step) / f64::from(STEPS - 1));
        mesh.add_colored_rect(Rect::from_x_y_ranges(left..=right, bar.y_range()), paint(color, visuals));
    }
    mesh
}
