//! The hulls of many boxes, laid out so that the CPU tests one box against all of them with vector instructions.

use std::ops::Range;

use crate::base::boxes::Regions;
use crate::base::boxes::upright::Xyxy;
use crate::base::cpu;
use crate::{Real, Result};

/// Boxes in a block.
pub(super) const BLOCK: usize = 32;

/// x1, y1, x2, y2 and the area of each box. Unused places hold zeros, which overlap nothing.
pub(super) struct Block<T>([[T; BLOCK]; 5]);

impl<T: Real> Block<T> {
    #[inline(always)]
    pub fn hull(&self, at: usize) -> Xyxy<T> {
        [self.0[0][at], self.0[1][at], self.0[2][at], self.0[3][at]]
    }
}

pub(super) struct Hulls<T> {
    pub blocks: Vec<Block<T>>,
    count: usize,
}

impl<T: Real> Hulls<T> {
    pub fn with_capacity(count: usize) -> Result<Self> {
        Ok(Self { blocks: cpu::reserve(&[count.div_ceil(BLOCK)])?, count: 0 })
    }

    pub fn of(regions: Regions<T>) -> Result<Self> {
        let mut hulls = Self::with_capacity(regions.len())?;
        regions.iter().for_each(|region| hulls.push(region.hull, region.area));
        Ok(hulls)
    }

    pub fn len(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn push(&mut self, [x1, y1, x2, y2]: Xyxy<T>, area: T) {
        let (block, place) = (self.count / BLOCK, self.count % BLOCK);
        if place == 0 {
            self.blocks.push(Block([[T::zero(); BLOCK]; 5]));
        }
        for (column, value) in self.blocks[block].0.iter_mut().zip([x1, y1, x2, y2, area]) {
            column[place] = value;
        }
        self.count += 1;
    }

    /// Removes the last blocks, which must be full, and gives their hulls and areas.
    pub fn pop_blocks(&mut self, blocks: usize) -> impl Iterator<Item = (Xyxy<T>, T)> {
        self.count -= blocks * BLOCK;
        let popped = self.blocks.drain(self.count / BLOCK..);
        popped.flat_map(|block| (0..BLOCK).map(move |place| (block.hull(place), block.0[4][place])))
    }

    /// The first box whose hull and area pass the quick `filter`, and whose index passes the `test`.
    #[inline(always)]
    pub fn find(&self, filter: impl Fn(Xyxy<T>, T) -> bool, test: impl FnMut(usize) -> bool) -> Option<usize> {
        self.find_in(0..self.blocks.len(), filter, test)
    }

    /// As `find`, among the boxes of some blocks.
    #[inline(always)]
    pub fn find_in(
        &self,
        blocks: Range<usize>,
        filter: impl Fn(Xyxy<T>, T) -> bool,
        mut test: impl FnMut(usize) -> bool,
    ) -> Option<usize> {
        for (number, block) in blocks.clone().zip(&self.blocks[blocks]) {
            let mut passed = 0_u32;
            for place in 0..BLOCK {
                passed |= u32::from(filter(block.hull(place), block.0[4][place])) << place;
            }
            while passed != 0 {
                let at = number * BLOCK + passed.trailing_zeros() as usize;
                if at < self.count && test(at) {
                    return Some(at);
                }
                passed &= passed - 1;
            }
        }
        None
    }
}
