//! The operations. Each reads its arguments by the names in its Python signature, and has one arm for both devices.

use pyo3::exceptions::PyLookupError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::{Answer, Call};

/// Evaluates `$body` with `$type` standing for the type of this kind: a `Real`, a `Feature`, a `Value`, an
/// `Element` or an `Index`.
macro_rules! with_type {
    ($type:ident: Real = $kind:expr => $body:expr) => { with_type!($type, $kind, $body, F32 f32, F64 f64) };
    ($type:ident: Index = $kind:expr => $body:expr) => { with_type!($type, $kind, $body, I32 i32, I64 i64) };
    ($type:ident: Feature = $kind:expr => $body:expr) => {
        with_type!($type, $kind, $body, F16 half::f16, Bf16 half::bf16, F32 f32, F64 f64)
    };
    ($type:ident: Value = $kind:expr => $body:expr) => {
        with_type!($type, $kind, $body, F16 half::f16, Bf16 half::bf16, F32 f32, F64 f64, I32 i32, I64 i64)
    };
    ($type:ident: Element = $kind:expr => $body:expr) => {
        with_type!($type, $kind, $body, F16 half::f16, Bf16 half::bf16, F32 f32, F64 f64, I32 i32, I64 i64, U8 u8, Bool bool)
    };
    ($type:ident, $kind:expr, $body:expr, $($name:ident $rust:ty),+) => {
        match $kind {
            $(polykern_gpu::Kind::$name => {
                type $type = $rust;
                $body
            })+
            _ => unreachable!("an array gives only the kinds of its role"),
        }
    };
}

/// Runs an operation on the call's device. See `polykern::on_device`.
macro_rules! run {
    ($call:ident, $($operation:tt)+) => { $call.run(|device| polykern::on_device!(device, $($operation)+)) };
}

mod assignment;
mod boxes;
mod emd;
mod fps;
mod graphs;
mod matcher;
mod neighbors;
mod raster;
mod rows;
pub mod sparse;
mod transport;

type Function = for<'py> fn(&Call<'py>) -> Answer<'py>;
type Table = &'static [(&'static str, Function)];

const FAMILIES: [Table; 11] = [
    assignment::TABLE,
    boxes::TABLE,
    emd::TABLE,
    fps::TABLE,
    graphs::TABLE,
    matcher::TABLE,
    neighbors::TABLE,
    raster::TABLE,
    rows::TABLE,
    sparse::TABLE,
    transport::TABLE,
];

/// An operation, which Python calls with a dictionary of all its arguments.
#[pyclass(frozen, module = "polykern._native")]
pub struct Operation(Function);

#[pymethods]
impl Operation {
    #[new]
    fn new(name: &str) -> PyResult<Self> {
        let found = FAMILIES.into_iter().flatten().find(|entry| entry.0 == name);
        found.map(|entry| Self(entry.1)).ok_or_else(|| PyLookupError::new_err(format!("there is no operation {name}")))
    }

    fn run<'py>(&self, arguments: &Bound<'py, PyDict>) -> Answer<'py> {
        self.0(&Call::new(arguments)?)
    }
}
