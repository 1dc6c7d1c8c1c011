//! Threads that stay together for many short passes over the same tasks.
//!
//! Handing each pass to the pool would cost more than the pass, since its threads fall asleep in between, and a task's
//! data would move from one core's cache to another's. Here each thread starts with the same tasks in every pass, and
//! then takes any that are left. A pass waits only for tasks that have begun, so helpers that get no thread do no harm.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use crate::Result;

/// A counter in a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
struct Counter(AtomicUsize);

/// `work(pass, task)` must not use the pool, or its thread could take up a helper's loop in the middle of a task.
type Work<'a> = &'a (dyn Fn(usize, usize) -> Result<()> + Sync);

pub(super) struct Crew<'a> {
    work: Work<'a>,
    /// The passes that have begun: in all, and for each task.
    passes: Counter,
    taken: Vec<Counter>,
    /// The tasks that have ended, in all passes together.
    ended: Counter,
    outcome: Mutex<Result<()>>,
    is_dismissed: AtomicBool,
}

/// Runs its function even in a panic, so that no thread waits for ever.
struct Finally<F: Fn()>(F);

impl<F: Fn()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Crew<'_> {
    /// Lends `lead` a crew of up to so many threads. It must be called in the pool.
    pub fn with<R>(threads: usize, tasks: usize, work: Work, lead: impl FnOnce(&Crew) -> R) -> R {
        let crew = &Crew {
            work,
            passes: Counter::default(),
            taken: Vec::from_iter((0..tasks).map(|_| Counter::default())),
            ended: Counter::default(),
            outcome: Mutex::new(Ok(())),
            is_dismissed: AtomicBool::new(false),
        };
        let threads = threads.min(rayon::current_num_threads()).min(tasks);
        rayon::in_place_scope(|scope| {
            let _dismissal = Finally(|| crew.is_dismissed.store(true, Relaxed));
            (1..threads).for_each(|helper| scope.spawn(move |_| crew.help(helper * tasks / threads)));
            lead(crew)
        })
    }

    /// Runs every task once. Passes are numbered from zero.
    pub fn pass(&self) -> Result<()> {
        let pass = self.passes.0.fetch_add(1, Release);
        self.take_tasks(pass, 0);
        wait_until(|| self.ended.0.load(Acquire) == (pass + 1) * self.taken.len());
        std::mem::replace(&mut self.outcome.lock().unwrap_or_else(PoisonError::into_inner), Ok(()))
    }

    fn help(&self, first: usize) {
        let mut seen = 0;
        while !self.is_dismissed.load(Relaxed) {
            wait_until(|| self.passes.0.load(Relaxed) > seen || self.is_dismissed.load(Relaxed));
            seen = self.passes.0.load(Acquire);
            seen.checked_sub(1).inspect(|&pass| self.take_tasks(pass, first));
        }
    }

    fn take_tasks(&self, pass: usize, first: usize) {
        for task in (first..self.taken.len()).chain(0..first) {
            let taken = &self.taken[task].0;
            if taken.load(Relaxed) == pass && taken.compare_exchange(pass, pass + 1, Relaxed, Relaxed).is_ok() {
                let _end = Finally(|| _ = self.ended.0.fetch_add(1, Release));
                if let Err(error) = (self.work)(pass, task) {
                    *self.outcome.lock().unwrap_or_else(PoisonError::into_inner) = Err(error);
                }
            }
        }
    }
}

/// Spins for some microseconds, and then lets other threads go first.
fn wait_until(is_done: impl Fn() -> bool) {
    let mut spins = 0;
    while !is_done() {
        if spins < 500 {
            spins += 1;
            std::hint::spin_loop();
        } else {
            std::thread::yield_now();
        }
    }
}
