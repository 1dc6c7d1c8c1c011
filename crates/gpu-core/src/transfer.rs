//! Copies between the host's memory and a GPU's.
//!
//! The driver passes ordinary host memory through a pinned buffer on one thread, at a fifth of the speed of the bus. So
//! a large copy is shared among threads, each with a pinned buffer of its own.

use std::num::NonZero;
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::thread;

use cudarc::driver::sys::{CU_MEMHOSTALLOC_PORTABLE, CUevent_flags};

use crate::driver::{RelaxedCapture, call};
use crate::stream::Event;
use crate::{Result, Stream};

/// What a thread copies at a time. It is a huge page, so that two threads seldom wait for the same one.
const PIECE_BYTES: usize = 2 << 20;
/// More would only wait for the bus.
const MOST_THREADS: usize = 8;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
/// Pinning a buffer takes longer than several copies through it, so the buffers are kept.
static SPARE_BUFFERS: Mutex<Vec<&'static mut [u8]>> = Mutex::new(Vec::new());

/// Asks for huge pages for new host memory, whose page faults would otherwise take longer than most operations do.
#[inline]
pub fn prefer_huge_pages<T>(values: &mut [T]) {
    #[cfg(target_os = "linux")]
    if size_of_val(values) >= 4 << 20 {
        let start = values.as_mut_ptr().cast::<u8>();
        let skipped = start.align_offset(1 << 16);
        // SAFETY: the range lies within `values`, and the advice changes no contents.
        unsafe { libc::madvise(start.add(skipped).cast(), size_of_val(values) - skipped, libc::MADV_HUGEPAGE) };
    }
    #[cfg(not(target_os = "linux"))]
    let _ = values;
}

impl Stream {
    /// Copies bytes to the device, and waits for the stream.
    ///
    /// # Safety
    /// The stream may write as many bytes at `address`.
    pub(crate) unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let queue = |at: usize, from: &[u8]| {
            // SAFETY: the caller's promise. Each use is followed by a wait, before `from` changes.
            unsafe { call!(cuMemcpyHtoDAsync_v2(address + at as u64, from.as_ptr().cast(), from.len(), self.raw())) }
        };
        let _current = self.device().enter()?;
        if threads_for(bytes) > 1 {
            self.in_pieces(threads_for(bytes), bytes.chunks(PIECE_BYTES), |at, piece, buffer| {
                let buffer = &mut buffer[..piece.len()];
                buffer.copy_from_slice(piece);
                queue(at, buffer).and_then(|()| self.wait_for_queued())
            })?;
        } else if !bytes.is_empty() {
            queue(0, bytes)?;
        }
        self.synchronize()
    }

    /// Waits for the stream, and copies bytes from the device.
    ///
    /// # Safety
    /// The stream may read as many bytes at `address`.
    pub(crate) unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let queue = |at: usize, to: &mut [u8]| {
            // SAFETY: the caller's promise. Each use is followed by a wait, before `to` is read.
            unsafe { call!(cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), address + at as u64, to.len(), self.raw())) }
        };
        let _current = self.device().enter()?;
        if threads_for(bytes) > 1 {
            self.in_pieces(threads_for(bytes), bytes.chunks_mut(PIECE_BYTES), |at, piece, buffer| {
                let buffer = &mut buffer[..piece.len()];
                queue(at, buffer).and_then(|()| self.wait_for_queued()).map(|()| piece.copy_from_slice(buffer))
            })?;
        } else if !bytes.is_empty() {
            queue(0, bytes)?;
        }
        self.synchronize()
    }

    /// Calls `copy` with each piece's first byte, the piece and a pinned buffer. The device's context must be current.
    fn in_pieces<Piece>(
        &self,
        threads: usize,
        pieces: impl Iterator<Item = Piece> + Send,
        copy: impl Fn(usize, Piece, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        // A waiting thread spins, so only one waits for the kernels.
        self.wait_for_queued()?;
        let pieces = Mutex::new(pieces.enumerate());
        let next = || pieces.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = || {
            let _current = self.device().enter()?;
            let buffer = pinned_buffer()?;
            let copied =
                std::iter::from_fn(next).try_for_each(|(number, piece)| copy(number * PIECE_BYTES, piece, buffer));
            SPARE_BUFFERS.lock().unwrap_or_else(PoisonError::into_inner).push(buffer);
            copied
        };
        thread::scope(|scope| {
            // The pieces of a thread that cannot start go to the others.
            let others = Vec::from_iter((1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, work)));
            others.into_iter().fold(work(), |copied, other| copied.and(other.join().expect("a copy does not panic")))
        })
    }

    /// Unlike `synchronize`, this does not wait for what other threads queue meanwhile.
    fn wait_for_queued(&self) -> Result<()> {
        let event = Event::record(self, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)?;
        // SAFETY: the event is alive.
        unsafe { call!(cuEventSynchronize(event.0)) }
    }
}

fn threads_for(bytes: &[u8]) -> usize {
    let pieces = bytes.len() / PIECE_BYTES;
    if pieces < 2 { 1 } else { pieces.min(MOST_THREADS).min(*CORES) }
}

/// A buffer for one piece, which serves every GPU. Some context must be current.
fn pinned_buffer() -> Result<&'static mut [u8]> {
    if let Some(buffer) = SPARE_BUFFERS.lock().unwrap_or_else(PoisonError::into_inner).pop() {
        return Ok(buffer);
    }
    let (_relaxed, mut start) = (RelaxedCapture::begin()?, null_mut());
    // SAFETY: the memory is zeroed before it is borrowed, and is never freed.
    unsafe {
        call!(cuMemHostAlloc(&mut start, PIECE_BYTES, CU_MEMHOSTALLOC_PORTABLE))?;
        start.write_bytes(0, PIECE_BYTES);
        Ok(std::slice::from_raw_parts_mut(start.cast(), PIECE_BYTES))
    }
}
