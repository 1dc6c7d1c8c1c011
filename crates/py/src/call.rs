//! One call from Python: its device, its stream, and the library in which it answers.

use std::cell::Cell;

use ndarray::ArrayD;
use numpy::{PyArray1, PyArrayMethods};
use polykern::Sizes;
use polykern_gpu::{DeviceArray, Element, Kind, Stream};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::array::{Array, Counts};
use crate::error::exception;
use crate::library::{Library, Owner, Torch, current_stream};

pub type Object<'py> = Bound<'py, PyAny>;

pub struct Call<'py> {
    pub py: Python<'py>,
    /// Set if the arrays are on a GPU.
    pub stream: Option<Stream>,
    library: Library,
    /// The other library, if PyTorch and CuPy arrays meet on a GPU.
    guest: Cell<Option<Library>>,
    first: &'static str,
}

impl<'py> Call<'py> {
    /// Starts a call on these arrays, which must be on one device.
    pub fn new(first: &Array<'py>, others: &[&Array<'py>]) -> PyResult<Self> {
        let py = first.object.py();
        let library = others.iter().map(|array| array.memory.library).fold(first.memory.library, Library::max);
        let stream = first.memory.device.map(|ordinal| current_stream(py, library, ordinal)).transpose()?;
        let call = Self { py, stream, library, guest: Cell::new(None), first: first.name };
        [first].iter().chain(others).try_for_each(|array| call.check_device(array))?;
        Ok(call)
    }

    /// Checks a further array, such as an optional one.
    pub fn check_device(&self, array: &Array<'py>) -> PyResult<()> {
        let device = self.stream.as_ref().map(|stream| stream.device().ordinal());
        if array.memory.device == device {
            if device.is_some() && array.memory.library != self.library {
                self.guest.set(Some(array.memory.library));
            }
            return Ok(());
        }
        let place = |device: Option<usize>| device.map_or("the CPU".into(), |ordinal| format!("cuda:{ordinal}"));
        let (name, first, there, here) = (array.name, self.first, place(array.memory.device), place(device));
        Err(PyValueError::new_err(format!("{name} is on {there}, but {first} is on {here}; move them to one device")))
    }

    /// An optional list of integers, on the host or on the call's device.
    pub fn counts(&self, name: &'static str, object: Option<&Object<'py>>) -> PyResult<Option<Counts>> {
        let Some(array) = object.map(|object| Array::new(name, object)).transpose()? else { return Ok(None) };
        if array.memory.device.is_some() {
            self.check_device(&array)?;
        }
        array.counts().map(Some)
    }

    /// A batch's `lengths` or `offsets`, under their names.
    pub fn sizes(&self, names: [&'static str; 2], objects: [Option<&Object<'py>>; 2]) -> PyResult<GivenSizes> {
        let (lengths, offsets) = (self.counts(names[0], objects[0])?, self.counts(names[1], objects[1])?);
        if lengths.is_some() && offsets.is_some() {
            return Err(PyValueError::new_err(format!(
                "both {} and {} are given; use the first for a padded batch or the second for a packed one",
                names[0], names[1]
            )));
        }
        Ok(GivenSizes { lengths, offsets, stream: self.stream.clone() })
    }

    /// Runs an operation with the GIL released.
    pub fn run<R: Send>(&self, work: impl FnOnce() -> polykern::Result<R> + Send) -> PyResult<R> {
        let guest = self.wait_for_guest()?;
        let result = self.py.detach(work).map_err(exception);
        // The guest may free or overwrite its arrays as soon as the call returns.
        guest.zip(self.stream.as_ref()).map_or(Ok(()), |(guest, own)| guest.wait_for(own)).map_err(exception)?;
        result
    }

    /// Each library has a current stream of its own, on which its arrays are written and converted.
    fn wait_for_guest(&self) -> PyResult<Option<Stream>> {
        let (Some(library), Some(own)) = (self.guest.get(), &self.stream) else { return Ok(None) };
        let guest = current_stream(self.py, library, own.device().ordinal())?;
        own.wait_for(&guest).map_err(exception)?;
        Ok(Some(guest))
    }

    /// A CPU result, with no copy.
    pub fn host_result<T: Element>(&self, array: ArrayD<T>) -> PyResult<Object<'py>> {
        fn to_numpy<'py, T: 'static, U: numpy::Element + 'static>(
            py: Python<'py>,
            array: ArrayD<T>,
        ) -> PyResult<Object<'py>> {
            assert!(array.is_standard_layout() && std::alloc::Layout::new::<T>() == std::alloc::Layout::new::<U>());
            let shape = array.shape().to_vec();
            let mut values = std::mem::ManuallyDrop::new(array.into_raw_vec_and_offset().0);
            // SAFETY: `U` is `T` under NumPy's trait, or its bits.
            let values =
                unsafe { Vec::from_raw_parts(values.as_mut_ptr().cast::<U>(), values.len(), values.capacity()) };
            Ok(PyArray1::from_vec(py, values).reshape(shape)?.into_any())
        }
        let convert = match T::KIND {
            Kind::Bool => to_numpy::<T, bool>,
            Kind::U8 => to_numpy::<T, u8>,
            Kind::I32 => to_numpy::<T, i32>,
            Kind::U32 => to_numpy::<T, u32>,
            Kind::I64 => to_numpy::<T, i64>,
            Kind::U64 => to_numpy::<T, u64>,
            Kind::F16 => to_numpy::<T, half::f16>,
            Kind::Bf16 => to_numpy::<T, i16>,
            Kind::F32 => to_numpy::<T, f32>,
            Kind::F64 => to_numpy::<T, f64>,
        };
        let array = convert(self.py, array)?;
        if self.library == Library::Torch { Torch::get(self.py)?.adopt(array, T::KIND) } else { Ok(array) }
    }

    /// A GPU result: the array that the library allocated for it.
    pub fn device_result<T: Element>(&self, array: DeviceArray<T>) -> PyResult<Object<'py>> {
        match array.owner().and_then(|owner| owner.downcast_ref()) {
            Some(Owner(Some(object))) => Ok(object.bind(self.py).clone()),
            _ => Err(PyRuntimeError::new_err("a result was not allocated by its library")),
        }
    }
}

/// What [`Call::sizes`] has read.
pub struct GivenSizes {
    lengths: Option<Counts>,
    offsets: Option<Counts>,
    stream: Option<Stream>,
}

impl GivenSizes {
    pub fn get(&self) -> Sizes<'_> {
        match (&self.lengths, &self.offsets) {
            (Some(lengths), _) => Sizes::Lengths(lengths.ints(self.stream.as_ref())),
            (_, Some(offsets)) => Sizes::Offsets(offsets.ints(self.stream.as_ref())),
            _ => Sizes::Full,
        }
    }
}
