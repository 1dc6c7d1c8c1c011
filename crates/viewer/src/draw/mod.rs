//! Paints scenes with egui, in a window or off screen.

pub(crate) mod camera;
pub(crate) mod draw_list;
#[cfg(feature = "app")]
pub(crate) mod gpu;
mod legend;
pub(crate) mod offscreen;
pub(crate) mod panes;
mod plane;
mod splat;
mod tags;
pub(crate) mod theme;

use egui::{Color32, Pos2, Rect, TextureHandle, TextureOptions, Ui};

use crate::scene::Scene;
use crate::shared::Memo;
use camera::Camera;
use draw_list::{DrawList, PointStyle};
use panes::Panes;

/// The most points of a layer that the CPU draws while the picture moves.
const DRAFT_POINTS: usize = 200_000;

/// Paints scenes, and keeps the textures of the last one.
#[derive(Default)]
pub(crate) struct Canvas {
    pub style: PointStyle,
    /// Whether the picture is moving, so that speed counts for more than detail.
    pub draft: bool,
    #[cfg(feature = "app")]
    pub gpu: Option<gpu::Renderer>,
    points: Memo<(DrawList, usize, Color32), TextureHandle>,
    plane: plane::Plane,
}

impl Canvas {
    pub fn paint(&mut self, ui: &Ui, screen: Rect, scene: &Scene, camera: &Camera) {
        let (painter, visuals) = (ui.painter_at(screen), ui.visuals());
        let panes = Panes::new(scene, screen);
        let projection = camera.projection(panes.get(0));
        let whole = Rect::from_min_max(Pos2::ZERO, Pos2::new(1.0, 1.0));
        if scene.layers.is_empty() {
            painter.rect_filled(screen, 0.0, visuals.extreme_bg_color);
        } else {
            painter.image(self.draw_layers(ui, screen, scene, camera), screen, whole, Color32::WHITE);
        }
        self.plane.paint(&painter, visuals, scene, &projection);
        legend::draw(&painter, visuals, scene, &projection, &panes, screen);
    }

    fn draw_layers(&mut self, ui: &Ui, screen: Rect, scene: &Scene, camera: &Camera) -> egui::TextureId {
        // Drawing at twice the screen's resolution or more smooths the edges.
        let largest = ui.input(|input| input.max_texture_side) as f32 / screen.size().max_elem();
        let full_density = ui.pixels_per_point().max(2.0).min(largest);
        #[cfg(feature = "app")]
        if let Some(gpu) = &mut self.gpu {
            ui.painter().rect_filled(screen, 0.0, ui.visuals().extreme_bg_color);
            return gpu.draw(&DrawList::new(scene, camera, self.style, screen, full_density));
        }
        let (density, max_points) =
            if self.draft { (full_density.min(1.0), DRAFT_POINTS) } else { (full_density, usize::MAX) };
        // The image holds its own background, which spares a software driver one pass over the screen.
        let key =
            (DrawList::new(scene, camera, self.style, screen, density), max_points, ui.visuals().extreme_bg_color);
        self.points
            .get(key, |(draw_list, max_points, background)| {
                ui.ctx().load_texture(
                    "points",
                    splat::draw(draw_list, *max_points, *background),
                    TextureOptions::LINEAR,
                )
            })
            .id()
    }
}

#[cfg(feature = "screenshot")]
pub(crate) use plane::{LARGEST_TEXTURE, hint, rect};
