//! The window as a debugger: lists of items and clouds, the heat map, the camera's bar, and a program's scenes.

use ndarray::{Array2, array};
use polykern_viewer::{Axis, Scene, app, plot};

use super::*;

/// Points one apart in the plane z = `lift`, with x from 0 up to `columns` and y from 0 up to 9.
fn sheet(columns: usize, lift: f64) -> String {
    (0..columns * 9).map(|at| format!("{} {} {lift}\n", at / 9, at % 9)).collect()
}

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    folder
}

fn options(folder: &TempDir, paths: &[&str]) -> Options {
    Options::default().device(DeviceName::Cpu).files(paths.iter().map(|path| folder.path().join(path)).collect())
}

impl Window {
    fn with(options: &Options, folder: TempDir) -> Self {
        let mut window = Self::start(Viewer::new(options).unwrap(), folder);
        window.settle();
        window
    }

    /// Opens files in the view that the viewer picks for them.
    fn of_files(files: &[(&str, &str)]) -> Self {
        let (folder, names): (_, Vec<&str>) = (folder_with(files), files.iter().map(|(name, _)| *name).collect());
        Self::with(&options(&folder, &names), folder)
    }

    /// Opens a scene as `show` sends it.
    fn of_scene(scene: polykern_viewer::Result<Scene>) -> Self {
        let sent = Scene::receive(&serde_json::to_vec(&scene.unwrap()).unwrap()[..]).unwrap();
        Self::with(&Options::default().device(DeviceName::Cpu).scene(sent), folder_with(&[]))
    }

    /// Whether the tooltip at a place of the scene, in its first pane, has `text`.
    fn tells(&mut self, place: [f64; 3], text: &str) -> bool {
        let on_screen = self.at(place);
        self.hover(on_screen);
        self.says(text)
    }

    fn key(&mut self, key: Key) {
        self.harness.key_press(key);
        self.settle();
    }
}

#[test]
fn the_first_picture_shows_what_is_missing_and_what_is_extra() {
    // The number of strongly red and of strongly blue pixels in the left pane, and in the right one.
    let marked = |files: [&str; 2]| {
        let folder = folder_with(&[("part.xyz", &sheet(6, 0.0)), ("whole.xyz", &sheet(9, 0.0))]);
        let rgb = app::screenshot(&options(&folder, &files).size([1104, 600])).unwrap().rgb();
        [310..700, 710..1100].map(|columns| {
            let pixels = || (240..490).flat_map(|y| &rgb.as_chunks::<3>().0[y * 1104..][columns.clone()]);
            [[0, 2], [2, 0]]
                .map(|[more, less]| pixels().filter(|pixel| pixel[more].saturating_sub(pixel[less]) > 150).count())
        })
    };
    assert!(matches!(marked(["part.xyz", "whole.xyz"]), [[0, 0], [0, (100..)]]));
    assert!(matches!(marked(["whole.xyz", "part.xyz"]), [[(100..), 0], [0, 0]]));
}

#[test]
fn distances_are_scored_told_filtered_and_exported() {
    let mut window = Window::of_files(&[("part.xyz", &sheet(6, 0.0)), ("whole.xyz", &sheet(9, 0.0))]);
    assert!(window.says("part.xyz against whole.xyz"));
    assert_eq!(["Hausdorff", "Precision at 0.01", "Recall at 0.01"].map(|name| window.fact(name)), [3.0, 1.0, 0.6667]);
    assert!(window.tells([5.0, 4.0, 0.0], "part.xyz, point 49") && !window.tells([7.0, 4.0, 0.0], ", point"));
    window.click("Together");
    assert!(window.tells([7.0, 4.0, 0.0], "whole.xyz, point 67\n7.000,  4.000,  0.000\ndistance to part.xyz: 2"));
    window.slide("Hide points nearer than", 2.5);
    assert!(!window.tells([7.0, 4.0, 0.0], ", point") && window.tells([8.0, 4.0, 0.0], "whole.xyz, point 76"));
    let target = window.export_points("The target with its distances…");
    assert_eq!(target.attributes()[0].column().unwrap().iter().sum::<f64>(), 9.0 * (1.0 + 2.0 + 3.0));
}

