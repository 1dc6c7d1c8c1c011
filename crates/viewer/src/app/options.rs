//! What the viewer opens with.

use std::path::PathBuf;

use derive_setters::Setters;
use polykern::DeviceName;
use polykern_io::ReadOptions;

use super::views::ViewName;
use crate::compute::ScoreOptions;
use crate::{Axis, Scene, Theme};

/// What the viewer opens with.
#[derive(Clone, Debug, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct Options {
    /// Point files, one or two batches or folders of them, or a COCO file. With none, each view has a built-in example.
    pub files: Vec<PathBuf>,
    /// How to read them.
    pub read: ReadOptions,
    /// The folder of the photos that a COCO file names.
    pub images: Option<PathBuf>,
    /// How clouds are scored against the target. The viewer decides for itself when it needs the EMD.
    pub scores: ScoreOptions,
    /// The axis that points up. By default it is y for OBJ files, and z for others.
    pub up: Option<Axis>,
    /// The first view. By default it suits the files.
    pub view: Option<ViewName>,
    /// Where the operations run.
    pub device: DeviceName,
    /// The colours: by default the scene's, or dark without one.
    pub theme: Option<Theme>,
    /// The window's width and height.
    pub size: [usize; 2],
    /// A finished scene, whose data opens in the view that explains it.
    pub scene: Option<Scene>,
}

impl Default for Options {
    fn default() -> Self {
        let (files, read, scores, up) = Default::default();
        Self {
            files,
            read,
            images: None,
            scores,
            up,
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
