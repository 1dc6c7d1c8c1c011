//! Rulebooks: which input each output of a sparse convolution reads at each offset of its kernel.

mod cpu;
pub(super) mod cuda;
mod geometry;
#[cfg(test)]
pub(super) mod reference;
#[cfg(test)]
pub(super) mod tests;
pub(super) mod tiles;

use std::sync::Arc;

pub(super) use geometry::{MOST_OFFSETS, MOST_SITES};
use ndarray::{Array2, ArrayRef, ArrayView2, Dimension};

use self::geometry::Geometry;
use crate::batch::{copied, flat};
use crate::cpu::afford;
use crate::error::ensure;
use crate::{Index, Result};

/// A convolution's kernel. Each list holds one value for all axes, or one for each.
#[derive(Clone, Debug)]
pub struct RulebookOptions {
    kernel_size: Vec<usize>,
    stride: Vec<usize>,
    padding: Vec<usize>,
    dilation: Vec<usize>,
    output_padding: Vec<usize>,
    submanifold: bool,
    transposed: bool,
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
        }
    }

    /// The step between the kernel's placements.
    pub fn stride(self, stride: &[usize]) -> Self {
        Self { stride: stride.to_vec(), ..self }
    }

    /// Empty cells on both sides of the grid.
    pub fn padding(self, padding: &[usize]) -> Self {
        Self { padding: padding.to_vec(), ..self }
    }

    /// The step between the kernel's taps.
    pub fn dilation(self, dilation: &[usize]) -> Self {
        Self { dilation: dilation.to_vec(), ..self }
    }

    /// Further cells at the high end of a transposed convolution's output grid.
    pub fn output_padding(self, output_padding: &[usize]) -> Self {
        Self { output_padding: output_padding.to_vec(), ..self }
    }

    /// Centres the kernel, and keeps the sites and their order.
    pub fn submanifold(self, submanifold: bool) -> Self {
        Self { submanifold, ..self }
    }

    /// Makes it a transposed convolution, in which a stride enlarges the grid.
    pub fn transposed(self, transposed: bool) -> Self {
        Self { transposed, ..self }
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
}

/// The sites of a convolution and the links between them. Layers with the same sites and kernel can
/// share one, and a clone shares its arrays.
#[derive(Debug)]
pub struct Rulebook<A = Array2<i32>> {
    pub(super) outputs: Arc<Side<A>>,
    /// None if the outputs' table serves with its offsets reversed.
    inputs: Option<Arc<Side<A>>>,
    kernel_size: Vec<usize>,
}

impl<A> Clone for Rulebook<A> {
    fn clone(&self) -> Self {
        Self { outputs: self.outputs.clone(), inputs: self.inputs.clone(), kernel_size: self.kernel_size.clone() }
    }
}

impl<A> Rulebook<A> {
    fn new(geometry: Geometry, outputs: Side<A>, inputs: Option<Side<A>>) -> Self {
        Self { outputs: Arc::new(outputs), inputs: inputs.map(Arc::new), kernel_size: geometry.kernel_size }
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
        Ok(Self { outputs, inputs: Some(self.outputs.clone()), kernel_size: self.kernel_size.clone() })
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
}

/// Links the sites `coords`, `[N, 1 + dims]` as (batch, z, y, x), to the outputs of a convolution.
///
/// The outputs of a submanifold convolution are the inputs. Otherwise they are the sites that an
/// input reaches, sorted. A repeated, negative or out-of-grid site is an error that names its row.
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
pub fn rulebook<I: Index, D: Dimension>(
    coords: &ArrayRef<I, D>,
    spatial_shape: &[usize],
    options: &RulebookOptions,
) -> Result<Rulebook> {
    let geometry = Geometry::new(coords.shape(), spatial_shape, options)?;
    let (rows, offsets) = (geometry.rows, geometry.offsets());
    // Each site has its line of a table, and a key with its row in the two lists of a sort.
    let each = offsets * size_of::<i32>() + 2 * size_of::<(u128, i32)>();
    afford(format_args!("a rulebook of {rows} sites and {offsets} taps"), &[&[copied(coords)], &[rows, each]])?;
    cpu::build(cpu::Sites::checked(&flat(coords)?, &geometry)?, geometry)
}
