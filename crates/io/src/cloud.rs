use std::collections::{HashMap, HashSet};

use crate::column::{Column, Scalar};
use crate::error::{Parsed, excerpt};
use crate::origin::Origin;
use crate::surface::{self, Faces};

/// One value for each point.
#[derive(Clone, Debug, PartialEq)]
pub enum Values {
    /// Numbers, in the type that the file gave them.
    Numbers(Column),
    /// Labels from a text table.
    Text(Vec<String>),
}

/// A named column, such as `red` or `intensity`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Attribute {
    /// The column's name.
    pub name: String,
    /// Its values.
    pub values: Values,
}

impl Attribute {
    /// A column of numbers.
    pub fn numbers(name: impl Into<String>, column: Column) -> Self {
        Self { name: name.into(), values: Values::Numbers(column) }
    }

    /// A column of labels.
    pub fn text(name: impl Into<String>, labels: Vec<String>) -> Self {
        Self { name: name.into(), values: Values::Text(labels) }
    }

    /// The numbers, unless this is a column of labels.
    pub fn column(&self) -> Option<&Column> {
        match &self.values {
            Values::Numbers(column) => Some(column),
            Values::Text(_) => None,
        }
    }

    /// A column of a text format that declares no types, as bytes if it is a colour from 0 to 255.
    pub(crate) fn narrowed_if_color(name: &str, column: Column) -> Self {
        let is_byte = COLORS.contains(&name) && column.looks_like_color();
        Self::numbers(name, if is_byte { Column::new(Scalar::U8, column.iter()) } else { column })
    }

    pub(crate) fn len(&self) -> usize {
        match &self.values {
            Values::Numbers(column) => column.len(),
            Values::Text(labels) => labels.len(),
        }
    }

    fn select(&self, rows: &[usize]) -> Self {
        match &self.values {
            Values::Numbers(column) => Self::numbers(&self.name, column.select(rows)),
            Values::Text(labels) => Self::text(&self.name, rows.iter().map(|&row| labels[row].clone()).collect()),
        }
    }
}

/// Points and their attributes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cloud {
    points: Vec<[f64; 3]>,
    single_precision: bool,
    attributes: Vec<Attribute>,
    triangles: Vec<[u32; 3]>,
    is_sampled: bool,
    dropped: usize,
    pub(crate) origin: Origin,
    pub(crate) notes: Vec<String>,
}

const COLORS: [&str; 3] = ["red", "green", "blue"];

impl Cloud {
    /// A cloud that is written in double precision.
    pub fn new(points: Vec<[f64; 3]>) -> Self {
        Self { points, ..Self::default() }
    }

    /// A cloud that is written in single precision.
    pub fn from_f32(points: &[[f32; 3]]) -> Self {
        Self { single_precision: true, ..Self::new(points.iter().map(|point| point.map(f64::from)).collect()) }
    }

    /// Adds an attribute, in place of any of the same name.
    ///
    /// # Panics
    /// If it does not have one value for each point.
    #[must_use]
    pub fn with(mut self, attribute: Attribute) -> Self {
        assert_eq!(attribute.len(), self.points.len(), "attribute {:?} needs one value a point", attribute.name);
        self.attributes.retain(|old| old.name != attribute.name);
        if let Origin::Las(survey) = &mut self.origin {
            survey.attributes.retain(|old| *old != attribute.name);
        }
        self.attributes.push(attribute);
        self
    }

    /// The coordinates, exactly as the file has them.
    pub fn points(&self) -> &[[f64; 3]] {
        &self.points
    }

    /// Whether the file stores its coordinates in a type that `f32` holds without loss.
    pub fn is_single_precision(&self) -> bool {
        self.single_precision
    }

    /// The other columns, in the file's order.
    pub fn attributes(&self) -> &[Attribute] {
        &self.attributes
    }

    /// The faces of a mesh, cut into triangles, as rows of [`points`](Self::points). A plain cloud has none.
    pub fn triangles(&self) -> &[[u32; 3]] {
        &self.triangles
    }

    /// `count` random points that are uniform over a mesh's surface, or `None` if there is no surface.
    pub fn sample_surface(&self, count: usize, seed: u64) -> Option<Self> {
        let points = surface::sample(&self.points, &self.triangles, count, seed)?;
        let cloud = match self.single_precision {
            true => Self::from_f32(&Vec::from_iter(points.iter().map(|point| point.map(|value| value as f32)))),
            false => Self::new(points),
        };
        Some(Self { is_sampled: true, notes: self.notes.clone(), ..cloud })
    }

    /// Whether [`sample_surface`](Self::sample_surface) drew these points.
    pub fn is_sampled(&self) -> bool {
        self.is_sampled
    }

    /// How many rows were left out for a missing, NaN or infinite coordinate.
    pub fn dropped(&self) -> usize {
        self.dropped
    }

    /// What a user should hear about the way the file was read, such as dropped rows.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The points at `rows`, with their attributes and no faces.
    ///
    /// # Panics
    /// If a row is out of range.
    #[must_use]
    pub fn select(&self, rows: &[usize]) -> Self {
        Self {
            single_precision: self.single_precision,
            attributes: self.attributes.iter().map(|attribute| attribute.select(rows)).collect(),
            origin: self.origin.select(rows),
            ..Self::new(rows.iter().map(|&row| self.points[row]).collect())
        }
    }

