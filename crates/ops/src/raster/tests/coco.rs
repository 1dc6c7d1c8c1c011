//! The Python tests compare with pycocotools itself.

use ndarray::{ArrayD, array};
use polykern_gpu::Stream;
use rayon::prelude::*;

use super::{Case, all_cases};
use crate::base::testing::{assert_deferred, assert_error, cases, rng, stream, uniform};
use crate::raster::{Layout, Outlines, coco, coco_masks, coco_masks_in_boxes, reference};
use crate::{Real, cuda};

fn boxes<B: Real>(case: &Case) -> ArrayD<B> {
    let shape = [case.upstream::<f32>().shape()[0], 4];
    let corners = uniform::<f64>(&mut rng((case.height * case.width) as u64), &shape, -5.0, 25.0);
    (corners + array![0.0, 0.0, 25.0, 25.0]).mapv(B::of)
}

#[test]
fn masks_equal_the_walk() {
    // The first case has edges too long to walk.
    for case in all_cases().skip(1).chain((100..100 + cases(14)).map(Case::random)) {
        let boxes = boxes::<f32>(&case);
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

fn compare_in<B: Real>(stream: &Stream, case: &Case, boxes: &ArrayD<B>) {
    let (vertices, height, width, layout) = (case.vertices::<f64>(), case.height, case.width, case.layout());
    let (on_device, device_boxes) = (stream.upload(&vertices).unwrap(), stream.upload(boxes).unwrap());
    let masks = cuda::coco_masks(stream, on_device.view(), height, width, layout).unwrap();
    assert_eq!(masks.to_host().unwrap(), coco_masks(&vertices, height, width, layout).unwrap(), "{}", case.name);
    let masks = cuda::coco_masks_in_boxes(stream, on_device.view(), device_boxes.view(), height, width, layout);
    let masks = masks.unwrap().to_host().unwrap();
    assert_eq!(masks, coco_masks_in_boxes(&vertices, boxes, height, width, layout).unwrap(), "{}", case.name);
}

/// The GPU's masks are the CPU's, with and without boxes of type `B`.
pub fn compare<B: Real>(stream: &Stream, case: &Case) {
    compare_in(stream, case, &boxes::<B>(case));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_masks_equal_the_cpus() {
    let table = Case::table();
    compare_in(&stream(), &table[0], &ArrayD::from_elem(vec![7, 4], 3.0_f32));
    table[1..]
        .par_iter()
        .enumerate()
        .for_each(|(number, case)| [compare::<f32>, compare::<f64>][number % 2](&stream(), case));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_reports_a_bad_shape_box_or_length() {
    let stream = stream();
    for (coordinate, bound, length) in
        [(f64::NAN, 8.0, 3), (1e9, 8.0, 3), (6.0, f32::NAN, 3), (6.0, f32::INFINITY, 3), (6.0, 8.0, 4), (6.0, 8.0, -1)]
    {
        let vertices = array![[[1.0, 1.0], [7.0, 2.0], [3.0, 6.0]], [[1.0, 1.0], [7.0, 2.0], [3.0, coordinate]]];
        let boxes = stream.upload(&array![[0.0, 0.0, 8.0, 8.0], [0.0, 0.0, 8.0, bound]]).unwrap();
        let (vertices, lengths) = (stream.upload(&vertices).unwrap(), stream.upload(&array![3, length]).unwrap());
        for width in [40, 0] {
            let layout = Layout::Lengths(lengths.view().into());
            let masks = cuda::coco_masks_in_boxes(&stream, &vertices, &boxes, 40, width, layout).unwrap();
            assert_deferred(&stream, &["coco_masks", "item 1 of vertices or boxes"]);
            let drawn =
                masks.to_host().unwrap().outer_iter().map(|mask| mask.iter().any(|&set| set)).collect::<Vec<_>>();
            assert_eq!(drawn, [width > 0, false]);
        }
    }
}
