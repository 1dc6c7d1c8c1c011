//! Threads that stay together for many short passes over the same tasks.
//!
//! Handing each pass to the pool would cost more than the pass, since its threads fall asleep in between, and a task's
//! data would move from one core's cache to another's. Here each task has its own thread, and goes to another only if
//! that one is absent or late. So helpers that wake slowly, or get no thread, do no harm.

use std::cell::{Cell, UnsafeCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use super::threads::{alone, run_beside};
use crate::Result;

/// The spins for which a thread waits for the pass to end before it takes the tasks of members that have not begun, and
/// again before it takes any that are left. They last some microseconds.
const PATIENCE: usize = 100;

/// A value in cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Apart<V>(V);

struct Latest {
    /// The passes that have begun.
    passes: AtomicUsize,
    /// The latest one's work, which is alive while it has a task that has not ended.
    work: UnsafeCell<*const (dyn Fn(usize) + Sync)>,
}

// SAFETY: the work is set between passes, and only read within them.
unsafe impl Sync for Latest {}

/// What the threads share.
struct Board {
    threads: usize,
    latest: Apart<Latest>,
    /// For each task, the passes in which it has begun.
    taken: Vec<Apart<AtomicUsize>>,
    /// For each member, the tasks that it has ended in all passes together. They would queue for a common counter.
    ended: Vec<Apart<AtomicUsize>>,
    is_dismissed: AtomicBool,
}

/// The calling thread's hold on its helpers.
pub(crate) struct Crew<'a>(&'a Board);

/// Runs its function even in a panic, so that no thread waits for ever.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Lends `lead` a crew of up to so many threads, with this one among them. The tasks are dealt to them in turn.
/// Nothing in `lead` uses further threads.
pub(crate) fn with_crew<R>(threads: usize, tasks: usize, lead: impl FnOnce(&mut Crew) -> Result<R>) -> Result<R> {
    let threads = threads.min(super::threads()).min(tasks).max(1);
    let board = &Board {
        threads,
        latest: Apart(Latest { passes: AtomicUsize::new(0), work: UnsafeCell::new(&|_| ()) }),
        taken: Vec::from_iter((0..tasks).map(|_| Apart::default())),
        ended: Vec::from_iter((0..threads).map(|_| Apart::default())),
        is_dismissed: AtomicBool::new(false),
    };
    let (members, mut lead, mut result) = (AtomicUsize::new(1), Some(lead), None);
    run_beside(threads - 1, &|| alone(|| board.help(members.fetch_add(1, Relaxed))), &mut || {
        let _dismissal = Finally(|| board.is_dismissed.store(true, Relaxed));
        result = lead.take().map(|lead| alone(|| lead(&mut Crew(board))));
    })?;
    result.expect("the lead has run")
}

