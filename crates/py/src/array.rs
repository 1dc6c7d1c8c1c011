//! A Python array as an operation's input: as given, and then with the element type that it needs.

use std::marker::PhantomData;

use ndarray::{ArrayViewD, ArrayViewMutD};
use polykern::Ints;
use polykern_gpu::{Element, Kind, Stream, View, ViewMut};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::library::{Library, Memory, Scalar, describe, helper, type_name};

/// A Python integer as a size or a count.
pub fn count(name: &str, value: &Bound<'_, PyAny>) -> PyResult<usize> {
    match value.extract::<i64>().map(usize::try_from) {
        Ok(Ok(count)) => Ok(count),
        Err(error) if !error.is_instance_of::<PyOverflowError>(value.py()) => {
            Err(PyTypeError::new_err(format!("{name} is {value:?}; give an integer")))
        }
        _ => Err(PyValueError::new_err(format!("{name} is {value}; it must not be negative, and must be below 2^63"))),
    }
}

/// An array of any type, layout and library.
#[derive(Clone)]
pub struct Array<'py> {
    pub name: &'static str,
    pub object: Bound<'py, PyAny>,
    pub memory: Memory,
}

impl<'py> Array<'py> {
    /// Takes an array as it is. Lists and DLPack arrays become arrays of one of the known libraries.
    pub fn new(name: &'static str, object: &Bound<'py, PyAny>) -> PyResult<Self> {
        if let Some(memory) = describe(name, object)? {
            return Ok(Self { name, object: object.clone(), memory });
        }
        Self::known(name, helper(object.py(), "adopt")?.call1((name, object))?)
    }

    fn known(name: &'static str, object: Bound<'py, PyAny>) -> PyResult<Self> {
        let memory = describe(name, &object)?.ok_or_else(|| PyTypeError::new_err(format!("{name} is not an array")))?;
        Ok(Self { name, object, memory })
    }

    pub fn shape(&self) -> &[usize] {
        &self.memory.shape
    }

    fn wrong_type<T>(&self, wanted: &str) -> PyResult<T> {
        let dtype = self.object.getattr("dtype")?;
        Err(PyTypeError::new_err(format!("{} has type {dtype}; convert it to {wanted}", self.name)))
    }

    /// Whether coordinates of this type need float64 to lose nothing.
    pub fn needs_f64(&self) -> PyResult<bool> {
        match self.memory.scalar {
            Scalar::Exact(Kind::F16 | Kind::Bf16 | Kind::F32 | Kind::U8) | Scalar::SmallInteger => Ok(false),
            Scalar::Exact(Kind::F64 | Kind::I32 | Kind::U32 | Kind::I64 | Kind::U64) => Ok(true),
            _ => self.wrong_type("float32 or float64"),
        }
    }

    /// The type of features, which are never converted: `F16`, `Bf16`, `F32` or `F64`.
    pub fn feature_kind(&self) -> PyResult<Kind> {
        match self.memory.scalar {
            Scalar::Exact(kind @ (Kind::F16 | Kind::Bf16 | Kind::F32 | Kind::F64)) => Ok(kind),
            _ => self.wrong_type("float16, bfloat16, float32 or float64"),
        }
    }

    /// Whether indices of this type need 64 bits.
    pub fn needs_i64(&self) -> PyResult<bool> {
        match self.memory.scalar {
            Scalar::Exact(Kind::I32 | Kind::U8) | Scalar::SmallInteger => Ok(false),
            Scalar::Exact(Kind::I64 | Kind::U32 | Kind::U64) => Ok(true),
            // An empty list is float64 to NumPy.
            _ if self.shape().contains(&0) => Ok(true),
            _ => self.wrong_type("int32 or int64"),
        }
    }

    fn address_as<T: Element>(&self) -> Option<u64> {
        let aligned = self.memory.address.filter(|address| address.is_multiple_of(align_of::<T>() as u64));
        // An empty tensor's address is null, and its other axes may overflow. A Rust view may hold neither.
        let usable = aligned.map(|address| address.max(align_of::<T>() as u64));
        let extent = self.shape().iter().try_fold(1_isize, |extent, &axis| extent.checked_mul(axis.max(1) as isize));
        usable.filter(|_| self.memory.scalar == Scalar::Exact(T::KIND) && extent.is_some())
    }

    /// The array in C order with elements `T`, copied only if need be.
    pub fn typed<T: Element>(&self) -> PyResult<Typed<T>> {
        if let Some(address) = self.address_as::<T>() {
            let typed = Typed::new(self, address);
            if T::KIND != Kind::Bool || typed.holds_only_bits() {
                return Ok(typed);
            }
        }
        let converted = helper(self.object.py(), "convert")?.call1((self.name, &self.object, type_name(T::KIND)))?;
        let converted = Self::known(self.name, converted)?;
        match converted.address_as::<T>() {
            Some(address) => Ok(Typed::new(&converted, address)),
            None => self.wrong_type(type_name(T::KIND)),
        }
    }

