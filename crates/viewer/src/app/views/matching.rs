//! The earth mover's distance between two clouds.

use std::time::Duration;

use egui::{Slider, Ui};
use polykern_io::Cloud;

use super::{View, indices};
use crate::Result;
use crate::app::charts::Histogram;
use crate::app::cloud_list::CloudList;
use crate::app::files::Export;
use crate::app::job::{Job, JobContext, Run, Status};
use crate::app::source::Scan;
use crate::app::widgets::{choice, fact, hint, section, slider};
use crate::compute::{self, Plan, Transport};
use crate::format::number;
use crate::scene::matching::{self, Pairs};
use crate::scene::{Bounds, Scene};
use crate::shared::{Buffer, Memo, Shared};

/// More lines than this hide each other, and are slow to draw without a GPU.
const DEFAULT_LINES: usize = 2048;
const MAX_LINES: usize = 1 << 15;
const MORPH_SECONDS: f64 = 2.5;
/// A run gets a Cancel button after this long, so that the panel does not flicker while a slider moves.
const SLOW_RUN: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// The pairs that a program found.
    Given,
    OneToOne,
    /// Every point takes part, and its mass may split.
    Transport,
}

#[derive(Clone, Copy, PartialEq)]
struct Settings {
    method: Method,
    tolerance: f64,
    squared: bool,
}

enum Solution {
    Partners(Transport),
    Plan(Plan),
}

struct Outcome {
    solution: Solution,
    pairs: Pairs,
    histogram: Histogram,
}

/// The matching, if there is one yet; how many pairs are shown; how many lines are drawn; and the morph.
type SceneInput = (Option<Shared<Outcome>>, usize, usize, f64);

pub(in crate::app) struct Matching {
    /// The two clouds, or one that has no target.
    scans: Vec<Scan>,
    /// A program's partner for each point of the first cloud.
    given: Option<Buffer<Option<usize>>>,
    settings: Settings,
    /// The longest pairs to show, in percent.
    longest: f64,
    lines: usize,
    morph: f64,
    /// The phase of the morph's playback.
    playback: Option<f64>,
    job: Job<Settings, Shared<Outcome>>,
    scene: Memo<SceneInput, Scene>,
}

impl Matching {
    pub fn new(scans: [Scan; 2]) -> Self {
        Self {
            scans: scans.into(),
            given: None,
            settings: Settings { method: Method::OneToOne, tolerance: 0.05, squared: false },
            longest: 100.0,
            lines: DEFAULT_LINES,
            morph: 0.0,
            playback: None,
            job: Job::new("Matching"),
            scene: Memo::default(),
        }
    }

    pub fn given(scans: [Scan; 2], partners: Buffer<Option<usize>>) -> Self {
        let view = Self::new(scans);
        Self { given: Some(partners), settings: Settings { method: Method::Given, ..view.settings }, ..view }
    }

    fn shown(&self, pairs: &Pairs) -> usize {
        (pairs.lengths.len() as f64 * self.longest / 100.0).ceil() as usize
    }

    /// Offers to cancel a slow run, or to start a cancelled one again.
    fn progress(&mut self, ui: &mut Ui) {
        let slow = self.job.elapsed().filter(|&elapsed| elapsed >= SLOW_RUN);
        if slow.is_none() && !self.job.is_cancelled() {
            return;
        }
        ui.horizontal(|ui| {
            if let Some(elapsed) = slow {
                ui.button("Cancel").clicked().then(|| self.job.cancel());
                ui.label(format!("Matching for {} s", elapsed.as_secs()));
            } else {
                ui.button("Match again").clicked().then(|| self.job.restart());
                ui.label("Cancelled");
            }
        });
        if self.job.result().is_some_and(|(settings, _)| *settings != self.settings) {
            hint(ui, "The picture and these figures are for the earlier settings.");
        }
    }
}

fn solve([x, y]: &[Scan; 2], settings: &Settings, run: &mut Run) -> Result<Solution> {
    Transport::check_size(&x.name, &x.cloud)?;
    Transport::check_size(&y.name, &y.cloud)?;
    let cancel = run.cancel.clone();
    let options =
        polykern::emd::Options::default().tolerance(settings.tolerance).squared(settings.squared).cancel(&cancel);
    run.timed(|device| match settings.method {
        Method::Transport => compute::transport(device, &x.cloud, &y.cloud, &options).map(Solution::Plan),
        _ => compute::emd(device, &x.cloud, &y.cloud, &options).map(Solution::Partners),
    })
}

impl Outcome {
    fn new(solution: Solution, [x, y]: &[Scan; 2]) -> Self {
        let pairs = match &solution {
            Solution::Partners(found) => Pairs::new([&x.points, &y.points], &found.partners).with_leftovers_marked(),
            Solution::Plan(plan) => {
                Pairs::between([&x.points, &y.points], plan.moves.iter().map(|one| (one.source, one.target)))
            }
        };
        Self { solution, histogram: Histogram::new(&pairs.lengths, &pairs.scale), pairs }
    }

