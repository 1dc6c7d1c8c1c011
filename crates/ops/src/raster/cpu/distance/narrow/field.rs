//! A tile's squared distances to the outline, in blocks of 4 × 4 pixels, and what follows from them.

use fearless_simd::prelude::*;

use super::candidates::Candidates;
use super::pixels::{Window, bits_of, by_blocks, corner_of};
use crate::base::cpu::Progress;
use crate::raster::cpu::distance::band::Tile;
use crate::raster::cpu::distance::edges::{Offset, Segments};
use crate::raster::cpu::distance::shading::Shading;
use crate::raster::cpu::gradient::{EdgeGradient, add_shares};
use crate::raster::cpu::lanes::{Block, Vector, lanes_of, position, sum_each, tag, untag};
use crate::raster::cpu::prefetcher::Prefetcher;
use crate::raster::cpu::tiles::{BLOCK, BLOCKS, Region};
use crate::raster::scratch::in_parts;
use crate::{Real, Result};

/// Candidates are numbered with positive float32 values, of which there are about twice this many.
pub(super) const MOST_CANDIDATES: usize = 1 << 30;

/// The candidates whose blocks are listed at a time.
const LISTED: usize = 64;

/// Padded so that a patch may start at any block index below 256, which lets the compiler drop bounds checks.
type Blocks<T> = [Block<T>; BLOCKS * BLOCKS + BLOCKS + 1];

/// The coordinates of a tile's pixels, for each column and each row of blocks.
struct Grid<T>([[Block<T>; BLOCKS + 1]; 2]);

impl<T: Real> Grid<T> {
    #[inline(always)]
    fn move_to(&mut self, region: &Region) {
        let across = Block::from_fn(|pixel| position::<T>(region.columns.start + pixel % BLOCK));
        let down = Block::from_fn(|pixel| position::<T>(region.rows.start + pixel / BLOCK));
        for (blocks, first) in self.0.iter_mut().zip([across, down]) {
            // A batch of small images has the same tile over and over.
            if blocks[0].0[0] != first.0[0] {
                for (index, block) in blocks.iter_mut().enumerate() {
                    *block = Block::from_fn(|pixel| first.0[pixel] + position::<T>(index * BLOCK));
                }
            }
        }
    }

    /// Calls `visit(block, first pixel, offset)` for each vector of a patch.
    #[inline(always)]
    fn for_each_vector<S: Simd>(
        &self,
        &Candidate { edge, first, .. }: &Candidate<Vector<T, S>>,
        mut visit: impl FnMut(usize, usize, Offset<Vector<T, S>>),
    ) {
        let (simd, lanes) = (edge.index.token(), Vector::<T, S>::LEN);
        // The vectors of a block have the same columns, unless they are shorter than its rows.
        for part in 0..BLOCK.div_ceil(lanes) {
            let columns = &self.0[0][first % BLOCKS..];
            let columns = [columns[0].load(simd, part * lanes), columns[1].load(simd, part * lanes)];
            for down in 0..2 {
                for vector in 0..BLOCK * BLOCK / lanes.max(BLOCK) {
                    let start = vector * lanes.max(BLOCK) + part * lanes;
                    let (rows, block) = (self.0[1][first / BLOCKS + down].load(simd, start), first + down * BLOCKS);
                    visit(block, start, edge.offset_to([columns[0], rows]));
                    visit(block + 1, start, edge.offset_to([columns[1], rows]));
                }
            }
        }
    }
}

struct Candidate<V> {
    /// Its [`number_of`] and its edge, in all lanes.
    number: V,
    edge: Segments<V>,
    /// The patch's first block.
    first: usize,
}

