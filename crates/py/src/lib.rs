//! The native module of polykern's Python package.
//!
//! Each operation takes NumPy, PyTorch, CuPy or DLPack arrays, runs on their device and answers in
//! their library. Defaults, documentation and autograd are in the Python package.

mod array;
mod call;
mod error;
mod info;
mod library;
mod operations;
mod results;
mod route;
mod segmentations;
mod signals;
mod tools;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<operations::Operation>()?;
    module.add_function(wrap_pyfunction!(operations::sparse::rulebook_geometry, module)?)?;
    module.add_function(wrap_pyfunction!(operations::sparse::tile_layout, module)?)?;
    module.add_function(wrap_pyfunction!(segmentations::pack_segmentations, module)?)?;
    module.add_function(wrap_pyfunction!(error::check_memory, module)?)?;
    module.add_function(wrap_pyfunction!(library::is_writable, module)?)?;
    module.add_function(wrap_pyfunction!(library::hold_until_done, module)?)?;
    module.add_function(wrap_pyfunction!(route::route, module)?)?;
    info::register(module)?;
    tools::register(module)
}
