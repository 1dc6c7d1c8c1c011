//! What differs between NumPy, PyTorch and CuPy: reading an array, making one, and the current stream.

use std::path::PathBuf;

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use polykern_gpu::{Allocation, Allocator, Device, Kind, Stream};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};

use crate::error::exception;
use crate::exchange::Exchange;

/// The libraries whose arrays are read directly. The later one of two answers for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Library {
    NumPy,
    CuPy,
    Torch,
}

/// A Python array's element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    /// One that operations can take as it is.
    Exact(Kind),
    /// int8, int16 or uint16.
    SmallInteger,
    Other,
}

const KINDS: [(Kind, &str); 10] = [
    (Kind::F32, "float32"),
    (Kind::I64, "int64"),
    (Kind::I32, "int32"),
    (Kind::F16, "float16"),
    (Kind::F64, "float64"),
    (Kind::Bf16, "bfloat16"),
    (Kind::U8, "uint8"),
    (Kind::Bool, "bool"),
    (Kind::U32, "uint32"),
    (Kind::U64, "uint64"),
];

/// The name that all three libraries use for a type.
pub fn type_name(kind: Kind) -> &'static str {
    KINDS.iter().find(|entry| entry.0 == kind).map_or("", |entry| entry.1)
}

/// Where an array's values are.
#[derive(Clone, Debug)]
pub struct Memory {
    pub library: Library,
    /// The GPU's number, or none for the host.
    pub device: Option<usize>,
    pub scalar: Scalar,
    pub shape: Vec<usize>,
    /// The first element, if the values lie there in C order and in this machine's byte order.
    pub address: Option<u64>,
}

/// Reads an array of one of the three libraries. Anything else gives none.
pub fn describe(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Option<Memory>> {
    let py = object.py();
    if let Some(torch) = Torch::if_imported(py)?
        && object.is_instance(torch.tensor.bind(py))?
    {
        return torch.describe(name, object).map(Some);
    }
    if let Ok(array) = object.cast::<PyUntypedArray>() {
        let dtype = array.dtype();
        let plain = array.is_c_contiguous() && dtype.is_native_byteorder() != Some(false);
        // SAFETY: the object is a live NumPy array.
        let address =
            plain.then(|| unsafe { (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data } as u64);
        let (scalar, shape) = (numpy_scalar(&dtype), array.shape().to_vec());
        return Ok(Some(Memory { library: Library::NumPy, device: None, scalar, shape, address }));
    }
    let Some(cupy) = imported(py, "cupy")? else { return Ok(None) };
    if !object.is_instance(&cupy.getattr(intern!(py, "ndarray"))?)? {
        return Ok(None);
    }
    let get = |outer, inner| object.getattr(outer)?.getattr(inner);
    let plain = get(intern!(py, "flags"), intern!(py, "c_contiguous"))?.is_truthy()?;
    Ok(Some(Memory {
        library: Library::CuPy,
        device: Some(get(intern!(py, "device"), intern!(py, "id"))?.extract()?),
        scalar: numpy_scalar(object.getattr(intern!(py, "dtype"))?.cast()?),
        shape: object.getattr(intern!(py, "shape"))?.extract()?,
        address: plain.then_some(get(intern!(py, "data"), intern!(py, "ptr"))?.extract()?),
    }))
}

fn numpy_scalar(dtype: &Bound<'_, numpy::PyArrayDescr>) -> Scalar {
    Scalar::Exact(match (dtype.kind(), dtype.itemsize()) {
        (b'b', 1) => Kind::Bool,
        (b'u', 1) => Kind::U8,
        (b'i', 1 | 2) | (b'u', 2) => return Scalar::SmallInteger,
        (b'i', 4) => Kind::I32,
        (b'u', 4) => Kind::U32,
        (b'i', 8) => Kind::I64,
        (b'u', 8) => Kind::U64,
        (b'f', 2) => Kind::F16,
        (b'f', 4) => Kind::F32,
        (b'f', 8) => Kind::F64,
        _ => return Scalar::Other,
    })
}

/// A module, if the program has imported it: polykern imports no library that the caller has not.
fn imported<'py>(py: Python<'py>, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    Ok(MODULES.import(py, "sys", "modules")?.get_item(name)?.filter(|module| !module.is_none()))
}

/// A function of `polykern._arrays`, which does the rare conversions.
pub fn helper<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("polykern._arrays")?.getattr(name)
}

