//! A flag that a kernel sets for bad input, which the host can wait for while later kernels already run.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys;

use crate::driver::call;
use crate::{Ptr, Result, Stream};

/// Mapping host memory is slow, so flags are used again.
static UNUSED: Mutex<Vec<Parts>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug)]
struct Parts {
    ordinal: usize,
    word: &'static AtomicU32,
    address: u64,
    event: sys::CUevent,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Parts {}

/// A word of host memory that starts as zero, and that a kernel sets if its input is bad.
#[doc(hidden)]
#[derive(Debug)]
pub struct ErrorFlag<'a> {
    stream: &'a Stream,
    parts: Parts,
}

impl<'a> ErrorFlag<'a> {
    /// A flag for the kernels that `queue` puts on the stream, and no others.
    pub fn watch(stream: &'a Stream, queue: impl FnOnce(Ptr<u32>) -> Result<()>) -> Result<Self> {
        let _current = stream.device().enter()?;
        let flag = Self { stream, parts: Self::parts(stream.device().ordinal())? };
        flag.parts.word.store(0, Ordering::Release);
        let queued = queue(Ptr::new(flag.parts.address));
        // SAFETY: the context is current, and the stream and the event are alive.
        unsafe { call!(cuEventRecord(flag.parts.event, stream.raw())) }?;
        queued.map(|()| flag)
    }

    /// The device's context must be current.
    fn parts(ordinal: usize) -> Result<Parts> {
        let mut unused = UNUSED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(place) = unused.iter().position(|parts| parts.ordinal == ordinal) {
            return Ok(unused.swap_remove(place));
        }
        let (mut host, mut address, mut event) = (null_mut(), 0, null_mut());
        // SAFETY: the context is current, and the word is written before it is borrowed and never freed.
        unsafe {
            call!(cuMemHostAlloc(&mut host, size_of::<u32>(), sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
            call!(cuMemHostGetDevicePointer_v2(&mut address, host, 0))?;
            call!(cuEventCreate(&mut event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
            host.cast::<u32>().write(0);
            Ok(Parts { ordinal, word: &*host.cast(), address, event })
        }
    }

    /// Waits for the watched kernels alone, and says whether one of them has set the flag.
    pub fn is_set(&self) -> Result<bool> {
        let _current = self.stream.device().enter()?;
        // SAFETY: the event is alive.
        unsafe { call!(cuEventSynchronize(self.parts.event)) }?;
        Ok(self.parts.word.load(Ordering::Acquire) != 0)
    }
}

impl Drop for ErrorFlag<'_> {
    fn drop(&mut self) {
        // Waiting first keeps this flag's kernels from setting the word after it has been reused.
        if self.is_set().is_ok() {
            UNUSED.lock().unwrap_or_else(PoisonError::into_inner).push(self.parts);
        }
    }
}
