//! PyTorch's tensors and memory. Each quick way in is looked up at run time, and has a public one behind it.

use polykern_gpu::Kind;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyFloat, PyInt, PyTuple};

use super::dlpack::Exchange;
use super::{KINDS, Library, Memory, Scalar, helper, imported};
use crate::route::Route;

/// The parts of PyTorch that every call needs, looked up once.
pub struct Torch {
    tensor: Py<PyAny>,
    parameter: Py<PyAny>,
    is_neg: Py<PyAny>,
    data_ptr: Py<PyAny>,
    empty: Py<PyAny>,
    from_numpy: Py<PyAny>,
    get_num_threads: Py<PyAny>,
    is_rocm: bool,
    probes: Option<Probes>,
    shortcuts: Option<Shortcuts>,
    exchange: Option<Exchange>,
    types: Vec<(Scalar, Py<PyAny>)>,
}

/// Private functions that PyTorch's own compiled code calls, which halve a small call's host time. See
/// `polykern._torch_internals`.
#[derive(FromPyObject)]
struct Shortcuts {
    raw_stream: Py<PyAny>,
    current_device: Py<PyAny>,
    /// Allocates on the current device.
    empty_strided: Py<PyAny>,
    /// The same with no tensor, for scratch.
    allocate: Py<PyAny>,
    free: Py<PyAny>,
}

/// What tells whether PyTorch has to see a call. Without them it sees every call.
#[derive(FromPyObject)]
struct Probes {
    observers: Vec<Py<PyAny>>,
    forward_ad: Py<PyAny>,
    wrappers: Vec<Py<PyAny>>,
}

/// Memory from PyTorch's allocator, which reuses it in the order of the stream that it was taken on.
pub(super) struct Block {
    pub address: u64,
    free: &'static Py<PyAny>,
}

impl Drop for Block {
    fn drop(&mut self) {
        Python::try_attach(|py| drop(self.free.bind(py).call1((self.address,))));
    }
}

fn unsupported(name: &str, device: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(format!(
        "{name} is on {device}, and polykern runs only on CPUs and NVIDIA GPUs; move it to the CPU with .cpu()"
    ))
}

/// Makes PyTorch's thread count the default, if it has been imported. A `DataLoader` sets it to 1 in each worker.
pub fn follow_torch_threads(py: Python<'_>) -> PyResult<()> {
    if let Some(torch) = Torch::if_imported(py)? {
        polykern::cpu::suggest_threads(torch.get_num_threads.bind(py).call0()?.extract()?);
    }
    Ok(())
}

impl Torch {
    pub fn if_imported(py: Python<'_>) -> PyResult<Option<&'static Self>> {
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
            let internals = py.import("polykern._torch_internals")?;
            let small = ["int8", "int16", "uint16"].map(|name| (Scalar::SmallInteger, name));
            let names = KINDS.iter().map(|&(kind, name)| (Scalar::Exact(kind), name)).chain(small);
            PyResult::Ok(Self {
                parameter: torch.getattr("nn")?.getattr("Parameter")?.unbind(),
                is_neg: tensor.getattr("is_neg")?.unbind(),
                data_ptr: tensor.getattr("data_ptr")?.unbind(),
                empty: get("empty")?,
                from_numpy: get("from_numpy")?,
                get_num_threads: get("get_num_threads")?,
                is_rocm: !get("version")?.getattr(py, "hip")?.is_none(py),
                probes: internals.getattr("PROBES")?.extract()?,
                shortcuts: internals.getattr("SHORTCUTS")?.extract()?,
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

    /// Whether a mode, a transform or a tracer needs to see the operators that are called.
    pub fn is_observed(&self, py: Python<'_>) -> PyResult<bool> {
        let Some(Probes { observers, forward_ad, .. }) = &self.probes else { return Ok(true) };
        for observer in observers {
            if observer.bind(py).call0()?.is_truthy()? {
                return Ok(true);
            }
        }
        Ok(forward_ad.bind(py).getattr(intern!(py, "_current_level"))?.extract::<i64>()? >= 0)
    }

    /// The shortest way that is right for one argument.
    pub fn route_of(&self, value: &Bound<'_, PyAny>) -> PyResult<Route> {
        let (py, class) = (value.py(), value.get_type());
        if !(class.is(&self.tensor) || class.is(&self.parameter)) {
            let is_number = value.is_instance_of::<PyInt>() || value.is_exact_instance_of::<PyFloat>();
            return Ok(if !is_number && class.is_subclass(self.tensor.bind(py))? {
                Route::Dispatched
            } else {
                Route::NoTensors
            });
        }
        let Some(probes) = &self.probes else { return Ok(Route::Dispatched) };
        // SAFETY: the type has just been checked.
        let has_memory = self.exchange.as_ref().is_some_and(|exchange| unsafe { exchange.describe(value) }.is_some());
        for is_wrapper in if has_memory { &[][..] } else { &probes.wrappers } {
            if is_wrapper.bind(py).call1((value,))?.is_truthy()? {
                return Ok(Route::Dispatched);
            }
        }
        Ok(if value.getattr(intern!(py, "requires_grad"))?.is_truthy()? { Route::Recorded } else { Route::Plain })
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
            // A ROCm build of PyTorch calls AMD's GPUs "cuda" too.
            if self.is_rocm {
                return Err(unsupported(name, "an AMD GPU (ROCm)"));
            }
            Some(tensor.call_method0(intern!(py, "get_device"))?.extract()?)
        } else if tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            None
        } else {
            return Err(unsupported(name, tensor.getattr("device")?));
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

    /// Memory of the current device for a stream, if there is a quick way to it.
    pub(super) fn block(&'static self, py: Python<'_>, bytes: usize, stream: usize) -> PyResult<Option<Block>> {
        let Some(Shortcuts { allocate, free, .. }) = &self.shortcuts else { return Ok(None) };
        Ok(Some(Block { address: allocate.bind(py).call1((bytes, stream))?.extract()?, free }))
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
