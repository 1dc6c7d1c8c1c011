//! Which variant of each convolution kernel runs, from the shapes and the device alone.

use polykern_gpu::{Kind, Program, Properties, Source};

use super::Pass;
use crate::Feature;
use crate::base::gpu::source;
use crate::sparse::rulebook::tiles::TILE_ROWS;

static CONVOLVE: Source = source!(
    "convolve.cu",
    "products.cuh",
    "rows.cuh",
    "../rulebook/tiles.cuh",
    "../../base/gpu/tensor_cores.cuh",
    "../../base/gpu/warpgroups.cuh",
);
static WEIGHT_GRADIENT: Source = source!(
    "weight_gradient.cu",
    "products.cuh",
    "rows.cuh",
    "../rulebook/tiles.cuh",
    "../../base/gpu/tensor_cores.cuh",
    "../../base/gpu/warpgroups.cuh",
);
static DEPTHWISE: Source = source!("depthwise.cu", "rows.cuh", "../rulebook/tiles.cuh");
static REPACK: Source = source!("repack.cu", "rows.cuh");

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
    pub architecture: u32,
    pub multiprocessors: usize,
    pub shared_memory: usize,
    pub tf32: bool,
}

impl DeviceLimits {
    pub fn new(device: Properties, tf32: bool) -> Self {
        let Properties { architecture, multiprocessors, shared_memory, .. } = device;
        Self { architecture, multiprocessors, shared_memory, tf32 }
    }

    /// The fastest way to multiply blocks whose narrower side has this many channels.
    fn unit<T: Feature>(&self, width: usize) -> MultiplyUnit {
        match T::KIND {
            Kind::F16 | Kind::Bf16 if self.architecture == 90 && width >= 64 => MultiplyUnit::Warpgroup,
            Kind::F16 => MultiplyUnit::Warp,
            Kind::Bf16 if self.architecture >= 80 => MultiplyUnit::Warp,
            Kind::F32 if self.tf32 && self.architecture >= 80 => MultiplyUnit::Warp,
            // Elsewhere, three TF32 products take longer than one of scalars.
            Kind::F32 if [80, 90, 100].contains(&self.architecture) => MultiplyUnit::Split,
            _ => MultiplyUnit::Thread,
        }
    }
}

/// What performs a matrix product: each thread with scalar arithmetic, or a warp or a group of four warps on tensor
/// cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum MultiplyUnit {
    Thread,
    Warp,
    /// A warp, with three products of TF32 parts for each one of `f32` values.
    Split,
    Warpgroup,
}

impl MultiplyUnit {
    fn program<T: Feature>(self, source: &'static Source) -> Program {
        let program = Program::new(source).with_type::<T>("Feature");
        let program = program.with("SPLIT", self == Self::Split);
        program.with("TENSOR_CORES", self != Self::Thread).with("WARPGROUP", self == Self::Warpgroup)
    }

    /// Whether arithmetic limits it, and not memory, so that wide blocks gain nothing.
    fn is_slow(self) -> bool {
        matches!(self, Self::Thread | Self::Split)
    }

    /// The shared memory that may be lost to alignment.
    fn slack(self) -> usize {
        if self == Self::Warpgroup { 1024 } else { 0 }
    }
}

/// The width of the blocks that cover `channels`, a power of two from 16 to `widest`.
fn block_width(channels: usize, widest: usize) -> usize {
    channels.next_power_of_two().clamp(16, widest)
}

/// A variant of convolve.cu.
#[derive(Clone, Copy, Debug)]
pub(super) struct Convolve {
    unit: MultiplyUnit,
    pub columns: usize,
    /// The vectors of each row that one step multiplies.
    vectors: usize,
    depth: usize,
    blocks: usize,
}

impl Convolve {
    /// A block's rows, and its threads.
    pub const ROWS: usize = 128;

