//! The rules that callers choose, and their checked form.

use derive_setters::Setters;

use crate::base::boxes::Format;
use crate::base::error::ensure;
use crate::base::gpu::mirror;
use crate::{Real, Result};

/// The match of a proposal that is background.
pub const BACKGROUND: i64 = -1;
/// The match of a proposal that training should ignore.
pub const IGNORED: i64 = -2;

const MAX_THRESHOLDS: usize = 31;
pub(super) const MAX_LEVELS: usize = 16;
const MAX_TOPK: usize = 128;

/// What becomes of a proposal whose highest quality lies in a band.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    /// It gets its best ground truth.
    Matched = 0,
    /// It gets [`BACKGROUND`].
    Background = BACKGROUND as isize,
    /// It gets [`IGNORED`].
    Ignored = IGNORED as isize,
}

/// How a ground truth rescues the proposals that tie for its highest quality, whatever their labels.
/// Where several claim or force one proposal, the last one gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rescue {
    /// Each keeps its own best ground truth, as in torchvision and detectron2.
    Keep = 1,
    /// Each goes to the rescuer, as in mmdetection.
    Claim = 2,
    /// The first goes to the rescuer, as in SSD.
    Force = 3,
}

/// The rule of [`match_quality`](crate::match_quality) and [`match_boxes`](crate::match_boxes).
#[derive(Clone, Debug, Setters)]
#[setters(strip_option)]
#[non_exhaustive]
pub struct Options {
    /// Rising values that cut the qualities into bands. Each belongs to the band above it, and is
    /// first rounded to the type of the input.
    pub thresholds: Vec<f64>,
    /// One for each band, from the lowest.
    pub labels: Vec<Label>,
    /// Whether and how low-quality matches are allowed.
    #[setters(rename = "rescuing")]
    pub rescue: Option<Rescue>,
    /// A ground truth whose highest quality is below this rescues nobody.
    pub rescue_floor: f64,
    /// Whether one whose highest quality is exactly 0 rescues. In torchvision it does.
    pub rescue_zero_overlap: bool,
    /// Fills [`Matches::quality`](super::Matches::quality).
    pub return_quality: bool,
    /// Fills [`Matches::best`](super::Matches::best).
    pub return_best: bool,
}

impl Options {
    /// Background below `low`, a match from `high` on, and ignored between them.
    pub fn new(low: f64, high: f64) -> Self {
        Self::with_labels([low, high], [Label::Background, Label::Ignored, Label::Matched])
    }

    /// Any bands, as in detectron2.
    pub fn with_labels(thresholds: impl Into<Vec<f64>>, labels: impl Into<Vec<Label>>) -> Self {
        Self {
            thresholds: thresholds.into(),
            labels: labels.into(),
            rescue: None,
            rescue_floor: f64::NEG_INFINITY,
            rescue_zero_overlap: false,
            return_quality: false,
            return_best: false,
        }
    }
}

/// The rule of [`match_atss`](crate::match_atss).
#[derive(Clone, Debug, Setters)]
#[non_exhaustive]
pub struct AtssOptions {
    /// How many anchors each pyramid level has, in the anchors' order.
    pub level_sizes: Vec<usize>,
    /// How many candidates a ground truth takes from each level.
    pub topk: usize,
    /// Fills [`Matches::quality`](super::Matches::quality).
    pub return_quality: bool,
}

impl AtssOptions {
    /// Nine candidates a level.
    pub fn new(level_sizes: impl Into<Vec<usize>>) -> Self {
        Self { level_sizes: level_sizes.into(), topk: 9, return_quality: false }
    }
}

/// Checked [`Options`], laid out as `Rule` is in `rule.cuh`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Rule<T> {
    thresholds: [T; MAX_THRESHOLDS],
    /// Overlaps below this cannot change an anchor's result, unless it is rescued.
    pub cutoff: T,
    floor: T,
    pub crowd_threshold: T,
    outcomes: [i32; MAX_THRESHOLDS + 1],
    pub outcome_of_zero: i32,
    threshold_count: i32,
    rescue: i32,
    rescue_zero_overlap: i32,
}

mirror!(Rule<T> as "Rule" in "cuda/rule.cuh" {
    thresholds, cutoff, floor, crowd_threshold, outcomes, outcome_of_zero, threshold_count, rescue, rescue_zero_overlap,
});

