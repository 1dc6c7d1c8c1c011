//! The open clouds themselves: coloured by any attribute, or by their distance to the target.

mod coloring;
mod distances;

use egui::{Slider, SliderClamping, Ui};
use polykern_io::Cloud;

use super::{View, floats};
use crate::app::cloud_list::CloudList;
use crate::app::files::Export;
use crate::app::job::{Job, JobContext, Status};
use crate::app::source::Scan;
use crate::app::widgets::{choice, fact, hint, section, slider};
use crate::compute::ScoreOptions;
use crate::format::{count, number};
use crate::scene::points::{self, Paint, Painted};
use crate::scene::{Bounds, Colormap, Layer, Scale, Scene, color};
use crate::shared::{Buffer, Memo, Shared};
use coloring::Coloring;
use distances::Distances;

/// Everything that the picture depends on.
#[derive(Clone, PartialEq)]
struct Picture {
    /// With a target, a mesh is the points on its surface here.
    list: CloudList,
    coloring: Coloring,
    side_by_side: bool,
    /// For each cloud, its distances to the target once they are known.
    distances: Vec<Option<Shared<Distances>>>,
    scale_end: f64,
    /// Points that are nearer than this to the other cloud are left out.
    hidden_below: f64,
}

/// The job of one cloud and one target.
struct Comparison {
    clouds: [Shared<Cloud>; 2],
    job: Job<(), Shared<Distances>>,
}

#[derive(Default)]
pub(in crate::app) struct Clouds {
    list: CloudList,
    options: ScoreOptions,
    /// The user's choices. Until they are made, the view picks what suits the clouds.
    coloring: Option<Coloring>,
    side_by_side: Option<bool>,
    scale_end: Option<f64>,
    hidden_below: f64,
    comparisons: Vec<Comparison>,
    scene: Memo<Picture, Scene>,
}

impl Picture {
    /// The distances that colour a cloud, the name of what they lead to, and their sign on the colour scale.
    fn distances_of(&self, at: usize) -> Option<(&Buffer<f64>, &str, f64)> {
        let [compared, target] = self.list.compared()?;
        let name = |at: usize| &*self.list.entries[at].scan.name;
        match at == target {
            true => Some((&self.distances[compared].as_ref()?.missing, name(compared), -1.0)),
            false => Some((&self.distances[at].as_ref()?.extra, name(target), 1.0)),
        }
    }

    fn scene(&self) -> Scene {
        let (entries, is_heat_map) = (&self.list.entries, self.coloring == Coloring::Distance);
        let shown: Vec<usize> = (0..entries.len()).filter(|&at| entries[at].is_shown).collect();
        let scale =
            Scale::new("distance to the other cloud", Colormap::MissingAndExtra, [-self.scale_end, self.scale_end]);
        let painted = |&at: &usize| {
            let scan = &entries[at].scan;
            let paint = match self.distances_of(at).filter(|_| is_heat_map) {
                Some((distances, _, sign)) => {
                    Paint::Each(Scale { range: scale.range.map(|end| sign * end), ..scale.clone() }.colors(distances))
                }
                None => self.coloring.paint(scan, at),
            };
            Painted { name: if entries.len() > 1 { &scan.name } else { "" }, points: &scan.points, paint }
        };
        let mut scene = points::scene(&shown.iter().map(painted).collect::<Vec<_>>(), self.side_by_side);
        let layers = std::mem::take(&mut scene.layers).into_iter().zip(&shown);
        scene.layers = layers.map(|(layer, &at)| self.with_values(layer, at)).collect();
        for (place, &at) in shown.iter().enumerate() {
            let (scan, pane) = (&entries[at].scan, scene.layers[place].pane);
            if self.coloring == Coloring::Cloud && !self.side_by_side {
                scene.legend.push((color::class(at), scan.name.clone()));
            }
            if self.side_by_side && self.list.target == Some(at) {
                scene.panes[pane].push_str(" (target)");
            }
            if let Some(overlay) = &scan.overlay {
                scene.layers.extend(overlay.layers.iter().map(|layer| Layer { pane, ..layer.clone() }));
                let new: Vec<_> =
                    overlay.legend.iter().filter(|entry| !scene.legend.contains(entry)).cloned().collect();
                scene.legend.extend(new);
            }
        }
        let (title, subtitle) = match (self.list.compared(), &entries[..]) {
            (Some(pair), _) => {
                let [cloud, target] = pair.map(|at| &entries[at].scan);
                (
                    format!("{} against {}", cloud.name, target.name),
                    format!("{} and {} points", count(cloud.len()), count(target.len())),
                )
            }
            (None, [only]) => (scene.title.clone(), only.scan.name.clone()),
            (None, _) => (scene.title.clone(), String::new()),
        };
        // Grey would otherwise pass for a perfect prediction.
        let is_waiting = is_heat_map && shown.iter().any(|&at| self.distances_of(at).is_none());
        let warning = match (shown.is_empty(), is_waiting) {
            (true, _) => "Every cloud is hidden",
            (_, true) => "The distances are not known yet",
            _ => "",
        };
        Scene {
            title,
            subtitle,
            warning: warning.into(),
            scale: if is_heat_map { Some(scale) } else { scene.scale.clone() },
            // The camera stays when a cloud is hidden.
            bounds: entries.iter().map(|entry| entry.scan.bounds()).reduce(Bounds::join).unwrap_or_default(),
            up: Some(self.list.selected().up),
            angles: self.list.selected().angles,
            ..scene
        }
    }

