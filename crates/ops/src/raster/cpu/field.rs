//! A tile's squared distances to the outline, in blocks of 4 × 4 pixels, and what follows from them.

use fearless_simd::prelude::*;

use super::band::{Area, Piece, Tile};
use super::lanes::{Block, Vector, decay, position, sum_each};
use super::{BLOCK, BLOCKS, Pull, TILE};
use crate::Real;
use crate::raster::Mode;
use crate::raster::settings::Falloff;
use crate::raster::shape::Edge;

type Blocks<T> = [Block<T>; BLOCKS * BLOCKS];

/// A vector of pixels, and the way to them from their nearest points on an edge, which are at `t` along it.
struct Offset<V> {
    pixel: [V; 2],
    x: V,
    y: V,
    t: V,
    squared: V,
}

/// For each width of a rectangle of blocks, their distances from its first. One loop over these has fewer ends for
/// the processor to guess than two loops have.
static RECTANGLES: [[u8; BLOCKS * BLOCKS]; BLOCKS] = {
    let (mut table, mut entry) = ([[0; _]; _], 0);
    while entry < BLOCKS.pow(3) {
        let (width, at) = (entry % BLOCKS + 1, entry / BLOCKS);
        table[width - 1][at] = (at / width * BLOCKS + at % width) as u8;
        entry += 1;
    }
    table
};

/// The coordinates of a tile's pixels, for each column and each row of blocks.
struct Grid<T>([[Block<T>; BLOCKS]; 2]);

impl<T: Real> Grid<T> {
    fn new() -> Self {
        Self([[Block::splat(T::nan()); _]; _])
    }

    #[inline(always)]
    fn is_at(&self, area: &Area) -> bool {
        [self.0[0][0].0[0], self.0[1][0].0[0]] == [position(area.columns.start), position(area.rows.start)]
    }

    #[inline(always)]
    fn place(&mut self, area: &Area) {
        let across = Block::from_fn(|pixel| position::<T>(area.columns.start + pixel % BLOCK));
        let down = Block::from_fn(|pixel| position::<T>(area.rows.start + pixel / BLOCK));
        for (blocks, first) in self.0.iter_mut().zip([across, down]) {
            for (index, block) in blocks.iter_mut().enumerate() {
                *block = Block::from_fn(|pixel| first.0[pixel] + position::<T>(index * BLOCK));
            }
        }
    }

    /// Calls `visit(block, first pixel, offset)` for each vector of a piece.
    #[inline(always)]
    fn for_each_vector<S: Simd>(
        &self,
        simd: S,
        tile: &Tile<'_, T>,
        piece: &Piece,
        mut visit: impl FnMut(usize, usize, Offset<Vector<T, S>>),
    ) {
        let (edge, [along_x, along_y]) = (tile.edges.get(piece.edge), tile.edges.along(piece.edge));
        let [dx, dy] = edge.step();
        for &distance in &RECTANGLES[piece.across - 1][..piece.across * piece.down] {
            let block = (piece.first + usize::from(distance)) % (BLOCKS * BLOCKS);
            for start in Block::<T>::starts::<S>() {
                let pixel = [self.0[0][block % BLOCKS].load(simd, start), self.0[1][block / BLOCKS].load(simd, start)];
                let (px, py) = (pixel[0] - edge.from[0], pixel[1] - edge.from[1]);
                let t = px.mul_add(along_x, py * along_y).max(T::zero()).min(T::one());
                let (x, y) = (t.mul_add(-dx, px), t.mul_add(-dy, py));
                visit(block, start, Offset { pixel, x, y, t, squared: x.mul_add(x, y * y) });
            }
        }
    }
}

pub(super) struct Field<T> {
    /// The cutoff, but in the blocks that have been measured against an edge.
    squared: Blocks<T>,
    /// A bit for each of those.
    measured: [u64; BLOCKS * BLOCKS / 64],
    /// What each measured pixel's offset is to be multiplied by to give its share of the gradient.
    weights: Blocks<T>,
    grid: Grid<T>,
    falloff: Falloff<T>,
    mode: Mode,
}

impl<T: Real> Field<T> {
    pub fn new(mode: Mode, falloff: Falloff<T>) -> Self {
        let (far, zero) = (Block::splat(falloff.cutoff), Block::splat(T::zero()));
        Self { squared: [far; _], measured: [0; _], weights: [zero; _], grid: Grid::new(), falloff, mode }
    }

