//! One call from Python: its arguments by name, its device, and the library in which it answers.

use std::cell::{Cell, OnceCell};
use std::ptr::null_mut;

use elsa::FrozenVec;
use polykern::backend::Cpu;
use polykern::boxes::Format;
use polykern::{Device, Ints, Sizes};
use polykern_gpu::{Element, Kind, Stream};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyTuple};

use crate::array::{Array, Object, Typed};
use crate::error::exception;
use crate::library::{Library, current_stream, follow_torch_threads};
use crate::results::{Outputs, Results};
use crate::signals::interruptibly;

/// An operation's results, in the order of its Python declaration.
pub type Answer<'py> = PyResult<Bound<'py, PyTuple>>;

/// A Python integer as a size or a count.
pub fn count(name: &str, value: &Object) -> PyResult<usize> {
    match value.extract::<i64>().map(usize::try_from) {
        Ok(Ok(count)) => Ok(count),
        Err(error) if !error.is_instance_of::<PyOverflowError>(value.py()) => {
            Err(PyTypeError::new_err(format!("{name} is {value:?}; give an integer")))
        }
        _ => Err(PyValueError::new_err(format!("{name} is {value}; it must not be negative, and must be below 2^63"))),
    }
}

/// The arguments that are not `None`, with their names. Most are, and pyo3's iterator would count a reference to each.
pub fn entries<'a, 'py>(
    arguments: &'a Bound<'py, PyDict>,
) -> impl Iterator<Item = (Borrowed<'a, 'py, PyAny>, Object<'py>)> {
    let (py, none, mut position) = (arguments.py(), arguments.py().None(), 0);
    let (mut name, mut value) = (null_mut(), null_mut());
    // SAFETY: the dictionary belongs to one call, and keeps its entries while that reads them.
    std::iter::from_fn(move || unsafe {
        while ffi::PyDict_Next(arguments.as_ptr(), &mut position, &mut name, &mut value) != 0 {
            if value != none.as_ptr() {
                return Some((Borrowed::from_ptr(py, name), Bound::from_borrowed_ptr(py, value)));
            }
        }
        None
    })
}

/// Where a call runs, which its first array decides.
struct Place {
    device: Device,
    library: Library,
    first: &'static str,
}

pub struct Call<'py> {
    py: Python<'py>,
    /// The arguments that are not `None`.
    arguments: Vec<(PyBackedStr, Object<'py>)>,
    arrays: FrozenVec<Box<Array<'py>>>,
    place: OnceCell<Place>,
    /// The other library, if PyTorch and CuPy arrays meet on a GPU.
    guest: Cell<Option<Library>>,
}

impl<'py> Call<'py> {
    pub fn new(given: &Bound<'py, PyDict>) -> PyResult<Self> {
        let mut arguments = Vec::with_capacity(given.len());
        for (name, value) in entries(given) {
            arguments.push((name.extract()?, value));
        }
        Ok(Self { py: given.py(), arguments, arrays: FrozenVec::new(), place: OnceCell::new(), guest: Cell::new(None) })
    }

