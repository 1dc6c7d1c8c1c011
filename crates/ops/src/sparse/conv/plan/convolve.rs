//! The plan of a convolution, and of the gradient of its inputs.

use polykern_gpu::{Launch, Program, Source};

use super::{DeviceLimits, Multiplier, Unit, VECTOR_BYTES, best_width, block_width, multiplying_source, vectors};
use crate::Feature;
use crate::sparse::conv::Pass;

static CONVOLVE: Source = multiplying_source!("../convolve.cu", "../outputs.cuh");
static STREAMED: Source = multiplying_source!("../streamed.cu", "../outputs.cuh", "../../../base/gpu/producers.cuh");

/// A variant of convolve.cu or of streamed.cu.
#[derive(Clone, Copy, Debug)]
pub struct Convolve {
    multiplier: Multiplier,
    pub schedule: Schedule,
    pub columns: usize,
    /// The vectors of each row that one step multiplies.
    vectors: usize,
    depth: usize,
    /// The tasks that share the offsets of the same outputs.
    pub splits: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// A block for each task, with the registers for so many on a multiprocessor.
    Blocks(usize),
    /// One block on each multiprocessor, whose two consumers multiply so many bands of 64 rows each.
    Streamed(usize),
}

impl Convolve {
    pub fn new<T: Feature>(pass: Pass, limits: DeviceLimits) -> Self {
        let is_wide = if size_of::<T>() == 2 {
            // In a short call, the further launch that packs the weight costs more than streaming gains.
            let terms =
                [pass.offsets, pass.channels, pass.widths().1].into_iter().fold(pass.targets, usize::saturating_mul);
            pass.columns > 64 && pass.channels > 32 && terms / limits.device.multiprocessors > 60_000_000
        } else {
            pass.columns.min(pass.channels) > 16
        };
        let plan = match limits.warpgroup::<T>() {
            Some(multiplier) if is_wide => Self::streamed::<T>(multiplier, pass, limits),
            _ => Self::in_blocks::<T>(pass, limits),
        };
        Self { splits: plan.best_splits::<T>(pass, limits), ..plan }
    }

    fn streamed<T: Feature>(multiplier: Multiplier, pass: Pass, limits: DeviceLimits) -> Self {
        let rows_each = pass.targets / limits.device.multiprocessors;
        let widths: &[usize] = match size_of::<T>() {
            // With few tasks, the longest one sets the time, and a narrow task is shorter.
            2 if rows_each * pass.widths().1 < 256 * 256 => &[96, 128],
            2 => &[96, 128, 192, 256],
            _ => &[32, 64, 96, 128],
        };
        let columns = best_width(pass.columns, widths);
        let bands = if rows_each >= 2 * 256 && columns * size_of::<T>() <= 256 { 2 } else { 1 };
        let schedule = Schedule::Streamed(bands);
        let mut plan = Self { multiplier, schedule, columns, vectors: 8, depth: 6, splits: 1 };
        while plan.shared(pass.offsets) > limits.device.shared_memory {
            plan.depth -= 1;
        }
        plan
    }

    fn in_blocks<T: Feature>(pass: Pass, limits: DeviceLimits) -> Self {
        let multiplier = limits.multiplier::<T>();
        let columns = block_width(pass.columns, if multiplier.is_slow() { 256 / size_of::<T::Sum>() } else { 128 });
        let multiplier = limits.warpgroup::<T>().filter(|_| size_of::<T>() == 2 && columns >= 64).unwrap_or(multiplier);
        // As many blocks as the registers for a thread's sums allow.
        let blocks = match columns * size_of::<T::Sum>() / 4 {
            128.. => 2,
            64.. => 3,
            _ if multiplier.is_slow() => 4,
            32.. => 5,
            _ => 8,
        };
        let longest = vectors::<T>(pass.channels).next_power_of_two().clamp(2, 8);
        let with = |vectors, depth| Self {
            multiplier,
            schedule: Schedule::Blocks(blocks),
            columns,
            vectors,
            depth,
            splits: 1,
        };
        // A further block hides more latency than a further stage or a longer step. The shortest steps are worth a
        // second block only.
        let shapes = [(longest, 3), (longest, 2), (longest.min(4), 3), (longest.min(4), 2), (2, 2)];
        let worth =
            |plan: &Self| plan.blocks_at_once(27, limits).min(if plan.vectors < longest.min(4) { 2 } else { 4 });
        shapes
            .into_iter()
            .rev()
            .map(|(vectors, depth)| with(vectors, depth))
            .max_by_key(worth)
            .expect("there are shapes")
    }

