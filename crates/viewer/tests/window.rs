//! Drives the window's widgets and picture as a user would.

#[path = "window/annotations.rs"]
mod annotations;
#[path = "window/clouds.rs"]
mod clouds;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use egui::accesskit::Role;
use egui::{Event, Key, PointerButton, Pos2, vec2};
use egui_kittest::Harness;
use egui_kittest::kittest::{NodeT, Queryable};
use polykern::DeviceName;
use polykern_io::{Cloud, ReadOptions};
use polykern_viewer::app::{Options, ViewName, Viewer};
use polykern_viewer::compute::Transport;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

struct Window {
    harness: Harness<'static, Viewer>,
    folder: TempDir,
}

#[derive(Debug)]
struct Dropped(PathBuf);

impl egui::DroppedFile for Dropped {
    fn path(&self) -> &Path {
        &self.0
    }

    fn bytes(&self) -> Result<Vec<u8>, String> {
        std::fs::read(&self.0).map_err(|error| error.to_string())
    }
}

/// A slab of 9 × 9 × 1 points, one apart, far from the origin.
fn slab(lift: f64) -> String {
    (0..81).map(|at| format!("{}.123 {} {lift}\n", 5_400_000 + at % 9, at / 9)).collect()
}

fn viewer(device: DeviceName, view: ViewName, files: Vec<PathBuf>) -> Viewer {
    Viewer::new(&Options::default().device(device).view(view).files(files)).unwrap()
}

