use ndarray::array;

use super::*;
use crate::testing::{assert_compiles, stream};

#[test]
fn kernels_compile() {
    assert_compiles(|_| vec![cuda::program::<f32>(), cuda::program::<half::bf16>()]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_gathers_as_the_cpu_does() {
    let (stream, features, indices) = (stream(), array![[1.0_f32, 2.0], [3.0, 4.0]], array![[1, -1, 0]]);
    let (on_device, table) = (stream.upload(&features).unwrap(), stream.upload(&indices).unwrap());
    let rows = cuda::gather(&stream, on_device.view(), table.view()).unwrap();
    assert_eq!(rows.to_host().unwrap(), gather(&features, &indices).unwrap());
}
