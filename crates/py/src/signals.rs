//! Ctrl-C during a CPU call.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::error::exception;

/// Looking takes the GIL, for which a busy Python thread can keep this one waiting some milliseconds.
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

/// Runs `work`, and stops it if one of Python's signal handlers raises. The caller has released the GIL.
pub fn interruptibly(work: impl FnOnce() -> polykern::Result<()>) -> PyResult<()> {
    let (caller, last_look, raised) = (thread::current().id(), Mutex::new(Instant::now()), OnceLock::new());
    let should_stop = || {
        // Python runs its handlers on the main thread only, which no thread of the pool is.
        if raised.get().is_none() && thread::current().id() == caller {
            let mut last_look = last_look.lock().unwrap_or_else(PoisonError::into_inner);
            if last_look.elapsed() >= BETWEEN_LOOKS {
                if let Some(Err(error)) = Python::try_attach(|py| py.check_signals()) {
                    _ = raised.set(error);
                }
                *last_look = Instant::now();
            }
        }
        raised.get().is_some()
    };
    let result = polykern::cpu::interruptible(&should_stop, work);
    raised.into_inner().map_or_else(|| result.map_err(exception), Err)
}
