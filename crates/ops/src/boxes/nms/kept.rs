//! The boxes that one class has kept on the CPU. Each full run of them is put in spatial order, so that a later box
//! skips most of its blocks by the hull around each.

use fearless_simd::Level;
use ndarray::ArrayView2;

use crate::base::boxes::Region;
use crate::base::boxes::upright::shared_area;
use crate::base::cpu;
use crate::base::spatial::kd_order;
use crate::boxes::hulls::{BLOCK, Hulls};
use crate::{Real, Result};

/// Blocks in a run. A longer run skips more, but leaves more boxes waiting for it to fill.
const RUN: usize = 64;

pub struct Kept<T, Label> {
    /// What the caller knows each box by, in the order of `hulls`.
    pub labels: Vec<Label>,
    hulls: Hulls<T>,
    /// The hull around each block of the ordered runs, which come first.
    around: Hulls<T>,
}

impl<T: Real, Label: Copy> Kept<T, Label> {
    pub fn with_capacity(count: usize) -> Result<Self> {
        let (hulls, around) = (Hulls::with_capacity(count)?, Hulls::with_capacity(count / BLOCK)?);
        Ok(Self { labels: cpu::reserve(&[count])?, hulls, around })
    }

    /// Adds a box. Ordering a run pays only if enough boxes are still `waiting` for their turn.
    #[inline]
    pub fn push(&mut self, level: Level, label: Label, region: Region<T>, waiting: usize) -> Result<()> {
        self.labels.push(label);
        self.hulls.push(region.hull, region.area);
        let is_full = self.labels.len().is_multiple_of(RUN * BLOCK);
        if is_full && waiting >= RUN * BLOCK { self.order_last_run(level) } else { Ok(()) }
    }

    #[inline(never)]
    fn order_last_run(&mut self, level: Level) -> Result<()> {
        let labels = self.labels.split_off(self.labels.len() - RUN * BLOCK);
        let (hulls, areas): (Vec<_>, Vec<_>) = self.hulls.pop_blocks(RUN).unzip();
        for block in kd_order(level, ArrayView2::from(&hulls[..]), BLOCK)?.chunks(BLOCK) {
            let mut around = hulls[block[0] as usize];
            for at in block.iter().map(|&at| at as usize) {
                self.labels.push(labels[at]);
                self.hulls.push(hulls[at], areas[at]);
                let [x1, y1, x2, y2] = hulls[at];
                around = [around[0].min(x1), around[1].min(y1), around[2].max(x2), around[3].max(y2)];
            }
            self.around.push(around, T::zero());
        }
        Ok(())
    }

    /// Whether a box passes the `test`, among those whose IoU with `own` may reach `threshold`.
    #[inline(always)]
    pub fn any(&self, own: &Region<T>, threshold: T, mut test: impl FnMut(Label) -> bool) -> bool {
        let filter = |hull, area| own.may_reach(hull, area, threshold);
        let mut passes = |at: usize| test(self.labels[at]);
        let in_runs = self.around.find(
            |hull, _| shared_area(own.hull, hull) > T::zero(),
            #[inline(always)]
            |block| self.hulls.find_in(block..block + 1, filter, &mut passes).is_some(),
        );
        in_runs.is_some() || self.hulls.find_in(self.around.len()..self.hulls.blocks.len(), filter, passes).is_some()
    }
}
