//! A bit for each of some heights, with ranges of them flipped in logarithmic time: a Fenwick tree.

use crate::Result;
use crate::raster::scratch::grow;

#[derive(Default)]
pub(super) struct Parities {
    heights: Vec<f64>,
    tree: Vec<bool>,
}

impl Parities {
    /// Starts with a zero for each of these heights.
    pub fn reset(&mut self, heights: impl ExactSizeIterator<Item = f64>) -> Result<()> {
        self.heights.clear();
        self.tree.clear();
        grow(&mut self.heights, heights.len())?;
        grow(&mut self.tree, heights.len())?;
        self.tree.resize(heights.len(), false);
        self.heights.extend(heights);
        self.heights.sort_unstable_by(f64::total_cmp);
        Ok(())
    }

    /// Flips the bits from the first height up to, but not including, the second.
    pub fn flip_between(&mut self, range: [f64; 2]) {
        for end in range {
            let mut at = self.heights.partition_point(|&height| height < end);
            while let Some(bit) = self.tree.get_mut(at) {
                *bit ^= true;
                at |= at + 1;
            }
        }
    }

    #[inline]
    pub fn at(&self, height: f64) -> bool {
        let (mut count, mut bit) = (self.heights.partition_point(|&other| other <= height), false);
        while count > 0 {
            bit ^= self.tree[count - 1];
            count &= count - 1;
        }
        bit
    }
}
