//! The Point Cloud Library's format: text, binary, and LZF-compressed columns.

use super::lines::{HeaderLines, content_lines, extra_row, parse_count, push_row, text_column};
use crate::cloud::{Attribute, Cloud};
use crate::column::{Column, Scalar};
use crate::error::{Parsed, cut_off, excerpt, records};
use crate::origin::{Origin, PcdHeader};
use crate::text;

/// LZF's longest match is 264 bytes, coded in 3.
const BEST_COMPRESSION: usize = 88;
const MAX_VALUES_IN_A_POINT: u64 = 1 << 16;

struct Field {
    name: String,
    scalar: Scalar,
    count: usize,
}

impl Field {
    fn size(&self) -> usize {
        self.scalar.size() * self.count
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let plain = self.count == 1 || self.name == "_";
        (0..self.count).map(move |at| if plain { self.name.clone() } else { format!("{}_{at}", self.name) })
    }

    fn columns(&self, records: &[u8], stride: usize, offset: usize) -> impl Iterator<Item = Column> {
        (0..self.count)
            .map(move |at| Column::from_records(self.scalar, records, stride, offset + at * self.scalar.size(), false))
    }
}

struct Header {
    fields: Vec<Field>,
    points: u64,
    data: String,
    viewpoint: String,
}

pub(super) fn read(file: &[u8]) -> Parsed<Cloud> {
    let mut lines = HeaderLines::new(file);
    let header = header(&mut lines)?;
    let stride = header.fields.iter().map(Field::size).sum();
    let mut columns = Vec::new();
    let mut offset = 0;
    match header.data.as_str() {
        "ascii" => columns = ascii(&text::decode(&file[lines.offset..]), lines.line, &header)?,
        "binary" => {
            let rows = records(file, lines.offset, header.points, stride, "points")?;
            for field in &header.fields {
                columns.extend(field.columns(rows, stride, offset));
                offset += field.size();
            }
        }
        "binary_compressed" => {
            let fields = decompress(file, lines.offset, header.points, stride)?;
            for field in &header.fields {
                let size = field.size() * header.points as usize;
                columns.extend(field.columns(&fields[offset..offset + size], field.size(), 0));
                offset += size;
            }
        }
        other => {
            return Err(format!(
                "line {}: DATA is {}, not ascii, binary or binary_compressed",
                lines.line,
                excerpt(other)
            ));
        }
    }
    let names = header.fields.iter().flat_map(Field::names);
    let mut cloud =
        Cloud::from_named(names.zip(columns).flat_map(|(name, column)| attributes(name, column)).collect())?;
    let has_float32 = header.fields.iter().any(|field| field.name == "x" && field.scalar == Scalar::F32);
    let is_float32_text = has_float32 && header.data == "ascii";
    cloud.origin = Origin::Pcd(PcdHeader { viewpoint: header.viewpoint, is_float32_text });
    Ok(cloud)
}

