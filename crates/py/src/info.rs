//! The facts behind `polykern.info()`, and the thread count.

use polykern_gpu::{Compiler, Device, cache_folder, driver_version};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use crate::error::exception;
use crate::library::share_search_path;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(info, module)?)?;
    module.add_function(wrap_pyfunction!(set_threads, module)?)
}

#[pyfunction]
fn set_threads(count: i64) -> PyResult<()> {
    let count = usize::try_from(count)
        .map_err(|_| exception(polykern::Error::Value(format!("the thread count is {count}; it must be positive"))))?;
    polykern::cpu::set_threads(count).map_err(exception)
}

#[pyfunction]
fn info(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    share_search_path(py)?;
    let devices = Device::count().and_then(|count| (0..count).map(Device::describe).collect::<Result<Vec<_>, _>>());
    let described = devices.as_deref().unwrap_or_default();
    let driver = driver_version().ok();
    let compiler = Compiler::find(driver, described.first().map_or(75, |(_, device)| device.architecture));
    let gpus = described.iter().map(|(name, device)| format!("{name} (sm_{})", device.architecture));
    let problem = devices.as_ref().err().or(compiler.as_ref().err());

    let facts = PyDict::new(py);
    facts.set_item("version", env!("CARGO_PKG_VERSION"))?;
    facts.set_item("instruction_set", polykern::cpu::instruction_set())?;
    facts.set_item("threads", polykern::cpu::threads())?;
    facts.set_item("gpus", PyList::new(py, gpus)?)?;
    facts.set_item("driver", driver.map(|version| version.to_string()))?;
    facts.set_item("nvrtc", compiler.as_ref().ok().map(|found| found.version().to_string()))?;
    facts.set_item("nvrtc_path", compiler.as_ref().ok().map(|found| found.path().as_os_str()))?;
    facts.set_item("cache", cache_folder().map(|folder| folder.into_os_string()))?;
    facts.set_item("gpu_problem", problem.map(ToString::to_string))?;
    Ok(facts)
}
