//! Scenes from the inputs and results of polykern's operations.
//!
//! Each function takes arrays as the operations return them, with any dimension type. [`points()`] draws a batch
//! as a grid, and the others take only a batch of one. Indices are any integers, in an array, a slice or a `Vec`.

mod inputs;
mod points;

use ndarray::{ArrayRef, Dimension};
use num_traits::AsPrimitive;

use crate::scene::boxes::{GivenMatches, Matches};
use crate::scene::matching::Pairs;
use crate::scene::samples::CloudColors;
use crate::scene::{self, Colormap, Kind, Scale, Scene, color};
use crate::{Error, Result};
use inputs::{Indices, Table, check_length};
pub use points::{grid, points};

/// A cloud of shape `[N, 2]` or `[N, 3]` and its samples, coloured by their order. An index of −1 is skipped.
///
/// # Errors
/// If a shape is wrong, a coordinate is not finite, or an index is out of range.
pub fn samples<'a>(
    points: &ArrayRef<impl Copy + Into<f64>, impl Dimension>,
    indices: impl IntoIterator<Item = &'a (impl Copy + TryInto<i64> + 'a)>,
) -> Result<Scene> {
    let cloud = Table::of("points", points)?.cloud()?;
    let indices = Indices::of("indices", indices).within(-1, cloud.positions.len())?;
    let samples: Vec<usize> = indices.into_iter().filter_map(|index| index.try_into().ok()).collect();
    Ok(scene::samples::scene(&cloud, &CloudColors::PLAIN, &samples))
}

/// Two clouds and a line from each point of `x` to its partner in `y`, coloured by length. −1 is no partner.
///
/// # Errors
/// If a shape is wrong, a coordinate is not finite, or an index is out of range.
pub fn matching<'a>(
    x: &ArrayRef<impl Copy + Into<f64>, impl Dimension>,
    y: &ArrayRef<impl Copy + Into<f64>, impl Dimension>,
    assignment: impl IntoIterator<Item = &'a (impl Copy + TryInto<i64> + 'a)>,
) -> Result<Scene> {
    let (x, y) = (Table::of("x", x)?.cloud()?, Table::of("y", y)?.cloud()?);
    let assignment = Indices::of("assignment", assignment).one_for_each(x.positions.len(), "point of x")?;
    let partners: Vec<Option<usize>> =
        assignment.within(-1, y.positions.len())?.into_iter().map(|index| index.try_into().ok()).collect();
    Ok(Pairs::new([&x, &y], &partners).scene(usize::MAX, usize::MAX, 0.0))
}

/// An image of shape `[height, width]`. [`Scene::polygon`] draws outlines over it.
///
/// # Errors
/// If the shape is wrong, or the image has no pixels.
pub fn mask(image: &ArrayRef<impl Copy + Into<f64>, impl Dimension>) -> Result<Scene> {
    let Table { values, columns, .. } = Table::of("image", image)?;
    if values.is_empty() {
        return Err(Error::Invalid(format!("image has shape {:?}; it needs at least one pixel", image.shape())));
    }
    Ok(scene::mask::scene("value", values.into(), columns))
}

/// Ground-truth boxes and their positive and ignored anchors, with a warning for a box that has none.
///
/// Boxes are rows of x₁, y₁, x₂, y₂. With `high`, a positive anchor whose IoU is lower is shown as rescued.
///
/// # Errors
/// If a shape is wrong, a coordinate is not finite, or a match is out of range.
pub fn boxes<'a>(
    boxes: &ArrayRef<impl Copy + Into<f64>, impl Dimension>,
    anchors: &ArrayRef<impl Copy + Into<f64>, impl Dimension>,
    matches: impl IntoIterator<Item = &'a (impl Copy + TryInto<i64> + 'a)>,
    high: Option<f64>,
) -> Result<Scene> {
    let (boxes, anchors) = (Table::of("boxes", boxes)?.rows(4)?, Table::of("anchors", anchors)?.rows(4)?);
    let matches = Indices::of("matches", matches).one_for_each(anchors.len(), "anchor")?.within(-2, boxes.len())?;
    let found = Matches { boxes: &boxes, names: &[], anchors: &anchors, matches: &matches, high: high.unwrap_or(0.0) };
    let scene = found.scene(None, true);
    let given = GivenMatches { boxes: boxes.into(), anchors: anchors.into(), matches: matches.into(), high };
    Ok(Scene { kind: Kind::Boxes(given), ..scene })
}

/// Voxels from rows of (batch, z, y, x) or (z, y, x), coloured by z.
///
/// # Errors
/// If the shape is wrong, or the rows are of more than one item of a batch.
pub fn voxels(coords: &ArrayRef<impl AsPrimitive<f64>, impl Dimension>) -> Result<Scene> {
    let centers = Table::converted("coords", coords, AsPrimitive::as_)?.voxel_centers()?;
    let heights = centers.iter().map(|&[.., z]| z).collect();
    Ok(cubes(centers, "z", heights))
}

/// As [`voxels`], coloured by one number for each voxel, such as its count or a channel of its features.
///
/// # Errors
/// As for [`voxels`], and if the number of values is wrong.
pub fn voxel_values<'a>(
    coords: &ArrayRef<impl AsPrimitive<f64>, impl Dimension>,
    values: impl IntoIterator<Item = &'a (impl AsPrimitive<f64> + 'a)>,
) -> Result<Scene> {
    let centers = Table::converted("coords", coords, AsPrimitive::as_)?.voxel_centers()?;
    let values: Vec<f64> = values.into_iter().map(|value| value.as_()).collect();
    check_length("values", values.len(), centers.len(), "voxel")?;
    Ok(cubes(centers, "value", values))
}

fn cubes(centers: Vec<[f64; 3]>, label: &str, values: Vec<f64>) -> Scene {
    scene::voxels::scene(&centers.into(), 1.0, Scale::spanning(label, Colormap::Viridis, &values), values.into())
}

impl Scene {
    /// Draws a polygon of shape `[V, 2]` over a mask or boxes, and names it in the legend.
    ///
    /// # Errors
    /// If the shape is wrong, a coordinate is not finite, or the scene is 3-D.
    pub fn polygon(mut self, name: &str, vertices: &ArrayRef<impl Copy + Into<f64>, impl Dimension>) -> Result<Self> {
        if self.up.is_some() {
            return Err(Error::Invalid("a polygon goes on a scene from mask or boxes, not on one in space".into()));
        }
        let ring = Table::of("vertices", vertices)?.rows(2)?;
        let colors = [color::ORANGE, color::FOREGROUND, color::GREEN, color::PURPLE, color::RED];
        self.add_rings(name, &[ring], colors[self.legend.len() % colors.len()], true);
        Ok(self)
    }
}
