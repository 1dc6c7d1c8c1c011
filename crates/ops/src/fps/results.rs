//! The result of sampling.

use std::fmt::{self, Display, Formatter};

use ndarray::ArrayD;
use polykern_gpu::DeviceArray;

use crate::base::results::{display_in_notebooks, optional_to_host, shape_and_gaps, span};
use crate::{Real, Result};

/// The result of [`fps`](crate::fps()), as host or device arrays.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Samples<Indices, Radii> {
    /// The samples in the order of their picking: `[k]`, `[B, k]` padded with −1, or for a packed batch the rows of all
    /// clouds' samples, one cloud after another.
    pub indices: Indices,
    /// If asked for, each sample's distance to the earlier ones: infinite for the first and for rows that were
    /// given as `picked`, and zero for padding.
    pub radii: Option<Radii>,
}

impl<T: Real> Samples<ArrayD<i64>, ArrayD<T>> {
    display_in_notebooks!();
}

impl<T: Real> Samples<DeviceArray<i64>, DeviceArray<T>> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<Samples<ArrayD<i64>, ArrayD<T>>> {
        Ok(Samples { indices: self.indices.to_host()?, radii: optional_to_host(&self.radii)? })
    }
}

impl<T: Real> Display for Samples<ArrayD<i64>, ArrayD<T>> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let radii = self.radii.as_ref().map(|radii| span("radii", radii, &self.indices)).unwrap_or_default();
        write!(out, "Samples({}{radii})", shape_and_gaps(&self.indices))
    }
}
