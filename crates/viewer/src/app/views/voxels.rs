//! A voxelised scan, and the rows that a submanifold convolution gathers for one voxel.

use std::collections::HashSet;

use egui::{Slider, Ui};
use glam::DVec3;
use polykern_io::Cloud;

use super::{View, indices};
use crate::Result;
use crate::app::cloud_list::CloudList;
use crate::app::files::Export;
use crate::app::job::{Job, JobContext, Run, Status};
use crate::app::source::Scan;
use crate::app::viewport::Pointer;
use crate::app::widgets::{choice, fact, hint, section, slider};
use crate::compute::{self, Grid};
use crate::draw::theme::paint;
use crate::format::{count, number};
use crate::scene::{Axis, Colormap, Colors, Layer, Points, Scale, Scene, Shape, color, voxels};
use crate::shared::{Memo, Shared};

/// A program's voxels must lie below this on each axis, for a rulebook to be built on them.
const MAX_CELL: f64 = 1e6;

#[derive(Clone, Copy, PartialEq)]
enum Coloring {
    /// The values that came with a program's voxels.
    Value,
    Height,
    Points,
    Gathered,
}

#[derive(Clone, Copy, PartialEq)]
struct Settings {
    size: f64,
    /// Whether the scan's points are the cells of a program's voxels already.
    is_given: bool,
    kernel: usize,
    dilation: usize,
}

struct Outcome {
    settings: Settings,
    grid: Grid,
    centers: Points,
}

pub(in crate::app) struct Voxels {
    scan: Scan,
    settings: Settings,
    coloring: Coloring,
    /// The picked voxel's position rather than its row, so that it stays picked when the voxel size changes.
    picked: Option<DVec3>,
    hide_others: bool,
    job: Job<Settings, Shared<Outcome>>,
    row: Memo<(Shared<Outcome>, Option<DVec3>), Option<usize>>,
    scene: Memo<(Shared<Outcome>, Coloring, Axis), Scene>,
    picked_scene: Memo<(Shared<Outcome>, usize), Layer>,
}

impl Outcome {
    /// For each offset of the kernel, in the order z, y, x: the row that `row` reads there.
    fn gathered(&self, row: usize) -> impl Iterator<Item = Option<usize>> {
        self.grid.neighbors.index_axis(ndarray::Axis(0), row).into_iter().map(|&other| usize::try_from(other).ok())
    }

    fn scene(&self, coloring: Coloring, scan: &Scan) -> Scene {
        let rows = 0..self.centers.positions.len();
        let (label, values): (_, Vec<f64>) = match coloring {
            Coloring::Value => {
                let columns = scan.cloud.attributes().iter().filter_map(|attribute| attribute.column());
                ("value", columns.take(1).flat_map(|column| column.iter()).collect())
            }
            Coloring::Height => {
                ("height", self.centers.positions.iter().map(|center| center[scan.up as usize]).collect())
            }
            Coloring::Points => ("points in the voxel", self.grid.counts.iter().map(|&count| count as f64).collect()),
            Coloring::Gathered => {
                ("rows gathered", rows.map(|row| self.gathered(row).flatten().count() as f64).collect())
            }
        };
        let scene = voxels::scene(
            &self.centers,
            self.settings.size,
            Scale::spanning(label, Colormap::Viridis, &values),
            values.into(),
        );
        Scene { bounds: scan.points.bounds, ..scene.up(scan.up) }
    }

    fn highlight(&self, row: usize) -> Layer {
        let rows: Vec<usize> = self.gathered(row).flatten().collect();
        let colors =
            Colors::Each(rows.iter().map(|&other| if other == row { color::RED } else { color::ORANGE }).collect());
        let centers = rows.iter().map(|&other| self.centers.positions[other]).collect();
        Layer { rows: Some(rows.into()), ..Layer::new("voxel", Shape::Cube(self.settings.size), centers, colors) }
    }
}

