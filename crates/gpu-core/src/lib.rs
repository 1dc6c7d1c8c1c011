//! CUDA devices, streams, memory and run-time compilation for polykern.
//!
//! The driver and NVRTC are loaded when first needed, so this crate builds and links on a machine
//! with no CUDA. It knows no operation.

mod allocate;
mod array;
mod cache;
mod context;
mod deferred;
mod device;
mod driver;
mod element;
mod environment;
mod error;
mod error_buffer;
mod flag;
mod hold;
mod kernel;
mod launch;
mod locate;
mod nvrtc;
mod pool;
mod program;
mod properties;
mod ptr;
mod scratch;
mod stream;
mod symbols;
mod transfer;

pub use array::{AsView, DeviceArray, View, ViewMut};
pub use cache::cache_folder;
pub use deferred::{ErrorSlot, unreported_errors};
pub use device::Device;
pub use driver::{Version, driver_version};
pub use element::{Element, Kind};
pub use error::{Error, Result};
pub use flag::ErrorFlag;
pub use kernel::{Kernel, Launch};
pub use launch::{Argument, Arguments};
pub use locate::add_package_folders;
pub use nvrtc::Compiler;
pub use program::{File, Program, Source};
pub use properties::Properties;
pub use ptr::Ptr;
pub use scratch::{Layout, Scratch, Slot};
pub use stream::{Allocation, Allocator, Stream};
pub use transfer::prefer_huge_pages;
