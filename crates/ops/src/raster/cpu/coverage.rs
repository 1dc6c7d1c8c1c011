//! The share of each pixel's area that lies inside a shape.
//!
//! In each row, an edge adds the signed area to its right, as differences from pixel to pixel. The sums are in fixed
//! point, so pixels away from the outline are exactly 0 or 1, and overflow takes the winding number modulo 2, which is
//! the even-odd rule. The gradient of an edge is the integral of the image's gradient along it, times its normal.

use super::bands::{Band, Rasterizer};
use super::gradient::EdgeGradient;
use super::tiles::Region;
use crate::raster::settings::Settings;
use crate::raster::shape::{Edge, Shape};
use crate::{Real, Result};
use std::mem::MaybeUninit;

const ONE: u64 = 1 << 63;
/// How far rounding may push an area outside [0, 1].
const SLACK: u64 = ONE >> 32;

fn to_fixed(share: f64) -> u64 {
    // Processors convert to signed integers.
    ((share.clamp(0.0, 1.0) * (ONE / 2) as f64) as i64).cast_unsigned() << 1
}

/// The edges that touch a band, relative to its corner, each with its ring's sign.
fn edges_of<T: Real>(shape: &Shape<'_, T>, signs: &[f64], shift: T, band: &Region) -> Vec<(Edge<f64>, f64)> {
    let within = |[x, y]: [T; 2]| [x.as_f64(), y.as_f64() - band.rows.start as f64];
    let mut edges = Vec::new();
    for (ring, &sign) in shape.rings().zip(signs) {
        for Edge { from, to, ends } in ring.edges(shift) {
            let edge = Edge { from: within(from), to: within(to), ends };
            let (top, bottom) = edge.downwards();
            if bottom[1] >= 0.0 && top[1] <= band.rows.len() as f64 {
                edges.push((edge, sign));
            }
        }
    }
    edges
}

/// The signed area in each pixel of a band, less that of the pixel to its left.
fn area_steps(edges: &[(Edge<f64>, f64)], band: &Region) -> Vec<u64> {
    let (width, height) = (band.columns.len(), band.rows.len());
    let mut steps = vec![0u64; width * height];
    for (edge, sign) in edges.iter().filter(|(edge, _)| edge.from[1] != edge.to[1]) {
        let (top, bottom) = edge.downwards();
        let adds = (edge.from[1] < edge.to[1]) == (*sign < 0.0);
        let mut upper = top[1].max(0.0);
        let mut upper_x = edge.crossing(upper);
        for row in (upper as usize..height).take_while(|&row| (row as f64) < bottom[1]) {
            let lower = bottom[1].min(row as f64 + 1.0);
            let lower_x = edge.crossing(lower);
            let (left, right) = (upper_x.min(lower_x), upper_x.max(lower_x));
            let mut before = 0;
            for (column, step) in steps[row * width..][..width].iter_mut().enumerate().skip(left as usize) {
                let x = column as f64;
                let area = if x < right {
                    let (enter, leave) = (x.max(left), right.min(x + 1.0));
                    let beside = x + 1.0 - (enter + leave) / 2.0;
                    let share =
                        if left < right { (enter - left + (leave - enter) * beside) / (right - left) } else { beside };
                    to_fixed((lower - upper) * share)
                } else {
                    to_fixed(lower - row as f64) - to_fixed(upper - row as f64)
                };
                *step = step.wrapping_add(if adds { area.wrapping_sub(before) } else { before.wrapping_sub(area) });
                before = area;
                if x >= right {
                    break;
                }
            }
            (upper, upper_x) = (lower, lower_x);
        }
    }
    steps
}

fn render<T: Real>(shape: &Shape<'_, T>, signs: &[f64], shift: T, band: &Region, pixels: &mut [T]) {
    let edges = edges_of(shape, signs, shift, band);
    if edges.is_empty() {
        return;
    }
    let width = band.columns.len();
    for (steps, pixels) in area_steps(&edges, band).chunks_exact(width).zip(pixels.chunks_exact_mut(width)) {
        let (mut area, mut value) = (0u64, T::zero());
        for (steps, pixels) in steps.chunks(8).zip(pixels.chunks_mut(8)) {
            if let Some(pixels) = pixels.first_chunk_mut()
                && steps[..8].iter().fold(0, |any, step| any | step) == 0
            {
                *pixels = [value; 8];
                continue;
            }
            for (&step, pixel) in steps.iter().zip(pixels) {
                area = area.wrapping_add(step);
                value = T::of((area.cast_signed() as f64).abs() / ONE as f64);
                *pixel = value;
            }
        }
    }
}

