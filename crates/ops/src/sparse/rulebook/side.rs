//! Building one side of a rulebook on a GPU: a set of sites to look up, a table, and the order of its rows.

use polykern_gpu::{DeviceArray, Launch, Layout, Program, Ptr, Scratch, Slot, Source, Stream};

use super::geometry::GridMapping;
use super::{Side, tiles};
use crate::base::gpu::{mirror, source};
use crate::base::sort::Sorter;
use crate::{Index, Result};

static SITES: Source = source!("sites.cu", "sites.cuh", "mapping.cuh");
static NEIGHBORS: Source = source!("neighbors.cu", "sites.cuh", "mapping.cuh");

/// The table rows that a block of `find_neighbors` fills, and its threads.
const ROWS_PER_BLOCK: usize = 128;
/// As in neighbors.cu.
pub(super) const KEY_BITS: u32 = 16;

pub(super) fn entering<I: Index>(dims: usize) -> Program {
    Program::new(&SITES).with("DIMS", dims).with_type::<I>("Index")
}

pub(super) fn finding(dims: usize) -> Program {
    Program::new(&NEIGHBORS).with("DIMS", dims)
}

pub(super) fn thread_for_each(rows: usize) -> Launch {
    Launch::new(rows.div_ceil(256), 256)
}

/// The bits of the keys that neighbors.cu gives to rows.
pub(super) fn key_bits(offsets: usize) -> u32 {
    KEY_BITS.min(offsets as u32)
}

/// A set of sites.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Sites {
    coords: Ptr<i32>,
    slots: Ptr<u32>,
    filter: Ptr<u16>,
    slot_mask: u32,
    filter_mask: u32,
}

mirror!(Sites as "Sites" in "sites.cuh" { coords, slots, filter, slot_mask, filter_mask });

impl Sites {
    pub fn unfiltered(self) -> Self {
        Self { filter: Ptr::NULL, ..self }
    }
}

/// The scratch of a set, which must start as zeros.
pub(super) struct SetLayout {
    slots: Slot<u32>,
    filter: Option<Slot<u16>>,
    length: usize,
}

impl SetLayout {
    /// A filter helps only a mapping that does not divide by the stride.
    pub fn new(layout: &mut Layout, rows: usize, filtered: bool) -> Self {
        let length = (4 * rows).next_power_of_two().clamp(2, 1 << 31);
        Self { slots: layout.add(length), filter: filtered.then(|| layout.add(length)), length }
    }

    pub fn at(&self, scratch: &Scratch, coords: &DeviceArray<i32>) -> Sites {
        let (filter, mask) = (self.filter.map_or(Ptr::NULL, |filter| scratch.ptr(filter)), self.length as u32 - 1);
        Sites { coords: coords.ptr(), slots: scratch.ptr(self.slots), filter, slot_mask: mask, filter_mask: mask }
    }
}

/// The scratch for sorting a table's rows by a key, so that rows with the same offsets share a tile.
pub(super) struct Order<'a> {
    stream: &'a Stream,
    /// The rows' keys, the same sorted, and the rows in that order.
    arrays: [Slot<u32>; 3],
    sorter: Sorter<u32>,
}

impl<'a> Order<'a> {
    pub fn new(stream: &'a Stream, layout: &mut Layout, rows: usize, bits: u32) -> Self {
        let arrays = [(); 3].map(|()| layout.add(rows));
        Self { stream, arrays, sorter: Sorter::new(layout, rows, bits, stream.properties()) }
    }

    /// Allocates its layout. What has been added to that after this order starts as zeros.
    pub fn allocate(&self, mut layout: Layout) -> Result<Scratch> {
        let end = layout.add::<u8>(0);
        let scratch = Scratch::new(self.stream, &layout)?;
        let first = self.sorter.teams.pointers(&scratch).0.cast::<u8>();
        // SAFETY: that is the scratch from the sort's counters to its end.
        unsafe { self.stream.fill_bytes(first, (scratch.ptr(end).address() - first.address()) as usize, 0) }?;
        Ok(scratch)
    }

    pub fn keys(&self, scratch: &Scratch) -> Ptr<u32> {
        scratch.ptr(self.arrays[0])
    }

    /// The side with these sites in a grid, and this table. It `refines` the order by the upper bits of the keys.
    ///
    /// # Safety
    /// The order was made for the table's rows, has their keys, and has not been used yet.
    pub unsafe fn side(
        &self,
        scratch: &Scratch,
        (coords, shape): (DeviceArray<i32>, &[usize]),
        table: DeviceArray<i32>,
        refines: bool,
    ) -> Result<Side<DeviceArray<i32>>> {
        let [keys, sorted, order] = self.arrays.map(|slot| scratch.ptr(slot));
        // SAFETY: the caller's promise.
        let tiles = unsafe {
            self.sorter.run(self.stream, scratch, (keys, Ptr::NULL), (sorted, order))?;
            tiles::cut(self.stream, &table, order, refines.then_some(sorted))?
        };
        Ok(Side { coords, shape: shape.to_vec(), table, tiles: Some(tiles), first_rows: None })
    }

    /// The side whose table leads from these sites to the rows of a set. Unless `first_rows` is null, only the first
    /// row of each site is linked.
    ///
    /// # Safety
    /// The order was made for these sites and has not been used yet, and the set is filled.
    pub unsafe fn link(
        &self,
        scratch: &Scratch,
        (coords, shape): (DeviceArray<i32>, &[usize]),
        first_rows: Ptr<i32>,
        mapping: GridMapping,
        to: Sites,
    ) -> Result<Side<DeviceArray<i32>>> {
        let (rows, offsets) = (coords.shape()[0], mapping.axes.iter().map(|axis| axis.kernel as usize).product());
        let table = self.stream.empty(&[rows, offsets])?;
        let launch = Launch::new(rows.div_ceil(ROWS_PER_BLOCK), ROWS_PER_BLOCK);
        let arguments = (coords.ptr(), first_rows, rows as u32, mapping, to, table.ptr(), self.keys(scratch));
        // A strided rulebook serves a single layer, which would not repay a finer order.
        let refines = offsets > KEY_BITS as usize && mapping.is_unstrided();
        // SAFETY: a set holds only its own rows, and a warp writes its own rows of the results.
        unsafe {
            self.stream.launch(&finding(shape.len()), "find_neighbors", launch, arguments)?;
            self.side(scratch, (coords, shape), table, refines)
        }
    }
}
