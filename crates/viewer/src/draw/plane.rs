//! Draws the images and figures of a flat scene.

use egui::{
    Align2, Color32, ColorImage, FontId, Painter, Pos2, Rect, Shape, Stroke, StrokeKind, TextureHandle, TextureOptions,
    Visuals, vec2,
};

use super::camera::Projection;
use super::tags;
use super::theme::paint;
use crate::format;
use crate::scene::{Bounds, Figure, Photo, Raster, Scene};
use crate::shared::Memo;

/// The side of the largest texture that every GPU takes. A larger image is shown with pixels left out.
pub(crate) const LARGEST_TEXTURE: usize = 2048;
/// From this size on the screen, a pixel has its value written in it.
const MIN_LABELLED_PIXEL: f64 = 38.0;

/// A photo fades into the background, so that the lines on it stand out.
const PHOTO_OPACITY: f32 = 0.65;
const RASTER_OPACITY_ON_A_PHOTO: f32 = 0.55;

/// Paints what is flat in a scene, and keeps its textures.
#[derive(Default)]
pub(super) struct Plane {
    photo: Memo<Photo, TextureHandle>,
    raster: Memo<Raster, TextureHandle>,
}

impl Plane {
    pub fn paint(&mut self, painter: &Painter, visuals: &Visuals, scene: &Scene, projection: &Projection) {
        let whole = Rect::from_min_max(Pos2::ZERO, Pos2::new(1.0, 1.0));
        let mut raster_tint = Color32::WHITE;
        for figure in &scene.figures {
            let Figure::Photo { photo, corners } = figure else { continue };
            let load = |photo: &Photo| {
                let pixels = photo.pixels.iter().map(|&[r, g, b, _]| Color32::from_rgb(r, g, b)).collect();
                let image = ColorImage::new([photo.width, photo.pixels.len() / photo.width], pixels);
                painter.ctx().load_texture("photo", image, TextureOptions::LINEAR)
            };
            let Bounds([left, top, _], [right, bottom, _]) = scene.bounds;
            let framed = painter.with_clip_rect(rect(projection, [left, top, right, bottom]));
            let tint = Color32::WHITE.gamma_multiply(PHOTO_OPACITY);
            framed.image(self.photo.get(photo.clone(), load).id(), rect(projection, *corners), whole, tint);
            raster_tint = Color32::WHITE.gamma_multiply(RASTER_OPACITY_ON_A_PHOTO);
        }
        if let Some(raster) = scene.raster.as_ref().filter(|raster| raster.height() > 0) {
            let load =
                |raster: &Raster| painter.ctx().load_texture("raster", image(raster, visuals), TextureOptions::NEAREST);
            let area = rect(projection, [0.0, 0.0, raster.width as f64, raster.height() as f64]);
            painter.image(self.raster.get(raster.clone(), load).id(), area, whole, raster_tint);
            pixel_values(painter, visuals, raster, projection);
        }
        scene.figures.iter().for_each(|one| figure(painter, visuals, one, projection));
        tags::draw(painter, visuals, &scene.figures, projection);
    }
}

fn image(raster: &Raster, visuals: &Visuals) -> ColorImage {
    let colors = raster.scale.colors(&raster.values);
    let size = [raster.width, raster.height()].map(|side| side.min(LARGEST_TEXTURE));
    let color =
        |x, y| paint(colors[y * raster.height() / size[1] * raster.width + x * raster.width / size[0]], visuals);
    ColorImage::new(size, (0..size[1]).flat_map(|y| (0..size[0]).map(move |x| color(x, y))).collect())
}

pub(crate) fn rect(projection: &Projection, [left, top, right, bottom]: [f64; 4]) -> Rect {
    Rect::from_two_pos(projection.place([left, top]), projection.place([right, bottom]))
}

fn pixel_values(painter: &Painter, visuals: &Visuals, raster: &Raster, projection: &Projection) {
    if projection.scale < MIN_LABELLED_PIXEL {
        return;
    }
    let [first, last] = [painter.clip_rect().min, painter.clip_rect().max].map(|corner| projection.unproject(corner));
    for row in first.y as usize..raster.height().min(last.y.ceil() as usize) {
        for column in first.x as usize..raster.width.min(last.x.ceil() as usize) {
            let value = raster.values[row * raster.width + column];
            let background = visuals.extreme_bg_color.blend(paint(raster.scale.color(value), visuals));
            let text_color =
                if background.intensity() > 0.55 { Color32::from_gray(30) } else { Color32::from_gray(215) };
            let center = projection.place([column as f64 + 0.5, row as f64 + 0.5]);
            painter.text(center, Align2::CENTER_CENTER, format!("{value:.2}"), FontId::proportional(12.0), text_color);
        }
    }
}

