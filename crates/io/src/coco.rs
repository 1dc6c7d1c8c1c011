//! COCO instance annotations.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::error::{Error, Parsed, Result};

/// An image and its annotations.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CocoImage {
    /// Its file name, or else its id.
    pub name: String,
    /// Its width in pixels.
    pub width: f64,
    /// Its height in pixels.
    pub height: f64,
    /// Its objects, in the file's order.
    pub annotations: Vec<Annotation>,
}

/// One object in an image.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Annotation {
    /// The name of its category, or else the category's id.
    pub category: String,
    /// Its box as x₁, y₁, x₂, y₂.
    pub bounds: [f64; 4],
    /// Its polygons as (x, y) vertices. A run-length mask has none.
    pub polygons: Vec<Vec<[f64; 2]>>,
    /// Whether it marks a crowd.
    pub crowd: bool,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with \"images\" and \"annotations\"")]
struct File {
    images: Vec<Image>,
    annotations: Vec<Object>,
    #[serde(default)]
    categories: Vec<Category>,
}

#[derive(Deserialize)]
struct Image {
    id: Value,
    file_name: Option<String>,
    #[serde(deserialize_with = "image_side")]
    width: f64,
    #[serde(deserialize_with = "image_side")]
    height: f64,
}

/// Converters from XML formats often leave a size as a string.
fn image_side<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<f64, D::Error> {
    let side = Value::deserialize(deserializer)?;
    let number = side.as_f64().or_else(|| side.as_str()?.trim().parse().ok()).filter(|side| side.is_finite());
    number.ok_or_else(|| serde::de::Error::custom(format!("an image's side is {side}, not a number of pixels")))
}

#[derive(Deserialize)]
struct Category {
    id: Value,
    name: String,
}

#[derive(Deserialize)]
struct Object {
    image_id: Value,
    #[serde(default)]
    category_id: Value,
    bbox: Option<Vec<f64>>,
    segmentation: Option<Segmentation>,
    #[serde(default)]
    iscrowd: Value,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a segmentation must be lists of coordinates, or an object with \"counts\"")]
enum Segmentation {
    Polygons(Vec<Vec<f64>>),
    Polygon(Vec<f64>),
    RunLengths(HashMap<String, serde::de::IgnoredAny>),
}

/// Reads a COCO annotation file.
///
/// # Errors
/// If the file cannot be read or is not COCO's JSON. The message gives the place.
pub fn read_coco(path: impl AsRef<Path>) -> Result<Vec<CocoImage>> {
    let path = path.as_ref();
    let bytes = std::fs::read(path).map_err(|cause| Error::io("read", path, cause))?;
    parse(&crate::text::decode(&bytes)).map_err(|message| Error::invalid(path, message))
}

/// Tools write an id as 7, 7.0 or "7".
fn key(id: &Value) -> String {
    id.as_str().map_or_else(|| id.to_string().trim_end_matches(".0").to_owned(), str::to_owned)
}

fn parse(text: &str) -> Parsed<Vec<CocoImage>> {
    let file: File =
        serde_json::from_str(text).map_err(|cause| format!("this is not a whole COCO annotation file: {cause}"))?;
    let categories: HashMap<String, String> = file.categories.into_iter().map(|one| (key(&one.id), one.name)).collect();
    let mut image_indices = HashMap::new();
    let mut images = Vec::new();
    for Image { id, file_name, width, height } in file.images {
        if image_indices.insert(key(&id), images.len()).is_some() {
            return Err(format!("two images have the id {id}; give each its own"));
        }
        images.push(CocoImage { name: file_name.unwrap_or_else(|| key(&id)), width, height, annotations: Vec::new() });
    }
    for (at, object) in file.annotations.into_iter().enumerate() {
        let place = |message: String| format!("annotations[{at}] {message}");
        let image = image_indices.get(&key(&object.image_id));
        let &image =
            image.ok_or_else(|| place(format!("is of image {}, which \"images\" does not list", object.image_id)))?;
        images[image].annotations.push(annotation(object, &categories).map_err(place)?);
    }
    Ok(images)
}

fn annotation(object: Object, categories: &HashMap<String, String>) -> Parsed<Annotation> {
    let rings = match object.segmentation {
        Some(Segmentation::Polygons(rings)) => rings,
        Some(Segmentation::Polygon(ring)) => vec![ring],
        Some(Segmentation::RunLengths(mask)) if !mask.is_empty() && !mask.contains_key("counts") => {
            return Err("has a mask with no \"counts\"".into());
        }
        _ => Vec::new(),
    };
    let polygon = |ring: &Vec<f64>| match ring.as_chunks() {
        (vertices, []) => Ok(vertices.to_vec()),
        _ => Err(format!("has a polygon of {} coordinates, which do not pair up as x and y", ring.len())),
    };
    let polygons: Vec<Vec<[f64; 2]>> =
        rings.iter().filter(|ring| !ring.is_empty()).map(polygon).collect::<Parsed<_>>()?;
    let around = |a: [f64; 4], b: [f64; 4]| [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])];
    let bounds = match object.bbox.unwrap_or_default()[..] {
        [x, y, width, height] => Some([x, y, x + width, y + height]),
        [] => polygons.iter().flatten().map(|&[x, y]| [x, y, x, y]).reduce(around),
        _ => None,
    };
    let category = key(&object.category_id);
    Ok(Annotation {
        bounds: bounds.ok_or("needs a \"bbox\" of x, y, width and height")?,
        category: categories.get(&category).cloned().unwrap_or(category),
        polygons,
        crowd: matches!(key(&object.iscrowd).as_str(), "1" | "true"),
    })
}
