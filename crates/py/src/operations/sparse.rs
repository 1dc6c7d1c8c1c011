//! A rulebook's arrays live in Python, so that PyTorch can trace them.

use polykern::sparse::cuda::ConvOptions;
use polykern::sparse::{self, HardVoxelOptions, Links, Pooling, RulebookOptions, VoxelOptions};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::{Typed, feature_kind};
use crate::call::{Answer, Call};
use crate::error::exception;

pub const TABLE: super::Table = &[
    ("voxelize", voxelize),
    ("hard_voxelize", hard_voxelize),
    ("rulebook", rulebook),
    ("conv", conv),
    ("conv_input_gradient", conv_input_gradient),
    ("conv_weight_gradient", conv_weight_gradient),
    ("max_pool", |call| pool(call, Pooling::Max)),
    ("max_pool_backward", |call| pool_backward(call, Pooling::Max)),
    ("average_pool", |call| pool(call, Pooling::Average)),
    ("average_pool_backward", |call| pool_backward(call, Pooling::Average)),
    ("to_dense", to_dense),
    ("to_dense_backward", to_dense_backward),
    ("from_dense", from_dense),
];

fn voxelize<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([points], size) = (call.start(["points"])?, call.get::<Vec<f64>>("voxel_size")?);
    let mut options = VoxelOptions::new(&size).align(call.count("align")?).sizes(call.sizes("lengths", "offsets")?);
    if let Some(bounds) = call.optional::<Vec<f64>>("bounds")? {
        let (low, high) = bounds.split_at(bounds.len() / 2);
        options = options.bounds(low, high);
    }
    with_type!(T: Real = points.real_kind()? => {
        let points = points.typed::<T>()?;
        run!(call, |on| sparse::voxelize(&points.on(on), &options))
    })
}

fn hard_voxelize<'py>(call: &Call<'py>) -> Answer<'py> {
    let [points] = call.start(["points"])?;
    let (voxel_size, bounds): (Vec<f64>, Vec<f64>) = (call.get("voxel_size")?, call.get("bounds")?);
    let (max_voxels, max_points) = (call.count("max_voxels")?, call.count("max_points")?);
    let options = HardVoxelOptions { voxel_size: &voxel_size, bounds: &bounds, max_voxels, max_points };
    with_type!(T: Real = points.real_kind()? => {
        let points = points.typed::<T>()?;
        run!(call, |on| sparse::hard_voxelize(&points.on(on), &options))
    })
}

fn rulebook_options(call: &Call) -> PyResult<RulebookOptions> {
    let options = RulebookOptions::new(&call.counts("kernel_size")?).stride(&call.counts("stride")?);
    let options = options.padding(&call.counts("padding")?).dilation(&call.counts("dilation")?);
    let options = options.output_padding(&call.counts("output_padding")?).submanifold(call.flag("submanifold")?);
    let mut options = options.transposed(call.flag("transposed")?).allow_repeats(call.flag("allow_repeats")?);
    options.out_shape = call.given("out_shape").map(|_| call.counts("out_shape")).transpose()?;
    Ok(options)
}

fn rulebook<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([coords], shape, options) = (call.start(["coords"])?, call.counts("spatial_shape")?, rulebook_options(call)?);
    with_type!(I: Index = coords.index_kind()? => {
        let coords = coords.typed::<I>()?;
        run!(call, |on| sparse::rulebook(&coords.on(on), &shape, &options))
    })
}

/// From the arguments of `rulebook`: the kernel's size, both grids, and whether one table serves both ways.
#[pyfunction]
pub fn rulebook_geometry(arguments: &Bound<'_, PyDict>) -> PyResult<([Vec<usize>; 3], bool)> {
    let call = Call::new(arguments)?;
    sparse::rulebook_geometry(&call.counts("spatial_shape")?, &rulebook_options(&call)?).map_err(exception)
}

/// For a kernel of so many taps: the rows in a GPU's tile, its length, and the length of what follows all tiles.
#[pyfunction]
pub fn tile_layout(taps: usize) -> [usize; 3] {
    sparse::tile_layout(taps)
}

/// The one table that a product reads stands for both.
fn links<'a>(call: &'a Call, kernel_size: &'a [usize], reads_backward: bool) -> PyResult<Links<'a, Typed<'a, i32>>> {
    let has_backward = call.given("backward").is_some();
    let table = call.typed_part("rules", if reads_backward && has_backward { "backward" } else { "forward" })?;
    let (in_rows, out_rows, groups) = (call.count("in_rows")?, call.count("out_rows")?, call.count("groups")?);
    Ok(Links { forward: table, backward: has_backward.then_some(table), kernel_size, in_rows, out_rows, groups })
}

