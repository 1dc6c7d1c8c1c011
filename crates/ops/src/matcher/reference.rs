//! The definitions for one image, slow and obvious. They trust their input.

use ndarray::{Array2, ArrayRef2};

use super::geometry::{center, iou, positives, squared_gap};
use super::{AtssOptions, BACKGROUND, IGNORED, Label, Options, Rescue};
use crate::Real;
use crate::base::boxes::{Format, Mode};

/// One proposal's results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict<T> {
    pub matched: i64,
    pub quality: T,
    pub best: i64,
}

/// Which anchors the crowd regions cover.
pub fn ignored<T: Real, R: AsRef<[T]>>(format: Format, crowds: &[R], anchors: &[R], threshold: f64) -> Vec<bool> {
    let covers = |crowd: &R, anchor: &R| format.measure(Mode::Iof, anchor.as_ref(), crowd.as_ref()) > T::of(threshold);
    anchors.iter().map(|anchor| crowds.iter().any(|crowd| covers(crowd, anchor))).collect()
}

pub fn iou_matrix<T: Real>(boxes: &[[T; 4]], anchors: &[[T; 4]]) -> Array2<T> {
    Array2::from_shape_fn((boxes.len(), anchors.len()), |(truth, anchor)| iou(boxes[truth], anchors[anchor]))
}

/// The first of the highest values, with its index.
fn highest<T: Real>(values: impl Iterator<Item = (usize, T)>) -> Option<(usize, T)> {
    values.reduce(|best, next| if next.1 > best.1 { next } else { best })
}

fn background<T: Real>(ignored: &[bool]) -> Vec<Verdict<T>> {
    let matches = ignored.iter().map(|&ignored| if ignored { IGNORED } else { BACKGROUND });
    matches.map(|matched| Verdict { matched, quality: T::zero(), best: BACKGROUND }).collect()
}

/// Anchors are `ignored` where the slice says so; it may be empty.
pub fn match_quality<T: Real>(matrix: &ArrayRef2<T>, ignored: &[bool], options: &Options) -> Vec<Verdict<T>> {
    let ignored = Vec::from_iter((0..matrix.ncols()).map(|proposal| ignored.get(proposal) == Some(&true)));
    let mut verdicts = background(&ignored);
    for (verdict, column) in verdicts.iter_mut().zip(matrix.columns()) {
        let Some((best, quality)) = highest(column.iter().copied().enumerate()) else { continue };
        let band = options.thresholds.iter().filter(|&&threshold| quality >= T::of(threshold)).count();
        let matched = match options.labels[band] {
            _ if verdict.matched == IGNORED => IGNORED,
            Label::Ignored => IGNORED,
            Label::Background => BACKGROUND,
            Label::Matched => best as i64,
        };
        *verdict = Verdict { matched, quality, best: best as i64 };
    }

    let Some(rescue) = options.rescue else { return verdicts };
    for (truth, row) in matrix.rows().into_iter().enumerate() {
        let eligible = row.iter().copied().enumerate().filter(|&(proposal, _)| !ignored[proposal]);
        let Some((first, top)) = highest(eligible.clone()) else { continue };
        if top < T::of(options.rescue_floor) || (top == T::zero() && !options.rescue_zero_overlap) {
            continue;
        }
        for (proposal, quality) in eligible.filter(|&(_, quality)| quality == top) {
            let verdict = &mut verdicts[proposal];
            match rescue {
                Rescue::Keep => verdict.matched = verdict.best,
                Rescue::Force if proposal != first => {}
                Rescue::Claim | Rescue::Force => (verdict.matched, verdict.quality) = (truth as i64, quality),
            }
        }
    }
    verdicts
}

pub fn match_atss<T: Real>(
    boxes: &[[T; 4]],
    anchors: &[[T; 4]],
    ignored: &[bool],
    options: &AtssOptions,
) -> Vec<Verdict<T>> {
    let mut verdicts = background::<T>(ignored);
    for (index, &truth) in boxes.iter().enumerate() {
        let distance = |anchor: usize| squared_gap(center(truth), center(anchors[anchor])).as_f64();
        let (mut candidates, mut start) = (Vec::new(), 0);
        for size in &options.level_sizes {
            let mut level = Vec::from_iter((start..start + size).filter(|&anchor| !ignored[anchor]));
            level.sort_by(|&a, &b| distance(a).total_cmp(&distance(b)));
            candidates.extend(level.into_iter().take(options.topk));
            start += size;
        }
        for anchor in positives(truth, anchors, &candidates) {
            let (verdict, quality) = (&mut verdicts[anchor], iou(truth, anchors[anchor]));
            if verdict.matched == BACKGROUND || quality > verdict.quality {
                (verdict.matched, verdict.quality) = (index as i64, quality);
            }
        }
    }
    verdicts
}
