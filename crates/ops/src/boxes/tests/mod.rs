//! Each operation on each CPU instruction set and on the GPU, against the reference.

mod iou;
mod nms;
mod points;

use super::Format;
use crate::base::boxes::random::FORMATS;
use crate::base::testing::assert_compiles;

#[test]
fn kernels_compile() {
    use super::{iou, nms, points};
    assert_compiles(|_| {
        let single = FORMATS
            .into_iter()
            .flat_map(|format| [iou::cuda::program::<f32>(format), nms::cuda::program::<f32>(format)]);
        let others = [
            iou::cuda::program::<f64>(Format::Cuboid),
            iou::cuda::gradient_program::<f32>(Format::Xyxy),
            iou::cuda::gradient_program::<f32>(Format::Rotated),
            iou::cuda::gradient_program::<f64>(Format::Cuboid),
            nms::cuda::program::<f64>(Format::Rotated),
            nms::cuda::order_program::<f32>(),
            nms::cuda::order_program::<f64>(),
            points::cuda::program::<f32>(),
            points::cuda::program::<f64>(),
        ];
        single.chain(others).collect()
    });
}
