//! Polygon rasterization, and the gradient of a Dice loss. Vertices are kept in the unit square.

use egui::{Pos2, Slider, Ui};
use glam::DVec2;
use polykern::raster::Mode;

use super::fitting::Fitting;
use super::{View, floats, indices};
use crate::app::examples;
use crate::app::files::Export;
use crate::app::job::{Job, JobContext, Run, Status};
use crate::app::source::Dataset;
use crate::app::viewport::Pointer;
use crate::app::widgets::{choice, fact, hint, section, slider, stepper};
use crate::format::{count, number};
use crate::scene::{Bounds, Figure, Scene, color, mask};
use crate::shared::Buffer;
use crate::{Result, compute};

type Rings = Vec<Vec<[f64; 2]>>;

/// How near a vertex the pointer must be to grab it, in logical pixels.
const GRAB_DISTANCE: f32 = 9.0;
const MODES: [(Mode, &str); 5] = [
    (Mode::Mask, "Mask"),
    (Mode::Boundary, "Boundary"),
    (Mode::HardMask, "Hard mask"),
    (Mode::SignedDistance, "Signed distance"),
    (Mode::Coverage, "Coverage"),
];

#[derive(Clone, PartialEq)]
struct Settings {
    rings: Rings,
    target: Rings,
    mode: Mode,
    tau: f64,
    side: usize,
}

struct Outcome {
    image: Buffer<f64>,
    loss: f64,
    gradient: Vec<[f64; 2]>,
}

pub(in crate::app) struct Masks {
    /// A COCO file, and the image and index of each of its annotations that has polygons.
    dataset: Option<(Dataset, Vec<(usize, usize)>)>,
    /// How many of the file's annotations cannot be shown.
    without_polygons: usize,
    annotation: usize,
    name: String,
    settings: Settings,
    arrows: bool,
    fitting: Option<Fitting>,
    /// The ring and vertex being dragged.
    grabbed: Option<(usize, usize)>,
    job: Job<Settings, Outcome>,
}

fn scaled(rings: &Rings, factor: f64) -> Rings {
    rings.iter().map(|ring| ring.iter().map(|vertex| vertex.map(|value| value * factor)).collect()).collect()
}

fn circle() -> Rings {
    vec![examples::outline(40, |_| 0.29)]
}

fn render(settings: &Settings, run: &mut Run) -> Result<Outcome> {
    let Settings { mode, tau, side, .. } = *settings;
    let [rings, target] = [&settings.rings, &settings.target].map(|rings| scaled(rings, side as f64));
    let target =
        compute::rasterize(&run.device, &target, side, Mode::Coverage, tau)?.mapv(|share| share.clamp(0.0, 1.0));
    run.timed(|device| {
        let (loss, gradient) = compute::dice(device, &rings, &target, tau)?;
        let image = compute::rasterize(device, &rings, side, mode, tau)?;
        Ok(Outcome { image: image.into_iter().collect(), loss, gradient })
    })
}

impl Masks {
    pub fn new(dataset: Option<Dataset>) -> Self {
        let with_places = |dataset: Dataset| {
            let all = dataset
                .images
                .iter()
                .enumerate()
                .flat_map(|(image, one)| (0..one.annotations.len()).map(move |at| (image, at)));
            let places: Vec<_> =
                all.filter(|&(image, at)| !dataset.images[image].annotations[at].polygons.is_empty()).collect();
            (dataset, places)
        };
        let annotations = dataset.iter().flat_map(|dataset| dataset.images.iter()).flat_map(|image| &image.annotations);
        let mut view = Self {
            without_polygons: annotations.filter(|annotation| annotation.polygons.is_empty()).count(),
            dataset: dataset.map(with_places),
            annotation: 0,
            name: "Example: a blossom as the target".into(),
            settings: Settings {
                rings: circle(),
                target: vec![examples::blossom()],
                mode: Mode::Mask,
                tau: 1.0,
                side: 48,
            },
            arrows: true,
            fitting: None,
            grabbed: None,
            job: Job::new("Rasterizing with the loss and its gradient"),
        };
        view.load_annotation();
        view
    }