#[test]
fn clouds_are_hidden_pinned_replaced_and_closed() {
    let mut window =
        Window::of_files(&[("old/a.xyz", &sheet(9, 3.0)), ("new/a.xyz", &sheet(9, 1.0)), ("t.xyz", &sheet(9, 0.0))]);
    assert!(window.says("old/a.xyz against t.xyz") && window.fact("Hausdorff") == 3.0);
    window.click("Together");
    assert!(window.tells([0.0, 8.0, 3.0], "old/a.xyz, point 8"));
    window.click("Show old/a.xyz");
    assert!(!window.tells([0.0, 8.0, 3.0], "old/a.xyz, point") && window.fact("Hausdorff") == 1.0);

    // The target stays when more is opened, and a file that is opened again is read again.
    window.drop_file("later.xyz", &sheet(9, 5.0));
    assert!(window.says("later.xyz against t.xyz"));
    window.drop_file("later.xyz", &sheet(9, 7.0));
    assert_eq!(window.fact("Hausdorff"), 7.0);
    window.click("Pin new/a.xyz");
    window.click("Close old/a.xyz");
    assert_eq!(window.fact("Hausdorff"), 6.0);
    window.click("Matching");
    assert_eq!(window.fact("Cost").round(), 6.0);
    window.click("Close new/a.xyz");
    assert!(window.says("pin one as the target"));
}

#[test]
fn any_attribute_colours_the_points_and_shows_in_the_tooltip() {
    let mut window =
        Window::of_files(&[("scan.csv", "x,y,z,intensity,kind\n0,0,0,0.25,road\n4,1,0,0.5,car\n1,4,2,0.75,road\n")]);
    assert!(window.tells([4.0, 1.0, 0.0], "kind: car\nintensity: 0.5"));
    let mut pictures = Vec::new();
    for coloring in ["Height", "intensity", "kind"] {
        window.click(coloring);
        let picture = std::fs::read(window.export("Picture…", &format!("{coloring}.png"))).unwrap();
        assert!(!pictures.contains(&picture));
        pictures.push(picture);
    }
}

#[test]
fn a_mesh_is_compared_by_its_surface() {
    let square = "OFF\n4 2 0\n0 0 0\n8 0 0\n8 8 0\n0 8 0\n3 0 1 2\n3 0 2 3\n";
    let window = Window::of_files(&[("sheet.xyz", &sheet(9, 0.0)), ("square.off", square)]);
    // The middle of the square is 5.7 away from its corners.
    assert!(window.fact("Hausdorff") < 0.71 && window.says("square.off is compared by 10,000 points"));
}

#[test]
fn the_straight_views_follow_the_up_axis() {
    for (up, [right, top]) in [(Axis::Z, [0, 2]), (Axis::Y, [0, 1]), (Axis::X, [1, 0])] {
        let folder = folder_with(&[("a.xyz", "0 0 0\n1 1 1\n")]);
        let mut window = Window::with(&options(&folder, &["a.xyz"]).up(up), folder);
        let mut seen = |view: &str, axis: usize| {
            window.click(view);
            let step = window.at(std::array::from_fn(|at| f64::from(at == axis))) - window.at([0.0; 3]);
            [step.x, step.y].map(|along| along.round().clamp(-1.0, 1.0))
        };
        assert_eq!([seen("Front", right), seen("Front", top)], [[1.0, 0.0], [0.0, -1.0]]);
        assert_eq!([seen("Top", top), seen("Side", right)], [[0.0, 0.0]; 2]);
    }
}

