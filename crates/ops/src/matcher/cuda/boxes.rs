//! Launches `boxes.cu` and `atss.cu`.

use ndarray::ArrayD;
use polykern_gpu::{ErrorSlot, Launch, Layout, Program, Ptr, Scratch, Source, Stream, View};

use super::{Outputs, allocate};
use crate::base::boxes::Format;
use crate::base::error::ensure;
use crate::base::gpu::{DeviceInts, IntsArgument, begin, checking, mirror, source};
use crate::matcher::inputs::{Form, Rows, Shapes};
use crate::matcher::options::{Levels, MAX_LEVELS, Rule};
use crate::matcher::{AtssOptions, Boxes, DeviceMatches, Options};
use crate::{Real, Result};

static BOXES: Source =
    source!("boxes.cu", "tiles.cuh", "rule.cuh", "../../base/boxes/boxes.cuh", "../../base/boxes/rotated.cuh");
static ATSS: Source =
    source!("atss.cu", "tiles.cuh", "rule.cuh", "../../base/boxes/boxes.cuh", "../../base/boxes/rotated.cuh");

const BAD_IMAGE: &str = "item {} has a box or anchor with a negative size, a NaN, a number beyond 1e18 or an angle \
                         beyond 1e8, or has an impossible length";

/// Anchors that a warp holds.
const TILE: usize = 128;
const WARPS: usize = 4;
const THREADS: usize = 32 * WARPS;
/// Images whose addresses one launch carries.
const LISTED: usize = 64;
/// Up to this many tiles, summarising them again in each block is quicker than a launch.
const FEW_TILES: usize = 32;

pub(super) fn program<T: Real>(format: Format) -> Program {
    format.specialise::<T>(Program::new(&BOXES)).with("TILE", TILE).with("THREADS", THREADS).with("LISTED", LISTED)
}

pub(super) fn atss_program<T: Real>() -> Program {
    Format::Xyxy.specialise::<T>(Program::new(&ATSS)).with("TILE", TILE).with("MAX_LEVELS", MAX_LEVELS)
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Scene<T> {
    anchors: Ptr<T>,
    boxes: Ptr<[T; 4]>,
    crowds: Ptr<[T; 4]>,
    extents: Ptr<[T; 4]>,
    shapes: Ptr<[T; 4]>,
    centers: Ptr<[T; 4]>,
    claims: Ptr<[T; 2]>,
    staged: Ptr<[i32; 2]>,
    checked: Ptr<[i32; 2]>,
    errors: ErrorSlot,
    images: i32,
    box_slots: i32,
    crowd_slots: i32,
    anchor_sets: i32,
    anchor_count: i32,
    tiles: i32,
}

mirror!(Scene<T> as "Scene" in "tiles.cuh" {
    anchors, boxes, crowds, extents, shapes, centers, claims, staged, checked, errors, images, box_slots, crowd_slots,
    anchor_sets, anchor_count, tiles,
});

#[derive(Clone, Copy)]
#[repr(C)]
struct Given<T> {
    padded: Ptr<T>,
    lengths: IntsArgument,
    listed: [Ptr<T>; LISTED],
    listed_lengths: [i32; LISTED],
    first_image: i32,
    images: i32,
    are_listed: i32,
    are_crowds: i32,
}

mirror!(Given<T> as "Given" in "boxes.cu" {
    padded, lengths, listed, listed_lengths, first_image, images, are_listed, are_crowds,
});

pub fn match_boxes<T: Real>(
    stream: &Stream,
    boxes: &Boxes<View<T>>,
    anchors: View<T>,
    options: &Options,
) -> Result<DeviceMatches<T>> {
    let shapes = check(stream, boxes, anchors)?;
    let rule = Rule::new(options, boxes.crowd_threshold)?;
    let (result, outputs) = allocate(stream, &shapes.result, options.return_quality, options.return_best)?;
    if !result.matches.view().is_empty() {
        assign(stream, boxes, anchors, &shapes, rule, outputs, false)?;
    }
    Ok(result)
}

pub fn match_atss<T: Real>(
    stream: &Stream,
    boxes: &Boxes<View<T>>,
    anchors: View<T>,
    options: &AtssOptions,
) -> Result<DeviceMatches<T>> {
    let shapes = check(stream, boxes, anchors)?;
    let (levels, rule) =
        (Levels::new(options, boxes.format, shapes.anchors)?, Rule::background(boxes.crowd_threshold)?);
    let (result, outputs) = allocate(stream, &shapes.result, options.return_quality, false)?;
    if result.matches.view().is_empty() {
        return Ok(result);
    }
    let (scene, _scratch) = assign(stream, boxes, anchors, &shapes, rule, outputs, true)?;
    let (program, count) = (atss_program::<T>(), levels.count as usize);
    let select = Launch::new(shapes.images * scene.box_slots as usize, 32 * count);
    let select = select.shared(count * options.topk * 3 * size_of::<T>());
    // SAFETY: the scratch lives, the levels cover the anchors, and a candidate takes three `T` of shared memory.
    unsafe {
        stream.launch(&program, "select_positives", select.early(), (scene, levels, outputs.matches))?;
        if options.return_quality {
            let measure = Launch::new((shapes.images * shapes.anchors).div_ceil(THREADS), THREADS);
            stream.launch(&program, "measure_positives", measure.early(), (scene, outputs))?;
        }
    }
    Ok(result)
}

fn check<'a, T: Real>(stream: &Stream, boxes: &Boxes<'a, View<T>>, anchors: View<T>) -> Result<Shapes<'a>> {
    begin(stream)?;
    let shapes = Shapes::new(boxes, |array| array.shape(), anchors.shape())?;
    if checking() {
        let (truths, crowds) = (HostCopy::new(&boxes.truths)?, boxes.crowds.as_ref().map(HostCopy::new).transpose()?);
        let (truths, crowds) = (truths.form(), crowds.as_ref().map(HostCopy::form));
        let copy = Boxes { truths, crowds, crowd_threshold: 1.0, format: boxes.format };
        crate::match_boxes(&copy, &anchors.to_host()?, &Options::new(1.0, 1.0))?;
    }
    Ok(shapes)
}

