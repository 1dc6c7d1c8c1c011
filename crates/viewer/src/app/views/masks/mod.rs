//! Polygon rasterization, and fitting a polygon to a target. Vertices are kept in the unit square.

mod fitting;
mod tracing;

use egui::{Pos2, Slider, Ui};
use glam::DVec2;
use polykern::raster::Mode;
use polykern_io::{Annotation, CocoImage};

use super::photos::{PhotoFolder, Photos};
use super::{View, floats, indices};
use crate::app::examples;
use crate::app::files::Export;
use crate::app::job::{Job, JobContext, Run, Status};
use crate::app::source::Dataset;
use crate::app::viewport::Pointer;
use crate::app::widgets::{choice, fact, hint, section, slider, stepper};
use crate::compute::Overlap;
use crate::format::count;
use crate::scene::{Bounds, Figure, Scene, color, mask};
use crate::shared::Buffer;
use crate::{Result, compute};
use fitting::{Fitting, PERFECT_LOSS};

type Rings = Vec<Vec<[f64; 2]>>;

/// How near a vertex the pointer must be to grab it, in logical pixels.
const GRAB_DISTANCE: f32 = 9.0;
/// How far the polygon of a run-length mask may stray from it, as a share of the image's side.
const TRACING_TOLERANCE: f64 = 0.008;
const MAX_SIDE: usize = 1024;
const MODES: [(Mode, &str); 5] = [
    (Mode::Coverage, "Coverage"),
    (Mode::Mask, "Mask"),
    (Mode::Boundary, "Boundary"),
    (Mode::HardMask, "Hard mask"),
    (Mode::SignedDistance, "Signed distance"),
];

#[derive(Clone, PartialEq)]
struct Settings {
    /// None for the example, which has no image.
    crop: Option<Crop>,
    rings: Rings,
    target: Rings,
    mode: Mode,
    tau: f64,
    side: usize,
}

struct Outcome {
    image: Buffer<f64>,
    overlap: Overlap,
}

/// The square of an annotation's image that the view shows.
#[derive(Clone, Copy, PartialEq)]
struct Crop {
    corner: DVec2,
    side: f64,
}

impl Crop {
    fn around(rings: &Rings) -> Self {
        let bounds = Bounds::around(rings.iter().flatten().map(|&[x, y]| [x, y, 0.0]));
        let side = 1.2 * (bounds.1[0] - bounds.0[0]).max(bounds.1[1] - bounds.0[1]).max(1e-9);
        Self { corner: bounds.center().truncate() - side / 2.0, side }
    }

    fn to_unit(self, vertex: [f64; 2]) -> [f64; 2] {
        ((DVec2::from(vertex) - self.corner) / self.side).into()
    }

    /// Rounds to a billionth of a pixel, so that a vertex that has not moved gets the file's number again.
    fn to_image(self, vertex: [f64; 2]) -> [f64; 2] {
        (((self.corner + DVec2::from(vertex) * self.side) * 1e9).round() / 1e9).into()
    }
}

pub(in crate::app) struct Masks {
    /// A COCO file, and the image and index of each of its annotations that has a shape.
    dataset: Option<(Dataset, Vec<(usize, usize)>)>,
    /// How many of the file's annotations cannot be shown.
    without_shape: usize,
    annotation: usize,
    name: String,
    settings: Settings,
    /// A program's scene without the polygon that is edited, and whether it shows in place of that polygon's image.
    given: Option<(Scene, bool)>,
    arrows: bool,
    fitting: Option<Fitting>,
    /// The ring and vertex being dragged.
    grabbed: Option<(usize, usize)>,
    job: Job<Settings, Outcome>,
    photos: Photos,
}

fn scaled(rings: &Rings, factor: f64) -> Rings {
    rings.iter().map(|ring| ring.iter().map(|vertex| vertex.map(|value| value * factor)).collect()).collect()
}

fn has_shape(annotation: &Annotation) -> bool {
    !annotation.polygons.is_empty() || annotation.mask.as_ref().is_some_and(|mask| mask.area() > 0)
}

fn simplified(outline: &Rings) -> Rings {
    outline.iter().map(|ring| tracing::simplified(ring, TRACING_TOLERANCE)).collect()
}

fn circle() -> Rings {
    vec![examples::outline(40, |_| 0.29)]
}

fn render(settings: &Settings, run: &mut Run) -> Result<Outcome> {
    let Settings { mode, tau, side, .. } = *settings;
    let [rings, target] = [&settings.rings, &settings.target].map(|rings| scaled(rings, side as f64));
    let target = compute::rasterize(&run.device, &target, side, Mode::Coverage, tau)?;
    run.timed(|device| {
        let overlap = compute::overlap(device, &rings, &target)?;
        let image = compute::rasterize(device, &rings, side, mode, tau)?;
        Ok(Outcome { image: image.into_iter().collect(), overlap })
    })
}

