//! The result of matching.

use std::fmt::{self, Display, Formatter};

use ndarray::ArrayD;
use polykern_gpu::DeviceArray;

use super::{BACKGROUND, IGNORED};
use crate::base::results::{display_in_notebooks, optional_to_host};
use crate::{Real, Result};

/// What became of each proposal, in arrays of shape `[B, P]`, or `[P]` if no input has a batch axis.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Matches<Indices, Qualities> {
    /// The proposal's ground truth, [`BACKGROUND`] or [`IGNORED`].
    pub matches: Indices,
    /// If asked for: its quality with that ground truth. An unmatched proposal has its highest
    /// quality here, or 0 under ATSS or with no ground truth.
    pub quality: Option<Qualities>,
    /// If asked for: the ground truth of its highest quality, whatever its match; −1 if there is none.
    pub best: Option<Indices>,
}

/// [`Matches`] in host memory.
pub type HostMatches<T> = Matches<ArrayD<i64>, ArrayD<T>>;
/// [`Matches`] on a GPU.
pub type DeviceMatches<T> = Matches<DeviceArray<i64>, DeviceArray<T>>;

impl<T: Real> HostMatches<T> {
    display_in_notebooks!();
}

impl<T: Real> DeviceMatches<T> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<HostMatches<T>> {
        Ok(Matches {
            matches: self.matches.to_host()?,
            quality: optional_to_host(&self.quality)?,
            best: optional_to_host(&self.best)?,
        })
    }
}

impl<T: Real> Display for HostMatches<T> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let [ignored, background] =
            [IGNORED, BACKGROUND].map(|label| self.matches.iter().filter(|&&found| found == label).count());
        let positive = self.matches.len() - ignored - background;
        write!(out, "Matches({positive} positive, {ignored} ignored, {background} background)")
    }
}
