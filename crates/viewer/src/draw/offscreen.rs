//! Runs egui without a window, and fills its triangles on the CPU.

use std::collections::HashMap;

use egui::epaint::{ImageData, ImageDelta, Primitive, Vertex};
use egui::{Color32, ColorImage, Rect, TextureFilter, TextureId, Ui};
use glam::{Vec2, Vec4};

use super::theme::{self, Theme};

struct Texture {
    size: [usize; 2],
    texels: Vec<Color32>,
    smooth: bool,
}

pub(crate) struct Offscreen {
    context: egui::Context,
    size: [usize; 2],
    density: f32,
    textures: HashMap<TextureId, Texture>,
    shapes: Vec<egui::epaint::ClippedShape>,
}

impl Offscreen {
    /// A screen of `size` pixels, with `density` of them for each of egui's logical pixels.
    pub fn new(size: [usize; 2], density: f32, theme: Theme) -> Self {
        let context = egui::Context::default();
        theme::install(&context, theme);
        context.all_styles_mut(|style| style.animation_time = 0.0);
        Self { context, size, density, textures: HashMap::new(), shapes: Vec::new() }
    }

    /// Lays out one frame.
    pub fn run(&mut self, add_contents: impl FnMut(&mut Ui)) {
        let points = egui::vec2(self.size[0] as f32, self.size[1] as f32) / self.density;
        let screen_rect = Some(Rect::from_min_size(egui::Pos2::ZERO, points));
        // With a second between frames, nothing counts as moving.
        let time = Some(self.context.cumulative_frame_nr() as f64);
        let mut input = egui::RawInput { screen_rect, time, max_texture_side: Some(16_384), ..Default::default() };
        input.viewports.entry(input.viewport_id).or_default().native_pixels_per_point = Some(self.density);
        let mut output = self.context.run_ui(input, add_contents);
        self.textures.retain(|id, _| !output.textures_delta.free.contains(id));
        for (id, deltas) in output.textures_delta.set.drain() {
            deltas.into_iter().for_each(|delta| self.update(id, delta));
        }
        output.textures_delta.clear();
        self.shapes = output.shapes;
    }

    fn update(&mut self, id: TextureId, delta: ImageDelta) {
        let ImageData::Color(image) = delta.image;
        match (delta.pos, self.textures.get_mut(&id)) {
            (Some([left, top]), Some(texture)) => {
                for (y, row) in (top..).zip(image.pixels().chunks(image.width().max(1))) {
                    texture.texels[y * texture.size[0] + left..][..row.len()].copy_from_slice(row);
                }
            }
            _ => {
                let smooth = delta.options.magnification == TextureFilter::Linear;
                self.textures.insert(id, Texture { size: image.resolution(), texels: image.pixels().to_vec(), smooth });
            }
        }
    }

    /// The last frame's pixels.
    pub fn finish(self) -> ColorImage {
        let mut pixels = vec![Color32::BLACK; self.size[0] * self.size[1]];
        let screen = Rect::from_min_size(egui::Pos2::ZERO, egui::vec2(self.size[0] as f32, self.size[1] as f32));
        for clipped in self.context.tessellate(self.shapes, self.density) {
            let Primitive::Mesh(mesh) = clipped.primitive else { continue };
            let Some(texture) = self.textures.get(&mesh.texture_id) else { continue };
            let clip = (clipped.clip_rect * self.density).intersect(screen);
            for triangle in mesh.triangles() {
                let corners =
                    triangle.map(|at| mesh.vertices[at as usize]).map(|v| Vertex { pos: v.pos * self.density, ..v });
                fill(&mut pixels, self.size[0], clip, corners, texture);
            }
        }
        ColorImage::new(self.size, pixels)
    }
}

#[inline]
fn channels(color: Color32) -> Vec4 {
    Vec4::from(color.to_array().map(f32::from))
}

impl Texture {
    #[inline]
    fn sample(&self, uv: Vec2) -> Vec4 {
        let [width, height] = self.size;
        let texel =
            |at: Vec2| channels(self.texels[(at.y as usize).min(height - 1) * width + (at.x as usize).min(width - 1)]);
        let at = uv * Vec2::new(width as f32, height as f32);
        if !self.smooth {
            return texel(at);
        }
        let corner = (at - 0.5).max(Vec2::ZERO);
        let share = corner - corner.floor();
        let row = |start: Vec2| texel(start).lerp(texel(start + Vec2::X), share.x);
        row(corner).lerp(row(corner + Vec2::Y), share.y)
    }
}

/// Blends one triangle into the pixels whose centres it holds. Triangles that share an edge share no pixel.
fn fill(pixels: &mut [Color32], width: usize, clip: Rect, mut corners: [Vertex; 3], texture: &Texture) {
    corners.sort_by(|a, b| a.pos.y.total_cmp(&b.pos.y));
    let [top, middle, bottom] = corners.map(|corner| Vec2::new(corner.pos.x, corner.pos.y));
    let area = (middle - top).perp_dot(bottom - top);
    if !area.is_normal() {
        return;
    }
    let colors = corners.map(|corner| channels(corner.color) / 255.0);
    let uvs = corners.map(|corner| Vec2::new(corner.uv.x, corner.uv.y));
    let plain = (uvs[0] == uvs[1] && uvs[1] == uvs[2]).then(|| texture.sample(uvs[0]));
    let centers = |from: f32, to: f32| (from - 0.5).ceil() as usize..(to - 0.5).ceil() as usize;
    for y in centers(top.y.max(clip.top()), bottom.y.min(clip.bottom())) {
        let level = y as f32 + 0.5;
        let crossing = |from: Vec2, to: Vec2| from.x + (to.x - from.x) * (level - from.y) / (to.y - from.y);
        let long = crossing(top, bottom);
        let short = if level < middle.y { crossing(top, middle) } else { crossing(middle, bottom) };
        for x in centers(long.min(short).max(clip.left()), long.max(short).min(clip.right())) {
            let offset = Vec2::new(x as f32 + 0.5, level) - top;
            let (second, third) = (offset.perp_dot(bottom - top) / area, (middle - top).perp_dot(offset) / area);
            let texel = plain
                .unwrap_or_else(|| texture.sample(uvs[0] + (uvs[1] - uvs[0]) * second + (uvs[2] - uvs[0]) * third));
            let source = texel * (colors[0] + (colors[1] - colors[0]) * second + (colors[2] - colors[0]) * third);
            let pixel = &mut pixels[y * width + x];
            let blended = source + channels(*pixel) * (1.0 - source.w / 255.0) + 0.5;
            *pixel = Color32::from_rgb(blended.x as u8, blended.y as u8, blended.z as u8);
        }
    }
}
