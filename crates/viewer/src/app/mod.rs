//! The desktop viewer.

mod charts;
mod examples;
mod files;
mod job;
mod source;
mod stage;
mod viewer;
mod views;
mod widgets;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::Duration;

use polykern_io::ReadOptions;

use crate::compute::Device;
use crate::draw::offscreen::Offscreen;
use crate::{Error, Picture, Result, Scene, Theme};
#[doc(hidden)]
pub use viewer::Viewer;
pub use views::ViewName;

/// What the viewer opens with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Point files or a COCO file. With none, each view has a built-in example.
    pub files: Vec<PathBuf>,
    /// How to read them.
    pub read: ReadOptions,
    /// The first view. By default it suits the files.
    pub view: Option<ViewName>,
    /// Where the operations run.
    pub device: Device,
    /// The colours: by default the scene's, or else dark.
    pub theme: Option<Theme>,
    /// The window's width and height.
    pub size: [usize; 2],
    /// A finished scene, shown as a view of its own.
    pub scene: Option<Scene>,
}

impl Default for Options {
    fn default() -> Self {
        let (files, read) = Default::default();
        Self { files, read, view: None, device: Device::default(), theme: None, size: [1360, 840], scene: None }
    }
}

impl Options {
    fn theme(&self) -> Theme {
        self.theme.or(self.scene.as_ref().map(|scene| scene.theme)).unwrap_or(Theme::Dark)
    }
}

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
    let native = eframe::NativeOptions {
        viewport: viewport.with_icon(examples::icon()),
        dithering: false,
        ..Default::default()
    };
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

/// A picture of the window once its first view is computed. It needs no display or GPU.
///
/// # Errors
/// If a file cannot be read, or the view's operation fails.
pub fn screenshot(options: &Options) -> Result<Picture> {
    Picture::check_size(options.size)?;
    let mut viewer = Viewer::new(options)?;
    let density = (options.size[0] as f32 / 1600.0).max(1.0);
    let mut screen = Offscreen::new(options.size, density, options.theme());
    // egui sizes a widget in one frame and places it in the next.
    let mut quiet_frames = 0;
    while quiet_frames < 3 {
        screen.run(|ui| viewer.show(ui));
        quiet_frames = if viewer.is_busy() { 0 } else { quiet_frames + 1 };
        std::thread::sleep(Duration::from_millis(if quiet_frames == 0 { 40 } else { 0 }));
    }
    viewer.failure().map_or_else(|| Ok(Picture(screen.finish())), |message| Err(Error::Invalid(message)))
}

impl eframe::App for Viewer {
    fn ui(&mut self, ui: &mut egui::Ui, _: &mut eframe::Frame) {
        self.show(ui);
    }
}
