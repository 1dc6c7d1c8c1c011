//! A queue of GPU work, and the source of the memory that the work uses.

use std::any::Any;
use std::fmt;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys;

use crate::driver::call;
use crate::error_buffer::ErrorBuffer;
use crate::symbols::status_of;
use crate::{Device, Kind, Properties, Ptr, Result};

/// Device memory from a caller's [`Allocator`].
pub struct Allocation {
    /// The first byte, aligned to 256.
    pub address: u64,
    /// The object that keeps the memory alive, such as a tensor.
    pub owner: Box<dyn Any + Send + Sync>,
}

/// A framework's allocator, from which a borrowed stream takes outputs and scratch.
pub trait Allocator: Send + Sync {
    /// Allocates a C-ordered array.
    fn allocate(&self, kind: Kind, shape: &[usize]) -> Result<Allocation>;

    /// Allocates temporary bytes. The framework's user never sees them, so they need not be a full array object.
    fn allocate_scratch(&self, bytes: usize) -> Result<Allocation> {
        self.allocate(Kind::U8, &[bytes])
    }
}

/// A CUDA stream. Work on it runs in order, and its arrays are freed in that order too.
///
/// Clones share the stream.
#[derive(Clone)]
pub struct Stream(Arc<StreamState>);

struct StreamState {
    device: &'static Device,
    raw: sys::CUstream,
    error_buffer: ErrorBuffer,
    /// The framework's allocator, for a borrowed stream. An owned stream uses the device's pool.
    allocator: Option<Box<dyn Allocator>>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for StreamState {}
// SAFETY: as above.
unsafe impl Sync for StreamState {}

impl Drop for StreamState {
    fn drop(&mut self) {
        if self.allocator.is_none()
            && let Ok(_current) = self.device.enter()
        {
            // SAFETY: the stream is ours.
            unsafe {
                status_of!(cuStreamSynchronize(self.raw));
                status_of!(cuStreamDestroy_v2(self.raw));
            }
            // The stream has no later call that could return a deferred error, so it is printed.
            if let Err(error) = self.error_buffer.take(self.device.ordinal()) {
                eprintln!("polykern: {error}");
            }
            self.device.error_buffers().release(self.error_buffer);
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "stream {:p} of cuda:{}", self.0.raw, self.device().ordinal())
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.0.raw == other.0.raw && std::ptr::eq(self.device(), other.device())
    }
}

impl Stream {
    /// A new stream on the GPU with this number.
    pub fn new(ordinal: usize) -> Result<Self> {
        let device = Device::get(ordinal)?;
        let _current = device.enter()?;
        let (mut raw, error_buffer) = (null_mut(), device.error_buffers().fresh()?);
        // SAFETY: the context is current.
        unsafe { call!(cuStreamCreate(&mut raw, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(Self(Arc::new(StreamState { device, raw, error_buffer, allocator: None })))
    }

    /// Wraps a framework's stream and allocator.
    ///
    /// # Safety
    /// `raw` is a `CUstream` of the device's primary context that outlives the result. The allocator
    /// returns unshared memory of that device, and reuses it only in this stream's order.
    pub unsafe fn borrowed(device: &'static Device, raw: usize, allocator: Box<dyn Allocator>) -> Result<Self> {
        let error_buffer = device.error_buffers().of_handle(device.context(), raw)?;
        Ok(Self(Arc::new(StreamState { device, raw: raw as sys::CUstream, error_buffer, allocator: Some(allocator) })))
    }

    /// The GPU that runs this stream.
    pub fn device(&self) -> &'static Device {
        self.0.device
    }

    /// That GPU's size and abilities.
    pub fn properties(&self) -> Properties {
        self.0.device.properties()
    }

    pub(crate) fn raw(&self) -> sys::CUstream {
        self.0.raw
    }

    pub(crate) fn allocator(&self) -> Option<&dyn Allocator> {
        self.0.allocator.as_deref()
    }

    pub(crate) fn error_buffer(&self) -> ErrorBuffer {
        self.0.error_buffer
    }

    /// Waits for all work queued so far, and returns the error if a kernel has found bad input.
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.device().enter()?;
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamSynchronize(self.raw())) }?;
        self.check_deferred()
    }

    /// Returns the first error that this stream's kernels have reported since the last check. It does not wait.
    #[inline]
    pub fn check_deferred(&self) -> Result<()> {
        let ordinal = self.device().ordinal();
        self.error_buffer().take(ordinal)?;
        self.device().graph_error_buffer().take(ordinal)
    }

    /// Makes later work on this stream wait for what `other` has queued so far. The host does not wait.
    /// While either is captured it does nothing, since a graph cannot depend on work outside it.
    pub fn wait_for(&self, other: &Stream) -> Result<()> {
        let _current = other.device().enter()?;
        if self == other || self.is_captured()? || other.is_captured()? {
            return Ok(());
        }
        let event = Event::record(other, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)?;
        let _current = self.device().enter()?;
        // SAFETY: the stream and the event are alive, and the wait may outlive the event.
        unsafe { call!(cuStreamWaitEvent(self.raw(), event.0, 0)) }
    }

    pub(crate) fn is_captured(&self) -> Result<bool> {
        let _current = self.device().enter()?;
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamIsCapturing(self.raw(), &mut status)) }?;
        Ok(status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// Sets every byte of `count` elements.
    ///
    /// # Safety
    /// Those elements are device memory that this stream may write.
    pub unsafe fn fill_bytes<T>(&self, first: Ptr<T>, count: usize, byte: u8) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        let _current = self.device().enter()?;
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemsetD8Async(first.address(), byte, count * size_of::<T>(), self.raw())) }
    }

    /// Copies `count` elements within the device.
    ///
    /// # Safety
    /// Both ranges are device memory that this stream may use, and they do not overlap.
    pub unsafe fn copy<T>(&self, from: Ptr<T>, to: Ptr<T>, count: usize) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        let _current = self.device().enter()?;
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemcpyDtoDAsync_v2(to.address(), from.address(), count * size_of::<T>(), self.raw())) }
    }

    /// Runs `work`, waits for what it has queued, and returns the time between two events around it.
    pub fn time<R>(&self, work: impl FnOnce() -> R) -> Result<(R, Duration)> {
        let _current = self.device().enter()?;
        let start = Event::record(self, sys::CUevent_flags::CU_EVENT_DEFAULT as u32)?;
        let result = work();
        let stop = Event::record(self, sys::CUevent_flags::CU_EVENT_DEFAULT as u32)?;
        self.synchronize()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events have happened.
        unsafe { call!(cuEventElapsedTime(&mut milliseconds, start.0, stop.0)) }?;
        Ok((result, Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3)))
    }
}

/// An event, used only while its context is current.
pub(crate) struct Event(pub sys::CUevent);

impl Event {
    pub fn record(stream: &Stream, flags: u32) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the context is current and the stream alive.
        unsafe {
            call!(cuEventCreate(&mut raw, flags))?;
            let event = Self(raw);
            call!(cuEventRecord(raw, stream.raw()))?;
            Ok(event)
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        unsafe { status_of!(cuEventDestroy_v2(self.0)) };
    }
}
