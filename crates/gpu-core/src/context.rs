//! Making a GPU's primary context current.

use std::ptr::null_mut;

use cudarc::driver::sys;

use crate::driver::call;
use crate::symbols::status_of;
use crate::{Properties, Result, Version, driver_version};

/// A GPU's primary context, which is retained for the life of the process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Context {
    raw: sys::CUcontext,
    pub properties: Properties,
    /// Whether a kernel may start before its predecessor has ended (programmatic dependent launch).
    pub launches_early: bool,
}

impl Context {
    pub fn retain(device: sys::CUdevice, properties: Properties) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the driver has started, and it checks the handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        // Older drivers' graphs cannot describe an early launch.
        let launches_early = properties.architecture >= 90 && driver_version()? >= Version { major: 12, minor: 3 };
        Ok(Self { raw, properties, launches_early })
    }

    #[inline]
    pub fn enter(&self) -> Result<ContextGuard> {
        let mut current = null_mut();
        // SAFETY: the driver has started, and the context lives as long as the process.
        unsafe {
            call!(cuCtxGetCurrent(&mut current))?;
            if current != self.raw {
                call!(cuCtxPushCurrent_v2(self.raw))?;
            }
        }
        Ok(ContextGuard { pushed: current != self.raw })
    }
}

/// Keeps a device's context current, and restores the thread's previous context when dropped.
pub(crate) struct ContextGuard {
    pushed: bool,
}

impl Drop for ContextGuard {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: this pops what `Context::enter` pushed.
            unsafe { status_of!(cuCtxPopCurrent_v2(&mut null_mut())) };
        }
    }
}
