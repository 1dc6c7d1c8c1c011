//! A Python array as an operation's input: as given, and then with the element type that it needs.

use std::marker::PhantomData;

use polykern::backend::Backend;
use polykern_gpu::{Element, Kind};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::library::{Library, Memory, Scalar, describe, helper, type_name};

pub type Object<'py> = Bound<'py, PyAny>;

/// An array of any type, layout and library.
pub struct Array<'py> {
    pub name: &'static str,
    pub object: Object<'py>,
    pub memory: Memory,
    /// The copy that has been made, if its type or layout needed one.
    copy: std::cell::OnceCell<Box<Self>>,
}

impl<'py> Array<'py> {
    /// Takes an array as it is. Lists and DLPack arrays become arrays of one of the known libraries.
    pub fn new(name: &'static str, object: &Object<'py>) -> PyResult<Self> {
        if let Some(memory) = describe(name, object)? {
            return Ok(Self { name, object: object.clone(), memory, copy: Default::default() });
        }
        let object = helper(object.py(), "adopt")?.call1((name, object))?;
        let memory = describe(name, &object)?.ok_or_else(|| PyTypeError::new_err(format!("{name} is not an array")))?;
        Ok(Self { name, object, memory, copy: Default::default() })
    }

    pub fn shape(&self) -> &[usize] {
        &self.memory.shape
    }

    pub fn wrong_type<T>(&self, wanted: &str) -> PyResult<T> {
        let dtype = self.object.getattr("dtype")?;
        Err(PyTypeError::new_err(format!("{} has type {dtype}; convert it to {wanted}", self.name)))
    }

    /// `F32` or `F64`, whichever holds coordinates of this type with no loss.
    pub fn real_kind(&self) -> PyResult<Kind> {
        match self.memory.scalar {
            Scalar::Exact(Kind::F16 | Kind::Bf16 | Kind::F32 | Kind::U8) | Scalar::SmallInteger => Ok(Kind::F32),
            Scalar::Exact(Kind::F64 | Kind::I32 | Kind::U32 | Kind::I64 | Kind::U64) => Ok(Kind::F64),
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

    /// The type of rows that are summed or reduced: that of features, `I32` or `I64`.
    pub fn value_kind(&self) -> PyResult<Kind> {
        match self.memory.scalar {
            Scalar::Exact(kind @ (Kind::I32 | Kind::I64)) => Ok(kind),
            _ => self.feature_kind().or_else(|_| self.wrong_type("a float type, int32 or int64")),
        }
    }

    /// The type of rows that are only copied: that of values, `U8` or `Bool`.
    pub fn element_kind(&self) -> PyResult<Kind> {
        match self.memory.scalar {
            Scalar::Exact(kind @ (Kind::U8 | Kind::Bool)) => Ok(kind),
            _ => self.value_kind(),
        }
    }

    /// `I32` or `I64`, whichever holds indices of this type.
    pub fn index_kind(&self) -> PyResult<Kind> {
        match self.memory.scalar {
            Scalar::Exact(Kind::I32 | Kind::U8) | Scalar::SmallInteger => Ok(Kind::I32),
            Scalar::Exact(Kind::I64 | Kind::U32 | Kind::U64) => Ok(Kind::I64),
            // An empty list is float64 to NumPy.
            _ if self.shape().contains(&0) => Ok(Kind::I64),
            _ => self.wrong_type("int32 or int64"),
        }
    }

    /// The array itself, if it holds `T` in C order.
    fn as_is<T: Element>(&self) -> Option<Typed<'_, T>> {
        let alignment = align_of::<T>() as u64;
        // An empty tensor's address is null, and its other axes may overflow. A Rust view may hold neither.
        let address = self.memory.address.filter(|address| address.is_multiple_of(alignment))?.max(alignment);
        self.shape().iter().try_fold(1_isize, |extent, &axis| extent.checked_mul(axis.max(1) as isize))?;
        let typed = Typed { address, shape: self.shape(), element: PhantomData };
        (self.memory.scalar == Scalar::Exact(T::KIND)).then_some(typed)
    }

    /// The array in C order with elements `T`, copied only if need be.
    pub fn typed<T: Element>(&self) -> PyResult<Typed<'_, T>> {
        if let Some(typed) = self.as_is() {
            return Ok(typed);
        }
        // The conversion must not turn fractions into indices, or complex numbers into coordinates.
        match T::KIND {
            Kind::Bool => {}
            Kind::I32 | Kind::I64 => _ = self.index_kind()?,
            _ => _ = self.real_kind()?,
        }
        let copy = helper(self.object.py(), "convert")?.call1((self.name, &self.object, type_name(T::KIND)))?;
        let copy = Box::new(Self::new(self.name, &copy)?);
        self.copy.get_or_init(|| copy).as_is().map_or_else(|| self.wrong_type(type_name(T::KIND)), Ok)
    }

