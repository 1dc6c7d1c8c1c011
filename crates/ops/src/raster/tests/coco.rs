//! The Python tests compare with pycocotools itself.

use ndarray::{ArrayD, array};

use super::Case;
use crate::cuda;
use crate::raster::{Layout, Outlines, coco, coco_masks, coco_masks_in_boxes, reference};
use crate::testing::{assert_error, cases, rng, stream, uniform};

fn all_cases() -> impl Iterator<Item = (Case, ArrayD<f32>)> {
    let small = Case::awkward().into_iter().skip(1);
    small.chain((0..cases(20)).map(Case::random)).enumerate().map(|(seed, case)| {
        let boxes = uniform::<f32>(&mut rng(seed as u64), &[case.upstream::<f32>().shape()[0], 4], -5.0, 25.0);
        (case, boxes + array![0.0, 0.0, 25.0, 25.0])
    })
}

#[test]
fn masks_equal_the_walk() {
    for (case, boxes) in all_cases() {
        let (vertices, height, width, layout) = (case.vertices::<f64>(), case.height, case.width, case.layout());
        let shapes = Outlines::new(vertices.shape(), layout).unwrap().read(&vertices).unwrap();
        for (boxes, masks) in [
            (None, coco_masks(&vertices, height, width, layout)),
            (boxes.as_slice(), coco_masks_in_boxes(&vertices, &boxes, height, width, layout)),
        ] {
            let frames = coco::frames(&shapes, boxes, height, width).unwrap();
            let expected = shapes
                .iter()
                .zip(&frames)
                .flat_map(|(shape, frame)| reference::coco_mask(&shape, frame, height, width));
            assert!(masks.unwrap().into_iter().eq(expected), "{}", case.name);
        }
    }
}

#[test]
fn bad_input_is_named() {
    let triangle = array![[0.0, 0.0], [4.0, 0.0], [0.0, 1e9]];
    assert_error(coco_masks(&triangle, 4, 4, Layout::Full), &["item 0, row 2", "2e8 pixels"]);
    assert_error(coco_masks_in_boxes(&triangle, &array![0.0, 1.0], 4, 4, Layout::Full), &["boxes has shape [2]"]);
    let bounds = array![0.0, 0.0, f32::NAN, 1.0];
    assert_error(coco_masks_in_boxes(&triangle, &bounds, 4, 4, Layout::Full), &["boxes holds", "NaN", "item 0"]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_masks_equal_the_cpus() {
    let stream = stream();
    for (case, boxes) in all_cases().chain([(Case::awkward().remove(0), ArrayD::from_elem(vec![7, 4], 3.0))]) {
        let (vertices, height, width, layout) = (case.vertices::<f64>(), case.height, case.width, case.layout());
        let (on_device, device_boxes) = (stream.upload(&vertices).unwrap(), stream.upload(&boxes).unwrap());
        let masks = cuda::coco_masks(&stream, on_device.view(), height, width, layout).unwrap();
        assert_eq!(masks.to_host().unwrap(), coco_masks(&vertices, height, width, layout).unwrap(), "{}", case.name);
        let masks = cuda::coco_masks_in_boxes(&stream, on_device.view(), device_boxes.view(), height, width, layout);
        let masks = masks.unwrap().to_host().unwrap();
        assert_eq!(masks, coco_masks_in_boxes(&vertices, &boxes, height, width, layout).unwrap(), "{}", case.name);
    }
}