    /// Forgets the tile before, and measures this one's pieces. `announce` hears early of each block's corner.
    #[inline(always)]
    pub fn measure<S: Simd>(&mut self, simd: S, tile: &Tile<'_, T>, announce: impl Fn((usize, usize))) {
        for block in set_bits(std::mem::take(&mut self.measured)) {
            self.squared[block] = Block::splat(self.falloff.cutoff);
        }
        // A batch of small images has the same tile over and over.
        if !tile.pieces.is_empty() && !self.grid.is_at(&tile.area) {
            self.grid.place(&tile.area);
        }
        for piece in tile.pieces {
            self.grid.for_each_vector(
                simd,
                tile,
                piece,
                #[inline(always)]
                |block, start, offset| {
                    if start == 0 {
                        self.measured[block / 64] |= 1 << (block % 64);
                        announce(corner_of(block));
                    }
                    let block = &mut self.squared[block];
                    block.store::<S>(start, block.load(simd, start).min(offset.squared));
                },
            );
        }
    }

    /// exp(−d²/τ), and zero from where it no longer shows.
    #[inline(always)]
    fn nearness<S: Simd>(&self, squared: Vector<T, S>) -> Vector<T, S> {
        let zero = Vector::<T, S>::splat(squared.token(), T::zero());
        squared.simd_lt(self.falloff.cutoff).select(decay::<T, S>(squared * self.falloff.sharpness), zero)
    }

    /// Writes the tile to `pixels`, which start at its top left corner, have `stride` to a row, and are zero.
    #[inline(always)]
    pub fn render<S: Simd>(&self, simd: S, tile: &Tile<'_, T>, pixels: &mut [T], stride: usize) {
        let (width, height, lanes) = (tile.area.columns.len(), tile.area.rows.len(), Vector::<T, S>::LEN);
        let [zero, one] = [T::zero(), T::one()].map(|value| Vector::<T, S>::splat(simd, value));
        if matches!(self.mode, Mode::Mask | Mode::HardMask) {
            for (row, &bits) in tile.inside[..height].iter().enumerate().filter(|(_, bits)| **bits != 0) {
                let row = &mut pixels[row * stride..][..width];
                for vector in 0..TILE / lanes {
                    if let Some(pixels) = row.get_mut(vector * lanes..(vector + 1) * lanes) {
                        lanes_of::<T, S>(simd, bits >> (vector * lanes)).select(one, zero).store_slice(pixels);
                    }
                }
                for (column, pixel) in row.iter_mut().enumerate().skip(width / lanes * lanes) {
                    *pixel = position::<T>((bits >> column & 1) as usize);
                }
            }
        }
        for block in set_bits(self.measured) {
            let (inside, mut values) = (inside_of(tile, block), Block::splat(T::zero()));
            for start in Block::<T>::starts::<S>() {
                let (squared, inside) =
                    (self.squared[block].load(simd, start), lanes_of::<T, S>(simd, inside >> start));
                let value = match self.mode {
                    Mode::SignedDistance => inside.select(squared.sqrt(), -squared.sqrt()),
                    Mode::Boundary => self.nearness::<S>(squared),
                    _ => {
                        let near = self.nearness::<S>(squared);
                        let spill = near / (one + near);
                        inside.select(one - spill, spill)
                    }
                };
                values.store::<S>(start, value);
            }
            let (left, top) = corner_of(block);
            for (row, values) in (top..height).zip(values.0.as_chunks::<BLOCK>().0) {
                copy_run(values, &mut pixels[row * stride + left..], width - left);
            }
        }
    }

    /// Sets the weights. `upstream` is the loss's gradient for the pixels, laid out as they are for `render`.
    #[inline(always)]
    pub fn weigh<S: Simd>(&mut self, simd: S, tile: &Tile<'_, T>, upstream: &[T], stride: usize) {
        let (width, height) = (tile.area.columns.len(), tile.area.rows.len());
        let zero = Vector::<T, S>::splat(simd, T::zero());
        // A pass of its own, as loading a vector right after storing its parts stalls.
        for block in set_bits(self.measured) {
            let (left, top) = corner_of(block);
            self.weights[block] = Block::splat(T::zero());
            for (row, weights) in (top..height).zip(self.weights[block].0.as_chunks_mut::<BLOCK>().0) {
                copy_run(&upstream[row * stride + left..], weights, width - left);
            }
        }
        for block in set_bits(self.measured) {
            let inside = if self.mode == Mode::Boundary { 0 } else { inside_of(tile, block) };
            for start in Block::<T>::starts::<S>() {
                let (squared, upstream) =
                    (self.squared[block].load(simd, start), self.weights[block].load(simd, start));
                let mut weight = lanes_of::<T, S>(simd, inside >> start).select(-upstream, upstream);
                if self.mode != Mode::SignedDistance {
                    let near = self.nearness::<S>(squared);
                    let slope =
                        if self.mode == Mode::Mask { near / ((near + T::one()) * (near + T::one())) } else { near };
                    let slope = slope * (self.falloff.sharpness + self.falloff.sharpness);
                    weight = squared.simd_lt(self.falloff.cutoff).select(weight * slope, zero);
                }
                self.weights[block].store::<S>(start, weight);
            }
        }
    }

