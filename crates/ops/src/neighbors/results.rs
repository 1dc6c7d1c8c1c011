//! The results of the neighbour searches.

use std::fmt::{self, Display, Formatter};

use ndarray::ArrayD;
use polykern_gpu::DeviceArray;

use crate::base::results::{display_in_notebooks, mean, per_item, shape_and_gaps, span};
use crate::{Real, Result};

/// The result of [`knn`](crate::knn), in host or device arrays. Both have `k` entries for each row of `queries`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Neighbors<Indices, Values> {
    /// The neighbours, nearest first, and then −1 for each one that is missing.
    pub indices: Indices,
    /// Their distances, which are infinite for the missing ones.
    pub distances: Values,
}

impl<T: Real> Neighbors<ArrayD<i64>, ArrayD<T>> {
    display_in_notebooks!();
}

impl<T: Real> Neighbors<DeviceArray<i64>, DeviceArray<T>> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<Neighbors<ArrayD<i64>, ArrayD<T>>> {
        Ok(Neighbors { indices: self.indices.to_host()?, distances: self.distances.to_host()? })
    }
}

impl<T: Real> Display for Neighbors<ArrayD<i64>, ArrayD<T>> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "Neighbors({}{})", shape_and_gaps(&self.indices), span("distances", &self.distances, &self.indices))
    }
}

/// The result of [`radius_search`](crate::radius_search), in host or device arrays.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NeighborLists<Indices> {
    /// The neighbours of each query in turn, by rising index.
    pub indices: Indices,
    /// Query `q` has `indices[offsets[q]..offsets[q + 1]]`. Queries count through the whole batch, padding included.
    pub offsets: Indices,
}

impl NeighborLists<ArrayD<i64>> {
    display_in_notebooks!();
}

impl NeighborLists<DeviceArray<i64>> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<NeighborLists<ArrayD<i64>>> {
        Ok(NeighborLists { indices: self.indices.to_host()?, offsets: self.offsets.to_host()? })
    }
}

impl Display for NeighborLists<ArrayD<i64>> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let queries = self.offsets.len().saturating_sub(1);
        write!(out, "NeighborLists({} neighbours of {queries} queries)", self.indices.len())
    }
}

/// The result of [`chamfer`](crate::chamfer), in host or device arrays.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Chamfer<Indices, Values> {
    /// The distance of each pair of clouds: `[B]`, or a scalar without a batch.
    pub cost: Values,
    /// For each row of `x`, its nearest point of `y`, or −1.
    pub x_nearest: Indices,
    /// For each row of `y`, its nearest point of `x`, or −1.
    pub y_nearest: Indices,
}

impl<T: Real> Chamfer<ArrayD<i64>, ArrayD<T>> {
    /// The cost of one pair, or the mean over a batch.
    pub fn mean_cost(&self) -> T {
        mean(&self.cost)
    }

    display_in_notebooks!();
}

impl<T: Real> Chamfer<DeviceArray<i64>, DeviceArray<T>> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<Chamfer<ArrayD<i64>, ArrayD<T>>> {
        let (x_nearest, y_nearest) = (self.x_nearest.to_host()?, self.y_nearest.to_host()?);
        Ok(Chamfer { cost: self.cost.to_host()?, x_nearest, y_nearest })
    }
}

impl<T: Real> Display for Chamfer<ArrayD<i64>, ArrayD<T>> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "Chamfer(cost {})", per_item(&self.cost))
    }
}