/// Boxes read back, to be checked as on the CPU.
struct HostCopy<T> {
    arrays: Vec<ArrayD<T>>,
    lengths: Option<Vec<i64>>,
    is_list: bool,
}

impl<T: Real> HostCopy<T> {
    fn new(form: &Form<View<T>>) -> Result<Self> {
        let arrays = form.arrays().iter().map(|array| Ok(array.to_host()?)).collect::<Result<_>>()?;
        let lengths = if let Form::Array(_, Some(lengths)) = form { Some(lengths.read()?) } else { None };
        Ok(Self { arrays, lengths, is_list: matches!(form, Form::List(_)) })
    }

    fn form(&self) -> Form<'_, ndarray::ArrayViewD<'_, T>> {
        if self.is_list {
            return Form::List(self.arrays.iter().map(|array| array.view()).collect());
        }
        Form::Array(self.arrays[0].view(), self.lengths.as_ref().map(Into::into))
    }
}

/// Few ground truths get many warps each. An odd number spreads a warp's keys over the memory banks.
fn survey_threads(truths: usize, multiprocessors: usize) -> usize {
    32 * if truths <= 3 * multiprocessors { 15 } else { 5 }
}

/// Queues the kernels of `boxes.cu`.
fn assign<T: Real>(
    stream: &Stream,
    boxes: &Boxes<View<T>>,
    anchors: View<T>,
    shapes: &Shapes,
    rule: Rule<T>,
    outputs: Outputs<T>,
    with_centers: bool,
) -> Result<(Scene<T>, Scratch)> {
    let (images, tiles) = (shapes.images, shapes.anchors.div_ceil(TILE));
    ensure!(images * tiles < 1 << 30, "the result would have shape {:?}; use a smaller batch", shapes.result);
    let (box_slots, crowd_slots) = (shapes.truths.longest(), shapes.crowds.as_ref().map_or(0, Rows::longest));
    let (mut layout, summaries) = (Layout::default(), shapes.anchor_sets * tiles);
    let regions = images * boxes.format.region_values() / 4;
    let counts =
        [regions * box_slots, regions * crowd_slots, summaries, summaries, summaries * usize::from(with_centers)];
    let quadruples = counts.map(|count| layout.add(count));
    let (claims, staged, checked) = (layout.add(images * box_slots), layout.add(images), layout.add(images));
    let scratch = Scratch::new(stream, &layout)?;
    let [truths, crowds, extents, tile_shapes, centers] = quadruples.map(|slot| scratch.ptr(slot));
    let scene = Scene {
        anchors: anchors.ptr_on(stream, "anchors")?,
        boxes: truths,
        crowds,
        extents,
        shapes: tile_shapes,
        centers: if with_centers { centers } else { Ptr::NULL },
        claims: scratch.ptr(claims),
        staged: scratch.ptr(staged),
        checked: scratch.ptr(checked),
        errors: stream.error_slot(if with_centers { "match_atss" } else { "match_boxes" }, BAD_IMAGE)?,
        images: images as i32,
        box_slots: box_slots as i32,
        crowd_slots: crowd_slots as i32,
        anchor_sets: shapes.anchor_sets as i32,
        anchor_count: shapes.anchors as i32,
        tiles: tiles as i32,
    };

    let (program, searched) = (program::<T>(boxes.format), if rule.rescue().is_some() { box_slots } else { 0 });
    let (blocks, multiprocessors) = (images * (1 + searched), stream.properties().multiprocessors);
    let survey = Launch::new(blocks, survey_threads(images * searched, multiprocessors)).early();
    let assign = Launch::new((images * tiles).div_ceil(WARPS), THREADS).early();
    let columns = boxes.format.columns();
    let prepare = |given: Given<T>| {
        let tiles = if given.first_image == 0 && given.are_crowds == 0 { summaries } else { 0 };
        let launch = Launch::new(given.images as usize + tiles.div_ceil(WARPS), THREADS).early();
        // SAFETY: the scratch has the sizes that `Scene` documents, and the kernel checks each length.
        Ok(unsafe { stream.launch(&program, "prepare", launch, (scene, given)) }?)
    };
    if shapes.crowds.is_none() && images <= LISTED && tiles <= FEW_TILES && blocks <= multiprocessors {
        for_each_given(stream, images, columns, &boxes.truths, &shapes.truths, false, |given| {
            // SAFETY: as for `prepare`, and `given` holds every image.
            Ok(unsafe { stream.launch(&program, "prepare_and_survey", survey, (scene, rule, given)) }?)
        })?;
    } else {
        for_each_given(stream, images, columns, &boxes.truths, &shapes.truths, false, prepare)?;
        if let Some((form, rows)) = boxes.crowds.as_ref().zip(shapes.crowds.as_ref()) {
            for_each_given(stream, images, columns, form, rows, true, prepare)?;
        }
        // SAFETY: the scratch is prepared.
        unsafe { stream.launch(&program, "survey", survey, (scene, rule)) }?;
    }
    // SAFETY: the scratch is surveyed, and the outputs have a value for each anchor of each image.
    unsafe { stream.launch(&program, "assign", assign, (scene, rule, outputs)) }?;
    Ok((scene, scratch))
}

