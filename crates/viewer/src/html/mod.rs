//! Scenes as HTML that a notebook can turn and zoom.
//!
//! The page shows the PNG, so it needs no script to be read. With scripts, `scene.js` draws the points again once the
//! user moves them. All text reaches it as pixels, and sizes as tables, so that it holds no rules of its own on either.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use egui::{Pos2, Rect, vec2};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use glam::DVec3;
use serde_json::{Value, json};

use crate::draw::camera::{Camera, Projection};
use crate::draw::draw_list::{DrawList, PointStyle};
use crate::format::count;
use crate::picture::density;
use crate::scene::{Axis, Colors, Layer, Shape};
use crate::{Picture, Result, Scene};

/// Positions are whole numbers of steps, of which a pixel of the first view has this many.
const STEPS_PER_PIXEL: f64 = 16.0;
/// The zooms that the tables of sizes cover, as powers of two.
const ZOOMS: std::ops::RangeInclusive<i32> = -4..=6;
/// The script draws at twice the picture's size, up to this many pixels a side.
const LARGEST_CANVAS: f32 = 2400.0;

impl Scene {
    /// The most points that a notebook's page holds by default, which keeps the notebook small.
    pub const NOTEBOOK_POINTS: usize = 50_000;

    /// The picture as a piece of HTML that loads nothing. In a browser, a 3-D scene can be turned and zoomed, and then
    /// shows at most `max_points` of its points, lines and cubes.
    ///
    /// # Errors
    /// If a side is below 64 or above 4096.
    pub fn html(&self, size: [usize; 2], max_points: usize) -> Result<String> {
        Ok(self.html_around(&self.picture(size)?, max_points))
    }

    /// Whether the scene is in space and has something to turn.
    pub fn can_turn(&self) -> bool {
        self.up.is_some() && self.layers.iter().any(|layer| layer.len() > 0)
    }

    pub(crate) fn html_around(&self, picture: &Picture, max_points: usize) -> String {
        let (size, png, title) = (picture.size(), BASE64_STANDARD.encode(picture.png()), escaped(&self.title));
        let image = format!(
            r#"<img src="data:image/png;base64,{png}" alt="{title}" width="{}" style="max-width:100%">"#,
            size[0]
        );
        let Some(up) = self.up.filter(|_| self.can_turn() && max_points > 0) else { return image };
        let data = escaped(&describe(self, up, size, max_points).to_string());
        let script = include_str!("scene.js");
        format!("<div class=\"polykern-scene\" data-scene=\"{data}\">{image}</div>\n<script>\n{script}</script>")
    }
}

/// Text for an attribute. A line break is escaped too, since evcxr reads its cells' output line by line.
fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '&' | '<' | '>' | '"' | '\'' | '\n' | '\r' => safe.push_str(&format!("&#{};", u32::from(letter))),
            _ => safe.push(letter),
        }
    }
    safe
}

/// Layers of at most `max_points` in all. The small ones stay whole, and the large ones share the rest.
fn thinned(layers: &[Layer], max_points: usize) -> Vec<Layer> {
    let mut layers = layers.to_vec();
    let mut by_size: Vec<&mut Layer> = layers.iter_mut().collect();
    by_size.sort_by_key(|layer| layer.len());
    let mut left = max_points;
    for (others, layer) in by_size.into_iter().rev().enumerate().rev() {
        let whole = layer.len();
        *layer = layer.clone().thinned(left / (others + 1));
        left -= layer.len();
        if let Shape::Dot(spacing) = layer.shape {
            layer.shape = Shape::Dot(spacing * (whole as f64 / layer.len().max(1) as f64).sqrt());
        }
    }
    layers
}

