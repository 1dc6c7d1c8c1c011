//! What differs between NumPy, PyTorch and CuPy: reading an array, making one, and the current stream.

mod dlpack;
mod stream;
mod torch;

use std::path::PathBuf;

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use polykern_gpu::Kind;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use smallvec::SmallVec;

pub use dlpack::is_writable;
pub use stream::{Owner, current_stream, hold_until_done};
pub use torch::{Torch, follow_torch_threads};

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
pub struct Memory {
    pub library: Library,
    /// The GPU's number, or none for the host.
    pub device: Option<usize>,
    pub scalar: Scalar,
    pub shape: SmallVec<[usize; 5]>,
    /// The first element, if the values lie there in C order and in this machine's byte order.
    pub address: Option<u64>,
}

/// Reads an array of one of the three libraries. Anything else gives none.
pub fn describe(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Option<Memory>> {
    let py = object.py();
    if let Some(torch) = Torch::if_imported(py)?
        && torch.is_tensor(object)?
    {
        return torch.describe(name, object).map(Some);
    }
    if let Ok(array) = object.cast::<PyUntypedArray>() {
        if !object.is_exact_instance_of::<PyUntypedArray>() {
            helper(py, "check_unmasked")?.call1((name, object))?;
        }
        let dtype = array.dtype();
        let plain = array.is_c_contiguous() && dtype.is_native_byteorder() != Some(false);
        // SAFETY: the object is a live NumPy array.
        let address =
            plain.then(|| unsafe { (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data } as u64);
        let (scalar, shape) = (numpy_scalar(&dtype), array.shape().into());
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
        shape: object.getattr(intern!(py, "shape"))?.extract::<Vec<_>>()?.into(),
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

/// Lets NVRTC be found in this interpreter's packages, and has errors reported that are still deferred at exit.
pub fn prepare_gpu_use(py: Python<'_>) -> PyResult<()> {
    static PREPARED: PyOnceLock<()> = PyOnceLock::new();
    let prepare = || {
        let entries: Vec<Bound<'_, PyAny>> = py.import("sys")?.getattr("path")?.extract()?;
        polykern_gpu::add_package_folders(entries.iter().filter_map(|entry| entry.extract::<PathBuf>().ok()));
        let report = wrap_pyfunction!(crate::error::report_deferred_errors, py)?;
        py.import("atexit")?.call_method1("register", (report,)).map(drop)
    };
    PREPARED.get_or_try_init(py, prepare).copied()
}
