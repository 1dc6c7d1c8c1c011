//! Rulebooks: which input each output of a sparse convolution reads at each offset of its kernel.

mod cpu;
pub(super) mod cuda;
mod geometry;
mod outputs;
#[cfg(test)]
pub(super) mod reference;
mod side;
#[cfg(test)]
pub(super) mod tests;
pub(super) mod tiles;

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use derive_setters::Setters;
pub(super) use geometry::{MAX_OFFSETS, MAX_SITES};
use ndarray::{Array2, ArrayRef, ArrayView1, ArrayView2, ArrayViewD, Dimension};

use self::geometry::Geometry;
use crate::base::batch::dynamic;
use crate::base::batch::flat;
use crate::base::compiled::compiled;
use crate::base::error::ensure;
use crate::base::results::display_in_notebooks;
use crate::{Index, Result};

/// A convolution's kernel. Each list holds one value for all axes, or one for each.
#[derive(Clone, Debug, Setters)]
#[non_exhaustive]
pub struct RulebookOptions {
    /// The number of taps.
    #[setters(skip)]
    pub kernel_size: Vec<usize>,
    /// The step between the kernel's placements.
    #[setters(skip)]
    pub stride: Vec<usize>,
    /// Empty cells on both sides of the grid.
    #[setters(skip)]
    pub padding: Vec<usize>,
    /// The step between the kernel's taps.
    #[setters(skip)]
    pub dilation: Vec<usize>,
    /// Further cells at the high end of a transposed convolution's output grid.
    #[setters(skip)]
    pub output_padding: Vec<usize>,
    /// Whether to centre the kernel, and keep the sites and their order.
    pub submanifold: bool,
    /// Whether it is a transposed convolution, in which a stride enlarges the grid.
    pub transposed: bool,
    /// Crops a transposed convolution's output grid to these lengths, at its high end.
    #[setters(skip)]
    pub out_shape: Option<Vec<usize>>,
    /// Whether a site may repeat. Only its first row is then linked; see [`Rulebook::first_rows`].
    pub allow_repeats: bool,
}

impl RulebookOptions {
    /// A convolution with stride 1 and no padding, whose outputs are all the sites that an input reaches.
    pub fn new(kernel_size: &[usize]) -> Self {
        Self {
            kernel_size: kernel_size.to_vec(),
            stride: vec![1],
            padding: vec![0],
            dilation: vec![1],
            output_padding: vec![0],
            submanifold: false,
            transposed: false,
            out_shape: None,
            allow_repeats: false,
        }
    }

    /// Sets [`stride`](Self#structfield.stride).
    pub fn stride(self, stride: &[usize]) -> Self {
        Self { stride: stride.to_vec(), ..self }
    }

    /// Sets [`padding`](Self#structfield.padding).
    pub fn padding(self, padding: &[usize]) -> Self {
        Self { padding: padding.to_vec(), ..self }
    }

    /// Sets [`dilation`](Self#structfield.dilation).
    pub fn dilation(self, dilation: &[usize]) -> Self {
        Self { dilation: dilation.to_vec(), ..self }
    }

    /// Sets [`output_padding`](Self#structfield.output_padding).
    pub fn output_padding(self, output_padding: &[usize]) -> Self {
        Self { output_padding: output_padding.to_vec(), ..self }
    }

    /// Sets [`out_shape`](Self#structfield.out_shape).
    pub fn out_shape(self, out_shape: &[usize]) -> Self {
        Self { out_shape: Some(out_shape.to_vec()), ..self }
    }
}

/// The inputs or the outputs of a rulebook.
#[doc(hidden)]
#[derive(Debug)]
pub struct Side<A> {
    pub coords: A,
    pub shape: Vec<usize>,
    /// For each site and offset, a row of the other side or −1.
    pub table: A,
    /// On a GPU, the table as its kernels read it.
    pub tiles: Option<A>,
    /// For inputs that may repeat, `[N, 1]`: the first row with each row's site. It is empty if none does repeat.
    pub first_rows: Option<A>,
}

/// The sites of a convolution and the links between them. Layers with the same sites and kernel can
/// share one, and a clone shares its arrays.
#[derive(Debug)]
pub struct Rulebook<A = Array2<i32>> {
    pub(super) outputs: Arc<Side<A>>,
    /// None if the outputs' table serves with its offsets reversed.
    inputs: Option<Arc<Side<A>>>,
    kernel_size: Vec<usize>,
    pub(super) groups: usize,
}

impl<A> Clone for Rulebook<A> {
    fn clone(&self) -> Self {
        self.with_sides(self.outputs.clone(), self.inputs.clone())
    }
}

impl<A> Rulebook<A> {
    fn new(geometry: Geometry, outputs: Side<A>, inputs: Option<Side<A>>) -> Self {
        Self { outputs: Arc::new(outputs), inputs: inputs.map(Arc::new), kernel_size: geometry.kernel_size, groups: 1 }
    }

    fn with_sides<B>(&self, outputs: Arc<Side<B>>, inputs: Option<Arc<Side<B>>>) -> Rulebook<B> {
        Rulebook { outputs, inputs, kernel_size: self.kernel_size.clone(), groups: self.groups }
    }

    /// The same rulebook in other arrays.
    fn try_map<B>(&self, convert: impl Fn(&Side<A>) -> Result<Side<B>>) -> Result<Rulebook<B>> {
        let (outputs, inputs) = (convert(&self.outputs)?, self.inputs.as_deref().map(&convert).transpose()?);
        Ok(self.with_sides(outputs.into(), inputs.map(Arc::new)))
    }

    pub(super) fn inputs(&self) -> &Side<A> {
        self.inputs.as_ref().unwrap_or(&self.outputs)
    }

