//! Whether a call may go around PyTorch's dispatcher. Deciding that in Python would cost a tenth of a small call.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::entries;
use crate::library::Torch;

/// The way that a call takes. `polykern._operator` has the same numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    NoTensors = 0,
    /// Plain tensors in eager mode.
    Plain = 1,
    /// The same, of which one requires a gradient.
    Recorded = 2,
    /// PyTorch has to see the call.
    Dispatched = 3,
}

#[pyfunction]
pub fn route(arguments: &Bound<'_, PyDict>) -> PyResult<u8> {
    let Some(torch) = Torch::if_imported(arguments.py())? else { return Ok(Route::NoTensors as u8) };
    let mut route = Route::NoTensors;
    for (_, value) in entries(arguments) {
        route = route.max(torch.route_of(&value)?);
    }
    let is_observed = route != Route::NoTensors && torch.is_observed(arguments.py())?;
    Ok(if is_observed { Route::Dispatched } else { route } as u8)
}