    /// Gives a cloud's layer its tooltip, and leaves out the points that are too near.
    fn with_values(&self, layer: Layer, at: usize) -> Layer {
        let layer = Layer { cloud: Some(self.list.entries[at].scan.cloud.clone()), ..layer };
        let Some((distances, other, _)) = self.distances_of(at) else { return layer };
        let layer = layer.with_tooltip(&format!("distance to {other}"), distances.clone());
        if self.hidden_below <= 0.0 || self.coloring != Coloring::Distance {
            return layer;
        }
        layer.select(&(0..distances.len()).filter(|&row| distances[row] >= self.hidden_below).collect::<Vec<_>>())
    }
}

impl Clouds {
    pub fn new(options: ScoreOptions) -> Self {
        Self { options, ..Self::default() }
    }

    /// Starts as a program drew its clouds: by an attribute, or else in their own colours if they have any.
    pub fn starting_with(self, attribute: Option<&str>, side_by_side: bool) -> Self {
        let coloring = attribute.map_or(Coloring::Rgb, |name| Coloring::Attribute(name.into()));
        Self { coloring: Some(coloring), side_by_side: Some(side_by_side), ..self }
    }

    fn with_target(&self, at: usize) -> Option<[&Scan; 2]> {
        self.list.target.filter(|&target| target != at).map(|target| [at, target].map(|at| &self.list.entries[at].scan))
    }

    fn comparison(&self, at: usize) -> Option<&Comparison> {
        let clouds = self.with_target(at)?.map(|scan| scan.cloud.clone());
        self.comparisons.iter().find(|comparison| comparison.clouds == clouds)
    }

    /// The distances between the two clouds that the panel scores.
    fn compared(&self) -> Option<&Shared<Distances>> {
        self.comparison(self.list.compared()?[0])?.job.output()
    }

    fn picture(&self) -> Picture {
        let all = Coloring::all(&self.list);
        let distances = |at| self.comparison(at)?.job.output().cloned();
        Picture {
            list: self.list.clone(),
            coloring: self.coloring.clone().filter(|chosen| all.contains(chosen)).unwrap_or(all[0].clone()),
            side_by_side: self.side_by_side.unwrap_or(self.list.target.is_some()),
            distances: (0..self.list.entries.len()).map(distances).collect(),
            scale_end: self.scale_end.or(self.compared().map(|distances| distances.scale_end)).unwrap_or(1.0),
            hidden_below: self.hidden_below,
        }
    }