impl Crew<'_> {
    /// Runs each task once.
    pub fn run(&mut self, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        let outcome = Mutex::new(Ok(()));
        let failed = &outcome;
        // The helpers read this while the stack around it changes.
        let work = Apart(move |task| {
            if let error @ Err(_) = work(task) {
                *failed.lock().unwrap_or_else(PoisonError::into_inner) = error;
            }
        });
        self.pass(&work.0);
        outcome.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` on each of `items` and its number. They are no more than the crew's tasks.
    pub fn for_each<T: Send>(
        &mut self,
        items: &mut [T],
        work: impl Fn(usize, &mut T) -> Result<()> + Sync,
    ) -> Result<()> {
        assert!(items.len() <= self.0.taken.len());
        let (count, first) = (items.len(), AtomicPtr::new(items.as_mut_ptr()));
        self.run(move |task| {
            // SAFETY: a pass runs each task once, and ends while `items` is borrowed.
            let item = (task < count).then(|| unsafe { &mut *first.load(Relaxed).add(task) });
            item.map_or(Ok(()), |item| work(task, item))
        })
    }

    /// The results of the first `count` tasks.
    pub fn map<R: Send>(&mut self, count: usize, work: impl Fn(usize) -> Result<R> + Sync) -> Result<Vec<R>> {
        let mut results = Vec::from_iter((0..count).map(|_| None));
        self.for_each(&mut results, |task, result| work(task).map(|found| *result = Some(found)))?;
        Ok(results.into_iter().map(|result| result.expect("every task has run")).collect())
    }

    fn pass(&mut self, work: &(dyn Fn(usize) + Sync)) {
        let (board, Latest { passes, work: latest }) = (self.0, &self.0.latest.0);
        // SAFETY: no task is running, and this function ends only after all tasks of the new pass have.
        unsafe { *latest.get() = std::mem::transmute::<&(dyn Fn(usize) + Sync), *const (dyn Fn(usize) + Sync)>(work) };
        let pass = passes.load(Relaxed);
        passes.store(pass + 1, Release);
        let is_over =
            || board.ended.iter().map(|ended| ended.0.load(Acquire)).sum::<usize>() == (pass + 1) * board.taken.len();
        // The helpers use `work` until the pass is over, so not even a panic may leave earlier.
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            board.take_part(pass, 0, is_over);
        }));
        if let Err(panic) = outcome {
            let unbegun = (0..board.taken.len()).filter(|&task| board.claim(pass, task)).count();
            board.ended[0].0.fetch_add(unbegun, Relaxed);
            wait_until(is_over);
            resume_unwind(panic);
        }
    }
}

impl Board {
    fn help(&self, member: usize) {
        let passes = &self.latest.0.passes;
        wait_until(|| passes.load(Relaxed) > 0 || self.is_dismissed.load(Relaxed));
        while !self.is_dismissed.load(Relaxed) {
            let begun = passes.load(Acquire);
            self.take_part(begun - 1, member, || passes.load(Relaxed) > begun || self.is_dismissed.load(Relaxed));
        }
    }

    /// Runs a member's own tasks, and then any that are left waiting. Returns when the pass is over.
    fn take_part(&self, pass: usize, member: usize, is_over: impl Fn() -> bool) {
        let begun = Cell::new(0);
        let report = || _ = (begun.get() > 0).then(|| self.ended[member].0.fetch_add(begun.take(), Release));
        let _report = Finally(report);
        let run = |task| {
            let is_claimed = self.claim(pass, task);
            if is_claimed {
                begun.set(begun.get() + 1);
                // SAFETY: the pass waits for this task, so its work is still the latest, and alive.
                unsafe { (**self.latest.0.work.get())(task) };
            }
            is_claimed
        };
        let tasks = self.taken.len();
        // A member's first task shows whether it has begun.
        let run_those_of = |member: usize| _ = (member..tasks).step_by(self.threads).all(run);
        run_those_of(member);
        report();
        if spin_until(PATIENCE, &is_over) {
            return;
        }
        (member + 1..self.threads).chain(0..member).for_each(run_those_of);
        report();
        if spin_until(PATIENCE, &is_over) {
            return;
        }
        (0..tasks).rev().for_each(|task| _ = run(task));
        report();
        wait_until(is_over);
    }

    fn claim(&self, pass: usize, task: usize) -> bool {
        let taken = &self.taken[task].0;
        taken.load(Relaxed) == pass && taken.compare_exchange(pass, pass + 1, Relaxed, Relaxed).is_ok()
    }
}

/// Whether it is done within so many spins.
fn spin_until(spins: usize, is_done: impl Fn() -> bool) -> bool {
    for _ in 0..spins {
        if is_done() {
            return true;
        }
        std::hint::spin_loop();
    }
    false
}

/// Spins for some microseconds, and then lets other threads go first.
fn wait_until(is_done: impl Fn() -> bool) {
    if !spin_until(500, &is_done) {
        while !is_done() {
            std::thread::yield_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::ensure;

    #[test]
    fn each_pass_runs_each_task_once_and_sees_the_pass_before() {
        for threads in [1, 2, 8] {
            let last = with_crew(threads, 13, |crew| {
                let mut values = crew.map(11, Ok)?;
                for _ in 0..300 {
                    let before = values.clone();
                    crew.for_each(&mut values, |task, value| {
                        *value = *value + before[(task + 1) % 11] + 1 - before[task];
                        Ok(())
                    })?;
                }
                Ok(values)
            });
            assert!(last.unwrap().into_iter().eq((0..11).map(|task| (task + 300) % 11 + 300)));
        }
    }

    #[test]
    fn an_error_or_a_panic_of_any_task_reaches_the_caller() {
        for bad in 0..4 {
            let check = |task| {
                ensure!(task != bad, "task {task}");
                Ok(())
            };
            assert_eq!(with_crew(2, 4, |crew| crew.run(check)).unwrap_err().to_string(), format!("task {bad}"));
            assert!(
                catch_unwind(|| with_crew(2, 4, |crew| crew.run(|task| check(task).map_err(|_| panic!())))).is_err()
            );
        }
    }
}
