//! Rulebooks on a GPU.

use ndarray::{Array1, ArrayView1};
use polykern_gpu::{DeviceArray, ErrorFlag, Launch, Layout, Program, Ptr, Scratch, Source, Stream, View};

use super::geometry::{Geometry, GridMapping};
use super::{RulebookOptions, Side, cpu, tiles};
use crate::base::batch::{flat, matrix};
use crate::base::cpu::collect;
use crate::base::gpu::{begin, mirror, source};
use crate::base::sort::{Sorter, sort_pairs};
use crate::{Error, Index, Result};

static SITES: Source = source!("sites.cu", "sites.cuh", "mapping.cuh");
static NEIGHBORS: Source = source!("neighbors.cu", "sites.cuh", "mapping.cuh");

const THREADS: usize = 256;
/// The table rows that a block of `find_neighbors` fills, and its threads.
const ROWS_PER_BLOCK: usize = 128;
/// The slots that a block of `list_outputs` reads.
const SLOTS_PER_BLOCK: usize = 8 * THREADS;
/// As in neighbors.cu.
const KEY_BITS: usize = 16;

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

    /// `[N, 1]`: for each input, the first row with its site. None unless a site repeats.
    pub fn first_rows(&self) -> Option<View<'_, i32>> {
        self.inputs().first_rows.as_ref().filter(|rows| rows.shape()[0] > 0).map(DeviceArray::view)
    }

    /// Waits for the rulebook, and copies it to the host.
    pub fn to_host(&self) -> Result<super::Rulebook> {
        self.try_map(|side| {
            let (coords, table) = (matrix(side.coords.to_host()?), matrix(side.table.to_host()?));
            let first_rows = side.first_rows.as_ref().map(|rows| rows.to_host().map(matrix)).transpose()?;
            Ok(Side { coords, shape: side.shape.clone(), table, tiles: None, first_rows })
        })
    }
}

impl super::Rulebook {
    /// Copies the rulebook to a GPU.
    pub fn upload(&self, stream: &Stream) -> Result<Rulebook> {
        self.try_map(|side| {
            // A tile skips the offsets that all its rows lack, so rows with the same offsets go together.
            let offsets =
                |line: ArrayView1<i32>| line.fold(0_u64, |bits, &row| bits.rotate_left(1) | u64::from(row >= 0));
            let mut rows = collect(side.table.rows().into_iter().map(offsets).zip(0_u32..))?;
            rows.sort_unstable();
            let order = stream.upload(&Array1::from_iter(rows.into_iter().map(|(_, row)| row)))?;
            let (coords, table) = (stream.upload(&side.coords)?, stream.upload(&side.table)?);
            // SAFETY: `order` holds each row once.
            let tiles = Some(unsafe { tiles::cut(stream, &table, order.ptr()) }?);
            let first_rows = side.first_rows.as_ref().map(|rows| stream.upload(rows)).transpose()?;
            Ok(Side { coords, shape: side.shape.clone(), table, tiles, first_rows })
        })
    }
}

/// The programs that enter sites and that find their neighbours.
pub(super) fn programs<I: Index>(dims: usize) -> [Program; 2] {
    [Program::new(&SITES).with("DIMS", dims).with_type::<I>("Index"), Program::new(&NEIGHBORS).with("DIMS", dims)]
}

/// A set of sites.
#[derive(Clone, Copy)]
#[repr(C)]
struct Sites {
    coords: Ptr<i32>,
    slots: Ptr<u32>,
    filter: Ptr<u16>,
    slot_mask: u32,
    filter_mask: u32,
}

mirror!(Sites as "Sites" in "sites.cuh" { coords, slots, filter, slot_mask, filter_mask });

/// A side of a rulebook under construction: its set of sites, and the scratch for ordering its rows.
struct PendingSide {
    coords: DeviceArray<i32>,
    sites: Sites,
    /// The rows' keys, the same sorted, and the rows in that order.
    keys: [Ptr<u32>; 3],
    sorter: Sorter<u32>,
    scratch: Scratch,
}

fn thread_for_each(rows: usize) -> Launch {
    Launch::new(rows.div_ceil(THREADS), THREADS)
}

