//! Clouds with colours and 3-D boxes, alone or in a grid.

use glam::{DVec2, DVec3};
use ndarray::{ArrayRef, AsArray, Dimension};
use num_traits::AsPrimitive;

use super::inputs::{Table, check_length};
use crate::format::number;
use crate::scene::color::{self, BLUE, GREEN, GREY, ORANGE, PURPLE, RED};
use crate::scene::points::{self, Paint, Painted};
use crate::scene::{Bounds, Colors, Kind, Layer, Points, Scene, Shape};
use crate::{Error, Result};

/// A cloud of shape `[N, 2]` or `[N, 3]`, or a grid of the clouds of a batch `[B, N, 2]` or `[B, N, 3]`.
///
/// [`Scene::color`] and [`Scene::rgb`] colour the points, and [`Scene::boxes`] adds 3-D boxes.
///
/// ```
/// use ndarray::array;
///
/// let points = array![[0.0, 0.0, 0.0], [1.0, 0.0, 0.5], [0.0, 2.0, 1.0]];
/// let car = array![[0.5, 1.0, 0.5, 4.0, 2.0, 1.5, 0.3]];
/// let scene = polykern_viewer::plot::points(&points)?.color("intensity", &[0.1, 0.9, 0.4])?.boxes("car", &car)?;
/// # Ok::<(), polykern_viewer::Error>(())
/// ```
///
/// # Errors
/// If the shape is wrong, or a coordinate is not finite.
pub fn points(points: &ArrayRef<impl Copy + Into<f64>, impl Dimension>) -> Result<Scene> {
    let items = Table::batch("points", points)?;
    let is_batch = items.len() > 1;
    let name = |at: usize| if is_batch { format!("item {at}") } else { String::new() };
    grid_of(items.into_iter().enumerate().map(|(at, item)| (name(at), item)).collect())
}