    fn show_cost(&self, ui: &mut Ui, settings: &Settings) {
        let (cost, lower_bound, gap, converged) = match &self.solution {
            Solution::Partners(found) => (found.cost, found.lower_bound, found.gap(), found.converged),
            Solution::Plan(plan) => (plan.cost, plan.lower_bound, plan.gap(), plan.converged),
        };
        if settings.method == Method::Given {
            return fact(ui, "Mean length", number(cost));
        }
        fact(ui, "Cost", number(cost));
        fact(ui, "Lower bound", number(lower_bound));
        fact(ui, "Above the optimum by at most", format!("{:.2}%", 100.0 * gap));
        let shortfall = if converged { "" } else { ", not reached" };
        fact(ui, "Tolerance", format!("{:.2}%{shortfall}", 100.0 * settings.tolerance));
    }
}

impl View for Matching {
    fn follow(&mut self, list: &CloudList) {
        let scans: Vec<Scan> = match list.compared() {
            _ if list.is_example => return,
            Some(pair) => pair.map(|at| list.entries[at].scan.for_comparison()).into(),
            None => vec![list.selected().clone()],
        };
        if !scans.iter().map(|scan| &scan.cloud).eq(self.scans.iter().map(|scan| &scan.cloud)) {
            (self.job, self.scene, self.given) = (Job::new("Matching"), Memo::default(), None);
            if self.settings.method == Method::Given {
                self.settings.method = Method::OneToOne;
            }
        }
        self.scans = scans;
    }

    fn controls(&mut self, ui: &mut Ui) {
        section(ui, "Earth mover's distance");
        let [first, second] = &self.scans[..] else {
            return hint(ui, "Open a second cloud, or pin one as the target, to match this one with it.");
        };
        let is_transport = self.settings.method == Method::Transport;
        let pair_count = if is_transport { first.len() + second.len() } else { first.len().min(second.len()) };
        // Between clouds of one size, the best transport is a matching.
        let methods: Vec<_> = [
            self.given.is_some().then_some((Method::Given, "Your pairs")),
            Some((Method::OneToOne, "One to one")),
            (is_transport || first.len() != second.len()).then_some((Method::Transport, "Transport")),
        ]
        .into_iter()
        .flatten()
        .collect();
        if methods.len() > 1 {
            choice(ui, &mut self.settings.method, methods);
        }
        if self.settings.method != Method::Given {
            let tolerance =
                Slider::new(&mut self.settings.tolerance, 0.0..=1.0).logarithmic(true).smallest_positive(1e-3);
            slider(ui, "Tolerance", tolerance.max_decimals(3));
            ui.checkbox(&mut self.settings.squared, "Minimise squared distances");
        }

        section(ui, "Show");
        slider(
            ui,
            "Longest pairs",
            Slider::new(&mut self.longest, 0.1..=100.0).logarithmic(true).max_decimals(1).suffix("%"),
        );
        if pair_count > DEFAULT_LINES {
            slider(ui, "Lines drawn", Slider::new(&mut self.lines, 1..=pair_count.min(MAX_LINES)).logarithmic(true));
        }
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
        self.progress(ui);
        let Some((settings, outcome)) = self.job.result() else { return };
        outcome.show_cost(ui, settings);
        let pairs = &outcome.pairs;
        let shortest_shown = pairs.lengths.get(self.shown(pairs).wrapping_sub(1)).copied().unwrap_or(0.0);
        outcome.histogram.show(ui, shortest_shown);
    }

    fn compute(&mut self, jobs: &JobContext) {
        let Ok(scans) = <[Scan; 2]>::try_from(self.scans.clone()) else { return };
        let given = self.given.clone().filter(|_| self.settings.method == Method::Given);
        self.job.request(jobs, self.settings, move |settings, run| {
            let solution = match given {
                Some(partners) => {
                    Solution::Partners(Transport::of_partners(&scans[0].cloud, &scans[1].cloud, partners.to_vec()))
                }
                None => solve(&scans, settings, run)?,
            };
            Ok(Outcome::new(solution, &scans).into())
        });
    }

    fn scene(&mut self) -> Scene {
        let outcome = self.job.output().cloned();
        let shown = outcome.as_ref().map_or(0, |outcome| self.shown(&outcome.pairs));
        let scans = &self.scans;
        let make = |(outcome, shown, lines, morph): &SceneInput| match outcome {
            Some(outcome) => outcome.pairs.scene(*shown, *lines, *morph),
            None => matching::unmatched(&scans.iter().map(|scan| &scan.points).collect::<Vec<_>>()),
        };
        let leaves_points_out = self.job.result().filter(|(settings, _)| settings.method == Method::OneToOne);
        let note = leaves_points_out
            .and_then(|_| Transport::leftover_note([0, 1].map(|at| (&*scans[at].name, scans[at].len()))));
        let mut scene = self.scene.get((outcome, shown, self.lines, self.morph), make).clone();
        scene.legend.iter_mut().zip(scans).for_each(|((_, name), scan)| name.clone_from(&scan.name));
        Scene {
            subtitle: scans.iter().map(|scan| &*scan.name).collect::<Vec<_>>().join(" and "),
            warning: note.map(|note| format!("{note}. Choose Transport to use every point.")).unwrap_or_default(),
            bounds: scans.iter().map(|scan| scan.points.bounds).fold(scans[0].points.bounds, Bounds::join),
            up: Some(scans[0].up),
            angles: scans[0].angles,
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
            let numbered = || Cloud::clone(&cloud).with(indices("source_index", (0..cloud.points().len()).map(Some)));
            let pairs = match &outcome.solution {
                Solution::Partners(found) => found.annotate(numbered()),
                Solution::Plan(plan) => plan.annotate(&numbered()),
            };
            Ok(polykern_io::write_points(path, &pairs)?)
        })]
    }
}
