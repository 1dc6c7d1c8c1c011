//! The memory pool of the streams that no framework owns.

use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys;

use crate::Result;
use crate::driver::call;

/// The driver's default pool unmaps all freed memory whenever a stream is waited for, and mapping it again takes far
/// longer than a small call. So this pool keeps up to so many bytes.
const KEPT_BYTES: u64 = 256 << 20;

/// A device's pool. It is made when first needed, and lasts as long as the process.
#[derive(Debug, Default)]
pub(crate) struct Pool(Mutex<Option<sys::CUmemoryPool>>);

impl Pool {
    /// The context of the GPU `ordinal` must be current.
    pub fn handle(&self, ordinal: usize) -> Result<sys::CUmemoryPool> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pool) = *known {
            return Ok(pool);
        }
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation {
                type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: ordinal as i32,
            },
            win32SecurityAttributes: null_mut(),
            reserved: [0; 64],
        };
        let (mut pool, mut kept) = (null_mut(), KEPT_BYTES);
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the context is current, and that attribute is a 64-bit count.
        unsafe {
            call!(cuMemPoolCreate(&mut pool, &properties))?;
            call!(cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast()))?;
        }
        Ok(*known.insert(pool))
    }
}
