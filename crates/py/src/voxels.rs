//! Voxels, conversion to and from dense, and max pooling.

use ndarray::{Array2, ArrayD};
use polykern::sparse::{self, VoxelOptions, Voxels, borrowed};
use polykern::{Feature, Index, Real};
use pyo3::prelude::*;

use crate::array::{Array, count};
use crate::call::{Call, Object};
use crate::rows::for_types;

type Pair<'py> = PyResult<(Object<'py>, Object<'py>)>;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(voxelize, module)?)?;
    module.add_function(wrap_pyfunction!(to_dense, module)?)?;
    module.add_function(wrap_pyfunction!(to_dense_backward, module)?)?;
    module.add_function(wrap_pyfunction!(from_dense, module)?)?;
    module.add_function(wrap_pyfunction!(max_pool, module)?)?;
    module.add_function(wrap_pyfunction!(max_pool_backward, module)?)
}

/// The spatial shape above the origin.
fn grid<C, I, T>(voxels: &Voxels<C, I, T>) -> ArrayD<f64> {
    let value =
        |(row, axis): (usize, usize)| if row == 0 { voxels.spatial_shape[axis] as f64 } else { voxels.origin[axis] };
    Array2::from_shape_fn((2, voxels.origin.len()), value).into_dyn()
}

/// Returns the grid, on the host; the coordinates, indices and counts; and the inverted index's tables.
#[pyfunction]
fn voxelize<'py>(
    points: &Object<'py>,
    voxel_size: Vec<f64>,
    bounds: Option<Vec<f64>>,
    lengths: Option<&Object<'py>>,
    offsets: Option<&Object<'py>>,
) -> PyResult<Vec<Object<'py>>> {
    fn run<'py, T: Real>(call: &Call<'py>, points: &Array<'py>, options: &VoxelOptions) -> PyResult<Vec<Object<'py>>> {
        let points = points.typed::<T>()?;
        let Some(stream) = &call.stream else {
            let found = call.run(|| sparse::voxelize(&points.host(), options))?;
            let first = [call.host_result(grid(&found)), call.host_result(found.coords)];
            let wide = [found.indices, found.counts].map(|array| call.host_result(array));
            let tables = found.inverted.into_tables().map(|table| call.host_result(table));
            return first.into_iter().chain(wide).chain(tables).collect();
        };
        let found = call.run(|| sparse::cuda::voxelize(stream, points.device(stream), options))?;
        let first = [call.host_result(grid(&found)), call.device_result(found.coords)];
        let wide = [found.indices, found.counts].map(|array| call.device_result(array));
        let tables = found.inverted.into_tables().map(|table| call.device_result(table));
        first.into_iter().chain(wide).chain(tables).collect()
    }
    let points = Array::new("points", points)?;
    let call = Call::new(&points, &[])?;
    let sizes = call.sizes(["lengths", "offsets"], [lengths, offsets])?;
    let mut options = VoxelOptions::new(&voxel_size).sizes(sizes.get());
    if let Some((low, high)) = bounds.as_ref().map(|bounds| bounds.split_at(bounds.len() / 2)) {
        options = options.bounds(low, high);
    }
    if points.needs_f64()? { run::<f64>(&call, &points, &options) } else { run::<f32>(&call, &points, &options) }
}

#[pyfunction]
fn to_dense<'py>(
    features: &Object<'py>,
    coords: &Object<'py>,
    spatial_shape: Vec<usize>,
    batch_size: &Object<'py>,
) -> PyResult<Object<'py>> {
    fn run<'py, T: Feature, I: Index>(
        [features, coords]: [&Array<'py>; 2],
        shape: &[usize],
        items: usize,
    ) -> PyResult<Object<'py>> {
        let call = Call::new(features, &[coords])?;
        let (features, coords) = (features.typed::<T>()?, coords.typed::<I>()?);
        match &call.stream {
            None => call.host_result(call.run(|| sparse::to_dense(&features.host(), &coords.host(), shape, items))?),
            Some(on) => call.device_result(
                call.run(|| sparse::cuda::to_dense(on, features.device(on), coords.device(on), shape, items))?,
            ),
        }
    }
    let (features, coords) = (Array::new("features", features)?, Array::new("coords", coords)?);
    for_types!(run, features, coords)([&features, &coords], &spatial_shape, count("batch_size", batch_size)?)
}

