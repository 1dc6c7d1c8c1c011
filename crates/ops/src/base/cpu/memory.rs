//! Host arrays whose size comes from the caller: too large a request is an error, not an abort.

use std::fmt::Arguments;

use ndarray::ArrayD;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::interrupt::checkpoint;
use crate::{Error, Result};

/// Asking the system takes a fraction of a millisecond, which is negligible only beside writing this many bytes.
const UNCHECKED_BYTES: usize = 256 << 20;
pub(crate) const CACHE_LINE: usize = 64;
/// The smallest page of any system.
const PAGE_BYTES: usize = 4096;

/// Zeros for an array of this shape.
pub(crate) fn zeros<T: bytemuck::Zeroable>(shape: &[usize]) -> Result<Vec<T>> {
    let (count, share) = checked_count::<T>(shape)?;
    let mut values = bytemuck::allocation::try_zeroed_vec(count).map_err(|()| too_large(shape))?;
    // SAFETY: the values are zeros, and stay so.
    unsafe { prepare_pages(&mut values, share) };
    Ok(values)
}

/// An empty vector with capacity for an array of this shape, for threads to write without a pass of zeros.
pub(crate) fn reserve<T>(shape: &[usize]) -> Result<Vec<T>> {
    let ((count, share), mut values) = (checked_count::<T>(shape)?, Vec::new());
    values.try_reserve_exact(count).map_err(|_| too_large(shape))?;
    // SAFETY: spare capacity may hold any bytes.
    unsafe { prepare_pages(values.spare_capacity_mut(), share) };
    Ok(values)
}

/// Copies of a value for an array of this shape.
pub(crate) fn filled<T: Clone>(shape: &[usize], value: T) -> Result<Vec<T>> {
    /// First touching so many values takes some tens of milliseconds.
    const STEP: usize = 1 << 22;
    let (mut values, count) = (reserve(shape)?, shape.iter().product::<usize>());
    while count - values.len() > STEP {
        values.resize(values.len() + STEP, value.clone());
        checkpoint()?;
    }
    values.resize(count, value);
    Ok(values)
}

/// An iterator's items in a vector.
pub(crate) fn collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let items = items.into_iter();
    let mut values = reserve(&[items.size_hint().0])?;
    for item in items {
        if values.len() == values.capacity() {
            let mut larger = reserve(&[2 * values.len() + 4])?;
            larger.append(&mut values);
            values = larger;
        }
        values.push(item);
    }
    Ok(values)
}

/// The number of elements, and the share of the free memory that they take.
fn checked_count<T>(shape: &[usize]) -> Result<(usize, f64)> {
    let count = shape.iter().fold(1_usize, |count, &length| count.saturating_mul(length));
    Ok((count, check_memory(format_args!("an array of shape {shape:?}"), count.saturating_mul(size_of::<T>()))?))
}

/// Refuses `what` unless so many bytes are free, and returns their share of the free memory, or 0 if they are few.
///
/// Linux grants more memory than it has and ends the process when the pages are touched, so a successful allocation
/// proves nothing.
#[inline]
pub fn check_memory(what: Arguments, bytes: usize) -> Result<f64> {
    if bytes < UNCHECKED_BYTES { Ok(0.0) } else { check_large(what, bytes as f64) }
}

#[cold]
fn check_large(what: Arguments, bytes: f64) -> Result<f64> {
    let free = free_memory().map_or(f64::INFINITY, |free| free as f64);
    if bytes <= free {
        return Ok(bytes / free);
    }
    let [needed, free] = [bytes / 1e9, free / 1e9];
    Err(Error::Memory(format!(
        "there is no memory for {what}: {needed:.1} GB are needed, and {free:.1} are free; use a smaller size or batch"
    )))
}

/// The memory that is free on the machine and in the process's control group, if the system reports it. Caches and swap
/// count as free.
fn free_memory() -> Option<u64> {
    let (mut system, process) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, nothing);
    let group = system.process(process).and_then(|process| process.cgroup_limits());
    let in_group = group.map_or(u64::MAX, |group| group.total_memory.saturating_sub(group.rss));
    Some(system.available_memory().min(in_group) + system.free_swap()).filter(|&free| free > 0)
}

/// C-ordered values as an array.
pub(crate) fn shaped<T>(shape: &[usize], values: Vec<T>) -> Result<ArrayD<T>> {
    ArrayD::from_shape_vec(shape, values).map_err(|_| too_large(shape))
}

/// Asks for the memory at an address to be brought into the cache. It need not exist.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    prefetch_to::<true>(address.cast());
}

/// As [`prefetch`], for a use that is microseconds away. It leaves the first-level cache alone.
#[inline(always)]
pub(crate) fn prefetch_far<T>(address: *const T) {
    prefetch_to::<false>(address.cast());
}

#[inline(always)]
fn prefetch_to<const FIRST_LEVEL: bool>(address: *const i8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if FIRST_LEVEL { _mm_prefetch::<_MM_HINT_T0>(address) } else { _mm_prefetch::<_MM_HINT_T1>(address) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

fn too_large(shape: &[usize]) -> Error {
    Error::Memory(format!("there is no memory for an array of shape {shape:?}; use a smaller size or batch"))
}

/// Readies new memory that takes this `share` of what is free.
///
/// # Safety
/// A zero may be written to any of its bytes.
#[inline]
unsafe fn prepare_pages<T>(values: &mut [T], share: f64) {
    polykern_gpu::prefer_huge_pages(values);
    let (start, bytes) = (values.as_mut_ptr().cast::<u8>(), size_of_val(values));
    // Untouched pages count as free, so without this a call's next array would be granted the same memory.
    if share > 0.125 {
        // SAFETY: the caller's promise.
        (0..bytes).step_by(PAGE_BYTES).for_each(|at| unsafe { start.add(at).write_volatile(0) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absurd_sizes_are_refused() {
        for shape in [[1_000_000, 1_000_000], [usize::MAX, 2]] {
            assert!(matches!(zeros::<f32>(&shape), Err(Error::Memory(_))));
        }
        assert_eq!(zeros::<f32>(&[2, 3]).unwrap(), [0.0; 6]);
    }

    #[test]
    fn more_than_the_free_memory_is_refused() {
        let free = free_memory().unwrap() as usize;
        assert!(check_memory(format_args!("a quarter"), free / 4).is_ok());
        let refused = check_memory(format_args!("four times"), 4 * free);
        crate::base::testing::assert_error(refused, &["no memory for four times", "are free"]);
    }

    #[test]
    fn items_of_unknown_number_are_collected() {
        assert_eq!(collect((0..100).filter(|item| item % 2 == 0)).unwrap(), Vec::from_iter((0..100).step_by(2)));
    }
}
