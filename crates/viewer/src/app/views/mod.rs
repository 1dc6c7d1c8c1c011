//! One view for each family: its controls, its job and its scene.

mod boxes;
mod masks;
mod matching;
mod photos;
mod samples;
mod voxels;

use egui::Ui;
use polykern_io::{Attribute, Column, Scalar};

pub(super) use photos::PhotoFolder;
pub(super) use {boxes::Boxes, masks::Masks, matching::Matching, samples::Samples, voxels::Voxels};

use super::files::Export;
use super::job::{JobContext, Status};
use super::viewport::Pointer;
use super::{examples, widgets};
use crate::Scene;

const ORBIT_HELP: &str = "Drag to orbit  ·  right-drag to pan  ·  scroll to zoom";

pub(super) trait View {
    /// Fills the side panel.
    fn controls(&mut self, ui: &mut Ui);
    /// Takes finished results, and starts the work that the controls ask for.
    fn compute(&mut self, _jobs: &JobContext) {}
    fn scene(&mut self) -> Scene;
    fn react(&mut self, _pointer: &Pointer) {}
    /// Whether the view is dragging something, so that the camera must stay.
    fn is_grabbing(&self) -> bool {
        false
    }
    fn status(&self) -> Status {
        Status::default()
    }
    fn exports(&self) -> Vec<Export> {
        Vec::new()
    }
    /// What the mouse does.
    fn help(&self) -> &'static str {
        ORBIT_HELP
    }
}

/// A view of the viewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ViewName {
    /// Farthest point sampling.
    Samples,
    /// The earth mover's distance.
    Matching,
    /// Polygon rasterization.
    Masks,
    /// Proposal matching.
    Boxes,
    /// Voxels and the rows that a convolution gathers.
    Voxels,
}

impl ViewName {
    pub(super) const ALL: [Self; 5] = [Self::Samples, Self::Matching, Self::Masks, Self::Boxes, Self::Voxels];

    pub(super) fn title(self) -> &'static str {
        ["Samples", "Matching", "Masks", "Boxes", "Voxels"][self as usize]
    }

    pub(super) fn example(self) -> Box<dyn View> {
        match self {
            Self::Samples => Box::new(Samples::new(examples::knot())),
            Self::Matching => {
                let [first, second] = examples::rings();
                Box::new(Matching::new(first, Some(second)))
            }
            Self::Masks => Box::new(Masks::new(None, PhotoFolder::default())),
            Self::Boxes => Box::new(Boxes::new(None, PhotoFolder::default())),
            Self::Voxels => Box::new(Voxels::new(examples::village())),
        }
    }
}

impl std::str::FromStr for ViewName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|view| view.title().eq_ignore_ascii_case(name));
        found.ok_or_else(|| "the views are samples, matching, masks, boxes and voxels".into())
    }
}

/// A scene from a notebook is shown as it is.
impl View for Scene {
    fn controls(&mut self, ui: &mut Ui) {
        widgets::section(ui, "Scene");
        ui.label(&self.title);
        widgets::hint(ui, "This scene came from a program. Point at it for indices and values.");
    }

    fn scene(&mut self) -> Scene {
        self.clone()
    }

    fn help(&self) -> &'static str {
        if self.up.is_some() { ORBIT_HELP } else { "Drag to pan  ·  scroll to zoom" }
    }
}

fn floats(name: &str, values: impl IntoIterator<Item = f64>) -> Attribute {
    Attribute::numbers(name, Column::new(Scalar::F64, values))
}

/// A column of indices, with −1 for none.
fn indices(name: &str, values: impl IntoIterator<Item = Option<usize>>) -> Attribute {
    Attribute::numbers(
        name,
        Column::new(Scalar::I32, values.into_iter().map(|index| index.map_or(-1.0, |index| index as f64))),
    )
}
