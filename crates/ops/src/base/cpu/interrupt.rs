//! Stopping a long call. Its loops pass checkpoints, at which they ask the caller's function whether to go on.

use std::cell::Cell;

use crate::{Error, Result};

/// A [`Progress`] passes a checkpoint after about this many nanoseconds of work.
const WORK_BETWEEN_CHECKPOINTS: usize = 1_000_000;

/// Says whether the running call should stop.
pub(super) type Signal<'a> = &'a (dyn Fn() -> bool + Sync);

thread_local! {
    /// The signal of the call that this thread is working for. It lives as long as [`with_signal`] runs.
    static SIGNAL: Cell<Option<Signal<'static>>> = const { Cell::new(None) };
}

/// Runs `work`, in which CPU operations end with [`Error::Interrupted`] once `should_stop` returns true.
///
/// An operation calls `should_stop` many times a second, on the calling thread and on its own threads, so it should be
/// quick.
///
/// ```
/// use polykern::ndarray::Array2;
///
/// let points = Array2::from_shape_fn((100_000, 8), |(row, axis)| (row * axis) as f32);
/// let stopped = polykern::cpu::interruptible(&|| true, || polykern::fps(&points, 50_000, &Default::default()));
/// assert!(matches!(stopped, Err(polykern::Error::Interrupted)));
/// ```
pub fn interruptible<R>(should_stop: &(dyn Fn() -> bool + Sync), work: impl FnOnce() -> R) -> R {
    with_current_signal(|outer| with_signal(Some(&|| should_stop() || outer.is_some_and(|outer| outer())), work))
}

/// Lends this thread's signal to `work`, which may pass it on to other threads.
pub(super) fn with_current_signal<R>(work: impl FnOnce(Option<Signal>) -> R) -> R {
    work(SIGNAL.get())
}

/// Makes `signal` this thread's while `work` runs.
pub(super) fn with_signal<R>(signal: Option<Signal>, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<Signal<'static>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SIGNAL.set(self.0);
        }
    }
    // SAFETY: the signal is taken out again before this function returns or unwinds, and is only lent meanwhile.
    let _restore = Restore(SIGNAL.replace(unsafe { std::mem::transmute::<Option<Signal>, Option<Signal>>(signal) }));
    work()
}

/// Returns [`Error::Interrupted`] if this runs within [`interruptible`], and the caller of that wants it to stop.
#[inline(never)]
pub fn checkpoint() -> Result<()> {
    if SIGNAL.get().is_some_and(|should_stop| should_stop()) { Err(Error::Interrupted) } else { Ok(()) }
}

/// Spaces out the checkpoints of a loop whose steps are short.
#[derive(Default)]
pub(crate) struct Progress(usize);

impl Progress {
    /// Counts a step of very roughly so many nanoseconds.
    #[inline(always)]
    pub fn advance(&mut self, nanoseconds: usize) -> Result<()> {
        self.0 += nanoseconds;
        if self.0 < WORK_BETWEEN_CHECKPOINTS {
            return Ok(());
        }
        self.0 = 0;
        checkpoint()
    }
}