    /// Each point's colour, if there are red, green and blue attributes (up to 1, 255 or 65,535).
    pub fn colors(&self) -> Option<Vec<[u8; 3]>> {
        let channel = |color: &str| {
            let names = [color, &color[..1], &format!("diffuse_{color}")];
            let named = |attribute: &&Attribute| names.iter().any(|name| attribute.name.eq_ignore_ascii_case(name));
            self.attributes.iter().find(named)?.column()
        };
        let channels = [channel("red")?, channel("green")?, channel("blue")?];
        let brightest = channels.iter().flat_map(|channel| channel.iter()).fold(0.0, f64::max);
        let full = [1.0, 255.0].into_iter().find(|&full| brightest <= full).unwrap_or(65_535.0);
        let color = |row| channels.map(|channel| (channel.value(row) * 255.0 / full).round() as u8);
        Some((0..self.points.len()).map(color).collect())
    }

    /// The coordinates as the columns x, y and z.
    pub(crate) fn axes(&self) -> [Attribute; 3] {
        let scalar = if self.single_precision { Scalar::F32 } else { Scalar::F64 };
        let column = |axis: usize| Column::new(scalar, self.points.iter().map(|point| point[axis]));
        [0, 1, 2].map(|axis| Attribute::numbers(["x", "y", "z"][axis], column(axis)))
    }

    /// Builds a cloud from equally long columns, of which those named x, y and z are the coordinates.
    pub(crate) fn from_named(columns: Vec<Attribute>) -> Parsed<Self> {
        Self::from_mesh(columns, &Faces::default())
    }

    /// As `from_named`, with faces between the rows.
    pub(crate) fn from_mesh(mut columns: Vec<Attribute>, faces: &Faces) -> Parsed<Self> {
        let names: Vec<_> = columns.iter().take(12).map(|column| excerpt(&column.name)).collect();
        let [x, y, z] = ["x", "y", "z"].map(|axis| {
            let at = columns.iter().position(|column| column.name.eq_ignore_ascii_case(axis))?;
            match columns.remove(at).values {
                Values::Numbers(column) => Some(column),
                Values::Text(_) => None,
            }
        });
        let (Some(x), Some(y)) = (x, y) else {
            return Err(format!(
                "there are no x and y among the fields [{}]; rename the coordinates",
                names.join(", ")
            ));
        };
        make_names_unique(&mut columns);
        let point = |row| [x.value(row), y.value(row), z.as_ref().map_or(0.0, |z| z.value(row))];
        let points: Vec<[f64; 3]> = (0..x.len()).map(point).collect();
        let (triangles, skipped_faces) = faces.triangulate(&points);
        let mut cloud = Self {
            single_precision: [&x, &y].into_iter().chain(&z).all(|axis| axis.scalar().fits_f32()),
            attributes: columns,
            triangles,
            ..Self::new(points)
        }
        .without_missing_points();
        cloud.notes.extend(skipped_faces);
        if z.is_none() && !cloud.attributes.is_empty() {
            cloud.notes.push(format!("there is no z among the fields [{}], so z is 0", names.join(", ")));
        }
        Ok(cloud)
    }

    /// Builds a cloud from columns without names: x, y, z, and what commonly follows them.
    pub(crate) fn from_unnamed(mut columns: Vec<Attribute>) -> Parsed<Self> {
        let width = columns.len();
        let is_color = |start: &usize| {
            let channels = columns.get(*start..start + 3);
            channels.is_some_and(|all| all.iter().all(|one| one.column().is_some_and(Column::looks_like_color)))
        };
        let color = [width.max(6) - 3, 3].into_iter().find(is_color);
        let mut axes = ["x", "y", "z"].into_iter();
        for (at, attribute) in columns.iter_mut().enumerate() {
            let channel = color.and_then(|start| COLORS.get(at.checked_sub(start)?));
            let Some(column) = attribute.column() else {
                attribute.name = format!("column_{}", at + 1);
                continue;
            };
            match (axes.next(), channel) {
                (Some(axis), _) => attribute.name = axis.into(),
                (None, Some(&name)) => *attribute = Attribute::numbers(name, Column::new(Scalar::U8, column.iter())),
                (None, None) if at == 3 && (width == 4 || color == Some(4)) => attribute.name = "intensity".into(),
                (None, None) => attribute.name = format!("column_{}", at + 1),
            }
        }
        Self::from_named(columns)
    }

    fn without_missing_points(self) -> Self {
        let total = self.points.len();
        let kept: Vec<usize> = (0..total).filter(|&row| surface::is_finite(&self.points[row])).collect();
        let dropped = total - kept.len();
        if dropped == 0 {
            return self;
        }
        let note = format!("dropped {dropped} of {total} rows for a missing, NaN or infinite coordinate");
        let new_row = |row: u32| kept.partition_point(|&old| old < row as usize) as u32;
        let triangles = self.triangles.iter().map(|triangle| triangle.map(new_row)).collect();
        Self { triangles, dropped, notes: vec![note], ..self.select(&kept) }
    }
}

/// Numbers the repeats of a name, because a lookup by name would find only one of them.
fn make_names_unique(attributes: &mut [Attribute]) {
    let mut taken: HashSet<String> = ["x", "y", "z"].map(String::from).into();
    let mut next = HashMap::new();
    for attribute in attributes {
        let name = attribute.name.clone();
        while !taken.insert(attribute.name.clone()) {
            let number = next.entry(name.clone()).and_modify(|number| *number += 1).or_insert(2);
            attribute.name = format!("{name}_{number}");
        }
    }
}
