//! A flag that a kernel sets for bad input, which the host can wait for while later kernels already run.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys;

use crate::driver::call;
use crate::{Ptr, Result, Stream};

/// Mapping host memory is slow, so flags are used again.
static UNUSED: Mutex<Vec<FlagResources>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug)]
struct FlagResources {
    ordinal: usize,
    word: &'static AtomicU32,
    address: u64,
    event: sys::CUevent,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for FlagResources {}

/// A word of host memory that starts as zero, and that a kernel sets if its input is bad.
#[doc(hidden)]
#[derive(Debug)]
pub struct ErrorFlag<'a> {
    stream: &'a Stream,
    resources: FlagResources,
}

impl<'a> ErrorFlag<'a> {
    /// A flag for the kernels that `queue` puts on the stream, and no others.
    pub fn watch(stream: &'a Stream, queue: impl FnOnce(Ptr<u32>) -> Result<()>) -> Result<Self> {
        let _current = stream.device().enter()?;
        let flag = Self { stream, resources: Self::resources(stream.device().ordinal())? };
        flag.resources.word.store(0, Ordering::Release);
        let queued = queue(Ptr::new(flag.resources.address));
        // SAFETY: the context is current, and the stream and the event are alive.
        unsafe { call!(cuEventRecord(flag.resources.event, stream.raw())) }?;
        queued.map(|()| flag)
    }

    /// The device's context must be current.
    fn resources(ordinal: usize) -> Result<FlagResources> {
        let mut unused = UNUSED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(place) = unused.iter().position(|resources| resources.ordinal == ordinal) {
            return Ok(unused.swap_remove(place));
        }
        let (mut host, mut address, mut event) = (null_mut(), 0, null_mut());
        // SAFETY: the context is current, and the word is written before it is borrowed and never freed.
        unsafe {
            call!(cuMemHostAlloc(&mut host, size_of::<u32>(), sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
            call!(cuMemHostGetDevicePointer_v2(&mut address, host, 0))?;
            call!(cuEventCreate(&mut event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
            host.cast::<u32>().write(0);
            Ok(FlagResources { ordinal, word: &*host.cast(), address, event })
        }
    }

    /// Waits for the watched kernels alone, and says whether one of them has set the flag.
    pub fn is_set(&self) -> Result<bool> {
        Ok(self.word()? != 0)
    }

    /// Waits for the watched kernels alone, and gives what they have written.
    pub fn word(&self) -> Result<u32> {
        let _current = self.stream.device().enter()?;
        // SAFETY: the event is alive.
        unsafe { call!(cuEventSynchronize(self.resources.event)) }?;
        Ok(self.resources.word.load(Ordering::Acquire))
    }
}

impl Drop for ErrorFlag<'_> {
    fn drop(&mut self) {
        // Waiting first keeps this flag's kernels from setting the word after it has been reused.
        if self.is_set().is_ok() {
            UNUSED.lock().unwrap_or_else(PoisonError::into_inner).push(self.resources);
        }
    }
}
