use polykern::rows::{InvertedIndex, Options, Reduction, Segments};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::{Typed, feature_kind};
use crate::call::{Answer, Call};
use crate::library::type_name;

pub const TABLE: super::Table = &[
    ("gather", gather),
    ("scatter_add", scatter_add),
    ("scatter_add_", scatter_add_into),
    ("invert_indices", invert_indices),
    ("scatter_reduce", scatter_reduce),
    ("scatter_reduce_backward", scatter_reduce_backward),
    ("segment_reduce", segment_reduce),
    ("segment_reduce_backward", segment_reduce_backward),
    ("interpolate", interpolate),
    ("interpolate_feature_gradient", interpolate_feature_gradient),
    ("interpolate_weight_gradient", interpolate_weight_gradient),
    ("gather_planes", gather_planes),
    ("gather_planes_", gather_planes_into),
    ("scatter_planes", scatter_planes),
];

fn options(call: &Call) -> PyResult<Options> {
    Ok(Options::default().unique(call.flag("unique")?).batched(call.flag("batched")?))
}

fn reduction(call: &Call) -> PyResult<Reduction> {
    use Reduction::{Max, Mean, Min, Sum};
    call.choice("reduce", &[("sum", Sum), ("mean", Mean), ("max", Max), ("min", Min)])
}

fn segments<'a>(call: &'a Call) -> PyResult<Segments<'a>> {
    call.required("offsets")?;
    Ok(Segments::from(call.ints("offsets")?.expect("it is given")).partial(call.flag("partial")?))
}

/// The inverted index, if its tables are given. They are int32 in Python, since PyTorch cannot load a pickled uint32.
fn inverted<'a>(call: &'a Call, shape: &[usize], size: usize) -> PyResult<Option<InvertedIndex<Typed<'a, u32>>>> {
    let Some(targets) = call.optional_typed::<i32>("targets")? else { return Ok(None) };
    let tables = [targets, call.typed("positions")?, call.typed("starts")?];
    Ok(Some(InvertedIndex::from_tables(tables.map(Typed::cast), shape, size)))
}

fn gather<'py>(call: &Call<'py>) -> Answer<'py> {
    let [features, indices] = call.start(["features", "indices"])?;
    with_type!(T: Element = features.element_kind()? => with_type!(I: Index = indices.index_kind()? => {
        let (features, indices) = (features.typed::<T>()?, indices.typed::<I>()?);
        run!(call, |on| gather(&features.on(on), &indices.on(on)))
    }))
}

fn scatter_add<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([rows, indices], size, options) = (call.start(["rows", "indices"])?, call.count("size")?, options(call)?);
    with_type!(T: Value = rows.value_kind()? => with_type!(I: Index = indices.index_kind()? => {
        let (rows, indices) = (rows.typed::<T>()?, indices.typed::<I>()?);
        run!(call, |on| scatter_add(&rows.on(on), &indices.on(on), size, &options))
    }))
}

