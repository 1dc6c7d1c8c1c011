//! The operations on clouds. They compute in the precision of the file, as they would in Python.

use glam::DVec3;
use ndarray::{Array2, ArrayD, aview2};
use polykern::fps::Start;
use polykern::sparse::{RulebookOptions, VoxelOptions};
use polykern::{Device, Real};
use polykern_io::{Attribute, Cloud, Column, Scalar};

use crate::format::count;
use crate::{Error, Result};

/// The result of [`fps`].
#[non_exhaustive]
pub struct Sampling {
    /// The samples, in the order of picking.
    pub indices: Vec<usize>,
    /// Each sample's distance to the earlier ones.
    pub radii: Vec<f64>,
}

/// The result of [`emd`].
#[non_exhaustive]
pub struct Transport {
    /// Each point's partner in the second cloud.
    pub partners: Vec<Option<usize>>,
    /// Each point's distance to its partner.
    pub distances: Vec<f64>,
    /// The mean of the distances.
    pub cost: f64,
    /// No matching costs less.
    pub lower_bound: f64,
    /// Whether the tolerance was reached.
    pub converged: bool,
}

impl Transport {
    /// The most points of a cloud that the earth mover's distance takes.
    pub const MAX_POINTS: usize = 1_000_000;

    /// A matching that was found elsewhere, and so has no lower bound but 0.
    pub(crate) fn of_partners(x: &Cloud, y: &Cloud, partners: Vec<Option<usize>>) -> Self {
        let length = |(from, to): (&[f64; 3], &Option<usize>)| {
            to.map_or(0.0, |to| DVec3::distance((*from).into(), y.points()[to].into()))
        };
        let distances: Vec<f64> = x.points().iter().zip(&partners).map(length).collect();
        let cost = distances.iter().sum::<f64>() / partners.iter().flatten().count().max(1) as f64;
        Self { partners, distances, cost, lower_bound: 0.0, converged: false }
    }

    /// Checks that the cloud called `name` is small enough to be matched.
    ///
    /// # Errors
    /// If it has more than [`MAX_POINTS`](Self::MAX_POINTS).
    pub fn check_size(name: &str, cloud: &Cloud) -> Result<()> {
        if cloud.points().len() <= Self::MAX_POINTS {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "{name} has {} points, and the earth mover's distance takes at most {} in a cloud; crop it or sample it \
             down first",
            count(cloud.points().len()),
            count(Self::MAX_POINTS)
        )))
    }

    /// What to tell the user if the clouds of these names and sizes differ in size.
    pub fn leftover_note(mut clouds: [(&str, usize); 2]) -> Option<String> {
        clouds.sort_by_key(|&(_, size)| size);
        let [(_, pairs), (name, size)] = clouds;
        (size > pairs).then(|| {
            format!(
                "{} of the {} points of {name} have no partner, and add nothing to the cost",
                count(size - pairs),
                count(size)
            )
        })
    }

    /// The share by which the cost may lie above the optimum.
    pub fn gap(&self) -> f64 {
        super::plan::gap(self.cost, self.lower_bound)
    }

    /// The first cloud with the attributes `partner` (−1 for none) and `distance`.
    pub fn annotate(&self, first: Cloud) -> Cloud {
        let partners = self.partners.iter().map(|partner| partner.map_or(-1.0, |partner| partner as f64));
        let first = first.with(Attribute::numbers("partner", Column::new(Scalar::I32, partners)));
        first.with(Attribute::numbers("distance", Column::new(Scalar::F64, self.distances.iter().copied())))
    }
}

/// Occupied voxels and their submanifold rulebook.
pub(crate) struct Grid {
    /// The least corner of the cell 0, 0, 0.
    pub origin: [f64; 3],
    /// As x, y, z.
    pub cells: Vec<[i32; 3]>,
    pub counts: Vec<usize>,
    pub neighbors: Array2<i32>,
    pub pairs: usize,
}

fn points<T: Real>(cloud: &Cloud) -> Array2<T> {
    aview2(cloud.points()).mapv(T::of)
}

fn widened<T: Real>(values: &ArrayD<T>) -> Vec<f64> {
    values.iter().map(|value| value.as_f64()).collect()
}