#[test]
fn a_slice_shows_what_was_covered() {
    let mut window = Window::of_files(&[("stack.xyz", &[0.0, 1.0, 2.0].map(|lift| sheet(9, lift)).concat())]);
    window.click("Top");
    assert!(window.tells([4.0, 4.0, 0.0], "4.000,  4.000,  2.000"));
    window.click("Slice");
    assert!(window.tells([4.0, 4.0, 0.0], "4.000,  4.000,  1.000"));
    window.slide("At", 0.0);
    assert!(window.tells([4.0, 4.0, 0.0], "4.000,  4.000,  0.000"));
}

#[test]
fn a_sweep_is_framed_whole_and_only_fit_goes_after_a_stray() {
    // As in a lidar sweep, few points lie far out.
    let mut points: Vec<[f32; 3]> = random_points(30_000, 0).iter().map(|&[x, y, z]| [20.0 * x, 20.0 * y, z]).collect();
    let (far, stray) = ([90.0, 10.0, 0.0], [-1e5, 0.0, 0.0]);
    points.extend([far, stray]);
    let folder = folder_with(&[]);
    polykern_io::write_points(folder.path().join("sweep.ply"), &Cloud::from_f32(&points)).unwrap();
    let mut window = Window::with(&options(&folder, &["sweep.ply"]), folder);
    let picture = window.harness.get_by_label_contains("Scene:").rect();
    assert!(picture.contains(window.at(far.map(f64::from))) && !picture.contains(window.at(stray.map(f64::from))));
    window.click("Fit");
    assert!(picture.contains(window.at(stray.map(f64::from))));
}

/// Predictions that lie above their true sheets. One has a point far out, one is damaged, and one has no partner.
fn run_folders() -> TempDir {
    let (flat, outlier) = (sheet(9, 0.0), sheet(9, 0.0) + "4 4 9\n");
    folder_with(&[
        ("predicted/a.xyz", &sheet(9, 1.0)),
        ("predicted/b.xyz", &sheet(9, 2.0)),
        ("predicted/c.xyz", &outlier),
        ("predicted/d.ply", "ply\nnonsense"),
        ("predicted/e.xyz", &flat),
        ("true/a.xyz", &flat),
        ("true/b.xyz", &flat),
        ("true/c.xyz", &flat),
        ("true/d.xyz", &flat),
    ])
}

#[test]
fn two_folders_are_listed_by_score_and_stepped_through() {
    let folder = run_folders();
    let mut window = Window::with(&options(&folder, &["predicted", "true"]), folder);
    assert!(window.says("predicted/b.xyz against true/b.xyz") && window.fact("Hausdorff") == 2.0);
    assert!(window.says("no partner of the same name") && window.says("1 could not be scored"));

    // The side that the user looks from outlasts a step.
    window.click("Top");
    window.click("Next");
    assert!(window.says("predicted/a.xyz against") && window.at([0.0; 3]).distance(window.at([0.0, 0.0, 1.0])) < 0.01);
    window.key(Key::ArrowDown);
    assert_eq!(window.fact("Hausdorff"), 9.0);

    window.harness.get_by_label_contains("failed").click();
    window.wait_for("not a line of a PLY header");
    assert!(!window.says("against"));
    window.click("Previous");
    window.click("Previous");
    window.harness.get_by_role(Role::ComboBox).click();
    window.settle();
    window.harness.get_by_role_and_label(Role::Button, "Hausdorff").click();
    window.settle();
    assert!(window.says("predicted/c.xyz against"));
}

#[test]
fn a_second_folder_is_paired_with_the_first() {
    let folder = run_folders();
    let truth = folder.path().join("true");
    let mut window = Window::with(&options(&folder, &["predicted"]), folder);
    window.click("Next");
    assert!(window.tells([0.0, 0.0, 2.0], "0.000,  0.000,  2.000") && !window.says("against"));
    window.harness.input_mut().dropped_files.push(Arc::new(Dropped(truth)));
    window.settle();
    assert!(window.says("predicted/b.xyz against true/b.xyz"));
}

