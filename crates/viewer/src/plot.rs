//! Scenes from the inputs and results of polykern's operations.
//!
//! Each function takes one item, not a batch. Indices are any integers: `&result` works for an array or a `Vec`.

use ndarray::ArrayRef2;

use crate::scene::boxes::Matches;
use crate::scene::matching::Pairs;
use crate::scene::samples::CloudColors;
use crate::scene::{self, Colormap, Points, Scale, Scene, color};
use crate::{Error, Result};

/// A cloud of shape `[N, 2]` or `[N, 3]` and its samples, coloured by their order. An index of −1 is skipped.
///
/// # Errors
/// If a shape is wrong, a coordinate is not finite, or an index is out of range.
pub fn samples<'a, T, I>(points: &ArrayRef2<T>, indices: impl IntoIterator<Item = &'a I>) -> Result<Scene>
where
    T: Copy + Into<f64>,
    I: Copy + TryInto<i64> + 'a,
{
    let cloud = cloud("points", points)?;
    let indices = checked("indices", indices, -1, cloud.positions.len(), None)?;
    let samples: Vec<usize> = indices.into_iter().filter_map(|index| index.try_into().ok()).collect();
    Ok(scene::samples::scene(&cloud, &CloudColors::PLAIN, &samples))
}

/// Two clouds and a line from each point of `x` to its partner in `y`, coloured by length. −1 is no partner.
///
/// # Errors
/// If a shape is wrong, a coordinate is not finite, or an index is out of range.
pub fn matching<'a, T, I>(
    x: &ArrayRef2<T>,
    y: &ArrayRef2<T>,
    assignment: impl IntoIterator<Item = &'a I>,
) -> Result<Scene>
where
    T: Copy + Into<f64>,
    I: Copy + TryInto<i64> + 'a,
{
    let (x, y) = (cloud("x", x)?, cloud("y", y)?);
    let assignment = checked("assignment", assignment, -1, y.positions.len(), Some((x.positions.len(), "point of x")))?;
    let partners: Vec<Option<usize>> = assignment.into_iter().map(|index| index.try_into().ok()).collect();
    Ok(Pairs::new([&x, &y], &partners).scene(usize::MAX, usize::MAX, 0.0))
}

/// An image of shape `[height, width]`. [`Scene::polygon`] draws outlines over it.
///
/// # Errors
/// If the image has no pixels.
pub fn mask<T: Copy + Into<f64>>(image: &ArrayRef2<T>) -> Result<Scene> {
    if image.is_empty() {
        return Err(Error::Invalid(format!("image has shape {:?}; it needs at least one pixel", image.shape())));
    }
    Ok(scene::mask::scene("value", image.iter().map(|&value| value.into()).collect(), image.ncols()))
}

/// Ground-truth boxes and their positive and ignored anchors, with a warning for a box that has none.
///
/// Boxes are rows of x₁, y₁, x₂, y₂. With `high`, a positive anchor whose IoU is lower is shown as rescued.
///
/// # Errors
/// If a shape is wrong, a coordinate is not finite, or a match is out of range.
pub fn boxes<'a, T, I>(
    boxes: &ArrayRef2<T>,
    anchors: &ArrayRef2<T>,
    matches: impl IntoIterator<Item = &'a I>,
    high: Option<f64>,
) -> Result<Scene>
where
    T: Copy + Into<f64>,
    I: Copy + TryInto<i64> + 'a,
{
    let (boxes, anchors) = (&rows("boxes", boxes, 4)?, &rows("anchors", anchors, 4)?);
    let matches = &checked("matches", matches, -2, boxes.len(), Some((anchors.len(), "anchor")))?;
    Ok(Matches { boxes, names: &[], anchors, matches, high: high.unwrap_or(0.0) }.scene(None, true))
}

