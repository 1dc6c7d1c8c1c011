//! Matrix products on the calling thread, so that the caller decides how work is shared and the order of its sums.

use ndarray::{ArrayView2, ArrayViewMut2};

use crate::Real;

/// `out = factor * left * right`, for matrices with any strides.
pub(crate) fn product<T: Real>(factor: T, left: ArrayView2<T>, right: ArrayView2<T>, out: ArrayViewMut2<T>) {
    multiply(factor, left, right, out, false);
}

/// `out += left * right`.
pub(crate) fn add_product<T: Real>(left: ArrayView2<T>, right: ArrayView2<T>, out: ArrayViewMut2<T>) {
    multiply(T::one(), left, right, out, true);
}

fn multiply<T: Real>(factor: T, left: ArrayView2<T>, right: ArrayView2<T>, mut out: ArrayViewMut2<T>, adds: bool) {
    let ((rows, columns), depth) = (out.dim(), left.ncols());
    assert_eq!((left.nrows(), right.dim()), (rows, (depth, columns)));
    let [to, first, second] = [out.strides(), left.strides(), right.strides()].map(|strides| [strides[1], strides[0]]);
    // SAFETY: the views have these shapes and strides, `out` is borrowed alone, and `T` is `f32` or `f64`.
    unsafe {
        gemm::gemm(
            rows,
            columns,
            depth,
            out.as_mut_ptr(),
            to[0],
            to[1],
            adds,
            left.as_ptr(),
            first[0],
            first[1],
            right.as_ptr(),
            second[0],
            second[1],
            T::one(),
            factor,
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, s};

    use super::*;

    #[test]
    fn products_of_any_shape_and_layout_are_right() {
        // Small integers, so that every sum is exact.
        let matrix = |rows, columns| Array2::from_shape_fn((rows, columns), |(i, j)| ((7 * i + 3 * j) % 11) as f32);
        for (rows, depth, columns) in
            [(0, 3, 2), (3, 0, 2), (1, 1, 1), (1, 40, 9), (9, 2, 1), (5, 300, 6), (70, 33, 67)]
        {
            let (left, right) = (matrix(depth, rows), matrix(depth, columns + 1));
            let (left, right) = (left.t(), right.slice(s![.., 1..]));
            let sum = |(i, j)| (0..depth).map(|k| left[[i, k]] * right[[k, j]]).sum::<f32>();
            let (expected, mut out) = (Array2::from_shape_fn((rows, columns), sum), matrix(rows, columns) * f32::NAN);
            product(-2.0, left, right, out.view_mut());
            assert_eq!(out, &expected * -2.0);
            add_product(left, right, out.view_mut());
            assert_eq!(out, -expected);
        }
    }
}
