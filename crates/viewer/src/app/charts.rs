//! The two small charts of the side panel.

use egui::{Align2, FontId, Painter, Rect, Response, Sense, Ui, pos2, vec2};

use crate::draw::theme::paint;
use crate::format::{count, number};
use crate::scene::{Color, Scale};

/// A card with room for labels, and the area inside them.
fn card(ui: &mut Ui, name: &str, height: f32, left: f32) -> (Response, Painter, Rect) {
    let (response, painter) = ui.allocate_painter(vec2(ui.available_width(), height), Sense::hover());
    painter.rect_filled(response.rect, 6.0, ui.visuals().extreme_bg_color);
    let area = Rect::from_min_max(response.rect.min + vec2(left, 12.0), response.rect.max - vec2(16.0, 22.0));
    (response.accessible_name(name), painter, area)
}

fn label(ui: &Ui, painter: &Painter, at: egui::Pos2, anchor: Align2, text: &str) {
    painter.text(at, anchor, text, FontId::proportional(11.5), ui.visuals().weak_text_color());
}

pub(super) struct Curve<'a> {
    pub name: &'a str,
    pub color: Color,
    /// By rising x.
    pub points: &'a [[f64; 2]],
}

/// Curves on logarithmic axes, with a mark at x = `cursor`.
pub(super) fn log_curves(ui: &mut Ui, name: &str, curves: &[Curve], cursor: f64) {
    let (response, painter, area) = card(ui, name, 170.0, 42.0);
    let is_drawable = |point: &&[f64; 2]| point.iter().all(|value| value.is_normal());
    let [x_range, y_range] = [0, 1].map(|axis| {
        let values =
            || curves.iter().flat_map(|curve| curve.points).filter(is_drawable).map(|point| point[axis].log10());
        let (low, high) = (values().reduce(f64::min).unwrap_or(0.0), values().reduce(f64::max).unwrap_or(1.0));
        low..=high.max(low + 1.0)
    });
    let x = |value: f64| egui::remap(value.log10(), x_range.clone(), area.left().into()..=area.right().into()) as f32;
    let y = |value: f64| egui::remap(value.log10(), y_range.clone(), area.bottom().into()..=area.top().into()) as f32;
    let ticks = |range: &std::ops::RangeInclusive<f64>| {
        let (low, high) = (range.start().floor() as i32, range.end().floor() as i32);
        let factors = if range.end() - range.start() < 2.2 { &[1.0, 2.0, 5.0][..] } else { &[1.0] };
        let decades = (low..=high).step_by((high - low) as usize / 6 + 1).map(|power| 10f64.powi(power));
        let ticks = decades.flat_map(|decade| factors.iter().map(move |factor| factor * decade));
        ticks.filter(|tick| range.contains(&tick.log10())).collect::<Vec<_>>()
    };
    let grid = ui.visuals().widgets.noninteractive.bg_stroke;
    for tick in ticks(&x_range) {
        painter.vline(x(tick), area.y_range(), grid);
        label(ui, &painter, pos2(x(tick), area.bottom() + 4.0), Align2::CENTER_TOP, &number(tick));
    }
    for tick in ticks(&y_range) {
        painter.hline(area.x_range(), y(tick), grid);
        label(ui, &painter, pos2(area.left() - 5.0, y(tick)), Align2::RIGHT_CENTER, &number(tick));
    }
    painter.vline(x(cursor), area.y_range(), (1.0, ui.visuals().weak_text_color()));
    let mut readings = Vec::new();
    for (row, curve) in curves.iter().enumerate() {
        let color = paint(curve.color, ui.visuals());
        painter.line(
            curve.points.iter().filter(is_drawable).map(|point| pos2(x(point[0]), y(point[1]))).collect(),
            (2.0, color),
        );
        let corner = area.left_bottom() + vec2(6.0, -4.0 - 15.0 * row as f32);
        painter.text(corner, Align2::LEFT_BOTTOM, curve.name, FontId::proportional(12.5), color);
        let left = response.hover_pos().and_then(|pointer| curve.points.iter().rfind(|point| x(point[0]) <= pointer.x));
        readings.extend(left.map(|&[at, value]| format!("{}: {} at {}", curve.name, number(value), number(at))));
    }
    if !readings.is_empty() {
        response.on_hover_text_at_pointer(readings.join("\n"));
    }
}

/// A histogram in the colours of `scale`, faint below `from`.
pub(super) fn histogram(ui: &mut Ui, values: &[f64], scale: &Scale, from: f64) {
    const BINS: usize = 40;
    let (response, painter, area) = card(ui, "Histogram", 120.0, 16.0);
    let [low, high] = scale.range;
    let edge = |bin: usize| low + (high - low) * bin as f64 / BINS as f64;
    let mut counts = [0; BINS];
    values.iter().for_each(|value| counts[(((value - low) / (high - low) * BINS as f64) as usize).min(BINS - 1)] += 1);
    let tallest = counts.into_iter().fold(1, usize::max);
    let width = area.width() / BINS as f32;
    for (bin, &count) in counts.iter().enumerate().filter(|&(_, &count)| count > 0) {
        let height = (area.height() * count as f32 / tallest as f32).max(1.5);
        let bar =
            Rect::from_min_size(area.left_bottom() + vec2(width * bin as f32, -height), vec2(width - 1.0, height));
        let color = paint(scale.color(edge(bin).midpoint(edge(bin + 1))), ui.visuals());
        painter.rect_filled(bar, 0.0, color.gamma_multiply(if edge(bin + 1) < from { 0.25 } else { 1.0 }));
    }
    label(ui, &painter, area.left_bottom() + vec2(0.0, 4.0), Align2::LEFT_TOP, &number(low));
    label(ui, &painter, area.center_bottom() + vec2(0.0, 4.0), Align2::CENTER_TOP, &scale.label);
    label(ui, &painter, area.right_bottom() + vec2(0.0, 4.0), Align2::RIGHT_TOP, &number(high));
    if let Some(pointer) = response.hover_pos() {
        let bin = (((pointer.x - area.left()) / width) as usize).min(BINS - 1);
        response.on_hover_text_at_pointer(format!(
            "{} from {} to {}",
            count(counts[bin]),
            number(edge(bin)),
            number(edge(bin + 1))
        ));
    }
}