#[inline(always)]
fn for_each_candidate<T: Real, S: Simd>(
    simd: S,
    tile: &Tile<'_, T>,
    candidates: &Candidates<T>,
    mut visit: impl FnMut(Candidate<Vector<T, S>>),
) -> Result<()> {
    let ([indices, patches], columns) = (candidates.slices(), tile.edges.segments.slices());
    let (mut number, one) = (Vector::<T, S>::splat(simd, number_of(0)), Vector::<T, S>::splat(simd, tag(1)));
    in_parts(
        indices.len(),
        #[inline(always)]
        |part| {
            for (&index, &first) in indices[part.clone()].iter().zip(&patches[part]) {
                let (index, first) = (untag(index), untag(first) % (BLOCKS * BLOCKS));
                visit(Candidate { number, edge: Segments::splat::<S>(simd, &Segments::of(&columns, index)), first });
                number = Vector::<T, S>::from_bits(number.to_bits() + one.to_bits());
            }
            Ok(())
        },
    )
}

pub(super) struct DistanceField<T> {
    /// The squared distances. Outside the near blocks they equal the cutoff.
    squared: Blocks<T>,
    /// For a backward pass, the number of the candidate that is nearest to each pixel, or zero.
    owners: Blocks<T>,
    /// What each near pixel's offset is to be multiplied by to give its share of the gradient.
    weights: Blocks<T>,
    /// For each run of listed candidates with the same edge, four vectors of sums.
    runs: [[Block<T>; 4]; LISTED],
    /// The blocks with a pixel that is within reach of the outline, and their number.
    near: ([u8; BLOCKS * BLOCKS], usize),
    /// A bit for each pixel, [`by_blocks`].
    inside: [[u64; BLOCK]; BLOCKS],
    grid: Grid<T>,
    shading: Shading<T>,
}

impl<T: Real> DistanceField<T> {
    pub fn new(shading: Shading<T>) -> Self {
        let [far, zero, unset] = [shading.falloff.cutoff, T::zero(), T::nan()].map(Block::splat);
        let grid = Grid([[unset; _]; _]);
        Self {
            squared: [far; _],
            owners: [zero; _],
            weights: [zero; _],
            runs: [[zero; _]; _],
            near: ([0; _], 0),
            inside: [[0; _]; _],
            grid,
            shading,
        }
    }

    /// Finds a tile's distances. `on_patch` is called with each patch's corner, so that the caller can prefetch.
    #[inline(always)]
    pub fn measure<S: Simd, const OWNERS: bool>(
        &mut self,
        simd: S,
        tile: &Tile<'_, T>,
        candidates: &Candidates<T>,
        mut on_patch: impl FnMut([usize; 2]),
    ) -> Result<()> {
        let (cutoff, Self { squared, owners, near: (near, count), grid, .. }) =
            (self.shading.falloff.cutoff, &mut *self);
        for &block in &near[..*count] {
            squared[usize::from(block)] = Block::splat(cutoff);
            if OWNERS {
                owners[usize::from(block)] = Block::splat(T::zero());
            }
        }
        grid.move_to(&tile.region);
        let (no_owner, mut firsts) = (Vector::<T, S>::splat(simd, T::zero()), [0; BLOCKS * BLOCKS / 64]);
        for_each_candidate(
            simd,
            tile,
            candidates,
            #[inline(always)]
            |candidate| {
                on_patch(corner_of(candidate.first));
                firsts[candidate.first / 64] |= 1 << (candidate.first % 64);
                grid.for_each_vector::<S>(
                    &candidate,
                    #[inline(always)]
                    |block, start, offset| {
                        let least = squared[block].load(simd, start);
                        squared[block].store::<S>(start, offset.squared.min(least));
                        if OWNERS {
                            // Later candidates have larger numbers, so `max` keeps the last one that was nearer. A
                            // select would become a masked store, which is slow on AMD.
                            let claim = offset.squared.simd_lt(least).select(candidate.number, no_owner);
                            owners[block].store::<S>(start, claim.max(owners[block].load(simd, start)));
                        }
                    },
                );
            },
        )?;
        let mut found = 0;
        for block in patch_blocks(firsts) {
            let mut least = squared[block].load(simd, 0);
            for start in Block::<T>::starts::<S>() {
                least = least.min(squared[block].load(simd, start));
            }
            near[found % (BLOCKS * BLOCKS)] = block as u8;
            found += usize::from(least.simd_lt(cutoff).any_true());
        }
        *count = found;
        for (blocks, &rows) in self.inside.iter_mut().zip(tile.inside.as_chunks().0) {
            *blocks = by_blocks(rows);
        }
        Ok(())
    }

