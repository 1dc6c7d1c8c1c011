//! Tells titles and the header from the rows, and knows what people call their coordinates.

use std::borrow::Cow;

use super::cells::{Line, Separator, lines};
use super::number::{is_missing, is_number};
use crate::error::Parsed;

/// Names for each axis, the surest first.
const AXES: [&[&str]; 3] = [
    &["x", "points0", "easting", "east", "longitude", "lon", "lng", "e"],
    &["y", "points1", "northing", "north", "latitude", "lat", "n"],
    &["z", "points2", "elevation", "elev", "altitude", "alt", "height", "h"],
];
const COUNTERS: &[&str] =
    &["", "id", "index", "idx", "no", "nr", "row", "number", "point", "pointid", "pt", "unnamed0"];

/// A column's name without case, punctuation, unit, or words such as "position".
fn key(name: &str) -> String {
    let name = name.split(['(', '[']).next().unwrap_or_default().to_lowercase();
    let is_filler = |word: &&str| ["m", "mm", "cm", "ft", "pos", "position", "coord", "coordinate"].contains(word);
    name.split(|c: char| !c.is_alphanumeric()).filter(|word| !is_filler(word)).collect()
}

/// The columns whose names make them x, y and z.
pub(super) fn named_axes(names: &[String]) -> [Option<usize>; 3] {
    let keys: Vec<String> = names.iter().map(|name| key(name)).collect();
    AXES.map(|aliases| aliases.iter().find_map(|alias| keys.iter().position(|key| key == alias)))
}

/// Whether a column only numbers the rows.
pub(super) fn is_counter(name: &str) -> bool {
    COUNTERS.contains(&key(name).as_str())
}

/// What stands above the rows.
pub(super) struct Preamble {
    /// The header's line and names.
    pub header: Option<(usize, Vec<String>)>,
    /// The line of the first row.
    pub start: usize,
}

pub(super) fn preamble(text: &str, separator: Separator, width: usize) -> Parsed<Preamble> {
    let mut header = None;
    let mut names_axes = false;
    for line in lines(text) {
        let cells = separator.split(line.text);
        if !line.is_comment && separator.0 == "," && is_pandas_header(&cells, line.number, text)? {
            return Ok(Preamble {
                header: Some((line.number, cells.into_iter().map(Cow::into_owned).collect())),
                start: line.number + 1,
            });
        }
        let numbers = cells.iter().filter(|cell| is_number(cell)).count();
        let words = cells.iter().filter(|cell| !is_missing(cell)).count() - numbers;
        // A title may hold numbers too, but not in the shape of a row.
        let is_row = match cells.len() == width {
            true => numbers >= 2 || (numbers == 1 && names_axes) || (numbers + words == 0 && cells[0] != "-"),
            false => numbers >= 2 && (words == 0 || names_axes),
        };
        if is_row && !line.is_comment {
            return Ok(Preamble { header, start: line.number });
        }
        let names = names(&line, separator, width);
        let has_axes = matches!(named_axes(&names), [Some(_), Some(_), _]);
        let is_prose = line.is_comment || separator.0 == " ";
        if has_axes && (names.len() == width || !is_prose) {
            (header, names_axes) = (Some((line.number, names)), true);
        } else if !names_axes && !is_prose && names.len() == width && words >= 2 {
            header = Some((line.number, names));
        }
    }
    Ok(Preamble { header, start: usize::MAX })
}

/// The names in a header, which need not use the rows' separator.
fn names(line: &Line, separator: Separator, width: usize) -> Vec<String> {
    let split = |separator: Separator| -> Vec<String> {
        let is_unit = |name: &Cow<str>| separator.0 == " " && name.starts_with(['(', '[']);
        separator.split(line.text).into_iter().filter(|name| !is_unit(name)).map(Cow::into_owned).collect()
    };
    let mut others = [",", ";", " "].into_iter().map(|other| split(Separator(other)));
    match split(separator) {
        names if names.len() > 1 => names,
        names => others.find(|names| names.len() == width && named_axes(names)[0].is_some()).unwrap_or(names),
    }
}

/// pandas calls unnamed columns 0, 1, 2, behind an empty cell if it writes its index.
fn is_pandas_header(cells: &[Cow<str>], number: usize, text: &str) -> Parsed<bool> {
    let counts =
        |cells: &[Cow<str>]| cells.len() >= 3 && cells.iter().enumerate().all(|(at, cell)| *cell == at.to_string());
    if number == 1 && counts(cells) {
        let below: Vec<Line> = lines(text).skip(1).take(20).collect();
        if below.len() >= 3 && below.iter().all(|line| line.text.split(',').all(|cell| cell.contains('.'))) {
            return Err("line 1 counts 0, 1, 2, and may be a point or the column names that pandas writes; \
                        replace it with x,y,z, or put that line above it"
                .into());
        }
    }
    Ok(number == 1 && cells[0].is_empty() && counts(&cells[1..]))
}
