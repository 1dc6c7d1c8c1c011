//! The choice between the CPU's and the GPU's form of an operation, for [`Device`](crate::Device) and for bindings.

use ndarray::{ArrayRef, ArrayViewD, ArrayViewMutD, Dimension};
use polykern_gpu::{DeviceArray, Element, Stream, View, ViewMut};

use crate::Result;
use crate::sparse::{self, Rulebook};

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Cpu {}
    impl Sealed for super::Stream {}
}

/// Makes the arrays that one device's operations take.
pub trait Backend: sealed::Sealed {
    /// A host array where this device can read it.
    type Loaded<'a, T: Element>;
    /// A rulebook on this device.
    type Rulebook;
    /// An array that is on this device already.
    type View<'a, T: Element>
    where
        Self: 'a;
    /// The same, to be written.
    type ViewMut<'a, T: Element>
    where
        Self: 'a;

    /// Borrows a host array, or copies it to the GPU.
    fn load<'a, T: Element>(&self, array: &'a ArrayRef<T, impl Dimension>) -> Result<Self::Loaded<'a, T>>;

    /// The same for a rulebook.
    fn load_rules(&self, rules: &Rulebook) -> Result<Self::Rulebook>;

    /// Borrows memory that a framework owns.
    ///
    /// # Safety
    /// `address` is an aligned, C-ordered array of this shape on this device, and stays valid for the work of `'a`.
    unsafe fn view<'a, T: Element>(&'a self, address: u64, shape: &'a [usize]) -> Self::View<'a, T>;

    /// As `view`, for writing.
    ///
    /// # Safety
    /// As for `view`, and no other array of the call overlaps it.
    unsafe fn view_mut<'a, T: Element>(&'a self, address: u64, shape: &'a [usize]) -> Self::ViewMut<'a, T>;
}

/// The CPU, where a GPU has a [`Stream`].
pub struct Cpu;

impl Backend for Cpu {
    type Loaded<'a, T: Element> = ArrayViewD<'a, T>;
    type Rulebook = Rulebook;
    type View<'a, T: Element> = ArrayViewD<'a, T>;
    type ViewMut<'a, T: Element> = ArrayViewMutD<'a, T>;

    fn load<'a, T: Element>(&self, array: &'a ArrayRef<T, impl Dimension>) -> Result<ArrayViewD<'a, T>> {
        Ok(array.view().into_dyn())
    }

    fn load_rules(&self, rules: &Rulebook) -> Result<Rulebook> {
        Ok(rules.clone())
    }

    unsafe fn view<'a, T: Element>(&'a self, address: u64, shape: &'a [usize]) -> ArrayViewD<'a, T> {
        // SAFETY: the caller's promise.
        unsafe { ArrayViewD::from_shape_ptr(shape, address as *const T) }
    }

    unsafe fn view_mut<'a, T: Element>(&'a self, address: u64, shape: &'a [usize]) -> ArrayViewMutD<'a, T> {
        // SAFETY: the caller's promise.
        unsafe { ArrayViewMutD::from_shape_ptr(shape, address as *mut T) }
    }
}

impl Backend for Stream {
    type Loaded<'a, T: Element> = DeviceArray<T>;
    type Rulebook = sparse::cuda::Rulebook;
    type View<'a, T: Element> = View<'a, T>;
    type ViewMut<'a, T: Element> = ViewMut<'a, T>;

    fn load<T: Element>(&self, array: &ArrayRef<T, impl Dimension>) -> Result<DeviceArray<T>> {
        Ok(self.upload(array)?)
    }

    fn load_rules(&self, rules: &Rulebook) -> Result<Self::Rulebook> {
        rules.upload(self)
    }

    unsafe fn view<'a, T: Element>(&'a self, address: u64, shape: &'a [usize]) -> View<'a, T> {
        // SAFETY: the caller's promise.
        unsafe { View::from_raw(self, address, shape) }
    }

    unsafe fn view_mut<'a, T: Element>(&'a self, address: u64, shape: &'a [usize]) -> ViewMut<'a, T> {
        // SAFETY: the caller's promise.
        unsafe { ViewMut::from_raw(self, address, shape) }
    }
}

/// A result in the form of the device that has made it.
pub enum Placed<OnCpu, OnGpu> {
    /// In host arrays.
    Cpu(OnCpu),
    /// In device arrays.
    Gpu(OnGpu),
}

/// Runs the CPU's or the GPU's function of one name, and gives a `Result` of [`Placed`].
///
/// In `on_device!(device, |on| knn(&on.load(points)?, ...))` the arguments are written once, and `on` is the device's
/// [`Backend`]. A function of a module is named as `sparse::conv`.
#[doc(hidden)]
#[macro_export]
macro_rules! on_device {
    ($device:expr, |$on:ident| $name:ident $arguments:tt) => {
        $crate::on_device!(@run $device, $on, $crate::$name, $crate::cuda::$name, $arguments)
    };
    ($device:expr, |$on:ident| $module:ident::$name:ident $arguments:tt) => {
        $crate::on_device!(@run $device, $on, $crate::$module::$name, $crate::$module::cuda::$name, $arguments)
    };
    (@run $device:expr, $on:ident, $cpu:path, $gpu:path, ($($argument:expr),* $(,)?)) => {
        match $device {
            $crate::Device::Cpu => {
                let $on = &$crate::backend::Cpu;
                $cpu($($argument),*).map($crate::backend::Placed::Cpu)
            }
            $crate::Device::Cuda($on) => $gpu($on, $($argument),*).map($crate::backend::Placed::Gpu),
        }
    };
}
