//! Copies and checks the arrays that a scene is made from.

use ndarray::{ArrayRef, Dimension};

use crate::scene::Points;
use crate::{Error, Result};

/// An argument with two axes, row after row.
pub(super) struct Table {
    name: String,
    pub values: Vec<f64>,
    rows: usize,
    pub columns: usize,
}

impl Table {
    pub fn of(name: &str, array: &ArrayRef<impl Copy + Into<f64>, impl Dimension>) -> Result<Self> {
        Self::converted(name, array, Into::into)
    }

    pub fn converted<T: Copy>(
        name: &str,
        array: &ArrayRef<T, impl Dimension>,
        convert: impl Fn(T) -> f64,
    ) -> Result<Self> {
        let [rows, columns] = two_axes(name, array.shape())?;
        Ok(Self { name: name.into(), values: array.iter().map(|&value| convert(value)).collect(), rows, columns })
    }

    /// The items of an array with three axes, or else the array itself.
    pub fn batch(name: &str, array: &ArrayRef<impl Copy + Into<f64>, impl Dimension>) -> Result<Vec<Self>> {
        Self::split(name, array.shape(), array.iter().map(|&value| value.into()).collect())
    }

    fn split(name: &str, shape: &[usize], values: Vec<f64>) -> Result<Vec<Self>> {
        let &[items, rows, columns] = shape else {
            let [rows, columns] = two_axes(name, shape)?;
            return Ok(vec![Self { name: name.into(), values, rows, columns }]);
        };
        let item = |at: usize| {
            let values = values[at * rows * columns..][..rows * columns].to_vec();
            Self { name: format!("{name}[{at}]"), values, rows, columns }
        };
        Ok((0..items).map(item).collect())
    }

    /// Rows of `least` to `N` finite values, filled up with zeros.
    pub fn rows<const N: usize>(&self, least: usize) -> Result<Vec<[f64; N]>> {
        let Self { name, values, rows, columns } = self;
        if !(least..=N).contains(columns) {
            let wanted = if least < N { format!("{least} or {N}") } else { N.to_string() };
            return Err(Error::Invalid(format!("{name} has shape [{rows}, {columns}]; it needs {wanted} columns")));
        }
        if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            let (value, row) = (values[at], at / columns);
            return Err(Error::Invalid(format!("{name} has {value} in row {row}; leave that row out")));
        }
        let filled = |row: &[f64]| std::array::from_fn(|column| row.get(column).copied().unwrap_or(0.0));
        Ok(values.chunks(*columns).map(filled).collect())
    }

    pub fn cloud(&self) -> Result<Points> {
        Ok(self.rows(2)?.into())
    }

    /// Rows of (batch, z, y, x) or (z, y, x), as x, y, z.
    pub fn voxel_centers(&self) -> Result<Vec<[f64; 3]>> {
        let rows: Vec<[f64; 4]> = self.rows(3)?;
        if self.columns == 3 {
            return Ok(rows.into_iter().map(|[z, y, x, _]| [x, y, z]).collect());
        }
        if let Some(other) = rows.iter().find(|row| row[0] != rows[0][0]) {
            let (name, first, other) = (&self.name, rows[0][0], other[0]);
            return Err(Error::Invalid(format!(
                "{name} has voxels of batch items {first} and {other}; pick the rows of one"
            )));
        }
        Ok(rows.into_iter().map(|[_, z, y, x]| [x, y, z]).collect())
    }
}

fn two_axes(name: &str, shape: &[usize]) -> Result<[usize; 2]> {
    let remedy = match *shape {
        [rows, columns] | [1, rows, columns] => return Ok([rows, columns]),
        [_, _, _] => format!("pick one item of the batch, as in {name}.index_axis(Axis(0), 0)"),
        _ => "it needs two axes".into(),
    };
    Err(Error::Invalid(format!("{name} has shape {shape:?}; {remedy}")))
}

/// An argument that lists rows of another.
pub(super) struct Indices {
    name: &'static str,
    values: Vec<i64>,
}

impl Indices {
    pub fn of<'a>(name: &'static str, indices: impl IntoIterator<Item = &'a (impl Copy + TryInto<i64> + 'a)>) -> Self {
        Self { name, values: indices.into_iter().map(|&index| index.try_into().unwrap_or(i64::MAX)).collect() }
    }

    pub fn one_for_each(self, count: usize, thing: &str) -> Result<Self> {
        check_length(self.name, self.values.len(), count, thing).map(|()| self)
    }

    /// The indices, if they all lie in `lowest..end`.
    pub fn within(self, lowest: i64, end: usize) -> Result<Vec<i64>> {
        let (Self { name, values }, highest) = (self, end as i64 - 1);
        match values.iter().position(|index| !(lowest..=highest).contains(index)) {
            Some(at) => {
                Err(Error::Invalid(format!("{name}[{at}] is {}; it must be from {lowest} to {highest}", values[at])))
            }
            None => Ok(values),
        }
    }
}

pub(super) fn check_length(name: &str, length: usize, count: usize, thing: &str) -> Result<()> {
    if length == count {
        return Ok(());
    }
    Err(Error::Invalid(format!("{name} has {length} entries; it needs {count}, one for each {thing}")))
}
