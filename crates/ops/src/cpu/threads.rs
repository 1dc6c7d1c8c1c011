//! A thread pool that survives `fork`. Rayon's global pool would hang in a forked data loader.

use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Result;
use crate::error::ensure;

/// Below about this many nanoseconds of work, waking threads costs more than it gains.
const LEAST_PARALLEL_WORK: usize = 100_000;
const MOST_THREADS: usize = 1024;

/// Zero until first asked for.
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// The pools made so far, newest first. No lock guards the list, as a fork could leave one held.
static POOLS: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());

struct Pool {
    process: u32,
    pool: ThreadPool,
    older: Option<&'static Pool>,
}

/// The number of threads that CPU calls use: one for each core, unless `POLYKERN_THREADS` or
/// [`set_threads`] says otherwise. Inside a rayon pool of the caller's, they use that pool instead.
pub fn threads() -> usize {
    if THREADS.load(Ordering::Relaxed) == 0 {
        let asked = std::env::var("POLYKERN_THREADS").ok().and_then(|text| text.parse().ok());
        let count = asked.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
        THREADS.store(count.min(MOST_THREADS), Ordering::Relaxed);
    }
    THREADS.load(Ordering::Relaxed)
}

/// Sets the number of threads for later CPU calls. Results do not depend on it.
pub fn set_threads(count: usize) -> Result<()> {
    ensure!((1..=MOST_THREADS).contains(&count), "the thread count is {count}; it must be from 1 to {MOST_THREADS}");
    THREADS.store(count, Ordering::Relaxed);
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
    if rayon::current_thread_index().is_some() { work() } else { pool()?.install(work) }
}

/// `work` on each task, with the results in order. Given the `nanoseconds` that all tasks take
/// together, very roughly, it keeps small jobs on this thread; so `work` may not call rayon itself
/// but through this module.
pub(crate) fn map<T: Send, R: Send>(
    tasks: impl IntoIterator<Item = T>,
    nanoseconds: usize,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    if nanoseconds < LEAST_PARALLEL_WORK || threads() == 1 {
        return tasks.into_iter().map(work).collect();
    }
    let tasks: Vec<T> = tasks.into_iter().collect();
    if tasks.len() < 2 {
        return tasks.into_iter().map(work).collect();
    }
    // Collecting every outcome makes the error that of the first bad task, whatever the timing.
    let outcomes: Vec<Result<R>> = in_pool(|| Ok(tasks.into_par_iter().map(&work).collect()))?;
    outcomes.into_iter().collect()
}

/// As [`map`], for tasks that hold their own part of the output.
pub(crate) fn for_each<T: Send>(
    tasks: impl IntoIterator<Item = T>,
    nanoseconds: usize,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    map(tasks, nanoseconds, work).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_order_and_the_first_error_wins() {
        for nanoseconds in [0, usize::MAX] {
            assert_eq!(map(0..1000, nanoseconds, |task| Ok(2 * task)).unwrap(), Vec::from_iter((0..2000).step_by(2)));
            let failed = for_each(0..1000, nanoseconds, |task| {
                ensure!(task < 300, "task {task}");
                Ok(())
            });
            assert_eq!(failed.unwrap_err().to_string(), "task 300");
        }
    }
}
