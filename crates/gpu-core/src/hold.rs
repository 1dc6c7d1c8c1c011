//! Keeps borrowed memory alive until a stream has finished with it, for owners that would free it at once.

use std::any::Any;
use std::sync::{LazyLock, mpsc};

use cudarc::driver::sys::CUevent_flags as Flags;

use crate::driver::RelaxedCapture;
use crate::stream::Event;
use crate::symbols::status_of;
use crate::{Device, Result, Stream};

struct PendingDrop {
    device: &'static Device,
    event: Event,
    _owner: Box<dyn Any + Send>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for PendingDrop {}

/// A thread that waits for each event in turn, and then drops its owner.
static WAITER: LazyLock<mpsc::Sender<PendingDrop>> = LazyLock::new(|| {
    let (sender, queue) = mpsc::channel::<PendingDrop>();
    let wait = move || {
        // A wait on this thread would otherwise ruin a CUDA graph that another thread is capturing.
        let _relaxed = RelaxedCapture::begin();
        for pending in queue {
            let _current = pending.device.enter();
            // SAFETY: the event is alive.
            unsafe { status_of!(cuEventSynchronize(pending.event.0)) };
            drop(pending);
        }
    };
    _ = std::thread::Builder::new().name("polykern-hold".into()).spawn(wait);
    sender
});

impl Stream {
    /// Drops `owner` once the work queued so far is done. The calling thread does not wait.
    ///
    /// Under graph capture it is dropped at once, since the caller of a graph keeps the graph's inputs.
    pub fn hold_until_done(&self, owner: Box<dyn Any + Send>) -> Result<()> {
        let _current = self.device().enter()?;
        if self.is_captured()? {
            return Ok(());
        }
        let event = Event::record(self, Flags::CU_EVENT_DISABLE_TIMING as u32 | Flags::CU_EVENT_BLOCKING_SYNC as u32)?;
        // If the thread could not start, this one waits.
        WAITER.send(PendingDrop { device: self.device(), event, _owner: owner }).or_else(|_unsent| self.synchronize())
    }
}
