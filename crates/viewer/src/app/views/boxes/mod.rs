//! Ground-truth boxes matched to the anchors of a feature pyramid.

mod anchors;
mod summary;

use std::path::Path;

use egui::{Button, CursorIcon, Pos2, Slider, Ui};
use polykern::Device;

use super::photos::{PhotoFolder, Photos};
use super::{View, floats};
use crate::app::examples;
use crate::app::files::Export;
use crate::app::job::{Job, JobContext, Run, Status};
use crate::app::source::Dataset;
use crate::app::viewport::Pointer;
use crate::app::widgets::{fact, hint, section, slider, stepper};
use crate::draw::rect;
use crate::scene::boxes::{BoxStats, GivenMatches, Matches, iou_text};
use crate::scene::{Bounds, Figure, Scene};
use crate::shared::Shared;
use crate::{Result, compute};
use anchors::{Pyramid, PyramidFields};
use summary::{Summary, objects, size_of_image};

const THRESHOLDS: std::ops::RangeInclusive<f64> = 0.05..=1.0;
const EDGES: [&str; 4] = ["x1", "y1", "x2", "y2"];
/// How near an edge the pointer must be to grab it, in logical pixels.
const GRAB_DISTANCE: f32 = 5.0;

/// What decides which anchors are positive.
#[derive(Clone, PartialEq)]
struct Rule {
    pyramid: Pyramid,
    high: f64,
    rescue: bool,
}

impl Rule {
    fn matches(&self, device: &Device, boxes: &[[f64; 4]], anchors: &[[f64; 4]], low: f64) -> Result<Vec<i64>> {
        compute::match_boxes(device, boxes, anchors, [low, self.high], self.rescue)
    }
}

#[derive(Clone, PartialEq)]
struct Settings {
    name: String,
    image: [f64; 2],
    boxes: Vec<[f64; 4]>,
    names: Vec<String>,
    rule: Rule,
    low: f64,
    show_ignored: bool,
}

struct Outcome {
    anchors: Vec<[f64; 4]>,
    matches: Vec<i64>,
    box_stats: Vec<BoxStats>,
    scene: Scene,
}

/// A program's anchors and matches, in place of the pyramid's.
#[derive(Clone)]
struct Given {
    found: GivenMatches,
    bounds: Bounds,
    /// The matches are the program's while these settings stay.
    settings: Settings,
}

/// A box being dragged: which of its edges move, and where it and the pointer began.
#[derive(Clone, Copy)]
struct Grab {
    at: usize,
    edges: [bool; 4],
    corners: [f64; 4],
    from: [f64; 2],
}

pub(in crate::app) struct Boxes {
    dataset: Option<Dataset>,
    given: Option<Given>,
    image: usize,
    settings: Settings,
    fields: PyramidFields,
    grab: Option<Grab>,
    job: Job<Settings, Shared<Outcome>>,
    photos: Photos,
    summary: Job<Rule, Shared<Summary>>,
    /// The class that "Next unmatched" keeps to.
    class: Option<String>,
    lists_all_classes: bool,
}

fn solve(settings: &Settings, run: &mut Run) -> Result<Shared<Outcome>> {
    let Settings { name, image, boxes, names, rule, .. } = settings;
    let anchors = rule.pyramid.anchors(*image)?;
    let matches = run.timed(|device| rule.matches(device, boxes, &anchors, settings.low))?;
    let found = Matches { boxes, names, anchors: &anchors, matches: &matches, high: rule.high };
    let scale = rule.pyramid.scale(*image);
    let subtitle = if scale == 1.0 { name.clone() } else { format!("{name}, matched at {scale:.2} times its size") };
    let (box_stats, scene) = (found.box_stats(), found.scene(Some(*image), settings.show_ignored));
    Ok(Outcome { anchors, matches, box_stats, scene: Scene { subtitle, ..scene } }.into())
}

impl Given {
    fn solve(&self, settings: &Settings, run: &mut Run) -> Result<Shared<Outcome>> {
        let (Settings { boxes, names, rule, low, .. }, anchors) = (settings, self.found.anchors.to_vec());
        let (matches, high, subtitle) =
            if (boxes, rule, low) == (&self.settings.boxes, &self.settings.rule, &self.settings.low) {
                (self.found.matches.to_vec(), self.found.high.unwrap_or(0.0), "as the program matched them")
            } else {
                (run.timed(|device| rule.matches(device, boxes, &anchors, *low))?, rule.high, "matched anew")
            };
        let found = Matches { boxes, names, anchors: &anchors, matches: &matches, high };
        let scene =
            Scene { subtitle: subtitle.into(), bounds: self.bounds, ..found.scene(None, settings.show_ignored) };
        Ok(Outcome { box_stats: found.box_stats(), anchors, matches, scene }.into())
    }
}

