//! Settings that come from environment variables.

use std::env;
use std::path::PathBuf;

/// The path in a variable, unless it is unset or empty.
pub(crate) fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Whether a debug build is to treat every GPU as the oldest, under `POLYKERN_AS_OLDEST`. Kernels are then
/// compiled to PTX, which the driver finishes for the real GPU, so that tests run the code for sm_75.
pub(crate) fn emulates_oldest_gpu() -> bool {
    cfg!(debug_assertions) && env::var_os("POLYKERN_AS_OLDEST").is_some()
}
