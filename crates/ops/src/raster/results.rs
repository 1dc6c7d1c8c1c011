//! The result of the Dice loss.

use std::fmt::{self, Display, Formatter};

use ndarray::ArrayD;
use polykern_gpu::DeviceArray;

use crate::base::results::{display_in_notebooks, mean, per_item};
use crate::{Real, Result};

/// The result of [`polygon_dice`](crate::polygon_dice), with a value for each shape.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dice<A> {
    /// `1 − (2·Σ mask·target + 1) / denominator`.
    pub loss: A,
    /// `Σ mask + Σ target + 1`.
    pub denominator: A,
}

impl<A> Dice<A> {
    /// A result from its parts, for a backward pass.
    pub fn new(loss: A, denominator: A) -> Self {
        Self { loss, denominator }
    }

    /// The same result in other arrays.
    pub(crate) fn map<'a, B>(&'a self, convert: impl Fn(&'a A) -> B) -> Dice<B> {
        Dice { loss: convert(&self.loss), denominator: convert(&self.denominator) }
    }
}

impl<T: Real> Dice<ArrayD<T>> {
    /// The loss of one shape, or the mean over a batch.
    pub fn mean_loss(&self) -> T {
        mean(&self.loss)
    }

    display_in_notebooks!();
}

impl<T: Real> Dice<DeviceArray<T>> {
    /// Waits for the result, and copies it to the host.
    pub fn to_host(&self) -> Result<Dice<ArrayD<T>>> {
        Ok(Dice { loss: self.loss.to_host()?, denominator: self.denominator.to_host()? })
    }
}

impl<T: Real> Display for Dice<ArrayD<T>> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "Dice(loss {})", per_item(&self.loss))
    }
}
