//! Convolution on a GPU.

use derive_setters::Setters;
use polykern_gpu::{DeviceArray, Launch, Layout, Properties, Ptr, Scratch, Stream, View};

use super::plan::{self, Convolve, Depthwise, DeviceLimits, Schedule, VECTOR_BYTES, WeightGradient, vectors};
use super::{Links, Pass};
use crate::base::compiled::compiled;
use crate::base::error::ensure;
use crate::base::gpu::{begin, mirror};
use crate::sparse::rulebook::Side;
use crate::sparse::rulebook::cuda::Rulebook;
use crate::sparse::rulebook::tiles::{TILE_ROWS, Tiles};
use crate::{Feature, Result};

/// How a GPU multiplies.
#[derive(Clone, Copy, Debug, Default, Setters)]
#[non_exhaustive]
pub struct ConvOptions {
    /// Lets tensor cores round `f32` factors to 10 bits of mantissa, from sm_80 on. Sums stay `f32`.
    pub allow_tf32: bool,
    /// Set by tests, to run the kernels of other GPUs.
    #[setters(skip)]
    pub(super) plan_for: Option<Properties>,
}

impl Rulebook {
    pub(crate) fn links(&self) -> Links<'_, View<'_, i32>> {
        fn tiles(side: &Side<DeviceArray<i32>>) -> View<'_, i32> {
            side.tiles.as_ref().expect("a GPU's rulebook has tiles").view()
        }
        Links {
            forward: tiles(&self.outputs),
            backward: (!self.is_symmetric()).then(|| tiles(self.inputs())),
            kernel_size: self.kernel_size(),
            in_rows: self.readers().shape()[0],
            out_rows: self.neighbors().shape()[0],
            groups: self.groups,
        }
    }
}

/// [`conv`](crate::sparse::cuda::conv) on a rulebook's tiles.
pub fn conv_on<T: Feature>(
    stream: &Stream,
    features: &View<T>,
    weight: &View<T>,
    links: &Links<View<i32>>,
    bias: Option<View<T>>,
    options: &ConvOptions,
) -> Result<DeviceArray<T>> {
    let pass = links.forward_pass(features.shape(), weight.shape(), bias.map(|bias| bias.shape()))?;
    let bias = bias.map_or(Ok(Ptr::NULL), |bias| bias.ptr_on(stream, "bias"))?;
    let call = &Call::new(stream, pass, links.forward, options)?;
    compiled!(Call::convolve::<T: Feature>(call, features.ptr_on(stream, "features")?, *weight, bias))
}

/// [`conv_input_gradient`](crate::sparse::cuda::conv_input_gradient) on a rulebook's tiles.
pub fn conv_input_gradient_on<T: Feature>(
    stream: &Stream,
    gradient: &View<T>,
    weight: &View<T>,
    links: &Links<View<i32>>,
    options: &ConvOptions,
) -> Result<DeviceArray<T>> {
    let call =
        &Call::new(stream, links.backward_pass(gradient.shape(), weight.shape())?, *links.backward_table(), options)?;
    compiled!(Call::convolve::<T: Feature>(call, gradient.ptr_on(stream, "gradient")?, *weight, Ptr::NULL))
}

/// [`conv_weight_gradient`](crate::sparse::cuda::conv_weight_gradient) on a rulebook's tiles.
pub fn conv_weight_gradient_on<T: Feature>(
    stream: &Stream,
    features: &View<T>,
    gradient: &View<T>,
    links: &Links<View<i32>>,
    options: &ConvOptions,
) -> Result<DeviceArray<T>> {
    let call = &Call::new(stream, links.weight_pass(features.shape(), gradient.shape())?, links.forward, options)?;
    let (features, gradient) = (features.ptr_on(stream, "features")?, gradient.ptr_on(stream, "gradient")?);
    compiled!(Call::weight_gradient::<T: Feature>(call, features, gradient, &links.weight_shape(call.pass)[..]))
}

