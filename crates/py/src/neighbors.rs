use polykern::neighbors::{self, BallOptions, ChamferOptions, KnnOptions};
use polykern::{Real, cuda};
use polykern_gpu::{Element, Kind};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::array::{Array, Typed, count};
use crate::call::{Call, GivenSizes, Object};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(knn, module)?)?;
    module.add_function(wrap_pyfunction!(knn_backward, module)?)?;
    module.add_function(wrap_pyfunction!(ball_query, module)?)?;
    module.add_function(wrap_pyfunction!(chamfer, module)?)?;
    module.add_function(wrap_pyfunction!(chamfer_backward, module)?)
}

/// Each side's array, lengths and offsets.
type Names = [[&'static str; 3]; 2];
const SEARCH: Names = [["points", "lengths", "offsets"], ["queries", "query_lengths", "query_offsets"]];
const CHAMFER: Names = [["x", "x_lengths", "x_offsets"], ["y", "y_lengths", "y_offsets"]];

/// The last arguments of every function here: the first side's lengths and offsets, and then the second's.
type Tables<'py> = Bound<'py, PyTuple>;
type Two<'py> = (Object<'py>, Object<'py>);
type Three<'py> = (Object<'py>, Object<'py>, Object<'py>);

/// The two sides of a call.
struct Sides<'py> {
    call: Call<'py>,
    arrays: [Array<'py>; 2],
    sizes: [GivenSizes; 2],
    wide: bool,
}

impl<'py> Sides<'py> {
    fn new(names: Names, objects: [&Object<'py>; 2], tables: &Tables<'py>) -> PyResult<Self> {
        let tables: [Option<Object>; 4] = tables.extract()?;
        let arrays = [Array::new(names[0][0], objects[0])?, Array::new(names[1][0], objects[1])?];
        let call = Call::new(&arrays[0], &[&arrays[1]])?;
        let sizes = |side: usize| {
            call.sizes([names[side][1], names[side][2]], [tables[2 * side].as_ref(), tables[2 * side + 1].as_ref()])
        };
        let (sizes, wide) = ([sizes(0)?, sizes(1)?], arrays[0].needs_f64()? | arrays[1].needs_f64()?);
        Ok(Self { call, arrays, sizes, wide })
    }

    fn typed<T: Real>(&self) -> PyResult<(Typed<T>, Typed<T>)> {
        Ok((self.arrays[0].typed()?, self.arrays[1].typed()?))
    }

    /// A further array of the call.
    fn also<T: Element>(&self, name: &'static str, object: &Object<'py>) -> PyResult<Typed<T>> {
        let array = Array::new(name, object)?;
        self.call.check_device(&array)?;
        if T::KIND == Kind::I64 { array.needs_i64() } else { array.needs_f64() }?;
        array.typed()
    }

    fn knn_options(&self, squared: bool) -> KnnOptions<'_> {
        KnnOptions::default().sizes(self.sizes[0].get()).query_sizes(self.sizes[1].get()).squared(squared)
    }

    fn chamfer_options(&self, squared: bool) -> ChamferOptions<'_> {
        ChamferOptions::default().x_sizes(self.sizes[0].get()).y_sizes(self.sizes[1].get()).squared(squared)
    }
}

/// The distances come first, because `torch.library.opcheck` needs a float result ahead of an integer one.
#[pyfunction(signature = (points, queries, k, squared, *tables))]
fn knn<'py>(
    points: &Object<'py>,
    queries: &Object<'py>,
    k: &Object<'py>,
    squared: bool,
    tables: &Tables<'py>,
) -> PyResult<Two<'py>> {
    fn run<'py, T: Real>(sides: &Sides<'py>, k: usize, squared: bool) -> PyResult<Two<'py>> {
        let (call, (points, queries), options) = (&sides.call, sides.typed::<T>()?, sides.knn_options(squared));
        if let Some(stream) = &call.stream {
            let found = call.run(|| cuda::knn(stream, points.device(stream), queries.device(stream), k, &options))?;
            return Ok((call.device_result(found.distances)?, call.device_result(found.indices)?));
        }
        let found = call.run(|| polykern::knn(&points.host(), &queries.host(), k, &options))?;
        Ok((call.host_result(found.distances)?, call.host_result(found.indices)?))
    }
    let sides = Sides::new(SEARCH, [points, queries], tables)?;
    (if sides.wide { run::<f64> } else { run::<f32> })(&sides, count("k", k)?, squared)
}

