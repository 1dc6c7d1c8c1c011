//! Ground-truth boxes and the anchors matched to them.

use serde::{Deserialize, Serialize};

use super::color::{FOREGROUND, GREEN, ORANGE, PURPLE, RED};
use super::{Bounds, Color, Figure, Scene};
use crate::format::count;
use crate::shared::Buffer;

/// More anchors of one kind than this would hide each other.
const MAX_ANCHORS: usize = 3000;
const MAX_CENTERS: usize = 40_000;
/// The most unmatched boxes that the warning names.
const MAX_NAMED: usize = 2;
const IGNORED: i64 = -2;

/// A name, a colour, and anchors with their overlaps.
type Kind = (&'static str, Color, Vec<(usize, f64)>);

/// What a program drew, for the viewer to work on.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GivenMatches {
    pub boxes: Buffer<[f64; 4]>,
    pub anchors: Buffer<[f64; 4]>,
    pub matches: Buffer<i64>,
    pub high: Option<f64>,
}

pub(crate) struct Matches<'a> {
    pub boxes: &'a [[f64; 4]],
    /// The boxes' names, if they have any.
    pub names: &'a [String],
    pub anchors: &'a [[f64; 4]],
    /// For each anchor: its box, −1 or −2.
    pub matches: &'a [i64],
    /// The IoU from which an anchor is positive. A matched anchor below it was rescued as a box's best one.
    pub high: f64,
}

