//! The definition of a convolution and its gradients, one link and output channel at a time.

use ndarray::{Array1, Array2, Array3, ArrayView2, s};

/// The operands of a layer. The weight is `[out, offsets, in / groups]`.
pub struct Operands {
    pub features: Array2<f64>,
    pub weight: Array3<f64>,
    pub bias: Array1<f64>,
    pub gradient: Array2<f64>,
    pub groups: usize,
}

/// The values of the result, the features' gradient and the weight's gradient.
pub fn layer(operands: &Operands, neighbors: ArrayView2<i32>) -> [Vec<f64>; 3] {
    let Operands { features, weight, bias, gradient, groups } = operands;
    let mut out = Array2::from_shape_fn(gradient.dim(), |(_, column)| bias[column]);
    let (mut of_features, mut of_weight) = (Array2::<f64>::zeros(features.dim()), Array3::<f64>::zeros(weight.dim()));
    for ((output, offset), &input) in neighbors.indexed_iter() {
        let Ok(input) = usize::try_from(input) else { continue };
        for column in 0..bias.len() {
            let (group, width) = (column / (bias.len() / groups), weight.dim().2);
            let read = s![input, group * width..(group + 1) * width];
            let (feature, factors) = (features.slice(read), weight.slice(s![column, offset, ..]));
            out[[output, column]] += factors.dot(&feature);
            of_features.slice_mut(read).scaled_add(gradient[[output, column]], &factors);
            of_weight.slice_mut(s![column, offset, ..]).scaled_add(gradient[[output, column]], &feature);
        }
    }
    [out.into_iter().collect(), of_features.into_iter().collect(), of_weight.into_iter().collect()]
}