/// Lets NVRTC be found in this interpreter's packages.
pub fn share_search_path(py: Python<'_>) -> PyResult<()> {
    static SHARED: PyOnceLock<()> = PyOnceLock::new();
    let share = || {
        let entries: Vec<Bound<'_, PyAny>> = py.import("sys")?.getattr("path")?.extract()?;
        polykern_gpu::add_package_folders(entries.iter().filter_map(|entry| entry.extract::<PathBuf>().ok()));
        Ok(())
    };
    SHARED.get_or_try_init(py, share).copied()
}

/// The parts of PyTorch that every call needs, looked up once.
pub struct Torch {
    tensor: Py<PyAny>,
    empty: Py<PyAny>,
    from_numpy: Py<PyAny>,
    shortcuts: Option<Shortcuts>,
    exchange: Option<Exchange>,
    types: Vec<(Scalar, Py<PyAny>)>,
}

/// Private functions that PyTorch's own compiled code calls. They halve a small call's host time; a
/// release or build without them gets the public ones.
struct Shortcuts {
    raw_stream: Py<PyAny>,
    current_device: Py<PyAny>,
    /// Allocates on the current device.
    empty_strided: Py<PyAny>,
}

impl Shortcuts {
    fn find(torch: &Bound<'_, PyModule>) -> PyResult<Self> {
        let native = torch.getattr("_C")?;
        Ok(Self {
            raw_stream: native.getattr("_cuda_getCurrentRawStream")?.unbind(),
            current_device: native.getattr("_cuda_getDevice")?.unbind(),
            empty_strided: native.getattr("_dynamo")?.getattr("guards")?.getattr("_empty_strided_cuda")?.unbind(),
        })
    }
}

impl Torch {
    fn if_imported(py: Python<'_>) -> PyResult<Option<&'static Self>> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        if let Some(torch) = TORCH.get(py) {
            return Ok(Some(torch));
        }
        if imported(py, "torch")?.is_none() {
            return Ok(None);
        }
        let load = || {
            // This waits for an import that another thread has only begun.
            let torch = py.import("torch")?;
            let get = |name| torch.getattr(name).map(Bound::unbind);
            let small = ["int8", "int16", "uint16"].map(|name| (Scalar::SmallInteger, name));
            let names = KINDS.iter().map(|&(kind, name)| (Scalar::Exact(kind), name)).chain(small);
            PyResult::Ok(Self {
                tensor: get("Tensor")?,
                empty: get("empty")?,
                from_numpy: get("from_numpy")?,
                shortcuts: Shortcuts::find(&torch).ok(),
                exchange: Exchange::find(&torch.getattr("Tensor")?),
                types: names.filter_map(|(scalar, name)| Some((scalar, get(name).ok()?))).collect(),
            })
        };
        TORCH.get_or_try_init(py, load).map(Some)
    }

    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        Self::if_imported(py)?.ok_or_else(|| PyValueError::new_err("this result needs PyTorch; pass torch tensors"))
    }

    fn dtype(&self, kind: Kind) -> Option<&Py<PyAny>> {
        self.types.iter().find(|entry| entry.0 == Scalar::Exact(kind)).map(|entry| &entry.1)
    }

    fn describe(&self, name: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Memory> {
        let py = tensor.py();
        let exchange = self.exchange.as_ref().filter(|_| tensor.get_type().is(&self.tensor));
        // SAFETY: the type has just been checked.
        if let Some(memory) = exchange.and_then(|exchange| unsafe { exchange.describe(tensor) }) {
            return Ok(memory);
        }
        let device = if tensor.getattr(intern!(py, "is_cuda"))?.is_truthy()? {
            Some(tensor.call_method0(intern!(py, "get_device"))?.extract()?)
        } else if tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            None
        } else {
            let device = tensor.getattr("device")?;
            return Err(PyValueError::new_err(format!("{name} is on {device}; move it to the CPU or a CUDA device")));
        };
        let dtype = tensor.getattr(intern!(py, "dtype"))?;
        let scalar = self.types.iter().find(|entry| entry.1.is(&dtype)).map_or(Scalar::Other, |entry| entry.0);
        let shape = tensor.getattr(intern!(py, "shape"))?;
        let shape = shape.cast::<PyTuple>()?.iter_borrowed().map(|axis| axis.extract()).collect::<PyResult<_>>()?;
        // Sparse tensors raise here, and get their message when they are converted.
        let plain = tensor.call_method0(intern!(py, "is_contiguous")).and_then(|plain| plain.is_truthy());
        let address = plain.unwrap_or(false).then(|| tensor.call_method0(intern!(py, "data_ptr"))?.extract());
        Ok(Memory { library: Library::Torch, device, scalar, shape, address: address.transpose()? })
    }

    fn empty<'py>(&self, py: Python<'py>, kind: Kind, shape: &[usize], ordinal: usize) -> PyResult<Bound<'py, PyAny>> {
        let axes = PyTuple::new(py, shape)?;
        if let Some(shortcuts) = &self.shortcuts
            && shortcuts.current_device.bind(py).call0()?.extract::<usize>()? == ordinal
        {
            let stride = |axis: usize| shape[axis + 1..].iter().map(|&length| length.max(1)).product::<usize>();
            let strides = PyTuple::new(py, (0..shape.len()).map(stride))?;
            return shortcuts.empty_strided.bind(py).call1((axes, strides, self.dtype(kind)));
        }
        let options = PyDict::new(py);
        options.set_item("dtype", self.dtype(kind))?;
        options.set_item("device", ordinal)?;
        self.empty.bind(py).call((axes,), Some(&options))
    }

    /// A tensor that shares a NumPy array's memory, which it reads as `kind`.
    pub fn adopt<'py>(&self, array: Bound<'py, PyAny>, kind: Kind) -> PyResult<Bound<'py, PyAny>> {
        let tensor = self.from_numpy.bind(array.py()).call1((&array,))?;
        // A dtype view is not tracked as a view by autograd, so the result may still be changed in place.
        if kind == Kind::Bf16 { tensor.call_method1("view", (self.dtype(kind),)) } else { Ok(tensor) }
    }
}

