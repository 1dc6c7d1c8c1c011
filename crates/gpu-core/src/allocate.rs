//! Making device arrays on a stream.

use std::slice::from_raw_parts;

use cudarc::driver::sys;
use ndarray::{ArrayRef, Dimension};

use crate::driver::check;
use crate::symbols::status_of;
use crate::{Allocation, Allocator, DeviceArray, Element, Error, Result, Stream};

impl Stream {
    /// An array whose contents are arbitrary. Debug builds fill it with ones bits (NaN, −1), so that
    /// tests notice what a kernel fails to write.
    pub fn empty<T: Element>(&self, shape: &[usize]) -> Result<DeviceArray<T>> {
        self.allocate(shape, &|allocator| allocator.allocate(T::KIND, shape))
    }

    /// Allocates from the device's pool or, on a borrowed stream, by calling `borrow` with the framework's allocator.
    pub(crate) fn allocate<T: Element>(
        &self,
        shape: &[usize],
        borrow: &dyn Fn(&dyn Allocator) -> Result<Allocation>,
    ) -> Result<DeviceArray<T>> {
        let too_large = || Error::OutOfMemory { shape: shape.to_vec() };
        // Zero axes aside, the size must fit what `ndarray` can describe.
        let extent = shape.iter().try_fold(size_of::<T>(), |bytes, &axis| bytes.checked_mul(axis.max(1)));
        extent.filter(|&bytes| bytes <= isize::MAX as usize).ok_or_else(too_large)?;
        let count: usize = shape.iter().product();
        let array = if let Some(allocator) = self.allocator() {
            let Allocation { address, owner } = borrow(allocator)?;
            DeviceArray::new(self.clone(), address, shape, Some(owner))
        } else {
            let _current = self.device().enter()?;
            let (mut address, bytes, pool) = (0, (count * size_of::<T>()).max(1), self.device().pool()?);
            // SAFETY: the context is current and the stream alive.
            match unsafe { status_of!(cuMemAllocFromPoolAsync(&mut address, bytes, pool, self.raw())) } {
                sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => return Err(too_large()),
                status => check("cuMemAllocFromPoolAsync", status)?,
            }
            DeviceArray::new(self.clone(), address, shape, None)
        };
        // A check for uninitialised reads must find the memory untouched.
        if cfg!(debug_assertions) && std::env::var_os("POLYKERN_NO_POISON").is_none() {
            // SAFETY: the array holds `count` elements.
            unsafe { self.fill_bytes(array.ptr(), count, 0xff) }?;
        }
        Ok(array)
    }

    /// An array of zeros.
    pub fn zeros<T: Element>(&self, shape: &[usize]) -> Result<DeviceArray<T>> {
        let array = self.empty(shape)?;
        // SAFETY: the whole array is ours.
        unsafe { self.fill_bytes(array.ptr(), array.view().len(), 0) }?;
        Ok(array)
    }

    /// Copies a host array of any layout to the device.
    pub fn upload<T: Element, D: Dimension>(&self, host: &ArrayRef<T, D>) -> Result<DeviceArray<T>> {
        let array = self.empty(host.shape())?;
        if !host.is_empty() {
            let host = host.as_standard_layout();
            // SAFETY: elements have no padding, and the new array holds as many.
            unsafe {
                self.write(array.ptr().address(), from_raw_parts(host.as_ptr().cast(), host.len() * size_of::<T>()))
            }?;
        }
        Ok(array)
    }
}
