//! The scores of a prediction against a true shape, from files.

use derive_setters::Setters;
use ndarray::aview2;
use polykern::neighbors::CompareOptions;
use polykern::{Device, Real};
use polykern_io::{Cloud, Pair, ReadOptions};

use super::Transport;
use crate::format::count;
use crate::{Error, Result};

/// The options of [`read_pair`] and [`score`].
#[derive(Clone, Copy, Debug, PartialEq, Setters)]
#[non_exhaustive]
pub struct ScoreOptions {
    /// A point counts for precision or recall if it is nearer than this to the other cloud.
    pub threshold: f64,
    /// The number of points that are drawn on a mesh. With 0, its vertices are the points.
    pub samples: usize,
    /// The seed of those points.
    pub seed: u64,
    /// Whether to compute the earth mover's distance, which takes most of the time.
    pub emd: bool,
    /// The share by which that may exceed its optimum.
    pub tolerance: f64,
}

impl Default for ScoreOptions {
    fn default() -> Self {
        Self { threshold: 0.01, samples: 10_000, seed: 0, emd: true, tolerance: 0.05 }
    }
}

impl ScoreOptions {
    const MAX_SAMPLES: usize = 10_000_000;

    /// The points that stand for a mesh, unless it is no mesh or its vertices are wanted.
    pub(crate) fn surface(&self, cloud: &Cloud) -> Option<Cloud> {
        (self.samples > 0).then(|| cloud.sample_surface(self.samples, self.seed))?
    }

    /// Finds a wrong option once, so that it does not fail every pair.
    ///
    /// # Errors
    /// If an option is out of range.
    pub fn check(&self) -> Result<()> {
        let (samples, most) = (self.samples, Self::MAX_SAMPLES);
        if samples > most {
            return Err(Error::Invalid(format!("samples is {}; give at most {}", count(samples), count(most))));
        }
        let point = Cloud::new(vec![[0.0; 3]]);
        score(&Device::Cpu, &point, &point, self).map(drop)
    }
}

/// The result of [`score`]. [`polykern::neighbors::Comparison`] defines the fields that it shares.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Scores {
    pub chamfer_l1: f64,
    pub chamfer_l2: f64,
    pub hausdorff: f64,
    pub precision: f64,
    pub recall: f64,
    pub f_score: f64,
    /// The earth mover's distance, unless it was not asked for or a note says why there is none.
    pub emd: Option<f64>,
    pub x_distances: Vec<f64>,
    pub y_distances: Vec<f64>,
    /// What a user should hear about these scores.
    pub notes: Vec<String>,
}

impl Scores {
    /// The names of the scores, as in Python and in the files that are written.
    pub const NAMES: [&str; 7] = ["chamfer_l1", "chamfer_l2", "hausdorff", "precision", "recall", "f_score", "emd"];

    /// Each score with its name, in the order of [`NAMES`](Self::NAMES).
    pub fn named(&self) -> [(&'static str, Option<f64>); 7] {
        let always = [self.chamfer_l1, self.chamfer_l2, self.hausdorff, self.precision, self.recall, self.f_score];
        std::array::from_fn(|at| (Self::NAMES[at], always.get(at).copied().or(self.emd)))
    }
}

/// Reads the two clouds of a pair. A mesh gives points on its surface, which keep the notes on reading it.
///
/// # Errors
/// If a file cannot be read or has no points.
pub fn read_pair(pair: &Pair, reading: &ReadOptions, options: &ScoreOptions) -> Result<[Cloud; 2]> {
    let read = |side: usize| {
        let cloud = pair.items[side].read(reading)?;
        if cloud.points().is_empty() {
            let cause = cloud.notes().first().map(|note| format!(" ({note})")).unwrap_or_default();
            return Err(Error::Invalid(format!("{}: there are no points to compare{cause}", pair.items[side])));
        }
        Ok(options.surface(&cloud).unwrap_or(cloud))
    };
    Ok([read(0)?, read(1)?])
}

/// Scores the prediction `x` against the true shape `y`.
///
/// # Errors
/// If an option is wrong, the call is interrupted, or the device fails.
pub fn score(device: &Device, x: &Cloud, y: &Cloud, options: &ScoreOptions) -> Result<Scores> {
    let single = x.is_single_precision() && y.is_single_precision();
    if single { score_in::<f32>(device, [x, y], options) } else { score_in::<f64>(device, [x, y], options) }
}

fn score_in<T: Real>(device: &Device, clouds: [&Cloud; 2], options: &ScoreOptions) -> Result<Scores> {
    let [x, y] = clouds.map(|cloud| aview2(cloud.points()).mapv(T::of));
    let found = device.compare(&x, &y, &CompareOptions::default().threshold(options.threshold))?;
    let [chamfer_l1, chamfer_l2, hausdorff, precision, recall, f_score] = found.scores().map(|one| one.sum().as_f64());
    let [x_distances, y_distances] =
        [found.x_distances, found.y_distances].map(|all| all.iter().map(|distance| distance.as_f64()).collect());

    let (mut emd, mut notes) = (None, Vec::new());
    if options.emd && x.nrows().max(y.nrows()) > Transport::MAX_POINTS {
        notes.push(format!("there is no EMD, which takes at most {} points a cloud", count(Transport::MAX_POINTS)));
    } else if options.emd {
        let ([x, y], options) = (clouds, polykern::emd::Options::default().tolerance(options.tolerance));
        // A matching of unequal clouds would leave points out, and so reward a prediction for covering too little.
        let (cost, converged) = match x.points().len() == y.points().len() {
            true => super::emd(device, x, y, &options).map(|matching| (matching.cost, matching.converged))?,
            false => super::transport(device, x, y, &options).map(|plan| (plan.cost, plan.converged))?,
        };
        emd = Some(cost);
        if !converged {
            notes.push("the work limit stopped the EMD short of its tolerance".into());
        }
    }
    Ok(Scores { chamfer_l1, chamfer_l2, hausdorff, precision, recall, f_score, emd, x_distances, y_distances, notes })
}