fn figure(painter: &Painter, visuals: &Visuals, figure: &Figure, projection: &Projection) {
    match figure {
        Figure::Photo { .. } => {}
        Figure::ImageBorder([width, height]) => {
            let edge = visuals.widgets.noninteractive.bg_stroke;
            painter.rect(
                rect(projection, [0.0, 0.0, *width, *height]),
                0.0,
                Color32::TRANSPARENT,
                edge,
                StrokeKind::Outside,
            );
        }
        Figure::Dots(places) => {
            let mut mesh = egui::Mesh::default();
            let color = visuals.weak_text_color().gamma_multiply(0.3);
            for &place in places.iter() {
                mesh.add_colored_rect(Rect::from_center_size(projection.place(place), vec2(2.0, 2.0)), color);
            }
            painter.add(mesh);
        }
        Figure::Outline { ring, color, handles } => {
            let corners: Vec<Pos2> = ring.iter().map(|&vertex| projection.place(vertex)).collect();
            let stroke = Stroke::new(1.8, paint(*color, visuals));
            let edges = corners.iter().zip(corners.iter().cycle().skip(1));
            painter.extend(edges.map(|(&from, &to)| Shape::line_segment([from, to], stroke)));
            // Handles shrink where they would hide the outline.
            let length: f32 = corners.windows(2).map(|edge| edge[0].distance(edge[1])).sum();
            let radius = (0.2 * length / corners.len() as f32).clamp(1.5, 4.0);
            for &corner in corners.iter().filter(|_| *handles) {
                painter.circle(corner, radius, visuals.extreme_bg_color, stroke);
            }
        }
        Figure::Box { corners, color, label: None, .. } => {
            let color = paint(*color, visuals);
            painter.rect_stroke(rect(projection, *corners), 0.0, (1.2, color), StrokeKind::Middle);
        }
        Figure::Box { corners, color, label: Some(_), .. } => {
            let (area, color) = (rect(projection, *corners), paint(*color, visuals));
            painter.rect(area, 0.0, color.gamma_multiply(0.06), (2.2, color), StrokeKind::Middle);
        }
        Figure::Arrow { from, to, color } => {
            let (from, to, color) = (projection.place(*from), projection.place(*to), paint(*color, visuals));
            let head = (to - from).normalized() * 9.0_f32.min(from.distance(to) * 0.6);
            painter.line_segment([from, to - head], (2.0, color));
            let wing = head.rot90() * 0.45;
            painter.add(Shape::convex_polygon(vec![to, to - head - wing, to - head + wing], color, Stroke::NONE));
        }
    }
}

/// The hint of the smallest box at `pointer`, labelled ones first, or else the value of the pixel there.
pub(crate) fn hint(
    figures: &[Figure],
    raster: Option<&Raster>,
    projection: &Projection,
    pointer: Pos2,
) -> Option<(Rect, String)> {
    let boxes = figures.iter().filter_map(|figure| match figure {
        Figure::Box { corners, hint, label, .. } => Some((rect(projection, *corners), hint, label.is_none())),
        _ => None,
    });
    let at_pointer = boxes.filter(|(area, ..)| area.contains(pointer));
    if let Some((area, hint, _)) = at_pointer.min_by(|a, b| a.2.cmp(&b.2).then(a.0.area().total_cmp(&b.0.area()))) {
        return Some((area, hint.clone()));
    }
    let (raster, place) = (raster?, projection.unproject(pointer).floor());
    let (row, column) = (place.y as usize, place.x as usize);
    (place.x >= 0.0 && place.y >= 0.0 && row < raster.height() && column < raster.width).then(|| {
        let value = format::number(raster.values[row * raster.width + column]);
        let area = rect(projection, [place.x, place.y, place.x + 1.0, place.y + 1.0]);
        (area, format!("row {row}, column {column}\n{}: {value}", raster.scale.label))
    })
}