/// The library's current stream on a device, with its allocator.
pub fn current_stream(py: Python<'_>, library: Library, ordinal: usize) -> PyResult<Stream> {
    share_search_path(py)?;
    let device = Device::get(ordinal).map_err(exception)?;
    let raw = match library {
        Library::Torch => match &Torch::get(py)?.shortcuts {
            Some(shortcuts) => shortcuts.raw_stream.bind(py).call1((ordinal,))?,
            None => helper(py, "torch_stream")?.call1((ordinal,))?,
        },
        _ => helper(py, "cupy_stream")?.call1((ordinal,))?,
    };
    // SAFETY: both libraries work in the primary context, keep their current stream alive, and tie
    // the reuse of an allocation to the stream that was current when it was made.
    Ok(unsafe { Stream::borrowed(device, raw.extract()?, Box::new(LibraryAllocator { library, ordinal })) })
}

struct LibraryAllocator {
    library: Library,
    ordinal: usize,
}

impl LibraryAllocator {
    fn empty(&self, py: Python<'_>, kind: Kind, shape: &[usize]) -> PyResult<Allocation> {
        let (address, array);
        if self.library == Library::Torch {
            array = Torch::get(py)?.empty(py, kind, shape, self.ordinal)?;
            address = array.call_method0(intern!(py, "data_ptr"))?.extract()?;
        } else {
            array = helper(py, "cupy_empty")?.call1((PyTuple::new(py, shape)?, type_name(kind), self.ordinal))?;
            address = array.getattr(intern!(py, "data"))?.getattr(intern!(py, "ptr"))?.extract()?;
        }
        Ok(Allocation { address, owner: Box::new(Owner(Some(array.unbind()))) })
    }
}

impl Allocator for LibraryAllocator {
    fn allocate(&self, kind: Kind, shape: &[usize]) -> polykern_gpu::Result<Allocation> {
        Python::attach(|py| self.empty(py, kind, shape)).map_err(|error| polykern_gpu::Error::Allocator(error.into()))
    }
}

/// The Python array behind a device array.
pub struct Owner(pub Option<Py<PyAny>>);

impl Drop for Owner {
    /// Frees scratch at once. Without the interpreter, pyo3 would keep it until the call ends.
    fn drop(&mut self) {
        Python::attach(|_| self.0 = None);
    }
}
