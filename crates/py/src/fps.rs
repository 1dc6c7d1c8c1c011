use polykern::fps::{Count, Options, Start};
use polykern::{Real, cuda};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::{Array, count};
use crate::call::{Call, Object};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fps, module)?)
}

/// Returns the indices, and the radii if asked. `k` or `ratio` has one entry for all clouds, or one for `each`.
#[pyfunction]
#[allow(clippy::too_many_arguments)]
fn fps<'py>(
    points: &Object<'py>,
    k: Option<Vec<Object<'py>>>,
    ratio: Option<Vec<f64>>,
    each: bool,
    lengths: Option<&Object<'py>>,
    offsets: Option<&Object<'py>>,
    start: i64,
    starts: Option<&Object<'py>>,
    seed: Option<&Object<'py>>,
    radii: bool,
) -> PyResult<Vec<Object<'py>>> {
    let counts;
    let count = match (k.as_deref(), ratio.as_deref(), each) {
        (Some([k]), None, false) => Count::Fixed(count("k", k)?),
        (Some(each), None, true) => {
            counts = each.iter().map(|k| k.extract()).collect::<PyResult<Vec<i64>>>()?;
            Count::PerCloud(&counts)
        }
        (None, Some(&[ratio]), false) => Count::Ratio(ratio),
        (None, Some(ratios), true) => Count::Ratios(ratios),
        _ => return Err(PyValueError::new_err("give either k or ratio, and not both")),
    };
    let points = Array::new("points", points)?;
    let call = Call::new(&points, &[])?;
    let (sizes, starts) = (call.sizes(["lengths", "offsets"], [lengths, offsets])?, call.counts("start", starts)?);
    let start = match (&starts, seed) {
        (Some(starts), _) => Start::PerCloud(starts.ints(call.stream.as_ref())),
        (None, Some(seed)) => Start::Random(seed.extract::<i64>()? as u64),
        (None, None) => Start::Index(start),
    };
    let options = Options::default().sizes(sizes.get()).start(start).radii(radii);
    let run = if points.needs_f64()? { sample::<f64> } else { sample::<f32> };
    run(&call, &points, count, &options)
}

fn sample<'py, T: Real>(
    call: &Call<'py>,
    points: &Array<'py>,
    count: Count,
    options: &Options,
) -> PyResult<Vec<Object<'py>>> {
    let points = points.typed::<T>()?;
    let (indices, radii) = match &call.stream {
        None => {
            let samples = call.run(|| polykern::fps(&points.host(), count, options))?;
            (call.host_result(samples.indices), samples.radii.map(|radii| call.host_result(radii)))
        }
        Some(stream) => {
            let samples = call.run(|| cuda::fps(stream, points.device(stream), count, options))?;
            (call.device_result(samples.indices), samples.radii.map(|radii| call.device_result(radii)))
        }
    };
    std::iter::once(indices).chain(radii).collect()
}