impl<T: Real> Rule<T> {
    pub fn new(options: &Options, crowd_threshold: f64) -> Result<Self> {
        let Options { thresholds, labels, .. } = options;
        let (count, given) = (thresholds.len(), labels.len());
        ensure!(given == count + 1, "labels has {given} entries for {count} thresholds; give {}", count + 1);
        let in_order = thresholds.is_sorted() && !thresholds.iter().any(|threshold| threshold.is_nan());
        if let [low, high] = thresholds[..] {
            ensure!(in_order, "the thresholds are low = {low} and high = {high}; give numbers with low <= high");
        }
        ensure!(in_order, "thresholds is {thresholds:?}; give numbers in rising order");
        ensure!(!options.rescue_floor.is_nan(), "rescue_floor is NaN; give a number");
        ensure!(
            (0.0..=1.0).contains(&crowd_threshold),
            "crowd_threshold is {crowd_threshold}; give a share of an anchor's area, from 0 to 1"
        );

        let mut rule = Self {
            thresholds: [T::zero(); MAX_THRESHOLDS],
            cutoff: T::zero(),
            floor: T::of(options.rescue_floor),
            crowd_threshold: T::of(crowd_threshold),
            outcomes: [labels[0] as i32; MAX_THRESHOLDS + 1],
            outcome_of_zero: 0,
            threshold_count: 0,
            rescue: options.rescue.map_or(0, |rescue| rescue as i32),
            rescue_zero_overlap: options.rescue_zero_overlap.into(),
        };
        let changes = thresholds.iter().zip(labels.windows(2)).filter(|(_, pair)| pair[0] != pair[1]);
        for (at, (&threshold, pair)) in changes.enumerate() {
            ensure!(at < MAX_THRESHOLDS, "labels changes more than {MAX_THRESHOLDS} times; use fewer bands");
            (rule.thresholds[at], rule.outcomes[at + 1]) = (T::of(threshold), pair[1] as i32);
            rule.threshold_count += 1;
        }
        let band_of_zero = rule.thresholds().partition_point(|&threshold| threshold <= T::zero());
        rule.outcome_of_zero = rule.outcomes[band_of_zero];
        if !(options.return_quality || options.return_best || rule.outcome_of_zero == Label::Matched as i32) {
            rule.cutoff = rule.thresholds().get(band_of_zero).copied().unwrap_or(T::infinity());
        }
        Ok(rule)
    }

    /// Marks crowds and leaves all else as background, which is where ATSS starts.
    pub fn background(crowd_threshold: f64) -> Result<Self> {
        Self::new(&Options::with_labels([], [Label::Background]), crowd_threshold)
    }

    #[inline(always)]
    fn thresholds(&self) -> &[T] {
        &self.thresholds[..self.threshold_count as usize]
    }

    #[inline(always)]
    pub fn rescue(&self) -> Option<Rescue> {
        [Rescue::Keep, Rescue::Claim, Rescue::Force].into_iter().find(|&rescue| rescue as i32 == self.rescue)
    }

    /// Whether a ground truth with this highest quality rescues anyone.
    pub fn rescues(&self, highest: T) -> bool {
        highest >= self.floor && (highest != T::zero() || self.rescue_zero_overlap != 0)
    }

    /// Turns each proposal's best ground truth into its match.
    #[inline(always)]
    pub fn apply<const N: usize>(&self, quality: &[T; N], best: &[i32; N]) -> [i32; N] {
        let mut matches = [self.outcomes[0]; N];
        for (&threshold, &outcome) in self.thresholds().iter().zip(&self.outcomes[1..]) {
            for i in 0..N {
                matches[i] = if quality[i] >= threshold { outcome } else { matches[i] };
            }
        }
        for i in 0..N {
            matches[i] = if matches[i] == Label::Matched as i32 { best[i] } else { matches[i] };
        }
        matches
    }
}

/// Checked [`AtssOptions`], laid out as `Levels` is in `atss.cu`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Levels {
    starts: [i32; MAX_LEVELS + 1],
    pub count: i32,
    pub topk: i32,
}

mirror!(Levels as "Levels" in "cuda/atss.cu" { starts, count, topk });

impl Levels {
    pub fn new(options: &AtssOptions, format: Format, anchors: usize) -> Result<Self> {
        ensure!(format == Format::Xyxy, "the format is {format:?}; ATSS takes only xyxy boxes");
        let AtssOptions { level_sizes, topk, .. } = options;
        let (count, total) = (level_sizes.len(), level_sizes.iter().fold(0, |sum, size| size.saturating_add(sum)));
        ensure!((1..=MAX_TOPK).contains(topk), "topk is {topk}; it must be from 1 to {MAX_TOPK}");
        ensure!(count <= MAX_LEVELS, "level_sizes has {count} entries; give at most {MAX_LEVELS} levels");
        ensure!(total == anchors, "level_sizes adds up to {total}; it must add up to the {anchors} anchors");
        let mut starts = [0; MAX_LEVELS + 1];
        for (level, &size) in level_sizes.iter().enumerate() {
            starts[level + 1] = starts[level] + size as i32;
        }
        Ok(Self { starts, count: count as i32, topk: *topk as i32 })
    }

    /// Each level's anchors.
    pub fn ranges(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.starts[..=self.count as usize].windows(2).map(|pair| pair[0] as usize..pair[1] as usize)
    }
}