    /// Makes the current annotation both the polygon and the target, centred in the image.
    fn load_annotation(&mut self) {
        let Some((dataset, places)) = &self.dataset else { return };
        let Some(&(image, at)) = places.get(self.annotation) else { return };
        let (image, annotation) = (&dataset.images[image], &dataset.images[image].annotations[at]);
        let bounds = Bounds::around(annotation.polygons.iter().flatten().map(|&[x, y]| [x, y, 0.0]));
        let side = 1.2 * (bounds.1[0] - bounds.0[0]).max(bounds.1[1] - bounds.0[1]).max(1e-9);
        let centered = |&vertex: &[f64; 2]| ((DVec2::from(vertex) - bounds.center().truncate()) / side + 0.5).into();
        self.settings.target = annotation.polygons.iter().map(|ring| ring.iter().map(centered).collect()).collect();
        self.settings.rings = self.settings.target.clone();
        self.name = format!("{} in {}", annotation.category, image.name);
        (self.fitting, self.grabbed) = (None, None);
    }

    /// The ring and index of the vertex that minimises `measure`, which takes a vertex and the next one.
    fn min_vertex(&self, measure: impl Fn(DVec2, DVec2) -> f64) -> Option<((usize, usize), f64)> {
        let rings = &self.settings.rings;
        let places = (0..rings.len()).flat_map(|ring| (0..rings[ring].len()).map(move |at| (ring, at)));
        let score = |(ring, at): (usize, usize)| {
            measure(rings[ring][at].into(), rings[ring][(at + 1) % rings[ring].len()].into())
        };
        places.map(|place| (place, score(place))).min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The side of the image on the screen, which may lag behind its slider.
    fn shown_side(&self) -> usize {
        self.job.result().map_or(self.settings.side, |(settings, _)| settings.side)
    }
}

impl View for Masks {
    fn controls(&mut self, ui: &mut Ui) {
        if let Some((dataset, places)) = &self.dataset {
            section(ui, "Annotation");
            if places.is_empty() {
                hint(ui, &format!("{} has no polygons, so this is the built-in example.", dataset.name));
            } else if stepper(ui, "Annotation", &mut self.annotation, places.len()) {
                self.load_annotation();
            }
            if self.without_polygons > 0 {
                let skipped = count(self.without_polygons);
                hint(ui, &format!("Annotations with only a box or a run-length mask are left out: {skipped}."));
            }
        }
        section(ui, "Rasterization");
        choice(ui, &mut self.settings.mode, MODES);
        slider(
            ui,
            "τ (inv_smoothness)",
            Slider::new(&mut self.settings.tau, 0.01..=100.0).logarithmic(true).max_decimals(2),
        );
        slider(ui, "Resolution", Slider::new(&mut self.settings.side, 4..=1024).logarithmic(true));

        section(ui, "Towards the target");
        ui.checkbox(&mut self.arrows, "Gradient arrows");
        ui.horizontal_wrapped(|ui| {
            if ui.button(if self.fitting.is_some() { "Stop fitting" } else { "Fit the polygon" }).clicked() {
                self.fitting = self.fitting.is_none().then(Fitting::new);
            }
            if ui.button("Start from a circle").clicked() {
                (self.settings.rings, self.fitting) = (circle(), None);
            }
            if ui.button("Use as the target").clicked() {
                self.settings.target = self.settings.rings.clone();
            }
        });
        if let Some(outcome) = self.job.output() {
            fact(ui, "Dice loss", number(outcome.loss));
            fact(ui, "Vertices", outcome.gradient.len().to_string());
        }
        hint(
            ui,
            "The loss compares the soft mask with the target. An arrow shows where its vertex would move to lower it.",
        );
    }

    fn compute(&mut self, jobs: &JobContext) {
        self.job.poll();
        if let (Some(fitting), Some((settings, outcome))) = (&mut self.fitting, self.job.result())
            && *settings == self.settings
            && !fitting.step(&mut self.settings.rings, outcome.loss, &outcome.gradient)
        {
            self.fitting = None;
        }
        self.job.request(jobs, self.settings.clone(), render);
    }

