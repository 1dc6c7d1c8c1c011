//! The earth mover's distance between two clouds.

use egui::{Slider, Ui};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::{View, indices};
use crate::Result;
use crate::app::files::Export;
use crate::app::job::{Job, Run, Status, Workplace};
use crate::app::source::Scan;
use crate::app::widgets::{fact, hint, section, slider};
use crate::app::{charts, examples};
use crate::compute::Transport;
use crate::format::{count, number};
use crate::scene::matching::Pairs;
use crate::scene::{Points, Scene};
use crate::shared::Shared;

/// Above this, a matching takes too long to follow a slider.
const MOST_POINTS: usize = 1 << 15;
const MORPH_SECONDS: f64 = 2.5;

#[derive(Clone, Copy, PartialEq)]
struct Settings {
    /// A larger cloud is thinned to this many points.
    points: usize,
    tolerance: f64,
    squared: bool,
}

struct Outcome {
    transport: Transport,
    /// The rows of each cloud that took part.
    rows: [Vec<usize>; 2],
    pairs: Pairs,
}

pub(in crate::app) struct Matching {
    scans: [Scan; 2],
    is_second_made_up: bool,
    settings: Settings,
    /// The longest pairs to show, in percent.
    worst: f64,
    morph: f64,
    /// The phase of the morph's playback.
    playback: Option<f64>,
    job: Job<Settings, Shared<Outcome>>,
}

impl Matching {
    pub fn new(scans: [Scan; 2]) -> Self {
        let settings =
            Settings { points: scans[0].len().max(scans[1].len()).min(2048), tolerance: 0.05, squared: false };
        Self {
            scans,
            is_second_made_up: false,
            settings,
            worst: 100.0,
            morph: 0.0,
            playback: None,
            job: Job::new("Matching"),
        }
    }

    /// Until there is a second cloud, the first is matched with a sphere of its size.
    pub fn with_sphere(scan: Scan) -> Self {
        let bounds = scan.points.bounds;
        let sphere = examples::sphere(bounds.center(), bounds.size() / 4.0, scan.len().min(MOST_POINTS));
        Self { is_second_made_up: true, ..Self::new([scan, sphere]) }
    }

    fn shown(&self, pairs: &Pairs) -> usize {
        (pairs.lengths.len() as f64 * self.worst / 100.0).ceil() as usize
    }
}

/// A random subset keeps a cloud's density, which is what the distance measures.
fn thin(scan: &Scan, points: usize) -> Vec<usize> {
    let mut rows =
        rand::seq::index::sample(&mut SmallRng::seed_from_u64(0), scan.len(), points.min(scan.len())).into_vec();
    rows.sort_unstable();
    rows
}

fn solve(scans: &[Scan; 2], settings: &Settings, run: &mut Run) -> Result<Outcome> {
    let rows = scans.each_ref().map(|scan| thin(scan, settings.points));
    let [x, y] = [0, 1].map(|side| scans[side].cloud.select(&rows[side]));
    let transport = run.timed(|device| device.emd(&x, &y, settings.tolerance, settings.squared))?;
    let [x, y] = [x, y].map(|cloud| Points::from(cloud.points().to_vec()));
    let pairs = Pairs::new([&x, &y], &transport.partners, |side, at| rows[side][at]);
    Ok(Outcome { transport, rows, pairs })
}

impl View for Matching {
    fn controls(&mut self, ui: &mut Ui) {
        section(ui, "Earth mover's distance");
        if self.is_second_made_up {
            hint(ui, "Open a second cloud to match this one with it.");
        }
        let largest = self.scans[0].len().max(self.scans[1].len());
        slider(
            ui,
            "Points of each cloud",
            Slider::new(&mut self.settings.points, 1..=largest.min(MOST_POINTS)).logarithmic(true),
        );
        let tolerance = Slider::new(&mut self.settings.tolerance, 0.0..=1.0).logarithmic(true).smallest_positive(1e-3);
        slider(ui, "Tolerance", tolerance.max_decimals(3));
        ui.checkbox(&mut self.settings.squared, "Minimise squared distances");

        section(ui, "Show");
        slider(
            ui,
            "Longest pairs",
            Slider::new(&mut self.worst, 0.1..=100.0).logarithmic(true).max_decimals(1).suffix("%"),
        );
        if slider(ui, "Morph", Slider::new(&mut self.morph, 0.0..=1.0).max_decimals(2)) {
            self.playback = None;
        }
        if ui.button(if self.playback.is_some() { "Pause" } else { "Play" }).clicked() {
            self.playback = self.playback.is_none().then(|| (1.0 - 2.0 * self.morph).acos());
        }
        if let Some(phase) = &mut self.playback {
            *phase += f64::from(ui.input(|input| input.stable_dt)) * std::f64::consts::PI / MORPH_SECONDS;
            self.morph = (0.5 - 0.5 * phase.cos()).max(0.01);
            ui.ctx().request_repaint();
        }

        section(ui, "Result");
        let Some((settings, outcome)) = self.job.result() else { return };
        let (transport, pairs) = (&outcome.transport, &outcome.pairs);
        fact(ui, "Cost", number(transport.cost));
        fact(ui, "Lower bound", number(transport.lower_bound));
        fact(ui, "Above the optimum by at most", format!("{:.2}%", 100.0 * transport.gap()));
        fact(
            ui,
            "Tolerance",
            format!("{:.2}%{}", 100.0 * settings.tolerance, if transport.converged { "" } else { ", not reached" }),
        );
        let shortest_shown = pairs.lengths.get(self.shown(pairs).wrapping_sub(1)).copied().unwrap_or(0.0);
        charts::histogram(ui, &pairs.lengths, &pairs.scale, shortest_shown);
        if settings.points < largest {
            hint(
                ui,
                &format!("These figures are for {} random points out of {}.", count(settings.points), count(largest)),
            );
        }
    }

    fn compute(&mut self, place: &Workplace) {
        let scans = self.scans.clone();
        self.job.ask(place, self.settings, move |settings, run| Ok(solve(&scans, settings, run)?.into()));
    }

    fn scene(&mut self) -> Scene {
        let [first, second] = &self.scans;
        let scene = self
            .job
            .output()
            .map_or_else(Scene::default, |outcome| outcome.pairs.scene(self.shown(&outcome.pairs), self.morph));
        let subtitle = format!("{} and {}", first.name, second.name);
        Scene {
            subtitle,
            bounds: first.points.bounds.join(second.points.bounds),
            up: Some(first.up),
            angles: first.angles,
            ..scene
        }
    }

    fn status(&self) -> Status {
        self.job.status()
    }

    fn exports(&self) -> Vec<Export> {
        let Some(outcome) = self.job.output().cloned() else { return Vec::new() };
        let cloud = self.scans[0].cloud.clone();
        vec![Export::new("Pairs…", "pairs.csv", move |path| {
            let Outcome { transport, rows: [first, second], .. } = &*outcome;
            let pairs = cloud.select(first).with(indices("source_index", first.iter().copied().map(Some)));
            Ok(polykern_io::write_points(path, &transport.annotate(pairs, |at| second[at]))?)
        })]
    }
}
