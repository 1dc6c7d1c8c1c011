//! Scenes: plain data that says what to draw. The viewer and the notebooks build them with the same functions.

pub(crate) mod boxes;
pub(crate) mod color;
pub(crate) mod mask;
pub(crate) mod matching;
mod parts;
pub(crate) mod points;
pub(crate) mod samples;
pub(crate) mod voxels;

use serde::{Deserialize, Serialize};

use crate::Theme;
pub(crate) use color::{Color, Colormap, Scale};
pub use parts::Axis;
pub(crate) use parts::{Bounds, Colors, Figure, Layer, Photo, Points, Raster, Shape, Slice};

/// What made a scene, which tells the viewer what view to open it in.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) enum Kind {
    #[default]
    Other,
    /// The first `classes` entries of the legend explain the points' colours.
    Points {
        classes: usize,
    },
    Samples,
    Matching,
    Voxels,
    Boxes(boxes::GivenMatches),
    Mask,
}

/// Something to look at. The functions of [`plot`](crate::plot) make one.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Scene {
    pub(crate) kind: Kind,
    pub(crate) title: String,
    /// Whether the user gave the title.
    pub(crate) has_own_title: bool,
    pub(crate) subtitle: String,
    pub(crate) warning: String,
    pub(crate) legend: Vec<(Color, String)>,
    pub(crate) scale: Option<Scale>,
    pub(crate) bounds: Bounds,
    /// None for a flat scene, whose y points down.
    pub(crate) up: Option<Axis>,
    /// The first view's azimuth and elevation, in degrees.
    pub(crate) angles: Option<[f64; 2]>,
    pub(crate) theme: Theme,
    pub(crate) layers: Vec<Layer>,
    /// The captions of pictures that stand side by side. With fewer than two, there is one picture.
    pub(crate) panes: Vec<String>,
    pub(crate) slice: Option<Slice>,
    pub(crate) raster: Option<Raster>,
    pub(crate) figures: Vec<Figure>,
}

impl Scene {
    /// Replaces the title.
    #[must_use]
    pub fn title(self, title: impl Into<String>) -> Self {
        Self { title: title.into(), has_own_title: true, ..self }
    }

    /// Sets the theme, which is light by default.
    #[must_use]
    pub fn theme(self, theme: Theme) -> Self {
        Self { theme, ..self }
    }

    /// Sets the axis that points up in a 3-D scene, which is z by default.
    #[must_use]
    pub fn up(self, axis: Axis) -> Self {
        Self { up: self.up.and(Some(axis)), ..self }
    }

    /// Looks at a 3-D scene from these angles, in degrees: around the up axis, and above the horizon.
    #[must_use]
    pub fn view(self, azimuth: f64, elevation: f64) -> Self {
        Self {
            angles: Some([azimuth, elevation]).filter(|angles| angles.iter().all(|angle| angle.is_finite())),
            ..self
        }
    }
}

impl std::fmt::Debug for Scene {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let lines = [&self.title, &self.subtitle, &self.warning].into_iter().filter(|line| !line.is_empty());
        write!(formatter, "Scene({})", lines.cloned().collect::<Vec<_>>().join("; "))
    }
}