    /// A boolean or integer array as bytes, of which any but 0 is true.
    pub fn mask(&self) -> PyResult<Typed<'_, u8>> {
        self.as_is().map_or_else(|| self.typed::<bool>().map(Typed::cast), Ok)
    }

    /// As `typed`, for an array that the operation writes. [`write_back`](Self::write_back) must follow.
    pub fn writable<T: Element>(&self) -> PyResult<Typed<'_, T>> {
        // Only NumPy has read-only arrays, and no two elements of a C-ordered one are in one place.
        if self.memory.library == Library::NumPy || self.memory.address.is_none() {
            helper(self.object.py(), "check_writable")?.call1((self.name, &self.object))?;
        }
        self.typed()
    }

    /// Assigns the copy to the array, if the operation has written to one.
    pub fn write_back(&self) -> PyResult<()> {
        self.copy.get().map_or(Ok(()), |copy| self.object.set_item(self.object.py().Ellipsis(), &copy.object))
    }
}

/// `F64` if any of these coordinates needs it, and else `F32`.
pub fn real_kind<'a, 'py: 'a>(arrays: impl IntoIterator<Item = &'a Array<'py>>) -> PyResult<Kind> {
    let wider = |kind, array: &Array| Ok(if array.real_kind()? == Kind::F64 { Kind::F64 } else { kind });
    arrays.into_iter().try_fold(Kind::F32, wider)
}

/// The one type of these features.
pub fn feature_kind<'a, 'py: 'a>(first: &Array, others: impl IntoIterator<Item = &'a Array<'py>>) -> PyResult<Kind> {
    let kind = first.feature_kind()?;
    for other in others {
        if other.feature_kind()? != kind {
            return other.wrong_type(&format!("{}, the type of {}", type_name(kind), first.name));
        }
    }
    Ok(kind)
}

/// An aligned, C-ordered array of `T` on the call's device.
#[derive(Clone, Copy)]
pub struct Typed<'a, T> {
    address: u64,
    shape: &'a [usize],
    element: PhantomData<T>,
}

impl<'a, T: Element> Typed<'a, T> {
    /// The array as an operation takes it.
    pub fn on<B: Backend>(self, backend: &'a B) -> B::View<'a, T> {
        // SAFETY: its `Array` keeps the memory alive, and the call has checked its device. A GPU's library frees
        // memory in the order of its current stream.
        unsafe { backend.view(self.address, self.shape) }
    }

    /// # Safety
    /// The array came from [`Array::writable`], and overlaps no other array of the call.
    pub unsafe fn writable_on<B: Backend>(self, backend: &'a B) -> B::ViewMut<'a, T> {
        // SAFETY: as for `on`, with the caller's promise.
        unsafe { backend.view_mut(self.address, self.shape) }
    }

    /// The same bits as integers of another type.
    pub fn cast<U: Element + Into<u64>>(self) -> Typed<'a, U> {
        const { assert!(size_of::<T>() == size_of::<U>()) };
        Typed { address: self.address, shape: self.shape, element: PhantomData }
    }

    /// Whether two arrays share a byte.
    pub fn overlaps<U: Element>(self, other: Typed<U>) -> bool {
        self.address.max(other.address) < self.end().min(other.end())
    }

    fn end(self) -> u64 {
        self.address + (self.shape.iter().product::<usize>() * size_of::<T>()) as u64
    }
}
