//! ATSS. Each ground truth visits a level's tiles from the nearest on, until none can hold a nearer anchor.

use fearless_simd::{Level, Simd};
use ndarray::{ArrayRef, ArrayView, Dimension};

use super::boxes::assign;
use super::outputs::Outputs;
use super::tiles::{TILE, Tile, best_first};
use super::{Image, Scene};
use crate::base::boxes::upright::Xyxy;
use crate::base::cpu::dispatch;
use crate::matcher::geometry::{center, iou, positives, squared_gap};
use crate::matcher::inputs::Shapes;
use crate::matcher::options::{Levels, Rule};
use crate::matcher::{AtssOptions, Boxes, HostMatches};
use crate::{Real, Result};

pub fn match_atss<T: Real, D: Dimension, E: Dimension>(
    level: Level,
    boxes: &Boxes<ArrayView<T, D>>,
    anchors: &ArrayRef<T, E>,
    options: &AtssOptions,
) -> Result<HostMatches<T>> {
    let shapes = Shapes::new(boxes, |array| array.shape(), anchors.shape())?;
    let (levels, rule) =
        (Levels::new(options, boxes.format, shapes.anchors)?, Rule::background(boxes.crowd_threshold)?);
    let mut outputs = Outputs::new(&shapes.result, options.return_quality, false)?;
    let scene = Scene::new(level, boxes, anchors, &shapes)?;
    assign(level, &scene, &rule, &mut outputs)?;

    let chosen = scene.map_truths(|image, truth| {
        let candidates = dispatch!(level, simd => candidates(simd, image, &levels, rule.crowd_threshold, truth.hull));
        positives(truth.hull, image.anchors.hulls, &candidates)
    })?;
    for (image, (chosen, mut part)) in chosen.iter().zip(outputs.images()).enumerate() {
        let Image { truths, anchors, .. } = scene.image(image);
        for (truth, chosen) in chosen.iter().enumerate() {
            for &anchor in chosen {
                let overlap = |truth: usize| iou(truths.hulls[truth], anchors.hulls[anchor]);
                if usize::try_from(part.matches[anchor]).ok().is_none_or(|rival| overlap(truth) > overlap(rival)) {
                    part.assign(anchor, truth, overlap(truth));
                }
            }
        }
    }
    outputs.finish()
}

/// The nearest anchors of each level, nearest first.
#[inline(always)]
fn candidates<S: Simd, T: Real>(
    simd: S,
    image: &Image<T>,
    levels: &Levels,
    crowd_threshold: T,
    truth: Xyxy<T>,
) -> Vec<usize> {
    let (from, topk, mut all) = (center(truth), levels.topk as usize, Vec::new());
    let mut anchors = Tile::new();
    for level in levels.ranges() {
        let mut nearest = vec![(T::infinity(), usize::MAX); topk];
        for (score, tile) in best_first(image.groups, level.clone(), |summary| -squared_gap(from, summary.centers)) {
            if (-score, tile * TILE) > nearest[topk - 1] {
                break;
            }
            anchors.load(simd, image.anchors, tile);
            let crowded = anchors.crowded(image.summary(tile), image.crowds, crowd_threshold);
            for (i, &distance) in anchors.map(|anchor| squared_gap(from, center(anchor))).iter().enumerate() {
                let found = (distance, tile * TILE + i);
                if found < nearest[topk - 1] && level.contains(&found.1) && crowded >> i & 1 == 0 {
                    nearest.pop();
                    nearest.insert(nearest.partition_point(|&other| other < found), found);
                }
            }
        }
        all.extend(nearest.iter().map(|&(_, anchor)| anchor).filter(|&anchor| anchor != usize::MAX));
    }
    all
}
