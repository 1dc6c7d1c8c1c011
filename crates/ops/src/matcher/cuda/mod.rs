//! The GPU paths, and the outputs that they share.

mod boxes;
mod matrix;

pub use boxes::{match_atss, match_boxes};
pub use matrix::match_quality;
use polykern_gpu::{Argument, DeviceArray, Ptr, Stream};

use super::options::{Levels, Rule};
use super::{DeviceMatches, Matches};
use crate::{Real, Result};

// SAFETY: the layout is that of `Rule` in rule.cuh.
unsafe impl<T: Real> Argument for Rule<T> {}
// SAFETY: the layout is that of `Levels` in atss.cu.
unsafe impl Argument for Levels {}

#[derive(Clone, Copy)]
#[repr(C)]
struct Outputs<T> {
    matches: Ptr<i64>,
    quality: Ptr<T>,
    best: Ptr<i64>,
}

// SAFETY: the layout is that of `Outputs` in rule.cuh.
unsafe impl<T: Real> Argument for Outputs<T> {}

fn allocate<T: Real>(
    stream: &Stream,
    shape: &[usize],
    with_quality: bool,
    with_best: bool,
) -> Result<(DeviceMatches<T>, Outputs<T>)> {
    let result = Matches {
        matches: stream.empty(shape)?,
        quality: with_quality.then(|| stream.empty(shape)).transpose()?,
        best: with_best.then(|| stream.empty(shape)).transpose()?,
    };
    let outputs = Outputs {
        matches: result.matches.ptr(),
        quality: result.quality.as_ref().map_or(Ptr::NULL, DeviceArray::ptr),
        best: result.best.as_ref().map_or(Ptr::NULL, DeviceArray::ptr),
    };
    Ok((result, outputs))
}

#[cfg(test)]
pub(super) fn programs<T: Real>(rotated: crate::boxes::Format) -> [polykern_gpu::Program; 4] {
    [
        boxes::program::<T>(Default::default()),
        boxes::program::<T>(rotated),
        boxes::atss_program::<T>(),
        matrix::program::<T>(),
    ]
}
