//! Host arrays whose size comes from the caller: too large a request is an error, not an abort.

use ndarray::ArrayD;

use crate::{Error, Result};

/// Zeros for an array of this shape.
pub(crate) fn zeros<T: bytemuck::Zeroable>(shape: &[usize]) -> Result<Vec<T>> {
    let count = affordable::<T>(shape);
    let mut values =
        count.and_then(|count| bytemuck::allocation::try_zeroed_vec(count).ok()).ok_or_else(|| too_large(shape))?;
    prefer_huge_pages(&mut values);
    Ok(values)
}

/// An empty vector with room for an array of this shape, for threads to write without a pass of zeros.
pub(crate) fn reserve<T>(shape: &[usize]) -> Result<Vec<T>> {
    let mut values = Vec::new();
    affordable::<T>(shape).and_then(|count| values.try_reserve_exact(count).ok()).ok_or_else(|| too_large(shape))?;
    prefer_huge_pages(values.spare_capacity_mut());
    Ok(values)
}

fn affordable<T>(shape: &[usize]) -> Option<usize> {
    let count = shape.iter().try_fold(1_usize, |count, &axis| count.checked_mul(axis));
    // The system may promise more than it has, and end the process when the pages are touched.
    count.filter(|count| count.saturating_mul(size_of::<T>()) <= installed_memory())
}

/// C-ordered values as an array.
pub(crate) fn shaped<T>(shape: &[usize], values: Vec<T>) -> Result<ArrayD<T>> {
    ArrayD::from_shape_vec(shape, values).map_err(|_| too_large(shape))
}

/// Asks for the memory at an address to be brought into the cache. It need not exist.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

fn too_large(shape: &[usize]) -> Error {
    Error::Memory(format!("there is no memory for an array of shape {shape:?}; use a smaller size or batch"))
}

fn installed_memory() -> usize {
    #[cfg(unix)]
    {
        static BYTES: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
            // SAFETY: `sysconf` has no requirements. Its −1 for "unknown" saturates below.
            let (pages, size) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
            (pages as usize).saturating_mul(size as usize)
        });
        *BYTES
    }
    #[cfg(not(unix))]
    usize::MAX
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
}
