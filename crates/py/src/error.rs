//! polykern's errors as Python exceptions.

use polykern::Error;
use pyo3::exceptions::{PyIndexError, PyKeyboardInterrupt, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// Raises `MemoryError` unless so many bytes are free, before Python code allocates them.
#[pyfunction]
pub fn check_memory(what: &str, bytes: f64) -> PyResult<()> {
    polykern::cpu::check_memory(format_args!("{what}"), bytes as usize).map(drop).map_err(exception)
}

/// Runs at exit. A GPU's last call has no later one to raise its error, so it is printed and sets the exit status.
#[pyfunction]
pub fn report_deferred_errors(py: Python<'_>) {
    extern "C" fn fail() {
        std::process::exit(1);
    }
    let errors = py.detach(polykern_gpu::unreported_errors);
    if !errors.is_empty() {
        // SAFETY: Python calls the function as its last step, when all files have been flushed.
        unsafe { pyo3::ffi::Py_AtExit(Some(fail)) };
    }
    errors.into_iter().for_each(|error| exception(error).display(py));
}

pub fn exception(error: impl Into<Error>) -> PyErr {
    use polykern_gpu::Error as Gpu;
    match error.into() {
        Error::Value(message) | Error::Gpu(Gpu::Usage(message)) => PyValueError::new_err(message),
        Error::Index(message) => PyIndexError::new_err(message),
        error @ (Error::Memory(_) | Error::Gpu(Gpu::OutOfMemory { .. })) => PyMemoryError::new_err(error.to_string()),
        Error::Interrupted => PyKeyboardInterrupt::new_err(()),
        // The library's own exception, so that `except torch.OutOfMemoryError` works.
        Error::Gpu(Gpu::Allocator(cause)) => {
            cause.downcast::<PyErr>().map_or_else(|other| PyRuntimeError::new_err(other.to_string()), |own| *own)
        }
        other => PyRuntimeError::new_err(other.to_string()),
    }
}