impl Boxes {
    /// Opens on a program's boxes and anchors, which lie within `bounds`.
    pub fn given(found: &GivenMatches, bounds: Bounds) -> Self {
        let mut view = Self::new(None, PhotoFolder::default());
        let settings = &mut view.settings;
        settings.boxes = found.boxes.to_vec();
        settings.names = (0..found.boxes.len()).map(|at| format!("box {at}")).collect();
        settings.rule.high = found.high.filter(|high| THRESHOLDS.contains(high)).unwrap_or(settings.rule.high);
        settings.low = settings.low.min(settings.rule.high);
        view.given = Some(Given { found: found.clone(), bounds, settings: settings.clone() });
        view
    }

    pub fn new(dataset: Option<Dataset>, photo_folder: PhotoFolder) -> Self {
        let (image, objects) = examples::street();
        let (names, boxes) = objects.into_iter().map(|(name, corners)| (name.to_owned(), corners)).unzip();
        let fields = PyramidFields::new();
        let rule = Rule { pyramid: fields.pyramid.clone(), high: 0.5, rescue: false };
        // On a crowded photo, the ignored anchors would hide the rest.
        let show_ignored = dataset.is_none();
        let mut view = Self {
            dataset,
            given: None,
            image: 0,
            settings: Settings { name: "Example: a street".into(), image, boxes, names, rule, low: 0.4, show_ignored },
            fields,
            grab: None,
            job: Job::new("Matching"),
            photos: Photos::new(photo_folder),
            summary: Job::new("Matching every image"),
            class: None,
            lists_all_classes: false,
        };
        view.load_image();
        view
    }

    fn load_image(&mut self) {
        let Some(image) = self.dataset.as_ref().map(|dataset| &dataset.images[self.image]) else { return };
        let settings = &mut self.settings;
        (settings.names, settings.boxes) = objects(image).map(|one| (one.category.clone(), one.bounds)).unzip();
        (settings.name, settings.image) = (image.name.clone(), size_of_image(image));
        self.grab = None;
    }

    fn summary_controls(&mut self, ui: &mut Ui) {
        let Some((rule, summary)) = self.summary.result() else {
            return hint(ui, "Matching every image…");
        };
        if *rule != self.settings.rule {
            ui.disable();
        }
        let label = self.class.as_ref().map_or("Next unmatched".into(), |class| format!("Next unmatched {class}"));
        let is_clicked = ui.add_enabled(summary.has_unmatched(), Button::new(label).truncate()).clicked();
        let is_picked = summary.show(ui, &mut self.class, &mut self.lists_all_classes);
        if (is_clicked || is_picked)
            && let Some(next) = summary.next_unmatched(self.image, self.class.as_deref())
        {
            self.image = next;
            self.load_image();
        }
    }

    /// The smallest box at the pointer. Near an edge that edge moves, and elsewhere all four.
    fn grab_at(&self, pointer: &Pointer, on_screen: Pos2) -> Option<Grab> {
        let areas = self.settings.boxes.iter().map(|&corners| rect(&pointer.projection, corners)).enumerate();
        let under = areas.filter(|(_, area)| area.expand(GRAB_DISTANCE).contains(on_screen));
        let (at, area) = under.min_by(|a, b| a.1.area().total_cmp(&b.1.area()))?;
        let inner = area.shrink2((area.size() / 4.0).min(egui::Vec2::splat(GRAB_DISTANCE)));
        let edges = [
            on_screen.x < inner.left(),
            on_screen.y < inner.top(),
            on_screen.x > inner.right(),
            on_screen.y > inner.bottom(),
        ];
        let edges = if edges.contains(&true) { edges } else { [true; 4] };
        Some(Grab { at, edges, corners: self.settings.boxes[at], from: pointer.place(on_screen) })
    }
}

impl Grab {
    fn moved_to(self, to: [f64; 2]) -> [f64; 4] {
        let shift = |edge: usize| if self.edges[edge] { to[edge % 2] - self.from[edge % 2] } else { 0.0 };
        let [left, top, right, bottom] = std::array::from_fn(|edge| self.corners[edge] + shift(edge));
        [left.min(right), top.min(bottom), left.max(right), top.max(bottom)]
    }

    fn cursor(self) -> CursorIcon {
        match self.edges {
            [true, true, true, true] => CursorIcon::Move,
            [_, false, _, false] => CursorIcon::ResizeHorizontal,
            [false, _, false, _] => CursorIcon::ResizeVertical,
            [left, top, ..] if left == top => CursorIcon::ResizeNwSe,
            _ => CursorIcon::ResizeNeSw,
        }
    }
}

