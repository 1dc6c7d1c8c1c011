//! Farthest point sampling. One run gives every smaller k too, so the slider seldom waits.

use egui::{Slider, Ui};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::{ORBIT_HELP, View, floats, indices};
use crate::Result;
use crate::app::charts::{self, Curve};
use crate::app::cloud_list::CloudList;
use crate::app::files::Export;
use crate::app::job::{Job, JobContext, Run, Status};
use crate::app::source::Scan;
use crate::app::viewport::Pointer;
use crate::app::widgets::{choice, fact, hint, section, slider};
use crate::compute::{self, Sampling};
use crate::format::{count, number};
use crate::scene::samples::{self, CloudColors};
use crate::scene::{Axis, Colormap, Colors, Scale, Scene, color};
use crate::shared::{Memo, Shared};

const MAX_SAMPLES: usize = 1 << 16;
const PLAYBACK_SECONDS: f64 = 7.0;

#[derive(Clone, Copy, PartialEq)]
enum Coloring {
    Order,
    Distance,
    Height,
    File,
}

/// The computed samples, and how many of them are shown.
type Shown = (Shared<Sampling>, usize);

pub(in crate::app) struct Samples {
    scan: Scan,
    /// The samples that a program picked, which have no radii, and whether they are the ones shown.
    given: Option<(Shared<Sampling>, bool)>,
    k: usize,
    start: usize,
    coloring: Coloring,
    /// The k that a playback ends at, and its progress from 0 to 1.
    playback: Option<(usize, f64)>,
    /// Its input is the first sample and the number of samples.
    sampling: Job<(usize, usize), Shared<Sampling>>,
    /// The coverage radius of random samples, up to a length.
    random: Job<usize, Vec<[f64; 2]>>,
    /// The coverage radius of the given samples: at steps up to their number, and at one k.
    given_coverage: Job<(), Vec<[f64; 2]>>,
    given_radius: Job<usize, f64>,
    cloud_colors: Job<(Coloring, Axis, Option<Shown>), CloudColors>,
    scene: Memo<(Option<Shared<Sampling>>, usize, CloudColors), Scene>,
}

impl Samples {
    pub fn new(scan: Scan) -> Self {
        Self {
            given: None,
            k: (scan.len() / 8).clamp(1, 1000),
            scan,
            start: 0,
            coloring: Coloring::Order,
            playback: None,
            sampling: Job::new("Sampling"),
            random: Job::new("Random sampling"),
            given_coverage: Job::new("Measuring the coverage"),
            given_radius: Job::new("Measuring the coverage"),
            cloud_colors: Job::new("Colouring"),
            scene: Memo::default(),
        }
    }

    /// Shows a program's samples, of which there must be at least one, beside those of farthest point sampling.
    pub fn given(scan: Scan, indices: Vec<usize>) -> Self {
        let (k, start) = (indices.len(), indices[0]);
        Self { k, start, given: Some((Sampling { indices, radii: Vec::new() }.into(), true)), ..Self::new(scan) }
    }

    fn shown_given(&self) -> Option<&Shared<Sampling>> {
        self.given.as_ref().filter(|(_, is_shown)| *is_shown).map(|(given, _)| given)
    }

    fn most_samples(&self) -> usize {
        self.shown_given().map_or(self.scan.len().min(MAX_SAMPLES), |given| given.indices.len())
    }

    /// The number of samples to compute: a power of two from k up, plus one, whose radius is the coverage radius of
    /// those before it.
    fn length(&self) -> usize {
        let k = self.playback.map_or(self.k, |(end, _)| end);
        (k.next_power_of_two().clamp(1024, MAX_SAMPLES) + 1).min(self.scan.len())
    }

    fn shown(&self) -> Option<Shown> {
        self.shown_given()
            .or(self.sampling.output())
            .map(|sampling| (sampling.clone(), self.k.min(sampling.indices.len())))
    }

    fn play(&mut self, ui: &Ui) {
        if let Some((end, progress)) = self.playback {
            let progress = progress + f64::from(ui.input(|input| input.stable_dt)) / PLAYBACK_SECONDS;
            self.k = (end as f64).powf(progress.min(1.0)).round() as usize;
            self.playback = (progress < 1.0).then_some((end, progress));
            ui.ctx().request_repaint();
        }
    }
}

