//! The plan of the weight's gradient.

use polykern_gpu::{Launch, Program, Source};

use super::{DeviceLimits, Multiplier, Unit, best_width, block_width, multiplying_source};
use crate::Feature;
use crate::sparse::conv::Pass;

static WEIGHT_GRADIENT: Source = multiplying_source!("../weight_gradient.cu", "../links.cuh");

/// As in links.cuh.
const MOST_SHARES: usize = 2048;

/// A variant of weight_gradient.cu. Each pair is (columns, channels).
#[derive(Clone, Copy, Debug)]
pub struct WeightGradient {
    multiplier: Multiplier,
    pub block: [usize; 2],
    warp: [usize; 2],
    /// The links that one step multiplies.
    step: usize,
    depth: usize,
    /// How many blocks a multiprocessor is to have the registers for.
    blocks: usize,
}

impl WeightGradient {
    pub fn new<T: Feature>(pass: Pass, limits: DeviceLimits) -> Self {
        match limits.warpgroup::<T>() {
            Some(multiplier) if pass.columns.min(pass.channels) > 32 => Self::by_warpgroups::<T>(multiplier, pass),
            _ => Self::by_warps::<T>(pass, limits),
        }
    }

    fn by_warpgroups<T: Feature>(multiplier: Multiplier, pass: Pass) -> Self {
        let with = |block: [usize; 2], warps: usize, step, depth, blocks| Self {
            multiplier,
            block,
            warp: [block[0] / warps, block[1]],
            step,
            depth,
            blocks,
        };
        let columns = block_width(pass.columns, 128);
        if size_of::<T>() == 4 {
            return match columns {
                64 => with([64, 64], 4, 32, 4, 2),
                _ if pass.channels.next_multiple_of(96) < pass.channels.next_multiple_of(64) => {
                    with([128, 96], 8, 32, 4, 1)
                }
                _ => with([128, 64], 4, 32, 3, 2),
            };
        }
        match [columns, best_width(pass.channels, if columns == 128 { &[64, 128, 256] } else { &[64, 128] })] {
            [128, 256] => with([128, 256], 8, 64, 4, 1),
            [64, 64] => with([64, 64], 4, 64, 3, 4),
            block => with(block, 4, 64, 3, 2),
        }
    }

    fn by_warps<T: Feature>(pass: Pass, limits: DeviceLimits) -> Self {
        let multiplier = limits.multiplier::<T>();
        let widest = (256 / size_of::<T>()).min(if multiplier.is_slow() { 64 } else { 128 });
        let block = [pass.columns, pass.channels].map(|width| block_width(width, widest));
        let warp = match block {
            [128, 128] => [64, 64],
            _ => [block[0].min(if widest == 128 { 64 } else { 32 }), block[1].min(32)],
        };
        // As many warps as the registers for a thread's sums and factors allow.
        let resident_warps = match warp[0] * warp[1] {
            4096 => 8,
            1024 if multiplier.is_slow() => 12,
            _ => 16,
        };
        let blocks = resident_warps / (block[0] / warp[0] * (block[1] / warp[1]));
        let with = |depth| Self { multiplier, block, warp, step: 32, depth, blocks };
        // A second block hides more latency than a third stage.
        if with(3).blocks_at_once::<T>(limits) >= 2 { with(3) } else { with(2) }
    }

    fn threads(&self) -> usize {
        32 * self.block[0] / self.warp[0] * (self.block[1] / self.warp[1])
    }

    fn shared<T>(&self) -> usize {
        let (padding, transposed) = match self.multiplier.unit {
            Unit::Warpgroup if size_of::<T>() == 2 => (0, 0),
            Unit::Warpgroup => (16, self.multiplier.lines(self.block[1])),
            _ => (16, 0),
        };
        let stage = self.step * (self.block[0] + self.block[1] + padding) * size_of::<T>();
        self.multiplier.slack() + self.depth * stage + transposed
    }

    pub fn blocks_at_once<T>(&self, limits: DeviceLimits) -> usize {
        let queues = (256 + 2 * self.step) * size_of::<[u32; 2]>();
        limits.device.blocks_at_once(self.threads(), self.shared::<T>() + queues).min(self.blocks)
    }

    /// The blocks that cover a group's matrix, down and across.
    pub fn pieces(&self, pass: Pass) -> [usize; 2] {
        [pass.columns.div_ceil(self.block[0]), pass.channels.div_ceil(self.block[1])]
    }

    /// How many blocks share the links of each piece, and their launch.
    pub fn launch<T>(&self, pass: Pass, limits: DeviceLimits) -> (usize, Launch) {
        let [down, across] = self.pieces(pass);
        let (pieces, places) =
            (pass.groups * down * across, self.blocks_at_once::<T>(limits) * limits.device.multiprocessors);
        // One wave of blocks, or up to four if that leaves too many places empty.
        let waves = (1..4).find(|waves| waves * places % pieces <= waves * places / 16).unwrap_or(4);
        let with_work = pass.offsets + pass.targets * pass.offsets / 1024;
        let shares = (waves * places / pieces).min(with_work).clamp(1, MOST_SHARES);
        (shares, Launch::grid([pieces, shares, 1], self.threads()).shared(self.shared::<T>()))
    }

    /// The warps of a team in `add_parts`, for parts of so many values, and its launch.
    pub fn adding<T: Feature>(shares: usize, values: usize, offsets: usize) -> (usize, Launch) {
        let team = (shares / offsets / if values <= 4096 { 1 } else { 4 }).next_power_of_two().min(32);
        let teams = (8 / team).clamp(1, if values.is_multiple_of(1024) { 8 } else { 2 });
        let launch = Launch::grid([values / 128 / teams, offsets, 1], 32 * team * teams);
        (team, launch.shared(128 * team * teams * size_of::<T::Sum>()).early())
    }

    pub fn program<T: Feature>(&self) -> Program {
        let program = self.multiplier.program::<T>(&WEIGHT_GRADIENT);
        let program = program.with("COLUMNS", self.block[0]).with("CHANNELS", self.block[1]);
        let program = program.with("WARP_COLUMNS", self.warp[0]).with("WARP_CHANNELS", self.warp[1]);
        program.with("STEP", self.step).with("DEPTH", self.depth).with("BLOCKS", self.blocks)
    }
}
