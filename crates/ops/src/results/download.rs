//! A GPU's result as the CPU's function returns it.

use ndarray::ArrayD;
use polykern_gpu::{DeviceArray, Element};

use crate::emd::{DeviceMatching, HostMatching, Matching};
use crate::fps::Samples;
use crate::matcher::{DeviceMatches, HostMatches, Matches};
use crate::neighbors::{Chamfer, Neighbors};
use crate::rows::InvertedIndex;
use crate::sparse::{self, Voxels};
use crate::{Real, Result};

fn optional<T: Element>(array: &Option<DeviceArray<T>>) -> Result<Option<ArrayD<T>>> {
    Ok(array.as_ref().map(DeviceArray::to_host).transpose()?)
}

impl<T: Real> Samples<DeviceArray<i64>, DeviceArray<T>> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<Samples<ArrayD<i64>, ArrayD<T>>> {
        Ok(Samples { indices: self.indices.to_host()?, radii: optional(&self.radii)? })
    }
}

impl<T: Real> Neighbors<DeviceArray<i64>, DeviceArray<T>> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<Neighbors<ArrayD<i64>, ArrayD<T>>> {
        Ok(Neighbors { indices: self.indices.to_host()?, distances: self.distances.to_host()? })
    }
}

impl<T: Real> Chamfer<DeviceArray<i64>, DeviceArray<T>> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<Chamfer<ArrayD<i64>, ArrayD<T>>> {
        let (x_nearest, y_nearest) = (self.x_nearest.to_host()?, self.y_nearest.to_host()?);
        Ok(Chamfer { cost: self.cost.to_host()?, x_nearest, y_nearest })
    }
}

impl<T: Real> DeviceMatching<T> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<HostMatching<T>> {
        Ok(Matching {
            cost: self.cost.to_host()?,
            assignment: self.assignment.to_host()?,
            distances: self.distances.to_host()?,
            lower_bound: self.lower_bound.to_host()?,
            converged: self.converged.to_host()?,
        })
    }
}

impl<T: Real> DeviceMatches<T> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<HostMatches<T>> {
        Ok(Matches { matches: self.matches.to_host()?, quality: optional(&self.quality)?, best: optional(&self.best)? })
    }
}

impl sparse::cuda::Voxels {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<Voxels> {
        let [a, b, c] = self.inverted.view().into_tables().map(|table| table.to_host());
        Ok(Voxels {
            coords: self.coords.to_host()?,
            indices: self.indices.to_host()?,
            counts: self.counts.to_host()?,
            inverted: InvertedIndex::from_tables([a?, b?, c?], self.inverted.shape(), self.inverted.size()),
            spatial_shape: self.spatial_shape.clone(),
            origin: self.origin.clone(),
        })
    }
}
