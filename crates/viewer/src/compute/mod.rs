//! polykern's operations from host data to host data, on a [`Device`] picked at run time.
//!
//! The viewer and the command both compute through this module.

mod clouds;
mod device;
mod images;

pub(crate) use clouds::Grid;
pub use clouds::{Sampling, Transport};
pub use device::Device;
