//! The shapes of a call on planes.

use crate::base::error::ensure;
use crate::rows::checks::{self, Targets};
use crate::{Error, Result};

/// A GPU's tile must hold all terms of one result.
const MAX_TERMS: usize = 1024;

pub(super) struct Request {
    pub items: usize,
    pub channels: usize,
    /// The values in a plane of features.
    pub size: usize,
    /// The values in a gathered plane, and the indices of each.
    pub count: usize,
    pub terms: usize,
    pub gathered_shape: Vec<usize>,
}

impl Request {
    pub fn of_features(features: &[usize], indices: &[usize], weights: Option<&[usize]>) -> Result<Self> {
        let &[items, channels, size] = features else {
            return Err(Error::Value(format!("features has shape {features:?}; give [B, C, N]")));
        };
        let (Some(axes), summed) = (indices.strip_prefix(&[items]), usize::from(weights.is_some())) else {
            return Err(Error::Value(format!("indices has shape {indices:?}; give a batch axis of {items} first")));
        };
        ensure!(axes.len() >= summed, "indices has shape {indices:?}; give [B, ..., K]");
        weights.map_or(Ok(()), |weights| checks::weight_for_each_index(weights, indices))?;
        let (axes, terms) = axes.split_at(axes.len() - summed);
        let (count, terms) = (axes.iter().product::<usize>(), terms.iter().product::<usize>());
        ensure!(terms <= MAX_TERMS, "indices has shape {indices:?}; give at most {MAX_TERMS} along the last axis");
        checks::table_lengths(count.saturating_mul(terms.max(1)), size)?;
        Ok(Self { items, channels, size, count, terms, gathered_shape: [&[items, channels], axes].concat() })
    }

    pub fn of_gradient(gradient: &[usize], indices: &[usize], weights: Option<&[usize]>, size: usize) -> Result<Self> {
        ensure!(gradient.len() >= 2, "gradient has shape {gradient:?}; give [B, C, ...]");
        let request = Self::of_features(&[gradient[0], gradient[1], size], indices, weights)?;
        request.check_gathered("gradient", gradient).map(|()| request)
    }

    pub fn check_gathered(&self, name: &str, shape: &[usize]) -> Result<()> {
        ensure!(shape == self.gathered_shape, "{name} has shape {shape:?}; give {:?}", self.gathered_shape);
        Ok(())
    }

    pub fn features_shape(&self) -> [usize; 3] {
        [self.items, self.channels, self.size]
    }

    pub fn targets(&self) -> Targets {
        Targets { items: Some(self.items), size: self.size, channels: self.channels, has_channel_axis: true }
    }
}
