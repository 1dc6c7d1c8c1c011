//! Rulebooks on a GPU.

use ndarray::{Array1, ArrayView1};
use polykern_gpu::{DeviceArray, ErrorFlag, Layout, Program, Ptr, Stream, View};

use super::geometry::Geometry;
use super::side::{self, Order, SetLayout, Sites, key_bits, thread_for_each};
use super::{RulebookOptions, Side, cpu, outputs, tiles};
use crate::base::batch::{flat, matrix};
use crate::base::cpu::collect;
use crate::base::gpu::begin;
use crate::{Error, Index, Result};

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
            let tiles = Some(unsafe { tiles::cut(stream, &table, order.ptr(), None) }?);
            let first_rows = side.first_rows.as_ref().map(|rows| stream.upload(rows)).transpose()?;
            Ok(Side { coords, shape: side.shape.clone(), table, tiles, first_rows })
        })
    }
}

pub fn rulebook<I: Index>(
    stream: &Stream,
    coords: View<I>,
    spatial_shape: &[usize],
    options: &RulebookOptions,
) -> Result<Rulebook> {
    begin(stream)?;
    let geometry = Geometry::new(coords.shape(), spatial_shape, options)?;
    let (given, entering) = (coords.ptr_on(stream, "coords")?.cast(), side::entering::<I>(geometry.dims));
    let first_rows = geometry.allow_repeats.then(|| stream.empty::<i32>(&[geometry.rows, 1])).transpose()?;
    let firsts = first_rows.as_ref().map_or(Ptr::NULL, DeviceArray::ptr);
    let inputs = Inputs { stream, geometry: &geometry, given, entering, first_rows: firsts };
    let built = if geometry.submanifold { link_in_place(&inputs) } else { outputs::find_and_link(&inputs) }?;
    let Some(Built { mut outputs, mut inputs, has_repeats }) = built else {
        cpu::Sites::checked(&flat(&coords.to_host()?)?, &geometry)?;
        return Err(Error::Value("coords changed during the call; write it on the same stream".into()));
    };
    inputs.as_mut().unwrap_or(&mut outputs).first_rows =
        first_rows.map(|rows| if has_repeats { Ok(rows) } else { stream.empty(&[0, 1]) }).transpose()?;
    Ok(Rulebook::new(geometry, outputs, inputs))
}

/// The sides of a rulebook whose inputs are valid.
pub(super) struct Built {
    pub outputs: Side<DeviceArray<i32>>,
    pub inputs: Option<Side<DeviceArray<i32>>>,
    pub has_repeats: bool,
}

/// The caller's sites, still unchecked.
pub(super) struct Inputs<'a> {
    pub stream: &'a Stream,
    pub geometry: &'a Geometry,
    given: Ptr<u8>,
    entering: Program,
    /// Null unless sites may repeat.
    pub first_rows: Ptr<i32>,
}

impl Inputs<'_> {
    /// An array for the sites of a side.
    pub fn new_coords(&self, rows: usize) -> Result<DeviceArray<i32>> {
        Ok(self.stream.empty(&[rows, 1 + self.geometry.dims])?)
    }

    /// Copies the sites into an empty set, and sets `faulty` if one is invalid.
    ///
    /// # Safety
    /// The set was made for these rows.
    pub unsafe fn enter(&self, set: Sites, faulty: Ptr<u32>) -> polykern_gpu::Result<()> {
        let &Geometry { rows, inward, batch_limit, allow_repeats, .. } = self.geometry;
        let arguments = (self.given, rows as u32, inward, batch_limit, u32::from(allow_repeats), set, faulty);
        // SAFETY: the caller's promise.
        unsafe { self.stream.launch(&self.entering, "enter_sites", thread_for_each(rows), arguments) }
    }

    /// Writes the first rows, and sets `has_repeats` if a site does repeat.
    ///
    /// # Safety
    /// Sites may repeat, and have entered the set.
    pub unsafe fn find_repeats(&self, set: Sites, has_repeats: Ptr<u32>) -> polykern_gpu::Result<()> {
        let rows = self.geometry.rows;
        let arguments = (set, rows as u32, self.first_rows, has_repeats);
        // SAFETY: the caller's promise.
        unsafe { self.stream.launch(&self.entering, "find_first_rows", thread_for_each(rows), arguments) }
    }
}

/// A submanifold rulebook. No size depends on the sites, so all kernels are queued before the wait for the first.
fn link_in_place(inputs: &Inputs) -> Result<Option<Built>> {
    let (stream, geometry, mut layout) = (inputs.stream, inputs.geometry, Layout::default());
    let (rows, bits) = (geometry.rows, key_bits(geometry.offsets()));
    let (order, set) = (Order::new(stream, &mut layout, rows, bits), SetLayout::new(&mut layout, rows, true));
    let (scratch, coords) = (order.allocate(layout)?, inputs.new_coords(rows)?);
    let set = set.at(&scratch, &coords);
    // SAFETY: the set is made for these rows, and each order is used once.
    unsafe {
        let faulty = ErrorFlag::watch(stream, |flag| inputs.enter(set, flag))?;
        let find_repeats = || ErrorFlag::watch(stream, |flag| inputs.find_repeats(set, flag));
        let repeated = geometry.allow_repeats.then(find_repeats).transpose()?;
        let outputs = order.link(&scratch, (coords, &geometry.in_shape), inputs.first_rows, geometry.inward, set)?;
        let mut backward = None;
        if !geometry.symmetric {
            let (mut layout, coords) = (Layout::default(), inputs.new_coords(rows)?);
            stream.copy(outputs.coords.ptr(), coords.ptr(), coords.view().len())?;
            let order = Order::new(stream, &mut layout, rows, bits);
            let scratch = order.allocate(layout)?;
            let from = (coords, &geometry.in_shape[..]);
            backward = Some(order.link(&scratch, from, inputs.first_rows, geometry.outward, set.unfiltered())?);
        }
        let has_repeats = repeated.map_or(Ok(false), |flag| flag.is_set())?;
        Ok((!faulty.is_set()?).then_some(Built { outputs, inputs: backward, has_repeats }))
    }
}