/// A grid of clouds of any sizes, each with its caption. All are seen through one camera.
///
/// # Errors
/// As for [`points()`].
pub fn grid<'a, T: Copy + Into<f64> + 'a, D: Dimension>(
    clouds: impl IntoIterator<Item = (impl Into<String>, impl AsArray<'a, T, D>)>,
) -> Result<Scene> {
    let mut named = Vec::new();
    for (caption, cloud) in clouds {
        let caption = caption.into();
        let name = if caption.is_empty() { "points".into() } else { format!("points ({caption})") };
        named.push((caption, Table::of(&name, &cloud.into())?));
    }
    grid_of(named)
}

fn grid_of(named: Vec<(String, Table)>) -> Result<Scene> {
    if named.is_empty() {
        return Err(Error::Invalid("points is a batch of no clouds; give at least one".into()));
    }
    let clouds: Vec<Points> = named.iter().map(|(_, table)| table.cloud()).collect::<Result<_>>()?;
    let painted =
        named.iter().zip(&clouds).map(|((name, _), points)| Painted { name, points, paint: Paint::Solid(GREY) });
    Ok(points::scene(&painted.collect::<Vec<_>>(), true))
}

/// The twelve edges of a box of x, y, z, dx, dy, dz and yaw, and on its top an arrowhead that shows its heading.
fn edges([x, y, z, length, width, height, yaw]: [f64; 7]) -> impl Iterator<Item = [[f64; 3]; 2]> {
    let place = move |unit: DVec3| {
        let offset = unit * DVec3::new(length, width, height) / 2.0;
        (DVec2::from_angle(yaw).rotate(offset.truncate()).extend(offset.z) + DVec3::new(x, y, z)).to_array()
    };
    let corner = |bits: usize| DVec3::from([1, 2, 4].map(|bit| if bits & bit == 0 { -1.0 } else { 1.0 }));
    let pairs = (0..8).flat_map(|bits| [1, 2, 4].map(|bit| (bits, bits | bit))).filter(|(from, to)| from != to);
    let arrowhead = [-1.0, 1.0].map(|side| [DVec3::new(0.5, side, 1.0), DVec3::new(1.0, 0.0, 1.0)]);
    pairs.map(move |(from, to)| [corner(from), corner(to)]).chain(arrowhead).map(move |ends| ends.map(place))
}

impl Scene {
    /// Colours the points of [`points()`] or [`grid`] by one number each, cloud after cloud. A few whole numbers are
    /// shown as classes, and NaN is grey. `name` goes in the legend.
    ///
    /// # Errors
    /// If the number of values is wrong, or the scene is of another kind.
    pub fn color<'a>(
        self,
        name: &str,
        values: impl IntoIterator<Item = &'a (impl AsPrimitive<f64> + 'a)>,
    ) -> Result<Self> {
        self.colored(name, values.into_iter().map(|value| value.as_()).collect())
    }

    fn colored(self, name: &str, values: Vec<f64>) -> Result<Self> {
        self.repainted(values.len(), |rows| Paint::Values(name, values[rows].to_vec().into()))
    }

    /// Gives each point its own red, green and blue: from 0 to 1 or, if any value is above 1, from 0 to 255.
    ///
    /// # Errors
    /// If the shape is wrong, a value is out of range, or the scene is of another kind.
    pub fn rgb(self, colors: &ArrayRef<impl Copy + Into<f64>, impl Dimension>) -> Result<Self> {
        self.with_own_colors(&Table::batch("color", colors)?)
    }

    fn with_own_colors(self, tables: &[Table]) -> Result<Self> {
        let colors = tables.iter().map(|table| table.rows::<3>(3)).collect::<Result<Vec<_>>>()?.concat();
        if let Some(&value) = colors.as_flattened().iter().find(|value| !(0.0..=255.0).contains(*value)) {
            let value = number(value);
            return Err(Error::Invalid(format!("color has {value}; give red, green and blue from 0 to 1, or to 255")));
        }
        let factor = if colors.as_flattened().iter().all(|&value| value <= 1.0) { 255.0 } else { 1.0 };
        let color = |rgb: &[f64; 3]| {
            let [r, g, b] = rgb.map(|value| (value * factor).round() as u8);
            [r, g, b, 255]
        };
        self.repainted(colors.len(), |rows| Paint::Each(colors[rows].iter().map(color).collect()))
    }

    /// How many entries of the legend are classes of points.
    fn classes(&self, what: &str) -> Result<usize> {
        match self.kind {
            Kind::Points { classes } => Ok(classes),
            _ => Err(Error::Invalid(format!("{what} go on a scene from plot::points or plot::grid"))),
        }
    }

    /// `paint` gets the rows of each cloud, out of `count`.
    fn repainted<'a>(mut self, count: usize, paint: impl Fn(std::ops::Range<usize>) -> Paint<'a>) -> Result<Self> {
        let classes = self.classes("colours")?;
        let cloud = |layer: &Layer| match layer.shape {
            Shape::Dot(spacing) => Some(Points { positions: layer.points.clone(), bounds: self.bounds, spacing }),
            _ => None,
        };
        let clouds: Vec<Points> = self.layers.iter().filter_map(cloud).collect();
        check_length("color", count, clouds.iter().map(|cloud| cloud.positions.len()).sum(), "point")?;
        let mut painted = Vec::new();
        let mut end = 0;
        for (points, name) in clouds.iter().zip(&self.panes) {
            end += points.positions.len();
            painted.push(Painted { name, points, paint: paint(end - points.positions.len()..end) });
        }
        let Scene { layers, legend, scale, kind, .. } = points::scene(&painted, true);
        self.layers.splice(..layers.len(), layers);
        self.legend.splice(..classes, legend);
        Ok(Self { scale, kind, ..self })
    }

    /// Adds boxes to a scene of [`points()`] or [`grid`], and names them in the legend.
    ///
    /// A box is the x, y and z of its centre, dx, dy, dz, and the yaw about z. Boxes of shape `[M, 7]` are drawn on
    /// every cloud, and `[B, M, 7]` gives each cloud its own. A box with no size is padding, and is left out.
    ///
    /// # Errors
    /// If the shape is wrong, a number is not finite, or the scene is of another kind.
    pub fn boxes(self, name: &str, boxes: &ArrayRef<impl Copy + Into<f64>, impl Dimension>) -> Result<Self> {
        self.with_boxes(name, &Table::batch("boxes", boxes)?, boxes.ndim() == 3)
    }

    fn with_boxes(mut self, name: &str, tables: &[Table], is_batch: bool) -> Result<Self> {
        let color = match self.classes("3-D boxes")? {
            0 => [RED, BLUE, ORANGE, PURPLE, GREEN][self.legend.len() % 5],
            _ => color::class(self.legend.len()),
        };
        if is_batch {
            check_length("boxes", tables.len(), self.panes.len(), "cloud")?;
        }
        for (pane, table) in tables.iter().cycle().take(self.panes.len()).enumerate() {
            let boxes = table.rows::<7>(7)?.into_iter().filter(|one| one[3..6] != [0.0; 3]);
            let lines: Vec<[[f64; 3]; 2]> = boxes.flat_map(edges).collect();
            let [starts, ends] = [0, 1].map(|end| lines.iter().map(|line| line[end]).collect());
            self.bounds = lines.as_flattened().iter().fold(self.bounds, |all, &end| all.join(Bounds(end, end)));
            self.layers.push(Layer {
                ends: Some(ends),
                pane,
                ..Layer::new(name, Shape::Line, starts, Colors::Solid(color))
            });
        }
        self.legend.push((color, name.into()));
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_is_drawn_where_points_in_boxes_finds_it() {
        let one = [1.0, -2.0, 3.0, 4.0, 2.0, 1.0, 0.6];
        let (center, lines) = (DVec3::new(1.0, -2.0, 3.0), edges(one).collect::<Vec<_>>());
        assert_eq!(lines.len(), 14);
        for (stretch, found) in [(0.99, 0), (1.01, -1)] {
            let ends: Vec<[f64; 3]> =
                lines.as_flattened().iter().map(|&end| center.lerp(end.into(), stretch).into()).collect();
            let inside = polykern::points_in_boxes(&ndarray::aview2(&ends), &ndarray::aview2(&[one])).unwrap();
            assert!(inside.iter().all(|&index| index == found), "{inside}");
        }
        let tip = DVec3::from(lines[13][1]) - center;
        assert!((tip.y.atan2(tip.x) - 0.6).abs() < 1e-12);
    }
}