    /// Writes the near blocks to `pixels`, which start at the tile's top left corner and have `stride` to a row.
    #[inline(always)]
    pub fn render<S: Simd>(
        &self,
        simd: S,
        tile: &Tile<'_, T>,
        pixels: &mut [T],
        stride: usize,
        prefetcher: &mut Prefetcher,
    ) {
        let (shading, window) = (self.shading, Window::new(&tile.region, pixels.len(), stride));
        for &block in &self.near.0[..self.near.1] {
            prefetcher.fetch::<1>();
            let (block, mut values) = (usize::from(block), Block::splat(T::zero()));
            for start in Block::<T>::starts::<S>() {
                let squared = self.squared[block].load(simd, start);
                let inside = lanes_of::<T, S>(simd, bits_of(&self.inside, block) >> start);
                values.store::<S>(start, shading.value::<S>(squared, inside));
            }
            window.for_each_run(
                block,
                #[inline(always)]
                |pixel, at, length| {
                    // SAFETY: the window lies within `pixels`, and the run within a block.
                    unsafe {
                        pixels.as_mut_ptr().add(at).copy_from_nonoverlapping(values.0.as_ptr().add(pixel), length)
                    };
                },
            );
        }
    }

    /// Sets the weights. `upstream` is the loss's gradient for the pixels, laid out as they are for `render`.
    #[inline(always)]
    pub fn set_weights<S: Simd>(
        &mut self,
        simd: S,
        tile: &Tile<'_, T>,
        upstream: &[T],
        stride: usize,
        prefetcher: &mut Prefetcher,
    ) {
        let shading = self.shading;
        let (window, near) = (Window::new(&tile.region, upstream.len(), stride), &self.near.0[..self.near.1]);
        // A pass of its own, as loading a vector right after storing its parts stalls.
        for &block in near {
            let weights = &mut self.weights[usize::from(block)].0;
            if !window.holds(block.into()) {
                weights.fill(T::zero());
            }
            window.for_each_run(
                block.into(),
                #[inline(always)]
                |pixel, at, length| {
                    // SAFETY: the window lies within `upstream`, and the run within a block.
                    unsafe {
                        weights.as_mut_ptr().add(pixel).copy_from_nonoverlapping(upstream.as_ptr().add(at), length)
                    };
                },
            );
        }
        for &block in near {
            prefetcher.fetch::<1>();
            let (block, inside) = (usize::from(block), bits_of(&self.inside, block.into()));
            for start in Block::<T>::starts::<S>() {
                let (squared, upstream) =
                    (self.squared[block].load(simd, start), self.weights[block].load(simd, start));
                let weight = shading.weight::<S>(squared, lanes_of::<T, S>(simd, inside >> start), upstream);
                self.weights[block].store::<S>(start, weight);
            }
        }
    }