/// Rows of whole, aligned vectors.
#[derive(Clone, Copy)]
#[repr(C)]
struct Rows {
    data: Ptr<u8>,
    count: u32,
    vectors: u32,
    pitch: u32,
}

mirror!(Rows as "Rows" in "rows.cuh" { data, count, vectors, pitch });

/// Arrays of three axes with any strides, which follow one another.
#[derive(Clone, Copy)]
#[repr(C)]
struct Strided {
    first: Ptr<u8>,
    strides: [i64; 3],
    shape: [u32; 3],
}

mirror!(Strided as "Strided" in "rows.cuh" { first, strides, shape });

impl Strided {
    fn new<T>(first: Ptr<T>, shape: [usize; 3], strides: [i64; 3]) -> Self {
        Self { first: first.cast(), strides, shape: shape.map(|length| length as u32) }
    }
}

/// Where a convolution's sums start and where they go.
#[derive(Clone, Copy)]
#[repr(C)]
struct Outputs {
    data: Ptr<u8>,
    parts: Ptr<u8>,
    bias: Ptr<u8>,
    rows: u32,
    groups: u32,
    columns: u32,
    splits: u32,
    first_share: u32,
}

mirror!(Outputs as "Outputs" in "outputs.cuh" { data, parts, bias, rows, groups, columns, splits, first_share });

/// A checked pass over a rulebook's tiles.
struct Call<'a> {
    stream: &'a Stream,
    pass: Pass,
    tiles: Tiles,
    limits: DeviceLimits,
}

impl<'a> Call<'a> {
    fn new(stream: &'a Stream, pass: Pass, tiles: View<i32>, options: &ConvOptions) -> Result<Self> {
        begin(stream)?;
        let data = tiles.ptr_on(stream, "rules")?;
        let intact = tiles.len() == Tiles::length(pass.targets, pass.offsets) && is_aligned(data);
        ensure!(intact, "the rulebook has been altered, or was built on a CPU; build it again on this device");
        let limits = DeviceLimits { device: options.plan_for.unwrap_or(stream.properties()), tf32: options.allow_tf32 };
        Ok(Self { stream, pass, tiles: Tiles::new(data, pass.targets, pass.offsets), limits })
    }

    /// The strided array that starts at `first`, as rows along its last axis. It is copied, into the second result,
    /// unless it already has that form. `arrays` of them follow one another.
    fn rows<T: Feature>(
        &self,
        (first, arrays): (Ptr<T>, usize),
        shape: [usize; 3],
        strides: [i64; 3],
    ) -> Result<(Rows, Option<Scratch>)> {
        let (count, vectors) = (shape[0] * shape[1], vectors::<T>(shape[2]));
        ensure!(count <= u32::MAX as usize, "{} rows in {} groups are too many; split the batch", shape[0], shape[1]);
        let rows = |data: Ptr<T>| Rows {
            data: data.cast(),
            count: count as u32,
            vectors: vectors as u32,
            pitch: vectors as u32,
        };
        let width = vectors * VECTOR_BYTES / size_of::<T>();
        if is_aligned(first) && width == shape[2] && strides == [shape[1] * width, width, 1].map(|stride| stride as i64)
        {
            return Ok((rows(first), None));
        }
        let mut layout = Layout::default();
        let values = layout.add::<T>(arrays * count * width);
        let copy = Scratch::new(self.stream, &layout)?;
        let rows = rows(copy.ptr(values));
        let launch = Launch::grid([(count * vectors).div_ceil(128), arrays, 1], 128).early();
        let arguments = (Strided::new(first, shape, strides), rows);
        // SAFETY: the caller's shape and strides describe an array, and a thread writes one vector of the copy.
        unsafe { self.stream.launch(&plan::repack::<T>(), "repack", launch, arguments) }?;
        Ok((rows, Some(copy)))
    }

