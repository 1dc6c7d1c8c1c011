//! What the viewer opens with.

use std::path::PathBuf;

use derive_setters::Setters;
use polykern::DeviceName;
use polykern_io::ReadOptions;

use super::views::ViewName;
use crate::{Scene, Theme};

/// What the viewer opens with.
#[derive(Clone, Debug, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct Options {
    /// Point files or a COCO file. With none, each view has a built-in example.
    pub files: Vec<PathBuf>,
    /// How to read them.
    pub read: ReadOptions,
    /// The folder of the photos that a COCO file names.
    pub images: Option<PathBuf>,
    /// The first view. By default it suits the files.
    pub view: Option<ViewName>,
    /// Where the operations run.
    pub device: DeviceName,
    /// The colours: by default the scene's, or dark without one.
    pub theme: Option<Theme>,
    /// The window's width and height.
    pub size: [usize; 2],
    /// A finished scene, shown as a view of its own.
    pub scene: Option<Scene>,
}

impl Default for Options {
    fn default() -> Self {
        let (files, read) = Default::default();
        Self {
            files,
            read,
            images: None,
            view: None,
            device: DeviceName::Auto,
            theme: None,
            size: [1360, 840],
            scene: None,
        }
    }
}

impl Options {
    pub(super) fn initial_theme(&self) -> Theme {
        self.theme.or(self.scene.as_ref().map(|scene| scene.theme)).unwrap_or(Theme::Dark)
    }
}
