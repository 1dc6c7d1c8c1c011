//! The result of voxelization.

use std::fmt::{self, Display, Formatter};

use ndarray::ArrayD;
use polykern_gpu::DeviceArray;

use crate::Result;
use crate::base::results::display_in_notebooks;
use crate::rows::InvertedIndex;

/// The occupied voxels of a batch of clouds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Voxels<Coords = ArrayD<i32>, Indices = ArrayD<i64>, Table = ArrayD<u32>> {
    /// `[V, 1 + D]` as (batch, z, y, x), sorted.
    pub coords: Coords,
    /// Each point's voxel, or −1 for padding and points outside the bounds.
    pub indices: Indices,
    /// `[V]`: the number of points in each voxel.
    pub counts: Indices,
    /// `indices` inverted, with which [`scatter_reduce`](crate::scatter_reduce) pools the points' features.
    pub inverted: InvertedIndex<Table>,
    /// The grid's lengths as (z, y, x).
    pub spatial_shape: Vec<usize>,
    /// The grid's lowest corner as (x, y, z).
    pub origin: Vec<f64>,
}

impl Voxels {
    display_in_notebooks!();
}

impl Voxels<DeviceArray<i32>, DeviceArray<i64>, DeviceArray<u32>> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<Voxels> {
        Ok(Voxels {
            coords: self.coords.to_host()?,
            indices: self.indices.to_host()?,
            counts: self.counts.to_host()?,
            inverted: self.inverted.to_host()?,
            spatial_shape: self.spatial_shape.clone(),
            origin: self.origin.clone(),
        })
    }
}

impl Display for Voxels {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "Voxels({} in {:?}, from {} points)", self.counts.len(), self.spatial_shape, self.counts.sum())
    }
}
