//! The definition of a rulebook: a trial of every input against every cell of the output grid.

use ndarray::{Array2, Dimension, indices};

/// A convolution with every option given for every axis.
#[derive(Clone, Debug)]
pub struct Case {
    pub coords: Array2<i32>,
    pub shape: Vec<usize>,
    pub kernel_size: Vec<usize>,
    pub stride: Vec<usize>,
    pub padding: Vec<usize>,
    pub dilation: Vec<usize>,
    pub output_padding: Vec<usize>,
    pub submanifold: bool,
    pub transposed: bool,
}

impl Case {
    pub fn out_shape(&self) -> Vec<usize> {
        let along = |axis: usize| {
            let (size, stride, padding) = (self.shape[axis], self.stride[axis], self.padding[axis]);
            let window = self.dilation[axis] * (self.kernel_size[axis] - 1) + 1;
            match (self.submanifold, self.transposed) {
                (true, _) => size,
                (_, true) => ((size - 1) * stride + window + self.output_padding[axis]).saturating_sub(2 * padding),
                _ => (size + 2 * padding).checked_sub(window).map_or(0, |rest| rest / stride + 1),
            }
        };
        (0..self.shape.len()).map(along).collect()
    }

    /// The offset at which an output reads an input.
    fn offset(&self, output: &[i32], input: &[i32]) -> Option<usize> {
        let (coarse, fine) = if self.transposed { (input, output) } else { (output, input) };
        (0..self.shape.len()).try_fold((output[0] == input[0]).then_some(0)?, |offset, axis| {
            let start = coarse[1 + axis] * self.stride[axis] as i32 - self.padding[axis] as i32;
            let taps = self.kernel_size[axis];
            let tap = (0..taps).find(|tap| start + (tap * self.dilation[axis]) as i32 == fine[1 + axis])?;
            Some(offset * taps + tap)
        })
    }

    /// The outputs' sites and their neighbours.
    pub fn outputs(&self) -> (Array2<i32>, Array2<i32>) {
        let (width, offsets) = (self.coords.ncols(), self.kernel_size.iter().product());
        let inputs: Vec<Vec<i32>> = self.coords.outer_iter().map(|site| site.to_vec()).collect();
        let items = inputs.iter().map(|site| site[0] as usize + 1).max().unwrap_or(0);
        let grid = indices([vec![items], self.out_shape()].concat()).into_iter();
        let cells = grid.map(|cell| cell.slice().iter().map(|&value| value as i32).collect());
        let (mut coords, mut table) = (Array2::zeros((0, width)), Array2::zeros((0, offsets)));
        for output in if self.submanifold { inputs.clone() } else { cells.collect() } {
            let mut row = vec![-1; offsets];
            for (input, index) in inputs.iter().zip(0..) {
                self.offset(&output, input).inspect(|&offset| row[offset] = index);
            }
            if self.submanifold || row.iter().any(|&index| index >= 0) {
                coords.push_row((&output).into()).unwrap();
                table.push_row((&row).into()).unwrap();
            }
        }
        (coords, table)
    }
}