    fn scene(&mut self) -> Scene {
        let Some((settings, outcome)) = self.job.result() else { return Scene::default() };
        let side = settings.side as f64;
        let label = MODES.iter().find(|(mode, _)| *mode == settings.mode).map_or("", |(_, label)| label);
        let mut scene = mask::scene(&label.to_lowercase(), outcome.image.clone(), settings.side);
        scene.subtitle.clone_from(&self.name);
        let rings = scaled(&self.settings.rings, side);
        scene.add_rings("target", &scaled(&self.settings.target, side), color::GREEN, false);
        if self.arrows {
            let steepest = outcome.gradient.iter().map(|&slope| DVec2::from(slope).length()).fold(0.0, f64::max);
            // Arrows shrink with the loss, so that a good fit has short ones.
            let length = 0.085 * side * (5.0 * outcome.loss).clamp(0.25, 1.0) / steepest;
            let arrow = |(&from, &slope)| Figure::Arrow {
                from,
                to: (DVec2::from(from) - length * DVec2::from(slope)).into(),
                color: color::ORANGE,
            };
            scene.figures.extend(rings.iter().flatten().zip(&outcome.gradient).filter(|_| steepest > 0.0).map(arrow));
            scene.legend.push((color::ORANGE, "against the gradient".into()));
        }
        scene.add_rings("polygon", &rings, color::FOREGROUND, true);
        scene
    }

    fn react(&mut self, pointer: &Pointer) {
        let side = self.shown_side() as f64;
        let unit = |on_screen: Pos2| DVec2::from(pointer.place(on_screen)) / side;
        let vertex_at = |on_screen: Pos2| {
            let nearest =
                self.min_vertex(|vertex, _| vertex.distance(unit(on_screen)) * side * pointer.projection.scale);
            nearest.filter(|&(_, distance)| distance < GRAB_DISTANCE.into()).map(|(place, _)| place)
        };
        let (hovered, pressed) = (pointer.response.hover_pos().and_then(vertex_at), pointer.pressed().map(vertex_at));
        self.grabbed = pressed.unwrap_or(self.grabbed).filter(|_| pointer.held().is_some());
        if hovered.or(self.grabbed).is_some() {
            pointer.response.ctx.set_cursor_icon(egui::CursorIcon::Move);
        }
        match (self.grabbed.zip(pointer.held()), hovered, pointer.response.hover_pos().map(unit)) {
            (Some(((ring, at), held)), ..) if pointer.response.dragged() => {
                self.settings.rings[ring][at] = unit(held).into()
            }
            (_, Some((ring, at)), _) if pointer.response.secondary_clicked() && self.settings.rings[ring].len() > 3 => {
                self.settings.rings[ring].remove(at);
                self.grabbed = None;
            }
            (_, None, Some(place)) if pointer.response.double_clicked() => {
                let detour = |from: DVec2, to: DVec2| from.distance(place) + place.distance(to) - from.distance(to);
                if let Some(((ring, at), _)) = self.min_vertex(detour) {
                    self.settings.rings[ring].insert(at + 1, place.into());
                }
            }
            _ => return,
        }
        pointer.response.ctx.request_repaint();
    }

    fn is_grabbing(&self) -> bool {
        self.grabbed.is_some()
    }

    fn status(&self) -> Status {
        self.job.status()
    }

    fn exports(&self) -> Vec<Export> {
        let Some((settings, outcome)) = self.job.result() else { return Vec::new() };
        let (side, image, gradient) = (settings.side, outcome.image.clone(), outcome.gradient.clone());
        let rings = scaled(&settings.rings, side as f64);
        let pixels = Export::new("Pixels…", "mask.npy", move |path| {
            let column = |at| floats(&format!("column_{at}"), image.iter().skip(at).step_by(side).copied());
            Ok(polykern_io::write_table(path, &(0..side).map(column).collect::<Vec<_>>())?)
        });
        let vertices = Export::new("Vertices…", "polygon.csv", move |path| {
            let [x, y] = [0, 1].map(|axis| floats(["x", "y"][axis], rings.iter().flatten().map(|vertex| vertex[axis])));
            let [dx, dy] =
                [0, 1].map(|axis| floats(["gradient_x", "gradient_y"][axis], gradient.iter().map(|slope| slope[axis])));
            let ring = indices("ring", rings.iter().enumerate().flat_map(|(at, ring)| vec![Some(at); ring.len()]));
            Ok(polykern_io::write_table(path, &[x, y, ring, dx, dy])?)
        });
        vec![pixels, vertices]
    }

    fn help(&self) -> &'static str {
        "Drag a vertex  ·  double-click to add one  ·  right-click to delete  ·  scroll to zoom in on the values"
    }
}
