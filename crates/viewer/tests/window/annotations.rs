//! The views of boxes and masks.

use egui::accesskit::Role;
use egui::{Key, PointerButton};
use egui_kittest::kittest::Queryable;
use ndarray::{Array2, array};
use polykern::DeviceName;
use polykern_viewer::app::{self, Options, ViewName, Viewer};
use polykern_viewer::{Scene, plot};

use super::Window;

const COCO: &str = r#"{"images": [{"id": 1, "file_name": "a.png", "width": 200, "height": 200}],
    "categories": [{"id": 1, "name": "tile"}, {"id": 2, "name": "wedge"}], "annotations": [
    {"image_id": 1, "category_id": 1, "segmentation": [[20, 20, 84, 20, 84, 84, 20, 84]]},
    {"image_id": 1, "category_id": 2, "segmentation": [[150, 150, 158, 150.3, 158, 154]]}]}"#;

/// Four images, of which the second and the fourth have an object that the usual anchors miss.
const DATA_SET: &str = r#"{"images": [{"id": 1, "width": 200, "height": 200}, {"id": 2, "width": 300, "height": 200},
    {"id": 3, "width": 200, "height": 200}, {"id": 4, "width": 200, "height": 200}],
    "categories": [{"id": 1, "name": "tile"}, {"id": 2, "name": "pole"}], "annotations": [
    {"image_id": 1, "category_id": 1, "bbox": [20, 20, 64, 64]},
    {"image_id": 2, "category_id": 1, "bbox": [50, 50, 8, 8]},
    {"image_id": 3, "category_id": 1, "bbox": [20, 20, 32, 32]},
    {"image_id": 3, "category_id": 2, "bbox": [5, 5, 2, 2], "iscrowd": 1},
    {"image_id": 4, "category_id": 2, "bbox": [48, 8, 16, 160]}]}"#;

impl Window {
    fn enter(&mut self, label: &str, text: &str) {
        self.harness.get_by_role_and_label(Role::TextInput, label).focus();
        self.settle();
        self.harness.get_by_role_and_label(Role::TextInput, label).set_text_value_accesskit(text);
        self.settle();
        self.harness.key_press(Key::Enter);
        self.settle();
    }

    /// The rows of an exported table, without quotes.
    fn export_rows(&mut self, item: &str) -> Vec<String> {
        std::fs::read_to_string(self.export(item, "rows.csv"))
            .unwrap()
            .lines()
            .skip(1)
            .map(|row| row.replace('"', ""))
            .collect()
    }
}

fn shown(scene: Scene) -> Window {
    let scene = Scene::receive(&serde_json::to_vec(&scene).unwrap()[..]).unwrap();
    let viewer = Viewer::new(&Options::default().device(DeviceName::Cpu).scene(scene)).unwrap();
    let mut window = Window::start(viewer, tempfile::tempdir().unwrap());
    window.settle();
    window
}

pub fn masks(device: DeviceName) {
    let mut window = Window::open(device, ViewName::Masks, &[("coco.json", COCO)]);
    let middle = window.at([24.5, 20.5, 0.0]);
    window.hover(middle);
    assert!(window.says("row 20, column 24\ncoverage: 1"));

    let [corner, inside, edge] = [[4.0, 4.0, 0.0], [20.0, 20.0, 0.0], [45.0, 24.0, 0.0]].map(|place| window.at(place));
    window.drag(corner, inside, PointerButton::Primary);
    // Two triangles of 40 × 16 / 2 have left a square of 40 × 40.
    assert!((window.fact("IoU") - 0.6).abs() < 0.01 && window.fact("Dice loss") > 0.1);
    window.press(edge, PointerButton::Primary, 2);
    assert_eq!(window.fact("Vertices"), 5.0);
    window.press(edge, PointerButton::Secondary, 1);
    assert_eq!(window.fact("Vertices"), 4.0);
    window.click("Fit the polygon");
    assert!(window.fact("IoU") > 0.99);
    window.click("Next");
    assert_eq!(window.fact("Vertices"), 3.0);
}

pub fn boxes(device: DeviceName) {
    let mut window = Window::open(device, ViewName::Boxes, &[("coco.json", COCO)]);
    assert!(window.says("No anchor matches wedge"));
    window.click("Rescue each box's best anchors");
    assert!(!window.says("No anchor") && window.says("0 of 2 objects get no anchor"));
    window.click("Rescue each box's best anchors");
    let [corner, wider] = [[158.0, 154.0, 0.0], [182.0, 182.0, 0.0]].map(|place| window.at(place));
    window.drag(corner, wider, PointerButton::Primary);
    assert!(!window.says("No anchor"));
    window.slide("Positive from an IoU of", 0.95);
    assert!(window.says("No anchor matches tile"));
}

#[test]
fn a_polygon_is_edited_and_fitted() {
    masks(DeviceName::Cpu);
}

#[test]
fn a_box_without_anchors_is_rescued_or_dragged_larger() {
    boxes(DeviceName::Cpu);
}