impl Masks {
    pub fn new(dataset: Option<Dataset>, photo_folder: PhotoFolder) -> Self {
        let with_places = |dataset: Dataset| {
            let all = dataset
                .images
                .iter()
                .enumerate()
                .flat_map(|(image, one)| (0..one.annotations.len()).map(move |at| (image, at)));
            let places: Vec<_> = all.filter(|&(image, at)| has_shape(&dataset.images[image].annotations[at])).collect();
            (dataset, places)
        };
        let annotations = dataset.iter().flat_map(|dataset| dataset.images.iter()).flat_map(|image| &image.annotations);
        let mut view = Self {
            without_shape: annotations.filter(|annotation| !has_shape(annotation)).count(),
            dataset: dataset.map(with_places),
            annotation: 0,
            name: "Example: a blossom as the target".into(),
            settings: Settings {
                crop: None,
                rings: circle(),
                target: vec![examples::blossom()],
                mode: Mode::Coverage,
                tau: 1.0,
                side: 48,
            },
            given: None,
            arrows: true,
            fitting: None,
            grabbed: None,
            job: Job::new("Rasterizing with the loss and its gradient"),
            photos: Photos::new(photo_folder),
        };
        view.load_annotation();
        view
    }

    /// Opens on a program's image, whose upper half of values is the target, and on the last polygon over it.
    pub fn given(scene: &Scene) -> Option<Self> {
        let raster = scene.raster.as_ref()?;
        let side = Some(raster.width.max(raster.height())).filter(|&side| side <= MAX_SIDE)?;
        let threshold = raster.scale.range[0].midpoint(raster.scale.range[1]);
        let bounds = [0.0, 0.0, raster.width as f64, raster.height() as f64];
        let target = tracing::outline(bounds, |x, y| raster.values[y * raster.width + x] > threshold);
        let target = Some(scaled(&target, 1.0 / side as f64)).filter(|target| !target.is_empty())?;
        let title = format!("{} × {} pixels", raster.height(), raster.width);
        let mut scene = Scene { title, ..scene.clone() };
        let rings = match scene.figures.pop_if(|last| matches!(last, Figure::Outline { ring, .. } if ring.len() > 2)) {
            Some(Figure::Outline { ring, .. }) => {
                scene.legend.pop();
                scaled(&vec![ring], 1.0 / side as f64)
            }
            _ => simplified(&target),
        };
        let view = Self::new(None, PhotoFolder::default());
        let settings = Settings { rings, target, side, ..view.settings };
        let name = "The target is the upper half of the program's values".into();
        Some(Self { settings, name, given: Some((scene, true)), ..view })
    }

    fn current(&self) -> Option<(&CocoImage, &Annotation)> {
        let (dataset, places) = self.dataset.as_ref()?;
        let &(image, at) = places.get(self.annotation)?;
        Some((&dataset.images[image], &dataset.images[image].annotations[at]))
    }

