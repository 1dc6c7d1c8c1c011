//! Checks a call's arguments, and works out how many samples each cloud gives and where they go.

use std::ops::Range;

use super::{Count, Options, Start, picked};
use crate::base::batch::{Batch, Names};
use crate::base::error::ensure;
use crate::{Error, Ints, Result, Sizes};

pub(super) const NAMES: Names = Names::plain("points");
const MAX_SAMPLES: usize = i32::MAX as usize;

/// The axes of the code that a spatial method uses for a cloud of `dims`. With more, boxes rule out too little.
pub(super) fn padded_axes(dims: usize) -> Option<usize> {
    [3, 4, 6, 8].into_iter().find(|&axes| axes >= dims)
}

/// A checked call.
pub(super) struct Request<'a> {
    pub batch: Batch<'a>,
    pub start: Start<'a>,
    /// The rows to continue from, unless there are none.
    pub picked: Option<Ints<'a>>,
    /// Each cloud's entries of `picked`, if that is on the host.
    entries: Vec<Range<usize>>,
    pub radii: bool,
    /// The most samples that a cloud is asked for.
    pub width: usize,
    /// The running totals of the samples asked for, from zero, unless every cloud is asked for `width`.
    pub totals: Option<Vec<i64>>,
}

impl<'a> Request<'a> {
    /// Whether the size of the result depends on the sizes of the clouds, which the host must then know.
    pub fn needs_sizes(batch: &Batch, count: Count) -> bool {
        batch.is_packed() || matches!(count, Count::Ratio(_) | Count::Ratios(_))
    }

    pub fn new(batch: Batch<'a>, count: Count, options: &Options<'a>) -> Result<Self> {
        ensure!(batch.width > 0, "points has rows of no coordinates; give at least one axis");
        let (width, totals) = match (count, batch.sizes) {
            (Count::Fixed(k), Sizes::Full | Sizes::Lengths(_)) => (checked_count(&batch, None, k as i128)?, None),
            (Count::Ratio(ratio), Sizes::Full) => (share(ratio, batch.max_rows)?, None),
            _ => tabulate(&batch, count)?,
        };
        let picked = options.picked.filter(|picked| picked.len() > 0);
        let mut request =
            Self { batch, start: options.start, picked, entries: Vec::new(), radii: options.radii, width, totals };
        request.entries = picked::check(&request)?;
        request.check_starts()?;
        Ok(request)
    }

    /// As `new`, for a CPU call.
    pub fn on_host(batch: Batch<'a>, count: Count, options: &Options<'a>) -> Result<Self> {
        ensure!(
            !matches!(options.start, Start::PerCloud(starts) if starts.host().is_none()),
            "start is on the GPU, but points is on the CPU; copy it to the host"
        );
        ensure!(
            options.picked.is_none_or(|picked| picked.host().is_some()),
            "picked is on the GPU, but points is on the CPU; copy it to the host"
        );
        Self::new(batch, count, options)
    }

    fn check_starts(&self) -> Result<()> {
        let clouds = match self.start {
            Start::PerCloud(starts) => {
                one_each("start", starts.len(), &self.batch)?;
                starts.host().map_or(0, <[i64]>::len)
            }
            Start::Index(0) | Start::Random(_) => 0,
            Start::Index(_) if self.batch.table().is_none() => self.batch.items.min(1),
            Start::Index(_) => self.batch.items,
        };
        for cloud in 0..clouds {
            let (start, size) = (self.start(cloud), self.batch.range(cloud).len() as i64);
            if size > 0 && !(0..size).contains(&start) {
                let last = size - 1;
                return Err(Error::Index(format!(
                    "start is {start}, but item {cloud} of points has {size} rows; give an index from 0 to {last}"
                )));
            }
        }
        Ok(())
    }

    /// The samples with which a cloud begins, counted within it: its picked rows, or else its start.
    pub fn given(&self, cloud: usize) -> impl Iterator<Item = usize> {
        let picked = self.picked.and_then(|picked| picked.host());
        let rows = picked.map_or(&[][..], |picked| &picked[self.entries[cloud].clone()]);
        let origin = if self.batch.is_packed() { self.batch.range(cloud).start } else { 0 };
        let start = rows.is_empty().then(|| self.start(cloud) as usize);
        rows.iter().map(move |&row| row as usize - origin).chain(start)
    }