#[test]
fn an_annotation_stays_put_and_is_exported_in_the_images_coordinates() {
    let mut window = Window::open(DeviceName::Cpu, ViewName::Masks, &[("coco.json", COCO)]);
    window.click("Next");
    window.click("Fit the polygon");
    assert_eq!((window.fact("IoU"), window.fact("Dice loss")), (1.0, 0.0));
    let vertices = window.export_points("Vertices…");
    assert_eq!(vertices.points(), [[150.0, 150.0, 0.0], [158.0, 150.3, 0.0], [158.0, 154.0, 0.0]]);
}

#[test]
fn a_run_length_mask_gets_a_polygon() {
    // Rows 1 to 3 of columns 2 and 3.
    let file = r#"{"images": [{"id": 1, "width": 6, "height": 5}], "annotations": [
        {"image_id": 1, "category_id": 1, "segmentation": {"size": [5, 6], "counts": [11, 3, 2, 3, 11]}}]}"#;
    let mut window = Window::open(DeviceName::Cpu, ViewName::Masks, &[("coco.json", file)]);
    assert_eq!(window.fact("IoU"), 1.0);
    let vertices = window.export_points("Vertices…");
    assert_eq!(vertices.points(), [[2.0, 1.0, 0.0], [4.0, 1.0, 0.0], [4.0, 4.0, 0.0], [2.0, 4.0, 0.0]]);
}

#[test]
fn unmatched_objects_are_counted_visited_and_cured_by_other_anchors() {
    let mut window = Window::open(DeviceName::Cpu, ViewName::Boxes, &[("coco.json", DATA_SET)]);
    assert!(window.says("2 of 4 objects get no anchor") && !window.says("No anchor"));
    for name in ["tile", "pole", "tile"] {
        window.click("Next unmatched");
        assert!(window.says(&format!("No anchor matches {name}")));
    }
    window.harness.get_by_role_and_label(Role::Button, "pole").click();
    window.settle();
    window.click("Next unmatched pole");
    assert!(window.says("No anchor matches pole"));
    let rows = window.export_rows("Objects of all images…");
    assert!(rows.len() == 4 && rows[3].starts_with("4,pole,medium,48") && rows[3].ends_with(",0"), "{rows:?}");

    window.enter("Sizes", "8, 32, 64");
    assert!(window.says("1 of 4 objects"));
    window.enter("Ratios", "1, 1:10");
    assert!(window.says("Ratios has \"1:10\"") && window.says("1 of 4 objects"));
    window.enter("Ratios", "1, 10");
    assert!(window.says("0 of 4 objects") && !window.says("No anchor"));
}

#[test]
fn the_photo_is_behind_both_views() {
    let mut window = Window::open(DeviceName::Cpu, ViewName::Boxes, &[("coco.json", COCO)]);
    let folder = window.folder.path().to_owned();
    let red_pixels = |view: ViewName| {
        let options = Options::default().files(vec![folder.join("coco.json")]).images(folder.clone());
        let rgb = app::screenshot(&options.view(view).device(DeviceName::Cpu).size([700, 400])).unwrap().rgb();
        rgb.as_chunks().0.iter().filter(|&&[r, g, b]| r > 120 && g < 20 && b < 20).count()
    };
    window.enter("Folder of the photos", folder.to_str().unwrap());
    assert!(window.says("This folder has no a.png") && red_pixels(ViewName::Boxes) == 0);

    let save = |width| image::RgbImage::from_pixel(width, 50, [255, 0, 0].into()).save(folder.join("a.png")).unwrap();
    save(50);
    assert!(red_pixels(ViewName::Boxes) > 10_000 && red_pixels(ViewName::Masks) > 5000);
    save(80);
    window.click("Masks");
    assert!(window.says("a.png is 80 × 50, but its annotations are for 200 × 200"));
}

#[test]
fn a_programs_matches_stay_until_a_control_changes() {
    let (boxes, anchors) = (array![[0, 0, 10, 10]], array![[0, 0, 10, 11], [20, 20, 30, 30]]);
    let mut window = shown(plot::boxes(&boxes, &anchors, &[-1, -1], None).unwrap());
    assert!(window.says("No anchor matches box 0"));
    window.slide("Positive from an IoU of", 0.7);
    assert!(window.says("1 boxes and 2 anchors") && !window.says("No anchor"));
}

#[test]
fn a_programs_polygon_is_fitted_to_its_mask() {
    let image = Array2::from_shape_fn((16, 32), |(y, x)| (4..12).contains(&y) && (8..24).contains(&x));
    let polygon = array![[8, 4], [20, 4], [20, 12], [8, 12]];
    let mut window = shown(plot::mask(&image).unwrap().polygon("start", &polygon).unwrap());
    assert_eq!(window.fact("IoU"), 0.75);
    window.click("Fit the polygon");
    let corner = window.export_points("Vertices…").points()[2];
    assert!((corner[0] - 24.0).abs() < 0.1 && (corner[1] - 12.0).abs() < 0.1, "{corner:?}");
}
