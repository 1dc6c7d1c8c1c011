use polykern::emd::Options;
use pyo3::prelude::*;

use crate::array::real_kind;
use crate::call::{Answer, Call};

pub const TABLE: super::Table = &[("emd", emd), ("emd_backward", emd_backward), ("emd_matrix", emd_matrix)];

pub(super) fn options<'a>(call: &'a Call, lengths: [&'static str; 2]) -> PyResult<Options<'a>> {
    let mut options = Options::default().tolerance(call.get("tolerance")?).squared(call.flag("squared")?);
    (options.x_lengths, options.y_lengths) = (call.ints(lengths[0])?, call.ints(lengths[1])?);
    Ok(options)
}

fn emd<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([x, y], options) = (call.start(["x", "y"])?, options(call, ["x_lengths", "y_lengths"])?);
    with_type!(T: Real = real_kind([x, y])? => {
        let (x, y) = (x.typed::<T>()?, y.typed()?);
        run!(call, |on| emd(&x.on(on), &y.on(on), &options))
    })
}

fn emd_backward<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([x, y], options) = (call.start(["x", "y"])?, options(call, ["x_lengths", "y_lengths"])?);
    with_type!(T: Real = real_kind([x, y])? => {
        let (x, y, assignment) = (x.typed::<T>()?, y.typed()?, call.typed("assignment")?);
        let (of_cost, of_distances) = (call.optional_typed("cost_gradient")?, call.optional_typed("distances_gradient")?);
        run!(call, |on| emd_backward(
            &x.on(on),
            &y.on(on),
            &assignment.on(on),
            of_cost.map(|gradient| gradient.on(on)),
            of_distances.map(|gradient| gradient.on(on)),
            &options,
        ))
    })
}

fn emd_matrix<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([a, b], options) = (call.start(["a", "b"])?, options(call, ["a_lengths", "b_lengths"])?);
    with_type!(T: Real = real_kind([a, b])? => {
        let (a, b) = (a.typed::<T>()?, b.typed()?);
        run!(call, |on| emd_matrix(&a.on(on), &b.on(on), &options))
    })
}