/// A stretch of an edge, from 0 at its start to 1 at its end.
#[derive(Clone, Copy)]
struct Stretch {
    begin: f64,
    end: f64,
    weight: f64,
}

impl Stretch {
    /// The parts in each of the first `count` rows or columns, where the edge is at `start + t * step`.
    /// One that runs along the border between two pixels counts half for each.
    fn split(self, start: f64, step: f64, count: usize) -> impl Iterator<Item = (usize, Self)> {
        let (one, other) = (start + self.begin * step, start + self.end * step);
        let pixels = (one.min(other).ceil() - 1.0) as usize..((one.max(other) + 1.0) as usize).min(count);
        pixels.map(move |pixel| {
            let (low, high) = (pixel as f64 - start, pixel as f64 + 1.0 - start);
            if step == 0.0 {
                return (pixel, Self { weight: self.weight / if low * high == 0.0 { 2.0 } else { 1.0 }, ..self });
            }
            let [one, other] = [low, high].map(|border| (border / step).clamp(self.begin, self.end));
            (pixel, Self { begin: one.min(other), end: one.max(other), ..self })
        })
    }
}

/// `upstream` is the loss's gradient for the band's pixels.
fn differentiate<T: Real>(
    shape: &Shape<'_, T>,
    signs: &[f64],
    shift: T,
    band: &Region,
    upstream: &[T],
) -> Vec<EdgeGradient<T>> {
    let (edges, width) = (edges_of(shape, signs, shift, band), band.columns.len());
    if edges.is_empty() {
        return Vec::new();
    }
    let mut areas = area_steps(&edges, band);
    for row in areas.chunks_exact_mut(width) {
        row.iter_mut().fold(0u64, |before, area| {
            *area = area.wrapping_add(before);
            *area
        });
    }
    let pull_of = |&(ref edge, weight): &(Edge<f64>, f64)| {
        let ([dx, dy], mut whole, mut towards_end) = (edge.step(), 0.0, 0.0);
        for (row, in_row) in (Stretch { begin: 0.0, end: 1.0, weight }).split(edge.from[1], dy, band.rows.len()) {
            for (column, piece) in in_row.split(edge.from[0], dx, width) {
                let pixel = row * width + column;
                // Where the outline has crossed itself, more signed area means less coverage.
                let slope = if areas[pixel].wrapping_add(SLACK) <= ONE + 2 * SLACK { 1.0 } else { -1.0 };
                let integral = upstream[pixel].as_f64() * slope * piece.weight * (piece.end - piece.begin);
                whole += integral;
                towards_end += integral * (piece.begin + piece.end) / 2.0;
            }
        }
        let towards_start = whole - towards_end;
        (edge.ends, [towards_start * dy, -towards_start * dx, towards_end * dy, -towards_end * dx].map(T::of))
    };
    edges.iter().map(pull_of).collect()
}

pub(super) struct Coverage<T> {
    shift: T,
    gradients: Vec<EdgeGradient<T>>,
}

impl<T: Real> Coverage<T> {
    pub fn new(settings: &Settings<T>) -> Self {
        Self { shift: settings.falloff.shift, gradients: Vec::new() }
    }
}

impl<T: Real> Rasterizer<T> for Coverage<T> {
    fn render<'p>(&mut self, band: &Band<T>, pixels: &'p mut [MaybeUninit<T>]) -> Result<&'p mut [T]> {
        pixels.fill(MaybeUninit::new(T::zero()));
        // SAFETY: they have just been written.
        let pixels = unsafe { pixels.assume_init_mut() };
        render(&band.shape, &band.shape.ring_signs(), self.shift, &band.region, pixels);
        Ok(pixels)
    }

    fn differentiate(&mut self, band: &Band<T>, upstream: &[T]) -> Result<&[EdgeGradient<T>]> {
        self.gradients = differentiate(&band.shape, &band.shape.ring_signs(), self.shift, &band.region, upstream);
        Ok(&self.gradients)
    }
}
