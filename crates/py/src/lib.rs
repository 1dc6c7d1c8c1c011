//! The native module of polykern's Python package.
//!
//! Each function takes NumPy, PyTorch, CuPy or DLPack arrays, runs on their device and answers in
//! their library. Defaults, documentation and autograd are in the Python package.

#[cfg(target_os = "linux")]
mod allocator;
mod array;
mod call;
mod error;
mod exchange;
mod info;
mod library;

mod emd;
mod fps;
mod matcher;
mod neighbors;
mod raster;
mod rows;
mod sparse;
mod tools;
mod voxels;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(error::afford, module)?)?;
    info::register(module)?;
    emd::register(module)?;
    fps::register(module)?;
    matcher::register(module)?;
    raster::register(module)?;
    neighbors::register(module)?;
    rows::register(module)?;
    sparse::register(module)?;
    voxels::register(module)?;
    tools::register(module)?;
    Ok(())
}