/// `k` farthest point samples, from the point `start` on.
///
/// # Errors
/// If `k` or `start` is beyond the cloud, or the device fails.
pub fn fps(device: &Device, cloud: &Cloud, k: usize, start: usize) -> Result<Sampling> {
    let sample = if cloud.is_single_precision() { fps_in::<f32> } else { fps_in::<f64> };
    sample(device, cloud, k, start)
}

fn fps_in<T: Real>(device: &Device, cloud: &Cloud, k: usize, start: usize) -> Result<Sampling> {
    let start = Start::Index(start.try_into().unwrap_or(i64::MAX));
    let samples = device.fps(&points::<T>(cloud), k, &polykern::fps::Options::default().start(start).radii(true))?;
    Ok(Sampling {
        indices: samples.indices.into_iter().filter_map(|index| index.try_into().ok()).collect(),
        radii: samples.radii.as_ref().map(widened).unwrap_or_default(),
    })
}

/// Each query's distance to the nearest point of `cloud`.
///
/// # Errors
/// If the device fails.
pub fn nearest_distances(device: &Device, cloud: &Cloud, queries: &Cloud) -> Result<Vec<f64>> {
    let single = cloud.is_single_precision() && queries.is_single_precision();
    if single { nearest_in::<f32>(device, cloud, queries) } else { nearest_in::<f64>(device, cloud, queries) }
}

fn nearest_in<T: Real>(device: &Device, cloud: &Cloud, queries: &Cloud) -> Result<Vec<f64>> {
    Ok(widened(&device.knn(&points::<T>(cloud), &points::<T>(queries), 1, &Default::default())?.distances))
}

/// The earth mover's distance between two clouds.
///
/// # Errors
/// If an option is wrong, the call is cancelled, or the device fails.
pub fn emd(device: &Device, x: &Cloud, y: &Cloud, options: &polykern::emd::Options) -> Result<Transport> {
    let single = x.is_single_precision() && y.is_single_precision();
    if single { emd_in::<f32>(device, x, y, options) } else { emd_in::<f64>(device, x, y, options) }
}

fn emd_in<T: Real>(device: &Device, x: &Cloud, y: &Cloud, options: &polykern::emd::Options) -> Result<Transport> {
    let matching = device.emd(&points::<T>(x), &points::<T>(y), options)?;
    Ok(Transport {
        partners: matching.assignment.iter().map(|&partner| partner.try_into().ok()).collect(),
        distances: widened(&matching.distances),
        cost: matching.mean_cost().as_f64(),
        lower_bound: widened(&matching.lower_bound)[0],
        converged: matching.converged.iter().all(|&converged| converged),
    })
}

pub(crate) fn voxelize(
    device: &Device,
    points: &[[f64; 3]],
    size: f64,
    kernel: usize,
    dilation: usize,
) -> Result<Grid> {
    let voxels = device.voxelize(&aview2(points), &VoxelOptions::new(&[size]))?;
    let cells = voxels.coords.rows().into_iter().map(|row| [row[3], row[2], row[1]]).collect();
    Ok(Grid {
        origin: std::array::from_fn(|axis| voxels.origin[axis]),
        counts: voxels.counts.iter().map(|&count| count as usize).collect(),
        ..voxels_at(device, cells, kernel, dilation)?
    })
}

/// Voxels of size 1 whose centres are `cells`, in that order.
pub(crate) fn voxels_at(device: &Device, cells: Vec<[i32; 3]>, kernel: usize, dilation: usize) -> Result<Grid> {
    let coords: Array2<i32> = cells.iter().map(|&[x, y, z]| [0, z, y, x]).collect::<Vec<_>>().into();
    let shape = [2, 1, 0].map(|axis| cells.iter().map(|cell| cell[axis] as usize + 1).max().unwrap_or(1));
    let kernel = RulebookOptions::new(&[kernel]).dilation(&[dilation]).submanifold(true);
    let neighbors = device.rulebook(&coords, &shape, &kernel)?.neighbors().to_owned();
    let pairs = neighbors.iter().filter(|&&row| row >= 0).count();
    Ok(Grid { origin: [-0.5; 3], counts: vec![1; cells.len()], cells, neighbors, pairs })
}
