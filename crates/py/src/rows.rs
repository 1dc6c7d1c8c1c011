//! Gather, scatter and the inverted index.

use polykern::rows::{InvertedIndex, Options, Reduction};
use polykern::{Feature, Index, cuda};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::array::{Array, Typed, count};
use crate::call::{Call, Object};
use crate::exchange::is_read_only;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(gather, module)?)?;
    module.add_function(wrap_pyfunction!(scatter_add, module)?)?;
    module.add_function(wrap_pyfunction!(scatter_add_into, module)?)?;
    module.add_function(wrap_pyfunction!(invert_indices, module)?)?;
    module.add_function(wrap_pyfunction!(scatter_reduce, module)?)?;
    module.add_function(wrap_pyfunction!(scatter_reduce_backward, module)?)
}

/// The instance of a function for an array's feature type and, if given, an array's index type.
macro_rules! for_types {
    ($function:ident, $features:expr, $indices:expr) => {
        match $indices.needs_i64()? {
            true => for_types!($function::<i64>, $features),
            false => for_types!($function::<i32>, $features),
        }
    };
    ($function:ident $(::<$index:ty>)?, $features:expr) => {
        match $features.feature_kind()? {
            polykern_gpu::Kind::F16 => $function::<half::f16 $(, $index)?>,
            polykern_gpu::Kind::Bf16 => $function::<half::bf16 $(, $index)?>,
            polykern_gpu::Kind::F32 => $function::<f32 $(, $index)?>,
            _ => $function::<f64 $(, $index)?>,
        }
    };
}
pub(crate) use for_types;

fn reduction(name: &str) -> PyResult<Reduction> {
    match name {
        "sum" => Ok(Reduction::Sum),
        "mean" => Ok(Reduction::Mean),
        "max" => Ok(Reduction::Max),
        _ => Err(PyValueError::new_err(format!("reduce is {name:?}; give \"sum\", \"mean\" or \"max\""))),
    }
}

/// The tables of an inverted index, as Python holds them.
struct Tables([Typed<u32>; 3]);

impl Tables {
    fn given<T>(targets: Option<T>, positions: Option<T>, starts: Option<T>) -> Option<[T; 3]> {
        Some([targets?, positions?, starts?])
    }

    fn new<'py>(call: &Call<'py>, tables: [&Object<'py>; 3]) -> PyResult<Self> {
        let [targets, positions, starts] = tables.map(|table| {
            let table = Array::new("the inverted index", table)?;
            call.check_device(&table)?;
            table.typed()
        });
        Ok(Self([targets?, positions?, starts?]))
    }

    fn view<'a, A>(&'a self, shape: &[usize], size: usize, view: impl Fn(&'a Typed<u32>) -> A) -> InvertedIndex<A> {
        InvertedIndex::from_tables(self.0.each_ref().map(view), shape, size)
    }
}

#[pyfunction]
fn gather<'py>(features: &Object<'py>, indices: &Object<'py>) -> PyResult<Object<'py>> {
    fn run<'py, T: Feature, I: Index>(features: &Array<'py>, indices: &Array<'py>) -> PyResult<Object<'py>> {
        let call = Call::new(features, &[indices])?;
        let (features, indices) = (features.typed::<T>()?, indices.typed::<I>()?);
        match &call.stream {
            None => call.host_result(call.run(|| polykern::gather(&features.host(), &indices.host()))?),
            Some(stream) => {
                call.device_result(call.run(|| cuda::gather(stream, features.device(stream), indices.device(stream)))?)
            }
        }
    }
    let (features, indices) = (Array::new("features", features)?, Array::new("indices", indices)?);
    for_types!(run, features, indices)(&features, &indices)
}

#[pyfunction]
fn scatter_add<'py>(
    rows: &Object<'py>,
    indices: &Object<'py>,
    size: &Object<'py>,
    unique: bool,
) -> PyResult<Object<'py>> {
    fn run<'py, T: Feature, I: Index>(
        rows: &Array<'py>,
        indices: &Array<'py>,
        size: usize,
        options: &Options,
    ) -> PyResult<Object<'py>> {
        let call = Call::new(rows, &[indices])?;
        let (rows, indices) = (rows.typed::<T>()?, indices.typed::<I>()?);
        match &call.stream {
            None => call.host_result(call.run(|| polykern::scatter_add(&rows.host(), &indices.host(), size, options))?),
            Some(stream) => call.device_result(
                call.run(|| cuda::scatter_add(stream, rows.device(stream), indices.device(stream), size, options))?,
            ),
        }
    }
    let (rows, indices) = (Array::new("rows", rows)?, Array::new("indices", indices)?);
    for_types!(run, rows, indices)(&rows, &indices, count("size", size)?, &Options::default().unique(unique))
}

