//! A queue of GPU work, and the source of the memory that the work uses.

use std::any::Any;
use std::fmt;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys;
use ndarray::{ArrayRef, Dimension};

use crate::deferred::Note;
use crate::driver::{call, check};
use crate::{Device, DeviceArray, Element, Error, Kind, Properties, Ptr, Result};

/// Device memory from a caller's [`Allocator`].
pub struct Allocation {
    /// The first byte, aligned to 256.
    pub address: u64,
    /// The object that keeps the memory alive, such as a tensor.
    pub owner: Box<dyn Any + Send + Sync>,
}

/// A framework's allocator, from which a borrowed stream takes outputs and scratch.
pub trait Allocator: Send + Sync {
    /// Returns room for a C-ordered array.
    fn allocate(&self, kind: Kind, shape: &[usize]) -> Result<Allocation>;

    /// Returns room for bytes that the framework's user never sees, which may be had more cheaply.
    fn allocate_scratch(&self, bytes: usize) -> Result<Allocation> {
        self.allocate(Kind::U8, &[bytes])
    }
}

/// A CUDA stream. Work on it runs in order, and its arrays are freed in that order too.
///
/// Clones share the stream.
#[derive(Clone)]
pub struct Stream(Arc<Shared>);

struct Shared {
    device: &'static Device,
    raw: sys::CUstream,
    note: Note,
    /// A borrowed stream has one. An owned stream uses the driver's pool.
    allocator: Option<Box<dyn Allocator>>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.allocator.is_none()
            && let Ok(_current) = self.device.enter()
        {
            // SAFETY: the stream is ours.
            unsafe {
                sys::cuStreamSynchronize(self.raw);
                sys::cuStreamDestroy_v2(self.raw);
            }
            // No later call is left to return it.
            if let Err(error) = self.note.take(self.device.ordinal()) {
                eprintln!("polykern: {error}");
            }
            self.device.notes().release(self.note);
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
        let (mut raw, note) = (null_mut(), device.notes().fresh()?);
        // SAFETY: the context is current.
        unsafe { call!(cuStreamCreate(&mut raw, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(Self(Arc::new(Shared { device, raw, note, allocator: None })))
    }

    /// Wraps a framework's stream and allocator.
    ///
    /// # Safety
    /// `raw` is a `CUstream` of the device's primary context that outlives the result. The allocator
    /// returns unshared memory of that device, and reuses it only in this stream's order.
    pub unsafe fn borrowed(device: &'static Device, raw: usize, allocator: Box<dyn Allocator>) -> Result<Self> {
        let note = device.notes().of_handle(device, raw)?;
        Ok(Self(Arc::new(Shared { device, raw: raw as sys::CUstream, note, allocator: Some(allocator) })))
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

    pub(crate) fn note(&self) -> Note {
        self.0.note
    }

    /// Waits for all work queued so far, and returns the error if a kernel has found bad input.
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.device().enter()?;
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamSynchronize(self.raw())) }?;
        self.check_deferred()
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

    /// An array whose contents are arbitrary. Debug builds fill it with ones bits (NaN, −1), so that
    /// tests notice what a kernel fails to write.
    pub fn empty<T: Element>(&self, shape: &[usize]) -> Result<DeviceArray<T>> {
        self.allocate(shape, &|allocator| allocator.allocate(T::KIND, shape))
    }

    /// A borrowed stream gets the memory by `borrow`.
    pub(crate) fn allocate<T: Element>(
        &self,
        shape: &[usize],
        borrow: &dyn Fn(&dyn Allocator) -> Result<Allocation>,
    ) -> Result<DeviceArray<T>> {
        let too_large = || Error::OutOfMemory { shape: shape.to_vec() };
        // Zero axes aside, the size must fit what `ndarray` can describe.
        let extent = shape.iter().try_fold(size_of::<T>(), |bytes, &axis| bytes.checked_mul(axis.max(1)));
        extent.filter(|&bytes| bytes <= isize::MAX as usize).ok_or_else(too_large)?;
        let count: usize = shape.iter().product();
        let array = if let Some(allocator) = &self.0.allocator {
            let Allocation { address, owner } = borrow(allocator.as_ref())?;
            DeviceArray::new(self.clone(), address, shape, Some(owner))
        } else {
            let _current = self.device().enter()?;
            let (mut address, bytes) = (0, (count * size_of::<T>()).max(1));
            // SAFETY: the context is current and the stream alive.
            match unsafe { sys::cuMemAllocAsync(&mut address, bytes, self.raw()) } {
                sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => return Err(too_large()),
                status => check("cuMemAllocAsync", status)?,
            }
            DeviceArray::new(self.clone(), address, shape, None)
        };
        // A check for uninitialised reads must find the memory untouched.
        if cfg!(debug_assertions) && std::env::var_os("POLYKERN_NO_POISON").is_none() {
            // SAFETY: the array holds `count` elements.
            unsafe { self.fill_bytes(array.ptr(), count, 0xff) }?;
        }
        Ok(array)
    }

    /// An array of zeros.
    pub fn zeros<T: Element>(&self, shape: &[usize]) -> Result<DeviceArray<T>> {
        let array = self.empty(shape)?;
        // SAFETY: the whole array is ours.
        unsafe { self.fill_bytes(array.ptr(), array.view().len(), 0) }?;
        Ok(array)
    }

    /// Copies a host array of any layout to the device.
    pub fn upload<T: Element, D: Dimension>(&self, host: &ArrayRef<T, D>) -> Result<DeviceArray<T>> {
        let array = self.empty(host.shape())?;
        if !host.is_empty() {
            let host = host.as_standard_layout();
            let (address, bytes) = (array.ptr().address(), host.len() * size_of::<T>());
            let _current = self.device().enter()?;
            // SAFETY: both sides hold `bytes`, and the wait keeps `host` alive for the whole copy.
            unsafe { call!(cuMemcpyHtoDAsync_v2(address, host.as_ptr().cast(), bytes, self.raw())) }?;
            self.synchronize()?;
        }
        Ok(array)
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
        unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}
