//! Draws a [`DrawList`] on the CPU. `points.wgsl` and `lighting.wgsl` do the same on the GPU.
//!
//! In a parallel projection every dot or cube of a layer looks the same, so one sprite is stamped many times.

use std::ops::Range;

use egui::{Color32, ColorImage};
use glam::{DVec2, DVec3};

use super::draw_list::{DrawList, Pass};
use crate::scene::{Color, Colors, Shape};

/// A covered pixel of a sprite: its offset, and its brightness out of 256.
type Texel = ([i32; 2], u16);

struct Frame {
    size: [usize; 2],
    /// The columns and rows that the current layer may draw in.
    clip: [Range<usize>; 2],
    colors: Vec<Color32>,
    nearness: Vec<f32>,
}

/// Draws at most `max_points` points of each layer, evenly spaced. Uncovered pixels are `background`.
pub(crate) fn draw(draw_list: &DrawList, max_points: usize, background: Color32) -> ColorImage {
    let pixels = draw_list.size[0] * draw_list.size[1];
    let mut frame = Frame {
        size: draw_list.size,
        clip: [0..0, 0..0],
        colors: vec![background; pixels],
        nearness: vec![f32::MIN; pixels],
    };
    for pass in &draw_list.passes {
        let layer = &pass.layer;
        let sprite = sprite(pass);
        let [columns, rows] =
            pass.clip.clone().map(|range| range.start as f64 - pass.reach()..range.end as f64 + pass.reach());
        frame.clip = pass.clip.clone();
        for at in (0..layer.len()).step_by(layer.len().div_ceil(max_points).max(1)) {
            if !draw_list.shows(layer, at) {
                continue;
            }
            let color = match &layer.colors {
                Colors::Solid(color) => *color,
                Colors::Each(colors) => colors[at],
            };
            let seen = pass.projection.project(layer.position(at)) + DVec3::Z * pass.depth_bias;
            if layer.shape == Shape::Line {
                frame.line(seen, pass.projection.project(layer.ends()[at].into()), &sprite, color);
            } else if columns.contains(&seen.x) && rows.contains(&seen.y) {
                frame.stamp(seen, &sprite, color);
            }
        }
    }
    if draw_list.lighting > 0 {
        frame.light(draw_list.lighting);
    }
    ColorImage::new(draw_list.size, frame.colors)
}

fn sprite(pass: &Pass) -> Vec<Texel> {
    let reach = pass.reach().ceil() as i32;
    let texel = |offset: [i32; 2]| {
        let place = DVec2::from(offset.map(f64::from)) / pass.radius;
        let shade = match pass.layer.shape {
            Shape::Cube(_) => cube_shade(pass, place)?,
            _ if place.length_squared() > 1.0 => return None,
            Shape::Marker => 1.0 - 0.22 * (place + 0.35).length_squared(),
            _ => 1.0,
        };
        Some((offset, (shade.min(1.0) * 256.0) as u16))
    };
    (-reach..=reach).flat_map(|y| (-reach..=reach).map(move |x| [x, y])).filter_map(texel).collect()
}

/// The face of the cube from −1 to 1 that the ray through `place` leaves by, on its way to the viewer.
fn cube_shade(pass: &Pass, place: DVec2) -> Option<f64> {
    let to_scene = pass.projection.axes.transpose();
    let (origin, direction) = (to_scene * place.extend(0.0), to_scene.z_axis + 1e-6);
    let leaves = (direction.signum() - origin) / direction;
    let enters = (-direction.signum() - origin) / direction;
    (enters.max_element() <= leaves.min_element()).then(|| pass.face_shades()[leaves.min_position()])
}

#[inline]
fn shaded([r, g, b, _]: Color, shade: u16) -> Color32 {
    let dim = |channel: u8| ((u16::from(channel) * shade) >> 8) as u8;
    Color32::from_rgb(dim(r), dim(g), dim(b))
}

impl Frame {
    #[inline]
    fn stamp(&mut self, seen: DVec3, sprite: &[Texel], color: Color) {
        let (center, nearness) = ([seen.x as i32, seen.y as i32], seen.z as f32);
        for &(offset, shade) in sprite {
            // A negative coordinate wraps around, and fails the same test as one that is too large.
            let (x, y) = ((center[0] + offset[0]) as usize, (center[1] + offset[1]) as usize);
            if self.clip[0].contains(&x) && self.clip[1].contains(&y) {
                let pixel = y * self.size[0] + x;
                if nearness >= self.nearness[pixel] {
                    self.nearness[pixel] = nearness;
                    self.colors[pixel] = shaded(color, shade);
                }
            }
        }
    }

    fn line(&mut self, start: DVec3, end: DVec3, sprite: &[Texel], color: Color) {
        // Only the part inside the frame is walked.
        let (mut from, mut to) = (0.0_f64, 1.0_f64);
        for axis in 0..2 {
            let [low, high] =
                [0.0, self.size[axis] as f64].map(|edge| (edge - start[axis]) / (end[axis] - start[axis]));
            (from, to) = (from.max(low.min(high)), to.min(low.max(high)));
        }
        if from <= to {
            let (start, end) = (start.lerp(end, from), start.lerp(end, to));
            let steps = (end - start).truncate().abs().max_element().ceil().max(1.0);
            (0..=steps as u16).for_each(|step| self.stamp(start.lerp(end, f64::from(step) / steps), sprite, color));
        }
    }

    fn light(&mut self, reach: usize) {
        let [width, height] = self.size;
        for y in 0..height {
            for x in 0..width {
                let own = self.nearness[y * width + x];
                if own == f32::MIN {
                    continue;
                }
                let shadow = |x: usize, y: usize| {
                    let step = (self.nearness[y * width + x] - own).max(0.0);
                    step / (step + 4.0 * reach as f32)
                };
                let shadow = shadow(x.saturating_sub(reach), y)
                    + shadow((x + reach).min(width - 1), y)
                    + shadow(x, y.saturating_sub(reach))
                    + shadow(x, (y + reach).min(height - 1));
                let color = &mut self.colors[y * width + x];
                *color = shaded(color.to_array(), (256.0 / (1.0 + 0.75 * shadow)) as u16);
            }
        }
    }
}