/// With the three tables, the indices give only their shape.
#[pyfunction]
#[pyo3(signature = (out, rows, indices, unique, targets=None, positions=None, starts=None))]
fn scatter_add_into<'py>(
    out: &Object<'py>,
    rows: &Object<'py>,
    indices: &Object<'py>,
    unique: bool,
    targets: Option<&Object<'py>>,
    positions: Option<&Object<'py>>,
    starts: Option<&Object<'py>>,
) -> PyResult<()> {
    fn run<'py, T: Feature, I: Index>(
        [out, rows, indices]: [&Array<'py>; 3],
        options: &Options,
        tables: Option<[&Object<'py>; 3]>,
    ) -> PyResult<()> {
        let call = Call::new(out, &[rows, indices])?;
        let tables = tables.map(|tables| Tables::new(&call, tables)).transpose()?;
        let (shape, size) = (indices.shape(), out.shape().first().copied().unwrap_or(0));
        let (rows, indices, in_place) = (rows.typed::<T>()?, indices.typed::<I>()?, out.in_place::<T>()?);
        let is_copy = in_place.is_none();
        let mut to = in_place.map_or_else(|| out.typed::<T>(), Ok)?;
        if to.overlaps(&rows)
            || to.overlaps(&indices)
            || tables.iter().flat_map(|all| &all.0).any(|one| to.overlaps(one))
        {
            return Err(PyValueError::new_err("out shares memory with rows or indices; pass a copy of them"));
        }
        // SAFETY: `to` is writable or a fresh copy, and overlaps nothing else.
        call.run(|| unsafe {
            match (&call.stream, &tables) {
                (None, None) => polykern::scatter_add_into(&mut to.host_mut(), &rows.host(), &indices.host(), options),
                (None, Some(tables)) => polykern::scatter_add_inverted(
                    &mut to.host_mut(),
                    &rows.host(),
                    &tables.view(shape, size, Typed::host),
                ),
                (Some(on), None) => {
                    cuda::scatter_add_into(on, to.device_mut(on), rows.device(on), indices.device(on), options)
                }
                (Some(on), Some(tables)) => {
                    let inverted = tables.view(shape, size, |table| table.device(on));
                    cuda::scatter_add_inverted(on, to.device_mut(on), rows.device(on), &inverted)
                }
            }
        })?;
        if is_copy { out.object.set_item(call.py.Ellipsis(), to.object()) } else { Ok(()) }
    }
    let (given, out) = (out, Array::new("out", out)?);
    if !given.is(&out.object) && !given.hasattr("__dlpack__")? {
        return Err(PyTypeError::new_err(format!("out is a {}; give an array to add to", given.get_type().name()?)));
    }
    // NumPy keeps DLPack's flag, but PyTorch and CuPy drop it.
    if !given.is(&out.object) && out.memory.device.is_some() && is_read_only(given) {
        return Err(PyValueError::new_err("out is read-only; pass a copy"));
    }
    let (rows, indices) = (Array::new("rows", rows)?, Array::new("indices", indices)?);
    if out.feature_kind()? != rows.feature_kind()? {
        let (wanted, found) = (out.object.getattr("dtype")?, rows.object.getattr("dtype")?);
        return Err(PyTypeError::new_err(format!("rows has type {found}; convert it to {wanted}, the type of out")));
    }
    let tables = Tables::given(targets, positions, starts);
    for_types!(run, rows, indices)([&out, &rows, &indices], &Options::default().unique(unique), tables)
}

#[pyfunction]
fn invert_indices<'py>(indices: &Object<'py>, size: &Object<'py>) -> PyResult<(Object<'py>, Object<'py>, Object<'py>)> {
    fn run<'py, I: Index>(indices: &Array<'py>, size: usize) -> PyResult<[PyResult<Object<'py>>; 3]> {
        let (call, indices) = (Call::new(indices, &[])?, indices.typed::<I>()?);
        Ok(match &call.stream {
            None => {
                let inverted = call.run(|| polykern::invert_indices(&indices.host(), size))?;
                inverted.into_tables().map(|table| call.host_result(table))
            }
            Some(stream) => {
                let inverted = call.run(|| cuda::invert_indices(stream, indices.device(stream), size))?;
                inverted.into_tables().map(|table| call.device_result(table))
            }
        })
    }
    let indices = Array::new("indices", indices)?;
    let run = if indices.needs_i64()? { run::<i64> } else { run::<i32> };
    let [targets, positions, starts] = run(&indices, count("size", size)?)?;
    Ok((targets?, positions?, starts?))
}