/// Voxels from rows of (batch, z, y, x) or (z, y, x), coloured by `values` or else by z.
///
/// # Errors
/// If a shape is wrong, or the rows are of more than one item of a batch.
pub fn voxels<I: Copy + TryInto<i64>>(coords: &ArrayRef2<I>, values: Option<&[f64]>) -> Result<Scene> {
    let coords = coords.map(|&value| value.try_into().map_or(f64::NAN, |value: i64| value as f64));
    let coords: Vec<[f64; 4]> = match coords.ncols() {
        3 => rows("coords", &coords, 3)?.into_iter().map(|[z, y, x]| [0.0, z, y, x]).collect(),
        _ => rows("coords", &coords, 3)?,
    };
    if let Some(other) = coords.iter().find(|row| row[0] != coords[0][0]) {
        let (first, other) = (coords[0][0], other[0]);
        return Err(Error::Invalid(format!(
            "coords has voxels of batch items {first} and {other}; pick the rows of one"
        )));
    }
    let (label, values) =
        values.map_or_else(|| ("z", coords.iter().map(|row| row[1]).collect()), |values| ("value", values.to_vec()));
    check_length("values", values.len(), coords.len(), "voxel")?;
    let centers = Points::from(coords.iter().map(|&[_, z, y, x]| [x, y, z]).collect::<Vec<_>>());
    Ok(scene::voxels::scene(&centers, 1.0, Scale::spanning(label, Colormap::Viridis, &values), values.into()))
}

impl Scene {
    /// Draws a polygon of shape `[V, 2]` over a mask or boxes, and names it in the legend.
    ///
    /// # Errors
    /// If the shape is wrong, a coordinate is not finite, or the scene is 3-D.
    pub fn polygon<T: Copy + Into<f64>>(mut self, name: &str, vertices: &ArrayRef2<T>) -> Result<Self> {
        if self.up.is_some() {
            return Err(Error::Invalid("a polygon goes on a scene from mask or boxes, not on one in space".into()));
        }
        let ring = rows("vertices", vertices, 2)?;
        let colors = [color::ORANGE, color::FOREGROUND, color::GREEN, color::PURPLE, color::RED];
        self.add_rings(name, &[ring], colors[self.legend.len() % colors.len()], true);
        Ok(self)
    }
}

fn cloud<T: Copy + Into<f64>>(name: &str, points: &ArrayRef2<T>) -> Result<Points> {
    Ok(rows(name, points, 2)?.into())
}

/// Rows of `least` to `N` finite values, filled up with zeros.
fn rows<T: Copy + Into<f64>, const N: usize>(name: &str, array: &ArrayRef2<T>, least: usize) -> Result<Vec<[f64; N]>> {
    if !(least..=N).contains(&array.ncols()) {
        let wanted = if least < N { format!("{least} or {N}") } else { N.to_string() };
        return Err(Error::Invalid(format!("{name} has shape {:?}; it needs {wanted} columns", array.shape())));
    }
    let row = |(at, row): (usize, ndarray::ArrayView1<T>)| {
        let values = std::array::from_fn(|column| row.get(column).map_or(0.0, |&value| value.into()));
        match values.iter().find(|value: &&f64| !value.is_finite()) {
            Some(value) => Err(Error::Invalid(format!("{name} has {value} in row {at}; leave that row out"))),
            None => Ok(values),
        }
    };
    array.outer_iter().enumerate().map(row).collect()
}

/// Checks that the indices lie in `lowest..end` and, with `one_for_each`, that there are that many.
fn checked<'a, I: Copy + TryInto<i64> + 'a>(
    name: &str,
    indices: impl IntoIterator<Item = &'a I>,
    lowest: i64,
    end: usize,
    one_for_each: Option<(usize, &str)>,
) -> Result<Vec<i64>> {
    let indices: Vec<i64> = indices.into_iter().map(|&index| index.try_into().unwrap_or(i64::MAX)).collect();
    one_for_each.map_or(Ok(()), |(count, thing)| check_length(name, indices.len(), count, thing))?;
    match indices.iter().position(|index| !(lowest..end as i64).contains(index)) {
        Some(at) => Err(Error::Invalid(format!(
            "{name}[{at}] is {}; it must be from {lowest} to {}",
            indices[at],
            end as i64 - 1
        ))),
        None => Ok(indices),
    }
}

fn check_length(name: &str, length: usize, count: usize, thing: &str) -> Result<()> {
    if length == count {
        return Ok(());
    }
    Err(Error::Invalid(format!("{name} has {length} entries; it needs {count}, one for each {thing}")))
}
