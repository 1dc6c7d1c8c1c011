//! Sampling and searches for `compat/_graphs.py`, on packed clouds whose sizes must first be read from the device.
//!
//! A GPU idles from that wait until the search starts, which is why this part of the drop-ins is not in Python.

use polykern::backend::Placed;
use polykern::fps::{self, Count, Start};
use polykern::neighbors::{KnnOptions, RadiusOptions};
use polykern::{Ints, Real, Sizes, on_device};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::array::{Array, Typed, real_kind};
use crate::call::{Answer, Call};

pub const TABLE: super::Table =
    &[("graph_fps", sample), ("graph_knn", nearest), ("graph_radius", within), ("graph_edges", edges)];

/// Asking a GPU for the number of clouds would be one more wait, so a call first assumes that there are no more.
const USUAL_CLOUDS: usize = 512;

/// The arguments that describe one side of a call. `ptr` marks its clouds, or else `batch` does, or else there is one.
struct Side {
    name: &'static str,
    batch: &'static str,
    ptr: &'static str,
}

const POINTS: Side = Side { name: "points_name", batch: "points_batch", ptr: "points_ptr" };
const QUERIES: Side = Side { name: "queries_name", batch: "queries_batch", ptr: "queries_ptr" };

impl Side {
    /// The offsets of its clouds. A GPU's `knn` marks bad points by NaN distances, which indices alone would hide, so
    /// `must_be_finite` refuses them.
    fn offsets<T: Real>(&self, call: &Call, points: Typed<T>, rows: usize, must_be_finite: bool) -> PyResult<Vec<i64>> {
        let (rows, ptr) = (rows as i64, call.ints(self.ptr)?);
        let Some(batch) = call.optional_typed::<i64>(self.batch)? else {
            if must_be_finite {
                self.survey(call, points, None, rows, 0)?;
            }
            return Ok(if let Some(Ints::Host(ptr)) = ptr { ptr.to_vec() } else { vec![0, rows] });
        };
        let size = call.given("batch_size").map(|_| call.count("batch_size")).transpose()?;
        let cloud_at = |row: isize| call.required(self.batch)?.get_item(row)?.call_method0("item")?.extract::<i64>();
        let mut offsets = self.survey(call, points, Some(batch), rows, size.unwrap_or(USUAL_CLOUDS))?;
        if size.is_none() && offsets.last() < Some(&rows) {
            offsets = self.survey(call, points, Some(batch), rows, cloud_at(-1)? as usize + 1)?;
        }
        if offsets[0] != 0 || offsets.last() != Some(&rows) {
            let (name, first, last) = (call.required(self.name)?, cloud_at(0)?, cloud_at(-1)?);
            return Err(PyValueError::new_err(format!(
                "the batch of {name} runs from {first} to {last}; number the clouds from 0, and below batch_size"
            )));
        }
        offsets.truncate(size.unwrap_or(offsets.partition_point(|&offset| offset < rows)) + 1);
        Ok(offsets)
    }

    /// The row at which each of the clouds 0 to `count` starts, in one transfer.
    fn survey<T: Real>(
        &self,
        call: &Call,
        points: Typed<T>,
        batch: Option<Typed<i64>>,
        rows: i64,
        count: usize,
    ) -> PyResult<Vec<i64>> {
        let mut found = Vec::new();
        call.run(|device| {
            let placed = on_device!(device, |on| graphs::survey(&points.on(on), batch.map(|all| all.on(on)), count));
            found = match placed? {
                Placed::Cpu(found) => found.into_raw_vec_and_offset().0,
                Placed::Gpu(found) => found.to_host()?.into_raw_vec_and_offset().0,
            };
            Ok(())
        })?;
        let name = call.required(self.name)?;
        match found.split_off(count + 1)[..] {
            [0, 0] => Ok(found),
            [0, left] => Err(PyValueError::new_err(format!("row {} of {name} holds NaN or infinity", rows - left))),
            _ => {
                Err(PyValueError::new_err(format!("the batch of {name} is not sorted; sort the points by their cloud")))
            }
        }
    }
}

/// The points and the queries of a search. Without queries, the points and their clouds serve for both.
fn sides<'a, 'py>(call: &'a Call<'py>) -> PyResult<[&'a Array<'py>; 2]> {
    if call.given("queries").is_some() {
        call.start(["points", "queries"])
    } else {
        Ok([call.start(["points"])?[0]; 2])
    }
}

