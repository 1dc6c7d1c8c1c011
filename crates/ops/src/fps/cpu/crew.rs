//! Threads that stay together for many short passes over the same tasks.
//!
//! Handing each pass to the pool would cost more than the pass, since its threads fall asleep in between, and a task's
//! data would move from one core's cache to another's. Here each thread starts with the same tasks in every pass, and
//! then takes any that are left. A pass waits only for tasks that have begun, so helpers that get no thread do no harm.

use std::cell::{Cell, UnsafeCell};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use crate::Result;

/// A counter in a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
struct Counter(AtomicUsize);

/// A value that tasks share, in cache lines of its own. It has no lock, whose line each reader would take from the rest.
#[repr(align(128))]
pub(super) struct Shared<V>(UnsafeCell<V>);

// SAFETY: the callers of its methods keep the threads apart.
unsafe impl<V: Send + Sync> Sync for Shared<V> {}

impl<V> Shared<V> {
    pub fn new(value: V) -> Self {
        Self(value.into())
    }

    /// # Safety
    /// Nothing writes the value while the result lives.
    pub unsafe fn read(&self) -> &V {
        // SAFETY: the caller's promise.
        unsafe { &*self.0.get() }
    }

    /// # Safety
    /// Nothing else uses the value while the result lives.
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn write(&self) -> &mut V {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.0.get() }
    }
}

/// `work(pass, task)` must not use the pool, or its thread could take up a helper's loop in the middle of a task.
type Work<'a> = &'a (dyn Fn(usize, usize) -> Result<()> + Sync);

pub(super) struct Crew<'a> {
    work: Work<'a>,
    threads: usize,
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
        let threads = threads.min(rayon::current_num_threads()).min(tasks);
        let crew = &Crew {
            work,
            threads,
            passes: Counter::default(),
            taken: Vec::from_iter((0..tasks).map(|_| Counter::default())),
            ended: Counter::default(),
            outcome: Mutex::new(Ok(())),
            is_dismissed: AtomicBool::new(false),
        };
        rayon::in_place_scope(|scope| {
            let _dismissal = Finally(|| crew.is_dismissed.store(true, Relaxed));
            (1..threads).for_each(|helper| scope.spawn(move |_| crew.help(helper)));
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

    fn help(&self, member: usize) {
        let mut seen = 0;
        while !self.is_dismissed.load(Relaxed) {
            wait_until(|| self.passes.0.load(Relaxed) > seen || self.is_dismissed.load(Relaxed));
            seen = self.passes.0.load(Acquire);
            seen.checked_sub(1).inspect(|&pass| self.take_tasks(pass, member));
        }
    }

    fn take_tasks(&self, pass: usize, member: usize) {
        let tasks = self.taken.len();
        let [first, end] = [member, member + 1].map(|member| member * tasks / self.threads);
        self.take(pass, first..end);
        // Backwards, so that the others keep the tasks with which they start.
        if self.ended.0.load(Relaxed) < (pass + 1) * tasks {
            self.take(pass, (0..first).rev().chain((end..tasks).rev()));
        }
    }

    fn take(&self, pass: usize, tasks: impl Iterator<Item = usize>) {
        let begun = Cell::new(0);
        let _end = Finally(|| {
            if begun.get() > 0 {
                self.ended.0.fetch_add(begun.get(), Release);
            }
        });
        for task in tasks {
            let taken = &self.taken[task].0;
            if taken.load(Relaxed) == pass && taken.compare_exchange(pass, pass + 1, Relaxed, Relaxed).is_ok() {
                begun.set(begun.get() + 1);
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