    fn heat_map_controls(&mut self, ui: &mut Ui, distances: &Distances) {
        let longest = distances.scores.hausdorff.max(distances.scale_end);
        let distance = |value, range| {
            Slider::new(value, range).clamping(SliderClamping::Never).custom_formatter(|value, _| number(value))
        };
        let mut end = self.scale_end.unwrap_or(distances.scale_end);
        let mut hidden_below = self.hidden_below;
        let moved =
            slider(ui, "Full colour at", distance(&mut end, distances.scale_end / 100.0..=longest).logarithmic(true));
        slider(ui, "Hide points nearer than", distance(&mut hidden_below, 0.0..=longest));
        self.hidden_below = hidden_below.max(0.0);
        if moved && end > 0.0 && end.is_finite() {
            self.scale_end = Some(end);
        }
        if (self.scale_end.is_some() || self.hidden_below > 0.0) && ui.button("Reset").clicked() {
            (self.scale_end, self.hidden_below) = (None, 0.0);
        }
    }
}

impl View for Clouds {
    fn follow(&mut self, list: &CloudList) {
        self.list = list.clone();
        if list.target.is_some() {
            self.list.entries.iter_mut().for_each(|entry| entry.scan = entry.scan.for_comparison());
        }
    }

    fn controls(&mut self, ui: &mut Ui) {
        let picture = self.picture();
        if self.list.entries.len() > 1 {
            let mut side_by_side = picture.side_by_side;
            choice(ui, &mut side_by_side, [(true, "Side by side"), (false, "Together")]);
            self.side_by_side = (side_by_side != picture.side_by_side).then_some(side_by_side).or(self.side_by_side);
        }
        section(ui, "Colour by");
        let mut coloring = picture.coloring.clone();
        coloring.choose(ui, &Coloring::all(&self.list));
        if coloring != picture.coloring {
            self.coloring = Some(coloring);
        }
        let Some(pair) = self.list.compared() else {
            section(ui, "Extent");
            let Bounds(low, high) = self.list.selected().points.bounds;
            for (axis, name) in crate::Axis::NAMED {
                fact(ui, name, format!("{} to {}", number(low[axis as usize]), number(high[axis as usize])));
            }
            let remedy = if self.list.entries.len() > 1 { "Pin a target" } else { "Open a second cloud" };
            return hint(ui, &format!("{remedy} to see what is missing and what is extra."));
        };
        let Some(distances) = self.compared().cloned() else { return };
        if picture.coloring == Coloring::Distance {
            self.heat_map_controls(ui, &distances);
        }
        section(ui, "Scores");
        distances.show_scores(ui);
        for mesh in pair.map(|at| &self.list.entries[at].scan).into_iter().filter(|scan| scan.surface.is_some()) {
            hint(ui, &format!("The mesh {} is compared by {} points on its surface.", mesh.name, count(mesh.len())));
        }
    }

    fn compute(&mut self, jobs: &JobContext) {
        let mut earlier = std::mem::take(&mut self.comparisons);
        for at in 0..self.list.entries.len() {
            let Some(scans) = self.with_target(at).map(|scans| scans.map(Scan::clone)) else { continue };
            let (clouds, options) = (scans.each_ref().map(|scan| scan.cloud.clone()), self.options);
            let known = earlier.iter().position(|comparison| comparison.clouds == clouds);
            let mut comparison =
                known.map_or(Comparison { clouds, job: Job::new("Comparing") }, |at| earlier.remove(at));
            comparison.job.request(jobs, (), move |(), run| Distances::new(&scans, options, run));
            self.comparisons.push(comparison);
        }
    }

    fn scene(&mut self) -> Scene {
        self.scene.get(self.picture(), Picture::scene).clone()
    }

    fn status(&self) -> Status {
        let timed = self.list.compared().and_then(|[at, _]| self.comparison(at));
        timed.into_iter().chain(&self.comparisons).map(|one| one.job.status()).reduce(Status::and).unwrap_or_default()
    }

    fn exports(&self) -> Vec<Export> {
        let Some(([cloud, target], distances)) = self.list.compared().zip(self.compared()) else { return Vec::new() };
        let export = |label, file_name, at: usize, distances: &Buffer<f64>| {
            let (cloud, distances) = (self.list.entries[at].scan.cloud.clone(), distances.clone());
            Export::new(label, file_name, move |path| {
                let measured = Cloud::clone(&cloud).with(floats("distance", distances.iter().copied()));
                Ok(polykern_io::write_points(path, &measured)?)
            })
        };
        vec![
            export("The cloud with its distances…", "distances.ply", cloud, &distances.extra),
            export("The target with its distances…", "target_distances.ply", target, &distances.missing),
        ]
    }
}
