//! A call with a single task, on one huge shape or one huge band of rows, still passes checkpoints.

use std::sync::atomic::{AtomicUsize, Ordering};

use ndarray::{Array2, array};

use super::MODES;
use crate::cpu::interruptible;
use crate::raster::{Layout, Mode, Options};
use crate::{Error, Result, coco_masks, polygon_dice, rasterize, rasterize_backward};

#[track_caller]
fn assert_stops<R>(call: impl FnOnce() -> Result<R>) {
    let passed = AtomicUsize::new(0);
    let result = interruptible(&|| passed.fetch_add(1, Ordering::Relaxed) >= 8, call);
    assert!(matches!(result, Err(Error::Interrupted)), "the call was not interrupted");
}

#[test]
fn one_huge_shape_or_image_stops() {
    // Too few vertices for the checks of the input to pass a checkpoint.
    let scribble = Array2::from_shape_fn((30_000, 2), |(row, axis)| 32.0 + 32.0 * ((row * (row + axis)) as f64).sin());
    let sliver = array![[0.0, 0.0], [1e6, 8.0], [0.0, 16.0]];
    for (vertices, size, modes) in
        [(&scribble, (64, 64), &[Mode::Mask, Mode::Coverage][..]), (&sliver, (16, 1 << 20), &MODES)]
    {
        let images = Array2::zeros(size);
        for options in modes.iter().map(|&mode| Options::default().mode(mode)) {
            assert_stops(|| rasterize(vertices, size.0, size.1, &options));
            if options.mode != Mode::HardMask {
                assert_stops(|| rasterize_backward(vertices, &images, &options));
            }
        }
        assert_stops(|| polygon_dice(vertices, &images, &Options::default()));
        assert_stops(|| coco_masks(&(vertices * 4.0), 4 * size.0, size.1.max(256), Layout::Full));
    }
}
