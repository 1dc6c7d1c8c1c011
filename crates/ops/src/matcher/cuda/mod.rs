//! The GPU paths, and the outputs that they share.

mod boxes;
mod matrix;

pub use boxes::{match_atss, match_boxes};
pub use matrix::match_quality;
use polykern_gpu::{DeviceArray, Ptr, Stream};

use super::{DeviceMatches, Matches};
use crate::base::gpu::mirror;
use crate::{Real, Result};

#[derive(Clone, Copy)]
#[repr(C)]
struct Outputs<T> {
    matches: Ptr<i64>,
    quality: Ptr<T>,
    best: Ptr<i64>,
}

mirror!(Outputs<T> as "Outputs" in "rule.cuh" { matches, quality, best });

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
