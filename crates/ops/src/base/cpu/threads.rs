//! A thread pool that survives `fork`. Rayon's global pool would hang in a forked data loader.

use std::cell::Cell;
use std::num::NonZero;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::interrupt::{checkpoint, with_current_signal, with_signal};
use super::memory::collect;
use crate::Result;
use crate::base::error::ensure;

/// Below about this many nanoseconds of work, waking threads costs more than it gains.
const MIN_PARALLEL_WORK: usize = 100_000;
/// Below about this many, the time that threads take to wake still shows, so the caller works too.
const MAX_SHORT_WORK: usize = 2_000_000;
const MAX_THREADS: usize = 1024;
/// How often a caller that waits for the pool passes a checkpoint. Python sees Ctrl-C on the calling thread only.
const WAITING_STEP: Duration = Duration::from_millis(20);
/// A caller stays awake for so long, since being woken would add much to a short wait.
const SHORT_WAIT: Duration = Duration::from_micros(200);

/// The thread counts that the user has set, that a framework uses, and that suits the machine. Zero means none.
static CHOSEN: AtomicUsize = AtomicUsize::new(0);
static SUGGESTED: AtomicUsize = AtomicUsize::new(0);
static DEFAULT: AtomicUsize = AtomicUsize::new(0);

/// The pools made so far, newest first. No lock guards the list, as a fork could leave one held.
static POOLS: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());

thread_local! {
    /// Whether this thread runs within [`alone`].
    static IS_ALONE: Cell<bool> = const { Cell::new(false) };
}

struct Pool {
    process: u32,
    pool: ThreadPool,
    older: Option<&'static Pool>,
}

/// The number of threads that CPU calls use. It is the first of these that is set: the count given to [`set_threads`],
/// `POLYKERN_THREADS`, `OMP_NUM_THREADS`, and the number of cores.
///
/// Inside a rayon pool of the caller's, calls use that pool instead.
pub fn threads() -> usize {
    if DEFAULT.load(Ordering::Acquire) == 0 {
        // OpenMP allows a list, with a count for each level of nesting.
        let variable = |name| std::env::var(name).ok()?.split(',').next()?.trim().parse::<NonZero<usize>>().ok();
        let chosen = variable("POLYKERN_THREADS").map_or(0, NonZero::get);
        _ = CHOSEN.compare_exchange(0, chosen, Ordering::Relaxed, Ordering::Relaxed);
        let default = variable("OMP_NUM_THREADS").or_else(|| std::thread::available_parallelism().ok());
        DEFAULT.store(default.map_or(1, NonZero::get), Ordering::Release);
    }
    let counts = [&CHOSEN, &SUGGESTED, &DEFAULT].map(|count| count.load(Ordering::Relaxed));
    counts.into_iter().find(|&count| count > 0).unwrap_or(1).min(MAX_THREADS)
}

/// Passes on a framework's thread count, which comes after the user's own and before `OMP_NUM_THREADS`.
pub fn suggest_threads(count: usize) {
    SUGGESTED.store(count, Ordering::Relaxed);
}

/// Sets the number of threads for later CPU calls. Results do not depend on it.
pub fn set_threads(count: usize) -> Result<()> {
    ensure!((1..=MAX_THREADS).contains(&count), "the thread count is {count}; it must be from 1 to {MAX_THREADS}");
    CHOSEN.store(count, Ordering::Relaxed);
    Ok(())
}

fn pool() -> Result<&'static ThreadPool> {
    let (process, count) = (std::process::id(), threads());
    // SAFETY: the list holds only leaked pools.
    let older = unsafe { POOLS.load(Ordering::Acquire).as_ref() };
    let mut known = std::iter::successors(older, |pool| pool.older);
    if let Some(found) = known.find(|found| found.process == process && found.pool.current_num_threads() == count) {
        return Ok(&found.pool);
    }
    let builder = ThreadPoolBuilder::new().num_threads(count).thread_name(|index| format!("polykern-{index}"));
    let pool = builder.build().map_err(|error| {
        crate::Error::Memory(format!("{count} threads could not start ({error}); set POLYKERN_THREADS lower"))
    })?;
    let newest = Box::into_raw(Box::new(Pool { process, pool, older }));
    POOLS.store(newest, Ordering::Release);
    // SAFETY: the pool is never freed.
    Ok(unsafe { &(*newest).pool })
}

/// Runs `work` where it may use rayon. Nothing in this crate uses rayon elsewhere.
pub(crate) fn in_pool<R: Send>(work: impl FnOnce() -> Result<R> + Send) -> Result<R> {
    let (mut work, mut result) = (Some(work), None);
    run_in_pool(&mut || result = work.take().map(|work| work()))?;
    result.expect("the work has run")
}

fn run_in_pool(work: &mut (dyn FnMut() + Send)) -> Result<()> {
    if rayon::current_thread_index().is_some() {
        work();
        return Ok(());
    }
    let work = Mutex::new(work);
    hand_out(1, &|| work.lock().unwrap_or_else(PoisonError::into_inner)(), None)
}

/// Offers `work` to so many of the pool's threads while this one runs `own_work`. It waits for those that have begun by
/// then, and the others never begin.
pub(super) fn run_beside(count: usize, work: &(dyn Fn() + Sync), own_work: &mut dyn FnMut()) -> Result<()> {
    hand_out(count, work, Some(own_work))
}

