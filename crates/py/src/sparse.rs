//! Rulebooks and sparse convolution. A rulebook's arrays live in Python, so that PyTorch can trace them.

use half::{bf16, f16};
use ndarray::ArrayViewD;
use polykern::sparse::borrowed::{Links, Side};
use polykern::sparse::cuda::ConvOptions;
use polykern::sparse::{self, RulebookOptions};
use polykern::{Feature, Index};
use polykern_gpu::Kind;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::array::{Array, Typed};
use crate::call::{Call, Object};
use crate::library::type_name;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(sparse_rulebook, module)?)?;
    module.add_function(wrap_pyfunction!(sparse_conv, module)?)
}

/// The coordinates, the table and on a GPU the tiles of the outputs; then those of the inputs, if they differ.
#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "it is the operator's schema")]
fn sparse_rulebook<'py>(
    coords: &Object<'py>,
    spatial_shape: Vec<usize>,
    kernel_size: Vec<usize>,
    stride: Vec<usize>,
    padding: Vec<usize>,
    dilation: Vec<usize>,
    output_padding: Vec<usize>,
    submanifold: bool,
    transposed: bool,
) -> PyResult<Vec<Object<'py>>> {
    fn arrays<A>(sides: Vec<Side<A>>) -> impl Iterator<Item = A> {
        sides.into_iter().flat_map(|side| [side.coords, side.table].into_iter().chain(side.tiles))
    }
    fn run<'py, I: Index>(
        coords: &Array<'py>,
        shape: &[usize],
        options: &RulebookOptions,
    ) -> PyResult<Vec<Object<'py>>> {
        let (call, coords) = (Call::new(coords, &[])?, coords.typed::<I>()?);
        match &call.stream {
            None => {
                let rules = call.run(|| sparse::rulebook(&coords.host(), shape, options))?;
                arrays(rules.into_sides()).map(|array| call.host_result(array.into_dyn())).collect()
            }
            Some(stream) => {
                let rules = call.run(|| sparse::cuda::rulebook(stream, coords.device(stream), shape, options))?;
                arrays(rules.into_sides()).map(|array| call.device_result(array)).collect()
            }
        }
    }
    let options = RulebookOptions::new(&kernel_size).stride(&stride).padding(&padding).dilation(&dilation);
    let options = options.output_padding(&output_padding).submanifold(submanifold).transposed(transposed);
    let coords = Array::new("coords", coords)?;
    let run = if coords.needs_i64()? { run::<i64> } else { run::<i32> };
    run(&coords, &spatial_shape, &options)
}

/// Two of a layer's three factors, named by what they give.
#[derive(Clone, Copy)]
enum Product {
    Output,
    InputGradient,
    WeightGradient,
}

/// From two of `features`, `weight` and the output's `gradient`: the output, or the gradient of the third.
#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "it is the operator's schema")]
fn sparse_conv<'py>(
    features: Option<&Object<'py>>,
    weight: Option<&Object<'py>>,
    gradient: Option<&Object<'py>>,
    bias: Option<&Object<'py>>,
    forward: &Object<'py>,
    backward: Option<&Object<'py>>,
    kernel_size: Vec<usize>,
    in_rows: usize,
    out_rows: usize,
    allow_tf32: bool,
) -> PyResult<Object<'py>> {
    let (product, first, second) = match (features, weight, gradient, bias) {
        (Some(features), Some(weight), None, _) => (Product::Output, ("features", features), ("weight", weight)),
        (None, Some(weight), Some(gradient), None) => {
            (Product::InputGradient, ("gradient", gradient), ("weight", weight))
        }
        (Some(features), None, Some(gradient), None) => {
            (Product::WeightGradient, ("features", features), ("gradient", gradient))
        }
        _ => return Err(PyTypeError::new_err("features or weight is None; give an array")),
    };
    let (first, second) = (Array::new(first.0, first.1)?, Array::new(second.0, second.1)?);
    let bias = bias.map(|bias| Array::new("bias", bias)).transpose()?;
    let (call, kind) = (Call::new(&first, &[&second])?, first.feature_kind()?);
    for other in [Some(&second), bias.as_ref()].into_iter().flatten() {
        call.check_device(other)?;
        let other_kind = other.feature_kind()?;
        if other_kind != kind {
            let (name, its_type, first, wanted) = (other.name, type_name(other_kind), first.name, type_name(kind));
            let message = format!("{name} has type {its_type}, but {first} has {wanted}; convert them to one type");
            return Err(PyTypeError::new_err(message));
        }
    }
    let table = match product {
        Product::InputGradient => backward.unwrap_or(forward),
        _ => forward,
    };
    let table = Array::new("rules", table)?;
    call.check_device(&table)?;
    let (table, symmetric) = (table.typed()?, backward.is_none());
    let layer = Layer { product, table, symmetric, kernel_size, in_rows, out_rows, allow_tf32 };
    let run = match kind {
        Kind::F16 => Layer::run::<f16>,
        Kind::Bf16 => Layer::run::<bf16>,
        Kind::F32 => Layer::run::<f32>,
        _ => Layer::run::<f64>,
    };
    run(&layer, &call, [&first, &second], bias.as_ref())
}

struct Layer {
    product: Product,
    /// The one table that the product reads.
    table: Typed<i32>,
    symmetric: bool,
    kernel_size: Vec<usize>,
    in_rows: usize,
    out_rows: usize,
    allow_tf32: bool,
}

impl Layer {
    fn links<A: Clone>(&self, table: A) -> Links<'_, A> {
        let Self { in_rows, out_rows, .. } = *self;
        let backward = (!self.symmetric).then(|| table.clone());
        Links { forward: table, backward, kernel_size: &self.kernel_size, in_rows, out_rows }
    }

    fn run<'py, T: Feature>(
        &self,
        call: &Call<'py>,
        factors: [&Array<'py>; 2],
        bias: Option<&Array<'py>>,
    ) -> PyResult<Object<'py>> {
        let (first, second) = (factors[0].typed::<T>()?, factors[1].typed::<T>()?);
        let bias = bias.map(Array::typed::<T>).transpose()?;
        let Some(stream) = &call.stream else {
            return call.host_result(call.run(|| {
                let (links, first, second) =
                    (self.links::<ArrayViewD<i32>>(self.table.host()), first.host(), second.host());
                Ok(match self.product {
                    Product::Output => links.conv(first, second, bias.as_ref().map(Typed::host))?.into_dyn(),
                    Product::InputGradient => links.input_gradient(first, second)?.into_dyn(),
                    Product::WeightGradient => links.weight_gradient(first, second)?,
                })
            })?);
        };
        let (links, options) =
            (self.links(self.table.device(stream)), &ConvOptions::default().allow_tf32(self.allow_tf32));
        let (first, second, bias) =
            (first.device(stream), second.device(stream), bias.as_ref().map(|bias| bias.device(stream)));
        call.device_result(call.run(|| match self.product {
            Product::Output => links.conv(stream, first, second, bias, options),
            Product::InputGradient => links.input_gradient(stream, first, second, options),
            Product::WeightGradient => links.weight_gradient(stream, first, second, options),
        })?)
    }
}
