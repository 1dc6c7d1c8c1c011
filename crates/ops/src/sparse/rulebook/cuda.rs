//! Rulebooks on a GPU.

use polykern_gpu::{DeviceArray, Launch, Layout, Program, Ptr, Scratch, Source, Stream, View};

use super::geometry::{Geometry, Walk};
use super::{RulebookOptions, Side, cpu, tiles};
use crate::batch::flat;
use crate::cuda::{begin, source};
use crate::sort::sort_pairs;
use crate::{Error, Index, Result};

static SITES: Source = source!("sites.cu", "tiles.cuh");

const THREADS: usize = 256;
/// The table rows that a block of `find_neighbors` fills.
const ROWS_PER_BLOCK: usize = 128;
/// The slots that a block of `list_outputs` reads.
const SLOTS_PER_BLOCK: usize = 8 * THREADS;
/// The width of `sort_key` in sites.cu.
const KEY_BITS: u32 = 24;

/// A [`Rulebook`](crate::sparse::Rulebook) on a GPU.
pub type Rulebook = super::Rulebook<DeviceArray<i32>>;

impl Rulebook {
    /// The inputs' sites, `[N, 1 + dims]`.
    pub fn in_coords(&self) -> View<'_, i32> {
        self.inputs().coords.view()
    }

    /// The outputs' sites, `[M, 1 + dims]`.
    pub fn out_coords(&self) -> View<'_, i32> {
        self.outputs.coords.view()
    }

    /// `[M, K]`: the input row that each output reads at each offset of the kernel, in C order, or −1.
    pub fn neighbors(&self) -> View<'_, i32> {
        self.outputs.table.view()
    }

    /// `[N, K]`: the output rows that read each input, in no promised order, and −1 elsewhere.
    pub fn readers(&self) -> View<'_, i32> {
        self.inputs().table.view()
    }
}

pub(super) fn program<I: Index>(dims: usize) -> Program {
    Program::new(&SITES).with("DIMS", dims).with_type::<I>("Index")
}

/// Distinct sites and their hash table, which lives in a `Scratch`.
#[derive(Clone, Copy)]
struct Sites {
    coords: Ptr<i32>,
    rows: usize,
    slots: Ptr<u32>,
}

/// Most probes are for absent sites, and end at once only if the table is nearly empty.
fn slot_count(rows: usize) -> usize {
    (6 * rows).next_power_of_two().min(1 << 31)
}

/// Scratch with every bit set, which marks hash slots as empty.
fn blank(stream: &Stream, layout: &Layout, first: polykern_gpu::Slot<u32>) -> Result<Scratch> {
    let scratch = Scratch::new(stream, layout)?;
    // SAFETY: `first` is the start of the allocation.
    unsafe { stream.fill_bytes(scratch.ptr(first).cast::<u8>(), layout.bytes(), 0xff) }?;
    Ok(scratch)
}

/// [`rulebook`](crate::sparse::rulebook()) on a GPU, with the same result.
///
/// It waits for the stream once, to count the outputs and to report bad coordinates.
pub fn rulebook<I: Index>(
    stream: &Stream,
    coords: View<I>,
    spatial_shape: &[usize],
    options: &RulebookOptions,
) -> Result<Rulebook> {
    begin(stream)?;
    let geometry = Geometry::new(coords.shape(), spatial_shape, options)?;
    let Geometry { dims, rows, inward, outward, batch_limit, .. } = geometry;
    let builder = Builder { stream, program: program::<I>(dims), geometry: &geometry };
    let candidates = if geometry.submanifold { 0 } else { geometry.candidates()? };
    let capacity = candidates + candidates / 4 + 1;

    let mut layout = Layout::default();
    let (slots, status, seen) = (layout.add(slot_count(rows)), layout.add::<i32>(3), layout.add::<u64>(capacity));
    let scratch = blank(stream, &layout, slots)?;
    let (in_coords, status) = (stream.empty::<i32>(coords.shape())?, scratch.ptr(status));
    let inputs = Sites { coords: in_coords.ptr(), rows, slots: scratch.ptr(slots) };
    let listed = (!geometry.submanifold).then(|| stream.empty::<u64>(&[candidates])).transpose()?;
    // Allocated now, so that the GPU idles less after the wait.
    let in_room = builder.room(rows)?;
    let (given, each_row) = (coords.ptr_on(stream, "coords")?, Launch::new(rows.div_ceil(THREADS), THREADS));
    // SAFETY: both hash tables are larger than what can enter them, and the list holds every candidate.
    let status = unsafe {
        let mask = slot_count(rows) as u32 - 1;
        let arguments = (given, rows as u32, inward, batch_limit, inputs.coords, inputs.slots, mask, status);
        stream.launch(&builder.program, "enter_sites", each_row, arguments)?;
        if let Some(listed) = &listed {
            let (seen, capacity) = (scratch.ptr(seen), capacity as u32);
            let arguments = (inputs.coords, rows as u32, outward, seen, capacity, status);
            stream.launch(&builder.program, "mark_outputs", each_row, arguments)?;
            let each_part = Launch::new((capacity as usize).div_ceil(SLOTS_PER_BLOCK), THREADS);
            stream.launch(&builder.program, "list_outputs", each_part, (seen, capacity, listed.ptr(), status))?;
        }
        View::<i32>::from_raw(stream, status.address(), &[3]).to_host()?
    };
    let (valid, count, bits) = (status[0] != 0, (status[1] + 1) as usize, status[2].max(1) as u32);
    if !valid {
        cpu::Sites::checked(&flat(&coords.to_host()?)?, &geometry)?;
        return Err(Error::Value("coords changed during the call; write it on the same stream".into()));
    }

    if geometry.symmetric {
        let forward = builder.side(in_coords, in_room, &geometry.out_shape, inward, inputs)?;
        return Ok(Rulebook::new(geometry, forward, None));
    }
    let (out_coords, outputs, _slots) = match &listed {
        Some(listed) => builder.outputs(listed, count, bits)?,
        None => {
            let same = stream.empty(coords.shape())?;
            // SAFETY: two arrays of one shape.
            unsafe { stream.copy(inputs.coords, same.ptr(), coords.len()) }?;
            (same, inputs, None)
        }
    };
    let forward = builder.side(out_coords, builder.room(outputs.rows)?, &geometry.out_shape, inward, inputs)?;
    let backward = builder.side(in_coords, in_room, &geometry.in_shape, outward, outputs)?;
    Ok(Rulebook::new(geometry, forward, Some(backward)))
}