fn scatter_add_into<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([out, rows, indices], options) = (call.start(["out", "rows", "indices"])?, options(call)?);
    let inverted = inverted(call, indices.shape(), out.shape().first().copied().unwrap_or(0))?;
    let kind = out.value_kind()?;
    if rows.value_kind()? != kind {
        return rows.wrong_type(&format!("{}, the type of out", type_name(kind)));
    }
    let nothing = with_type!(T: Value = kind => with_type!(I: Index = indices.index_kind()? => {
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
    with_type!(T: Value = rows.value_kind()? => {
        let rows = rows.typed::<T>()?;
        match inverted(call, indices.shape(), size)? {
            Some(inverted) => run!(call, |on| scatter_reduce(&rows.on(on), &inverted.map(|table| table.on(on)), reduction)),
            None => with_type!(I: Index = indices.index_kind()? => {
                let (indices, traced) = (indices.typed::<I>()?, !call.flag("values_only")?);
                run!(call, |on| scatter_reduce_indices(&rows.on(on), &indices.on(on), size, reduction, traced))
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

fn segment_reduce<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([rows], segments, reduction) = (call.start(["rows"])?, segments(call)?, reduction(call)?);
    with_type!(T: Value = rows.value_kind()? => {
        let rows = rows.typed::<T>()?;
        run!(call, |on| segment_reduce(&rows.on(on), segments, reduction))
    })
}

fn segment_reduce_backward<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([gradient], segments, count) = (call.start(["gradient"])?, segments(call)?, call.count("count")?);
    let (trace, reduction) = (call.typed("trace")?, reduction(call)?);
    with_type!(T: Feature = gradient.feature_kind()? => {
        let gradient = gradient.typed::<T>()?;
        run!(call, |on| segment_reduce_backward(&gradient.on(on), segments, count, &trace.on(on), reduction))
    })
}

fn interpolate<'py>(call: &Call<'py>) -> Answer<'py> {
    let [features, indices, weights] = call.start(["features", "indices", "weights"])?;
    with_type!(T: Feature = features.feature_kind()? => with_type!(I: Index = indices.index_kind()? => {
        let (features, indices, weights) = (features.typed::<T>()?, indices.typed::<I>()?, weights.typed()?);
        run!(call, |on| interpolate(&features.on(on), &indices.on(on), &weights.on(on)))
    }))
}

fn interpolate_feature_gradient<'py>(call: &Call<'py>) -> Answer<'py> {
    let [gradient, indices, weights] = call.start(["gradient", "indices", "weights"])?;
    let (size, options) = (call.count("size")?, options(call)?);
    with_type!(T: Feature = gradient.feature_kind()? => with_type!(I: Index = indices.index_kind()? => {
        let (gradient, indices, weights) = (gradient.typed::<T>()?, indices.typed::<I>()?, weights.typed()?);
        run!(call, |on| interpolate_feature_gradient(&gradient.on(on), &indices.on(on), &weights.on(on), size, &options))
    }))
}

fn interpolate_weight_gradient<'py>(call: &Call<'py>) -> Answer<'py> {
    let [gradient, features, indices] = call.start(["gradient", "features", "indices"])?;
    with_type!(T: Feature = feature_kind(features, [gradient])? => with_type!(I: Index = indices.index_kind()? => {
        let (gradient, features, indices) = (gradient.typed::<T>()?, features.typed::<T>()?, indices.typed::<I>()?);
        run!(call, |on| interpolate_weight_gradient(&gradient.on(on), &features.on(on), &indices.on(on)))
    }))
}

fn gather_planes<'py>(call: &Call<'py>) -> Answer<'py> {
    let [features, indices] = call.start(["features", "indices"])?;
    with_type!(T: Feature = features.feature_kind()? => with_type!(I: Index = indices.index_kind()? => {
        let (features, indices, weights) = (features.typed::<T>()?, indices.typed::<I>()?, call.optional_typed("weights")?);
        run!(call, |on| planes::gather(&features.on(on), &indices.on(on), weights.map(|weights| weights.on(on))))
    }))
}

fn gather_planes_into<'py>(call: &Call<'py>) -> Answer<'py> {
    let [out, features, indices] = call.start(["out", "features", "indices"])?;
    let nothing = with_type!(T: Feature = feature_kind(out, [features])? => with_type!(I: Index = indices.index_kind()? => {
        let (features, indices, to) = (features.typed::<T>()?, indices.typed::<I>()?, out.writable::<T>()?);
        let weights = call.optional_typed("weights")?;
        if to.overlaps(features) || to.overlaps(indices) || weights.is_some_and(|weights| to.overlaps(weights)) {
            return Err(PyValueError::new_err("out shares memory with another argument; pass a copy of that"));
        }
        // SAFETY: `to` is writable, and overlaps nothing else.
        unsafe {
            run!(call, |on| planes::gather_into(
                to.writable_on(on),
                &features.on(on),
                &indices.on(on),
                weights.map(|weights| weights.on(on)),
            ))
        }
    }))?;
    out.write_back().map(|()| nothing)
}

fn scatter_planes<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([gradient, indices], size) = (call.start(["gradient", "indices"])?, call.count("size")?);
    with_type!(T: Feature = gradient.feature_kind()? => with_type!(I: Index = indices.index_kind()? => {
        let (gradient, indices, weights) = (gradient.typed::<T>()?, indices.typed::<I>()?, call.optional_typed("weights")?);
        run!(call, |on| planes::scatter_add(&gradient.on(on), &indices.on(on), weights.map(|all| all.on(on)), size))
    }))
}
