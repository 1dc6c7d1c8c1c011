//! The plan of the weight's gradient.

use polykern_gpu::{Launch, Program, Source};

use super::{DeviceLimits, Multiplier, Unit, best_width, block_width, multiplying_source};
use crate::Feature;
use crate::sparse::conv::Pass;

static WEIGHT_GRADIENT: Source = multiplying_source!("../weight_gradient.cu", "../links.cuh", "../shares.cuh");
static STREAMED: Source =
    multiplying_source!("../streamed_gradient.cu", "../shares.cuh", "../../../base/gpu/producers.cuh");

/// As in shares.cuh.
const MOST_SHARES: usize = 2048;

/// A variant of weight_gradient.cu or, with several taps, of streamed_gradient.cu. Each pair is (columns, channels).
#[derive(Clone, Copy, Debug)]
pub struct WeightGradient {
    multiplier: Multiplier,
    pub block: [usize; 2],
    /// The offsets that a block sums at once.
    pub taps: usize,
    warp: [usize; 2],
    /// The links that one step multiplies.
    step: usize,
    depth: usize,
    /// How many blocks a multiprocessor is to have the registers for.
    blocks: usize,
}

impl WeightGradient {
    pub fn new<T: Feature>(pass: Pass, limits: DeviceLimits) -> Self {
        // In a larger kernel, few rows have several offsets of a block. With few sites, its many sums cost too much.
        let has_many_links = (2..=27).contains(&pass.offsets) && pass.targets >= 192 * limits.device.multiprocessors;
        // A block of 256 channels shares as many rows within one offset.
        let channels = best_width(pass.channels, &[64, 96, 128, 256]);
        let shares_rows = has_many_links && pass.columns > 64 && (96..=128).contains(&channels);
        match limits.warpgroup::<T>() {
            Some(multiplier) if size_of::<T>() == 2 && shares_rows => Self {
                multiplier,
                block: [128, channels],
                taps: 3,
                warp: [16, channels],
                step: 32,
                depth: 7,
                blocks: 1,
            },
            Some(multiplier) if pass.columns.min(pass.channels) > 32 => Self::by_warpgroups::<T>(multiplier, pass),
            _ => Self::by_warps::<T>(pass, limits),
        }
    }

    fn by_warpgroups<T: Feature>(multiplier: Multiplier, pass: Pass) -> Self {
        let with = |block: [usize; 2], warps: usize, step, depth, blocks| Self {
            multiplier,
            block,
            taps: 1,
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
            [128, 16] => [32, 16],
            _ => [block[0].min(if widest == 128 { 64 } else { 32 }), block[1].min(32)],
        };
        // As many warps as the registers for a thread's sums and factors allow.
        let resident_warps = match warp[0] * warp[1] {
            4096 => 8,
            1024 if multiplier.is_slow() => 12,
            _ => 16,
        };
        let blocks = resident_warps / (block[0] / warp[0] * (block[1] / warp[1]));
        let with = |depth| Self { multiplier, block, taps: 1, warp, step: 32, depth, blocks };
        // A second block hides more latency than a third stage.
        if with(3).blocks_at_once::<T>(limits) >= 2 { with(3) } else { with(2) }
    }

    fn is_streamed(&self) -> bool {
        self.taps > 1
    }

    /// The sets of offsets that a block sums at once.
    pub fn jobs(&self, pass: Pass) -> usize {
        pass.offsets.div_ceil(self.taps)
    }

    fn threads(&self) -> usize {
        let producers = if self.is_streamed() { 4 } else { 0 };
        32 * (producers + self.block[0] / self.warp[0] * (self.block[1] / self.warp[1]))
    }

    fn shared<T>(&self) -> usize {
        if self.is_streamed() {
            return self.multiplier.slack() + self.depth * self.step * (1 + self.taps) * 128 * size_of::<T>() + 512;
        }
        let (padding, transposed) = match self.multiplier.unit {
            Unit::Warpgroup if size_of::<T>() == 2 => (0, 0),
            Unit::Warpgroup => (16, self.multiplier.lines(self.block[1])),
            _ => (16, 0),
        };
        let stage = self.step * (self.block[0] + self.block[1] + padding) * size_of::<T>();
        self.multiplier.slack() + self.depth * stage + transposed
    }

    pub fn blocks_at_once<T>(&self, limits: DeviceLimits) -> usize {
        let queues = if self.is_streamed() { 0 } else { (256 + 2 * self.step) * size_of::<[u32; 2]>() };
        limits.device.blocks_at_once(self.threads(), self.shared::<T>() + queues).min(self.blocks)
    }

    /// The blocks that cover a group's matrix, down and across.
    pub fn pieces(&self, pass: Pass) -> [usize; 2] {
        [pass.columns.div_ceil(self.block[0]), pass.channels.div_ceil(self.block[1])]
    }

    /// How many blocks share the links of each piece, and their launch.
    pub fn launch<T>(&self, pass: Pass, limits: DeviceLimits) -> (usize, Launch) {
        let ([down, across], multiprocessors) = (self.pieces(pass), limits.device.multiprocessors);
        // A fourth block of four warps gains less than its sums cost, unless the call is long.
        let is_short = pass.targets * pass.offsets < 16_000 * multiprocessors;
        let resident =
            self.blocks_at_once::<T>(limits).min(if is_short && self.threads() == 128 { 3 } else { usize::MAX });
        let (pieces, places) = (pass.groups * down * across, resident * multiprocessors);
        // One wave of blocks, or up to four if that leaves too many places empty.
        let waves = (1..4).find(|waves| waves * places % pieces <= waves * places / 16).unwrap_or(4);
        let jobs = self.jobs(pass);
        // The sites have most of the offsets of a small kernel, and few of a large one.
        let with_work = jobs + pass.targets * (pass.offsets + 1) / 1024;
        let least = if self.is_streamed() { jobs } else { 1 };
        let shares = (waves * places / pieces).min(with_work).clamp(least, MOST_SHARES);
        (shares, Launch::grid([pieces, shares, 1], self.threads()).shared(self.shared::<T>()).early())
    }

    /// The warps of a team in `add_parts`, for so many parts of an offset with so many values each, and its launch.
    pub fn adding<T: Feature>(parts: usize, values: usize, offsets: usize) -> (usize, Launch) {
        let team = (parts / if values <= 4096 { 1 } else { 4 }).next_power_of_two().min(32);
        let teams = (8 / team).clamp(1, if values.is_multiple_of(1024) { 8 } else { 2 });
        let launch = Launch::grid([values / 128 / teams, offsets, 1], 32 * team * teams);
        (team, launch.shared(128 * team * teams * size_of::<T::Sum>()).early())
    }

    pub fn program<T: Feature>(&self) -> Program {
        let program = self.multiplier.program::<T>(if self.is_streamed() { &STREAMED } else { &WEIGHT_GRADIENT });
        let program = program.with("COLUMNS", self.block[0]).with("CHANNELS", self.block[1]).with("TAPS", self.taps);
        let program = program.with("WARP_COLUMNS", self.warp[0]).with("WARP_CHANNELS", self.warp[1]);
        program.with("STEP", self.step).with("DEPTH", self.depth).with("BLOCKS", self.blocks)
    }
}