    /// Adds to each edge's gradient that of the pixels that it is nearest to.
    ///
    /// Few of a candidate's blocks have such pixels, and summing lanes is slow. So those blocks are listed first, and
    /// the lanes are summed once for each run of the same edge. No step has a branch to mispredict.
    #[inline(always)]
    pub fn add_gradients<S: Simd>(
        &mut self,
        simd: S,
        tile: &Tile<'_, T>,
        candidates: &Candidates<T>,
        gradients: &mut [EdgeGradient<T>],
        prefetcher: &mut Prefetcher,
    ) -> Result<()> {
        let (Self { weights, owners, grid, runs, .. }, zero) = (self, Vector::<T, S>::splat(simd, T::zero()));
        let ([indices, patches], columns) = (candidates.slices(), tile.edges.segments.slices());
        let (mut owning, mut edge_of_run, mut progress) = ([(0, 0); 4 * LISTED], [0; LISTED], Progress::default());
        for (list, (indices, patches)) in indices.chunks(LISTED).zip(patches.chunks(LISTED)).enumerate() {
            progress.advance(10 * LISTED)?;
            let mut count = 0;
            for (at, &first) in patches.iter().enumerate() {
                prefetcher.fetch::<1>();
                let (first, number) = (untag(first) % (BLOCKS * BLOCKS), number_of::<T>(list * LISTED + at));
                for block in [first, first + 1, first + BLOCKS, first + BLOCKS + 1] {
                    let mut owns = owners[block].load(simd, 0).simd_eq(number);
                    for start in Block::<T>::starts::<S>() {
                        owns |= owners[block].load(simd, start).simd_eq(number);
                    }
                    owning[count % (4 * LISTED)] = (at as u8, block as u8);
                    count += usize::from(owns.any_true());
                }
            }

            // The sum of the owned pixels' gradients, and the share of the edge's end.
            let (mut sums, mut run, mut latest) = ([zero; 4], usize::MAX, usize::MAX);
            for &(at, block) in &owning[..count] {
                let (block, index, number) = (
                    usize::from(block),
                    untag(indices[usize::from(at)]),
                    number_of::<T>(list * LISTED + usize::from(at)),
                );
                let (edge, is_new) =
                    (Segments::<Vector<T, S>>::splat::<S>(simd, &Segments::of(&columns, index)), index != latest);
                let goes_on = lanes_of::<T, S>(simd, u64::from(is_new).wrapping_sub(1));
                (run, latest) = (run.wrapping_add(is_new.into()) % LISTED, index);
                for sum in &mut sums {
                    *sum = goes_on.select(*sum, zero);
                }
                for start in Block::<T>::starts::<S>() {
                    let pixels =
                        [grid.0[0][block % BLOCKS].load(simd, start), grid.0[1][block / BLOCKS].load(simd, start)];
                    let Offset { x, y, t, .. } = edge.offset_to(pixels);
                    let owns = owners[block].load(simd, start).simd_eq(number);
                    let weight = owns.select(weights[block].load(simd, start), zero);
                    let for_end = weight * t;
                    sums = [
                        x.mul_add(weight, sums[0]),
                        y.mul_add(weight, sums[1]),
                        x.mul_add(for_end, sums[2]),
                        y.mul_add(for_end, sums[3]),
                    ];
                }
                edge_of_run[run] = index;
                for (kept, &sum) in runs[run].iter_mut().zip(&sums) {
                    kept.store::<S>(0, sum);
                }
            }

            for ([x, y, end_x, end_y], &index) in runs.iter().zip(&edge_of_run[..run.wrapping_add(1)]) {
                let [x, y, end_x, end_y] = [x.load(simd, 0), y.load(simd, 0), end_x.load(simd, 0), end_y.load(simd, 0)];
                add_shares(&mut gradients[index], sum_each::<T, S>([x - end_x, y - end_y, end_x, end_y]));
            }
        }
        Ok(())
    }
}

/// A candidate's number as an owner: the least normal number for the first, and the next higher one for each after it.
#[inline(always)]
fn number_of<T: Real>(candidate: usize) -> T {
    tag(untag(T::min_positive_value()) + candidate)
}

/// The blocks of the patches that start at these, each once.
#[inline(always)]
fn patch_blocks(firsts: [u64; BLOCKS * BLOCKS / 64]) -> impl Iterator<Item = usize> {
    let (mut words, mut above) = (firsts, 0);
    for word in &mut words {
        let upper = *word | *word << 1;
        (*word, above) = (upper | upper << BLOCKS | above, upper >> (64 - BLOCKS));
    }
    let (mut word, mut bits) = (0, words[0]);
    std::iter::from_fn(move || {
        while bits == 0 {
            word += 1;
            bits = *words.get(word)?;
        }
        let bit = bits.trailing_zeros() as usize;
        bits &= bits - 1;
        Some(word * 64 + bit)
    })
}
