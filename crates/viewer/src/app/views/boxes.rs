//! Ground-truth boxes matched to the anchors of a feature pyramid.

use egui::{CursorIcon, Pos2, Slider, Ui};

use super::{View, floats};
use crate::app::examples;
use crate::app::files::Export;
use crate::app::job::{Job, JobContext, Run, Status};
use crate::app::source::Dataset;
use crate::app::viewport::Pointer;
use crate::app::widgets::{fact, hint, section, slider, stepper};
use crate::draw::rect;
use crate::scene::boxes::Matches;
use crate::scene::{Figure, Scene};
use crate::shared::Shared;
use crate::{Result, compute};

const STRIDES: [f64; 5] = [8.0, 16.0, 32.0, 64.0, 128.0];
/// An anchor's side is this many strides, as in RetinaNet.
const ANCHOR_SCALE: f64 = 4.0;
const RATIOS: [f64; 3] = [0.5, 1.0, 2.0];
/// A larger image is scaled down, as a detector's input would be.
const LONGEST_SIDE: f64 = 1333.0;
/// How near an edge the pointer must be to grab it, in logical pixels.
const GRAB_DISTANCE: f32 = 5.0;

#[derive(Clone, PartialEq)]
struct Settings {
    image: [f64; 2],
    boxes: Vec<[f64; 4]>,
    names: Vec<String>,
    levels: [bool; STRIDES.len()],
    low: f64,
    high: f64,
    rescue: bool,
    show_ignored: bool,
}

struct Outcome {
    anchors: Vec<[f64; 4]>,
    matches: Vec<i64>,
    box_stats: Vec<(usize, f64)>,
    scene: Scene,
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
    image: usize,
    name: String,
    settings: Settings,
    grab: Option<Grab>,
    job: Job<Settings, Shared<Outcome>>,
}

fn anchors([width, height]: [f64; 2], levels: [bool; STRIDES.len()]) -> Vec<[f64; 4]> {
    let mut anchors = Vec::new();
    for (stride, _) in STRIDES.into_iter().zip(levels).filter(|&(_, used)| used) {
        let centers =
            |length: f64| (0..(length / stride).ceil() as usize).map(move |cell| (cell as f64 + 0.5) * stride);
        for (x, y) in centers(height).flat_map(|y| centers(width).map(move |x| (x, y))) {
            let half = ANCHOR_SCALE * stride / 2.0;
            anchors.extend(
                RATIOS.map(f64::sqrt).map(|root| [x - half / root, y - half * root, x + half / root, y + half * root]),
            );
        }
    }
    anchors
}

fn solve(settings: &Settings, run: &mut Run) -> Result<Shared<Outcome>> {
    let Settings { boxes, names, low, high, rescue, .. } = settings;
    let anchors = anchors(settings.image, settings.levels);
    let matches = run.timed(|device| compute::match_boxes(device, boxes, &anchors, [*low, *high], *rescue))?;
    let found = Matches { boxes, names, anchors: &anchors, matches: &matches, high: *high };
    let (box_stats, scene) = (found.box_stats(), found.scene(Some(settings.image), settings.show_ignored));
    Ok(Outcome { anchors, matches, box_stats, scene }.into())
}

impl Boxes {
    pub fn new(dataset: Option<Dataset>) -> Self {
        let (image, objects) = examples::street();
        let (names, boxes) = objects.into_iter().map(|(name, corners)| (name.to_owned(), corners)).unzip();
        let settings =
            Settings { image, boxes, names, levels: [true; 5], low: 0.4, high: 0.5, rescue: false, show_ignored: true };
        let mut view = Self {
            dataset,
            image: 0,
            name: "Example: a street".into(),
            settings,
            grab: None,
            job: Job::new("Matching"),
        };
        view.load_image();
        view
    }

    fn load_image(&mut self) {
        let Some(image) = self.dataset.as_ref().map(|dataset| &dataset.images[self.image]) else { return };
        let scale = (LONGEST_SIDE / image.width.max(image.height).max(1.0)).min(1.0);
        let objects = image.annotations.iter().filter(|annotation| !annotation.crowd);
        (self.settings.names, self.settings.boxes) =
            objects.map(|one| (one.category.clone(), one.bounds.map(|edge| edge * scale))).unzip();
        self.settings.image = [image.width, image.height].map(|side| side.max(1.0) * scale);
        self.name = if scale < 1.0 { format!("{}, scaled by {scale:.2}", image.name) } else { image.name.clone() };
        self.grab = None;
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
        }
        let settings = &mut self.settings;
        section(ui, "Thresholds");
        slider(ui, "Positive from an IoU of", Slider::new(&mut settings.high, 0.05..=1.0).max_decimals(2));
        settings.low = settings.low.min(settings.high);
        slider(ui, "Ignored from an IoU of", Slider::new(&mut settings.low, 0.05..=1.0).max_decimals(2));
        settings.high = settings.high.max(settings.low);
        ui.checkbox(&mut settings.rescue, "Rescue each box's best anchors");

        section(ui, "Anchor sizes");
        ui.horizontal(|ui| {
            for (used, stride) in settings.levels.iter_mut().zip(STRIDES) {
                ui.checkbox(used, (ANCHOR_SCALE * stride).to_string());
            }
        });
        ui.checkbox(&mut settings.show_ignored, "Draw ignored anchors");
        hint(ui, "Each dot is the centre of anchors in three aspect ratios. The stride is a quarter of their size.");

        section(ui, "Anchors and best IoU of each box");
        if let Some((settings, outcome)) = self.job.result() {
            for (name, (anchors, best)) in settings.names.iter().zip(&outcome.box_stats) {
                fact(ui, name, format!("{anchors}   ·   {best:.2}"));
            }
        }
    }

    fn compute(&mut self, jobs: &JobContext) {
        self.job.request(jobs, self.settings.clone(), solve);
    }

    fn scene(&mut self) -> Scene {
        let Some(outcome) = self.job.output() else { return Scene::default() };
        let mut scene = Scene { subtitle: self.name.clone(), ..outcome.scene.clone() };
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
        self.job.status()
    }

    fn exports(&self) -> Vec<Export> {
        let Some(outcome) = self.job.output().cloned() else { return Vec::new() };
        vec![Export::new("Anchors and matches…", "matches.csv", move |path| {
            let edges = (0..4)
                .map(|edge| floats(["x1", "y1", "x2", "y2"][edge], outcome.anchors.iter().map(|anchor| anchor[edge])));
            let matches =
                polykern_io::Column::new(polykern_io::Scalar::I32, outcome.matches.iter().map(|&own| own as f64));
            Ok(polykern_io::write_table(
                path,
                &edges.chain([polykern_io::Attribute::numbers("match", matches)]).collect::<Vec<_>>(),
            )?)
        })]
    }

    fn help(&self) -> &'static str {
        "Drag a box or its edge  ·  double-click to add one  ·  right-click to delete  ·  scroll to zoom"
    }
}