#[pyfunction(signature = (points, queries, indices, gradient, squared, *tables))]
fn knn_backward<'py>(
    points: &Object<'py>,
    queries: &Object<'py>,
    indices: &Object<'py>,
    gradient: &Object<'py>,
    squared: bool,
    tables: &Tables<'py>,
) -> PyResult<Two<'py>> {
    fn run<'py, T: Real>(
        sides: &Sides<'py>,
        indices: Typed<i64>,
        gradient: &Object<'py>,
        squared: bool,
    ) -> PyResult<Two<'py>> {
        let (call, (points, queries), options) = (&sides.call, sides.typed::<T>()?, sides.knn_options(squared));
        let gradient = sides.also::<T>("the gradient", gradient)?;
        if let Some(stream) = &call.stream {
            let [points, queries, gradient] = [&points, &queries, &gradient].map(|array| array.device(stream));
            let (a, b) =
                call.run(|| cuda::knn_backward(stream, points, queries, indices.device(stream), gradient, &options))?;
            return Ok((call.device_result(a)?, call.device_result(b)?));
        }
        let [points, queries, gradient] = [&points, &queries, &gradient].map(Typed::host);
        let (a, b) = call.run(|| neighbors::knn_backward(&points, &queries, &indices.host(), &gradient, &options))?;
        Ok((call.host_result(a)?, call.host_result(b)?))
    }
    let sides = Sides::new(SEARCH, [points, queries], tables)?;
    (if sides.wide { run::<f64> } else { run::<f32> })(&sides, sides.also("indices", indices)?, gradient, squared)
}

#[pyfunction(signature = (points, queries, radius, k, *tables))]
fn ball_query<'py>(
    points: &Object<'py>,
    queries: &Object<'py>,
    radius: f64,
    k: &Object<'py>,
    tables: &Tables<'py>,
) -> PyResult<Object<'py>> {
    fn run<'py, T: Real>(sides: &Sides<'py>, radius: f64, k: usize) -> PyResult<Object<'py>> {
        let (call, (points, queries)) = (&sides.call, sides.typed::<T>()?);
        let options = BallOptions::default().sizes(sides.sizes[0].get()).query_sizes(sides.sizes[1].get());
        if let Some(stream) = &call.stream {
            let (points, queries) = (points.device(stream), queries.device(stream));
            return call.device_result(call.run(|| cuda::ball_query(stream, points, queries, radius, k, &options))?);
        }
        call.host_result(call.run(|| polykern::ball_query(&points.host(), &queries.host(), radius, k, &options))?)
    }
    let sides = Sides::new(SEARCH, [points, queries], tables)?;
    (if sides.wide { run::<f64> } else { run::<f32> })(&sides, radius, count("k", k)?)
}

#[pyfunction(signature = (x, y, squared, *tables))]
fn chamfer<'py>(x: &Object<'py>, y: &Object<'py>, squared: bool, tables: &Tables<'py>) -> PyResult<Three<'py>> {
    fn run<'py, T: Real>(sides: &Sides<'py>, squared: bool) -> PyResult<Three<'py>> {
        let (call, (x, y), options) = (&sides.call, sides.typed::<T>()?, sides.chamfer_options(squared));
        if let Some(stream) = &call.stream {
            let result = call.run(|| cuda::chamfer(stream, x.device(stream), y.device(stream), &options))?;
            let cost = call.device_result(result.cost)?;
            return Ok((cost, call.device_result(result.x_nearest)?, call.device_result(result.y_nearest)?));
        }
        let result = call.run(|| polykern::chamfer(&x.host(), &y.host(), &options))?;
        Ok((call.host_result(result.cost)?, call.host_result(result.x_nearest)?, call.host_result(result.y_nearest)?))
    }
    let sides = Sides::new(CHAMFER, [x, y], tables)?;
    (if sides.wide { run::<f64> } else { run::<f32> })(&sides, squared)
}

#[pyfunction(signature = (x, y, x_nearest, y_nearest, gradient, squared, *tables))]
fn chamfer_backward<'py>(
    x: &Object<'py>,
    y: &Object<'py>,
    x_nearest: &Object<'py>,
    y_nearest: &Object<'py>,
    gradient: &Object<'py>,
    squared: bool,
    tables: &Tables<'py>,
) -> PyResult<Two<'py>> {
    fn run<'py, T: Real>(
        sides: &Sides<'py>,
        nearest: [Typed<i64>; 2],
        gradient: &Object<'py>,
        squared: bool,
    ) -> PyResult<Two<'py>> {
        let (call, (x, y), options) = (&sides.call, sides.typed::<T>()?, sides.chamfer_options(squared));
        let gradient = sides.also::<T>("the gradient", gradient)?;
        if let Some(stream) = &call.stream {
            let [x, y, gradient] = [&x, &y, &gradient].map(|array| array.device(stream));
            let nearest = nearest.each_ref().map(|array| array.device(stream));
            let (a, b) = call.run(|| cuda::chamfer_backward(stream, x, y, nearest, gradient, &options))?;
            return Ok((call.device_result(a)?, call.device_result(b)?));
        }
        let ([x, y, gradient], [from_x, from_y]) =
            ([&x, &y, &gradient].map(Typed::host), nearest.each_ref().map(Typed::host));
        let (a, b) = call.run(|| neighbors::chamfer_backward(&x, &y, [&from_x, &from_y], &gradient, &options))?;
        Ok((call.host_result(a)?, call.host_result(b)?))
    }
    let sides = Sides::new(CHAMFER, [x, y], tables)?;
    let nearest = [sides.also("x_nearest", x_nearest)?, sides.also("y_nearest", y_nearest)?];
    (if sides.wide { run::<f64> } else { run::<f32> })(&sides, nearest, gradient, squared)
}
