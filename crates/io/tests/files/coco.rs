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
    assert_eq!(read(&FILE.replace("\"kite\"", "null")).unwrap()[0].annotations[0].category, "1");
    assert_eq!(boxless.bounds, [5.0, 5.0, 9.0, 8.0]);
}

#[test]
fn faults_are_named_with_their_place() {
    assert!(read(&FILE[..200]).unwrap_err().contains("line 4"));
    assert!(read(&FILE.replace("\"7\"", "8")).unwrap_err().contains("annotations[0] is of image 8"));
    assert!(read(&FILE.replace("7, 8]", "7]")).unwrap_err().contains("annotations[2] has a polygon of 5"));
}

#[test]
fn faults_are_told_in_the_words_of_the_file() {
    let faults = [
        (FILE.replace("\"width\": \"64\", ", ""), "images[0] has no \"width\""),
        (FILE.replace("48}", "[48]}"), "images[0] has the \"height\" [48], not a number"),
        (FILE.replace("[1, 2, 3, 4]", "[1, 2, 3]"), "annotations[0] has the \"bbox\" [1,2,3], not x, y"),
        (FILE.replace("[1, 2, 3, 4]", "[NaN, 2, 3, 4]"), "line 4, column 48: this is not valid JSON, near"),
        (FILE.replace("[5, 5, 9, 6, 7, 8]", "true"), "annotations[2] has the \"segmentation\" true"),
        (FILE.replace("\"counts\": [1, 2]", "\"counts\": [1, 4000]"), "add up to 4001"),
        (FILE.replace("\"counts\": [1, 2]", "\"counts\": \"b'12'\""), "after .decode()"),
        (
            FILE.replace("\"annotations\"", "\"objects\""),
            "no \"annotations\" among [\"categories\", \"images\", \"objects\"]",
        ),
        (r#"{"images": {}, "annotations": []}"#.into(), "\"images\" is not a list"),
        (r#"[{"image_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}]"#.into(), "COCO results file"),
        (r#"{"shapes": [], "imagePath": "a.jpg"}"#.into(), "LabelMe file"),
    ];
    for (text, expected) in faults {
        let message = read(&text).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn run_length_masks_are_read_in_both_spellings() {
    // The string's fourth and fifth numbers are differences: -38 and 24.
    for counts in ["[3, 40, 5, 2, 29, 1]", "\"3X15jNh0O\""] {
        let mask = format!(r#"{{"size": [8, 10], "counts": {counts}}}"#);
        let images = read(&FILE.replace("[5, 5, 9, 6, 7, 8]", &mask)).unwrap();
        let object = &images[0].annotations[2];
        let mask = object.mask.as_ref().unwrap();
        let inside = Vec::from_iter((0..90).filter(|at| mask.contains(at / 8, at % 8)));
        assert_eq!(inside, Vec::from_iter((3..43).chain([48, 49, 79])), "{counts}");
        assert_eq!((mask.size(), mask.area(), object.bounds), ([10, 8], 43, [0.0, 0.0, 10.0, 8.0]));
    }
    let images = read(FILE).unwrap();
    let short = images[0].annotations[1].mask.as_ref().unwrap();
    assert_eq!((short.bounds(), short.contains(0, 3)), (Some([0.0, 1.0, 1.0, 3.0]), false));
}
