//! Which variant of each convolution kernel runs, from the shapes and the device alone.

mod convolve;
mod weight_gradient;

use polykern_gpu::{Kind, Program, Properties, Source};

pub(super) use self::convolve::{Convolve, Schedule};
pub(super) use self::weight_gradient::WeightGradient;
use crate::Feature;
use crate::base::gpu::source;

/// A kernel file that multiplies matrices, with its headers.
macro_rules! multiplying_source {
    ($($file:literal),+) => {
        crate::base::gpu::source!(
            $($file,)+
            "../products.cuh",
            "../rows.cuh",
            "../../rulebook/tiles.cuh",
            "../../../base/gpu/tensor_cores.cuh",
            "../../../base/gpu/warpgroups.cuh",
        )
    };
}
use multiplying_source;

static DEPTHWISE: Source = source!("../depthwise.cu", "../rows.cuh", "../../rulebook/tiles.cuh");
static REPACK: Source = source!("../repack.cu", "../rows.cuh");

/// Kernels read rows in vectors of this many bytes.
pub(super) const VECTOR_BYTES: usize = 16;

/// The vectors in a row of `values`.
pub(super) fn vectors<T>(values: usize) -> usize {
    (values * size_of::<T>()).div_ceil(VECTOR_BYTES)
}

pub(super) fn repack<T: Feature>() -> Program {
    Program::new(&REPACK).with_type::<T>("Feature")
}

/// The device's limits, and whether TF32 is allowed.
#[derive(Clone, Copy, Debug)]
pub(super) struct DeviceLimits {
    pub device: Properties,
    pub tf32: bool,
}

impl DeviceLimits {
    /// The fastest way for a thread or a warp to multiply.
    fn multiplier<T: Feature>(&self) -> Multiplier {
        let architecture = self.device.architecture;
        let (unit, split) = match T::KIND {
            Kind::F16 => (Unit::Warp, false),
            Kind::Bf16 if architecture >= 80 => (Unit::Warp, false),
            Kind::F32 if self.tf32 && architecture >= 80 => (Unit::Warp, false),
            // Elsewhere, three TF32 products take longer than one of scalars.
            Kind::F32 if self.device.is_data_centre() => (Unit::Warp, true),
            _ => (Unit::Thread, false),
        };
        Multiplier { unit, split }
    }

    /// The same for a warpgroup, where there is one.
    fn warpgroup<T: Feature>(&self) -> Option<Multiplier> {
        let Multiplier { unit, split } = self.multiplier::<T>();
        (unit == Unit::Warp && self.device.architecture == 90).then_some(Multiplier { unit: Unit::Warpgroup, split })
    }
}

/// What performs a matrix product: each thread with scalar arithmetic, or a warp or a group of four warps on tensor
/// cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Unit {
    Thread,
    Warp,
    Warpgroup,
}

#[derive(Clone, Copy, Debug)]
struct Multiplier {
    unit: Unit,
    /// Whether three products of TF32 parts stand for each one of `f32` values.
    split: bool,
}

impl Multiplier {
    fn program<T: Feature>(self, source: &'static Source) -> Program {
        let program = Program::new(source).with_type::<T>("Feature").with("SPLIT", self.split);
        program.with("TENSOR_CORES", self.unit != Unit::Thread).with("WARPGROUP", self.unit == Unit::Warpgroup)
    }

    /// Whether arithmetic limits it, and not memory, so that wide blocks gain nothing.
    fn is_slow(self) -> bool {
        self.unit == Unit::Thread || self.unit == Unit::Warp && self.split
    }

    /// The shared memory that may be lost to alignment.
    fn slack(self) -> usize {
        if self.unit == Unit::Warpgroup { 1024 } else { 0 }
    }

    /// The bytes of `Lines` in products.cuh.
    fn lines(self, width: usize) -> usize {
        width * 128 * (1 + usize::from(self.split))
    }
}

/// The width of the blocks that cover `channels`, a power of two from 16 to `widest`.
fn block_width(channels: usize, widest: usize) -> usize {
    channels.next_power_of_two().clamp(16, widest)
}

/// Which of these widths covers `channels` at the least cost. A block also costs as much as 64 channels.
fn best_width(channels: usize, widths: &[usize]) -> usize {
    *widths.iter().min_by_key(|&&width| channels.div_ceil(width) * (width + 64)).expect("there are widths")
}

/// A variant of depthwise.cu.
#[derive(Clone, Copy, Debug)]
pub(super) struct Depthwise {
    /// The vectors of a row that a block takes, and the blocks that cover the row.
    pub lanes: usize,
    pub runs: usize,
}

impl Depthwise {
    pub fn new<T: Feature>(channels: usize) -> Self {
        let lanes = vectors::<T>(channels).next_power_of_two().clamp(2, 8);
        Self { lanes, runs: vectors::<T>(channels).div_ceil(lanes) }
    }

    pub fn program<T: Feature>(&self, device: Properties) -> Program {
        // Every GPU has room for 16 blocks.
        let blocks = (device.threads / (32 * self.lanes)).min(16);
        Program::new(&DEPTHWISE).with_type::<T>("Feature").with("LANES", self.lanes).with("RESIDENT_BLOCKS", blocks)
    }
}
