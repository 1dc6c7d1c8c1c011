use std::sync::OnceLock;

use polykern::cuda::{self, Stream};

/// Where an operation runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// The processor's vector units and threads.
    Cpu,
    /// The CUDA device of this number.
    Cuda(usize),
}

fn gpu_names() -> &'static [String] {
    static NAMES: OnceLock<Vec<String>> = OnceLock::new();
    let name = |ordinal| cuda::Device::describe(ordinal).ok().map(|(name, _)| name);
    NAMES.get_or_init(|| (0..cuda::Device::count().unwrap_or(0)).map_while(name).collect())
}

impl Device {
    /// The CPU and every GPU.
    pub fn all() -> Vec<Self> {
        [Self::Cpu].into_iter().chain((0..gpu_names().len()).map(Self::Cuda)).collect()
    }

    /// The name that `--device` takes: `cpu` or `cuda:N`.
    pub fn name(self) -> String {
        match self {
            Self::Cpu => "cpu".into(),
            Self::Cuda(ordinal) => format!("cuda:{ordinal}"),
        }
    }

    pub(super) fn run<R>(
        self,
        on_cpu: impl FnOnce() -> polykern::Result<R>,
        on_gpu: impl FnOnce(&Stream) -> polykern::Result<R>,
    ) -> polykern::Result<R> {
        match self {
            Self::Cpu => on_cpu(),
            Self::Cuda(ordinal) => on_gpu(&Stream::new(ordinal)?),
        }
    }
}

/// The first GPU if there is one, and else the CPU.
impl Default for Device {
    fn default() -> Self {
        if gpu_names().is_empty() { Self::Cpu } else { Self::Cuda(0) }
    }
}

impl std::str::FromStr for Device {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Some(Self::default()),
            "cpu" => Some(Self::Cpu),
            "cuda" | "gpu" => Some(Self::Cuda(0)),
            other => other.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok()).map(Self::Cuda),
        }
        .ok_or_else(|| "the devices are auto, cpu, cuda and cuda:N".into())
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let detail = match (*self, polykern::cpu::threads()) {
            (Self::Cpu, 1) => format!("{}, 1 thread", polykern::cpu::instruction_set()),
            (Self::Cpu, threads) => format!("{}, {threads} threads", polykern::cpu::instruction_set()),
            (Self::Cuda(ordinal), _) => gpu_names().get(ordinal).map_or("not found", String::as_str).into(),
        };
        write!(formatter, "{} ({detail})", self.name())
    }
}
