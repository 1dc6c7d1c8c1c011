use polykern::rows::{InvertedIndex, Options, Reduction};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::{Typed, feature_kind};
use crate::call::{Answer, Call};

pub const TABLE: super::Table = &[
    ("gather", gather),
    ("scatter_add", scatter_add),
    ("scatter_add_", scatter_add_into),
    ("invert_indices", invert_indices),
    ("scatter_reduce", scatter_reduce),
    ("scatter_reduce_backward", scatter_reduce_backward),
];

fn options(call: &Call) -> PyResult<Options> {
    Ok(Options::default().unique(call.flag("unique")?).batched(call.flag("batched")?))
}

fn reduction(call: &Call) -> PyResult<Reduction> {
    match &*call.get::<String>("reduce")? {
        "sum" => Ok(Reduction::Sum),
        "mean" => Ok(Reduction::Mean),
        "max" => Ok(Reduction::Max),
        other => Err(PyValueError::new_err(format!("reduce is {other:?}; give \"sum\", \"mean\" or \"max\""))),
    }
}

/// The inverted index, if its tables are given. They are int32 in Python, since PyTorch cannot load a pickled uint32.
fn inverted<'a>(call: &'a Call, shape: &[usize], size: usize) -> PyResult<Option<InvertedIndex<Typed<'a, u32>>>> {
    let Some(targets) = call.optional_typed::<i32>("targets")? else { return Ok(None) };
    let tables = [targets, call.typed("positions")?, call.typed("starts")?];
    Ok(Some(InvertedIndex::from_tables(tables.map(Typed::cast), shape, size)))
}

fn gather<'py>(call: &Call<'py>) -> Answer<'py> {
    let [features, indices] = call.start(["features", "indices"])?;
    with_type!(T: Feature = features.feature_kind()? => with_type!(I: Index = indices.index_kind()? => {
        let (features, indices) = (features.typed::<T>()?, indices.typed::<I>()?);
        run!(call, |on| gather(&features.on(on), &indices.on(on)))
    }))
}

fn scatter_add<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([rows, indices], size, options) = (call.start(["rows", "indices"])?, call.count("size")?, options(call)?);
    with_type!(T: Feature = rows.feature_kind()? => with_type!(I: Index = indices.index_kind()? => {
        let (rows, indices) = (rows.typed::<T>()?, indices.typed::<I>()?);
        run!(call, |on| scatter_add(&rows.on(on), &indices.on(on), size, &options))
    }))
}

fn scatter_add_into<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([out, rows, indices], options) = (call.start(["out", "rows", "indices"])?, options(call)?);
    let inverted = inverted(call, indices.shape(), out.shape().first().copied().unwrap_or(0))?;
    let nothing = with_type!(T: Feature = feature_kind(out, [rows])? => with_type!(I: Index = indices.index_kind()? => {
        let (rows, indices, to) = (rows.typed::<T>()?, indices.typed::<I>()?, out.writable::<T>()?);
        let mut tables = inverted.iter().flat_map(|inverted| inverted.clone().into_tables());
        if to.overlaps(rows) || to.overlaps(indices) || tables.any(|table| to.overlaps(table)) {
            return Err(PyValueError::new_err("out shares memory with rows or indices; pass a copy of them"));
        }
        // SAFETY: `to` is writable, and overlaps nothing else.
        unsafe {
            match &inverted {
                None => run!(call, |on| scatter_add_into(&mut to.writable_on(on), &rows.on(on), &indices.on(on), &options)),
                Some(inverted) => run!(call, |on| scatter_add_inverted(
                    &mut to.writable_on(on),
                    &rows.on(on),
                    &inverted.map(|table| table.on(on)),
                )),
            }
        }
    }))?;
    out.write_back().map(|()| nothing)
}

fn invert_indices<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([indices], size) = (call.start(["indices"])?, call.count("size")?);
    with_type!(I: Index = indices.index_kind()? => {
        let indices = indices.typed::<I>()?;
        run!(call, |on| invert_indices(&indices.on(on), size))
    })
}

fn scatter_reduce<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([rows, indices], size, reduction) = (call.start(["rows", "indices"])?, call.count("size")?, reduction(call)?);
    with_type!(T: Feature = rows.feature_kind()? => {
        let rows = rows.typed::<T>()?;
        match inverted(call, indices.shape(), size)? {
            Some(inverted) => run!(call, |on| scatter_reduce(&rows.on(on), &inverted.map(|table| table.on(on)), reduction)),
            None => with_type!(I: Index = indices.index_kind()? => {
                let indices = indices.typed::<I>()?;
                run!(call, |on| scatter_reduce_indices(&rows.on(on), &indices.on(on), size, reduction))
            }),
        }
    })
}

fn scatter_reduce_backward<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([gradient, indices], trace, reduction) =
        (call.start(["gradient", "indices"])?, call.typed("trace")?, reduction(call)?);
    with_type!(T: Feature = gradient.feature_kind()? => with_type!(I: Index = indices.index_kind()? => {
        let (gradient, indices) = (gradient.typed::<T>()?, indices.typed::<I>()?);
        run!(call, |on| scatter_reduce_backward(&gradient.on(on), &indices.on(on), &trace.on(on), reduction))
    }))
}
