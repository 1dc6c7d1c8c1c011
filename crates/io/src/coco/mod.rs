//! COCO instance annotations.

mod mask;

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;
use serde_json::value::RawValue;

pub use self::mask::RunLengthMask;
use crate::error::{Error, Parsed, Result, excerpt};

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
    /// Its run-length mask, if it has one in place of polygons.
    pub mask: Option<RunLengthMask>,
    /// Whether it marks a crowd.
    pub crowd: bool,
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

/// Converters from XML formats often leave a number as a string.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| number.is_finite())
}

fn numbers(list: &Value) -> Option<Vec<f64>> {
    list.as_array()?.iter().map(number).collect()
}

/// A value as the file spells it, made short for a message.
fn shown(value: &Value) -> String {
    let text = value.to_string();
    text.char_indices().nth(40).map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

fn required<'a>(entry: &'a Value, field: &str) -> Parsed<&'a Value> {
    entry.get(field).filter(|value| !value.is_null()).ok_or_else(|| format!("has no {field:?}"))
}

/// The box around two boxes.
fn around(a: [f64; 4], b: [f64; 4]) -> [f64; 4] {
    [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])]
}

/// The top level of the file. Its lists stay text until they are visited, so that a large file takes little memory.
struct Sections<'a>(HashMap<String, &'a RawValue>);

impl<'a> Sections<'a> {
    fn new(text: &'a str) -> Parsed<Self> {
        let sections = serde_json::from_str(text).map(Self).map_err(|error| not_an_object(text, &error))?;
        let has = |name: &str| sections.0.contains_key(name);
        match ["images", "annotations"].into_iter().find(|name| !has(name)) {
            None => Ok(sections),
            Some(_) if has("shapes") && has("imagePath") => {
                Err("this is a LabelMe file, which polykern does not read; \
                                                                 convert its folder to COCO with `labelme2coco FOLDER`"
                    .into())
            }
            Some(_) if has("features") && has("type") => {
                Err("this is GeoJSON, not COCO annotations; convert its points to CSV with `ogr2ogr`".into())
            }
            Some(missing) => {
                let mut names: Vec<String> = sections.0.keys().map(|name| excerpt(name)).collect();
                names.sort();
                names.truncate(8);
                Err(format!("there is no {missing:?} among [{}]; {EXPECTED}", names.join(", ")))
            }
        }
    }

    /// Visits the entries of a list, and puts an entry's place before its error.
    fn for_each(&self, name: &str, mut visit: impl FnMut(&Value) -> Parsed<()>) -> Parsed<()> {
        let list = self.0.get(name).map_or("[]", |list| list.get());
        let entries: Option<Vec<&RawValue>> = serde_json::from_str(list)
            .map_err(|_| format!("{name:?} is not a list: it starts with {}", excerpt(list)))?;
        for (at, entry) in entries.into_iter().flatten().enumerate() {
            match serde_json::from_str(entry.get()) {
                Ok(entry @ Value::Object(_)) => visit(&entry),
                Ok(other) => Err(format!("is {}, not an object", shown(&other))),
                Err(_) => Err("holds a number that is too large, a broken character or too many levels".into()),
            }
            .map_err(|message| format!("{name}[{at}] {message}"))?;
        }
        Ok(())
    }
}

const EXPECTED: &str = "a COCO annotation file is one object with the lists \"images\" and \"annotations\"";

fn not_an_object(text: &str, error: &serde_json::Error) -> String {
    let (line, column) = (error.line(), error.column());
    if text.trim().is_empty() {
        "the file is empty".into()
    } else if error.is_eof() {
        format!("the file ends at line {line}, before its JSON does; it is cut off, so copy or export it again")
    } else if error.is_syntax() {
        let row = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let near = excerpt(&row[row.floor_char_boundary(column.saturating_sub(20))..]);
        format!("line {line}, column {column}: this is not valid JSON, near {near}; correct it or export it again")
    } else if text.trim_start().starts_with('[') && text.contains("\"image_id\"") {
        "this is a COCO results file: a list of detections with no \"images\"; put the list under \"annotations\" in a \
         copy of the data set's annotation file"
            .into()
    } else {
        format!("the file starts with {}; {EXPECTED}", excerpt(text))
    }
}

