//! What a scene is made of.

use glam::DVec3;
use polykern_io::Cloud;
use serde::{Deserialize, Serialize};

use super::color::{Color, Scale};
use crate::shared::{Buffer, Shared};

/// The axis that points up on the screen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Axis {
    X,
    Y,
    #[default]
    Z,
}

impl Axis {
    pub(crate) const NAMED: [(Self, &str); 3] = [(Self::X, "x"), (Self::Y, "y"), (Self::Z, "z")];
}

impl std::str::FromStr for Axis {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::NAMED.into_iter().find(|(_, known)| known.eq_ignore_ascii_case(name));
        found.map(|(axis, _)| axis).ok_or_else(|| format!("up must be \"x\", \"y\" or \"z\", not {name:?}"))
    }
}

/// Only what lies within this range along the axis is drawn.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Slice {
    pub axis: Axis,
    pub range: [f64; 2],
}

impl Slice {
    /// Whether a dot or cube lies in the slice, or a line reaches into it.
    #[inline]
    pub fn holds(&self, layer: &Layer, at: usize) -> bool {
        let axis = self.axis as usize;
        let start = layer.position(at)[axis];
        let end = if layer.shape == Shape::Line { layer.ends()[at][axis] } else { start };
        start.max(end) >= self.range[0] && start.min(end) <= self.range[1]
    }
}

/// The least and the greatest corner of a box.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bounds(pub [f64; 3], pub [f64; 3]);

impl Bounds {
    pub fn around(points: impl IntoIterator<Item = [f64; 3]>) -> Self {
        points.into_iter().map(|point| Self(point, point)).reduce(Self::join).unwrap_or_default()
    }

    pub fn join(self, other: Self) -> Self {
        Self(DVec3::min(self.0.into(), other.0.into()).into(), DVec3::max(self.1.into(), other.1.into()).into())
    }

    pub fn center(self) -> DVec3 {
        DVec3::midpoint(self.0.into(), self.1.into())
    }

    /// The length of the diagonal, or 1 for a single point.
    pub fn size(self) -> f64 {
        Some(DVec3::distance(self.0.into(), self.1.into())).filter(|size| size.is_normal()).unwrap_or(1.0)
    }
}

/// Positions and the box around them.
#[derive(Clone, PartialEq)]
pub(crate) struct Points {
    pub positions: Buffer<[f64; 3]>,
    pub bounds: Bounds,
    /// The typical distance from a point to its sixth nearest.
    pub spacing: f64,
}

impl From<Vec<[f64; 3]>> for Points {
    fn from(positions: Vec<[f64; 3]>) -> Self {
        Self {
            bounds: Bounds::around(positions.iter().copied()),
            spacing: spacing(&positions),
            positions: positions.into(),
        }
    }
}

