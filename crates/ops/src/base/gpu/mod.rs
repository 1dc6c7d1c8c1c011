//! What the families' GPU code shares: the kernel headers, integer tables, and the reporting of bad input.

mod errors;
#[cfg(test)]
pub(crate) mod layouts;
mod mirror;
mod tables;
#[cfg(test)]
mod tests;

pub(crate) use errors::{begin, check_finite, checking, index_errors};
pub(crate) use mirror::mirror;
pub(crate) use tables::{BatchArgument, DeviceBatch, DeviceInts, IntsArgument};

/// A kernel file beside the caller, with the headers of this folder and the further headers named.
macro_rules! source {
    ($main:literal $(, $header:literal)* $(,)?) => {
        polykern_gpu::Source {
            main: polykern_gpu::File { path: $main, text: include_str!($main) },
            headers: &[
                $crate::base::gpu::PTX,
                $crate::base::gpu::COMMON,
                $crate::base::gpu::ERRORS,
                $crate::base::gpu::BATCH,
                $(polykern_gpu::File { path: $header, text: include_str!($header) }),*
            ],
        }
    };
}
pub(crate) use source;

use polykern_gpu::File;
pub(crate) const PTX: File = File { path: "ptx.cuh", text: include_str!("ptx.cuh") };
pub(crate) const COMMON: File = File { path: "common.cuh", text: include_str!("common.cuh") };
pub(crate) const BATCH: File = File { path: "batch.cuh", text: include_str!("batch.cuh") };
pub(crate) const ERRORS: File = File { path: "errors.cuh", text: include_str!("errors.cuh") };