    /// The array itself, to be written in place; none if its type or layout needs a copy.
    pub fn in_place<T: Element>(&self) -> PyResult<Option<Typed<T>>> {
        // Only NumPy has read-only arrays, and no two elements of a C-ordered one are in one place.
        if self.memory.library == Library::NumPy || self.memory.address.is_none() {
            helper(self.object.py(), "check_writable")?.call1((self.name, &self.object))?;
        }
        Ok(self.address_as::<T>().map(|address| Typed::new(self, address)))
    }

    /// A number or a list of them, such as `lengths`, which may stay on the host in a GPU call.
    pub fn counts(&self) -> PyResult<Counts> {
        if self.shape().len() > 1 {
            return Err(PyValueError::new_err(format!("{} has shape {:?}; give a flat list", self.name, self.shape())));
        }
        let wide = self.needs_i64()? || self.memory.device.is_none();
        Ok(if wide { Counts::Wide(self.typed()?) } else { Counts::Narrow(self.typed()?) })
    }
}

/// An aligned, C-ordered array of `T`, kept alive by its Python object.
pub struct Typed<T> {
    object: Py<PyAny>,
    address: u64,
    shape: Vec<usize>,
    device: Option<usize>,
    element: PhantomData<T>,
}

impl<T: Element> Typed<T> {
    fn new(array: &Array<'_>, address: u64) -> Self {
        let (shape, device) = (array.memory.shape.clone(), array.memory.device);
        Self { object: array.object.clone().unbind(), address, shape, device, element: PhantomData }
    }

    pub fn object(&self) -> &Py<PyAny> {
        &self.object
    }

    /// Whether two arrays share a byte.
    pub fn overlaps<U: Element>(&self, other: &Typed<U>) -> bool {
        self.address.max(other.address) < self.end().min(other.end())
    }

    /// Whether every byte on the host is 0 or 1, as Rust's `bool` must be. A mask from Pillow holds 255 for true.
    fn holds_only_bits(&self) -> bool {
        let length = if self.device.is_none() { (self.end() - self.address) as usize } else { 0 };
        // SAFETY: as for `host`.
        let bytes = unsafe { std::slice::from_raw_parts(self.address as *const u8, length) };
        bytes.iter().fold(0, |all, byte| all | byte) <= 1
    }

    fn end(&self) -> u64 {
        self.address + (self.shape.iter().product::<usize>() * size_of::<T>()) as u64
    }

    /// The array of a CPU call.
    pub fn host(&self) -> ArrayViewD<'_, T> {
        assert!(self.device.is_none(), "a call's arrays are on one device");
        // SAFETY: the object keeps the memory alive, and `typed` checked its type and layout.
        unsafe { ArrayViewD::from_shape_ptr(&self.shape[..], self.address as *const T) }
    }

    /// The array of a GPU call.
    pub fn device<'a>(&'a self, stream: &'a Stream) -> View<'a, T> {
        assert_eq!(self.device, Some(stream.device().ordinal()), "a call's arrays are on one device");
        // SAFETY: as for `host`. The library frees the memory in the order of its current stream.
        unsafe { View::from_raw(stream, self.address, &self.shape) }
    }

    /// # Safety
    /// The array came from `in_place` or is a fresh copy, and overlaps no other array of the call.
    pub unsafe fn host_mut(&mut self) -> ArrayViewMutD<'_, T> {
        assert!(self.device.is_none(), "a call's arrays are on one device");
        // SAFETY: as for `host`, with the caller's promise.
        unsafe { ArrayViewMutD::from_shape_ptr(&self.shape[..], self.address as *mut T) }
    }

    /// # Safety
    /// As for `host_mut`.
    pub unsafe fn device_mut<'a>(&'a mut self, stream: &'a Stream) -> ViewMut<'a, T> {
        assert_eq!(self.device, Some(stream.device().ordinal()), "a call's arrays are on one device");
        // SAFETY: as for `device`, with the caller's promise.
        unsafe { ViewMut::from_raw(stream, self.address, &self.shape) }
    }
}

/// Integers on the host or on the call's device.
pub enum Counts {
    Narrow(Typed<i32>),
    Wide(Typed<i64>),
}

impl Counts {
    pub fn ints<'a>(&'a self, stream: Option<&'a Stream>) -> Ints<'a> {
        match (self, stream) {
            (Self::Narrow(values), Some(stream)) => values.device(stream).into(),
            (Self::Wide(values), Some(stream)) if values.device.is_some() => values.device(stream).into(),
            (Self::Wide(values), _) => Ints::Host(values.host().to_slice().unwrap_or_default()),
            (Self::Narrow(_), None) => unreachable!("host counts are wide"),
        }
    }
}
