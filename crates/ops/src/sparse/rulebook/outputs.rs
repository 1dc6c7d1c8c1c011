//! Rulebooks on a GPU whose outputs are the sites that the inputs reach. See outputs.cu.

use polykern_gpu::{ErrorFlag, Launch, Layout, Program, Ptr, Source};

use super::cuda::{Built, Inputs};
use super::geometry::Geometry;
use super::side::{KEY_BITS, Order, SetLayout, key_bits};
use crate::Result;
use crate::base::gpu::{mirror, source};
use crate::base::sort::Teams;

static OUTPUTS: Source = source!("outputs.cu", "sites.cuh", "mapping.cuh", "../../base/sort/team.cuh");

/// So many groups have fewer than 2³¹ bits, and more than twice as many as there can be outputs.
const MAX_GROUPS: usize = 1 << 24;
/// As in outputs.cu.
const LINK_THREADS: usize = 128;
/// The flags in the report of `find_outputs`.
const FAULTY: u32 = 1 << 31;
const HAS_REPEATS: u32 = 1 << 30;

#[derive(Clone, Copy)]
#[repr(C)]
struct Bitmap {
    groups: Ptr<[u32; 4]>,
    places: Ptr<u32>,
    group_count: u32,
    inputs: u32,
}

mirror!(Bitmap as "Bitmap" in "outputs.cu" { groups, places, group_count, inputs });

pub(super) fn program(dims: usize) -> Program {
    Program::new(&OUTPUTS).with("DIMS", dims)
}

/// The inputs' side does not depend on the number of outputs, so the GPU builds it while the host waits for that.
pub(super) fn find_and_link(inputs: &Inputs) -> Result<Option<Built>> {
    let (stream, geometry, mut layout) = (inputs.stream, inputs.geometry, Layout::default());
    let (&Geometry { rows, inward, outward, .. }, program) = (geometry, program(geometry.dims));
    let candidates = geometry.candidates()?;
    let group_count = (candidates.max(4 * rows) / 3).clamp(1024, MAX_GROUPS);
    let (groups, places) = (layout.add(group_count), layout.add(candidates));
    let found = layout.add::<i32>(candidates * (1 + geometry.dims));
    let phase_bits = outward.phases().min(1 << KEY_BITS).next_power_of_two().ilog2();
    let order = Order::new(stream, &mut layout, rows, phase_bits);
    let set = SetLayout::new(&mut layout, rows, !inward.divides());
    let (teams, status) = (Teams::for_rows(&mut layout, rows.max(group_count / 4), stream.properties()), layout.add(3));
    let (scratch, coords) = (order.allocate(layout)?, inputs.new_coords(rows)?);
    let (set, status, given) = (set.at(&scratch, &coords), scratch.ptr::<u32>(status), coords.ptr());
    let (groups, places, found) = (scratch.ptr(groups), scratch.ptr(places), scratch.ptr(found));
    let bitmap = Bitmap { groups, places, group_count: group_count as u32, inputs: rows as u32 };

    // SAFETY: the set and the first order are made for the inputs, and `places` and `found` hold every output of each of them.
    // The status starts with the two flags, and the arrays of the outputs have the length that the GPU has counted.
    unsafe {
        inputs.enter(set, status)?;
        if geometry.allow_repeats {
            inputs.find_repeats(set, status.offset(1))?;
        }
        let report = ErrorFlag::watch(stream, |report| {
            let (arrivals, partials) = teams.pointers(&scratch);
            let arguments = (given, outward, bitmap, status, arrivals, partials, report);
            stream.launch(&program, "find_outputs", teams.launch(), arguments)
        })?;
        let table = stream.empty(&[rows, geometry.offsets()])?;
        let arguments = (given, inputs.first_rows, outward, bitmap, table.ptr(), order.keys(&scratch), found);
        stream.launch(&program, "link_inputs", Launch::new(rows.div_ceil(LINK_THREADS), LINK_THREADS), arguments)?;
        let backward = order.side(&scratch, (coords, &geometry.in_shape), table, false)?;

        let report = report.word()?;
        if report & FAULTY != 0 {
            return Ok(None);
        }
        let (count, mut layout) = ((report & !HAS_REPEATS) as usize, Layout::default());
        let coords = inputs.new_coords(count)?;
        stream.copy(found, coords.ptr(), coords.view().len())?;
        let order = Order::new(stream, &mut layout, count, key_bits(geometry.offsets()));
        let outputs = order.link(&order.allocate(layout)?, (coords, &geometry.out_shape), Ptr::NULL, inward, set)?;
        Ok(Some(Built { outputs, inputs: Some(backward), has_repeats: report & HAS_REPEATS != 0 }))
    }
}