/// Returns the values and the trace. With the three tables, the indices give only their shape.
#[pyfunction]
fn scatter_reduce<'py>(
    rows: &Object<'py>,
    indices: &Object<'py>,
    targets: Option<&Object<'py>>,
    positions: Option<&Object<'py>>,
    starts: Option<&Object<'py>>,
    size: &Object<'py>,
    reduce: &str,
) -> PyResult<(Object<'py>, Object<'py>)> {
    fn run<'py, T: Feature, I: Index>(
        [rows, indices]: [&Array<'py>; 2],
        tables: Option<[&Object<'py>; 3]>,
        size: usize,
        reduction: Reduction,
    ) -> PyResult<(Object<'py>, Object<'py>)> {
        let (call, shape) = (Call::new(rows, &[indices])?, indices.shape());
        let (rows, tables) = (rows.typed::<T>()?, tables.map(|tables| Tables::new(&call, tables)).transpose()?);
        let Some(on) = &call.stream else {
            let reduced = if let Some(tables) = &tables {
                call.run(|| polykern::scatter_reduce(&rows.host(), &tables.view(shape, size, Typed::host), reduction))?
            } else {
                let indices = indices.typed::<I>()?;
                call.run(|| {
                    polykern::scatter_reduce(
                        &rows.host(),
                        &polykern::invert_indices(&indices.host(), size)?.view(),
                        reduction,
                    )
                })?
            };
            return Ok((call.host_result(reduced.values)?, call.host_result(reduced.trace)?));
        };
        let reduced = if let Some(tables) = &tables {
            let inverted = tables.view(shape, size, |table| table.device(on));
            call.run(|| cuda::scatter_reduce(on, rows.device(on), &inverted, reduction))?
        } else {
            let indices = indices.typed::<I>()?;
            call.run(|| cuda::scatter_reduce_indices(on, rows.device(on), indices.device(on), size, reduction))?
        };
        Ok((call.device_result(reduced.values)?, call.device_result(reduced.trace)?))
    }
    let (rows, indices) = (Array::new("rows", rows)?, Array::new("indices", indices)?);
    let tables = Tables::given(targets, positions, starts);
    for_types!(run, rows, indices)([&rows, &indices], tables, count("size", size)?, reduction(reduce)?)
}

#[pyfunction]
fn scatter_reduce_backward<'py>(
    gradient: &Object<'py>,
    indices: &Object<'py>,
    trace: &Object<'py>,
    reduce: &str,
) -> PyResult<Object<'py>> {
    fn run<'py, T: Feature, I: Index>(
        [gradient, indices, trace]: [&Array<'py>; 3],
        reduction: Reduction,
    ) -> PyResult<Object<'py>> {
        let call = Call::new(gradient, &[indices, trace])?;
        let (gradient, indices, trace) = (gradient.typed::<T>()?, indices.typed::<I>()?, trace.typed::<i32>()?);
        match &call.stream {
            None => call.host_result(call.run(|| {
                polykern::scatter_reduce_backward(&gradient.host(), &indices.host(), &trace.host(), reduction)
            })?),
            Some(on) => call.device_result(call.run(|| {
                cuda::scatter_reduce_backward(on, gradient.device(on), indices.device(on), trace.device(on), reduction)
            })?),
        }
    }
    let (gradient, indices) = (Array::new("gradient", gradient)?, Array::new("indices", indices)?);
    for_types!(run, gradient, indices)([&gradient, &indices, &Array::new("trace", trace)?], reduction(reduce)?)
}