    /// Makes the current annotation both the polygon and the target. A run-length mask gets a polygon that follows it.
    fn load_annotation(&mut self) {
        let Some((image, annotation)) = self.current() else { return };
        let traced = annotation
            .mask
            .as_ref()
            .and_then(|mask| Some(tracing::outline(mask.bounds()?, |x, y| mask.contains(x, y))));
        let outline = traced.as_ref().unwrap_or(&annotation.polygons);
        let crop = Crop::around(outline);
        let target: Rings = outline.iter().map(|ring| ring.iter().map(|&at| crop.to_unit(at)).collect()).collect();
        let (rings, kind) = match traced {
            Some(_) => (simplified(&target), ", a run-length mask"),
            None => (target.clone(), ""),
        };
        self.name = format!("{} in {}{kind}", annotation.category, image.name);
        (self.settings.crop, self.settings.rings, self.settings.target) = (Some(crop), rings, target);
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
                hint(ui, &format!("{} has no polygons or masks, so this is the built-in example.", dataset.name));
            } else if stepper(ui, "Annotation", &mut self.annotation, places.len()) {
                self.load_annotation();
            }
            if self.without_shape > 0 {
                hint(ui, &format!("Annotations with only a box are left out: {}.", count(self.without_shape)));
            }
            self.photos.controls(ui);
        }
        section(ui, "Rasterization");
        if let Some((_, is_shown)) = &mut self.given {
            ui.checkbox(is_shown, "Show the program's image");
        }
        if !matches!(self.given, Some((_, true))) {
            choice(ui, &mut self.settings.mode, MODES);
        }
        if matches!(self.settings.mode, Mode::Mask | Mode::Boundary) {
            let tau = Slider::new(&mut self.settings.tau, 0.01..=100.0).logarithmic(true).max_decimals(2);
            slider(ui, "τ (inv_smoothness)", tau);
        }
        if self.given.is_none() {
            slider(ui, "Resolution", Slider::new(&mut self.settings.side, 4..=MAX_SIDE).logarithmic(true));
        }

        section(ui, "Towards the target");
        ui.checkbox(&mut self.arrows, "Gradient arrows");
        ui.horizontal_wrapped(|ui| {
            if ui.button(if self.fitting.is_some() { "Stop fitting" } else { "Fit the polygon" }).clicked() {
                self.fitting = self.fitting.is_none().then(Fitting::default);
            }
            if ui.button("Start from a circle").clicked() {
                (self.settings.rings, self.fitting) = (circle(), None);
            }
            if ui.button("Use as the target").clicked() {
                (self.settings.target, self.fitting) = (self.settings.rings.clone(), None);
            }
        });
        if let Some(Outcome { overlap, .. }) = self.job.output() {
            fact(ui, "IoU", format!("{:.3}", overlap.iou));
            fact(ui, "Dice loss", format!("{:.4}", overlap.loss));
            fact(ui, "Vertices", overlap.gradient.len().to_string());
        }
        hint(
            ui,
            "The IoU and the loss compare how much of each pixel the polygon and the target cover. An arrow shows \
             where its vertex would move to lower the loss.",
        );
    }

    fn compute(&mut self, jobs: &JobContext) {
        self.job.poll();
        if let (Some(fitting), Some((settings, outcome))) = (&mut self.fitting, self.job.result())
            && *settings == self.settings
            && !fitting.step(&mut self.settings.rings, outcome.overlap.loss, &outcome.overlap.gradient)
        {
            self.fitting = None;
        }
        self.job.request(jobs, self.settings.clone(), render);
        if let Some((dataset, places)) = &self.dataset
            && let Some(&(image, _)) = places.get(self.annotation)
        {
            self.photos.request(jobs, &dataset.images[image]);
        }
    }

    fn scene(&mut self) -> Scene {
        let Some((settings, outcome)) = self.job.result() else { return Scene::default() };
        let side = settings.side as f64;
        let label = MODES.iter().find(|(mode, _)| *mode == settings.mode).map_or("", |(_, label)| label);
        let mut scene = match &self.given {
            Some((given, true)) => given.clone(),
            _ => mask::scene(&label.to_lowercase(), outcome.image.clone(), settings.side),
        };
        scene.subtitle.clone_from(&self.name);
        let rings = scaled(&self.settings.rings, side);
        scene.add_rings("target", &scaled(&self.settings.target, side), color::GREEN, false);
        if let Some((crop, (image, _))) = self.settings.crop.zip(self.current()) {
            let [[left, top], [right, bottom]] = [[0.0; 2], [image.width, image.height]].map(|at| crop.to_unit(at));
            scene.figures.extend(self.photos.figure([left, top, right, bottom].map(|edge| edge * side)));
        }
        let Overlap { loss, gradient, .. } = &outcome.overlap;
        if self.arrows && *loss >= PERFECT_LOSS {
            let steepest = gradient.iter().map(|&slope| DVec2::from(slope).length()).fold(0.0, f64::max);
            // Arrows shrink with the loss, so that a good fit has short ones.
            let length = 0.085 * side * (5.0 * loss).clamp(0.25, 1.0) / steepest;
            let arrow = |(&from, &slope)| Figure::Arrow {
                from,
                to: (DVec2::from(from) - length * DVec2::from(slope)).into(),
                color: color::ORANGE,
            };
            scene.figures.extend(rings.iter().flatten().zip(gradient).filter(|_| steepest > 0.0).map(arrow));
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
        // An edit starts a fit anew, which would otherwise end by undoing it.
        self.fitting = self.fitting.take().map(|_| Fitting::default());
        pointer.response.ctx.request_repaint();
    }

    fn is_grabbing(&self) -> bool {
        self.grabbed.is_some()
    }

    fn status(&self) -> Status {
        self.job.status().and(self.photos.status())
    }

    fn exports(&self) -> Vec<Export> {
        let Some((settings, outcome)) = self.job.result() else { return Vec::new() };
        let (side, image, gradient) = (settings.side, outcome.image.clone(), outcome.overlap.gradient.clone());
        let (rings, crop) = (settings.rings.clone(), settings.crop);
        let crop = crop.unwrap_or(Crop { corner: DVec2::ZERO, side: side as f64 });
        let pixels = Export::new("Pixels…", "mask.npy", move |path| {
            let column = |at| floats(&format!("column_{at}"), image.iter().skip(at).step_by(side).copied());
            Ok(polykern_io::write_table(path, &(0..side).map(column).collect::<Vec<_>>())?)
        });
        let vertices = Export::new("Vertices…", "polygon.csv", move |path| {
            let vertices = || rings.iter().flatten().map(|&vertex| crop.to_image(vertex));
            let slopes = || gradient.iter().map(|&slope| DVec2::from(slope) * side as f64 / crop.side);
            let [x, y] = [0, 1].map(|axis| floats(["x", "y"][axis], vertices().map(|vertex| vertex[axis])));
            let [dx, dy] =
                [0, 1].map(|axis| floats(["gradient_x", "gradient_y"][axis], slopes().map(|slope| slope[axis])));
            let ring = indices("ring", rings.iter().enumerate().flat_map(|(at, ring)| vec![Some(at); ring.len()]));
            Ok(polykern_io::write_table(path, &[x, y, ring, dx, dy])?)
        });
        vec![pixels, vertices]
    }

    fn help(&self) -> &'static str {
        "Drag a vertex  ·  double-click to add one  ·  right-click to delete  ·  scroll to zoom in on the values"
    }
}
