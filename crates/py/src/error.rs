//! polykern's errors as Python exceptions.

use polykern::Error;
use pyo3::exceptions::{PyIndexError, PyKeyboardInterrupt, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// Raises `MemoryError` unless so many values of so many bytes fit, before Python code makes a copy of them.
#[pyfunction]
pub fn afford(what: &str, values: f64, bytes: usize) -> PyResult<()> {
    polykern::cpu::afford(format_args!("{what}"), &[&[values as usize, bytes]]).map_err(exception)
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