/// 1, and then steps of `ratio`, up to and including `last`.
fn geometric(last: usize, ratio: f64) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(1), move |&k| (k < last).then(|| ((k as f64 * ratio).ceil() as usize).min(last)))
}

fn distances(scan: &Scan, samples: &[usize], run: &Run) -> Result<Vec<f64>> {
    compute::nearest_distances(&run.device, &scan.cloud.select(samples), &scan.cloud)
}

fn radius(scan: &Scan, samples: &[usize], run: &Run) -> Result<f64> {
    Ok(distances(scan, samples, run)?.into_iter().fold(0.0, f64::max))
}

/// The coverage radius of more and more of the samples.
fn coverage(scan: &Scan, samples: &[usize], run: &Run) -> Result<Vec<[f64; 2]>> {
    geometric(samples.len(), 4.0).map(|k| Ok([k as f64, radius(scan, &samples[..k], run)?])).collect()
}

fn random_coverage(scan: &Scan, length: usize, run: &Run) -> Result<Vec<[f64; 2]>> {
    let order = rand::seq::index::sample(&mut SmallRng::seed_from_u64(0), scan.len(), length).into_vec();
    coverage(scan, &order[..(length - 1).max(1)], run)
}

fn cloud_colors(scan: &Scan, coloring: Coloring, samples: &[usize], run: &Run) -> Result<CloudColors> {
    let (label, values) = match coloring {
        Coloring::Distance if !samples.is_empty() => ("distance to the nearest sample", distances(scan, samples, run)?),
        Coloring::Height => ("height", scan.heights()),
        Coloring::File => {
            let own = |colors| CloudColors { colors: Colors::Each(colors), values: None };
            return Ok(scan.colors().map_or(CloudColors::PLAIN, own));
        }
        _ => return Ok(CloudColors::PLAIN),
    };
    Ok(CloudColors::of(Scale::spanning(label, Colormap::Viridis, &values), values))
}

impl View for Samples {
    fn follow(&mut self, list: &CloudList) {
        match list.selected() {
            _ if list.is_example => {}
            scan if scan.cloud == self.scan.cloud => self.scan = scan.clone(),
            scan => *self = Self::new(scan.clone()),
        }
    }

    fn controls(&mut self, ui: &mut Ui) {
        self.play(ui);
        section(ui, "Farthest point sampling");
        if let Some((_, is_shown)) = &mut self.given {
            choice(ui, is_shown, [(true, "Your samples"), (false, "Farthest points")]);
        }
        let most = self.most_samples();
        if slider(ui, "Samples", Slider::new(&mut self.k, 1..=most).logarithmic(true)) {
            self.playback = None;
        }
        ui.horizontal(|ui| {
            if ui.button(if self.playback.is_some() { "Pause" } else { "Play" }).clicked() {
                self.playback = self.playback.is_none().then(|| (self.k.max(1000).min(most), 0.0));
            }
            if self.shown_given().is_some() {
                return;
            }
            let label = ui.label("Start at point");
            ui.add(egui::DragValue::new(&mut self.start).range(0..=self.scan.len() - 1)).labelled_by(label.id);
        });

        section(ui, "Colour by");
        let colorings = [
            (Coloring::Order, "Order"),
            (Coloring::Distance, "Distance"),
            (Coloring::Height, "Height"),
            (Coloring::File, "RGB"),
        ];
        choice(ui, &mut self.coloring, colorings.into_iter().take(3 + usize::from(self.scan.has_colors())));

        section(ui, "Coverage radius against k");
        let (Some(sampling), Some((_, k))) = (self.sampling.output(), self.shown()) else { return };
        let radii = &sampling.radii;
        let farthest: Vec<[f64; 2]> =
            geometric(radii.len() - 1, 1.05).filter_map(|k| Some([k as f64, *radii.get(k)?])).collect();
        let curves = [
            Curve { name: "farthest point", color: color::ORANGE, points: &farthest },
            Curve { name: "random", color: color::BLUE, points: self.random.output().map_or(&[], |points| points) },
            Curve {
                name: "yours",
                color: color::GREEN,
                points: self.given_coverage.output().map_or(&[], |points| points),
            },
        ];
        charts::log_curves(ui, "Coverage", &curves[..2 + usize::from(self.given.is_some())], k as f64);
        let known = match self.shown_given() {
            Some(_) => self.given_radius.result().map(|(&k, &radius)| (k, radius)),
            None => radii.get(k).copied().or((k == self.scan.len()).then_some(0.0)).map(|radius| (k, radius)),
        };
        if let Some((k, radius)) = known {
            fact(ui, &format!("Radius at k = {}", count(k)), number(radius));
        }
        hint(ui, "Every point lies within this radius of a sample.");
    }

