//! Paints scenes with egui, in a window or off screen.

pub(crate) mod camera;
#[cfg(feature = "app")]
pub(crate) mod gpu;
mod legend;
pub(crate) mod offscreen;
mod plane;
pub(crate) mod shot;
mod splat;
pub(crate) mod theme;

use egui::{Color32, Pos2, Rect, TextureHandle, TextureOptions, Ui};

use crate::scene::{Raster, Scene};
use crate::shared::Memo;
use camera::Camera;
use shot::{Look, Shot};

/// What the CPU draws of each layer while the picture moves.
const DRAFT_BUDGET: usize = 200_000;

/// Paints scenes, and keeps the textures of the last one.
#[derive(Default)]
pub(crate) struct Canvas {
    pub look: Look,
    /// Whether the picture is moving, so that speed counts for more than detail.
    pub draft: bool,
    #[cfg(feature = "app")]
    pub gpu: Option<gpu::Renderer>,
    points: Memo<(Shot, usize, Color32), TextureHandle>,
    raster: Memo<Raster, TextureHandle>,
}

impl Canvas {
    pub fn paint(&mut self, ui: &Ui, screen: Rect, scene: &Scene, camera: &Camera) {
        let (painter, visuals) = (ui.painter_at(screen), ui.visuals());
        let projection = camera.projection(screen);
        let whole = Rect::from_min_max(Pos2::ZERO, Pos2::new(1.0, 1.0));
        if scene.layers.is_empty() {
            painter.rect_filled(screen, 0.0, visuals.extreme_bg_color);
        } else {
            painter.image(self.draw_layers(ui, screen, scene, camera), screen, whole, Color32::WHITE);
        }
        if let Some(raster) = scene.raster.as_ref().filter(|raster| raster.height() > 0) {
            let load = |raster: &Raster| {
                ui.ctx().load_texture("raster", plane::image(raster, visuals), TextureOptions::NEAREST)
            };
            let area = plane::rect(&projection, [0.0, 0.0, raster.width as f64, raster.height() as f64]);
            painter.image(self.raster.get(raster.clone(), load).id(), area, whole, Color32::WHITE);
            plane::pixel_values(&painter, visuals, raster, &projection);
        }
        for figure in &scene.figures {
            plane::figure(&painter, visuals, figure, &projection);
        }
        legend::draw(&painter, visuals, scene, &projection, screen);
    }

    fn draw_layers(&mut self, ui: &Ui, screen: Rect, scene: &Scene, camera: &Camera) -> egui::TextureId {
        // At least two pixels to a point smooth the edges.
        let largest = ui.input(|input| input.max_texture_side) as f32 / screen.size().max_elem();
        let fine = ui.pixels_per_point().max(2.0).min(largest);
        #[cfg(feature = "app")]
        if let Some(gpu) = &mut self.gpu {
            ui.painter().rect_filled(screen, 0.0, ui.visuals().extreme_bg_color);
            return gpu.draw(&Shot::new(scene, camera, self.look, screen, fine));
        }
        let (density, budget) = if self.draft { (fine.min(1.0), DRAFT_BUDGET) } else { (fine, usize::MAX) };
        // The image holds its own ground, which spares a software driver one pass over the screen.
        let key = (Shot::new(scene, camera, self.look, screen, density), budget, ui.visuals().extreme_bg_color);
        self.points
            .get(key, |(shot, budget, ground)| {
                ui.ctx().load_texture("points", splat::draw(shot, *budget, *ground), TextureOptions::LINEAR)
            })
            .id()
    }
}

#[cfg(feature = "screenshot")]
pub(crate) use plane::{hint, rect};
