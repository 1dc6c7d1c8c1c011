//! The target images of the Dice loss.

use ndarray::{ArrayRef, ArrayViewD, Dimension};
use polykern_gpu::{Element, Stream, View};

use super::scratch::first_bad;
use super::settings::Settings;
use crate::base::batch::dynamic;
use crate::{Error, Real, Result};

/// A pixel of a target mask for vertices of type `T`: `bool`, `u8` or `T` itself.
pub trait Target<T>: Element + Into<f64> + sealed::Sealed<T> {}

impl<T, U: Element + Into<f64> + sealed::Sealed<T>> Target<T> for U {}

mod sealed {
    pub trait Sealed<T> {}

    impl<T> Sealed<T> for bool {}
    impl<T> Sealed<T> for u8 {}
    impl Sealed<f32> for f32 {}
    impl Sealed<f64> for f64 {}
}

/// Target images in a form that does not depend on their [`Target`] type, which is how the compiled cores take them.
#[derive(Clone, Copy)]
pub(crate) enum Targets<Bytes, Floats> {
    /// Any byte but 0 is 1. Booleans are read in this way too, because Pillow stores true as 255.
    Mask(Bytes),
    /// Values from 0 to 1.
    Soft(Floats),
}

pub(super) type HostTargets<'a, T> = Targets<ArrayViewD<'a, u8>, ArrayViewD<'a, T>>;
pub(super) type DeviceTargets<'a, T> = Targets<View<'a, u8>, View<'a, T>>;

impl<'a, T: Real> HostTargets<'a, T> {
    pub(super) fn on_host<U: Target<T>>(target: &'a ArrayRef<U, impl Dimension>) -> Self {
        let raw = dynamic(target).raw_view();
        // SAFETY: the view borrows `target`, whose type is a byte or else `T`, as `Target` is sealed.
        unsafe {
            if size_of::<U>() == 1 {
                Self::Mask(raw.cast().deref_into_view())
            } else {
                Self::Soft(raw.cast().deref_into_view())
            }
        }
    }

    pub(super) fn shape(&self) -> &[usize] {
        match self {
            Self::Mask(bytes) => bytes.shape(),
            Self::Soft(floats) => floats.shape(),
        }
    }
}

impl<'a, T: Real> DeviceTargets<'a, T> {
    pub(crate) fn on_device<U: Target<T>>(stream: &'a Stream, target: View<'a, U>) -> Result<Self> {
        let (address, shape) = (target.ptr_on(stream, "target")?.address(), target.shape());
        // SAFETY: as in `on_host`, and `ptr_on` has checked the stream.
        Ok(unsafe {
            if size_of::<U>() == 1 {
                Self::Mask(View::from_raw(stream, address, shape))
            } else {
                Self::Soft(View::from_raw(stream, address, shape))
            }
        })
    }

    pub(super) fn shape(&self) -> &[usize] {
        match self {
            Self::Mask(bytes) => bytes.shape(),
            Self::Soft(floats) => floats.shape(),
        }
    }
}

/// Refuses values outside [0, 1], but not NaN. They are the batch's pixels from index `first` on.
#[inline(always)]
pub(super) fn check_range<T: Real>(values: &[T], first: usize, settings: &Settings<T>) -> Result<()> {
    let Some(at) = first_bad(values, |&value| (value < T::zero()) | (value > T::one()))? else { return Ok(()) };
    let (row, column) = ((first + at) / settings.width, (first + at) % settings.width);
    Err(Error::Value(format!(
        "target holds {:?} in item {}, row {}, column {column}; scale or clamp it to values from 0 to 1, or give a \
         boolean or uint8 mask",
        values[at],
        row / settings.height,
        row % settings.height
    )))
}