    pub(super) fn is_symmetric(&self) -> bool {
        self.inputs.is_none()
    }

    /// The kernel's length along each axis.
    pub fn kernel_size(&self) -> &[usize] {
        &self.kernel_size
    }

    /// The inputs' grid.
    pub fn in_shape(&self) -> &[usize] {
        &self.inputs().shape
    }

    /// The outputs' grid.
    pub fn out_shape(&self) -> &[usize] {
        &self.outputs.shape
    }

    /// The same links from the outputs back to the inputs, as a decoder needs them. It copies nothing.
    pub fn inverse(&self) -> Result<Self> {
        ensure!(!self.is_symmetric(), "a submanifold rulebook already leads back to its own sites; use it as it is");
        let outputs = self.inputs.as_ref().unwrap_or(&self.outputs).clone();
        Ok(self.with_sides(outputs, Some(self.outputs.clone())))
    }

    /// The same links for a grouped convolution, in which each of `groups` equal parts of the output channels reads only
    /// its own part of the input channels. The weight is then `[out, *kernel_size, in / groups]`. It copies nothing.
    ///
    /// ```
    /// use polykern::ndarray::array;
    /// use polykern::sparse::{RulebookOptions, conv, rulebook};
    ///
    /// let rules = rulebook(&array![[0, 4], [0, 5]], &[9], &RulebookOptions::new(&[2]).stride(&[2]))?;
    /// let (features, weight) = (array![[1.0, 3.0], [2.0, 4.0]], array![[[10.0], [1.0]], [[1.0], [10.0]]]);
    /// assert_eq!(conv(&features, &weight, &rules.with_groups(2), None)?, array![[12.0, 43.0]]);
    /// # Ok::<(), polykern::Error>(())
    /// ```
    pub fn with_groups(&self, groups: usize) -> Self {
        Self { groups, ..self.clone() }
    }

    /// The outputs, and the inputs unless they are the same. It omits what a clone still shares.
    #[doc(hidden)]
    pub fn into_sides(self) -> Vec<Side<A>> {
        [Some(self.outputs), self.inputs].into_iter().flatten().filter_map(Arc::into_inner).collect()
    }
}

impl Rulebook {
    /// The inputs' sites, `[N, 1 + dims]`.
    pub fn in_coords(&self) -> ArrayView2<'_, i32> {
        self.inputs().coords.view()
    }

    /// The outputs' sites, `[M, 1 + dims]`.
    pub fn out_coords(&self) -> ArrayView2<'_, i32> {
        self.outputs.coords.view()
    }

    /// `[M, K]`: the input row that each output reads at each offset of the kernel, in C order, or −1.
    pub fn neighbors(&self) -> ArrayView2<'_, i32> {
        self.outputs.table.view()
    }

    /// `[N, K]`: the output rows that read each input, in no promised order, and −1 elsewhere.
    pub fn readers(&self) -> ArrayView2<'_, i32> {
        self.inputs().table.view()
    }

    /// `[N]`: for each input, the first row with its site. None unless a site repeats.
    pub fn first_rows(&self) -> Option<ArrayView1<'_, i32>> {
        self.inputs().first_rows.as_ref().filter(|rows| !rows.is_empty()).map(|rows| rows.column(0))
    }

    display_in_notebooks!();
}

impl Display for Rulebook {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let sides = [(self.in_coords(), self.in_shape()), (self.out_coords(), self.out_shape())];
        let [inputs, outputs] = sides.map(|(coords, shape)| format!("{} sites in {shape:?}", coords.nrows()));
        let links = self.neighbors().iter().filter(|&&row| row >= 0).count();
        write!(out, "Rulebook(kernel {:?}, {inputs} -> {outputs}, {links} links)", self.kernel_size())
    }
}

/// Links the sites `coords`, `[N, 1 + dims]` as (batch, z, y, x), to the outputs of a convolution.
///
/// The outputs of a submanifold convolution are the inputs. Otherwise they are the sites that an
/// input reaches, sorted. A negative or out-of-grid site is an error that names its row, and by default
/// so is a repeated one.
///
/// ```
/// use polykern::ndarray::array;
/// use polykern::sparse::{RulebookOptions, rulebook};
///
/// let halving = RulebookOptions::new(&[2]).stride(&[2]);
/// let rules = rulebook(&array![[0, 5, 5], [0, 0, 1], [0, 1, 1]], &[8, 8], &halving)?;
/// assert_eq!(rules.out_coords(), array![[0, 0, 0], [0, 2, 2]]);
/// assert_eq!(rules.neighbors(), array![[-1, 1, -1, 2], [-1, -1, -1, 0]]);
/// # Ok::<(), polykern::Error>(())
/// ```
pub fn rulebook<I: Index>(
    coords: &ArrayRef<I, impl Dimension>,
    spatial_shape: &[usize],
    options: &RulebookOptions,
) -> Result<Rulebook> {
    compiled!(rulebook_core::<I: Index>(&dynamic(coords), spatial_shape, options))
}

fn rulebook_core<I: Index>(
    coords: &ArrayViewD<I>,
    spatial_shape: &[usize],
    options: &RulebookOptions,
) -> Result<Rulebook> {
    let geometry = Geometry::new(coords.shape(), spatial_shape, options)?;
    cpu::build(cpu::Sites::checked(&flat(coords)?, &geometry)?, geometry)
}

/// What the options alone decide: the kernel's size, the two grids, and whether one table serves both ways.
pub fn rulebook_geometry(spatial_shape: &[usize], options: &RulebookOptions) -> Result<([Vec<usize>; 3], bool)> {
    let geometry = Geometry::new(&[0, 1 + spatial_shape.len()], spatial_shape, options)?;
    Ok(([geometry.kernel_size, geometry.in_shape, geometry.out_shape], geometry.symmetric))
}
