//! Starting the CUDA driver and reading its status codes.

use std::ffi::CStr;
use std::fmt;
use std::sync::OnceLock;

use cudarc::driver::sys;

use crate::symbols::{self, status_of};
use crate::{Error, Result};

const AFTER_FORK: &str = "a process forked after CUDA has started cannot use it, so start workers with \"spawn\" \
                          or keep their data on the CPU";

/// A CUDA release, such as 13.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// The number before the point.
    pub major: u32,
    /// The number after it.
    pub minor: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}

/// Starts the driver, and returns the newest CUDA release that it supports.
pub fn driver_version() -> Result<Version> {
    static STARTED: OnceLock<std::result::Result<Version, String>> = OnceLock::new();
    STARTED.get_or_init(start).clone().map_err(Error::Unavailable)
}

fn start() -> std::result::Result<Version, String> {
    const REMEDY: &str = "install NVIDIA's driver, release 525 or later, or keep the data on the CPU";
    if symbols::library().is_none() {
        return Err(format!("no NVIDIA driver (libcuda) was found; {REMEDY}"));
    }
    let mut code = 0;
    // SAFETY: the library is present, and `code` outlives the call.
    unsafe { check("cuDriverGetVersion", status_of!(cuDriverGetVersion(&mut code))) }
        .map_err(|error| format!("{error}; {REMEDY}"))?;
    let version = Version { major: code as u32 / 1000, minor: code as u32 % 1000 / 10 };
    if version.major < 12 {
        return Err(format!("the NVIDIA driver supports CUDA {version} only; {REMEDY}"));
    }
    // SAFETY: the library is present.
    let status = unsafe { status_of!(cuInit(0)) };
    let remedy = match status {
        sys::CUresult::CUDA_ERROR_NOT_INITIALIZED => AFTER_FORK,
        _ => "check nvidia-smi and CUDA_VISIBLE_DEVICES, or keep the data on the CPU",
    };
    check("cuInit", status).map_err(|error| format!("{error}; {remedy}"))?;
    Ok(version)
}

#[inline]
pub(crate) fn check(call: &'static str, status: sys::CUresult) -> Result<()> {
    match status {
        sys::CUresult::CUDA_SUCCESS => Ok(()),
        _ => Err(describe(call, status)),
    }
}

#[cold]
fn describe(call: &'static str, status: sys::CUresult) -> Error {
    // Every call but `cuInit` comes after it, and only a fork undoes it.
    if status == sys::CUresult::CUDA_ERROR_NOT_INITIALIZED && call != "cuInit" {
        return Error::Unavailable(format!("CUDA is not usable in this process; {AFTER_FORK}"));
    }
    if matches!(status, sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED | sys::CUresult::CUDA_ERROR_CAPTURED_EVENT)
    {
        let code = "a wait for the GPU, which a CUDA graph cannot capture; make this call outside the capture";
        return Error::Driver { call, code: code.into() };
    }
    let mut text = std::ptr::null();
    // SAFETY: a status comes from a loaded driver, which answers with null or a static string.
    let description = unsafe {
        status_of!(cuGetErrorString(status, &mut text));
        if text.is_null() { "unknown".into() } else { CStr::from_ptr(text).to_string_lossy() }
    };
    Error::Driver { call, code: format!("status {} ({description})", status as u32) }
}

/// Calls a driver function and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(stringify!($function), $crate::symbols::status_of!($function($($argument),*)))
    };
}
pub(crate) use call;

/// Lets a thread do one-time set-up while a CUDA graph is being captured. By default the driver refuses
/// that on every thread, and the refusal ruins the capture.
pub(crate) struct RelaxedCapture(sys::CUstreamCaptureMode);

impl RelaxedCapture {
    pub fn begin() -> Result<Self> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the driver has started.
        unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        Ok(Self(mode))
    }
}

impl Drop for RelaxedCapture {
    fn drop(&mut self) {
        // SAFETY: this gives the thread its own mode back.
        unsafe { status_of!(cuThreadExchangeStreamCaptureMode(&mut self.0)) };
    }
}