fn overlap(a: [f64; 4], b: [f64; 4]) -> f64 {
    let area = |[left, top, right, bottom]: [f64; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}

/// How many anchors each of `boxes` boxes gets.
pub(crate) fn anchor_counts(matches: &[i64], boxes: usize) -> Vec<usize> {
    let mut counts = vec![0; boxes];
    matches.iter().filter_map(|&own| usize::try_from(own).ok()).for_each(|own| counts[own] += 1);
    counts
}

/// An IoU cut off after three decimals. Rounding could lift it to a threshold that it misses.
pub(crate) fn iou_text(iou: f64) -> String {
    let digits = iou.to_string();
    format!("{:0<5.5}", if digits.len() == 1 { digits + "." } else { digits })
}

/// What became of one box.
pub(crate) struct BoxStats {
    pub anchors: usize,
    /// Its highest IoU with any anchor.
    pub best: f64,
    /// The other box that got that anchor, if the IoU was high enough.
    lost_to: Option<usize>,
}

impl Matches<'_> {
    pub fn name(&self, at: usize) -> String {
        self.names.get(at).cloned().unwrap_or_else(|| format!("box {at}"))
    }

    pub fn box_stats(&self) -> Vec<BoxStats> {
        let stats = |(&own, anchors): (&[f64; 4], usize)| {
            let overlaps = self.anchors.iter().map(|&anchor| overlap(own, anchor)).zip(self.matches);
            let (best, &owner) = overlaps.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((0.0, &-1));
            let lost_to = usize::try_from(owner).ok().filter(|_| anchors == 0 && best > 0.0 && best >= self.high);
            BoxStats { anchors, best, lost_to }
        };
        self.boxes.iter().zip(anchor_counts(self.matches, self.boxes.len())).map(stats).collect()
    }

    /// A box's best IoU and, if it has no anchor, why that was not enough.
    fn explain(&self, stats: &BoxStats) -> String {
        let best = iou_text(stats.best);
        match stats.lost_to {
            Some(other) => format!("best IoU {best}, but that anchor goes to {}", self.name(other)),
            None if stats.anchors == 0 && stats.best < self.high => format!("best IoU {best}, below {}", self.high),
            None => format!("best IoU {best}"),
        }
    }

    /// The ignored, the positive and the rescued anchors.
    fn kinds(&self) -> [Kind; 3] {
        let mut kinds = [("ignored", ORANGE, vec![]), ("positive", GREEN, vec![]), ("rescued", PURPLE, vec![])];
        for (at, (&anchor, &own)) in self.anchors.iter().zip(self.matches).enumerate() {
            if let Ok(own) = usize::try_from(own) {
                let overlap = overlap(self.boxes[own], anchor);
                kinds[if overlap < self.high - 1e-7 { 2 } else { 1 }].2.push((at, overlap));
            } else if own == IGNORED {
                kinds[0].2.push((at, self.boxes.iter().map(|&own| overlap(own, anchor)).fold(0.0, f64::max)));
            }
        }
        kinds
    }

    /// `image` is the width and height to frame; by default, the boxes and the anchors' centres are framed.
    pub fn scene(&self, image: Option<[f64; 2]>, show_ignored: bool) -> Scene {
        let mut centers: Vec<[f64; 2]> =
            self.anchors.iter().map(|a| [a[0].midpoint(a[2]), a[1].midpoint(a[3])]).collect();
        centers.dedup_by(|a, b| (a[0] - b[0]).abs() + (a[1] - b[1]).abs() < 1e-3);
        let corners = self.boxes.iter().flat_map(|b| [[b[0], b[1]], [b[2], b[3]]]);
        let framed: Vec<[f64; 2]> =
            image.map_or_else(|| corners.chain(centers.clone()).collect(), |size| vec![[0.0; 2], size]);
        let mut scene = Scene {
            title: format!("{} boxes and {} anchors", count(self.boxes.len()), count(self.anchors.len())),
            bounds: Bounds::around(framed.into_iter().map(|[x, y]| [x, y, 0.0])),
            figures: image.map(Figure::ImageBorder).into_iter().collect(),
            ..Scene::default()
        };
        if centers.len() <= MAX_CENTERS {
            scene.figures.push(Figure::Dots(centers.into()));
        }
        for (kind, color, anchors) in self.kinds() {
            let shown = if kind == "ignored" && !show_ignored { 0 } else { anchors.len().min(MAX_ANCHORS) };
            let part = if shown < anchors.len() { format!(" ({} drawn)", count(shown)) } else { String::new() };
            if kind != "rescued" || self.high > 0.0 {
                scene.legend.push((color, format!("{} {kind}{part}", count(anchors.len()))));
            }
            let opacity = match kind {
                "ignored" => 90,
                "positive" => 210,
                _ => 255,
            };
            scene.figures.extend(anchors[..shown].iter().map(|&(at, overlap)| Figure::Box {
                corners: self.anchors[at],
                color: [color[0], color[1], color[2], opacity],
                label: None,
                hint: format!("anchor {at}: {kind}\nIoU {}", iou_text(overlap)),
            }));
        }
        let mut unmatched = Vec::new();
        for (at, stats) in self.box_stats().iter().enumerate() {
            let (name, explanation) = (self.name(at), self.explain(stats));
            let hint = format!("{name}\n{} anchors\n{explanation}", stats.anchors);
            let color = if stats.anchors == 0 { RED } else { FOREGROUND };
            unmatched.extend((stats.anchors == 0).then(|| format!("{name} ({explanation})")));
            scene.figures.push(Figure::Box { corners: self.boxes[at], color, label: Some(name), hint });
        }
        if !unmatched.is_empty() {
            let named = unmatched.len().min(MAX_NAMED);
            let more =
                if unmatched.len() > named { format!(" and {} more", unmatched.len() - named) } else { String::new() };
            scene.warning = format!("No anchor matches {}{more}", unmatched[..named].join(", "));
        }
        scene
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warning(boxes: &[[f64; 4]], matches: &[i64]) -> String {
        Matches { boxes, names: &[], anchors: &[[0.0, 0.0, 100.0, 100.0]], matches, high: 0.5 }
            .scene(None, true)
            .warning
    }

    #[test]
    fn the_warning_says_why_the_best_iou_was_not_enough() {
        assert_eq!(warning(&[[0.0, 0.0, 100.0, 49.999]], &[-2]), "No anchor matches box 0 (best IoU 0.499, below 0.5)");
        assert_eq!(
            warning(&[[0.0, 0.0, 100.0, 60.0], [0.0, 0.0, 100.0, 90.0]], &[1]),
            "No anchor matches box 0 (best IoU 0.600, but that anchor goes to box 1)"
        );
        assert_eq!([0.0, 1e-9, 0.29, 1.0].map(iou_text), ["0.000", "0.000", "0.290", "1.000"]);
    }
}
