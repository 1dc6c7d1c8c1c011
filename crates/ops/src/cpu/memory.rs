//! Host arrays whose size comes from the caller: too large a request is an error, not an abort.

use std::fmt::Arguments;

use ndarray::ArrayD;

use super::free::{free_memory, lazily_freed};
use crate::{Error, Result};

/// Asking the system takes some 50 microseconds, which is nothing beside touching this much.
const UNCHECKED_BYTES: usize = 256 << 20;

/// Zeros for an array of this shape.
pub(crate) fn zeros<T: bytemuck::Zeroable>(shape: &[usize]) -> Result<Vec<T>> {
    let mut values = bytemuck::allocation::try_zeroed_vec(affordable::<T>(shape)?).map_err(|()| too_large(shape))?;
    prefer_huge_pages(&mut values);
    Ok(values)
}

/// An empty vector with room for an array of this shape, for threads to write without a pass of zeros.
pub(crate) fn reserve<T>(shape: &[usize]) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(affordable::<T>(shape)?).map_err(|_| too_large(shape))?;
    prefer_huge_pages(values.spare_capacity_mut());
    Ok(values)
}

fn affordable<T>(shape: &[usize]) -> Result<usize> {
    afford(format_args!("an array of shape {shape:?}"), &[&[product(shape), size_of::<T>()]])?;
    Ok(product(shape))
}

fn product(factors: &[usize]) -> usize {
    factors.iter().fold(1, |product, &factor| product.saturating_mul(factor))
}

/// Refuses `what` unless all its `parts` fit in memory together. Each is a product of numbers, in bytes.
///
/// A call starts with this, because pages cost nothing until they are touched: each of its arrays might be granted.
#[doc(hidden)]
pub fn afford(what: Arguments, parts: &[&[usize]]) -> Result<()> {
    let needed = parts.iter().map(|part| product(part)).fold(0, usize::saturating_add);
    let free = if needed < UNCHECKED_BYTES { needed } else { free_memory() };
    if needed <= free || needed - free <= lazily_freed() {
        return Ok(());
    }
    let [needed, free] = [needed, free].map(|bytes| bytes as f64 / 1e9);
    Err(Error::Memory(format!(
        "there is no memory for {what}: {needed:.1} GB are needed, and {free:.1} are free; use a smaller size or batch"
    )))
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

/// First touching small pages costs more than most operations do.
fn prefer_huge_pages<T>(values: &mut [T]) {
    #[cfg(target_os = "linux")]
    if size_of_val(values) >= 4 << 20 {
        let start = values.as_mut_ptr().cast::<u8>();
        let skipped = start.align_offset(1 << 16);
        // SAFETY: the range lies within `values`, and the advice changes no contents.
        unsafe { libc::madvise(start.add(skipped).cast(), size_of_val(values) - skipped, libc::MADV_HUGEPAGE) };
    }
    #[cfg(not(target_os = "linux"))]
    let _ = values;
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
    fn parts_must_fit_together() {
        let half: &[usize] = &[free_memory() / 2];
        assert!(afford(format_args!("one"), &[half]).is_ok());
        crate::testing::assert_error(afford(format_args!("four"), &[half; 4]), &["no memory for four", "are free"]);
    }
}
