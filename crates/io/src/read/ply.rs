//! PLY, as text and in both byte orders. Elements other than the vertices and faces are checked and skipped.

use super::lines::{HeaderLines, content_lines, extra_row, parse_count, push_row, text_column};
use crate::cloud::{Attribute, Cloud};
use crate::column::{Column, Scalar};
use crate::error::{Parsed, cut_off, excerpt, records};
use crate::surface::{self, Faces};
use crate::text;

struct Property {
    name: String,
    scalar: Scalar,
    /// The type of a list's length.
    list: Option<Scalar>,
}

struct Element {
    name: String,
    count: u64,
    properties: Vec<Property>,
}

impl Element {
    fn is_vertex(&self) -> bool {
        self.name.eq_ignore_ascii_case("vertex")
    }

    /// The place of the list of a face's vertices among the properties.
    fn corners(&self) -> Option<usize> {
        let is_corners = |property: &Property| property.list.is_some() && property.name.starts_with("vertex_ind");
        self.properties.iter().position(is_corners).filter(|_| self.name == "face")
    }

    fn scalars(&self) -> impl Iterator<Item = &Property> {
        self.properties.iter().filter(|property| property.list.is_none())
    }

    fn rows(&self) -> String {
        format!("{} rows", excerpt(&self.name))
    }
}

pub(super) fn read(file: &[u8]) -> Parsed<Cloud> {
    let mut lines = HeaderLines::new(file);
    let (big_endian, mut elements) = header(&mut lines)?;
    elements.retain(|element| !element.properties.is_empty());
    let Some(vertex) = elements.iter().rfind(|element| element.is_vertex()) else {
        return Err("the PLY header has no vertex element with properties".into());
    };
    let mut faces = Faces::default();
    let columns = match big_endian {
        Some(big_endian) => binary(file, lines.offset, &elements, big_endian, &mut faces)?,
        None => ascii(&text::decode(&file[lines.offset..]), lines.line, &elements, &mut faces)?,
    };
    let named = vertex.scalars().zip(columns).map(|(property, column)| Attribute::numbers(&property.name, column));
    Cloud::from_mesh(named.collect(), &faces)
}

/// The byte order (none for text) and the elements.
fn header(lines: &mut HeaderLines) -> Parsed<(Option<bool>, Vec<Element>)> {
    let mut format = None;
    let mut elements: Vec<Element> = Vec::new();
    while let Some(line) = lines.next() {
        let lower = line.to_ascii_lowercase();
        let words: Vec<&str> = lower.split_whitespace().collect();
        let unknown = || format!("line {}: {} is not a line of a PLY header", lines.line, excerpt(&line));
        match words[..] {
            [] | ["ply"] | ["comment" | "obj_info", ..] => {}
            [first, ..] if first.starts_with('#') => {}
            ["format", "ascii", ..] => format = Some(None),
            ["format", "binary_little_endian", ..] => format = Some(Some(false)),
            ["format", "binary_big_endian", ..] => format = Some(Some(true)),
            ["element", name, count] => {
                elements.push(Element {
                    name: name.into(),
                    count: parse_count(count, lines.line)?,
                    properties: vec![],
                });
            }
            ["property", "list", length, item, name] => {
                let (Some(element), Some(length), Some(scalar)) = (elements.last_mut(), scalar(length), scalar(item))
                else {
                    return Err(unknown());
                };
                element.properties.push(Property { name: name.into(), scalar, list: Some(length) });
            }
            ["property", kind, _, ..] => {
                let (element, scalar) = elements.last_mut().zip(scalar(kind)).ok_or_else(unknown)?;
                let name = line.split_whitespace().skip(2).collect::<Vec<_>>().join(" ");
                element.properties.push(Property { name, scalar, list: None });
            }
            ["end_header"] => return Ok((format.ok_or("the PLY header has no format line")?, elements)),
            _ => return Err(unknown()),
        }
    }
    Err(format!("the file ends at line {}, before end_header; it is cut off", lines.line))
}