fn solve(scan: &Scan, settings: Settings, run: &mut Run) -> Result<Shared<Outcome>> {
    let (Settings { size, is_given, kernel, dilation }, points) = (settings, &scan.points.positions);
    let grid = run.timed(|device| match is_given {
        true => {
            compute::voxels_at(device, points.iter().map(|cell| cell.map(|at| at as i32)).collect(), kernel, dilation)
        }
        false => compute::voxelize(device, points, size, kernel, dilation),
    })?;
    let center = |cell: &[i32; 3]| (DVec3::from(grid.origin) + size * (DVec3::from(cell.map(f64::from)) + 0.5)).into();
    Ok(Outcome { settings, centers: grid.cells.iter().map(center).collect::<Vec<_>>().into(), grid }.into())
}

impl Voxels {
    pub fn new(scan: Scan) -> Self {
        let extent = scan.points.bounds.size();
        let rough = (2.0 * scan.points.spacing).clamp(extent / 500.0, extent / 50.0);
        let power = 10f64.powf(rough.log10().floor());
        Self {
            scan,
            settings: Settings { size: (rough / power).round() * power, is_given: false, kernel: 3, dilation: 1 },
            coloring: Coloring::Height,
            picked: None,
            hide_others: false,
            job: Job::new("Building the voxels and the rulebook"),
            row: Memo::default(),
            scene: Memo::default(),
            picked_scene: Memo::default(),
        }
    }

    /// Shows a program's voxels in its order of rows. None unless they are different cells of a grid.
    pub fn given(scan: Scan) -> Option<Self> {
        let mut seen = HashSet::new();
        let is_cell = |at: &f64| (0.0..MAX_CELL).contains(at) && at.fract() == 0.0;
        let is_grid =
            scan.points.positions.iter().all(|cell| cell.iter().all(is_cell) && seen.insert(cell.map(|at| at as i32)));
        let coloring = if scan.cloud.attributes().is_empty() { Coloring::Height } else { Coloring::Value };
        let settings = Settings { size: 1.0, is_given: true, kernel: 3, dilation: 1 };
        is_grid.then(|| Self { settings, coloring, ..Self::new(scan) })
    }

    fn picked_row(&mut self) -> Option<usize> {
        let nearest = |(outcome, picked): &(Shared<Outcome>, Option<DVec3>)| {
            let (centers, picked) = (&outcome.centers.positions, (*picked)?);
            let distance = |row: &usize| picked.distance_squared(centers[*row].into());
            (0..centers.len()).min_by(|a, b| distance(a).total_cmp(&distance(b)))
        };
        *self.row.get((self.job.output()?.clone(), self.picked), nearest)
    }
}

/// The kernel, one z slice after another, with the row that each offset reads.
fn kernel_table(ui: &mut Ui, outcome: &Outcome, row: usize) {
    let (side, rows) = (outcome.settings.kernel, outcome.gathered(row).collect::<Vec<_>>());
    let cell = egui::vec2((ui.available_width() - 52.0) / side as f32, 17.0);
    for (z, slice) in rows.chunks(side * side).enumerate() {
        let (response, painter) =
            ui.allocate_painter(egui::vec2(ui.available_width(), cell.y * side as f32), egui::Sense::hover());
        let (area, visuals, font) = (response.rect, ui.visuals(), egui::FontId::proportional(11.5));
        let offset = (z as isize - side as isize / 2) * outcome.settings.dilation as isize;
        painter.text(
            area.left_center(),
            egui::Align2::LEFT_CENTER,
            format!("z {offset:+}"),
            font.clone(),
            visuals.weak_text_color(),
        );
        for (at, other) in slice.iter().enumerate() {
            let corner = area.min + egui::vec2(52.0 + cell.x * (at % side) as f32, cell.y * (at / side) as f32);
            let place = egui::Rect::from_min_size(corner, cell).shrink(1.0);
            let fill = other.map(|other| paint(if other == row { color::RED } else { color::ORANGE }, visuals));
            painter.rect_filled(place, 3.0, fill.unwrap_or(visuals.extreme_bg_color));
            if let Some(other) = other {
                painter.text(place.center(), egui::Align2::CENTER_CENTER, other, font.clone(), egui::Color32::BLACK);
            }
        }
    }
}

impl View for Voxels {
    fn follow(&mut self, list: &CloudList) {
        match list.selected() {
            _ if list.is_example => {}
            scan if scan.cloud == self.scan.cloud => self.scan = scan.clone(),
            scan => *self = Self::new(scan.clone()),
        }
    }

