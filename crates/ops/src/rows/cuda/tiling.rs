//! How rows are cut into packs and shared among threads. The kernels' side is in `packs.cuh`.

use polykern_gpu::{Element, Launch, Program, Ptr, Source};

use crate::base::gpu::mirror;

const THREADS: usize = 256;
const WIDEST_PACK: usize = 16;

/// An address counted in elements, whose low bits limit the width of a pack.
pub(crate) fn element_address<T>(address: Ptr<T>) -> usize {
    address.address() as usize / size_of::<T>()
}

/// The most values that one instruction can move in rows of `channels`, in arrays at these [`element_address`]es.
pub(crate) fn pack_width<T>(channels: usize, addresses: &[usize]) -> usize {
    1 << addresses
        .iter()
        .fold(channels | (WIDEST_PACK / size_of::<T>()), |bits, address| bits | address)
        .trailing_zeros()
}

pub(crate) fn program<T: Element>(source: &'static Source, width: usize) -> Program {
    Program::new(source).with_type::<T>("Feature").with("WIDTH", width)
}

/// A source for every width of one type.
#[cfg(test)]
pub(crate) fn widths<T: Element>(source: &'static Source) -> impl Iterator<Item = Program> {
    (0..=(WIDEST_PACK / size_of::<T>()).ilog2()).map(move |power| program::<T>(source, 1 << power))
}

/// A source for every width of every type of feature.
#[cfg(test)]
pub(crate) fn programs(source: &'static Source) -> Vec<Program> {
    let halves = widths::<half::f16>(source).chain(widths::<half::bf16>(source));
    halves.chain(widths::<f32>(source)).chain(widths::<f64>(source)).collect()
}

/// `Tiling` in a kernel.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Tiling {
    packs: u64,
    lanes: u32,
    height: u32,
}

mirror!(Tiling as "Tiling" in "packs.cuh" { packs, lanes, height });

impl Tiling {
    /// Blocks that take whole rows where they can.
    pub fn new(packs: usize) -> Self {
        let lanes = even_share(packs, THREADS);
        Self { packs: packs as u64, lanes: lanes as u32, height: (THREADS / lanes) as u32 }
    }

    /// Blocks that take up to `lanes` packs of exactly `height` rows.
    pub fn with_height(packs: usize, lanes: usize, height: usize) -> Self {
        Self { packs: packs as u64, lanes: even_share(packs, lanes) as u32, height: height as u32 }
    }

    /// A line of threads for each of `lines`, in at most `most_blocks` blocks along the rows.
    pub fn limited_launch(self, lines: usize, most_blocks: usize) -> Launch {
        let blocks = lines.div_ceil(self.height as usize).min(most_blocks);
        Launch::grid([blocks, self.packs.div_ceil(self.lanes.into()) as usize, 1], (self.lanes * self.height) as usize)
    }

    pub fn launch(self, lines: usize) -> Launch {
        self.limited_launch(lines, usize::MAX)
    }
}

/// The size of the fewest equal parts of `count` that hold at most `most`.
fn even_share(count: usize, most: usize) -> usize {
    count.div_ceil(count.div_ceil(most).max(1)).max(1)
}