    fn compute(&mut self, jobs: &JobContext) {
        let (scan, length) = (self.scan.clone(), self.length());
        self.sampling.request(jobs, (self.start, length), move |&(start, length), run| {
            Ok(run.timed(|device| compute::fps(device, &scan.cloud, length, start))?.into())
        });
        let Some(shown) = self.shown() else { return };
        let scan = self.scan.clone();
        self.random.request(jobs, length, move |&length, run| random_coverage(&scan, length, run));
        if let Some(given) = self.shown_given() {
            let [(scan, all), (same_scan, given)] = [0; 2].map(|_| (self.scan.clone(), given.clone()));
            self.given_coverage.request(jobs, (), move |(), run| coverage(&scan, &all.indices, run));
            self.given_radius.request(jobs, shown.1, move |&k, run| radius(&same_scan, &given.indices[..k], run));
        }
        let (scan, shown) = (self.scan.clone(), Some(shown).filter(|_| self.coloring == Coloring::Distance));
        self.cloud_colors.request(jobs, (self.coloring, scan.up, shown), move |(coloring, _, shown), run| {
            cloud_colors(&scan, *coloring, shown.as_ref().map_or(&[], |(sampling, k)| &sampling.indices[..*k]), run)
        });
    }

    fn scene(&mut self) -> Scene {
        let (sampling, k) = self.shown().unzip();
        let key = (sampling, k.unwrap_or(0), self.cloud_colors.output().cloned().unwrap_or(CloudColors::PLAIN));
        let make = |(sampling, k, cloud_colors): &(Option<Shared<Sampling>>, usize, CloudColors)| {
            let samples = sampling.as_ref().map_or(&[][..], |sampling| &sampling.indices[..*k]);
            samples::scene(&self.scan.points, cloud_colors, samples)
        };
        let scene = self.scene.get(key, make).clone().up(self.scan.up);
        Scene { subtitle: self.scan.name.clone(), angles: self.scan.angles, ..scene }
    }

    fn react(&mut self, pointer: &Pointer) {
        if let Some((_, row)) = pointer.clicked.filter(|_| self.shown_given().is_none()) {
            self.start = row;
        }
    }

    fn status(&self) -> Status {
        let given = self.shown_given().map(|_| self.given_coverage.status().and(self.given_radius.status()));
        self.sampling.status().and(self.random.status()).and(self.cloud_colors.status()).and(given.unwrap_or_default())
    }

    fn exports(&self) -> Vec<Export> {
        let Some((sampling, k)) = self.shown() else { return Vec::new() };
        let cloud = self.scan.cloud.clone();
        vec![Export::new("Samples…", "samples.ply", move |path| {
            let rows = &sampling.indices[..k];
            let mut samples = cloud.select(rows).with(indices("source_index", rows.iter().copied().map(Some)));
            if let Some(radii) = sampling.radii.get(..k) {
                samples = samples.with(floats("sampling_radius", radii.iter().copied()));
            }
            Ok(polykern_io::write_points(path, &samples)?)
        })]
    }

    fn help(&self) -> &'static str {
        if self.shown_given().is_some() {
            return ORBIT_HELP;
        }
        "Click a point to start there  ·  drag to orbit  ·  right-drag to pan  ·  scroll to zoom"
    }
}