    /// An argument, unless it is `None`.
    pub fn given(&self, name: &str) -> Option<&Object<'py>> {
        self.arguments.iter().find(|argument| argument.0 == name).map(|argument| &argument.1)
    }

    pub fn required(&self, name: &str) -> PyResult<&Object<'py>> {
        self.given(name).ok_or_else(|| PyTypeError::new_err(format!("{name} is None; give it a value")))
    }

    /// A number, a string or a list of them.
    pub fn get<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<T> {
        let value = self.required(name)?;
        value.extract().map_err(|error: T::Error| {
            let error: PyErr = error.into();
            let message = format!("{name} is {value:?}; {}", error.value(self.py));
            match error.is_instance_of::<PyOverflowError>(self.py) {
                true => PyValueError::new_err(message),
                false => PyTypeError::new_err(message),
            }
        })
    }

    pub fn optional<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Option<T>> {
        self.given(name).map(|_| self.get(name)).transpose()
    }

    pub fn flag(&self, name: &str) -> PyResult<bool> {
        self.given(name).map_or(Ok(false), |value| value.is_truthy())
    }

    /// The value that a string stands for.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> PyResult<T> {
        let given: PyBackedStr = self.get(name)?;
        choices.iter().find(|choice| given == choice.0).map(|choice| choice.1).ok_or_else(|| {
            let known = Vec::from_iter(choices.iter().map(|choice| format!("'{}'", choice.0)));
            let (last, others) = known.split_last().expect("there are choices");
            PyValueError::new_err(format!("{name} is '{given}'; use {} or {last}", others.join(", ")))
        })
    }

    pub fn box_format(&self) -> PyResult<Format> {
        let formats =
            [("xyxy", Format::Xyxy), ("rotated", Format::Rotated), ("3d", Format::Cuboid), ("bev", Format::Bev)];
        self.choice("format", &formats)
    }

    pub fn count(&self, name: &str) -> PyResult<usize> {
        count(name, self.required(name)?)
    }

    /// One count, or several.
    pub fn counts(&self, name: &str) -> PyResult<Vec<usize>> {
        let value = self.required(name)?;
        let Ok(each) = value.try_iter() else { return Ok(vec![count(name, value)?]) };
        // The name is only formatted for an error.
        let one = |value: Object| count("", &value).or_else(|_| count(&format!("one of {name}"), &value));
        each.map(|value| one(value?)).collect()
    }

    /// Takes an array, on any device, for as long as the call lasts.
    pub fn adopt(&self, name: &'static str, object: &Object<'py>) -> PyResult<&Array<'py>> {
        Ok(self.arrays.push_get(Box::new(Array::new(name, object)?)))
    }

    /// The arrays that decide the call's device and library. An operation asks for them first.
    pub fn start<const N: usize>(&self, names: [&'static str; N]) -> PyResult<[&Array<'py>; N]> {
        for name in names {
            self.adopt(name, self.required(name)?)?;
        }
        self.start_on_adopted()?;
        Ok(std::array::from_fn(|at| &self.arrays[at]))
    }

    /// As `start`, for all arrays that have been adopted so far.
    pub fn start_on_adopted(&self) -> PyResult<()> {
        let first = &self.arrays[0];
        let library = self.arrays.iter().map(|array| array.memory.library).fold(Library::NumPy, Library::max);
        let device = match first.memory.device {
            Some(ordinal) => Device::Cuda(current_stream(self.py, library, ordinal)?),
            None => follow_torch_threads(self.py).map(|()| Device::Cpu)?,
        };
        self.place.get_or_init(|| Place { device, library, first: first.name });
        self.arrays.iter().try_for_each(|array| self.check_device(array))
    }

    fn place(&self) -> &Place {
        self.place.get().expect("an operation starts with its arrays")
    }

    fn stream(&self) -> Option<&Stream> {
        if let Device::Cuda(stream) = &self.place().device { Some(stream) } else { None }
    }

    fn check_device(&self, array: &Array<'py>) -> PyResult<()> {
        let (device, Place { library, first, .. }) = (self.stream().map(|on| on.device().ordinal()), self.place());
        if array.memory.device == device {
            if device.is_some() && array.memory.library != *library {
                self.guest.set(Some(array.memory.library));
            }
            return Ok(());
        }
        let place = |device: Option<usize>| device.map_or("the CPU".into(), |ordinal| format!("cuda:{ordinal}"));
        let (name, there, here) = (array.name, place(array.memory.device), place(device));
        Err(PyValueError::new_err(format!("{name} is on {there}, but {first} is on {here}; move them to one device")))
    }

    /// A further array, which must be on the call's device.
    pub fn array(&self, name: &'static str) -> PyResult<&Array<'py>> {
        let array = self.adopt(name, self.required(name)?)?;
        self.check_device(array).map(|()| array)
    }

    pub fn typed<T: Element>(&self, name: &'static str) -> PyResult<Typed<'_, T>> {
        self.array(name)?.typed()
    }

    /// An array that Python has taken out of the argument `whole`, which is the name that an error then gives.
    pub fn typed_part<T: Element>(&self, whole: &'static str, name: &str) -> PyResult<Typed<'_, T>> {
        let array = self.adopt(whole, self.required(name)?)?;
        self.check_device(array)?;
        array.typed()
    }

    pub fn optional_typed<T: Element>(&self, name: &'static str) -> PyResult<Option<Typed<'_, T>>> {
        self.given(name).map(|_| self.typed(name)).transpose()
    }

    /// An optional list of integers, such as `lengths`, which may stay on the host in a GPU call.
    pub fn ints(&self, name: &'static str) -> PyResult<Option<Ints<'_>>> {
        let Some(array) = self.given(name).map(|object| self.adopt(name, object)).transpose()? else { return Ok(None) };
        if array.shape().len() > 1 {
            return Err(PyValueError::new_err(format!("{name} has shape {:?}; give a flat list", array.shape())));
        }
        if array.memory.device.is_some() {
            self.check_device(array)?;
        }
        Ok(Some(match (self.stream().filter(|_| array.memory.device.is_some()), array.index_kind()?) {
            (None, _) => Ints::Host(array.typed()?.on(&Cpu).to_slice().unwrap_or_default()),
            (Some(stream), Kind::I32) => Ints::Device32(array.typed()?.on(stream)),
            (Some(stream), _) => Ints::Device64(array.typed()?.on(stream)),
        }))
    }

    /// A batch's lengths or offsets.
    pub fn sizes(&self, lengths: &'static str, offsets: &'static str) -> PyResult<Sizes<'_>> {
        match (self.ints(lengths)?, self.ints(offsets)?) {
            (None, None) => Ok(Sizes::Full),
            (Some(lengths), None) => Ok(Sizes::Lengths(lengths)),
            (None, Some(offsets)) => Ok(Sizes::Offsets(offsets)),
            _ => Err(PyValueError::new_err(format!(
                "both {lengths} and {offsets} are given; use the first for a padded batch or the second for a packed one"
            ))),
        }
    }

    /// Runs an operation with the GIL released, and hands its results to Python.
    pub fn run<R: Results + Send>(&self, work: impl FnOnce(&Device) -> polykern::Result<R> + Send) -> Answer<'py> {
        let (mut work, mut result) = (Some(work), None);
        self.detached(&mut |device| {
            result = work.take().map(|work| work(device)).transpose()?;
            Ok(())
        })?;
        let mut outputs = Outputs::new(self.py, self.place().library);
        result.add_to(&mut outputs)?;
        outputs.into_tuple()
    }

    /// Not generic, so that it is compiled once for all operations.
    fn detached(&self, work: &mut (dyn FnMut(&Device) -> polykern::Result<()> + Send)) -> PyResult<()> {
        let device = &self.place().device;
        let Some(own) = self.stream() else { return self.py.detach(|| interruptibly(|| work(device))) };
        // Each library has a current stream of its own, on which its arrays are written and converted.
        let guest = self.guest.get().map(|guest| current_stream(self.py, guest, own.device().ordinal())).transpose()?;
        guest.as_ref().map_or(Ok(()), |guest| own.wait_for(guest)).map_err(exception)?;
        let result = self.py.detach(|| work(device)).map_err(exception);
        // The guest may free or overwrite its arrays as soon as the call returns.
        guest.map_or(Ok(()), |guest| guest.wait_for(own)).map_err(exception).and(result)
    }
}
