use polykern::neighbors::{BallOptions, ChamferOptions, CompareOptions, KnnOptions, Norm, RadiusOptions};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::real_kind;
use crate::call::{Answer, Call};

pub const TABLE: super::Table = &[
    ("knn", knn),
    ("knn_backward", knn_backward),
    ("ball_query", ball_query),
    ("radius_search", radius_search),
    ("chamfer", chamfer),
    ("chamfer_backward", chamfer_backward),
    ("compare", compare),
];

fn norm(call: &Call) -> PyResult<Norm> {
    match call.get::<i64>("norm")? {
        1 => Ok(Norm::L1),
        2 => Ok(Norm::L2),
        other => Err(PyValueError::new_err(format!("norm is {other}; use 1 or 2"))),
    }
}

fn knn_options<'a>(call: &'a Call) -> PyResult<KnnOptions<'a>> {
    let options = KnnOptions::default().norm(norm(call)?).sizes(call.sizes("lengths", "offsets")?);
    Ok(options.query_sizes(call.sizes("query_lengths", "query_offsets")?).squared(call.flag("squared")?))
}

fn chamfer_options<'a>(call: &'a Call) -> PyResult<ChamferOptions<'a>> {
    let options = ChamferOptions::default().norm(norm(call)?).x_sizes(call.sizes("x_lengths", "x_offsets")?);
    Ok(options.y_sizes(call.sizes("y_lengths", "y_offsets")?).squared(call.flag("squared")?))
}

fn knn<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([points, queries], options) = (call.start(["points", "queries"])?, knn_options(call)?);
    with_type!(T: Real = real_kind([points, queries])? => {
        let (k, points, queries) = (call.count("k")?, points.typed::<T>()?, queries.typed()?);
        run!(call, |on| knn(&points.on(on), &queries.on(on), k, &options))
    })
}

fn knn_backward<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([points, queries], options) = (call.start(["points", "queries"])?, knn_options(call)?);
    with_type!(T: Real = real_kind([points, queries])? => {
        let (points, queries) = (points.typed::<T>()?, queries.typed()?);
        let (indices, gradient) = (call.typed("indices")?, call.typed("gradient")?);
        run!(call, |on| knn_backward(&points.on(on), &queries.on(on), &indices.on(on), &gradient.on(on), &options))
    })
}

fn ball_query<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([points, queries], radius, k) = (call.start(["points", "queries"])?, call.get("radius")?, call.count("k")?);
    let options = BallOptions::default().sizes(call.sizes("lengths", "offsets")?);
    let options = options.query_sizes(call.sizes("query_lengths", "query_offsets")?);
    with_type!(T: Real = real_kind([points, queries])? => {
        let (points, queries) = (points.typed::<T>()?, queries.typed()?);
        run!(call, |on| ball_query(&points.on(on), &queries.on(on), radius, k, &options))
    })
}

fn radius_search<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([points, queries], radius) = (call.start(["points", "queries"])?, call.get("radius")?);
    let mut options = RadiusOptions::default().sizes(call.sizes("lengths", "offsets")?);
    options.query_sizes = call.sizes("query_lengths", "query_offsets")?;
    options.max_neighbors = call.given("max_neighbors").map(|_| call.count("max_neighbors")).transpose()?;
    with_type!(T: Real = real_kind([points, queries])? => {
        let (points, queries) = (points.typed::<T>()?, queries.typed()?);
        run!(call, |on| radius_search(&points.on(on), &queries.on(on), radius, &options))
    })
}

fn chamfer<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([x, y], options) = (call.start(["x", "y"])?, chamfer_options(call)?);
    with_type!(T: Real = real_kind([x, y])? => {
        let (x, y) = (x.typed::<T>()?, y.typed()?);
        run!(call, |on| chamfer(&x.on(on), &y.on(on), &options))
    })
}

fn chamfer_backward<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([x, y], options) = (call.start(["x", "y"])?, chamfer_options(call)?);
    let (of_x, of_y) = (call.typed("x_nearest")?, call.typed("y_nearest")?);
    with_type!(T: Real = real_kind([x, y])? => {
        let (x, y, gradient) = (x.typed::<T>()?, y.typed()?, call.typed("gradient")?);
        run!(call, |on| chamfer_backward(&x.on(on), &y.on(on), [&of_x.on(on), &of_y.on(on)], &gradient.on(on), &options))
    })
}

fn compare<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([x, y], options) = (call.start(["x", "y"])?, CompareOptions::default().threshold(call.get("threshold")?));
    let options = options.x_sizes(call.sizes("x_lengths", "x_offsets")?).y_sizes(call.sizes("y_lengths", "y_offsets")?);
    with_type!(T: Real = real_kind([x, y])? => {
        let (x, y) = (x.typed::<T>()?, y.typed()?);
        run!(call, |on| compare(&x.on(on), &y.on(on), &options))
    })
}