pub fn rulebook<I: Index>(
    stream: &Stream,
    coords: View<I>,
    spatial_shape: &[usize],
    options: &RulebookOptions,
) -> Result<Rulebook> {
    begin(stream)?;
    let geometry = Geometry::new(coords.shape(), spatial_shape, options)?;
    let Geometry { rows, inward, outward, batch_limit, allow_repeats, .. } = geometry;
    let (given, [entering, finding]) = (coords.ptr_on(stream, "coords")?, programs::<I>(geometry.dims));
    let candidates = if geometry.submanifold { 0 } else { geometry.candidates()? };
    let builder = Builder { stream, geometry: &geometry, entering, finding };
    let enter = |pending: &PendingSide, flag: Ptr<u32>| {
        let arguments = (given, rows as u32, inward, batch_limit, u32::from(allow_repeats), pending.sites, flag);
        // SAFETY: the set was made for these rows.
        unsafe { stream.launch(&builder.entering, "enter_sites", thread_for_each(rows), arguments) }
    };
    let input_error = || {
        cpu::Sites::checked(&flat(&coords.to_host()?)?, &geometry)?;
        Err(Error::Value("coords changed during the call; write it on the same stream".into()))
    };

    let inputs = builder.new_side(rows, !options.transposed)?;
    let first_rows = allow_repeats.then(|| stream.empty::<i32>(&[rows, 1])).transpose()?;
    let firsts = first_rows.as_ref().map_or(Ptr::NULL, DeviceArray::ptr);
    let find_repeats = |flag: Ptr<u32>| {
        let (launch, arguments) = (thread_for_each(rows), (inputs.sites, rows as u32, firsts, flag));
        // SAFETY: the set holds these rows, and with `allow_repeats` the result has an entry for each.
        unsafe { stream.launch(&builder.entering, "find_first_rows", launch, arguments) }
    };
    let (outputs, flags, mut has_repeats) = if geometry.submanifold {
        // No size depends on the sites, so all kernels are queued before the wait for the first.
        let outputs = (!geometry.symmetric).then(|| builder.new_side(rows, false)).transpose()?;
        let both = |flag| [&inputs].into_iter().chain(&outputs).try_for_each(|pending| enter(pending, flag));
        let faulty = ErrorFlag::watch(stream, both)?;
        let repeated = allow_repeats.then(|| ErrorFlag::watch(stream, find_repeats)).transpose()?;
        (outputs, Some((faulty, repeated)), false)
    } else {
        let enter = |faulty, repeated| {
            enter(&inputs, faulty)?;
            if allow_repeats { find_repeats(repeated) } else { Ok(()) }
        };
        let Some((outputs, has_repeats)) = builder.reached(&inputs, candidates, options.transposed, enter)? else {
            return input_error();
        };
        (Some(outputs), None, has_repeats)
    };
    let of_outputs = if geometry.submanifold { firsts } else { Ptr::NULL };
    let forward = builder.link(outputs.as_ref().unwrap_or(&inputs), of_outputs, inward, &inputs)?;
    let backward = outputs.as_ref().map(|outputs| builder.link(&inputs, firsts, outward, outputs)).transpose()?;
    if let Some((faulty, repeated)) = flags {
        has_repeats = repeated.map_or(Ok(false), |flag| flag.is_set())?;
        if faulty.is_set()? {
            return input_error();
        }
    }

    let side = |pending: PendingSide, shape: &[usize], [table, tiles]: [DeviceArray<i32>; 2]| Side {
        coords: pending.coords,
        shape: shape.to_vec(),
        table,
        tiles: Some(tiles),
        first_rows: None,
    };
    let (outputs, mut inputs) = match outputs.zip(backward) {
        Some((outputs, backward)) => (outputs, Some(side(inputs, &geometry.in_shape, backward))),
        None => (inputs, None),
    };
    let mut outputs = side(outputs, &geometry.out_shape, forward);
    inputs.as_mut().unwrap_or(&mut outputs).first_rows =
        first_rows.map(|rows| if has_repeats { Ok(rows) } else { stream.empty(&[0, 1]) }).transpose()?;
    Ok(Rulebook::new(geometry, outputs, inputs))
}

struct Builder<'a> {
    stream: &'a Stream,
    geometry: &'a Geometry,
    entering: Program,
    finding: Program,
}