/// Hands one kind of boxes to `launch`, in as few pieces as a kernel's parameters allow.
fn for_each_given<T: Real>(
    stream: &Stream,
    images: usize,
    columns: usize,
    form: &Form<View<T>>,
    rows: &Rows,
    are_crowds: bool,
    launch: impl Fn(Given<T>) -> Result<()>,
) -> Result<()> {
    let name = rows.names.array;
    // Sizes that the host knows travel as parameters, which saves sending a table.
    let padded = rows.batch.filter(|batch| batch.items == images && (batch.table().is_none() || !batch.is_known()));
    let lengths = DeviceInts::new(stream, rows.names.lengths, padded.and_then(|batch| batch.table()))?;
    let step = if padded.is_some() { images } else { LISTED };
    for first in (0..images).step_by(step) {
        let count = step.min(images - first);
        let mut given = Given {
            padded: form.arrays()[0].ptr_on(stream, name)?,
            lengths: lengths.argument,
            listed: [Ptr::NULL; LISTED],
            listed_lengths: [0; LISTED],
            first_image: first as i32,
            images: count as i32,
            are_listed: padded.is_none().into(),
            are_crowds: are_crowds.into(),
        };
        if padded.is_none() {
            for item in 0..count {
                let (array, range) = rows.locate(first + item);
                given.listed[item] = form.arrays()[array].ptr_on(stream, name)?.offset(columns * range.start);
                given.listed_lengths[item] = range.len() as i32;
            }
        }
        launch(given)?;
    }
    Ok(())
}
