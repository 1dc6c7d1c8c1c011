//! The one dependency of the Rust notebooks: the crates that they use, example data, and readers for your own.

pub mod examples;
pub mod files;

pub use polykern_viewer::plot;
pub use {polykern, rand};

/// Any error will do in a notebook. evcxr's own code names `Result` with two parameters.
pub type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;
