//! The viewer in a native window.

use std::panic::{AssertUnwindSafe, catch_unwind};

use glam::{DVec2, dvec2};

use super::options::Options;
use super::viewer::Viewer;
use crate::scene::Colormap;
use crate::{Error, Picture, Result};

/// Opens the window, and returns when it is closed. Call it on the main thread.
///
/// # Errors
/// If there is no display, a file cannot be read, or the window cannot be drawn.
pub fn run(options: &Options) -> Result<()> {
    const REMEDY: &str = "add --screenshot OUT.png to get a picture without a window";
    Picture::check_size(options.size)?;
    crate::show::check_display(REMEDY)?;
    let mut viewer = Viewer::new(options)?;
    let size = options.size.map(|side| side as f32);
    let viewport = egui::ViewportBuilder::default().with_inner_size(size).with_min_inner_size([760.0, 480.0]);
    let native = eframe::NativeOptions { viewport: viewport.with_icon(icon()), dithering: false, ..Default::default() };
    let create = Box::new(|creation: &eframe::CreationContext| {
        viewer.attach(creation.wgpu_render_state.clone());
        Ok(Box::new(viewer) as Box<dyn eframe::App>)
    });
    // The window system's bindings panic when one of its libraries is missing.
    let cause = match catch_unwind(AssertUnwindSafe(|| eframe::run_native("polykern", native, create))) {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "see the message above".into(),
    };
    Err(Error::Window(format!(
        "the window failed ({cause}); it needs a working display and a Vulkan or OpenGL driver (on Debian: \
         libxkbcommon-x11-0 and mesa-vulkan-drivers), or {REMEDY}"
    )))
}

impl eframe::App for Viewer {
    fn ui(&mut self, ui: &mut egui::Ui, _: &mut eframe::Frame) {
        self.show(ui);
    }
}

/// The window's icon: a sunflower of dots.
fn icon() -> egui::IconData {
    const SIDE: u32 = 64;
    let pixel = |at: u32| {
        let place = dvec2((at % SIDE).into(), (at / SIDE).into()) - 31.5;
        let seed = |seed: f64| DVec2::from_angle(2.4 * seed) * 7.0 * (seed + 0.4).sqrt();
        let hit = (0..14).map(f64::from).find(|&at| place.distance(seed(at)) < 5.2);
        hit.map_or([0; 4], |at| Colormap::Plasma.at(1.0 - at / 16.0))
    };
    egui::IconData { rgba: (0..SIDE * SIDE).flat_map(pixel).collect(), width: SIDE, height: SIDE }
}
