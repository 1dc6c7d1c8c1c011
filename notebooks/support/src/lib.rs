//! The one dependency of the Rust notebooks: the crates that they use, example data, and readers for your own.

pub mod examples;
pub mod files;

use polykern::cuda::{Device, Stream};
pub use polykern_viewer::plot;
pub use {polykern, rand};

/// Any error will do in a notebook. evcxr's own code names `Result` with two parameters.
pub type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

fn has_gpu() -> bool {
    Device::count().is_ok_and(|count| count > 0)
}

/// A stream on the first GPU, or `None` if the machine has none. A GPU that fails is an error.
pub fn gpu() -> Result<Option<Stream>> {
    Ok(has_gpu().then(|| Stream::new(0)).transpose()?)
}

/// The name of the GPU that [`gpu`] gives, or "the CPU".
pub fn device() -> Result<String> {
    Ok(if has_gpu() { Device::describe(0)?.0 } else { "the CPU".into() })
}