    fn controls(&mut self, ui: &mut Ui) {
        section(ui, "Voxels and kernel");
        let (extent, is_given) = (self.scan.points.bounds.size(), self.settings.is_given);
        if !is_given {
            let size = Slider::new(&mut self.settings.size, extent / 2000.0..=extent / 4.0).logarithmic(true);
            slider(ui, "Voxel size", size.custom_formatter(|size, _| number(size)));
        }
        choice(ui, &mut self.settings.kernel, [(3, "3 × 3 × 3"), (5, "5 × 5 × 5")]);
        slider(ui, "Dilation", Slider::new(&mut self.settings.dilation, 1..=4));

        section(ui, "Colour by");
        let colorings = [
            (is_given && !self.scan.cloud.attributes().is_empty()).then_some((Coloring::Value, "Value")),
            Some((Coloring::Height, "Height")),
            (!is_given).then_some((Coloring::Points, "Points")),
            Some((Coloring::Gathered, "Rows gathered")),
        ];
        choice(ui, &mut self.coloring, colorings.into_iter().flatten());

        let Some(outcome) = self.job.output().cloned() else { return };
        section(ui, "Rulebook");
        fact(ui, "Pairs", count(outcome.grid.pairs));
        fact(
            ui,
            "Pairs for each voxel",
            format!(
                "{:.1} of {}",
                outcome.grid.pairs as f64 / outcome.grid.cells.len() as f64,
                outcome.settings.kernel.pow(3)
            ),
        );
        let Some(row) = self.picked_row() else {
            return hint(ui, "Click a voxel to see the rows that a submanifold convolution gathers for it.");
        };
        fact(ui, &format!("Voxel {row} gathers"), format!("{} rows", outcome.gathered(row).flatten().count()));
        ui.checkbox(&mut self.hide_others, "Hide the other voxels");
        kernel_table(ui, &outcome, row);
    }

    fn compute(&mut self, jobs: &JobContext) {
        let scan = self.scan.clone();
        self.job.request(jobs, self.settings, move |&settings, run| solve(&scan, settings, run));
    }

    fn scene(&mut self) -> Scene {
        let Some(outcome) = self.job.output().cloned() else { return Scene::default() };
        let make = |(outcome, coloring, _): &(Shared<Outcome>, Coloring, Axis)| outcome.scene(*coloring, &self.scan);
        let mut scene = self.scene.get((outcome.clone(), self.coloring, self.scan.up), make).clone();
        scene.subtitle = self.scan.name.clone();
        scene.angles = self.scan.angles.filter(|_| self.settings.is_given);
        if let Some(row) = self.picked_row() {
            if self.hide_others {
                (scene.layers, scene.scale) = (Vec::new(), None);
            }
            // A later layer wins where depths are equal.
            scene.layers.push(self.picked_scene.get((outcome, row), |(outcome, row)| outcome.highlight(*row)).clone());
            scene.legend = vec![(color::RED, "picked".into()), (color::ORANGE, "gathered".into())];
        }
        scene
    }

    fn react(&mut self, pointer: &Pointer) {
        if pointer.response.clicked() {
            self.picked =
                pointer.clicked.zip(self.job.output()).map(|((_, row), outcome)| outcome.centers.positions[row].into());
        }
    }

    fn status(&self) -> Status {
        self.job.status()
    }

    fn exports(&self) -> Vec<Export> {
        let Some(outcome) = self.job.output().cloned() else { return Vec::new() };
        vec![Export::new("Voxel centres…", "voxels.ply", move |path| {
            let Grid { cells, counts, .. } = &outcome.grid;
            let cell = |axis: usize| {
                indices(["cell_x", "cell_y", "cell_z"][axis], cells.iter().map(|cell| cell[axis].try_into().ok()))
            };
            let centers = (0..3).map(cell).fold(Cloud::new(outcome.centers.positions.to_vec()), Cloud::with);
            Ok(polykern_io::write_points(path, &centers.with(indices("points", counts.iter().copied().map(Some))))?)
        })]
    }

    fn help(&self) -> &'static str {
        "Click a voxel to pick it  ·  drag to orbit  ·  right-drag to pan  ·  scroll to zoom"
    }
}