struct Builder<'a> {
    stream: &'a Stream,
    program: Program,
    geometry: &'a Geometry,
}

impl Builder<'_> {
    /// Sorts the first `rows` listed cells, which are `bits` wide, and makes sites of them.
    fn outputs(
        &self,
        listed: &DeviceArray<u64>,
        rows: usize,
        bits: u32,
    ) -> Result<(DeviceArray<i32>, Sites, Option<Scratch>)> {
        let (stream, outward, shape) = (self.stream, self.geometry.outward, [rows]);
        // SAFETY: the list is at least this long.
        let cells = unsafe { View::<u64>::from_raw(stream, listed.ptr().address(), &shape) };
        let sorted = sort_pairs(stream, cells, None, bits)?;
        let mut layout = Layout::default();
        let slots = layout.add(slot_count(rows));
        let (scratch, coords) = (blank(stream, &layout, slots)?, stream.empty(&[rows, 1 + self.geometry.dims])?);
        let sites = Sites { coords: coords.ptr(), rows, slots: scratch.ptr(slots) };
        let arguments =
            (sorted.keys.ptr(), rows as u32, outward, sites.coords, sites.slots, slot_count(rows) as u32 - 1);
        // SAFETY: a thread writes one row of `coords`, and the hash table has room for all.
        unsafe {
            stream.launch(&self.program, "enter_outputs", Launch::new(rows.div_ceil(THREADS), THREADS), arguments)
        }?;
        Ok((coords, sites, Some(scratch)))
    }

    /// A table for this many sites, and their sort keys.
    fn room(&self, rows: usize) -> Result<(DeviceArray<i32>, DeviceArray<u32>)> {
        Ok((self.stream.empty(&[rows, self.geometry.offsets()])?, self.stream.empty(&[rows])?))
    }

    /// The sites `coords`, with the rows of `others` that the walk leads to.
    fn side(
        &self,
        coords: DeviceArray<i32>,
        (table, keys): (DeviceArray<i32>, DeviceArray<u32>),
        shape: &[usize],
        walk: Walk,
        others: Sites,
    ) -> Result<Side<DeviceArray<i32>>> {
        let (stream, rows) = (self.stream, coords.shape()[0]);
        let (from, mask) = (coords.ptr(), slot_count(others.rows) as u32 - 1);
        let arguments = (from, rows as u32, walk, others.coords, others.slots, mask, table.ptr(), keys.ptr());
        let launch = Launch::new(rows.div_ceil(ROWS_PER_BLOCK), THREADS);
        // SAFETY: the hash table holds only rows of `others`, and a warp writes its own rows of the results.
        unsafe { stream.launch(&self.program, "find_neighbors", launch, arguments) }?;
        let tiles = tiles::cut(stream, &table, &sort_pairs(stream, keys.view(), None, KEY_BITS)?.values)?;
        Ok(Side { coords, shape: shape.to_vec(), table, tiles: Some(tiles) })
    }
}
