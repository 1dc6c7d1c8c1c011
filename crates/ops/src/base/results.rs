//! Helpers for the families' results: copying them from a GPU, and formatting their one-line summaries.

use std::fmt::Display;

use ndarray::ArrayD;
use polykern_gpu::{DeviceArray, Element};

use crate::{Real, Result};

pub(crate) fn optional_to_host<T: Element>(array: &Option<DeviceArray<T>>) -> Result<Option<ArrayD<T>>> {
    Ok(array.as_ref().map(DeviceArray::to_host).transpose()?)
}

/// The mean over a batch, or zero if it has no item.
pub(crate) fn mean<T: Real>(values: &ArrayD<T>) -> T {
    T::of(values.iter().map(|value| value.as_f64()).sum::<f64>() / values.len().max(1) as f64)
}

/// Rounds to four significant digits.
fn figure(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

/// Formats a single value, or the mean of a batch's values.
pub(crate) fn per_item<T: Real>(values: &ArrayD<T>) -> String {
    match values.len() {
        0 => "none".into(),
        1 => figure(mean(values).as_f64()).to_string(),
        items => format!("{} on average over {items}", figure(mean(values).as_f64())),
    }
}

/// Says whether a single pair has converged, or how many of a batch have not.
pub(crate) fn convergence(converged: &ArrayD<bool>) -> String {
    match (converged.iter().filter(|&&converged| !converged).count(), converged.len()) {
        (0, _) => "converged".into(),
        (_, 1) => "not converged".into(),
        (failed, _) => format!("{failed} not converged"),
    }
}

/// Formats the range of the distances, ignoring padding and values that are not finite.
pub(crate) fn span<T: Real>(name: &str, distances: &ArrayD<T>, indices: &ArrayD<i64>) -> String {
    let used = distances.iter().zip(indices).filter(|&(_, &index)| index >= 0).map(|(value, _)| value.as_f64());
    let ends = used.filter(|value| value.is_finite()).map(|value| [value; 2]);
    let ends = ends.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
    ends.map(|[least, most]| format!(", {name} from {} to {}", figure(least), figure(most))).unwrap_or_default()
}

pub(crate) fn shape_and_gaps(indices: &ArrayD<i64>) -> String {
    match indices.iter().filter(|&&index| index < 0).count() {
        0 => format!("indices {:?}", indices.shape()),
        missing => format!("indices {:?} with {missing} missing", indices.shape()),
    }
}

pub(crate) fn display_in_notebook(value: &dyn Display) {
    println!("EVCXR_BEGIN_CONTENT text/plain\n{value}\nEVCXR_END_CONTENT");
}

/// evcxr calls a method of this name on a cell's last value, and would otherwise print every array.
macro_rules! display_in_notebooks {
    () => {
        #[doc(hidden)]
        pub fn evcxr_display(&self) {
            $crate::base::results::display_in_notebook(self);
        }
    };
}
pub(crate) use display_in_notebooks;