    /// A matrix with `width` columns for each of its groups.
    fn matrix<T: Feature>(&self, first: Ptr<T>, [rows, groups, width]: [usize; 3]) -> Result<(Rows, Option<Scratch>)> {
        let (each, copy) = self.rows((first, 1), [rows, groups, width], [(groups * width) as i64, width as i64, 1])?;
        Ok((Rows { count: rows as u32, pitch: each.vectors * groups as u32, ..each }, copy))
    }

    fn convolve<T: Feature>(&self, features: Ptr<T>, weight: View<T>, bias: Ptr<T>) -> Result<DeviceArray<T>> {
        let Pass { sources, targets, offsets, groups, channels, columns, transposed, mirrored } = self.pass;
        let out = self.stream.empty(&[targets, groups * columns])?;
        let line = if transposed { columns } else { channels };
        let (first, step) = if mirrored { ((offsets - 1) * line, -(line as i64)) } else { (0, line as i64) };
        let (first, outer) = (weight.ptr_on(self.stream, "weight")?.offset(first), (offsets * line) as i64);

        if self.pass.is_depthwise() {
            let (features, _copy) = self.matrix(features, [sources, 1, groups])?;
            let (weight, _copy) = self.rows((first, 1), [offsets, 1, groups], [step, 0, outer])?;
            let plan = Depthwise::new::<T>(groups);
            let launch = Launch::grid([targets.div_ceil(TILE_ROWS), plan.runs, 1], TILE_ROWS * plan.lanes);
            let arguments = (features, weight, bias, self.tiles, out.ptr(), targets as u32, groups as u32);
            let program = plan.program::<T>(self.stream.properties());
            // SAFETY: the arrays have the pass's shapes, and the kernel checks every row that the tiles name.
            unsafe { self.stream.launch(&program, "convolve_depthwise", launch, arguments) }?;
            return Ok(out);
        }
        let (features, _copy) = self.matrix(features, [sources, groups, channels])?;
        let strides = if transposed { [1, step, outer] } else { [outer, step, 1] };
        let (shape, plan) = ([columns, offsets, channels], Convolve::new::<T>(self.pass, self.limits));
        let (program, launch) = (plan.program::<T>(), plan.launch(self.pass, self.limits));
        let (is_streamed, is_split) = (matches!(plan.schedule, Schedule::Streamed(_)), plan.splits > 1);
        let ((packed_bytes, packing), values) =
            (plan.packing::<T>(self.pass), targets * groups * columns.next_multiple_of(8));

        let mut layout = Layout::default();
        let packed = is_streamed.then(|| (layout.add::<u32>(1), layout.add::<u8>(packed_bytes)));
        let parts = layout.add::<T::Sum>(if is_split { plan.splits * values } else { 0 });
        let scratch = (layout.bytes() > 0).then(|| Scratch::new(self.stream, &layout)).transpose()?;
        let outputs = Outputs {
            data: out.ptr().cast(),
            parts: scratch.as_ref().map_or(Ptr::NULL, |scratch| scratch.ptr(parts).cast()),
            bias: bias.cast(),
            rows: targets as u32,
            groups: groups as u32,
            columns: columns as u32,
            splits: plan.splits as u32,
            first_share: (0..32).step_by(plan.splits).map(|bit| 1 << bit).sum(),
        };
        // SAFETY: as above, and the scratch holds what the plan asks for.
        unsafe {
            if let Some(((taken, packed), scratch)) = packed.zip(scratch.as_ref()) {
                let (taken, packed) = (scratch.ptr(taken), scratch.ptr(packed));
                let arguments = (Strided::new(first, shape, strides), packed, taken);
                self.stream.launch(&program, "pack_weights", packing, arguments)?;
                let arguments = (features, packed, self.tiles, outputs, plan.tasks(self.pass) as u32, taken);
                self.stream.launch(&program, "convolve_streamed", launch, arguments)?;
            } else {
                let (weight, _copy) = self.rows((first, groups), shape, strides)?;
                self.stream.launch(&program, "convolve", launch, (features, weight, self.tiles, outputs))?;
            }
            if is_split {
                let four_values_a_thread = Launch::new(values.div_ceil(1024), 256).early();
                self.stream.launch(&program, "add_splits", four_values_a_thread, (outputs,))?;
            }
        }
        Ok(out)
    }

