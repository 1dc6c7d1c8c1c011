//! Matching from boxes. Each ground truth finds its highest IoU by branch and bound; then each tile
//! of anchors meets only the ground truths that could change a label there, or rescue an anchor.

use fearless_simd::{Level, Simd};
use ndarray::{ArrayRef, ArrayView, Dimension};

use super::outputs::{Outputs, Part};
use super::tiles::{GROUP, Summary, TILE, Tile, best_first};
use super::{Image, Scene, compete, maximum};
use crate::base::boxes::Region;
use crate::base::boxes::upright::smaller;
use crate::base::cpu;
use crate::base::cpu::dispatch;
use crate::matcher::inputs::Shapes;
use crate::matcher::options::Rule;
use crate::matcher::{BACKGROUND, Boxes, HostMatches, IGNORED, Options, Rescue};
use crate::{Real, Result};

/// A ground truth's highest IoU, and the first anchor to reach it.
#[derive(Clone, Copy)]
struct Claim<T> {
    quality: T,
    anchor: usize,
}

pub fn match_boxes<T: Real, D: Dimension, E: Dimension>(
    level: Level,
    boxes: &Boxes<ArrayView<T, D>>,
    anchors: &ArrayRef<T, E>,
    options: &Options,
) -> Result<HostMatches<T>> {
    let shapes = Shapes::new(boxes, |array| array.shape(), anchors.shape())?;
    let rule = Rule::new(options, boxes.crowd_threshold)?;
    let mut outputs = Outputs::new(&shapes.result, options.return_quality, options.return_best)?;
    let mut work = || assign(level, &Scene::new(level, boxes, anchors, &shapes)?, &rule, &mut outputs);
    // Within the pool, the threads stay awake from one parallel step to the next.
    if cpu::threads() > 1 && shapes.images * shapes.anchors >= 1 << 18 { cpu::in_pool(work) } else { work() }?;
    outputs.finish()
}

pub(super) fn assign<T: Real>(level: Level, scene: &Scene<T>, rule: &Rule<T>, outputs: &mut Outputs<T>) -> Result<()> {
    let claims = match rule.rescue() {
        Some(_) => scene.map_truths(|image, truth| dispatch!(level, simd => find_claim(simd, image, rule, truth)))?,
        None => Vec::new(),
    };
    outputs.write(GROUP * TILE, scene.shapes.images * scene.shapes.anchors, |image, group, part| {
        let (claims, image) = (claims.get(image).map_or(&[][..], Vec::as_slice), scene.image(image));
        dispatch!(level, simd => assign_group(simd, &image, rule, claims, group, part));
        Ok(())
    })?;
    Ok(())
}

/// `None` if the ground truth rescues nobody.
#[inline(always)]
fn find_claim<S: Simd, T: Real>(simd: S, image: &Image<T>, rule: &Rule<T>, truth: Region<T>) -> Option<Claim<T>> {
    let (mut best, mut anchors) = (Claim { quality: -T::one(), anchor: usize::MAX }, Tile::new());
    let beats =
        |quality, anchor, best: Claim<T>| quality > best.quality || (quality == best.quality && anchor < best.anchor);
    for (bound, tile) in best_first(image.groups, 0..image.anchors.len(), |summary| summary.iou_bound(truth)) {
        if !beats(bound, tile * TILE, best) {
            break;
        }
        anchors.load(simd, image.anchors, tile);
        let overlaps = anchors.overlaps(truth, best.quality);
        if maximum(simd, &overlaps).is_some_and(|highest| !beats(highest, tile * TILE, best)) {
            continue;
        }
        let crowded = anchors.crowded(image.summary(tile), image.crowds, rule.crowd_threshold);
        for (i, &quality) in overlaps.iter().enumerate() {
            if beats(quality, tile * TILE + i, best) && crowded >> i & 1 == 0 {
                best = Claim { quality, anchor: tile * TILE + i };
            }
        }
    }
    (best.quality >= T::zero() && rule.rescues(best.quality)).then_some(best)
}

/// A ground truth's claim, if anchors with this `bound` on their IoU could meet it.
#[inline(always)]
fn reachable<T: Real>(claims: &[Option<Claim<T>>], truth: usize, bound: T) -> Option<Claim<T>> {
    claims.get(truth).copied().flatten().filter(|claim| bound >= claim.quality)
}

/// Lists, with their bounds, those of the `candidates` that matter to the anchors of `summary`. Gives the IoU below
/// which none does.
#[inline(always)]
fn select<T: Real>(
    image: &Image<T>,
    rule: &Rule<T>,
    claims: &[Option<Claim<T>>],
    summary: &Summary<T>,
    candidates: impl Iterator<Item = usize>,
    selected: &mut Vec<(usize, T)>,
) -> T {
    let mut cutoff = rule.cutoff;
    selected.clear();
    for truth in candidates {
        let bound = summary.iou_bound(image.truths.get(truth));
        if let Some(claim) = reachable(claims, truth, bound) {
            // A rescued anchor may keep a best match that is far below the thresholds.
            cutoff = smaller(cutoff, claim.quality);
        } else if bound == T::zero() {
            continue;
        }
        selected.push((truth, bound));
    }
    selected.retain(|&(_, bound)| bound >= cutoff);
    cutoff
}

#[inline(always)]
fn assign_group<S: Simd, T: Real>(
    simd: S,
    image: &Image<T>,
    rule: &Rule<T>,
    claims: &[Option<Claim<T>>],
    group: usize,
    mut part: Part<T>,
) {
    let (mut in_group, mut in_tile) = (Vec::new(), Vec::new());
    select(image, rule, claims, &image.groups[group].summary, 0..image.truths.len(), &mut in_group);
    let untouched = i64::from(rule.outcome_of_zero);
    if image.truths.is_empty() {
        part.clear_best();
    } else if untouched != BACKGROUND {
        part.matches.fill(untouched);
    }
    if in_group.is_empty() && image.crowds.is_empty() {
        return;
    }

    let mut anchors = Tile::new();
    for (tile, mut part) in (group * GROUP..).zip(part.chunks(TILE)) {
        let summary = image.summary(tile);
        let cutoff = select(image, rule, claims, summary, in_group.iter().map(|&(truth, _)| truth), &mut in_tile);
        if in_tile.is_empty() && !image.crowds.iter().any(|crowd| summary.touches(crowd.hull)) {
            continue;
        }

        anchors.load(simd, image.anchors, tile);
        let (mut quality, mut best) = ([T::zero(); TILE], [0; TILE]);
        for &(truth, _) in &in_tile {
            compete(&mut quality, &mut best, &anchors.overlaps(image.truths.get(truth), cutoff), truth);
        }
        if !in_tile.is_empty() {
            part.label(rule, &quality, &best);
        }

        let crowded = anchors.crowded(summary, image.crowds, rule.crowd_threshold);
        for &(truth, bound) in &in_tile {
            let Some((rescue, claim)) = rule.rescue().zip(reachable(claims, truth, bound)) else { continue };
            let overlaps = anchors.overlaps(image.truths.get(truth), claim.quality);
            for (i, &overlap) in overlaps[..part.matches.len()].iter().enumerate() {
                let is_chosen = rescue != Rescue::Force || tile * TILE + i == claim.anchor;
                if overlap == claim.quality && is_chosen && crowded >> i & 1 == 0 {
                    part.rescue(rescue, i, best[i], truth, overlap);
                }
            }
        }
        if crowded != 0 {
            for (i, matched) in part.matches.iter_mut().enumerate() {
                *matched = if crowded >> i & 1 == 1 { IGNORED } else { *matched };
            }
        }
    }
}
