//! DLPack's C structures. Its exchange table reads a tensor with one call in place of six Python attributes.

use std::ffi::{CStr, c_int, c_void};

use polykern_gpu::Kind;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use super::{Library, Memory, Scalar};

const CPU: i32 = 1;
const CUDA: i32 = 2;

/// `DLTensor` of dlpack.h.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    axes: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// The start of `DLManagedTensorVersioned` of dlpack.h, which is the same in every version.
#[repr(C)]
struct Managed {
    version: [u32; 2],
    unused: [*const c_void; 2],
    flags: u64,
}

/// Whether an array's owner allows writing to it. One from before DLPack 1 cannot say so.
#[pyfunction]
pub fn is_writable(array: &Bound<'_, PyAny>) -> bool {
    let options = [("max_version", (1, 0))].into_py_dict(array.py());
    let Ok(capsule) = options.and_then(|options| array.call_method("__dlpack__", (), Some(&options))) else {
        return false;
    };
    // SAFETY: a capsule of this name holds that structure, and frees it itself if nobody takes it.
    unsafe { contents::<Managed>(&capsule, c"dltensor_versioned").is_some_and(|managed| (*managed).flags & 1 == 0) }
}

/// The pointer in a capsule of this name. Any other object gives none.
fn contents<T>(capsule: &Bound<'_, PyAny>, name: &CStr) -> Option<*const T> {
    let (capsule, name) = (capsule.as_ptr(), name.as_ptr());
    // SAFETY: any object may be asked whether it is such a capsule.
    unsafe {
        (ffi::PyCapsule_IsValid(capsule, name) != 0)
            .then(|| ffi::PyCapsule_GetPointer(capsule, name).cast_const().cast())
    }
}

type Read = unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> c_int;

/// The start of `DLPackExchangeAPI` of dlpack.h.
#[repr(C)]
struct Table {
    version: [u32; 2],
    unused: [*const c_void; 4],
    read: Option<Read>,
}

/// The reader of `torch.Tensor`.
pub struct Exchange(Read);

impl Exchange {
    /// None if this release of PyTorch has no table of the major version that is known here.
    pub fn find(tensor_type: &Bound<'_, PyAny>) -> Option<Self> {
        let capsule = tensor_type.getattr("__dlpack_c_exchange_api__").ok()?;
        let table = contents::<Table>(&capsule, c"dlpack_exchange_api")?;
        // SAFETY: the table lives as long as the process, and every version of it starts with its number.
        unsafe { if (*table).version[0] == 1 { (*table).read.map(Self) } else { None } }
    }

    /// None for anything but the commonest tensors, which leaves the rest to the general way.
    ///
    /// # Safety
    /// `object` is a `Tensor` or a `Parameter`, and of no further subclass.
    pub unsafe fn describe(&self, object: &Bound<'_, PyAny>) -> Option<Memory> {
        let mut tensor = std::mem::MaybeUninit::<Tensor>::zeroed();
        // SAFETY: the caller's promise. The shape and strides stay valid until Python code runs again.
        let (tensor, shape, strides) = unsafe {
            if self.0(object.as_ptr(), tensor.as_mut_ptr()) != 0 {
                ffi::PyErr_Clear();
                return None;
            }
            let tensor = tensor.assume_init();
            if tensor.shape.is_null() || tensor.strides.is_null() {
                return None;
            }
            let [shape, strides] =
                [tensor.shape, tensor.strides].map(|first| std::slice::from_raw_parts(first, tensor.axes as usize));
            (tensor, shape, strides)
        };
        let device = match tensor.device_type {
            CPU => None,
            CUDA => Some(tensor.device_id as usize),
            _ => return None,
        };
        let kind = match (tensor.type_code, tensor.bits, tensor.lanes) {
            (0, 32, 1) => Kind::I32,
            (0, 64, 1) => Kind::I64,
            (1, 8, 1) => Kind::U8,
            (1, 32, 1) => Kind::U32,
            (2, 16, 1) => Kind::F16,
            (2, 32, 1) => Kind::F32,
            (2, 64, 1) => Kind::F64,
            (4, 16, 1) => Kind::Bf16,
            (6, 8, 1) => Kind::Bool,
            _ => return None,
        };
        // Only C order goes on.
        shape.iter().zip(strides).rev().try_fold(1_i64, |step, (&length, &stride)| {
            if length == 1 || stride == step { step.checked_mul(length) } else { None }
        })?;
        Some(Memory {
            library: Library::Torch,
            device,
            scalar: Scalar::Exact(kind),
            shape: shape.iter().map(|&length| length as usize).collect(),
            address: Some(tensor.data as u64 + tensor.byte_offset),
        })
    }
}
