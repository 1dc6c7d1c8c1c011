//! The mapped host memory to which kernels write deferred errors, and the decoding of those errors.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use rustc_hash::FxHashMap;

use cudarc::driver::sys::CU_MEMHOSTALLOC_DEVICEMAP;

use crate::context::Context;
use crate::driver::{RelaxedCapture, call};
use crate::{Error, Result};

/// Mapping host memory is slow, so error buffers are made this many at a time.
const BUFFERS_PER_PAGE: usize = 256;
/// `CU_STREAM_LEGACY`, which is the null stream, and `CU_STREAM_PER_THREAD`, which is another stream in each thread.
const LEGACY_STREAM: usize = 1;
const PER_THREAD_STREAM: usize = 2;

/// Every operation that has asked for a slot, with its description of bad input. A tag is a position in this list, plus
/// one.
static OPERATIONS: Mutex<Vec<(&'static str, &'static str)>> = Mutex::new(Vec::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The number, from 1 up, by which a kernel's error names its operation and its description of bad input.
pub(crate) fn operation_tag(operation: &'static str, problem: &'static str) -> i64 {
    let mut known = lock(&OPERATIONS);
    let place = known.iter().position(|&entry| entry == (operation, problem)).unwrap_or_else(|| {
        known.push((operation, problem));
        known.len() - 1
    });
    place as i64 + 1
}

/// Two words of host memory that kernels can write. The second is zero while there is no error.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ErrorBuffer {
    words: &'static [AtomicI64; 2],
    pub address: u64,
}

impl ErrorBuffer {
    /// Clears the buffer, and returns the error that it held.
    #[inline]
    pub fn take(&self, ordinal: usize) -> Result<()> {
        if self.words[1].load(Ordering::Acquire) == 0 {
            return Ok(());
        }
        match (self.words[0].load(Ordering::Relaxed), self.words[1].swap(0, Ordering::AcqRel)) {
            (_, 0) => Ok(()),
            (value, code) => Err(describe(ordinal, value, code)),
        }
    }
}

#[cold]
fn describe(ordinal: usize, value: i64, code: i64) -> Error {
    let (is_index, tag, rows) = (code & 1 == 1, (code & 0xffff) as usize >> 1, code >> 16);
    let (operation, problem) = lock(&OPERATIONS).get(tag.wrapping_sub(1)).copied().unwrap_or_default();
    let message = |problem| {
        format!("an earlier {operation} on cuda:{ordinal} got bad input: {problem}; set POLYKERN_CHECK=1 to stop there")
    };
    if is_index {
        Error::BadIndex(message(format!("the index {value} is out of range for {rows} rows, and was skipped")))
    } else {
        Error::BadValue(message(problem.replace("{}", &value.to_string())))
    }
}

/// A device's error buffers.
#[derive(Debug, Default)]
pub(crate) struct ErrorBuffers(Mutex<BufferTables>);

#[derive(Debug, Default)]
struct BufferTables {
    unused: Vec<ErrorBuffer>,
    /// A framework's stream is wrapped anew for each call, so its buffer is found by its handle.
    borrowed: FxHashMap<(usize, Option<ThreadId>), ErrorBuffer>,
}

impl BufferTables {
    /// The device's context must be current.
    fn fresh(&mut self) -> Result<ErrorBuffer> {
        if self.unused.is_empty() {
            let (_relaxed, mut host, mut address) = (RelaxedCapture::begin()?, null_mut(), 0);
            // SAFETY: the context is current, and the page is zeroed before it is borrowed and is never freed.
            let page: &[[AtomicI64; 2]; BUFFERS_PER_PAGE] = unsafe {
                call!(cuMemHostAlloc(&mut host, 16 * BUFFERS_PER_PAGE, CU_MEMHOSTALLOC_DEVICEMAP))?;
                call!(cuMemHostGetDevicePointer_v2(&mut address, host, 0))?;
                host.write_bytes(0, 16 * BUFFERS_PER_PAGE);
                &*host.cast()
            };
            self.unused
                .extend(page.iter().zip(0..).map(|(words, at)| ErrorBuffer { words, address: address + 16 * at }));
        }
        Ok(self.unused.swap_remove(0))
    }
}

impl ErrorBuffers {
    /// A buffer that nothing else uses. The device's context must be current.
    pub fn fresh(&self) -> Result<ErrorBuffer> {
        lock(&self.0).fresh()
    }

    /// Takes back a buffer that no kernel can write any more.
    pub fn release(&self, buffer: ErrorBuffer) {
        lock(&self.0).unused.push(buffer);
    }

    /// The buffers of all framework streams that have been used so far.
    pub fn borrowed(&self) -> Vec<ErrorBuffer> {
        lock(&self.0).borrowed.values().copied().collect()
    }

    /// The buffer of a framework's stream.
    pub fn of_handle(&self, context: &Context, handle: usize) -> Result<ErrorBuffer> {
        let thread = (handle == PER_THREAD_STREAM).then(|| thread::current().id());
        let (key, mut tables) = ((if handle == LEGACY_STREAM { 0 } else { handle }, thread), lock(&self.0));
        if let Some(&buffer) = tables.borrowed.get(&key) {
            return Ok(buffer);
        }
        let _current = context.enter()?;
        let buffer = tables.fresh()?;
        tables.borrowed.insert(key, buffer);
        Ok(buffer)
    }
}
