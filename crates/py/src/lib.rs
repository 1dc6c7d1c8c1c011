//! The native module of polykern's Python package.
//!
//! Each function takes NumPy, PyTorch, CuPy or DLPack arrays, runs on their device and answers in
//! their library. Defaults, documentation and autograd are in the Python package.

mod array;
mod call;
mod error;
mod exchange;
mod info;
mod library;

#[cfg(feature = "emd")]
mod emd;
#[cfg(feature = "matcher")]
mod matcher;
#[cfg(feature = "fps")]
mod fps;
#[cfg(feature = "raster")]
mod raster;
#[cfg(feature = "neighbors")]
mod neighbors;
#[cfg(feature = "rows")]
mod rows;
#[cfg(feature = "sparse")]
mod sparse;
#[cfg(feature = "sparse")]
mod voxels;
#[cfg(feature = "tools")]
mod tools;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    info::register(module)?;
    #[cfg(feature = "emd")]
    emd::register(module)?;
    #[cfg(feature = "fps")]
    fps::register(module)?;
    #[cfg(feature = "matcher")]
    matcher::register(module)?;
    #[cfg(feature = "raster")]
    raster::register(module)?;
    #[cfg(feature = "neighbors")]
    neighbors::register(module)?;
    #[cfg(feature = "rows")]
    rows::register(module)?;
    #[cfg(feature = "sparse")]
    sparse::register(module)?;
    #[cfg(feature = "sparse")]
    voxels::register(module)?;
    #[cfg(feature = "tools")]
    tools::register(module)?;
    Ok(())
}
