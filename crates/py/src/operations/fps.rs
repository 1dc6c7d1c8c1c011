use polykern::fps::{Count, Options, Start};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyList};

use crate::call::{Answer, Call};

pub const TABLE: super::Table = &[("fps", fps)];

fn fps<'py>(call: &Call<'py>) -> Answer<'py> {
    let is_list = |name| call.given(name).map(|value| value.is_instance_of::<PyList>());
    let (counts, ratios): (Vec<i64>, Vec<f64>);
    let count = match (is_list("k"), is_list("ratio")) {
        (Some(false), None) => Count::Fixed(call.count("k")?),
        (None, Some(false)) => Count::Ratio(call.get("ratio")?),
        (Some(true), None) => {
            counts = call.get("k")?;
            Count::PerCloud(&counts)
        }
        (None, Some(true)) => {
            ratios = call.get("ratio")?;
            Count::Ratios(&ratios)
        }
        _ => return Err(PyValueError::new_err("give either k or ratio, and not both")),
    };
    let [points] = call.start(["points"])?;
    let start = match call.optional::<i64>("seed")? {
        Some(seed) => Start::Random(seed as u64),
        None if call.required("start")?.is_instance_of::<PyInt>() => Start::Index(call.get("start")?),
        None => call.ints("start")?.map(Start::PerCloud).unwrap_or_default(),
    };
    let options = Options::default().sizes(call.sizes("lengths", "offsets")?).start(start);
    let mut options = options.radii(call.flag("return_radii")?);
    options.picked = call.ints("picked")?;
    with_type!(T: Real = points.real_kind()? => {
        let points = points.typed::<T>()?;
        run!(call, |on| fps(&points.on(on), count, &options))
    })
}
