//! The operations on clouds. They compute in the precision of the file, as they would in Python.

use std::sync::atomic::AtomicBool;

use ndarray::{Array2, ArrayD, aview2};
use polykern::fps::{self, Start};
use polykern::neighbors::KnnOptions;
use polykern::sparse::{self, RulebookOptions, VoxelOptions};
use polykern::{Real, cuda, emd};
use polykern_io::{Attribute, Cloud, Column, Scalar};

use super::Device;
use crate::format::count;
use crate::{Error, Result};

/// The result of [`Device::fps`].
#[non_exhaustive]
pub struct Sampling {
    /// The samples, in the order of picking.
    pub indices: Vec<usize>,
    /// Each sample's distance to the earlier ones.
    pub radii: Vec<f64>,
}

/// The result of [`Device::emd`].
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
        if self.cost > self.lower_bound { self.cost / self.lower_bound - 1.0 } else { 0.0 }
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
    pub neighbors: ArrayD<i32>,
    pub pairs: usize,
}

fn points<T: Real>(cloud: &Cloud) -> Array2<T> {
    aview2(cloud.points()).mapv(T::of)
}

fn widened<T: Real>(values: &ArrayD<T>) -> Vec<f64> {
    values.iter().map(|value| value.as_f64()).collect()
}

impl Device {
    /// `k` farthest point samples, from the point `start` on.
    ///
    /// # Errors
    /// If `k` or `start` is beyond the cloud, or the device fails.
    pub fn fps(self, cloud: &Cloud, k: usize, start: usize) -> Result<Sampling> {
        if cloud.is_single_precision() {
            self.fps_in::<f32>(cloud, k, start)
        } else {
            self.fps_in::<f64>(cloud, k, start)
        }
    }

    fn fps_in<T: Real>(self, cloud: &Cloud, k: usize, start: usize) -> Result<Sampling> {
        let points = points::<T>(cloud);
        let options = fps::Options::default().start(Start::Index(start.try_into().unwrap_or(i64::MAX))).radii(true);
        let (indices, radii) = self.run(
            || polykern::fps(&points, k, &options).map(|samples| (samples.indices, samples.radii)),
            |stream| {
                let samples = cuda::fps(stream, stream.upload(&points)?.view(), k, &options)?;
                Ok((samples.indices.to_host()?, samples.radii.map(|radii| radii.to_host()).transpose()?))
            },
        )?;
        let indices = indices.into_iter().filter_map(|index| index.try_into().ok()).collect();
        Ok(Sampling { indices, radii: radii.as_ref().map(widened).unwrap_or_default() })
    }

    /// Each query's distance to the nearest point of `cloud`.
    ///
    /// # Errors
    /// If the device fails.
    pub fn nearest_distances(self, cloud: &Cloud, queries: &Cloud) -> Result<Vec<f64>> {
        let single = cloud.is_single_precision() && queries.is_single_precision();
        if single { self.nearest_in::<f32>(cloud, queries) } else { self.nearest_in::<f64>(cloud, queries) }
    }

    fn nearest_in<T: Real>(self, cloud: &Cloud, queries: &Cloud) -> Result<Vec<f64>> {
        let (cloud, queries, options) = (points::<T>(cloud), points::<T>(queries), KnnOptions::default());
        let distances = self.run(
            || Ok(polykern::knn(&cloud, &queries, 1, &options)?.distances),
            |stream| {
                let (cloud, queries) = (stream.upload(&cloud)?, stream.upload(&queries)?);
                Ok(cuda::knn(stream, cloud.view(), queries.view(), 1, &options)?.distances.to_host()?)
            },
        )?;
        Ok(widened(&distances))
    }

    /// The earth mover's distance between two clouds. Another thread may set `cancel` to end a CPU call.
    ///
    /// # Errors
    /// If the tolerance is negative, the call is cancelled, or the device fails.
    pub fn emd(self, x: &Cloud, y: &Cloud, tolerance: f64, squared: bool, cancel: &AtomicBool) -> Result<Transport> {
        let options = emd::Options::default().tolerance(tolerance).squared(squared).cancel(cancel);
        let single = x.is_single_precision() && y.is_single_precision();
        if single { self.emd_in::<f32>(x, y, &options) } else { self.emd_in::<f64>(x, y, &options) }
    }

    fn emd_in<T: Real>(self, x: &Cloud, y: &Cloud, options: &emd::Options) -> Result<Transport> {
        let (x, y) = (points::<T>(x), points::<T>(y));
        let (assignment, [distances, cost, lower_bound], converged) = self.run(
            || {
                polykern::emd(&x, &y, options)
                    .map(|found| (found.assignment, [found.distances, found.cost, found.lower_bound], found.converged))
            },
            |stream| {
                let found = cuda::emd(stream, stream.upload(&x)?.view(), stream.upload(&y)?.view(), options)?;
                let values = [found.distances.to_host()?, found.cost.to_host()?, found.lower_bound.to_host()?];
                Ok((found.assignment.to_host()?, values, found.converged.to_host()?))
            },
        )?;
        Ok(Transport {
            partners: assignment.into_iter().map(|partner| partner.try_into().ok()).collect(),
            distances: widened(&distances),
            cost: widened(&cost)[0],
            lower_bound: widened(&lower_bound)[0],
            converged: converged.iter().all(|&converged| converged),
        })
    }

    pub(crate) fn voxelize(self, points: &[[f64; 3]], size: f64, kernel: usize, dilation: usize) -> Result<Grid> {
        let (points, voxel) = (aview2(points), VoxelOptions::new(&[size]));
        let kernel = RulebookOptions::new(&[kernel]).dilation(&[dilation]).submanifold(true);
        let (origin, coords, counts, neighbors) = self.run(
            || {
                let voxels = sparse::voxelize(&points, &voxel)?;
                let rules = sparse::rulebook(&voxels.coords, &voxels.spatial_shape, &kernel)?;
                Ok((voxels.origin, voxels.coords, voxels.counts, rules.neighbors().to_owned().into_dyn()))
            },
            |stream| {
                let voxels = sparse::cuda::voxelize(stream, stream.upload(&points)?.view(), &voxel)?;
                let rules = sparse::cuda::rulebook(stream, voxels.coords.view(), &voxels.spatial_shape, &kernel)?;
                Ok((voxels.origin, voxels.coords.to_host()?, voxels.counts.to_host()?, rules.neighbors().to_host()?))
            },
        )?;
        Ok(Grid {
            origin: [origin[0], origin[1], origin[2]],
            cells: coords.rows().into_iter().map(|row| [row[3], row[2], row[1]]).collect(),
            counts: counts.iter().map(|&count| count as usize).collect(),
            pairs: neighbors.iter().filter(|&&row| row >= 0).count(),
            neighbors,
        })
    }
}
