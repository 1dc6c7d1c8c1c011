//! Errors that a kernel finds in its input, and that the host raises later, so that no call has to wait.
//!
//! Each stream has an error buffer in mapped host memory. A kernel writes to it, and the stream's next call reads it.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::error_buffer::operation_tag;
use crate::symbols::status_of;
use crate::{Argument, Device, Error, Ptr, Result, Stream};

/// A kernel that never ends, such as a collective whose peer has died, must not keep a program from exiting.
const LONGEST_FINAL_WAIT: Duration = Duration::from_secs(10);

/// Where a kernel reports bad input. It mirrors `ErrorSlot` in `errors.cuh`, which describes the buffer's two words.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ErrorSlot {
    /// The two words to which a kernel writes the error.
    pub buffer: Ptr<i64>,
    /// The operation's number, which the kernel writes with it.
    pub tag: i64,
}

// SAFETY: the tests of the `polykern` crate compare its layout with that of the CUDA struct.
unsafe impl Argument for ErrorSlot {}

impl ErrorSlot {
    /// For a variant of a kernel that reports nothing.
    pub const NONE: Self = Self { buffer: Ptr::NULL, tag: 0 };
}

impl Stream {
    /// Where the kernels of `operation` report bad input. `problem` describes a bad item, with `{}` for its number.
    pub fn error_slot(&self, operation: &'static str, problem: &'static str) -> Result<ErrorSlot> {
        // A CUDA graph can be replayed on any stream, so captured kernels write to a buffer that all streams read.
        let buffer = if self.is_captured()? { self.device().graph_error_buffer() } else { self.error_buffer() };
        Ok(ErrorSlot { buffer: Ptr::new(buffer.address), tag: operation_tag(operation, problem) })
    }
}

/// Waits for the GPUs in use, and returns the errors on borrowed streams that no call has raised. It is for the end of
/// a program.
pub fn unreported_errors() -> Vec<Error> {
    let mut errors = Vec::new();
    // A forked process cannot enter its parent's context, and leaves the errors to the parent.
    for device in Device::in_use().filter(|device| device.enter().is_ok()) {
        let (running, ended) = mpsc::channel::<()>();
        let wait = move || {
            // SAFETY: the context is current.
            _ = device.enter().map(|_current| unsafe { status_of!(cuCtxSynchronize()) });
            drop(running);
        };
        _ = thread::Builder::new().spawn(wait);
        _ = ended.recv_timeout(LONGEST_FINAL_WAIT);
        let buffers = device.error_buffers().borrowed();
        errors.extend(
            buffers
                .iter()
                .chain([&device.graph_error_buffer()])
                .filter_map(|buffer| buffer.take(device.ordinal()).err()),
        );
    }
    errors
}
