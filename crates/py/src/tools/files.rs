//! Reading and writing points. A column crosses as its NumPy type and its bytes, or as a list of labels.

use std::path::PathBuf;

use numpy::{PyArray1, PyReadonlyArray2};
use polykern_io::{Attribute, Cloud, Column, Error, ReadOptions, Scalar, Values};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

#[derive(FromPyObject, IntoPyObject)]
pub enum Data {
    Labels(Vec<String>),
    /// NumPy's letter for the kind, the size of a value, and the little-endian bytes.
    Numbers(char, usize, Vec<u8>),
}

/// The coordinates, whether float32 holds them, the attributes, and the notes.
type Read<'py> = (Bound<'py, PyArray1<f64>>, bool, Vec<(String, Data)>, Vec<String>);

pub fn exception(error: Error) -> PyErr {
    match &error {
        Error::Io { cause, .. } => std::io::Error::new(cause.kind(), error.to_string()).into(),
        _ => PyValueError::new_err(error.to_string()),
    }
}

pub fn read_options(columns: Option<usize>, decimal: Option<&str>) -> PyResult<ReadOptions> {
    let mut options = ReadOptions::default();
    (options.columns, options.decimal) = (columns, decimal.map(str::parse).transpose().map_err(PyValueError::new_err)?);
    Ok(options)
}

#[pyfunction]
pub fn read_points<'py>(
    py: Python<'py>,
    path: PathBuf,
    columns: Option<usize>,
    decimal: Option<&str>,
    attributes: bool,
) -> PyResult<Read<'py>> {
    let options = read_options(columns, decimal)?;
    let cloud = py.detach(|| polykern_io::read_points(path, &options)).map_err(exception)?;
    Ok(to_python(py, &cloud, attributes))
}

/// Each cloud's name, its path, and what `read_points` gives for it.
#[pyfunction]
pub fn read_clouds<'py>(
    py: Python<'py>,
    path: PathBuf,
    columns: Option<usize>,
    decimal: Option<&str>,
) -> PyResult<Vec<(String, String, Read<'py>)>> {
    let options = read_options(columns, decimal)?;
    let read = |item: polykern_io::Item| {
        py.check_signals()?;
        let cloud = py.detach(|| item.read(&options)).map_err(exception)?;
        Ok((item.name().into(), item.to_string(), to_python(py, &cloud, false)))
    };
    py.detach(|| polykern_io::list_clouds(path)).map_err(exception)?.into_iter().map(read).collect()
}

fn to_python<'py>(py: Python<'py>, cloud: &Cloud, attributes: bool) -> Read<'py> {
    let entry = |attribute: &Attribute| {
        let data = match &attribute.values {
            Values::Numbers(column) => {
                Data::Numbers(column.scalar().kind(), column.scalar().size(), column.bytes().to_vec())
            }
            Values::Text(labels) => Data::Labels(labels.clone()),
        };
        (attribute.name.clone(), data)
    };
    let entries = cloud.attributes().iter().filter(|_| attributes).map(entry).collect();
    (
        PyArray1::from_slice(py, cloud.points().as_flattened()),
        cloud.is_single_precision(),
        entries,
        cloud.notes().to_vec(),
    )
}

/// The package has checked that `points` has three columns, and that each attribute has a value for each row.
#[pyfunction]
pub fn write_points(
    py: Python<'_>,
    path: PathBuf,
    points: PyReadonlyArray2<f64>,
    single: bool,
    attributes: Vec<(String, Data)>,
) -> PyResult<Vec<String>> {
    let points = points.as_array();
    let rows = points.rows().into_iter().map(|row| [row[0], row[1], row[2]]);
    let mut cloud = match single {
        true => Cloud::from_f32(&rows.map(|row| row.map(|value| value as f32)).collect::<Vec<_>>()),
        false => Cloud::new(rows.collect()),
    };
    for (name, data) in attributes {
        cloud = cloud.with(match data {
            Data::Labels(labels) => Attribute::text(name, labels),
            Data::Numbers(kind, size, bytes) => {
                let column = Scalar::from_kind(kind, size).and_then(|scalar| Column::from_bytes(scalar, bytes));
                let refusal = || {
                    PyTypeError::new_err(format!(
                        "attribute {name:?} has type {kind}{size}; give integers, floats or strings"
                    ))
                };
                Attribute::numbers(&name, column.ok_or_else(refusal)?)
            }
        });
    }
    py.detach(|| polykern_io::write_points(path, &cloud)).map_err(exception)
}
