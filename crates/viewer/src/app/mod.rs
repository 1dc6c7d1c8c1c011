//! The desktop viewer.

mod camera_bar;
mod charts;
mod cloud_list;
#[cfg(feature = "app")]
mod dialog;
mod examples;
mod files;
mod job;
mod options;
mod ranking;
mod source;
mod viewer;
mod viewport;
mod views;
mod widgets;
#[cfg(feature = "app")]
mod window;

use std::time::Duration;

use crate::draw::offscreen::Offscreen;
use crate::{Error, Picture, Result};
pub use options::Options;
#[doc(hidden)]
pub use viewer::Viewer;
pub use views::ViewName;
#[cfg(feature = "app")]
pub use window::run;

/// A picture of the window once its first view is computed. It needs no display or GPU.
///
/// # Errors
/// If a file cannot be read, or the view's operation fails.
pub fn screenshot(options: &Options) -> Result<Picture> {
    Picture::check_size(options.size)?;
    let mut viewer = Viewer::new(options)?;
    let density = (options.size[0] as f32 / 1600.0).max(1.0);
    let mut screen = Offscreen::new(options.size, density, options.initial_theme());
    // egui sizes a widget in one frame and places it in the next.
    let mut quiet_frames = 0;
    while quiet_frames < 3 {
        screen.run(|ui| viewer.show(ui));
        quiet_frames = if viewer.is_busy() { 0 } else { quiet_frames + 1 };
        std::thread::sleep(Duration::from_millis(if quiet_frames == 0 { 40 } else { 0 }));
    }
    viewer.failure().map_or_else(|| Ok(Picture(screen.finish())), |message| Err(Error::Invalid(message)))
}
