//! One call for either device.

pub mod backend;
mod name;
mod operations;

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use polykern_gpu::Stream;

use crate::base::results::display_in_notebooks;
use crate::{Error, Result, cpu};
pub use name::DeviceName;

/// Where operations run. Its methods take `ndarray` arrays and return them, on the CPU and on a GPU alike.
///
/// On a GPU each call copies its inputs there and its results back. [`cuda`](crate::cuda) has the same operations for a
/// chain of calls that keeps its data on the GPU.
///
/// ```
/// use polykern::Device;
/// use polykern::ndarray::Array2;
///
/// let device = Device::auto()?;
/// let points = Array2::from_shape_fn((1000, 2), |(row, axis)| (row as f32 + axis as f32 * 1.57).sin());
/// let samples = device.fps(&points, 64, &Default::default())?;
/// let x = device.gather(&points, &samples.indices)?;
/// let matching = device.emd(&x, &(&x * 1.5), &Default::default())?;
/// assert!((0.49..0.53).contains(&matching.mean_cost()));
/// # Ok::<(), polykern::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub enum Device {
    /// The processor's vector units and threads.
    Cpu,
    /// A stream of a GPU.
    Cuda(Stream),
}

impl Device {
    /// The first GPU if there is one, and else the CPU. A GPU that cannot be used is an error.
    pub fn auto() -> Result<Self> {
        if name::gpu_count() == 0 { Ok(Self::Cpu) } else { Self::cuda(0) }
    }

    /// The GPU with this number.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Ok(Self::Cuda(Stream::new(ordinal)?))
    }

    /// The device of this name.
    pub fn open(name: DeviceName) -> Result<Self> {
        match name {
            DeviceName::Auto => Self::auto(),
            DeviceName::Cpu => Ok(Self::Cpu),
            DeviceName::Cuda(ordinal) => Self::cuda(ordinal),
        }
    }

    /// `cpu` or `cuda:N`, which [`parse`](str::parse) turns back into a device.
    pub fn name(&self) -> String {
        match self {
            Self::Cpu => DeviceName::Cpu.to_string(),
            Self::Cuda(stream) => DeviceName::Cuda(stream.device().ordinal()).to_string(),
        }
    }

    display_in_notebooks!();
}

/// Takes `auto`, `cpu`, `cuda` and `cuda:N`.
impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::open(name.parse()?)
    }
}

/// The name, with the GPU's model or the CPU's vector instructions and threads.
impl Display for Device {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match (self, cpu::threads()) {
            (Self::Cpu, 1) => write!(out, "cpu ({}, 1 thread)", cpu::instruction_set()),
            (Self::Cpu, threads) => write!(out, "cpu ({}, {threads} threads)", cpu::instruction_set()),
            (Self::Cuda(stream), _) => write!(out, "{} ({})", self.name(), stream.device().name()),
        }
    }
}