impl Window {
    fn open(device: DeviceName, view: ViewName, files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, content)| std::fs::write(folder.path().join(name), content).unwrap());
        let files = files.iter().map(|(name, _)| folder.path().join(name)).collect();
        let mut window = Self::start(viewer(device, view, files), folder);
        window.settle();
        window
    }

    /// Opens two clouds in Matching, and does not wait for the result.
    fn start_matching(clouds: [&[[f32; 3]]; 2]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let files = ["a.ply", "b.ply"].map(|name| folder.path().join(name));
        for (file, points) in files.iter().zip(clouds) {
            polykern_io::write_points(file, &Cloud::from_f32(points)).unwrap();
        }
        Self::start(viewer(DeviceName::Cpu, ViewName::Matching, files.into()), folder)
    }

    fn start(viewer: Viewer, folder: TempDir) -> Self {
        let builder = Harness::builder().with_size([1200.0, 860.0]).with_step_dt(0.02);
        Self { harness: builder.build_ui_state(|ui, viewer: &mut Viewer| viewer.show(ui), viewer), folder }
    }

    /// Draws frames until the window shows `text`.
    #[track_caller]
    fn wait_for(&mut self, text: &str) {
        let start = Instant::now();
        while !self.says(text) {
            assert!(start.elapsed() < Duration::from_secs(60), "the window never says {text:?}");
            self.harness.step();
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn settle(&mut self) {
        let (start, mut quiet) = (Instant::now(), 0);
        while quiet < 3 {
            assert!(start.elapsed() < Duration::from_secs(120), "the viewer stays busy");
            self.harness.step();
            quiet = if self.harness.state().is_busy() { 0 } else { quiet + 1 };
            std::thread::sleep(Duration::from_millis(2));
        }
        assert_eq!(self.harness.state().failure(), None);
    }

    fn click(&mut self, label: &str) {
        self.harness.get_by_label(label).click();
        self.settle();
    }

    fn slide(&mut self, label: &str, value: f64) {
        self.harness.get_by_role_and_label(Role::Slider, label).set_value_accesskit(value);
        self.settle();
    }

    #[track_caller]
    fn says(&self, text: &str) -> bool {
        self.harness.query_all_by_label_contains(text).next().is_some()
    }

    /// The number beside a name in the side panel.
    fn fact(&self, name: &str) -> f64 {
        let row = self.harness.get_by_label(name).rect();
        let beside = self.harness.get_all_by_role(Role::Label).find(|node| {
            node.rect().left() > row.right()
                && node.rect().left() < 304.0
                && row.y_range().contains(node.rect().center().y)
        });
        beside.unwrap().accesskit_node().value().unwrap().split(' ').next().unwrap().parse().unwrap()
    }

    /// Where a place of the scene is on the screen.
    fn at(&mut self, place: [f64; 3]) -> Pos2 {
        self.harness.state_mut().locate(place).unwrap()
    }

    fn button(&mut self, pos: Pos2, button: PointerButton, pressed: bool) {
        self.harness.event(Event::PointerButton { pos, button, pressed, modifiers: Default::default() });
        self.harness.step();
    }

    fn hover(&mut self, place: Pos2) {
        self.harness.hover_at(place);
        self.settle();
    }

    fn press(&mut self, place: Pos2, button: PointerButton, times: usize) {
        self.hover(place);
        (0..2 * times).for_each(|step| self.button(place, button, step % 2 == 0));
        self.settle();
    }

    fn drag(&mut self, from: Pos2, to: Pos2, button: PointerButton) {
        self.hover(from);
        self.button(from, button, true);
        self.hover(from.lerp(to, 0.5));
        self.hover(to);
        self.button(to, button, false);
        self.settle();
    }

    fn drop_file(&mut self, name: &str, content: &str) {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        self.harness.input_mut().dropped_files.push(Arc::new(Dropped(path)));
        self.settle();
    }

    fn export(&mut self, item: &str, name: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        self.click("Export");
        self.click(item);
        self.harness.get_by_role_and_label(Role::TextInput, "Save as").set_text_value_accesskit(path.to_str().unwrap());
        self.settle();
        self.click("Save");
        assert!(self.says("Saved"));
        self.click("Dismiss");
        path
    }

    fn export_points(&mut self, item: &str) -> Cloud {
        polykern_io::read_points(self.export(item, "export.csv"), &ReadOptions::default()).unwrap()
    }
}

fn sampling(device: DeviceName) {
    let mut window = Window::open(device, ViewName::Samples, &[("slab.xyz", &slab(0.0))]);
    window.slide("Samples", 2.0);
    assert!(window.says("2 samples of 81 points") && window.says(&format!("on {device} (")));
    assert_eq!(window.fact("Radius at k = 2"), 8.0);

    let corner = window.at([5_400_008.123, 0.0, 0.0]);
    window.hover(corner);
    assert!(window.says("point 8\n5400008.123,  0.000,  0.000"));
    window.press(corner, PointerButton::Primary, 1);
    assert_eq!(window.export_points("Samples…").points(), [[5_400_008.123, 0.0, 0.0], [5_400_000.123, 8.0, 0.0]]);

    window.click("Distance");
    let edge = window.at([5_400_005.123, 0.0, 0.0]);
    window.hover(edge);
    assert!(window.says("distance to the nearest sample: 3"));
}

fn matching(device: DeviceName) {
    let mut window = Window::open(device, ViewName::Matching, &[("low.xyz", &slab(0.0)), ("high.xyz", &slab(2.0))]);
    window.slide("Tolerance", 0.0);
    assert_eq!((window.fact("Cost"), window.fact("Lower bound")), (2.0, 2.0));
    window.click("Minimise squared distances");
    assert_eq!(window.fact("Cost"), 4.0);
    window.slide("Morph", 0.25);
    let halfway = window.at([5_400_004.123, 4.0, 0.5]);
    window.hover(halfway);
    assert!(window.says("point 40\n5400004.123,  4.000,  0.500\npartner: 40"));
    window.slide("Longest pairs", 10.0);
    assert!(window.says("The 9 longest of 81 pairs"));
    assert_eq!(window.export_points("Pairs…").attributes()[1].column().unwrap().iter().last(), Some(80.0));
}

fn voxels(device: DeviceName) {
    let mut window = Window::open(device, ViewName::Voxels, &[("slab.xyz", &slab(0.0))]);
    window.slide("Voxel size", 1.9);
    assert!(window.says("25 voxels"));
    let middle = window.at([5_400_004.25, 4.75, 0.95]);
    window.press(middle, PointerButton::Primary, 1);
    assert!(window.says("9 rows"));
    window.click("5 × 5 × 5");
    assert!(window.says("25 rows"));
    let points: f64 = window.export_points("Voxel centres…").attributes()[3].column().unwrap().iter().sum();
    assert_eq!(points, 81.0);
}

#[test]
fn samples_follow_the_slider_and_the_clicked_start() {
    sampling(DeviceName::Cpu);
}

#[test]
fn a_matching_shows_its_cost_and_morphs() {
    matching(DeviceName::Cpu);
}

fn random_points(count: usize, seed: u64) -> Vec<[f32; 3]> {
    SmallRng::seed_from_u64(seed).random_iter().take(count).collect()
}

#[test]
fn a_cloud_and_its_shuffled_copy_cost_nothing() {
    let points = random_points(8192, 0);
    let mut shuffled = points.clone();
    shuffled.shuffle(&mut SmallRng::seed_from_u64(1));
    let mut window = Window::start_matching([&points, &shuffled]);
    window.settle();
    assert!(window.says("8,192 pairs (2,048 drawn)"));
    window.slide("Lines drawn", 100.0);
    assert!(window.says("8,192 pairs (100 drawn)"));
    assert_eq!(window.fact("Cost"), 0.0);
    let pairs = window.export_points("Pairs…");
    let partners = pairs.attributes()[1].column().unwrap().iter();
    assert_eq!(partners.map(|partner| shuffled[partner as usize]).collect::<Vec<_>>(), points);
}

#[test]
fn points_without_a_partner_are_counted() {
    let points = random_points(50, 0);
    let mut window = Window::start_matching([&points[..20], &points]);
    window.settle();
    assert!(window.says("30 of the 50 points of b.ply have no partner"));
}

#[test]
fn a_long_matching_is_cancelled_and_started_again() {
    let (x, y) = (random_points(200_000, 0), random_points(200_000, 1));
    let far: Vec<[f32; 3]> = y.iter().map(|&[x, y, z]| [3.0 * x * x, y + 2.0, 0.1 * z]).collect();
    let mut window = Window::start_matching([&x, &far]);
    window.wait_for("Matching for");
    assert!(window.says("200,000 and 200,000 points"));
    window.click("Cancel");
    assert!(window.says("Cancelled") && !window.says("Cost"));
    window.harness.get_by_label("Match again").click();
    window.wait_for("Matching for");
}

#[test]
fn a_cloud_beyond_the_limit_is_named() {
    let large = random_points(Transport::MAX_POINTS + 1, 0);
    let mut window = Window::start_matching([&large[..1], &large]);
    window.wait_for("b.ply has 1,000,001 points, and the earth mover's distance takes at most 1,000,000");

    // The viewer's limit is the library's.
    let accepts = |count: usize| {
        let (x, y) = (ndarray::aview2(&large[..1]), ndarray::aview2(&large[..count]));
        polykern::emd(&x, &y, &Default::default()).is_ok()
    };
    assert!(accepts(Transport::MAX_POINTS) && !accepts(Transport::MAX_POINTS + 1));
}

#[test]
fn a_picked_voxel_shows_the_rows_it_gathers() {
    voxels(DeviceName::Cpu);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_views_show_the_same() {
    [sampling, matching, annotations::masks, annotations::boxes, voxels]
        .iter()
        .for_each(|view| view(DeviceName::Cuda(0)));
}

#[test]
fn the_camera_zooms_to_the_cursor_pans_orbits_and_fits() {
    let mut window = Window::open(DeviceName::Cpu, ViewName::Samples, &[("slab.xyz", &slab(0.0))]);
    let (near, far) = ([5_400_002.123, 2.0, 0.0], [5_400_005.123, 2.0, 0.0]);
    let (start, length) = (window.at(near), window.at(near).distance(window.at(far)));
    window.hover(start);
    window.harness.event(Event::Zoom(2.0));
    window.settle();
    assert!(window.at(near).distance(start) < 0.01 && (start.distance(window.at(far)) - 2.0 * length).abs() < 0.01);
    window.drag(start, start + vec2(40.0, 30.0), PointerButton::Secondary);
    assert!(window.at(near).distance(start + vec2(40.0, 30.0)) < 0.01);
    window.harness.key_press(Key::F);
    window.settle();
    assert!(window.at(near).distance(start) < 0.01);
    window.drag(start, start + vec2(100.0, 0.0), PointerButton::Primary);
    assert!((window.at(near).y - window.at(far).y).abs() > 50.0);
    assert!(std::fs::read(window.export("Picture…", "picture.png")).unwrap().starts_with(b"\x89PNG"));
}

#[test]
fn dropped_files_open_and_their_faults_show_in_the_window() {
    let mut window = Window::open(DeviceName::Cpu, ViewName::Boxes, &[]);
    window.drop_file("doubt.txt", "1,234\t2\t3\n4\t5\t6\nnan\t0\t0\n");
    assert!(window.says("line 1: the comma"));
    for label in ["Open with options…", "Comma", "Open"] {
        window.click(label);
    }
    assert!(window.says("Scene: 2 points") && window.says("dropped 1 of 3 rows"));
    window.drop_file("point.xyz", "1 2 3");
    for view in ["Matching", "Voxels"] {
        window.click(view);
    }
    assert!(window.says("1 voxels"));
    window.click("Display");
    window.click("Light");
    assert_eq!(window.harness.ctx.theme(), egui::Theme::Light);
}

#[test]
fn a_failed_operation_shows_in_the_window() {
    let viewer = viewer(DeviceName::Cuda(99), ViewName::Boxes, vec![]);
    let mut harness = Harness::new_ui_state(|ui, viewer: &mut Viewer| viewer.show(ui), viewer);
    while harness.state().is_busy() {
        harness.step();
    }
    harness.step();
    assert!(harness.query_by_label(&harness.state().failure().unwrap()).is_some());
}