fn conv_options(call: &Call) -> PyResult<(Vec<usize>, ConvOptions)> {
    Ok((call.get("kernel_size")?, ConvOptions::default().allow_tf32(call.flag("allow_tf32")?)))
}

fn conv<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([features, weight], (kernel_size, options)) = (call.start(["features", "weight"])?, conv_options(call)?);
    let (links, bias) =
        (links(call, &kernel_size, false)?, call.given("bias").map(|_| call.array("bias")).transpose()?);
    with_type!(T: Feature = feature_kind(features, bias.into_iter().chain([weight]))? => {
        let (features, weight, bias) = (features.typed::<T>()?, weight.typed()?, bias.map(|bias| bias.typed()).transpose()?);
        run!(call, |on| sparse::conv_on(
            &features.on(on),
            &weight.on(on),
            &links.map(|table| table.on(on)),
            bias.map(|bias| bias.on(on)),
            &options,
        ))
    })
}

fn conv_input_gradient<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([gradient, weight], (kernel_size, options)) = (call.start(["gradient", "weight"])?, conv_options(call)?);
    with_type!(T: Feature = feature_kind(gradient, [weight])? => {
        let (gradient, weight, links) = (gradient.typed::<T>()?, weight.typed()?, links(call, &kernel_size, true)?);
        run!(call, |on| sparse::conv_input_gradient_on(
            &gradient.on(on),
            &weight.on(on),
            &links.map(|table| table.on(on)),
            &options,
        ))
    })
}

fn conv_weight_gradient<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([features, gradient], (kernel_size, options)) = (call.start(["features", "gradient"])?, conv_options(call)?);
    with_type!(T: Feature = feature_kind(features, [gradient])? => {
        let (features, gradient, links) = (features.typed::<T>()?, gradient.typed()?, links(call, &kernel_size, false)?);
        run!(call, |on| sparse::conv_weight_gradient_on(
            &features.on(on),
            &gradient.on(on),
            &links.map(|table| table.on(on)),
            &options,
        ))
    })
}

fn pool<'py>(call: &Call<'py>, pooling: Pooling) -> Answer<'py> {
    let ([features, neighbors], inputs) = (call.start(["features", "neighbors"])?, call.required("readers")?.len()?);
    with_type!(T: Feature = features.feature_kind()? => {
        let (features, neighbors) = (features.typed::<T>()?, neighbors.typed()?);
        run!(call, |on| sparse::pool_on(pooling, &features.on(on), &neighbors.on(on), inputs))
    })
}

fn pool_backward<'py>(call: &Call<'py>, pooling: Pooling) -> Answer<'py> {
    let ([gradient, readers], outputs) = (call.start(["gradient", "readers"])?, call.required("trace")?.len()?);
    with_type!(T: Feature = gradient.feature_kind()? => {
        let (gradient, trace, readers) = (gradient.typed::<T>()?, call.typed("trace")?, readers.typed()?);
        run!(call, |on| sparse::pool_backward_on(pooling, &gradient.on(on), &trace.on(on), &readers.on(on), outputs))
    })
}

fn to_dense<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([features, coords], allow_repeats) = (call.start(["features", "coords"])?, call.flag("allow_repeats")?);
    let (shape, items) = (call.counts("spatial_shape")?, call.count("batch_size")?);
    with_type!(T: Feature = features.feature_kind()? => with_type!(I: Index = coords.index_kind()? => {
        let (features, coords) = (features.typed::<T>()?, coords.typed::<I>()?);
        run!(call, |on| sparse::to_dense_on(&features.on(on), &coords.on(on), &shape, items, allow_repeats))
    }))
}

fn to_dense_backward<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([gradient, coords], allow_repeats) = (call.start(["gradient", "coords"])?, call.flag("allow_repeats")?);
    with_type!(T: Feature = gradient.feature_kind()? => with_type!(I: Index = coords.index_kind()? => {
        let (gradient, coords) = (gradient.typed::<T>()?, coords.typed::<I>()?);
        run!(call, |on| sparse::to_dense_backward_on(&gradient.on(on), &coords.on(on), allow_repeats))
    }))
}

fn from_dense<'py>(call: &Call<'py>) -> Answer<'py> {
    let [dense] = call.start(["dense"])?;
    with_type!(T: Feature = dense.feature_kind()? => {
        let dense = dense.typed::<T>()?;
        run!(call, |on| sparse::from_dense(&dense.on(on)))
    })
}
