//! COCO's nested lists as packed arrays. A loop in Python would take longer than drawing the masks.

use numpy::{PyArray1, PyArrayMethods};
use polykern::backend::Cpu;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};

use crate::array::{Array, Object};
use crate::error::check_memory;

/// Appends the numbers of a flat list, or of an array that is flat or `[V, 2]`.
fn append_numbers(ring: &Object<'_>, coordinates: &mut Vec<f64>) -> PyResult<()> {
    if let Ok(array) = ring.cast_exact::<PyArray1<f64>>()
        // SAFETY: the slice is copied at once, and no Python code runs meanwhile.
        && let Ok(values) = unsafe { array.as_slice() }
    {
        coordinates.extend_from_slice(values);
        return Ok(());
    }
    if let Ok(list) = ring.cast::<PyList>() {
        let before = coordinates.len();
        coordinates.extend(list.iter().map_while(|value| value.extract::<f64>().ok()));
        if coordinates.len() == before + list.len() {
            return Ok(());
        }
        coordinates.truncate(before);
    }
    let ring = Array::new("it", ring)?;
    ring.real_kind()?;
    if ring.memory.device.is_some() {
        return Err(PyValueError::new_err("it is on the GPU; pack the rings there and give ring_offsets"));
    }
    if !matches!(ring.shape(), [_] | [_, 2]) {
        return Err(PyValueError::new_err(format!("it has shape {:?}; give [x0, y0, x1, y1, ...]", ring.shape())));
    }
    coordinates.extend_from_slice(ring.typed::<f64>()?.on(&Cpu).to_slice().unwrap_or_default());
    Ok(())
}

fn append_ring(ring: &Object<'_>, coordinates: &mut Vec<f64>) -> PyResult<()> {
    let before = coordinates.len();
    append_numbers(ring, coordinates)?;
    let ring = &coordinates[before..];
    if ring.len() % 2 == 1 {
        return Err(PyValueError::new_err(format!("it has {} numbers; give an x and a y for each vertex", ring.len())));
    }
    // No early exit, so that the loop is vectorised.
    if !ring.iter().fold(true, |finite, value| finite & value.is_finite()) {
        return Err(PyValueError::new_err("it holds NaN or infinity; give finite coordinates"));
    }
    Ok(())
}

/// A broadcast array can claim any length, and each of its entries becomes an array object.
fn check_entries(name: &str, sequence: &Object<'_>) -> PyResult<()> {
    const OBJECT_BYTES: f64 = 100.0;
    let length = sequence.len().unwrap_or(0);
    check_memory(&format!("the {length} {name} of segmentations"), length as f64 * OBJECT_BYTES)
}

/// All objects' rings, and the offsets of each object's among them.
fn list_rings<'py>(segmentations: &Object<'py>) -> PyResult<(Vec<Object<'py>>, Vec<i64>)> {
    let (mut rings, mut shape_offsets) = (Vec::new(), vec![0]);
    check_entries("objects", segmentations)?;
    for (item, shape) in segmentations.try_iter()?.enumerate() {
        let shape = shape?;
        if let Ok(list) = shape.cast::<PyList>() {
            rings.extend(list);
        } else if !shape.is_instance_of::<PyDict>()
            && !shape.is_instance_of::<PyString>()
            && let Ok(parts) = shape.try_iter()
        {
            check_entries("polygons", &shape)?;
            rings.extend(parts.collect::<PyResult<Vec<_>>>()?);
        } else {
            return Err(PyTypeError::new_err(format!(
                "segmentations[{item}] has type {}; give a list of polygons, and decode run-length masks with pycocotools",
                shape.get_type().name()?
            )));
        }
        shape_offsets.push(rings.len() as i64);
    }
    Ok((rings, shape_offsets))
}

/// NumPy arrays of the vertices, the ring offsets and the shape offsets.
#[pyfunction]
pub fn pack_segmentations<'py>(segmentations: &Object<'py>) -> PyResult<[Object<'py>; 3]> {
    let (py, (rings, shape_offsets)) = (segmentations.py(), list_rings(segmentations)?);
    let (mut coordinates, mut ring_offsets) = (Vec::new(), vec![0]);
    let numbers = rings.iter().map(|ring| ring.len().unwrap_or(0)).fold(0, usize::saturating_add);
    check_memory(&format!("the {numbers} numbers of segmentations"), 8.0 * numbers as f64)?;
    // Only a hint: growing step by step costs more than the copying does.
    let _ = coordinates.try_reserve_exact(numbers);
    for (at, ring) in (0..).zip(&rings) {
        append_ring(ring, &mut coordinates).map_err(|error| {
            let item = shape_offsets.partition_point(|&first| first <= at) - 1;
            let place = format!("segmentations[{item}][{}]", at - shape_offsets[item]);
            PyErr::from_type(error.get_type(py), format!("{place} is no polygon: {}", error.value(py)))
        })?;
        ring_offsets.push(coordinates.len() as i64 / 2);
    }
    let shape = [coordinates.len() / 2, 2];
    let [rings, shapes] = [ring_offsets, shape_offsets].map(|offsets| PyArray1::from_vec(py, offsets).into_any());
    Ok([PyArray1::from_vec(py, coordinates).reshape(shape)?.into_any(), rings, shapes])
}
