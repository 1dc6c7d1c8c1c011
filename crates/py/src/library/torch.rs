//! PyTorch's tensors and memory. Each quick way in is looked up at run time, and has a public one behind it.

use polykern_gpu::Kind;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};

use super::dlpack::Exchange;
use super::{KINDS, Library, Memory, Scalar, helper, imported};

/// The parts of PyTorch that every call needs, looked up once.
pub struct Torch {
    tensor: Py<PyAny>,
    parameter: Py<PyAny>,
    is_neg: Py<PyAny>,
    data_ptr: Py<PyAny>,
    empty: Py<PyAny>,
    from_numpy: Py<PyAny>,
    get_num_threads: Py<PyAny>,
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
}

/// Makes PyTorch's thread count the default, if it has been imported. A `DataLoader` sets it to 1 in each worker.
pub fn follow_torch_threads(py: Python<'_>) -> PyResult<()> {
    if let Some(torch) = Torch::if_imported(py)? {
        polykern::cpu::suggest_threads(torch.get_num_threads.bind(py).call0()?.extract()?);
    }
    Ok(())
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
                get_num_threads: get("get_num_threads")?,
                shortcuts: py.import("polykern._torch_internals")?.getattr("SHORTCUTS")?.extract()?,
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