/// Both sides' values, and their offsets for equally many clouds.
fn read<'a, T: Real>(
    call: &Call,
    [points, queries]: [&'a Array; 2],
    must_be_finite: bool,
) -> PyResult<[(Typed<'a, T>, Vec<i64>); 2]> {
    let values = points.typed()?;
    let mut offsets = POINTS.offsets(call, values, rows_of(points), must_be_finite)?;
    if call.given("queries").is_none() {
        return Ok([(values, offsets.clone()), (values, offsets)]);
    }
    let query_values = queries.typed()?;
    let mut query_offsets = QUERIES.offsets(call, query_values, rows_of(queries), must_be_finite)?;
    // A batch vector does not show empty clouds at its end.
    let length = offsets.len().max(query_offsets.len());
    offsets.resize(length, rows_of(points) as i64);
    query_offsets.resize(length, rows_of(queries) as i64);
    Ok([(values, offsets), (query_values, query_offsets)])
}

fn rows_of(array: &Array) -> usize {
    array.shape().first().copied().unwrap_or(0)
}

fn sizes(offsets: &[i64]) -> impl Iterator<Item = i64> + Clone {
    offsets.windows(2).map(|ends| ends[1] - ends[0])
}

fn layout(offsets: &[i64]) -> Sizes<'_> {
    if offsets.len() > 2 { Sizes::Offsets(Ints::Host(offsets)) } else { Sizes::Full }
}

fn sample<'py>(call: &Call<'py>) -> Answer<'py> {
    let ([points], ratios, is_double) =
        (call.start(["points"])?, call.get::<Vec<f64>>("ratios")?, call.flag("is_double")?);
    let start = call.optional::<i64>("seed")?.map_or(Start::Index(0), |seed| Start::Random(seed as u64));
    with_type!(T: Real = points.real_kind()? => {
        let values = points.typed::<T>()?;
        let offsets = POINTS.offsets(call, values, rows_of(points), false)?;
        if ratios.len() != 1 && ratios.len() != offsets.len() - 1 {
            let clouds = offsets.len() - 1;
            return Err(PyValueError::new_err(format!("ratio is {ratios:?}; give one, or one for each of the {clouds} clouds")));
        }
        // The count is rounded in the ratio's type, as in the originals, so that a model's shapes stay the same.
        let share = |size: i64, ratio: f64| if is_double { size as f64 * ratio } else { f64::from(size as f32 * ratio as f32) };
        let counts = sizes(&offsets).zip(ratios.iter().cycle()).map(|(size, &ratio)| size.min(share(size, ratio).ceil() as i64));
        let (counts, options) = (Vec::from_iter(counts), fps::Options::default().start(start));
        let options = options.sizes(Sizes::Offsets(Ints::Host(&offsets)));
        run!(call, |on| fps(&values.on(on), Count::PerCloud(&counts), &options))
    })
}

/// Finds `k` neighbours, or as many as the largest cloud with queries has, but at least `least`. After their squared
/// distances and indices come the number of the smallest cloud with queries, and its size.
fn nearest<'py>(call: &Call<'py>) -> Answer<'py> {
    let (sides, k, least) = (sides(call)?, call.count("k")?, call.count("least")?);
    with_type!(T: Real = real_kind(sides)? => {
        let [(points, offsets), (queries, query_offsets)] = read::<T>(call, sides, true)?;
        let searched = sizes(&offsets).zip(0_i64..).zip(sizes(&query_offsets)).filter(|cloud| cloud.1 > 0).map(|cloud| cloud.0);
        let k = k.min(searched.clone().max().map_or(0, |largest| largest.0 as usize)).max(least);
        let options = KnnOptions::default().squared(true).sizes(layout(&offsets)).query_sizes(layout(&query_offsets));
        let found = run!(call, |on| knn(&points.on(on), &queries.on(on), k, &options))?;
        let (size, cloud) = searched.min().unwrap_or((i64::MAX, 0));
        let numbers = PyTuple::new(found.py(), [cloud, size])?;
        PyTuple::new(found.py(), Vec::from_iter(found.iter().chain(numbers.iter())))
    })
}

fn within<'py>(call: &Call<'py>) -> Answer<'py> {
    let (sides, radius, most) = (sides(call)?, call.get("radius")?, call.count("max_neighbors")?);
    with_type!(T: Real = real_kind(sides)? => {
        let [(points, offsets), (queries, query_offsets)] = read::<T>(call, sides, false)?;
        let mut options = RadiusOptions::default().sizes(layout(&offsets)).query_sizes(layout(&query_offsets));
        options.max_neighbors = Some(most);
        run!(call, |on| radius_search(&points.on(on), &queries.on(on), radius, &options))
    })
}

fn edges<'py>(call: &Call<'py>) -> Answer<'py> {
    let [indices] = call.start(["indices"])?;
    let (indices, offsets) = (indices.typed::<i64>()?, call.optional_typed::<i64>("offsets")?);
    run!(call, |on| graphs::edges(&indices.on(on), offsets.map(|offsets| offsets.on(on))))
}
