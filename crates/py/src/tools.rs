//! Point files, pictures and the command.

mod compare;
mod files;
mod plot;

use std::ffi::OsString;

use pyo3::prelude::*;

use crate::library::prepare_gpu_use;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(files::read_points, module)?)?;
    module.add_function(wrap_pyfunction!(files::read_clouds, module)?)?;
    module.add_function(wrap_pyfunction!(compare::compare_files, module)?)?;
    module.add_function(wrap_pyfunction!(files::write_points, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_class::<plot::Scene>()
}

#[pyfunction]
fn command(py: Python<'_>, arguments: Vec<OsString>) -> PyResult<u8> {
    prepare_gpu_use(py)?;
    Ok(py.detach(|| polykern_cli::run(arguments)))
}