impl View for Boxes {
    fn controls(&mut self, ui: &mut Ui) {
        if let Some(dataset) = &self.dataset {
            section(ui, "Image");
            if stepper(ui, "Image", &mut self.image, dataset.images.len()) {
                self.load_image();
            }
            self.photos.controls(ui);
        }
        let settings = &mut self.settings;
        section(ui, "Anchors");
        if self.given.is_some() {
            hint(ui, "These are the program's anchors and matches. A change to a box or below matches them anew.");
        } else {
            self.fields.show(ui);
        }
        settings.rule.pyramid.clone_from(&self.fields.pyramid);
        let Settings { rule, low, .. } = settings;
        slider(ui, "Positive from an IoU of", Slider::new(&mut rule.high, THRESHOLDS).max_decimals(2));
        *low = low.min(rule.high);
        slider(ui, "Ignored from an IoU of", Slider::new(low, THRESHOLDS).max_decimals(2));
        rule.high = rule.high.max(*low);
        ui.checkbox(&mut rule.rescue, "Rescue each box's best anchors");
        ui.checkbox(&mut settings.show_ignored, "Draw ignored anchors");

        if self.dataset.is_some() {
            section(ui, "In all images");
            ui.scope(|ui| self.summary_controls(ui));
        }
        section(ui, "Anchors and best IoU of each box");
        if let Some((settings, outcome)) = self.job.result() {
            for (name, stats) in settings.names.iter().zip(&outcome.box_stats) {
                fact(ui, name, format!("{}   ·   {}", stats.anchors, iou_text(stats.best)));
            }
        }
    }

    fn compute(&mut self, jobs: &JobContext) {
        match self.given.clone() {
            Some(given) => {
                self.job.request(jobs, self.settings.clone(), move |settings, run| given.solve(settings, run))
            }
            None => self.job.request(jobs, self.settings.clone(), solve),
        }
        if let Some(images) = self.dataset.as_ref().map(|dataset| dataset.images.clone()) {
            self.photos.request(jobs, &images[self.image]);
            let summarize = |rule: &Rule, run: &mut Run| Summary::new(images, rule, run).map(Shared::from);
            self.summary.request(jobs, self.settings.rule.clone(), summarize);
        }
    }

    fn scene(&mut self) -> Scene {
        let Some((settings, outcome)) = self.job.result() else { return Scene::default() };
        let mut scene = outcome.scene.clone();
        let photo = self.photos.figure([0.0, 0.0, settings.image[0], settings.image[1]]);
        if let Some(photo) = photo.filter(|_| settings.name == self.settings.name) {
            scene.figures.retain(|figure| !matches!(figure, Figure::Dots(_)));
            scene.figures.push(photo);
        }
        // A dragged box follows the pointer, without waiting for its anchors.
        let drawn = scene.figures.iter_mut().filter_map(|figure| match figure {
            Figure::Box { corners, label: Some(_), .. } => Some(corners),
            _ => None,
        });
        drawn.zip(&self.settings.boxes).filter(|_| self.grab.is_some()).for_each(|(drawn, now)| *drawn = *now);
        scene
    }

    fn react(&mut self, pointer: &Pointer) {
        let hovered = pointer.response.hover_pos().and_then(|at| self.grab_at(pointer, at));
        self.grab =
            pointer.pressed().map_or(self.grab, |at| self.grab_at(pointer, at)).filter(|_| pointer.held().is_some());
        if let Some(grab) = self.grab.or(hovered) {
            pointer.response.ctx.set_cursor_icon(grab.cursor());
        }
        let Settings { boxes, names, .. } = &mut self.settings;
        match (self.grab.zip(pointer.held()), hovered, pointer.response.hover_pos().map(|at| pointer.place(at))) {
            (Some((grab, held)), ..) if pointer.response.dragged() => {
                boxes[grab.at] = grab.moved_to(pointer.place(held))
            }
            (_, Some(Grab { at, .. }), _) if pointer.response.secondary_clicked() => {
                boxes.remove(at);
                names.remove(at);
                self.grab = None;
            }
            (.., Some([x, y])) if pointer.response.double_clicked() => {
                names.push(format!("box {}", boxes.len()));
                boxes.push([x - 32.0, y - 24.0, x + 32.0, y + 24.0]);
            }
            _ => return,
        }
        pointer.response.ctx.request_repaint();
    }

    fn is_grabbing(&self) -> bool {
        self.grab.is_some()
    }

    fn status(&self) -> Status {
        self.job.status().and(self.summary.status()).and(self.photos.status())
    }

    fn exports(&self) -> Vec<Export> {
        let Some(outcome) = self.job.output().cloned() else { return Vec::new() };
        let matches = Export::new("Anchors and matches…", "matches.csv", move |path| {
            let edges = (0..4).map(|edge| floats(EDGES[edge], outcome.anchors.iter().map(|anchor| anchor[edge])));
            let matches =
                polykern_io::Column::new(polykern_io::Scalar::I32, outcome.matches.iter().map(|&own| own as f64));
            Ok(polykern_io::write_table(
                path,
                &edges.chain([polykern_io::Attribute::numbers("match", matches)]).collect::<Vec<_>>(),
            )?)
        });
        let summary = self.summary.result().filter(|&(rule, _)| *rule == self.settings.rule);
        let objects = summary.map(|(_, summary)| summary.clone()).map(|summary| {
            let write = move |path: &Path| Ok(polykern_io::write_table(path, &summary.table())?);
            Export::new("Objects of all images…", "objects.csv", write)
        });
        [matches].into_iter().chain(objects).collect()
    }

    fn help(&self) -> &'static str {
        "Drag a box or its edge  ·  double-click to add one  ·  right-click to delete  ·  scroll to zoom"
    }
}