    pub fn new<T: Feature>(pass: Pass, limits: DeviceLimits) -> Self {
        let widest = if limits.unit::<T>(0).is_slow() { 256 / size_of::<T::Sum>() } else { 128 };
        let mut columns = block_width(pass.columns, widest);
        // Narrower blocks put idle multiprocessors to work on a layer with few sites. The sums keep their order.
        let launched = |columns| pass.targets.div_ceil(Self::ROWS) * pass.groups * pass.columns.div_ceil(columns);
        while limits.unit::<T>(0).is_slow() && columns > 16 && launched(columns) < 2 * limits.multiprocessors {
            columns /= 2;
        }
        let (unit, vectors) = (limits.unit::<T>(columns), vectors::<T>(pass.channels).next_power_of_two().clamp(2, 8));
        // As many blocks as the registers for a thread's sums allow.
        let blocks = match columns * size_of::<T::Sum>() / 4 {
            128.. => 2,
            64.. => 3,
            _ if unit.is_slow() => 4,
            32.. => 5,
            _ => 8,
        };
        // A further block hides more latency than a further stage.
        let depth = if vectors == 8 && blocks > 2 { 2 } else { 3 };
        let mut plan = Self { unit, columns, vectors, depth, blocks };
        while plan.shared(32) > limits.shared_memory {
            plan.vectors /= 2;
        }
        plan
    }

    pub fn shared(&self, offsets: usize) -> usize {
        let stage = (Self::ROWS + self.columns) * self.vectors * VECTOR_BYTES;
        self.unit.slack() + self.depth * stage + offsets.min(32) * Self::ROWS * size_of::<i32>()
    }

    pub fn program<T: Feature>(&self) -> Program {
        let program = self.unit.program::<T>(&CONVOLVE).with("COLUMNS", self.columns).with("VECTORS", self.vectors);
        program.with("DEPTH", self.depth).with("BLOCKS", self.blocks)
    }
}

/// A variant of weight_gradient.cu. Each pair is (columns, channels).
#[derive(Clone, Copy, Debug)]
pub(super) struct WeightGradient {
    unit: MultiplyUnit,
    pub block: [usize; 2],
    warp: [usize; 2],
    pub warps: usize,
    depth: usize,
    /// How many blocks a multiprocessor is to run at once.
    pub blocks: usize,
}

impl WeightGradient {
    pub fn new<T: Feature>(pass: Pass, limits: DeviceLimits) -> Self {
        // The stages of the widest blocks fit in 64 KiB, or go to a warpgroup.
        let widest = (256 / size_of::<T>()).min(if limits.unit::<T>(0).is_slow() { 64 } else { 128 });
        let block = [pass.columns, pass.channels].map(|width| block_width(width, widest));
        let unit = limits.unit::<T>(block[0].min(block[1]));
        let warp = match unit {
            MultiplyUnit::Warpgroup => [block[0] / 4, block[1]],
            _ => [block[0].min(if widest == 128 { 64 } else { 32 }), block[1].min(32)],
        };
        let warps = block[0] / warp[0] * (block[1] / warp[1]);
        let (depth, resident_warps) = if warp[0] * warp[1] > 64 * 32 { (4, 12) } else { (3, 16) };
        Self { unit, block, warp, warps, depth, blocks: resident_warps / warps }
    }

    pub fn shared<T>(&self) -> usize {
        let padding = if self.unit == MultiplyUnit::Warpgroup { 0 } else { 16 };
        let row = (self.block[0] + self.block[1] + padding) * size_of::<T>() + 2 * size_of::<i32>();
        self.unit.slack() + self.depth * TILE_ROWS * row
    }

    pub fn program<T: Feature>(&self) -> Program {
        let program = self.unit.program::<T>(&WEIGHT_GRADIENT);
        let program = program.with("COLUMNS", self.block[0]).with("CHANNELS", self.block[1]);
        let program = program.with("WARP_COLUMNS", self.warp[0]).with("WARP_CHANNELS", self.warp[1]);
        program.with("DEPTH", self.depth).with("BLOCKS", self.blocks)
    }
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

    pub fn program<T: Feature>(&self) -> Program {
        Program::new(&DEPTHWISE).with_type::<T>("Feature").with("LANES", self.lanes)
    }
}
