//! PyTorch's tensors and memory. Each quick way in is looked up at run time, and has a public one behind it.

use std::ffi::c_void;
use std::path::PathBuf;

use polykern_gpu::{Allocation, Kind};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};

use super::{KINDS, Library, Memory, Scalar, helper, imported};
use crate::exchange::Exchange;

/// The parts of PyTorch that every call needs, looked up once.
pub struct Torch {
    tensor: Py<PyAny>,
    parameter: Py<PyAny>,
    is_neg: Py<PyAny>,
    data_ptr: Py<PyAny>,
    empty: Py<PyAny>,
    from_numpy: Py<PyAny>,
    shortcuts: Option<Shortcuts>,
    pool: Option<Pool>,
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

/// The caching allocator through PyTorch's stable C interface: memory with no tensor, and no need of the GIL.
pub struct Pool {
    allocate: unsafe extern "C" fn(u64, *mut *mut c_void) -> i32,
    free: Free,
    _library: libloading::Library,
}

type Free = unsafe extern "C" fn(*mut c_void) -> i32;

impl Pool {
    fn find(torch: &Bound<'_, PyModule>) -> Option<Self> {
        let file: PathBuf = torch.getattr("_C").and_then(|native| native.getattr("__file__")?.extract()).ok()?;
        // SAFETY: the module is loaded already, and the signatures are those of aoti_torch/c/shim.h.
        unsafe {
            let library = libloading::Library::new(file).ok()?;
            let allocate = *library.get("aoti_torch_cuda_caching_allocator_raw_alloc").ok()?;
            let free = *library.get("aoti_torch_cuda_caching_allocator_raw_delete").ok()?;
            Some(Self { allocate, free, _library: library })
        }
    }

    /// Memory of the current device and stream, or none if there is no room.
    pub fn allocate(&'static self, bytes: usize) -> Option<Allocation> {
        let mut address = std::ptr::null_mut();
        // SAFETY: the function catches its exceptions and returns a status.
        let status = unsafe { (self.allocate)(bytes as u64, &mut address) };
        (status == 0).then(|| Allocation { address: address as u64, owner: Box::new(Block(address as u64, self.free)) })
    }
}

struct Block(u64, Free);

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the pool gave this address, and reuses it in the order of the stream that it was given on.
        unsafe { self.1(self.0 as *mut c_void) };
    }
}

impl Torch {
    pub(super) fn if_imported(py: Python<'_>) -> PyResult<Option<&'static Self>> {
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
            let tensor = torch.getattr("Tensor")?;
            let small = ["int8", "int16", "uint16"].map(|name| (Scalar::SmallInteger, name));
            let names = KINDS.iter().map(|&(kind, name)| (Scalar::Exact(kind), name)).chain(small);
            PyResult::Ok(Self {
                parameter: torch.getattr("nn")?.getattr("Parameter")?.unbind(),
                is_neg: tensor.getattr("is_neg")?.unbind(),
                data_ptr: tensor.getattr("data_ptr")?.unbind(),
                empty: get("empty")?,
                from_numpy: get("from_numpy")?,
                shortcuts: Shortcuts::find(&torch).ok(),
                pool: Pool::find(&torch),
                exchange: Exchange::find(&tensor),
                tensor: tensor.unbind(),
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

    pub(super) fn is_tensor(&self, object: &Bound<'_, PyAny>) -> PyResult<bool> {
        object.is_instance(self.tensor.bind(object.py()))
    }

    pub(super) fn describe(&self, name: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Memory> {
        let mut memory = self.describe_storage(name, tensor)?;
        // A lazily negated tensor stores the opposite values, and one known to be zero stores none.
        if (memory.address == Some(0) && !memory.shape.contains(&0))
            || self.is_neg.bind(tensor.py()).call1((tensor,))?.is_truthy()?
        {
            memory.address = None;
        }
        Ok(memory)
    }

    fn describe_storage(&self, name: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Memory> {
        let (py, class) = (tensor.py(), tensor.get_type());
        let exchange = self.exchange.as_ref().filter(|_| class.is(&self.tensor) || class.is(&self.parameter));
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
        // Tensors with no plain storage raise here, and get their message when they are converted.
        let plain = tensor.call_method0(intern!(py, "is_contiguous")).and_then(|plain| plain.is_truthy());
        let address = plain.unwrap_or(false).then(|| self.address(tensor).ok()).flatten();
        Ok(Memory { library: Library::Torch, device, scalar, shape, address })
    }

    pub(super) fn address(&self, tensor: &Bound<'_, PyAny>) -> PyResult<u64> {
        self.data_ptr.bind(tensor.py()).call1((tensor,))?.extract()
    }

    /// A device's current stream, and whether the device is known to be the current one.
    pub(super) fn stream(&self, py: Python<'_>, ordinal: usize) -> PyResult<(usize, bool)> {
        let Some(shortcuts) = &self.shortcuts else {
            return Ok((helper(py, "torch_stream")?.call1((ordinal,))?.extract()?, false));
        };
        let current: usize = shortcuts.current_device.bind(py).call0()?.extract()?;
        Ok((shortcuts.raw_stream.bind(py).call1((ordinal,))?.extract()?, current == ordinal))
    }

    pub(super) fn pool(&self) -> Option<&Pool> {
        self.pool.as_ref()
    }

    pub(super) fn empty<'py>(
        &self,
        py: Python<'py>,
        kind: Kind,
        shape: &[usize],
        ordinal: usize,
        is_current: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let axes = PyTuple::new(py, shape)?;
        if let (Some(shortcuts), true) = (&self.shortcuts, is_current) {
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