    /// Adds to each edge's pull the shares of the pixels that it is nearest to.
    #[inline(always)]
    pub fn gather<S: Simd>(&mut self, simd: S, tile: &Tile<'_, T>, pulls: &mut [Pull<T>]) {
        let zero = Vector::<T, S>::splat(simd, T::zero());
        for piece in tile.pieces {
            let mut sums = [zero; 4];
            self.grid.for_each_vector(
                simd,
                tile,
                piece,
                #[inline(always)]
                |block, start, offset| {
                    // The same arithmetic gave the minimum. The first edge that meets it takes the pixel's weight away.
                    let nearest = offset.squared.simd_eq(self.squared[block].load(simd, start));
                    let untaken = self.weights[block].load(simd, start);
                    let weight = nearest.select(untaken, zero);
                    self.weights[block].store::<S>(start, untaken - weight);
                    let [x, y] = match self.mode {
                        Mode::SignedDistance if nearest.all_false() => return,
                        Mode::SignedDistance => direction::<T, S>(&tile.edges.get(piece.edge), &offset),
                        _ => [offset.x, offset.y],
                    };
                    let (x, y) = (weight * x, weight * y);
                    sums = [sums[0] + x, sums[1] + y, offset.t.mul_add(x, sums[2]), offset.t.mul_add(y, sums[3])];
                },
            );
            let shares = sum_each::<T, S>([sums[0] - sums[2], sums[1] - sums[3], sums[2], sums[3]]);
            pulls[piece.edge].1.iter_mut().zip(shares).for_each(|(pull, share)| *pull += share);
        }
    }
}

/// Copies a block's row, or what of it is in the image, which has `room` more columns.
#[inline(always)]
fn copy_run<T: Copy>(from: &[T], to: &mut [T], room: usize) {
    if room >= BLOCK { to[..BLOCK].copy_from_slice(&from[..BLOCK]) } else { (0..room).for_each(|at| to[at] = from[at]) }
}

/// The offset as a unit vector.
///
/// On the outline the offset is rounding noise. The normal is not, and its side comes from the test for being inside.
#[inline(always)]
fn direction<T: Real, S: Simd>(edge: &Edge<T>, offset: &Offset<Vector<T, S>>) -> [Vector<T, S>; 2] {
    let splat = |value| Vector::<T, S>::splat(offset.t.token(), value);
    let ((top, bottom), [column, row]) = (edge.downwards(), offset.pixel);
    let (dx, dy) = (bottom[0] - top[0], bottom[1] - top[1]);
    let (left, normal) = if dy == T::zero() {
        (row.simd_ge(top[1]), [dy, dx.abs()])
    } else {
        (column.simd_lt(edge.crossings::<S>(row)), [-dy, dx])
    };
    let beside = offset.t.simd_gt(T::zero()) & offset.t.simd_lt(T::one());
    let x = beside.select(left.select(splat(normal[0]), splat(-normal[0])), offset.x);
    let y = beside.select(left.select(splat(normal[1]), splat(-normal[1])), offset.y);
    let squared = x.mul_add(x, y * y);
    let scale = squared.simd_gt(T::of(1e-30)).select(squared.sqrt().recip(), splat(T::zero()));
    [x * scale, y * scale]
}

#[inline(always)]
fn lanes_of<T: Real, S: Simd>(simd: S, bits: u64) -> <Vector<T, S> as SimdBase<S>>::Mask {
    SimdMask::from_bitmask(simd, bits)
}

#[inline(always)]
fn corner_of(block: usize) -> (usize, usize) {
    (block % BLOCKS * BLOCK, block / BLOCKS % BLOCKS * BLOCK)
}

/// A bit for each pixel of a block.
#[inline(always)]
fn inside_of<T>(tile: &Tile<'_, T>, block: usize) -> u64 {
    let (left, top) = corner_of(block);
    (0..BLOCK).fold(0, |bits, row| bits | (tile.inside[top + row] >> left & 15) << (row * BLOCK))
}

#[inline(always)]
fn set_bits(words: [u64; 4]) -> impl Iterator<Item = usize> {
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
