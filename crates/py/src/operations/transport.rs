use super::emd::options;
use crate::array::real_kind;
use crate::call::{Answer, Call};

pub const TABLE: super::Table = &[("transport", transport), ("transport_backward", transport_backward)];

fn transport<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([x, y], options) = (call.start(["x", "y"])?, options(call, ["x_lengths", "y_lengths"])?);
    with_type!(T: Real = real_kind([x, y])? => {
        let (x, y) = (x.typed::<T>()?, y.typed()?);
        let (x_weights, y_weights) = (call.optional_typed("x_weights")?, call.optional_typed("y_weights")?);
        run!(call, |on| transport(
            &x.on(on),
            &y.on(on),
            x_weights.map(|weights| weights.on(on)),
            y_weights.map(|weights| weights.on(on)),
            &options,
        ))
    })
}

fn transport_backward<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([x, y], options) = (call.start(["x", "y"])?, options(call, ["x_lengths", "y_lengths"])?);
    with_type!(T: Real = real_kind([x, y])? => {
        let (x, y, sources, targets) = (x.typed::<T>()?, y.typed()?, call.typed("sources")?, call.typed("targets")?);
        let (masses, of_cost) = (call.typed("masses")?, call.typed("cost_gradient")?);
        run!(call, |on| transport_backward(
            &x.on(on),
            &y.on(on),
            &sources.on(on),
            &targets.on(on),
            &masses.on(on),
            &of_cost.on(on),
            &options,
        ))
    })
}
