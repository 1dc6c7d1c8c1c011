//! Depthwise convolution on the CPU. Each link is one product of two rows, value by value, so nothing is gathered.

use fearless_simd::{Level, Simd};

use super::Pass;
use crate::base::cpu::{self, dispatch};
use crate::rows::cpu::lanes;
use crate::{Feature, Result};

/// The offsets at which a line of the table names a row, and those rows.
#[inline(always)]
fn links<'a>(pass: Pass, line: &[i32], buffer: &'a mut [[u32; 2]]) -> &'a [[u32; 2]] {
    let mut count = 0;
    for (&row, offset) in line.iter().zip(0..) {
        // No branch, as it could not be predicted.
        buffer[count] = [offset, row as u32];
        count += usize::from((row as usize) < pass.sources);
    }
    &buffer[..count]
}

/// `sums += factors * row`. Half precision is first widened into `spare`, many values at a time.
#[inline(always)]
fn multiply_add<T: Feature>(simd: impl Simd, sums: &mut [T::Sum], factors: &[T::Sum], row: &[T], spare: &mut [T::Sum]) {
    if size_of::<T>() < size_of::<T::Sum>() {
        lanes::fold(simd, spare, row, |_, value| value);
        sums.iter_mut().zip(factors).zip(spare).for_each(|((sum, &factor), value)| *sum += factor * *value);
    } else {
        sums.iter_mut().zip(factors).zip(row).for_each(|((sum, &factor), value)| *sum += factor * value.widen());
    }
}

/// The weight as `[offsets, groups]`, in the table's order of offsets.
pub(super) fn by_offset<T: Feature>(pass: Pass, weight: &[T]) -> Result<Vec<T::Sum>> {
    let Pass { offsets, groups, mirrored, .. } = pass;
    let offset = |at: usize| if mirrored { offsets - 1 - at / groups } else { at / groups };
    cpu::collect((0..weight.len()).map(|at| weight[at % groups * offsets + offset(at)].widen()))
}

/// Adds to the `sums` of a block of the table's rows what those read.
pub(super) fn add_products<T: Feature>(
    pass: Pass,
    table: &[i32],
    features: &[T],
    weight: &[T::Sum],
    sums: &mut [T::Sum],
) -> Result<()> {
    let Pass { offsets, groups: width, .. } = pass;
    let (mut buffer, mut spare, mut progress) =
        (vec![[0; 2]; offsets], cpu::zeros(&[width])?, cpu::Progress::default());
    dispatch!(Level::new(), simd => {
        for (line, sums) in table.chunks_exact(offsets).zip(sums.chunks_exact_mut(width)) {
            let links = links(pass, line, &mut buffer);
            progress.advance(offsets + links.len() * width / 4)?;
            for &[offset, source] in links {
                let row = &features[source as usize * width..][..width];
                multiply_add(simd, sums, &weight[offset as usize * width..], row, &mut spare);
            }
        }
        Ok(())
    })
}

/// The weight's gradient, `[groups, offsets]`, from some rows of the table and of the gradient.
pub(super) fn weight_sums<T: Feature>(
    pass: Pass,
    table: &[i32],
    features: &[T],
    gradient: &[T],
) -> Result<Vec<T::Sum>> {
    let Pass { offsets, groups: width, .. } = pass;
    let (mut buffer, mut spare, mut progress) =
        (vec![[0; 2]; offsets], cpu::zeros(&[width])?, cpu::Progress::default());
    let (mut sums, mut factors) = (cpu::zeros(&[offsets, width])?, cpu::zeros(&[width])?);
    dispatch!(Level::new(), simd => {
        for (line, gradient) in table.chunks_exact(offsets).zip(gradient.chunks_exact(width)) {
            let links = links(pass, line, &mut buffer);
            progress.advance(offsets + links.len() * width / 4)?;
            lanes::fold(simd, &mut factors, gradient, |_, value| value);
            for &[offset, source] in links {
                let row = &features[source as usize * width..][..width];
                multiply_add(simd, &mut sums[offset as usize * width..], &factors, row, &mut spare);
            }
        }
        Result::Ok(())
    })?;
    cpu::collect((0..sums.len()).map(|at| sums[at % offsets * width + at / offsets]))
}
