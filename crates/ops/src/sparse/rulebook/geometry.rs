//! How a kernel links the positions of two grids, and the checks on its options.

use super::RulebookOptions;
use crate::Result;
use crate::base::error::ensure;
use crate::base::gpu::mirror;

/// The most taps in a kernel, such as 16 × 16 × 16.
pub(crate) const MAX_OFFSETS: usize = 4096;
/// The most sites on either side, so that rows and hash slots fit in 32 bits.
pub(crate) const MAX_SITES: usize = 1 << 29;

/// A batch index and a position (z, y, x). Missing leading axes are 0.
pub(super) type Site = [i32; 4];

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Axis {
    pub kernel: i32,
    stride: i32,
    padding: i32,
    dilation: i32,
    /// The length of the grid that the mapping leads into.
    pub size: i32,
}

mirror!(Axis as "Axis" in "mapping.cuh" { kernel, stride, padding, dilation, size });

/// Maps a position in one grid and a tap of the kernel to a position in the other grid.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct GridMapping {
    pub axes: [Axis; 3],
    /// 1 from the fine grid to the coarse one, and 0 the other way.
    divides: i32,
}

mirror!(GridMapping as "GridMapping" in "mapping.cuh" { axes, divides });

impl GridMapping {
    pub fn is_unstrided(&self) -> bool {
        self.axes.iter().all(|axis| axis.stride == 1)
    }

    /// Where a tap leads from a position, if it leads to a cell of the grid.
    fn step(&self, axis: usize, position: i32, tap: i32) -> Option<i32> {
        let Axis { stride, padding, dilation, size, .. } = self.axes[axis];
        let shift = tap * dilation - padding;
        let to = match (self.divides, position - shift) {
            (0, _) => position * stride + shift,
            (_, fine) if stride == 1 => fine,
            (_, fine) => (fine % stride == 0).then_some(fine / stride)?,
        };
        (0..size).contains(&to).then_some(to)
    }

    /// Visits each offset that leads from a site into the grid, with the site that it leads to.
    pub fn each(&self, from: Site, mut visit: impl FnMut(usize, Site)) {
        let steps = |axis: usize| {
            (0..self.axes[axis].kernel).filter_map(move |tap| Some((tap, self.step(axis, from[1 + axis], tap)?)))
        };
        for (plane, z) in steps(0) {
            for (line, y) in steps(1) {
                let first = (plane * self.axes[1].kernel + line) * self.axes[2].kernel;
                steps(2).for_each(|(tap, x)| visit((first + tap) as usize, [from[0], z, y, x]));
            }
        }
    }

    /// The most sites that one site leads to.
    pub fn reach(&self) -> usize {
        let along = |axis: &Axis| {
            // Only every `period`th tap lands on a coarse cell.
            let lands = |tap: &i32| self.divides == 0 || tap * axis.dilation % axis.stride == 0;
            let period = (1..axis.kernel).find(lands).unwrap_or(axis.kernel);
            (axis.kernel as usize).div_ceil(period as usize)
        };
        self.axes.iter().map(along).product()
    }

    pub fn divides(&self) -> bool {
        self.divides != 0
    }

    /// How many places a position can have within the strides, if that decides which of its taps land.
    pub fn phases(&self) -> usize {
        let strides = self.axes.iter().map(|axis| axis.stride as usize);
        if self.divides() { strides.fold(1, usize::saturating_mul) } else { 1 }
    }

    /// The number of cells in one batch item's grid.
    fn volume(&self) -> u128 {
        self.axes.iter().map(|axis| axis.size as u128).product()
    }
}

/// Checked options. No position that a mapping computes overflows 32 bits.
#[derive(Debug)]
pub(super) struct Geometry {
    pub dims: usize,
    pub rows: usize,
    pub kernel_size: Vec<usize>,
    pub in_shape: Vec<usize>,
    pub out_shape: Vec<usize>,
    /// From an output to its inputs.
    pub inward: GridMapping,
    /// From an input to its outputs.
    pub outward: GridMapping,
    pub submanifold: bool,
    pub allow_repeats: bool,
    /// Whether the outward table is the inward one with its offsets reversed.
    pub symmetric: bool,
    /// Batch indices are below this, so that the batch's output cells can be counted in 64 bits.
    pub batch_limit: i64,
}