    fn weight_gradient<T: Feature>(
        &self,
        features: Ptr<T>,
        gradient: Ptr<T>,
        shape: &[usize],
    ) -> Result<DeviceArray<T>> {
        let Pass { sources, targets, offsets, groups, channels, columns, .. } = self.pass;
        if targets * channels * columns == 0 {
            return Ok(self.stream.zeros(shape)?);
        }
        let out = self.stream.empty::<T>(shape)?;
        if self.pass.is_depthwise() {
            self.depthwise_weight_gradient(features, gradient, out.ptr())?;
            return Ok(out);
        }
        let (features, _copy) = self.matrix(features, [sources, groups, channels])?;
        let (gradient, _copy) = self.matrix(gradient, [targets, groups, columns])?;

        let plan = WeightGradient::new::<T>(self.pass, self.limits);
        let (program, [down, across]) = (plan.program::<T>(), plan.pieces(self.pass));
        let (shares, launch) = plan.launch::<T>(self.pass, self.limits);
        let (jobs, values) = (plan.jobs(self.pass), groups * down * plan.block[0] * across * plan.block[1]);
        let (team, adding) = WeightGradient::adding::<T>(shares / jobs, values, offsets);
        let mut layout = Layout::default();
        let (sums, spans) =
            (layout.add::<T::Sum>((shares + jobs - 1) * plan.taps * values), layout.add::<u32>(2 * jobs));
        let scratch = Scratch::new(self.stream, &layout)?;
        let (sums, spans) = (scratch.ptr(sums), scratch.ptr(spans));
        // SAFETY: the first kernel checks every row that the tiles name, and writes the parts that the second reads.
        unsafe {
            let arguments = (features, gradient, self.tiles, down as u32, across as u32, sums, spans);
            self.stream.launch(&program, "sum_parts", launch, arguments)?;
            let arguments = (sums, spans, team as u32, columns as u32, channels as u32, out.ptr());
            self.stream.launch(&program, "add_parts", adding, arguments)?;
        }
        Ok(out)
    }

    fn depthwise_weight_gradient<T: Feature>(&self, features: Ptr<T>, gradient: Ptr<T>, out: Ptr<T>) -> Result<()> {
        let Pass { sources, targets, offsets, groups: channels, .. } = self.pass;
        let (features, _copy) = self.matrix(features, [sources, 1, channels])?;
        let (gradient, _copy) = self.matrix(gradient, [targets, 1, channels])?;
        let plan = Depthwise::new::<T>(channels);
        // The offsets have very different numbers of tiles, which many waves of blocks even out.
        let parts = (64 * self.limits.device.multiprocessors / (offsets * plan.runs))
            .max(16)
            .min(targets.div_ceil(32 * TILE_ROWS));
        let (pitch, mut layout) = (plan.runs * plan.lanes * VECTOR_BYTES / size_of::<T>(), Layout::default());
        let sums = layout.add::<T::Sum>(parts * offsets * pitch);
        let (scratch, program) = (Scratch::new(self.stream, &layout)?, plan.program::<T>(self.stream.properties()));
        let (sums, launch) = (scratch.ptr(sums), Launch::grid([parts, offsets, plan.runs], 128));
        let four_values_a_block = Launch::new((offsets * channels).div_ceil(4), 128);
        // SAFETY: the first kernel checks every row that the tiles name, and writes the parts that the second reads.
        unsafe {
            self.stream.launch(&program, "sum_depthwise_parts", launch, (features, gradient, self.tiles, sums))?;
            let arguments = (sums, parts as u32, offsets as u32, pitch as u32, channels as u32, out);
            self.stream.launch(&program, "add_depthwise_parts", four_values_a_block, arguments)?;
        }
        Ok(())
    }
}

fn is_aligned<T>(data: Ptr<T>) -> bool {
    data.address().is_multiple_of(VECTOR_BYTES as u64)
}
