//! Weighted sums of gathered rows, and their gradients.

use polykern_gpu::{DeviceArray, Launch, Source, Stream, View};

use super::indices::RowIndices;
use super::reduce::Rows;
use super::tiling::{Tiling, element_address, pack_width, program};
use super::{allocate_result, invert_and_reduce};
use crate::base::gpu::source;
use crate::rows::checks::{self, Mixing};
use crate::rows::{Options, Reduction};
use crate::{Feature, Index, Result};

pub(in crate::rows) static INTERPOLATE: Source = source!("interpolate.cu", "indices.cuh", "packs.cuh");

pub fn interpolate<T: Feature, I: Index>(
    stream: &Stream,
    features: View<T>,
    indices: View<I>,
    weights: View<T::Sum>,
) -> Result<DeviceArray<T>> {
    let mixing @ Mixing { targets, terms } = Mixing::of_features(features.shape(), indices.shape())?;
    checks::weight_for_each_index(weights.shape(), indices.shape())?;
    let (table, from) =
        (RowIndices::begin(stream, "interpolate", indices, targets)?, features.ptr_on(stream, "features")?);
    let out = stream.empty::<T>(&mixing.result_shape(indices.shape()))?;
    let width = pack_width::<T>(targets.channels, &[element_address(from), element_address(out.ptr())]);
    let (tiling, count) = (Tiling::new(targets.channels / width), out.view().len() / targets.channels.max(1));
    let arguments = (from, table, weights.ptr_on(stream, "weights")?, count as i64, terms as i64, tiling, out.ptr());
    // SAFETY: each row of `out` has its indices and weights, and the kernel checks each index.
    unsafe { stream.launch(&program::<T>(&INTERPOLATE, width), "interpolate", tiling.launch(count), arguments) }?;
    Ok(out)
}

pub fn interpolate_feature_gradient<T: Feature, I: Index>(
    stream: &Stream,
    gradient: View<T>,
    indices: View<I>,
    weights: View<T::Sum>,
    size: usize,
    options: &Options,
) -> Result<DeviceArray<T>> {
    let Mixing { targets, terms } = Mixing::of_gradient(gradient.shape(), indices.shape(), size, options.batched)?;
    checks::weight_for_each_index(weights.shape(), indices.shape())?;
    checks::table_lengths(indices.len(), targets.rows())?;
    let table = RowIndices::begin(stream, "interpolate", indices, targets)?;
    let rows = Rows::weighted(gradient.ptr_on(stream, "gradient")?, weights.ptr_on(stream, "weights")?, terms);
    let (sums, to) = allocate_result(stream, targets, Reduction::Sum)?;
    // SAFETY: the shapes were checked above.
    unsafe { invert_and_reduce(stream, stream.properties(), to, rows, table, targets, Reduction::Sum) }?;
    Ok(sums.values)
}

pub fn interpolate_weight_gradient<T: Feature, I: Index>(
    stream: &Stream,
    gradient: View<T>,
    features: View<T>,
    indices: View<I>,
) -> Result<DeviceArray<T::Sum>> {
    let mixing @ Mixing { targets, terms } = Mixing::of_features(features.shape(), indices.shape())?;
    mixing.check_gradient(gradient.shape(), indices.shape())?;
    let table = RowIndices::begin(stream, "interpolate", indices, targets)?;
    let (gradient, features) = (gradient.ptr_on(stream, "gradient")?, features.ptr_on(stream, "features")?);
    let out = stream.empty::<T::Sum>(indices.shape())?;
    let width = pack_width::<T>(targets.channels, &[element_address(gradient), element_address(features)]);
    // A lane takes up to four packs, or more if a whole warp shares the row.
    let lanes = (targets.channels / width).div_ceil(4).min(32).next_power_of_two();
    let launch = Launch::new(indices.len().div_ceil(256 / lanes), 256);
    let arguments =
        (gradient, features, table, terms as i64, (targets.channels / width) as i64, lanes.ilog2(), out.ptr());
    // SAFETY: the gradient has a row for each `terms` indices, `out` a value for each, and the kernel checks each.
    unsafe { stream.launch(&program::<T>(&INTERPOLATE, width), "weight_gradient", launch, arguments) }?;
    Ok(out)
}