fn header(lines: &mut HeaderLines) -> Parsed<Header> {
    let (mut names, mut sizes, mut kinds, mut counts) = (vec![], vec![], vec![], vec![]);
    let (mut width, mut height, mut points) = (None, 1, None);
    let mut viewpoint = PcdHeader::default().viewpoint;
    let data = loop {
        let line =
            lines.next().ok_or_else(|| format!("the file ends at line {}, before DATA; it is cut off", lines.line))?;
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let key = words.next().unwrap_or_default().to_ascii_uppercase();
        let words: Vec<String> = words.map(str::to_owned).collect();
        let numbers = || words.iter().map(|word| parse_count(word, lines.line)).collect::<Parsed<Vec<u64>>>();
        match (key.as_str(), &words[..]) {
            ("VIEWPOINT", [_, _, _, _, _, _, _]) => viewpoint = words.join(" "),
            ("" | "VERSION" | "VIEWPOINT", _) => {}
            ("FIELDS" | "COLUMNS", _) => names = words,
            ("TYPE", _) => kinds = words,
            ("SIZE", _) => sizes = numbers()?,
            ("COUNT", _) => counts = numbers()?,
            ("WIDTH", [_]) => width = Some(numbers()?[0]),
            ("HEIGHT", [_]) => height = numbers()?[0],
            ("POINTS", [_]) => points = Some(numbers()?[0]),
            ("DATA", [kind]) => break kind.to_ascii_lowercase(),
            _ => return Err(format!("line {}: {} is not a line of a PCD header", lines.line, excerpt(&line))),
        }
    };
    if counts.is_empty() {
        counts = vec![1; names.len()];
    }
    if names.is_empty() || [sizes.len(), kinds.len(), counts.len()] != [names.len(); 3] {
        return Err("the header's FIELDS, SIZE, TYPE and COUNT lines must each list every field".into());
    }
    if counts.contains(&0)
        || counts.iter().fold(0, |sum: u64, &count| sum.saturating_add(count)) > MAX_VALUES_IN_A_POINT
    {
        return Err(format!(
            "each COUNT in the header must be at least 1, and their sum at most {MAX_VALUES_IN_A_POINT}"
        ));
    }
    let field = |(at, name): (usize, String)| {
        let kind = kinds[at].to_ascii_lowercase().parse().ok();
        match kind.and_then(|kind| Scalar::from_kind(kind, sizes[at] as usize)) {
            Some(scalar) => Ok(Field { name, scalar, count: counts[at] as usize }),
            None => Err(format!(
                "field {} has the unknown TYPE {} of SIZE {}",
                excerpt(&name),
                excerpt(&kinds[at]),
                sizes[at]
            )),
        }
    };
    Ok(Header {
        fields: names.into_iter().enumerate().map(field).collect::<Parsed<_>>()?,
        points: points
            .or(width.map(|width| width.saturating_mul(height)))
            .ok_or("the header has neither POINTS nor WIDTH")?,
        data,
        viewpoint,
    })
}

fn ascii(body: &str, mut last_line: usize, header: &Header) -> Parsed<Vec<Column>> {
    let empty = |field: &Field| vec![text_column(&field.name, field.scalar); field.count];
    let mut columns: Vec<Column> = header.fields.iter().flat_map(empty).collect();
    let mut lines = content_lines(body, last_line + 1);
    for row in 0..header.points {
        let end = || cut_off(&format!("line {last_line}"), row as usize, header.points, "points");
        let (number, line) = lines.next().ok_or_else(end)?;
        push_row(&mut columns, &line.split_whitespace().collect::<Vec<_>>(), number)?;
        last_line = number;
    }
    match lines.next() {
        Some((number, _)) => Err(extra_row(number)),
        None => Ok(columns),
    }
}

fn decompress(file: &[u8], offset: usize, points: u64, stride: usize) -> Parsed<Vec<u8>> {
    if points == 0 {
        return Ok(Vec::new());
    }
    let sizes = records(file, offset, 2, 4, "block sizes")?.as_chunks().0;
    let [packed, unpacked] = [sizes[0], sizes[1]].map(|size| u32::from_le_bytes(size) as usize);
    let block = records(file, offset + 8, packed as u64, 1, "compressed bytes")?;
    if unpacked as u128 != u128::from(points) * stride as u128 || unpacked / BEST_COMPRESSION > packed {
        return Err(format!(
            "the block of {packed} compressed bytes at byte {offset} cannot hold the header's {points} points; \
             the file is damaged"
        ));
    }
    let fields = lzf::decompress(block, unpacked).ok().filter(|fields| fields.len() == unpacked);
    fields.ok_or_else(|| format!("the compressed block at byte {offset} is damaged; copy or export the file again"))
}

/// Drops padding, and unpacks a colour that is stored as one 32-bit word.
fn attributes(name: String, column: Column) -> Vec<Attribute> {
    let channels: &[(&str, usize)] = match (name.to_ascii_lowercase().as_str(), column.scalar().size()) {
        ("_", _) => &[],
        ("rgb", 4) => &[("red", 2), ("green", 1), ("blue", 0)],
        ("rgba", 4) => &[("red", 2), ("green", 1), ("blue", 0), ("alpha", 3)],
        _ => return vec![Attribute::numbers(name, column)],
    };
    let channel = |byte| Column::from_records(Scalar::U8, column.bytes(), 4, byte, false);
    channels.iter().map(|&(name, byte)| Attribute::numbers(name, channel(byte))).collect()
}
