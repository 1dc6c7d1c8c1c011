//! Integer tables and batch layouts as kernel arguments. They mirror the structs of `batch.cuh`.

use polykern_gpu::{Launch, Layout, Program, Ptr, Scratch, Source, Stream, View};

use super::{mirror, source};
use crate::base::batch::{Batch, Ints};
use crate::{Index, Result};

static STORE: Source = source!("store.cu");

/// Values that one launch carries: a short list, and what fits the 4 KiB of a kernel's parameters.
const SHORT: usize = 64;
const LONG: usize = 500;

fn program<const N: usize>() -> Program {
    Program::new(&STORE).with("CAPACITY", N)
}

/// `Ints` in a kernel.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct IntsArgument {
    data: Ptr<u8>,
    wide: i64,
}

mirror!(IntsArgument as "Ints" in "batch.cuh" { data, wide });

impl IntsArgument {
    /// No table.
    pub const NONE: Self = Self { data: Ptr::NULL, wide: 0 };

    pub fn new<I: Index>(data: Ptr<I>) -> Self {
        Self { data: data.cast(), wide: (size_of::<I>() == 8).into() }
    }

    pub fn of<I: Index>(stream: &Stream, name: &str, values: View<I>) -> Result<Self> {
        Ok(Self::new(values.ptr_on(stream, name)?))
    }
}

/// A table that is on the device for as long as this lives.
pub(crate) struct DeviceInts {
    pub argument: IntsArgument,
    _copy: Option<Scratch>,
}

impl DeviceInts {
    pub fn new(stream: &Stream, name: &str, values: Option<Ints>) -> Result<Self> {
        let (argument, copy) = match values {
            None => (IntsArgument::NONE, None),
            Some(Ints::Device32(view)) => (IntsArgument::of(stream, name, view)?, None),
            Some(Ints::Device64(view)) => (IntsArgument::of(stream, name, view)?, None),
            Some(Ints::Host(values)) => {
                let mut layout = Layout::default();
                let slot = layout.add(values.len());
                let copy = Scratch::new(stream, &layout)?;
                let store = if values.len() <= SHORT { store::<SHORT> } else { store::<LONG> };
                // SAFETY: the slot was made for the values.
                unsafe { store(stream, values, copy.ptr(slot)) }?;
                (IntsArgument::new(copy.ptr(slot)), Some(copy))
            }
        };
        Ok(Self { argument, _copy: copy })
    }
}

/// Sends values as kernel parameters. Unlike a copy from host memory, that never waits, and a CUDA
/// graph keeps the values.
///
/// # Safety
/// `to` is large enough for the values.
unsafe fn store<const N: usize>(stream: &Stream, values: &[i64], to: Ptr<i64>) -> Result<()> {
    for (index, chunk) in values.chunks(N).enumerate() {
        let mut block = [0; N];
        block[..chunk.len()].copy_from_slice(chunk);
        let arguments = (block, chunk.len() as i32, to.offset(index * N));
        // SAFETY: `to` holds all the values, and a thread writes one of them.
        unsafe { stream.launch(&program::<N>(), "store_values", Launch::new(1, N), arguments) }?;
    }
    Ok(())
}

#[cfg(test)]
pub(super) fn programs() -> Vec<Program> {
    vec![program::<SHORT>(), program::<LONG>()]
}

/// `Batch` in a kernel.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct BatchArgument {
    table: IntsArgument,
    items: i32,
    max_rows: i32,
    packed: i64,
}

mirror!(BatchArgument as "Batch" in "batch.cuh" { table, items, max_rows, packed });

impl BatchArgument {
    /// A padded batch whose lengths a kernel has written.
    pub fn padded(lengths: Ptr<i32>, items: usize, max_rows: usize) -> Self {
        Self { table: IntsArgument::new(lengths), items: items as i32, max_rows: max_rows as i32, packed: 0 }
    }
}

/// A batch whose table is on the device for as long as this lives.
pub(crate) struct DeviceBatch {
    pub argument: BatchArgument,
    _table: DeviceInts,
}

impl DeviceBatch {
    pub fn new(stream: &Stream, batch: &Batch) -> Result<Self> {
        let table = DeviceInts::new(stream, batch.table_name(), batch.table())?;
        let packed = batch.is_packed().into();
        let argument =
            BatchArgument { table: table.argument, items: batch.items as i32, max_rows: batch.max_rows as i32, packed };
        Ok(Self { argument, _table: table })
    }
}
