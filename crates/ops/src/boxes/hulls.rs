//! The hulls of many boxes, laid out so that the CPU tests one box against all of them with vector instructions.

use crate::base::boxes::upright::Xyxy;
use crate::base::boxes::{Region, Regions};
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
        regions.iter().for_each(|region| hulls.push(region));
        Ok(hulls)
    }

    #[inline]
    pub fn push(&mut self, Region { hull: [x1, y1, x2, y2], area, .. }: Region<T>) {
        let (block, place) = (self.count / BLOCK, self.count % BLOCK);
        if place == 0 {
            self.blocks.push(Block([[T::zero(); BLOCK]; 5]));
        }
        for (column, value) in self.blocks[block].0.iter_mut().zip([x1, y1, x2, y2, area]) {
            column[place] = value;
        }
        self.count += 1;
    }

    /// The first box whose hull and area pass the quick `filter`, and whose index passes the `test`.
    #[inline(always)]
    pub fn find(&self, filter: impl Fn(Xyxy<T>, T) -> bool, mut test: impl FnMut(usize) -> bool) -> Option<usize> {
        for (number, block) in self.blocks.iter().enumerate() {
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
