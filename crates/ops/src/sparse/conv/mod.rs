//! Convolution over a rulebook, and its two gradients.
//!
//! The gradient of the inputs is itself a convolution: over the rulebook's other table, with each
//! offset's matrix transposed. So there are two algorithms, each with a CPU and a GPU form.

mod cpu;
pub(super) mod cuda;
mod depthwise;
mod panels;
mod plan;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

use fearless_simd::Level;
use ndarray::{Array2, ArrayD, ArrayRef, ArrayRef1, ArrayViewD, Dimension};

use self::cuda::ConvOptions;
use super::Rulebook;
use super::rulebook::{MAX_OFFSETS, MAX_SITES};
use crate::base::batch::{dynamic, matrix};
use crate::base::compiled::compiled;
use crate::base::cpu::shaped;
use crate::base::error::ensure;
use crate::{Feature, Result};

const MAX_CHANNELS: usize = 1 << 16;
/// The length of the second axis of a GPU's grid.
const MAX_GROUPS: usize = 65_535;

/// What a convolution needs of a rulebook. `A` views its tables on a CPU and its tiles on a GPU.
#[derive(Clone, Copy, Debug)]
pub struct Links<'a, A> {
    /// From the outputs to the inputs.
    pub forward: A,
    /// From the inputs to the outputs. None if that is `forward` with its offsets reversed.
    pub backward: Option<A>,
    /// The kernel's length along each axis.
    pub kernel_size: &'a [usize],
    /// The number of inputs.
    pub in_rows: usize,
    /// The number of outputs.
    pub out_rows: usize,
    /// The parts that the channels of both sides are cut into.
    pub groups: usize,
}

/// One pass over a table: `targets` rows of `columns` values for each group, from `sources` rows of `channels` values for
/// each group.
#[derive(Clone, Copy, Debug)]
struct Pass {
    sources: usize,
    targets: usize,
    offsets: usize,
    groups: usize,
    channels: usize,
    columns: usize,
    /// Whether a group's weight is `[channels, offsets, columns]`, and not `[columns, offsets, channels]`.
    transposed: bool,
    /// Whether the weight's offsets run against the table's.
    mirrored: bool,
}

impl Pass {
    /// The values in a row of the sources and in one of the targets.
    fn widths(&self) -> (usize, usize) {
        (self.groups * self.channels, self.groups * self.columns)
    }

    fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.channels == 1 && self.columns == 1
    }
}

/// The width of an array that has a row for each of a rulebook's inputs or outputs.
fn width_of(name: &str, shape: &[usize], rows: usize, side: &str) -> Result<usize> {
    ensure!(
        shape.len() == 2 && shape[0] == rows,
        "{name} has shape {shape:?}, but the rulebook has {rows} {side}; give [{rows}, C], or a rulebook for these sites"
    );
    Ok(shape[1])
}

