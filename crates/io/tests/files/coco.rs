use polykern_io::{CocoImage, read_coco};

const FILE: &str = r#"{"images": [{"id": 7, "file_name": "a.jpg", "width": "64", "height": 48}],
"categories": [{"id": 1, "name": "kite"}],
"annotations": [
  {"image_id": "7", "category_id": 1, "bbox": [1, 2, 3, 4], "segmentation": [[1, 2, 4, 2, 4, 6]], "iscrowd": 0},
  {"image_id": 7, "category_id": 2, "bbox": [0, 0, 9, 9], "segmentation": {"counts": [1, 2], "size": [48, 64]}, "iscrowd": 1},
  {"image_id": 7.0, "category_id": 1, "segmentation": [5, 5, 9, 6, 7, 8]}]}"#;

fn read(text: &str) -> Result<Vec<CocoImage>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    read_coco(&file).map_err(|error| error.to_string())
}

#[test]
fn annotations_join_their_images_and_categories() {
    let images = read(&format!("\u{feff}{FILE}")).unwrap();
    let [kite, crowd, boxless] = &images[0].annotations[..] else { panic!("{images:?}") };
    assert_eq!((images[0].name.as_str(), images[0].width), ("a.jpg", 64.0));
    assert_eq!((kite.category.as_str(), kite.bounds, kite.crowd), ("kite", [1.0, 2.0, 4.0, 6.0], false));
    assert_eq!(kite.polygons, [[[1.0, 2.0], [4.0, 2.0], [4.0, 6.0]]]);
    assert_eq!((crowd.category.as_str(), crowd.polygons.len(), crowd.crowd), ("2", 0, true));
    assert_eq!(boxless.bounds, [5.0, 5.0, 9.0, 8.0]);
}

#[test]
fn faults_are_named_with_their_place() {
    assert!(read(&FILE[..200]).unwrap_err().contains("line 4"));
    assert!(read(&FILE.replace("\"7\"", "8")).unwrap_err().contains("annotations[0] is of image 8"));
    assert!(read(&FILE.replace("7, 8]", "7]")).unwrap_err().contains("annotations[2] has a polygon of 5"));
}
