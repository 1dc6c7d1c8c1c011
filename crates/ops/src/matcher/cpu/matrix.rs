//! Matching from a quality matrix. One pass over strips of columns keeps each row's maximum in each
//! strip, so that the rescue reads again only the strips that hold a row's overall maximum.

use fearless_simd::{Level, Simd};
use ndarray::ArrayViewD;

use super::outputs::{Outputs, Part};
use super::{compete, maximum};
use crate::base::batch::flat;
use crate::base::boxes::upright::larger;
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::base::error::ensure;
use crate::matcher::inputs::matrix_batch;
use crate::matcher::options::Rule;
use crate::matcher::{HostMatches, Options, Rescue};
use crate::{Ints, Real, Result};

/// Columns in a strip: long enough for the prefetcher, with the running best in the first-level cache.
const STRIP: usize = 2048;

/// What the rescue needs of a strip.
#[derive(Default)]
struct Strip<T> {
    row_maxima: Vec<T>,
    best: Vec<i32>,
}

pub fn match_quality<T: Real>(
    level: Level,
    quality: ArrayViewD<T>,
    lengths: Option<Ints>,
    options: &Options,
) -> Result<HostMatches<T>> {
    let batch = matrix_batch(quality.shape(), lengths)?;
    batch.check_on_host()?;
    let (rule, columns, shape) = (Rule::new(options, 1.0)?, batch.width, batch.shape(&[batch.width]));
    let mut outputs = Outputs::new(&shape, options.return_quality, options.return_best)?;
    let values = flat(&quality)?;

    let strips = outputs.write(STRIP, values.len() / 4, |image, strip, part| {
        let values = batch.item(&values, image);
        let rows = values.chunks(columns).map(|row| &row[strip * STRIP..columns.min((strip + 1) * STRIP)]);
        let scanned = dispatch!(level, simd => scan(simd, &rule, rows, part));
        let at = || values.iter().position(|value| value.is_nan()).unwrap_or(0);
        ensure!(
            scanned.is_some(),
            "quality holds NaN in item {image}, row {}, column {}; replace it, or mark padding with lengths",
            at() / columns,
            at() % columns
        );
        Ok(scanned.unwrap_or_default())
    })?;

    if let Some(rescue) = rule.rescue() {
        let images = outputs.images().zip(strips.chunks(columns.div_ceil(STRIP).max(1))).enumerate();
        cpu::for_each(images, batch.rows() * columns.min(STRIP), |(image, (mut part, strips))| {
            for (truth, row) in batch.item(&values, image).chunks(columns).enumerate() {
                let highest = strips.iter().map(|strip| strip.row_maxima[truth]).fold(T::neg_infinity(), larger);
                if !rule.rescues(highest) {
                    continue;
                }
                let holding = (0..strips.len()).filter(|&strip| strips[strip].row_maxima[truth] == highest);
                let ties = holding.flat_map(|strip| strip * STRIP..columns.min((strip + 1) * STRIP));
                let most = if rescue == Rescue::Force { 1 } else { usize::MAX };
                for at in ties.filter(|&at| row[at] == highest).take(most) {
                    part.rescue(rescue, at, strips[at / STRIP].best[at % STRIP], truth, row[at]);
                }
            }
            Ok(())
        })?;
    }
    outputs.finish()
}

/// Labels one strip. `None` if it holds a NaN.
#[inline(always)]
fn scan<'a, S: Simd, T: Real>(
    simd: S,
    rule: &Rule<T>,
    rows: impl ExactSizeIterator<Item = &'a [T]>,
    mut part: Part<T>,
) -> Option<Strip<T>> {
    let (mut quality, mut best) = ([T::neg_infinity(); STRIP], [0; STRIP]);
    let mut row_maxima = Vec::with_capacity(rows.len());
    for (truth, row) in rows.enumerate() {
        compete(&mut quality, &mut best, row, truth);
        row_maxima.push(maximum(simd, row)?);
    }
    if row_maxima.is_empty() {
        part.clear_best();
    } else {
        part.label(rule, &quality, &best);
    }
    Some(if rule.rescue().is_some() {
        Strip { row_maxima, best: best[..part.matches.len()].to_vec() }
    } else {
        Strip::default()
    })
}
