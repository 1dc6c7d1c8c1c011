use half::{bf16, f16};
use polykern::{Feature, Index, cuda};
use polykern_gpu::Kind;
use pyo3::prelude::*;

use crate::array::Array;
use crate::call::{Call, Object};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(gather, module)?)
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
    indices.needs_i64()?;
    match features.feature_kind()? {
        Kind::F16 => run::<f16, i64>(&features, &indices),
        Kind::Bf16 => run::<bf16, i64>(&features, &indices),
        Kind::F32 => run::<f32, i64>(&features, &indices),
        _ => run::<f64, i64>(&features, &indices),
    }
}