impl<'a, A> Links<'a, A> {
    /// The same links in other arrays.
    pub fn map<'b, B>(&'b self, convert: impl Fn(&'b A) -> B) -> Links<'a, B> {
        let Self { kernel_size, in_rows, out_rows, groups, .. } = *self;
        let (forward, backward) = (convert(&self.forward), self.backward.as_ref().map(&convert));
        Links { forward, backward, kernel_size, in_rows, out_rows, groups }
    }

    /// The pass between rows of these widths.
    fn pass(&self, channels: usize, columns: usize) -> Result<Pass> {
        let offsets = self.kernel_size.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
        let possible = (1..=MAX_OFFSETS).contains(&offsets) && self.in_rows.max(self.out_rows) <= MAX_SITES;
        ensure!(possible, "the rulebook has been altered; build it again");
        let widest = channels.max(columns);
        ensure!(widest <= MAX_CHANNELS, "there are {widest} channels; split them into at most {MAX_CHANNELS}");
        let (sources, targets, groups) = (self.in_rows, self.out_rows, self.groups);
        ensure!((1..=MAX_GROUPS).contains(&groups), "groups is {groups}; give 1 to {MAX_GROUPS}");
        ensure!(
            channels.is_multiple_of(groups) && columns.is_multiple_of(groups),
            "groups is {groups}, with {channels} channels in and {columns} out; give a number that divides both"
        );
        let (channels, columns) = (channels / groups, columns / groups);
        Ok(Pass { sources, targets, offsets, groups, channels, columns, transposed: false, mirrored: false })
    }

    fn weight_shape(&self, pass: Pass) -> Vec<usize> {
        [&[pass.widths().1], self.kernel_size, &[pass.channels]].concat()
    }

    fn weighted_pass(&self, weight: &[usize]) -> Result<Pass> {
        match weight {
            [columns, kernel @ .., channels] if kernel == self.kernel_size => {
                // A bad number of groups gets its own error.
                self.pass(channels.saturating_mul(self.groups.min(MAX_GROUPS)), *columns)
            }
            _ => Err(crate::Error::Value(format!(
                "weight has shape {weight:?}, but the rulebook is for kernel_size {:?}; \
                 give [out, *kernel_size, in], or a rulebook for this kernel",
                self.kernel_size
            ))),
        }
    }

    fn forward_pass(&self, features: &[usize], weight: &[usize], bias: Option<&[usize]>) -> Result<Pass> {
        let (channels, pass) = (width_of("features", features, self.in_rows, "inputs")?, self.weighted_pass(weight)?);
        ensure!(
            channels == pass.widths().0,
            "features has {channels} channels, but weight has shape {weight:?} and groups is {}; \
             its last axis times groups must match them",
            pass.groups
        );
        if let Some(bias) = bias {
            ensure!(bias == [weight[0]], "bias has shape {bias:?}; give [{}], the first axis of weight", weight[0]);
        }
        Ok(pass)
    }

    fn backward_pass(&self, gradient: &[usize], weight: &[usize]) -> Result<Pass> {
        let (channels, pass) = (width_of("gradient", gradient, self.out_rows, "outputs")?, self.weighted_pass(weight)?);
        ensure!(
            channels == weight[0],
            "gradient has {channels} channels, but weight has shape {weight:?}; its first axis must match them"
        );
        let (sources, targets, mirrored) = (self.out_rows, self.in_rows, self.backward.is_none());
        Ok(Pass {
            sources,
            targets,
            channels: pass.columns,
            columns: pass.channels,
            transposed: true,
            mirrored,
            ..pass
        })
    }

    fn weight_pass(&self, features: &[usize], gradient: &[usize]) -> Result<Pass> {
        let channels = width_of("features", features, self.in_rows, "inputs")?;
        self.pass(channels, width_of("gradient", gradient, self.out_rows, "outputs")?)
    }

    fn backward_table(&self) -> &A {
        self.backward.as_ref().unwrap_or(&self.forward)
    }
}

/// [`conv`] on a rulebook's tables. The options are those of the GPU, so that bindings can call either in one way.
pub fn conv_on<T: Feature>(
    features: &ArrayViewD<T>,
    weight: &ArrayViewD<T>,
    links: &Links<ArrayViewD<i32>>,
    bias: Option<ArrayViewD<T>>,
    _: &ConvOptions,
) -> Result<ArrayD<T>> {
    let pass = links.forward_pass(features.shape(), weight.shape(), bias.as_ref().map(|bias| bias.shape()))?;
    compiled!(cpu::convolve::<T: Feature>(Level::new(), pass, &links.forward, features, weight, bias.as_ref()))
}

/// [`conv_input_gradient`] on a rulebook's tables.
pub fn conv_input_gradient_on<T: Feature>(
    gradient: &ArrayViewD<T>,
    weight: &ArrayViewD<T>,
    links: &Links<ArrayViewD<i32>>,
    _: &ConvOptions,
) -> Result<ArrayD<T>> {
    let pass = links.backward_pass(gradient.shape(), weight.shape())?;
    compiled!(cpu::convolve::<T: Feature>(Level::new(), pass, links.backward_table(), gradient, weight, None))
}

/// [`conv_weight_gradient`] on a rulebook's tables.
pub fn conv_weight_gradient_on<T: Feature>(
    features: &ArrayViewD<T>,
    gradient: &ArrayViewD<T>,
    links: &Links<ArrayViewD<i32>>,
    _: &ConvOptions,
) -> Result<ArrayD<T>> {
    let pass = links.weight_pass(features.shape(), gradient.shape())?;
    let values = compiled!(cpu::weight_gradient::<T: Feature>(pass, &links.forward, features, gradient))?;
    shaped(&links.weight_shape(pass), values)
}

impl Rulebook {
    pub(crate) fn links(&self) -> Links<'_, ArrayViewD<'_, i32>> {
        Links {
            forward: self.neighbors().into_dyn(),
            backward: (!self.is_symmetric()).then(|| self.readers().into_dyn()),
            kernel_size: self.kernel_size(),
            in_rows: self.readers().nrows(),
            out_rows: self.neighbors().nrows(),
            groups: self.groups,
        }
    }
}

/// Convolves `features`, `[N, in]`, with `weight`, `[out, *kernel_size, in]`: a row for each of
/// [`Rulebook::out_coords`]. The result equals a dense cross-correlation at those sites.
///
/// For groups, see [`Rulebook::with_groups`]. Half precision is summed in `f32`. The bits are the same on every run and for any thread count.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::sparse::{RulebookOptions, conv, rulebook};
///
/// let rules = rulebook(&array![[0, 4], [0, 5]], &[9], &RulebookOptions::new(&[3]).submanifold(true))?;
/// let (features, weight) = (array![[1.0], [2.0]], array![[[100.0], [10.0], [1.0]]]);
/// assert_eq!(conv(&features, &weight, &rules, None)?, array![[12.0], [120.0]]);
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn conv<T: Feature>(
    features: &ArrayRef<T, impl Dimension>,
    weight: &ArrayRef<T, impl Dimension>,
    rules: &Rulebook,
    bias: Option<&ArrayRef1<T>>,
) -> Result<Array2<T>> {
    conv_on(&dynamic(features), &dynamic(weight), &rules.links(), bias.map(dynamic), &Default::default()).map(matrix)
}

/// The gradient of [`conv`]'s `features`, from the `gradient` of its result.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::sparse::{RulebookOptions, conv_input_gradient, rulebook};
///
/// let rules = rulebook(&array![[0, 4], [0, 5]], &[9], &RulebookOptions::new(&[3]).submanifold(true))?;
/// let (gradient, weight) = (array![[1.0], [0.0]], array![[[100.0], [10.0], [1.0]]]);
/// assert_eq!(conv_input_gradient(&gradient, &weight, &rules)?, array![[10.0], [1.0]]);
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn conv_input_gradient<T: Feature>(
    gradient: &ArrayRef<T, impl Dimension>,
    weight: &ArrayRef<T, impl Dimension>,
    rules: &Rulebook,
) -> Result<Array2<T>> {
    conv_input_gradient_on(&dynamic(gradient), &dynamic(weight), &rules.links(), &Default::default()).map(matrix)
}

/// The gradient of [`conv`]'s `weight`, from the `gradient` of its result. That of its bias is the
/// sum of the gradient's rows.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::sparse::{RulebookOptions, conv_weight_gradient, rulebook};
///
/// let rules = rulebook(&array![[0, 4], [0, 5]], &[9], &RulebookOptions::new(&[3]).submanifold(true))?;
/// let (features, gradient) = (array![[1.0], [2.0]], array![[1.0], [0.0]]);
/// assert_eq!(conv_weight_gradient(&features, &gradient, &rules)?, array![[[0.0], [1.0], [2.0]]].into_dyn());
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn conv_weight_gradient<T: Feature>(
    features: &ArrayRef<T, impl Dimension>,
    gradient: &ArrayRef<T, impl Dimension>,
    rules: &Rulebook,
) -> Result<ArrayD<T>> {
    conv_weight_gradient_on(&dynamic(features), &dynamic(gradient), &rules.links(), &Default::default())
}
