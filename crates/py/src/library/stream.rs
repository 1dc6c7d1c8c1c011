//! A library's current stream, with its allocator.

use polykern_gpu::{Allocation, Allocator, Device, Kind, Stream};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::{Library, Torch, helper, prepare_gpu_use, type_name};
use crate::error::exception;

/// The stream of one call, on the caller's thread.
pub fn current_stream(py: Python<'_>, library: Library, ordinal: usize) -> PyResult<Stream> {
    prepare_gpu_use(py)?;
    let device = Device::get(ordinal).map_err(exception)?;
    let (raw, allocator): (_, Box<dyn Allocator>) = if library == Library::Torch {
        let torch = Torch::get(py)?;
        let (raw, is_current) = torch.stream(py, ordinal)?;
        (raw, Box::new(TorchAllocator { torch, ordinal, stream: raw, is_current }))
    } else {
        (helper(py, "cupy_stream")?.call1((ordinal,))?.extract()?, Box::new(CupyAllocator { ordinal }))
    };
    // SAFETY: both libraries work in the primary context, keep their current stream alive, and tie
    // the reuse of an allocation to the stream that was current when it was made.
    unsafe { Stream::borrowed(device, raw, allocator) }.map_err(exception)
}

/// Keeps `owner` alive until a GPU's stream has done the work queued so far.
#[pyfunction]
pub fn hold_until_done(owner: Py<PyAny>, ordinal: usize, stream: usize) -> PyResult<()> {
    let device = Device::get(ordinal).map_err(exception)?;
    // SAFETY: `owner` keeps the stream alive too, and nothing is allocated on it.
    let stream = unsafe { Stream::borrowed(device, stream, Box::new(CupyAllocator { ordinal })) };
    stream.and_then(|stream| stream.hold_until_done(Box::new(Owner(Some(owner))))).map_err(exception)
}

/// The only unsigned results are the tables of an inverted index, which Python holds as int32.
fn signed(kind: Kind) -> Kind {
    if kind == Kind::U32 { Kind::I32 } else { kind }
}

struct TorchAllocator {
    torch: &'static Torch,
    ordinal: usize,
    stream: usize,
    is_current: bool,
}

impl Allocator for TorchAllocator {
    fn allocate(&self, kind: Kind, shape: &[usize]) -> polykern_gpu::Result<Allocation> {
        in_python(|py| {
            let tensor = self.torch.empty(py, signed(kind), shape, self.ordinal, self.is_current)?;
            Ok((self.torch.address(&tensor)?, tensor.unbind()))
        })
    }

    fn allocate_scratch(&self, bytes: usize) -> polykern_gpu::Result<Allocation> {
        if bytes == 0 {
            return Ok(Allocation { address: 0, owner: Box::new(()) });
        }
        // A tensor checks an absurd size, and its cost is nothing beside the work on a large one.
        if self.is_current && bytes < 1 << 30 {
            let block = Python::attach(|py| self.torch.block(py, bytes, self.stream));
            if let Some(block) = block.map_err(|error| polykern_gpu::Error::Allocator(error.into()))? {
                return Ok(Allocation { address: block.address, owner: Box::new(block) });
            }
        }
        self.allocate(Kind::U8, &[bytes])
    }
}

struct CupyAllocator {
    ordinal: usize,
}

impl Allocator for CupyAllocator {
    fn allocate(&self, kind: Kind, shape: &[usize]) -> polykern_gpu::Result<Allocation> {
        in_python(|py| {
            let array =
                helper(py, "cupy_empty")?.call1((PyTuple::new(py, shape)?, type_name(signed(kind)), self.ordinal))?;
            Ok((array.getattr(intern!(py, "data"))?.getattr(intern!(py, "ptr"))?.extract()?, array.unbind()))
        })
    }
}

/// `make` gives an array's address and the array.
fn in_python(make: impl FnOnce(Python<'_>) -> PyResult<(u64, Py<PyAny>)>) -> polykern_gpu::Result<Allocation> {
    let (address, array) = Python::attach(make).map_err(|error| polykern_gpu::Error::Allocator(error.into()))?;
    Ok(Allocation { address, owner: Box::new(Owner(Some(array))) })
}

/// The Python array behind a device array.
pub struct Owner(pub Option<Py<PyAny>>);

impl Drop for Owner {
    /// Frees scratch at once. Without the interpreter, pyo3 would keep it until the call ends.
    fn drop(&mut self) {
        Python::try_attach(|_| self.0 = None);
    }
}