    /// A cloud's start, where the host knows it.
    fn start(&self, cloud: usize) -> i64 {
        match self.start {
            Start::Index(index) => index,
            Start::PerCloud(starts) => starts.host().map_or(0, |starts| starts[cloud]),
            Start::Random(seed) => random_start(seed, cloud, self.batch.range(cloud).len()),
        }
    }

    /// The samples that a cloud is asked for. With `lengths` it may have fewer.
    pub fn asked(&self, cloud: usize) -> usize {
        self.totals.as_ref().map_or(self.width, |totals| (totals[cloud + 1] - totals[cloud]) as usize)
    }

    /// The shape of the result.
    pub fn shape(&self) -> Vec<usize> {
        match (&self.totals, self.batch.is_packed()) {
            (Some(totals), true) => vec![totals[self.batch.items] as usize],
            (None, true) => vec![self.batch.items * self.width],
            (_, false) => self.batch.shape(&[self.width]),
        }
    }
}

fn tabulate(batch: &Batch, count: Count) -> Result<(usize, Option<Vec<i64>>)> {
    match count {
        Count::PerCloud(counts) => one_each("k", counts.len(), batch)?,
        Count::Ratios(ratios) => one_each("ratio", ratios.len(), batch)?,
        Count::Ratio(ratio) => share(ratio, 0).map(drop)?,
        Count::Fixed(_) => {}
    }
    let (mut width, mut totals) = (0, crate::base::cpu::zeros::<i64>(&[batch.items + 1])?);
    for cloud in 0..batch.items {
        let asked = match count {
            Count::Fixed(k) => checked_count(batch, Some(cloud), k as i128),
            Count::PerCloud(counts) => checked_count(batch, Some(cloud), counts[cloud].into()),
            Count::Ratio(ratio) => share(ratio, batch.range(cloud).len()),
            Count::Ratios(ratios) => share(ratios[cloud], batch.range(cloud).len()),
        }?;
        width = width.max(asked);
        totals[cloud + 1] = totals[cloud] + asked as i64;
    }
    let uneven = totals[batch.items] as usize != batch.items * width;
    Ok((width, uneven.then_some(totals)))
}

fn one_each(name: &str, given: usize, batch: &Batch) -> Result<()> {
    let clouds = batch.items;
    ensure!(given == clouds, "{name} has {given} entries; give one value, or one for each of the {clouds} clouds");
    Ok(())
}

/// The number of samples that `k` asks of one cloud, or of each cloud of an array that is not packed.
fn checked_count(batch: &Batch, cloud: Option<usize>, k: i128) -> Result<usize> {
    ensure!((0..=MAX_SAMPLES as i128).contains(&k), "k is {k}; it must be from 0 to {MAX_SAMPLES}");
    let (k, size) = (k as usize, cloud.map_or(batch.max_rows, |cloud| batch.range(cloud).len()));
    if matches!(batch.sizes, Sizes::Lengths(_)) {
        return Ok(k);
    }
    ensure!(
        k <= size || size == 0,
        "k is {k}, but {} has only {size} points; lower k, or give a padded batch with lengths to get -1 for the rest",
        cloud.map_or("the cloud".into(), |cloud| format!("cloud {cloud}"))
    );
    Ok(k.min(size))
}

/// The least k for which `k / size` reaches the ratio. The ceiling of their product can be off by one through rounding.
fn share(ratio: f64, size: usize) -> Result<usize> {
    ensure!((0.0..=1.0).contains(&ratio), "ratio is {ratio}; it must be from 0 to 1");
    let nearly = (ratio * size as f64) as usize;
    Ok((nearly.saturating_sub(1)..size).find(|&k| k as f64 / size as f64 >= ratio).unwrap_or(size))
}

/// SplitMix64, which gives any cloud its draw without the draws before it. task.cuh has the same function.
fn random_start(seed: u64, cloud: usize, size: usize) -> i64 {
    let mut mixed = seed.wrapping_add((cloud as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (((mixed >> 32) * size as u64) >> 32) as i64
}
