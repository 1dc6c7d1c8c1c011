//! A call's options and image size, checked.

use super::layout::Outlines;
use super::{Mode, Options};
use crate::base::error::ensure;
use crate::base::gpu::mirror;
use crate::{Real, Result};

/// In float32, pixel positions this large still have three bits of fraction.
const MAX_SIDE: usize = 1 << 20;

/// How a value falls off with distance. nearest.cuh has the same struct.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Falloff<T> {
    /// What to take off each coordinate so that pixel centres, or for coverage their corners, are whole numbers.
    pub shift: T,
    /// 1 / τ.
    pub sharpness: T,
    /// The distance from which a value rounds to 0 or 1.
    pub reach: T,
    /// Its square.
    pub cutoff: T,
    pub boundary: bool,
}

mirror!(Falloff<T> as "Falloff" in "cuda/nearest.cuh" { shift, sharpness, reach, cutoff, boundary });

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings<T> {
    pub mode: Mode,
    pub height: usize,
    pub width: usize,
    pub falloff: Falloff<T>,
}

pub(super) fn check_size(height: usize, width: usize) -> Result<()> {
    ensure!(
        height.max(width) <= MAX_SIDE,
        "height and width are {height} and {width}; each must be at most {MAX_SIDE}"
    );
    Ok(())
}

impl<T: Real> Settings<T> {
    pub fn for_images<'a>(
        vertices: &[usize],
        height: usize,
        width: usize,
        options: &Options<'a>,
    ) -> Result<(Self, Outlines<'a>)> {
        let &Options { mode, inv_smoothness, pixel_center, layout } = options;
        check_size(height, width)?;
        ensure!(
            (1e-12..=1e12).contains(&inv_smoothness),
            "inv_smoothness is {inv_smoothness:?}; it must be from 1e-12 to 1e12"
        );
        ensure!(
            pixel_center.abs() <= MAX_SIDE as f64,
            "pixel_center is {pixel_center:?}; it must be within ±{MAX_SIDE}, and is usually 0.5 or 0"
        );
        let cutoff = match mode {
            // From here on, exp(−d²/τ) is less than half the gap below 1.
            Mode::Mask | Mode::Boundary => inv_smoothness * if size_of::<T>() == 4 { 17.4 } else { 37.5 },
            Mode::SignedDistance => f64::INFINITY,
            Mode::HardMask | Mode::Coverage => 0.0,
        };
        let shift = if mode == Mode::Coverage { pixel_center - 0.5 } else { pixel_center };
        let [shift, sharpness, reach, cutoff] = [shift, inv_smoothness.recip(), cutoff.sqrt(), cutoff].map(T::of);
        let falloff = Falloff { shift, sharpness, reach, cutoff, boundary: mode == Mode::Boundary };
        Ok((Self { mode, height, width, falloff }, Outlines::new(vertices, layout)?))
    }

    /// For images of the size of another array, which is called `name`.
    pub fn like<'a>(
        vertices: &[usize],
        name: &str,
        images: &[usize],
        options: &Options<'a>,
    ) -> Result<(Self, Outlines<'a>)> {
        let [height, width] = images.last_chunk().copied().unwrap_or_default();
        let (settings, outlines) = Self::for_images(vertices, height, width, options)?;
        ensure!(
            images == outlines.shape(&[height, width]),
            "{name} has shape {images:?}; give an image for each shape, as [{}height, width]",
            outlines.shape(&[]).first().map_or(String::new(), |count| format!("{count}, "))
        );
        Ok((settings, outlines))
    }

    /// `per_shape` has the shapes of the arrays that are to hold a value for each shape.
    pub fn for_dice<'a>(
        vertices: &[usize],
        target: &[usize],
        per_shape: &[&[usize]],
        options: &Options<'a>,
    ) -> Result<(Self, Outlines<'a>)> {
        ensure!(options.mode == Mode::Mask, "mode is {:?}; the Dice loss is that of Mode::Mask", options.mode);
        let (settings, outlines) = Self::like(vertices, "target", target, options)?;
        let wanted = outlines.shape(&[]);
        for (name, shape) in ["loss", "denominator", "loss_gradient"].into_iter().zip(per_shape) {
            ensure!(*shape == wanted, "{name} has shape {shape:?}; give a value for each shape, as {wanted:?}");
        }
        Ok((settings, outlines))
    }
}