/// The median distance to the sixth nearest neighbour, over about twenty of the points.
fn spacing(positions: &[[f64; 3]]) -> f64 {
    let sixth_nearest = |&probe: &[f64; 3]| {
        let mut nearest = [f64::MAX; 7];
        for &other in positions {
            let distance = DVec3::distance_squared(probe.into(), other.into());
            if distance < nearest[6] {
                nearest[6] = distance;
                nearest.sort_by(f64::total_cmp);
            }
        }
        nearest[6].sqrt()
    };
    let mut found: Vec<f64> = positions.iter().step_by(positions.len() / 21 + 1).map(sixth_nearest).collect();
    found.sort_by(f64::total_cmp);
    found.get(found.len() / 2).copied().unwrap_or(1.0)
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Shape {
    /// Sized so that a cloud of this spacing looks like a surface.
    Dot(f64),
    /// A small dot that leaves room for lines.
    SmallDot,
    /// A ball that stands out of the cloud around it.
    Marker,
    /// From each point to its end.
    Line,
    /// With edges of this length.
    Cube(f64),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Colors {
    Solid(Color),
    Each(Buffer<Color>),
}

/// Dots, lines or cubes of one style in 3-D.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layer {
    /// What the tooltip calls one of them.
    pub name: String,
    pub shape: Shape,
    pub colors: Colors,
    pub points: Buffer<[f64; 3]>,
    /// Where lines end, and where dots move to as `progress` goes from 0 to 1.
    pub ends: Option<Buffer<[f64; 3]>>,
    pub progress: f64,
    /// Only the first `limit` are shown.
    pub limit: usize,
    /// The index that each has in the user's data, if not its index here.
    pub rows: Option<Buffer<usize>>,
    /// Values to show under the pointer.
    pub tooltip_values: Vec<(String, Buffer<f64>)>,
    /// The cloud that the points are rows of, whose attributes show under the pointer too.
    #[serde(skip)]
    pub cloud: Option<Shared<Cloud>>,
    /// Which of the scene's panes it is in.
    pub pane: usize,
}

impl Layer {
    pub fn new(name: &str, shape: Shape, points: Buffer<[f64; 3]>, colors: Colors) -> Self {
        let limit = points.len();
        Self {
            name: name.into(),
            shape,
            colors,
            points,
            ends: None,
            progress: 0.0,
            limit,
            rows: None,
            tooltip_values: vec![],
            cloud: None,
            pane: 0,
        }
    }

    pub fn with_tooltip(mut self, name: &str, values: Buffer<f64>) -> Self {
        self.tooltip_values.push((name.into(), values));
        self
    }

    /// At most `count` of those shown, evenly spaced from the first on.
    pub fn thinned(self, count: usize) -> Self {
        if self.len() <= count {
            return self;
        }
        let kept: Vec<usize> = (0..count).map(|at| at * self.len() / count).collect();
        self.select(&kept)
    }

    /// Only those at the indices `kept`.
    pub fn select(self, kept: &[usize]) -> Self {
        Self {
            colors: match &self.colors {
                Colors::Each(colors) => Colors::Each(colors.select(kept)),
                solid => solid.clone(),
            },
            points: self.points.select(kept),
            ends: self.ends.as_ref().map(|ends| ends.select(kept)),
            limit: kept.len(),
            rows: Some(kept.iter().map(|&at| self.row(at)).collect()),
            tooltip_values: self
                .tooltip_values
                .iter()
                .map(|(name, values)| (name.clone(), values.select(kept)))
                .collect(),
            ..self
        }
    }

    /// How many are shown.
    pub fn len(&self) -> usize {
        let colors = if let Colors::Each(colors) = &self.colors { colors.len() } else { usize::MAX };
        self.limit.min(self.points.len()).min(self.ends().len()).min(colors)
    }

    pub fn ends(&self) -> &Buffer<[f64; 3]> {
        self.ends.as_ref().unwrap_or(&self.points)
    }

    #[inline]
    pub fn position(&self, at: usize) -> DVec3 {
        let start = DVec3::from(self.points[at]);
        self.ends.as_ref().map_or(start, |ends| start.lerp(ends[at].into(), self.progress))
    }

    pub fn row(&self, at: usize) -> usize {
        self.rows.as_ref().and_then(|rows| rows.get(at).copied()).unwrap_or(at)
    }
}

/// An image whose pixel (row, column) covers the unit square at (column, row).
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Raster {
    pub width: usize,
    pub values: Buffer<f64>,
    pub scale: Scale,
}

impl Raster {
    pub fn height(&self) -> usize {
        self.values.len().checked_div(self.width).unwrap_or(0)
    }
}

/// An image in colour, row by row. It has at least one pixel, and fits in a texture.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Photo {
    pub width: usize,
    pub pixels: Buffer<Color>,
}

/// A drawing in the plane.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Figure {
    Outline {
        ring: Vec<[f64; 2]>,
        color: Color,
        handles: bool,
    },
    /// A box with a label is drawn bold. `hint` shows under the pointer.
    Box {
        corners: [f64; 4],
        color: Color,
        label: Option<String>,
        hint: String,
    },
    /// Stretched over `corners`, behind everything else, and cut to the scene's bounds.
    Photo {
        photo: Photo,
        corners: [f64; 4],
    },
    /// The outline of an image of this width and height.
    ImageBorder([f64; 2]),
    Dots(Buffer<[f64; 2]>),
    Arrow {
        from: [f64; 2],
        to: [f64; 2],
        color: Color,
    },
}
