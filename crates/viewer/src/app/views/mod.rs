//! One view for each family: its controls, its job and its scene.

mod boxes;
mod clouds;
mod given;
mod masks;
mod matching;
mod photos;
mod samples;
mod voxels;

use egui::Ui;
use polykern_io::{Attribute, Column, Scalar};

pub(super) use photos::PhotoFolder;
pub(super) use {
    boxes::Boxes, clouds::Clouds, given::Given, masks::Masks, matching::Matching, samples::Samples, voxels::Voxels,
};

use super::cloud_list::CloudList;
use super::examples;
use super::files::Export;
use super::job::{JobContext, Status};
use super::viewport::Pointer;
use crate::Scene;
use crate::compute::ScoreOptions;

const ORBIT_HELP: &str = "Drag to orbit  ·  right-drag to pan  ·  scroll to zoom";

pub(super) trait View {
    /// Takes its clouds from the list, in every frame.
    fn follow(&mut self, _list: &CloudList) {}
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
    /// The clouds, coloured by their attributes or by their distance to the target.
    Clouds,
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
    pub(super) const ALL: [Self; 6] =
        [Self::Clouds, Self::Samples, Self::Matching, Self::Masks, Self::Boxes, Self::Voxels];

    pub(super) fn title(self) -> &'static str {
        ["Clouds", "Samples", "Matching", "Masks", "Boxes", "Voxels"][self as usize]
    }

    pub(super) fn shows_clouds(self) -> bool {
        !matches!(self, Self::Masks | Self::Boxes)
    }

    /// The view of the open clouds, or of an example where nothing suitable is open.
    pub(super) fn view(self, list: &CloudList, scores: ScoreOptions) -> Box<dyn View> {
        let scan_or = |example: fn() -> _| if list.is_example { example() } else { list.selected().clone() };
        match self {
            Self::Clouds => Box::new(Clouds::new(scores)),
            Self::Samples => Box::new(Samples::new(scan_or(examples::knot))),
            Self::Matching => Box::new(Matching::new(examples::rings())),
            Self::Masks => Box::new(Masks::new(None, PhotoFolder::default())),
            Self::Boxes => Box::new(Boxes::new(None, PhotoFolder::default())),
            Self::Voxels => Box::new(Voxels::new(scan_or(examples::village))),
        }
    }
}

impl std::str::FromStr for ViewName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|view| view.title().eq_ignore_ascii_case(name));
        found.ok_or_else(|| "the views are clouds, samples, matching, masks, boxes and voxels".into())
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
