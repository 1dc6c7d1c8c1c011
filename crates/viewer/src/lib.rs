//! Pictures of what polykern's operations do, and the desktop viewer.
//!
//! The functions of [`plot`] turn inputs and results into a [`Scene`]. A scene becomes a [`Picture`] with no
//! display or GPU, shows itself in an evcxr notebook, where it can be turned, and opens in the desktop viewer with [`Scene::show`].
//! The viewer itself is the module `app`. The feature `screenshot` draws it off screen, and `app` adds its window.
//!
//! ```
//! use ndarray::array;
//!
//! let points = array![[0.0, 0.0, 0.0], [1.0, 0.0, 0.5], [0.0, 2.0, 1.0]];
//! let scene = polykern_viewer::plot::samples(&points, &[0, 2])?;
//! assert!(scene.picture([320, 200])?.png().starts_with(b"\x89PNG"));
//! # Ok::<(), polykern_viewer::Error>(())
//! ```

// Only the viewer picks, orbits and draws on a GPU.
#![cfg_attr(not(feature = "app"), allow(dead_code))]

#[cfg(feature = "screenshot")]
pub mod app;
#[cfg(feature = "screenshot")]
pub mod compute;
mod draw;
mod error;
pub mod format;
mod html;
mod picture;
pub mod plot;
mod scene;
mod shared;
mod show;

pub use draw::theme::Theme;
pub use error::{Error, Result};
pub use picture::Picture;
pub use scene::{Axis, Scene};
