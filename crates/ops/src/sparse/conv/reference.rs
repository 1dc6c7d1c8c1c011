//! The definition of a convolution and its gradients, one product at a time.

use ndarray::{Array1, Array2, Array3, ArrayView2};

/// The operands of a layer. The weight is `[out, offsets, in]`.
pub struct Operands {
    pub features: Array2<f64>,
    pub weight: Array3<f64>,
    pub bias: Array1<f64>,
    pub gradient: Array2<f64>,
}

/// The values of the result, the features' gradient and the weight's gradient.
pub fn layer(operands: &Operands, neighbors: ArrayView2<i32>) -> [Vec<f64>; 3] {
    let Operands { features, weight, bias, gradient } = operands;
    let mut out = Array2::from_shape_fn(gradient.dim(), |(_, column)| bias[column]);
    let (mut of_features, mut of_weight) = (Array2::<f64>::zeros(features.dim()), Array3::<f64>::zeros(weight.dim()));
    for ((output, offset), &input) in neighbors.indexed_iter() {
        let Ok(input) = usize::try_from(input) else { continue };
        for column in 0..bias.len() {
            for channel in 0..features.ncols() {
                let (feature, factor) = (features[[input, channel]], weight[[column, offset, channel]]);
                out[[output, column]] += factor * feature;
                of_features[[input, channel]] += factor * gradient[[output, column]];
                of_weight[[column, offset, channel]] += feature * gradient[[output, column]];
            }
        }
    }
    [out.into_iter().collect(), of_features.into_iter().collect(), of_weight.into_iter().collect()]
}