    /// Splits put idle multiprocessors to work, at the price of a further kernel. Times are rough, in nanoseconds.
    fn best_splits<T: Feature>(&self, pass: Pass, limits: DeviceLimits) -> usize {
        let (tasks, multiprocessors) = (self.tasks(pass), limits.device.multiprocessors);
        if tasks >= 3 * multiprocessors {
            return 1;
        }
        // The terms that a multiprocessor sums in a nanosecond.
        let rate = match self.multiplier.unit {
            Unit::Thread => 150,
            Unit::Warp => 2400 / size_of::<T>(),
            Unit::Warpgroup => 5400 / size_of::<T>(),
        } / if self.multiplier.split { 3 } else { 1 };
        let step = self.rows() * self.columns * self.vectors * VECTOR_BYTES / size_of::<T>() / rate;
        // The fullest task has every offset. On surfaces, the average one has this many in a hundred.
        let filled = if pass.offsets <= 27 { 60 } else { 35 };
        let time = |splits: usize| {
            let steps = pass.offsets.div_ceil(splits) * self.chunks::<T>(pass);
            let (longest, all) = (steps * step.max(500) + 3000, tasks * splits * (steps * step + 1500));
            let multiplying = longest.max(all * filled / 100 / multiprocessors + longest / 3);
            let part = pass.targets * pass.widths().1 * size_of::<T::Sum>();
            // A split costs the host a launch and an allocation, and must promise a clear gain.
            if splits == 1 {
                multiplying
            } else {
                (multiplying + 11_000 + splits * part / (12 * multiprocessors)) * 9 / 8
            }
        };
        (1..=pass.offsets.min(16)).min_by_key(|&splits| time(splits)).unwrap_or(1)
    }

    /// The outputs of a task.
    fn rows(&self) -> usize {
        match self.schedule {
            Schedule::Blocks(_) => 128,
            Schedule::Streamed(bands) => 128 * bands,
        }
    }

    /// The steps for each offset.
    fn chunks<T>(&self, pass: Pass) -> usize {
        vectors::<T>(pass.channels).div_ceil(self.vectors)
    }

    pub fn tasks(&self, pass: Pass) -> usize {
        pass.targets.div_ceil(self.rows()) * pass.columns.div_ceil(self.columns) * pass.groups * self.splits
    }

    pub fn blocks_at_once(&self, offsets: usize, limits: DeviceLimits) -> usize {
        let most = if let Schedule::Blocks(blocks) = self.schedule { blocks } else { 1 };
        limits.device.blocks_at_once(128, self.shared(offsets)).min(most)
    }

    fn shared(&self, offsets: usize) -> usize {
        let line = self.vectors * VECTOR_BYTES;
        let (weights, rest) = match self.schedule {
            Schedule::Blocks(_) => (self.columns * line, offsets.min(32) * self.rows() * size_of::<i32>()),
            Schedule::Streamed(_) => (self.multiplier.lines(self.columns), 256),
        };
        self.multiplier.slack() + self.depth * (self.rows() * line + weights) + rest
    }

    pub fn launch(&self, pass: Pass, limits: DeviceLimits) -> Launch {
        let launch = match self.schedule {
            Schedule::Blocks(_) => {
                Launch::grid([self.tasks(pass) / (pass.groups * self.splits), pass.groups, self.splits], 128)
            }
            Schedule::Streamed(_) => Launch::new(self.tasks(pass).min(limits.device.multiprocessors), 3 * 128),
        };
        launch.shared(self.shared(pass.offsets)).early()
    }

    /// The bytes of the weight as streamed.cu packs it, and the launch that does so.
    pub fn packing<T>(&self, pass: Pass) -> (usize, Launch) {
        let steps = pass.columns.div_ceil(self.columns) * pass.offsets * self.chunks::<T>(pass);
        let launch = Launch::grid([steps * self.columns * self.vectors / 256, pass.groups, 1], 256).early();
        (pass.groups * steps * self.multiplier.lines(self.columns), launch)
    }

    pub fn program<T: Feature>(&self) -> Program {
        let program = match self.schedule {
            Schedule::Blocks(blocks) => {
                self.multiplier.program::<T>(&CONVOLVE).with("VECTORS", self.vectors).with("BLOCKS", blocks)
            }
            Schedule::Streamed(bands) => self.multiplier.program::<T>(&STREAMED).with("BANDS", bands),
        };
        program.with("COLUMNS", self.columns).with("DEPTH", self.depth)
    }
}