/// Rayon's scopes would wait for threads that are still waking, and would put this one to sleep for the shortest wait.
fn hand_out(count: usize, work: &(dyn Fn() + Sync), own_work: Option<&mut dyn FnMut()>) -> Result<()> {
    let own_pool = (count > 0 && rayon::current_thread_index().is_none()).then(pool).transpose()?;
    with_current_signal(|signal| {
        let work: &(dyn Fn() + Sync) = &|| with_signal(signal, work);
        // SAFETY: only a thread that holds a ticket uses the work, and this function ends after the last ticket is gone.
        let work = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(work) };
        let (ticket, panics) = mpsc::channel();
        let tickets = Arc::new(Mutex::new(vec![(work, ticket); count]));
        for tickets in std::iter::repeat_n(Arc::clone(&tickets), count) {
            let job = move || {
                let taken = tickets.lock().unwrap_or_else(PoisonError::into_inner).pop();
                if let Some((work, ticket)) = taken {
                    _ = catch_unwind(AssertUnwindSafe(work)).map_err(|panic| ticket.send(panic));
                }
            };
            match own_pool {
                Some(pool) => pool.spawn(job),
                None => rayon::spawn(job),
            }
        }
        let mut panic = own_work.and_then(|own_work| {
            let outcome = catch_unwind(AssertUnwindSafe(own_work));
            tickets.lock().unwrap_or_else(PoisonError::into_inner).clear();
            outcome.err()
        });
        let since = Instant::now();
        loop {
            let is_early = since.elapsed() < SHORT_WAIT;
            match panics.recv_timeout(if is_early { Duration::ZERO } else { WAITING_STEP }) {
                Ok(payload) => panic = Some(payload),
                Err(RecvTimeoutError::Timeout) if is_early => std::thread::yield_now(),
                // The workers see the same signal, and return its error themselves.
                Err(RecvTimeoutError::Timeout) => panic = catch_unwind(checkpoint).err().or(panic),
                Err(RecvTimeoutError::Disconnected) => return panic.map_or(Ok(()), |panic| resume_unwind(panic)),
            }
        }
    })
}

/// Runs `work`, in which [`map`] stays on this thread.
pub(super) fn alone<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_ALONE.set(self.0);
        }
    }
    let _restore = Restore(IS_ALONE.replace(true));
    work()
}

/// Runs tasks `0..count` on the pool. The error is that of the first task that fails, whatever the timing.
///
/// This is not generic, so that rayon's machinery is compiled once.
fn run_tasks(count: usize, nanoseconds: usize, task: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    if nanoseconds < MAX_SHORT_WORK && rayon::current_thread_index().is_none() {
        return run_short_tasks(count, task);
    }
    in_pool(|| {
        with_current_signal(|signal| {
            let run = |index| with_signal(signal, || checkpoint().and_then(|()| task(index))).err();
            (0..count).into_par_iter().find_map_first(run).map_or(Ok(()), Err)
        })
    })
}

/// The caller starts on the tasks at once, and the pool's threads join it as they wake.
fn run_short_tasks(count: usize, task: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    let (next, errors) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let work = || {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let run = |index| Some((index, checkpoint().and_then(|()| task(index)).err()?));
        let error = claims.take_while(|&index| index < count).find_map(run);
        errors.lock().unwrap_or_else(PoisonError::into_inner).extend(error);
    };
    run_beside(threads().min(count).saturating_sub(1), &work, &mut &work)?;
    let errors = errors.into_inner().unwrap_or_else(PoisonError::into_inner);
    errors.into_iter().min_by_key(|error| error.0).map_or(Ok(()), |error| Err(error.1))
}

/// Runs `work` on each task, and returns the results in order. `nanoseconds` is a rough estimate for all tasks
/// together. A small job stays on this thread, so `work` may use rayon only through this module. A larger job passes a
/// checkpoint before each task.
pub(crate) fn map<T: Send, R: Send>(
    tasks: impl IntoIterator<Item = T>,
    nanoseconds: usize,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (tasks, is_small) = (tasks.into_iter(), nanoseconds < MIN_PARALLEL_WORK);
    if is_small || IS_ALONE.get() || threads() == 1 || tasks.size_hint().1.is_some_and(|count| count < 2) {
        let mut results = super::reserve(&[tasks.size_hint().0])?;
        for task in tasks {
            if !is_small {
                checkpoint()?;
            }
            results.push(work(task)?);
        }
        return Ok(results);
    }
    // Each task and its result have a lock, which only one thread ever takes.
    let slots = collect(tasks.map(|task| Mutex::new((Some(task), None))))?;
    run_tasks(slots.len(), nanoseconds, &|index| {
        let (task, result) = &mut *slots[index].lock().unwrap_or_else(PoisonError::into_inner);
        *result = task.take().map(&work).transpose()?;
        Ok(())
    })?;
    let result = |slot: Mutex<(_, Option<R>)>| slot.into_inner().ok().and_then(|slot| slot.1);
    collect(slots.into_iter().map(|slot| result(slot).expect("every task has run")))
}

/// As [`map`], for tasks that hold their own part of the output.
pub(crate) fn for_each<T: Send>(
    tasks: impl IntoIterator<Item = T>,
    nanoseconds: usize,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    map(tasks, nanoseconds, work).map(drop)
}

/// Cuts a loop of steps that take some nanoseconds each into tasks.
pub(crate) fn parts(steps: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    const PART: usize = 1 << 13;
    steps.clone().step_by(PART).map(move |first| first..steps.end.min(first + PART))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_order_and_the_first_error_wins() {
        for nanoseconds in [0, MIN_PARALLEL_WORK, usize::MAX] {
            assert_eq!(map(0..1000, nanoseconds, |task| Ok(2 * task)).unwrap(), Vec::from_iter((0..2000).step_by(2)));
            let failed = for_each(0..1000, nanoseconds, |task| {
                ensure!(task < 300, "task {task}");
                Ok(())
            });
            assert_eq!(failed.unwrap_err().to_string(), "task 300");
        }
    }
}