fn parse(text: &str) -> Parsed<Vec<CocoImage>> {
    let sections = Sections::new(text)?;
    let (mut categories, mut image_indices, mut images) = (HashMap::new(), HashMap::new(), Vec::new());
    sections.for_each("categories", |category| {
        let id = required(category, "id")?;
        categories.insert(key(id), key(required(category, "name").unwrap_or(id)));
        Ok(())
    })?;
    sections.for_each("images", |image| {
        let id = required(image, "id")?;
        if image_indices.insert(key(id), images.len()).is_some() {
            return Err(format!("has the \"id\" {}, as an earlier image does; give each its own", shown(id)));
        }
        let side = |name: &str| {
            let side = required(image, name)?;
            number(side).ok_or_else(|| format!("has the {name:?} {}, not a number of pixels", shown(side)))
        };
        let name = key(required(image, "file_name").unwrap_or(id));
        images.push(CocoImage { name, width: side("width")?, height: side("height")?, annotations: Vec::new() });
        Ok(())
    })?;
    sections.for_each("annotations", |object| {
        let id = required(object, "image_id")?;
        let unlisted = || format!("is of image {}, which \"images\" does not list", shown(id));
        let image: &mut CocoImage = &mut images[*image_indices.get(&key(id)).ok_or_else(unlisted)?];
        image.annotations.push(annotation(object, [image.width, image.height], &categories)?);
        Ok(())
    })?;
    Ok(images)
}

fn annotation(object: &Value, image_size: [f64; 2], categories: &HashMap<String, String>) -> Parsed<Annotation> {
    if object.get("segments_info").is_some() {
        return Err("has \"segments_info\", so this is a COCO panoptic file; open the instances file instead".into());
    }
    let (polygons, mask) = match &object["segmentation"] {
        Value::Null => (Vec::new(), None),
        Value::Object(fields) if fields.is_empty() => (Vec::new(), None),
        mask @ Value::Object(_) => (Vec::new(), Some(RunLengthMask::parse(mask, image_size)?)),
        rings => (polygons(rings)?, None),
    };
    let bbox = &object["bbox"];
    let bounds = match if bbox.is_null() { Some(Vec::new()) } else { numbers(bbox) }.as_deref() {
        Some(&[x, y, width, height]) => Some([x, y, x + width, y + height]),
        Some([]) => polygons.iter().flatten().map(|&[x, y]| [x, y, x, y]).reduce(around),
        _ => return Err(format!("has the \"bbox\" {}, not x, y, width and height", shown(bbox))),
    };
    let bounds = bounds.or_else(|| Some(mask.as_ref()?.bounds().unwrap_or_default()));
    let category = key(&object["category_id"]);
    Ok(Annotation {
        bounds: bounds.ok_or("has neither a \"bbox\" nor a \"segmentation\"")?,
        category: categories.get(&category).cloned().unwrap_or(category),
        polygons,
        mask,
        crowd: matches!(key(&object["iscrowd"]).as_str(), "1" | "true"),
    })
}

/// Lists of coordinates, or one such list alone.
fn polygons(segmentation: &Value) -> Parsed<Vec<Vec<[f64; 2]>>> {
    let several = || segmentation.as_array()?.iter().map(numbers).collect();
    let rings: Vec<Vec<f64>> = numbers(segmentation).map(|ring| vec![ring]).or_else(several).ok_or_else(|| {
        format!(
            "has the \"segmentation\" {}, not lists of coordinates or an object with \"counts\"",
            shown(segmentation)
        )
    })?;
    let polygon = |ring: &Vec<f64>| match ring.as_chunks() {
        (vertices, []) => Ok(vertices.to_vec()),
        _ => Err(format!("has a polygon of {} coordinates, which do not pair up as x and y", ring.len())),
    };
    rings.iter().filter(|ring| !ring.is_empty()).map(polygon).collect()
}
