//! The facts behind `polykern.info()`, and the thread count.

use polykern_cli::Installation;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::count;
use crate::error::exception;
use crate::library::{follow_torch_threads, prepare_gpu_use};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(info, module)?)?;
    module.add_function(wrap_pyfunction!(set_threads, module)?)
}

#[pyfunction]
fn set_threads(threads: &Bound<'_, PyAny>) -> PyResult<()> {
    polykern::cpu::set_threads(count("the thread count", threads)?).map_err(exception)
}

#[pyfunction]
fn info(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    prepare_gpu_use(py)?;
    follow_torch_threads(py)?;
    let found = Installation::find();
    let facts = PyDict::new(py);
    facts.set_item("version", found.version)?;
    facts.set_item("instruction_set", found.instruction_set)?;
    facts.set_item("threads", found.threads)?;
    facts.set_item("gpus", found.gpus)?;
    facts.set_item("driver", found.driver.map(|version| version.to_string()))?;
    facts.set_item("nvrtc", found.compiler.map(|compiler| compiler.version().to_string()))?;
    facts.set_item("nvrtc_path", found.compiler.map(|compiler| compiler.path().as_os_str()))?;
    facts.set_item("cache", found.cache.map(|folder| folder.into_os_string()))?;
    facts.set_item("gpu_problem", found.gpu_problem)?;
    Ok(facts)
}