#[test]
fn transport_uses_the_points_that_a_matching_leaves_out() {
    let mut window = Window::of_files(&[("one.xyz", "0 0 0\n"), ("two.xyz", "0 0 0\n10 0 0\n")]);
    window.click("Matching");
    assert!(
        window.says("have no partner, and add nothing to the cost. Choose Transport") && window.fact("Cost") == 0.0
    );
    window.click("Transport");
    assert!(!window.says("no partner") && window.fact("Cost") == 5.0);
    let moves = window.export_points("Pairs…");
    let column = |at: usize| moves.attributes()[at].column().unwrap().iter();
    assert_eq!(column(2).zip(column(3)).map(|(distance, mass)| distance * mass).sum::<f64>(), 5.0);
}

fn line(count: usize, lift: f64) -> Array2<f64> {
    Array2::from_shape_fn((count, 3), |(at, axis)| [at as f64, 0.0, lift][axis])
}

#[test]
fn a_programs_samples_open_with_their_own_coverage() {
    let mut window = Window::of_scene(plot::samples(&line(11, 0.0), &[0, 1, 2]));
    assert_eq!(window.fact("Radius at k = 3"), 8.0);
    window.slide("Samples", 2.0);
    assert_eq!(window.fact("Radius at k = 2"), 9.0);
    window.click("Farthest points");
    assert_eq!(window.fact("Radius at k = 2"), 5.0);
}

#[test]
fn a_programs_matching_keeps_its_pairs_and_title() {
    let crossed = plot::matching(&line(3, 0.0), &array![[0.0, 0.0, 0.0], [4.0, 0.0, 0.0]], &[1, -1, 0]);
    let mut window = Window::of_scene(crossed.map(|scene| scene.title("Epoch 3")));
    assert!(window.says("Scene: Epoch 3") && window.fact("Mean length") == 3.0);
    window.click("One to one");
    assert_eq!(window.fact("Cost"), 1.0);
    window.click("Clouds");
    assert_eq!(window.fact("Hausdorff"), 2.0);
}

#[test]
fn a_programs_voxels_keep_their_rows_and_values() {
    let mut window = Window::of_scene(plot::voxel_values(&array![[0, 0, 9], [0, 0, 3], [0, 0, 2]], &[0.5, 1.5, 2.5]));
    assert!(window.tells([3.0, 0.0, 0.0], "voxel 1\n3.0000,  0.0000,  0.0000\nvalue: 1.5"));
    let middle = window.at([3.0, 0.0, 0.0]);
    window.press(middle, PointerButton::Primary, 1);
    assert_eq!(window.fact("Voxel 1 gathers"), 2.0);
}

#[test]
fn a_scene_that_no_view_takes_still_shows() {
    let none: [i64; 0] = [];
    for scene in [plot::samples(&line(0, 0.0), &none), plot::voxels(&array![[0, 0, -1], [0, 0, -1]])] {
        assert!(Window::of_scene(scene).says("nothing that a view could work on"));
    }
}

#[test]
fn a_programs_clouds_keep_their_values_and_boxes_and_can_be_compared() {
    let grid = plot::grid([("before", &line(11, 0.0)), ("after", &line(11, 2.0))]);
    let car = array![[5.0, 0.0, 0.0, 40.0, 2.0, 2.0, 0.0]];
    let scores = Vec::from_iter((0..22).map(|at| f64::from(at) / 2.0));
    let mut window = Window::of_scene(grid.and_then(|scene| scene.color("score", &scores)?.boxes("car", &car)));
    assert!(window.tells([3.0, 0.0, 0.0], "before, point 3\n3.000,  0.000,  0.000\nscore: 1.5"));
    // The box reaches far beyond the points, and is framed with them.
    let picture = window.harness.get_by_label_contains("Scene:").rect();
    assert!(picture.contains(window.at([-15.0, 0.0, 0.0])));
    window.click("Pin after");
    assert_eq!(window.fact("Hausdorff"), 2.0);
}
