//! The grid of a scene that shows clouds side by side. Every pane has the same camera.

use egui::{Pos2, Rect, Vec2, vec2};

use crate::scene::Scene;

/// The title above the panes and the legend below them take this much each.
const BORDER: f32 = 62.0;
/// The space around a picture with the title and the legend, and around a pane with its caption.
const WHOLE_MARGIN: Vec2 = vec2(48.0, 140.0);
const PANE_MARGIN: Vec2 = vec2(28.0, 44.0);

/// The part of the screen that one camera's picture fills.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Pane {
    pub area: Rect,
    /// The size that a fitted scene has in it.
    pub space: Vec2,
}

pub(crate) struct Panes(Vec<Pane>);

impl Panes {
    pub fn new(scene: &Scene, screen: Rect) -> Self {
        let pane = |area: Rect, margin: Vec2| Pane { area, space: (area.size() - margin).max(area.size() / 2.0) };
        let count = scene.panes.len();
        if count < 2 {
            return Self(vec![pane(screen, WHOLE_MARGIN)]);
        }
        let grid = screen.shrink2(vec2(0.0, BORDER.min(screen.height() / 6.0)));
        let cell = |columns: usize| grid.size() / vec2(columns as f32, count.div_ceil(columns) as f32);
        let columns = (1..=count).rev().max_by(|&a, &b| cell(a).min_elem().total_cmp(&cell(b).min_elem())).unwrap_or(1);
        let corner = |at: usize| grid.min + cell(columns) * vec2((at % columns) as f32, (at / columns) as f32);
        Self((0..count).map(|at| pane(Rect::from_min_size(corner(at), cell(columns)), PANE_MARGIN)).collect())
    }

    pub fn get(&self, index: usize) -> Pane {
        self.0[index.min(self.0.len() - 1)]
    }

    pub fn nearest(&self, place: Pos2) -> Pane {
        let distance = |pane: &&Pane| pane.area.distance_sq_to_pos(place);
        *self.0.iter().min_by(|a, b| distance(a).total_cmp(&distance(b))).expect("there is always a pane")
    }
}