impl Builder<'_> {
    /// An empty set with capacity for `rows` sites. A filter helps only a mapping that does not divide by the stride.
    fn new_side(&self, rows: usize, filtered: bool) -> Result<PendingSide> {
        let (stream, mut layout) = (self.stream, Layout::default());
        let keys = [(); 3].map(|()| layout.add(rows));
        let bits = self.geometry.offsets().min(KEY_BITS) as u32;
        let sorter = Sorter::new(&mut layout, rows, bits, stream.properties());
        let length = |each: usize| (each * rows).next_power_of_two().clamp(2, 1 << 31);
        let (slot_count, filter_length) = (length(4), if filtered { length(4) } else { 0 });
        let (slots, filter) = (layout.add(slot_count), layout.add(filter_length));
        let (scratch, coords) = (Scratch::new(stream, &layout)?, stream.empty(&[rows, 1 + self.geometry.dims])?);
        let (first, filter) = (sorter.teams.pointers(&scratch).0, scratch.ptr(filter));
        let cleared = filter.offset(filter_length).address() - first.address();
        // SAFETY: that is the scratch from the sort's counters to its end.
        unsafe { stream.fill_bytes(first.cast::<u8>(), cleared as usize, 0) }?;
        let sites = Sites {
            coords: coords.ptr(),
            slots: scratch.ptr(slots),
            filter: if filtered { filter } else { Ptr::NULL },
            slot_mask: slot_count as u32 - 1,
            filter_mask: filter_length.saturating_sub(1) as u32,
        };
        Ok(PendingSide { coords, sites, keys: keys.map(|slot| scratch.ptr(slot)), sorter, scratch })
    }

    /// Inserts the inputs with `enter`, which gets flags for invalid and for repeated sites, and synchronises to count
    /// the output sites that they reach. Returns those and the second flag, or `None` if the first is set.
    fn reached(
        &self,
        inputs: &PendingSide,
        candidates: usize,
        filtered: bool,
        enter: impl FnOnce(Ptr<u32>, Ptr<u32>) -> polykern_gpu::Result<()>,
    ) -> Result<Option<(PendingSide, bool)>> {
        let (stream, &Geometry { rows, outward, .. }) = (self.stream, self.geometry);
        let (capacity, mut layout) = (candidates + candidates / 4 + 1, Layout::default());
        let (status, seen, listed) = (layout.add::<u32>(4), layout.add::<u64>(capacity), layout.add::<u64>(candidates));
        let scratch = Scratch::new(stream, &layout)?;
        let (status, seen, listed) = (scratch.ptr(status), scratch.ptr(seen), scratch.ptr(listed));
        // SAFETY: `seen` is larger than what can enter it, the list holds every candidate, and the status's first
        // and last words are the flags.
        let status = unsafe {
            stream.fill_bytes(status.cast::<u8>(), (listed.address() - status.address()) as usize, 0)?;
            enter(status, status.offset(3))?;
            let arguments = (inputs.sites.coords, rows as u32, outward, seen, capacity as u32);
            stream.launch(&self.entering, "mark_outputs", thread_for_each(rows), arguments)?;
            let each_part = Launch::new(capacity.div_ceil(SLOTS_PER_BLOCK), THREADS);
            stream.launch(&self.entering, "list_outputs", each_part, (seen, capacity as u32, listed, status))?;
            View::<u32>::from_raw(stream, status.address(), &[4]).to_host()?
        };
        if status[0] != 0 {
            return Ok(None);
        }
        let (count, shape) = (status[1], [status[1] as usize]);
        // SAFETY: that many cells are listed.
        let cells =
            sort_pairs(stream, unsafe { View::<u64>::from_raw(stream, listed.address(), &shape) }, None, status[2])?;
        let outputs = self.new_side(shape[0], filtered)?;
        let arguments = (cells.keys.ptr(), count, outward, outputs.sites);
        // SAFETY: the set was made for these rows.
        unsafe { stream.launch(&self.entering, "enter_outputs", thread_for_each(shape[0]), arguments) }?;
        Ok(Some((outputs, status[3] != 0)))
    }

    /// The table and the tiles that lead from a side to the rows of the other. A side is linked once. Unless
    /// `first_rows` is null, only the first row of each site is.
    fn link(
        &self,
        from: &PendingSide,
        first_rows: Ptr<i32>,
        mapping: GridMapping,
        to: &PendingSide,
    ) -> Result<[DeviceArray<i32>; 2]> {
        let (stream, rows, [keys, sorted, order]) = (self.stream, from.coords.shape()[0], from.keys);
        let table = stream.empty(&[rows, self.geometry.offsets()])?;
        let launch = Launch::new(rows.div_ceil(ROWS_PER_BLOCK), ROWS_PER_BLOCK);
        let arguments = (from.sites.coords, first_rows, rows as u32, mapping, to.sites, table.ptr(), keys);
        // SAFETY: a set holds only its own rows, a warp writes its own rows of the results, and the sort's counters
        // are still zero.
        let tiles = unsafe {
            stream.launch(&self.finding, "find_neighbors", launch, arguments)?;
            from.sorter.run(stream, &from.scratch, (keys, Ptr::NULL), (sorted, order))?;
            tiles::cut(stream, &table, order)?
        };
        Ok([table, tiles])
    }
}