#[pyfunction]
fn to_dense_backward<'py>(gradient: &Object<'py>, coords: &Object<'py>) -> PyResult<Object<'py>> {
    fn run<'py, T: Feature, I: Index>(gradient: &Array<'py>, coords: &Array<'py>) -> PyResult<Object<'py>> {
        let call = Call::new(gradient, &[coords])?;
        let (gradient, coords) = (gradient.typed::<T>()?, coords.typed::<I>()?);
        match &call.stream {
            None => call.host_result(call.run(|| sparse::to_dense_backward(&gradient.host(), &coords.host()))?),
            Some(on) => call.device_result(
                call.run(|| sparse::cuda::to_dense_backward(on, gradient.device(on), coords.device(on)))?,
            ),
        }
    }
    let (gradient, coords) = (Array::new("gradient", gradient)?, Array::new("coords", coords)?);
    for_types!(run, gradient, coords)(&gradient, &coords)
}

#[pyfunction]
fn from_dense<'py>(dense: &Object<'py>) -> Pair<'py> {
    fn run<'py, T: Feature>(dense: &Array<'py>) -> Pair<'py> {
        let (call, dense) = (Call::new(dense, &[])?, dense.typed::<T>()?);
        let Some(stream) = &call.stream else {
            let (features, coords) = call.run(|| sparse::from_dense(&dense.host()))?;
            return Ok((call.host_result(features)?, call.host_result(coords)?));
        };
        let (features, coords) = call.run(|| sparse::cuda::from_dense(stream, dense.device(stream)))?;
        Ok((call.device_result(features)?, call.device_result(coords)?))
    }
    let dense = Array::new("dense", dense)?;
    for_types!(run, dense)(&dense)
}

/// Returns the values and the trace.
#[pyfunction]
fn max_pool<'py>(features: &Object<'py>, neighbors: &Object<'py>, readers: &Object<'py>) -> Pair<'py> {
    fn run<'py, T: Feature>(features: &Array<'py>, table: &Array<'py>, inputs: usize) -> Pair<'py> {
        let call = Call::new(features, &[table])?;
        let (features, table) = (features.typed::<T>()?, table.typed::<i32>()?);
        let Some(on) = &call.stream else {
            let pooled = call.run(|| borrowed::max_pool_on(&features.host(), &table.host(), inputs))?;
            return Ok((call.host_result(pooled.values)?, call.host_result(pooled.trace)?));
        };
        let pooled = call.run(|| borrowed::cuda_max_pool_on(on, features.device(on), table.device(on), inputs))?;
        Ok((call.device_result(pooled.values)?, call.device_result(pooled.trace)?))
    }
    let (features, table) = (Array::new("features", features)?, Array::new("rules", neighbors)?);
    for_types!(run, features)(&features, &table, readers.len()?)
}

#[pyfunction]
fn max_pool_backward<'py>(gradient: &Object<'py>, trace: &Object<'py>, readers: &Object<'py>) -> PyResult<Object<'py>> {
    fn run<'py, T: Feature>([gradient, trace, table]: [&Array<'py>; 3], outputs: usize) -> PyResult<Object<'py>> {
        let call = Call::new(gradient, &[trace, table])?;
        let (gradient, trace, table) = (gradient.typed::<T>()?, trace.typed::<i32>()?, table.typed::<i32>()?);
        match &call.stream {
            None => call.host_result(
                call.run(|| borrowed::max_pool_backward_on(&gradient.host(), &trace.host(), &table.host(), outputs))?,
            ),
            Some(on) => call.device_result(call.run(|| {
                borrowed::cuda_max_pool_backward_on(
                    on,
                    gradient.device(on),
                    trace.device(on),
                    table.device(on),
                    outputs,
                )
            })?),
        }
    }
    let gradient = Array::new("gradient", gradient)?;
    for_types!(run, gradient)([&gradient, &Array::new("trace", trace)?, &Array::new("rules", readers)?], trace.len()?)
}