fn scalar(name: &str) -> Option<Scalar> {
    Some(match name {
        "char" | "int8" => Scalar::I8,
        "uchar" | "uint8" | "bool" => Scalar::U8,
        "short" | "int16" => Scalar::I16,
        "ushort" | "uint16" => Scalar::U16,
        "int" | "int32" => Scalar::I32,
        "uint" | "uint32" => Scalar::U32,
        "int64" => Scalar::I64,
        "uint64" => Scalar::U64,
        "float" | "float32" => Scalar::F32,
        "double" | "float64" => Scalar::F64,
        _ => return None,
    })
}

fn ascii(body: &str, mut last_line: usize, elements: &[Element], faces: &mut Faces) -> Parsed<Vec<Column>> {
    let mut lines = content_lines(body, last_line + 1);
    let mut columns = Vec::new();
    let mut values = Vec::new();
    for element in elements {
        if element.is_vertex() {
            columns = element.scalars().map(|property| text_column(&property.name, property.scalar)).collect();
        }
        for row in 0..element.count {
            let end = || cut_off(&format!("line {last_line}"), row as usize, element.count, &element.rows());
            let (number, line) = lines.next().ok_or_else(end)?;
            last_line = number;
            let mut words = line.split_whitespace();
            if let Some(at) = element.corners() {
                for property in &element.properties[..at] {
                    let length = words.next().and_then(|word| word.parse().ok()).filter(|_| property.list.is_some());
                    words.by_ref().take(length.unwrap_or(0)).for_each(drop);
                }
                faces.push_counted(words.by_ref());
            }
            if !element.is_vertex() {
                continue;
            }
            values.clear();
            for property in &element.properties {
                match (words.next(), property.list) {
                    (Some(length), Some(_)) => {
                        words.by_ref().take(parse_count(length, number)? as usize).for_each(drop)
                    }
                    (Some(word), _) if word.eq_ignore_ascii_case("true") => values.push("1"),
                    (Some(word), _) if word.eq_ignore_ascii_case("false") => values.push("0"),
                    (word, _) => values.extend(word),
                }
            }
            values.extend(words);
            push_row(&mut columns, &values, number)?;
        }
    }
    match lines.next() {
        Some((number, _)) => Err(extra_row(number)),
        None => Ok(columns),
    }
}

fn binary(
    file: &[u8],
    mut offset: usize,
    elements: &[Element],
    big_endian: bool,
    faces: &mut Faces,
) -> Parsed<Vec<Column>> {
    let mut columns = Vec::new();
    for element in elements {
        let stride = element.scalars().map(|property| property.scalar.size()).sum();
        let packed;
        let rows = if element.properties.iter().any(|property| property.list.is_some()) {
            packed = without_lists(file, &mut offset, element, big_endian, faces)?;
            &packed
        } else {
            let rows = records(file, offset, element.count, stride, &element.rows())?;
            offset += rows.len();
            rows
        };
        if element.is_vertex() {
            let mut end = 0;
            let column = |property: &Property| {
                let start = end;
                end += property.scalar.size();
                Column::from_records(property.scalar, rows, stride, start, big_endian)
            };
            columns = element.scalars().map(column).collect();
        }
    }
    Ok(columns)
}

/// Walks over rows of varying size, and returns their scalar properties back to back. It collects faces too.
fn without_lists(
    file: &[u8],
    offset: &mut usize,
    element: &Element,
    big_endian: bool,
    faces: &mut Faces,
) -> Parsed<Vec<u8>> {
    let mut rest = &file[*offset..];
    let (mut packed, corners) = (Vec::new(), element.corners());
    for row in 0..element.count {
        let end = || cut_off(&format!("byte {}", file.len()), row as usize, element.count, &element.rows());
        let mut take = |size: usize| rest.split_off(..size).ok_or_else(end);
        for (at, property) in element.properties.iter().enumerate() {
            let Some(length) = property.list else {
                packed.extend(take(property.scalar.size())?);
                continue;
            };
            let digits = take(length.size())?.iter();
            let append = |sum: usize, byte: &u8| sum << 8 | usize::from(*byte);
            let items = if big_endian { digits.fold(0, append) } else { digits.rfold(0, append) };
            let list = take(items.saturating_mul(property.scalar.size()))?;
            if corners == Some(at) {
                let rows = Column::from_records(property.scalar, list, property.scalar.size(), 0, big_endian);
                faces.push(rows.iter().map(surface::row));
            }
        }
    }
    *offset = file.len() - rest.len();
    Ok(packed)
}