/// What `scene.js` reads.
fn describe(scene: &Scene, up: Axis, size: [usize; 2], max_points: usize) -> Value {
    let camera = Camera::new(scene);
    let shown = Scene { layers: thinned(&scene.layers, max_points), ..scene.clone() };
    let screen = Rect::from_min_size(Pos2::ZERO, vec2(size[0] as f32, size[1] as f32) / density(size));
    let canvas_density = (LARGEST_CANVAS / screen.size().max_elem()).min(2.0);
    let at_zoom = |power: i32| {
        let mut camera = camera;
        camera.zoom = 2_f64.powi(power);
        DrawList::new(&shown, &camera, PointStyle::default(), screen, canvas_density)
    };
    let (first, zoomed): (DrawList, Vec<DrawList>) = (at_zoom(0), ZOOMS.map(at_zoom).collect());
    let projection = first.passes[0].projection;

    let mut bytes = Vec::new();
    let mut layers = Vec::new();
    for (at, pass) in first.passes.iter().enumerate() {
        let layer = &pass.layer;
        push_positions(&mut bytes, (0..layer.len()).map(|at| layer.position(at)), &projection);
        if layer.shape == Shape::Line {
            push_positions(&mut bytes, layer.ends()[..layer.len()].iter().map(|&end| end.into()), &projection);
        }
        let colors = match &layer.colors {
            Colors::Solid(color) => std::slice::from_ref(color),
            Colors::Each(colors) => &colors[..layer.len()],
        };
        bytes.extend(colors.iter().flat_map(|color| &color[..3]));
        let rounded = |value: f64| (value * 100.0).round() / 100.0;
        layers.push(json!({
            "shape": match layer.shape {
                Shape::Marker => "marker",
                Shape::Line => "line",
                Shape::Cube(_) => "cube",
                Shape::Dot(_) | Shape::SmallDot => "dot",
            },
            "count": layer.len(),
            "colorCount": colors.len(),
            "pane": [pass.clip[0].start, pass.clip[1].start, pass.clip[0].end, pass.clip[1].end],
            "radii": zoomed.iter().map(|list| rounded(list.passes[at].radius)).collect::<Vec<_>>(),
            "depthBias": rounded(pass.depth_bias / pass.radius),
        }));
    }
    let mut deflated = ZlibEncoder::new(Vec::new(), Compression::default());
    let deflated = deflated.write_all(&bytes).and_then(|()| deflated.finish()).expect("memory takes every write");

    let [kept, all] = [&shown, scene].map(|scene| scene.layers.iter().map(Layer::len).sum::<usize>());
    // Without an up axis there is no ruler or axis marker, which the script moves itself.
    let text = Scene { layers: Vec::new(), up: None, ..shown }.draw(size);
    let (axes, up) = (projection.axes, DVec3::AXES[up as usize]);
    json!({
        "size": first.size,
        "density": canvas_density,
        "background": text.rgb()[..3],
        "text": BASE64_STANDARD.encode(text.png_without_background()),
        "note": if kept < all { format!("{} of {} are drawn.", count(kept), count(all)) } else { String::new() },
        "up": up.to_array(),
        "right": axes.row(0).to_array(),
        "pitch": axes.row(2).dot(up).clamp(-1.0, 1.0).asin(),
        "pixelsPerUnit": projection.scale,
        "stepsPerPixel": STEPS_PER_PIXEL,
        "zoomPowers": [ZOOMS.start(), ZOOMS.end()],
        "lighting": zoomed.iter().map(|list| list.lighting).collect::<Vec<_>>(),
        "layers": layers,
        "bytes": BASE64_STANDARD.encode(deflated),
    })
}

/// Writes each coordinate's difference from the one before, with its sign in the lowest bit, and all first bytes
/// before all second ones. Most bytes are then zeros that compress to nothing, yet a stray point loses no precision.
fn push_positions(bytes: &mut Vec<u8>, positions: impl Iterator<Item = DVec3>, projection: &Projection) {
    let in_steps = |position: DVec3| (position - projection.target) * projection.scale * STEPS_PER_PIXEL;
    let mut previous = [0; 3];
    let difference = |position: DVec3| {
        let steps = in_steps(position).round().to_array().map(|step| step as i32);
        let before = std::mem::replace(&mut previous, steps);
        [0, 1, 2].map(|axis| steps[axis].wrapping_sub(before[axis])).map(|step| (step << 1) ^ (step >> 31))
    };
    let differences: Vec<[i32; 3]> = positions.map(difference).collect();
    for axis in 0..3 {
        for byte in 0..4 {
            bytes.extend(differences.iter().map(|steps| steps[axis].to_le_bytes()[byte]));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scene::color::GREY;

    #[test]
    fn small_layers_stay_whole() {
        let layer = |count| Layer::new("", Shape::Marker, vec![[0.0; 3]; count].into(), Colors::Solid(GREY));
        let kept = |max| thinned(&[900, 10, 0, 500].map(layer), max).iter().map(Layer::len).collect::<Vec<_>>();
        assert_eq!([kept(110), kept(2000), kept(1)], [[50, 10, 0, 50], [900, 10, 0, 500], [1, 0, 0, 0]]);
    }

    #[test]
    fn a_title_cannot_end_its_attribute_or_the_cells_output() {
        let scene = crate::plot::samples(&ndarray::array![[0.0, 1.0]], &[0]).unwrap();
        let html = scene.title("\"><b>\nEVCXR_END_CONTENT\n").html([64, 64], 10).unwrap();
        assert!(html.contains("alt=\"&#34;&#62;&#60;b&#62;&#10;EVCXR_END_CONTENT&#10;\""));
        assert_eq!(html.matches("EVCXR").count(), 1);
    }
}
