//! Arrays in device memory: owned and borrowed. All are in C order.

use std::any::Any;
use std::fmt;

use ndarray::ArrayD;
use smallvec::SmallVec;

use crate::symbols::status_of;
use crate::{Element, Error, Kind, Ptr, Result, Stream, prefer_huge_pages};

/// An array that owns its device memory. It belongs to the stream that made it.
pub struct DeviceArray<T> {
    stream: Stream,
    ptr: Ptr<T>,
    shape: SmallVec<[usize; 4]>,
    /// Without an owner, the memory is the driver's and is freed on drop.
    owner: Option<Box<dyn Any + Send + Sync>>,
}

impl<T: Element> DeviceArray<T> {
    pub(crate) fn new(
        stream: Stream,
        address: u64,
        shape: &[usize],
        owner: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        Self { stream, ptr: Ptr::new(address), shape: shape.into(), owner }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Borrows the array as an operation's input.
    pub fn view(&self) -> View<'_, T> {
        View { stream: &self.stream, ptr: self.ptr, shape: &self.shape }
    }

    /// Borrows the array for an operation to write.
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut(self.view())
    }

    /// The address, for a kernel on the array's own stream.
    pub fn ptr(&self) -> Ptr<T> {
        self.ptr
    }

    /// Waits for the stream and copies the array to the host. It fails if a kernel on the stream has found bad input.
    pub fn to_host(&self) -> Result<ArrayD<T>> {
        self.view().to_host()
    }

    /// The object that a borrowed stream's [`Allocator`](crate::Allocator) made for this array.
    pub fn owner(&self) -> Option<&(dyn Any + Send + Sync)> {
        self.owner.as_deref()
    }
}

impl<T> Drop for DeviceArray<T> {
    fn drop(&mut self) {
        if self.owner.is_none()
            && let Ok(_current) = self.stream.device().enter()
        {
            // SAFETY: only this stream has used the memory, and the driver frees it in that order.
            unsafe { status_of!(cuMemFreeAsync(self.ptr.address(), self.stream.raw())) };
        }
    }
}

impl<T: Element> fmt::Debug for DeviceArray<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "DeviceArray<{:?}>{:?} on {:?}", T::KIND, self.shape(), self.stream)
    }
}

/// A borrowed device array.
#[derive(Clone, Copy, Debug)]
pub struct View<'a, T> {
    stream: &'a Stream,
    ptr: Ptr<T>,
    shape: &'a [usize],
}

impl<'a, T: Element> View<'a, T> {
    /// Borrows memory that a framework owns.
    ///
    /// # Safety
    /// `address` is an aligned, C-ordered array of this shape on the stream's device. It stays
    /// valid, in the stream's order, for the work queued during `'a`.
    pub unsafe fn from_raw(stream: &'a Stream, address: u64, shape: &'a [usize]) -> Self {
        Self { stream, ptr: Ptr::new(address), shape }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The address, for a kernel on `stream`. An array of another stream is refused, under the
    /// argument's `name`, because it could be freed or still unwritten while the kernel runs.
    pub fn ptr_on(&self, stream: &Stream, name: &str) -> Result<Ptr<T>> {
        if self.stream != stream {
            return Err(Error::Usage(format!(
                "{name} belongs to {:?}, but the call runs on {stream:?}; upload it on that stream",
                self.stream
            )));
        }
        Ok(self.ptr)
    }

    /// Waits for the stream and copies the array to the host. It fails if a kernel on the stream has found bad input.
    pub fn to_host(&self) -> Result<ArrayD<T>> {
        let refused = || Error::Usage(format!("the host has too little memory for an array of shape {:?}", self.shape));
        let mut values: Vec<T> = bytemuck::allocation::try_zeroed_vec(self.len()).map_err(|()| refused())?;
        prefer_huge_pages(&mut values);
        // SAFETY: the bytes are ours, and are valid elements again before anything reads them as such.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast::<u8>(), size_of_val(&values[..])) };
        // SAFETY: the array holds as many.
        unsafe { self.stream.read(self.ptr.address(), bytes) }?;
        if T::KIND == Kind::Bool {
            // Device memory may hold any byte, which a `bool` may not.
            bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
        ArrayD::from_shape_vec(self.shape, values).map_err(|_| refused())
    }
}

/// What an operation takes as a device array: a [`DeviceArray`], a [`View`], or a reference to either.
pub trait AsView<T> {
    /// Borrows the array.
    fn as_view(&self) -> View<'_, T>;
}

impl<T: Element> AsView<T> for DeviceArray<T> {
    fn as_view(&self) -> View<'_, T> {
        self.view()
    }
}

impl<T: Element> AsView<T> for View<'_, T> {
    fn as_view(&self) -> View<'_, T> {
        *self
    }
}

impl<T, A: AsView<T>> AsView<T> for &A {
    fn as_view(&self) -> View<'_, T> {
        A::as_view(self)
    }
}

/// A device array borrowed for writing.
#[derive(Debug)]
pub struct ViewMut<'a, T>(View<'a, T>);

impl<'a, T: Element> ViewMut<'a, T> {
    /// Borrows memory that a framework owns.
    ///
    /// # Safety
    /// As for [`View::from_raw`], and no other view of the call overlaps it.
    pub unsafe fn from_raw(stream: &'a Stream, address: u64, shape: &'a [usize]) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { View::from_raw(stream, address, shape) })
    }

    /// The same array, for its shape, address or contents.
    pub fn view(&self) -> View<'_, T> {
        self.0
    }
}

impl<'a, T: Element> From<&'a mut DeviceArray<T>> for ViewMut<'a, T> {
    fn from(array: &'a mut DeviceArray<T>) -> Self {
        array.view_mut()
    }
}

impl<'a, T> From<&'a mut ViewMut<'_, T>> for ViewMut<'a, T> {
    fn from(view: &'a mut ViewMut<'_, T>) -> Self {
        Self(View { stream: view.0.stream, ptr: view.0.ptr, shape: view.0.shape })
    }
}
