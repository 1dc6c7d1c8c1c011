//! An operation's results as Python arrays, with no copy.

use std::alloc::Layout;
use std::mem::ManuallyDrop;

use ndarray::{Array, Dimension};
use numpy::{PyArray1, PyArrayMethods};
use polykern::backend::Placed;
use polykern::sparse::{HardVoxels, Rulebook, Side, Voxels};
use polykern::{emd, fps, matcher, neighbors, raster, rows, transport};
use polykern_gpu::{DeviceArray, Element, Kind};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::array::Object;
use crate::call::Answer;
use crate::library::{Library, Owner, Torch};

/// The arrays of a call's answer.
pub struct Outputs<'py> {
    py: Python<'py>,
    library: Library,
    arrays: Vec<Object<'py>>,
}

impl<'py> Outputs<'py> {
    pub fn new(py: Python<'py>, library: Library) -> Self {
        Self { py, library, arrays: Vec::new() }
    }

    pub fn into_tuple(self) -> Answer<'py> {
        PyTuple::new(self.py, self.arrays)
    }
}

/// An array, or something made of arrays.
pub trait Results {
    fn add_to(self, outputs: &mut Outputs) -> PyResult<()>;
}

impl<T: Element, D: Dimension> Results for Array<T, D> {
    fn add_to(self, outputs: &mut Outputs) -> PyResult<()> {
        /// `U` is `T` under NumPy's trait, or its bits.
        fn to_numpy<'py, T, U: numpy::Element>(
            py: Python<'py>,
            values: Vec<T>,
            shape: &[usize],
        ) -> PyResult<Object<'py>> {
            assert!(Layout::new::<T>() == Layout::new::<U>());
            let mut values = ManuallyDrop::new(values);
            // SAFETY: the two types have one layout, and each `T` is a valid `U`.
            let values =
                unsafe { Vec::from_raw_parts(values.as_mut_ptr().cast::<U>(), values.len(), values.capacity()) };
            Ok(PyArray1::from_vec(py, values).reshape(shape)?.into_any())
        }
        let convert = match T::KIND {
            Kind::Bool => to_numpy::<T, bool>,
            Kind::U8 => to_numpy::<T, u8>,
            Kind::I32 | Kind::U32 => to_numpy::<T, i32>,
            Kind::I64 | Kind::U64 => to_numpy::<T, i64>,
            Kind::F16 => to_numpy::<T, half::f16>,
            Kind::Bf16 => to_numpy::<T, i16>,
            Kind::F32 => to_numpy::<T, f32>,
            Kind::F64 => to_numpy::<T, f64>,
        };
        assert!(self.is_standard_layout());
        let shape = self.raw_dim().into_dyn();
        let array = convert(outputs.py, self.into_raw_vec_and_offset().0, shape.slice())?;
        let is_torch = outputs.library == Library::Torch;
        outputs.arrays.push(if is_torch { Torch::get(outputs.py)?.adopt(array, T::KIND)? } else { array });
        Ok(())
    }
}

/// A GPU's result is the array that the library has allocated for it.
impl<T: Element> Results for DeviceArray<T> {
    fn add_to(self, outputs: &mut Outputs) -> PyResult<()> {
        let Some(Owner(Some(array))) = self.owner().and_then(|owner| owner.downcast_ref()) else {
            return Err(PyRuntimeError::new_err("a result was not allocated by its library"));
        };
        outputs.arrays.push(array.bind(outputs.py).clone());
        Ok(())
    }
}

/// `$parts` lists the parts of a result, in the order in which Python gets them.
macro_rules! results {
    ($(<$($array:ident),*> $type:ty: |$result:pat_param| [$($part:expr),*];)*) => {$(
        impl<$($array: Results),*> Results for $type {
            fn add_to(self, _outputs: &mut Outputs) -> PyResult<()> {
                let $result = self;
                $($part.add_to(_outputs)?;)*
                Ok(())
            }
        }
    )*};
}

results! {
    <> (): |()| [];
    <A, B> (A, B): |pair| [pair.0, pair.1];
    <A, B> fps::Samples<A, B>: |found| [found.indices, found.radii];
    <A, B> neighbors::Neighbors<A, B>: |found| [found.distances, found.indices];
    <A> neighbors::Comparison<A>: |found| [
        found.chamfer_l1, found.chamfer_l2, found.hausdorff, found.precision, found.recall, found.f_score,
        found.x_distances, found.y_distances
    ];
    <A> neighbors::NeighborLists<A>: |found| [found.indices, found.offsets];
    <A, B> neighbors::Chamfer<A, B>: |found| [found.cost, found.x_nearest, found.y_nearest];
    <A, B, C> emd::Matching<A, B, C>: |found| [found.cost, found.assignment, found.distances, found.lower_bound, found.converged];
    <A, B, C> transport::Plan<A, B, C>: |plan| [plan.cost, plan.lower_bound, plan.converged, plan.sources, plan.targets, plan.masses];
    <A> emd::Gradients<A>: |found| [found.x, found.y];
    <A> raster::Dice<A>: |found| [found.loss, found.denominator];
    <A, B> matcher::Matches<A, B>: |found| [found.matches, found.quality, found.best];
    <A, B> rows::Reduced<A, B>: |found| [found.values, found.trace];
    <A> rows::InvertedIndex<A>: |found| [Vec::from(found.into_tables())];
    <A, B, C> Voxels<A, B, C>: |found| [grid(&found), found.coords, found.indices, found.counts, found.inverted];
    <A, B> HardVoxels<A, B>: |found| [found.members, found.coords, found.counts, found.indices];
    <A> Side<A>: |side| [side.coords, side.table, side.tiles, side.first_rows];
    <A> Rulebook<A>: |rules| [rules.into_sides()];
}

/// The spatial shape above the origin. It is on the host, whatever the device.
fn grid<A, B, C>(voxels: &Voxels<A, B, C>) -> ndarray::Array2<f64> {
    let value =
        |(row, axis): (usize, usize)| if row == 0 { voxels.spatial_shape[axis] as f64 } else { voxels.origin[axis] };
    Array::from_shape_fn((2, voxels.origin.len()), value)
}

impl<R: Results> Results for Option<R> {
    fn add_to(self, outputs: &mut Outputs) -> PyResult<()> {
        self.map_or(Ok(()), |result| result.add_to(outputs))
    }
}

impl<R: Results> Results for Vec<R> {
    fn add_to(self, outputs: &mut Outputs) -> PyResult<()> {
        self.into_iter().try_for_each(|result| result.add_to(outputs))
    }
}

impl<A: Results, B: Results> Results for Placed<A, B> {
    fn add_to(self, outputs: &mut Outputs) -> PyResult<()> {
        match self {
            Self::Cpu(result) => result.add_to(outputs),
            Self::Gpu(result) => result.add_to(outputs),
        }
    }
}
