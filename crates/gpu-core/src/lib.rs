//! CUDA devices, streams, memory and run-time compilation for polykern.
//!
//! The driver and NVRTC are loaded when first needed, so this crate builds and links on a machine
//! with no CUDA. It knows no operation.

mod array;
mod cache;
mod deferred;
mod device;
mod driver;
mod element;
mod error;
mod flag;
mod hold;
mod launch;
mod locate;
mod nvrtc;
mod program;
mod scratch;
mod stream;

pub use array::{AsView, DeviceArray, Ptr, View, ViewMut};
pub use cache::cache_folder;
pub use deferred::{ErrorSlot, unreported_errors};
pub use device::{Device, Properties};
pub use driver::{Version, driver_version};
pub use element::{Element, Kind};
pub use error::{Error, Result};
pub use flag::ErrorFlag;
pub use launch::{Argument, Arguments, Kernel, Launch};
pub use locate::add_package_folders;
pub use nvrtc::Compiler;
pub use program::{File, Program, Source};
pub use scratch::{Layout, Scratch, Slot};
pub use stream::{Allocation, Allocator, Stream};