impl Geometry {
    pub fn new(coords: &[usize], spatial_shape: &[usize], options: &RulebookOptions) -> Result<Self> {
        let RulebookOptions { submanifold, transposed, allow_repeats, .. } = *options;
        let dims = spatial_shape.len();
        ensure!((1..=3).contains(&dims), "spatial_shape is {spatial_shape:?}; give one, two or three lengths");
        ensure!(
            coords.len() == 2 && coords[1] == 1 + dims,
            "coords has shape {coords:?}; for spatial_shape {spatial_shape:?} give [N, {}], the batch index first",
            1 + dims
        );
        ensure!(coords[0] <= MAX_SITES, "coords has {} rows; split the batch into at most {MAX_SITES}", coords[0]);
        ensure!(!(submanifold && transposed), "both submanifold and transposed are set; choose one");
        let per_axis = |name: &str, values: &[usize], least: usize| {
            ensure!([1, dims].contains(&values.len()), "{name} is {values:?}; give one value, or {dims}");
            let fits = |value| (least..=i32::MAX as usize).contains(value);
            ensure!(values.iter().all(fits), "{name} is {values:?}; give values from {least} to {}", i32::MAX);
            Ok(values.iter().cycle().take(dims).copied().collect::<Vec<_>>())
        };
        let in_shape = per_axis("spatial_shape", spatial_shape, 1)?;
        let kernel_size = per_axis("kernel_size", &options.kernel_size, 1)?;
        let stride = per_axis("stride", &options.stride, 1)?;
        let dilation = per_axis("dilation", &options.dilation, 1)?;
        let mut padding = per_axis("padding", &options.padding, 0)?;
        let extra = per_axis("output_padding", &options.output_padding, 0)?;
        let offsets = kernel_size.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
        ensure!(offsets <= MAX_OFFSETS, "kernel_size is {kernel_size:?}; use at most {MAX_OFFSETS} taps in all");
        let is_zero = |values: &[usize]| values.iter().all(|&value| value == 0);
        ensure!(transposed || is_zero(&extra), "output_padding is {extra:?}; leave it out, or set transposed");
        let cropped = options.out_shape.as_ref().map(|lengths| per_axis("out_shape", lengths, 1)).transpose()?;
        ensure!(transposed || cropped.is_none(), "out_shape is given; leave it out, or set transposed");

        let spans: Vec<usize> = (0..dims).map(|axis| dilation[axis] * (kernel_size[axis] - 1)).collect();
        if submanifold {
            let centred: Vec<usize> = spans.iter().map(|span| span / 2).collect();
            ensure!(stride.iter().all(|&step| step == 1), "stride is {stride:?}; a submanifold convolution needs 1");
            ensure!(
                is_zero(&padding) || padding == centred,
                "padding is {padding:?}, but a submanifold convolution centres its kernel with {centred:?}; leave it out"
            );
            padding = centred;
        }

        let unit = Axis { kernel: 1, stride: 1, padding: 0, dilation: 1, size: 1 };
        let mut inward = GridMapping { axes: [unit; 3], divides: transposed.into() };
        let mut outward = GridMapping { axes: [unit; 3], divides: (!transposed).into() };
        let mut out_shape = Vec::new();
        for axis in 0..dims {
            let [size, span, step, pad] = [&in_shape, &spans, &stride, &padding].map(|values| values[axis] as i64);
            let out = match (submanifold, transposed) {
                (true, _) => size,
                (_, true) => (size - 1) * step - 2 * pad + span + extra[axis] as i64 + 1,
                _ => (size + 2 * pad - span - 1).div_euclid(step) + 1,
            };
            ensure!(
                out > 0,
                "spatial_shape {in_shape:?} with kernel_size {kernel_size:?}, dilation {dilation:?} and padding \
                 {padding:?} leaves no output along axis {axis}; change the padding or the kernel"
            );
            let fine = if transposed { out.max(size) } else { size };
            ensure!(
                fine + 2 * pad + span <= i32::MAX.into(),
                "spatial_shape {in_shape:?} with this kernel, stride and padding passes {} along axis {axis}; \
                 use a smaller grid",
                i32::MAX
            );
            let kept = cropped.as_ref().map_or(out, |lengths| lengths[axis] as i64);
            ensure!(kept <= out, "out_shape is {kept} along axis {axis}; give at most {out}, or use output_padding");
            let [kernel, dilation] = [kernel_size[axis], dilation[axis]].map(|value| value as i32);
            let shared = Axis { kernel, stride: step as i32, padding: pad as i32, dilation, size: size as i32 };
            inward.axes[axis + 3 - dims] = shared;
            outward.axes[axis + 3 - dims] = Axis { size: kept as i32, ..shared };
            out_shape.push(kept as usize);
        }
        let items = if submanifold { u128::MAX } else { u128::from(u64::MAX) / outward.volume() };
        ensure!(items > 0, "the output grid {out_shape:?} has 2^64 cells or more; use a smaller spatial_shape");
        Ok(Self {
            dims,
            rows: coords[0],
            kernel_size,
            in_shape,
            out_shape,
            inward,
            outward,
            submanifold,
            allow_repeats,
            symmetric: submanifold && spans.iter().all(|span| span % 2 == 0),
            batch_limit: items.min(1 << 31) as i64,
        })
    }

    pub fn offsets(&self) -> usize {
        self.kernel_size.iter().product()
    }

    /// The most outputs that the inputs can reach, repeats included.
    pub fn candidates(&self) -> Result<usize> {
        let count = self.rows * self.outward.reach();
        ensure!(
            count <= MAX_SITES,
            "the {} rows of coords may reach {count} outputs, more than {MAX_SITES}; split the batch",
            self.rows
        );
        Ok(count)
    }
}
