//! The names of devices, as a command line or a menu has them.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use crate::Error;

/// A device that is not open yet. [`Device::open`](crate::Device::open) opens it, which takes time on a GPU and may fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceName {
    /// The first GPU if there is one, and else the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The GPU with this number.
    Cuda(usize),
}

impl DeviceName {
    /// `Auto`, the CPU and each of this machine's GPUs.
    pub fn all() -> Vec<Self> {
        [Self::Auto, Self::Cpu].into_iter().chain((0..gpu_count()).map(Self::Cuda)).collect()
    }
}

/// Zero on a machine with no driver.
pub(super) fn gpu_count() -> usize {
    polykern_gpu::Device::count().unwrap_or(0)
}

/// Takes `auto`, `cpu`, `cuda` and `cuda:N`.
impl FromStr for DeviceName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" | "gpu" => Ok(Self::Cuda(0)),
            other => match other.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok()) {
                Some(ordinal) => Ok(Self::Cuda(ordinal)),
                None => Err(Error::Value(format!("the device is {name:?}; use auto, cpu, cuda or cuda:N"))),
            },
        }
    }
}

impl Display for DeviceName {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Auto => out.write_str("auto"),
            Self::Cpu => out.write_str("cpu"),
            Self::Cuda(ordinal) => write!(out, "cuda:{ordinal}"),
        }
    }
}
