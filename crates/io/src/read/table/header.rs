//! Tells the titles and the header of a table from its rows.

use std::borrow::Cow;

use super::cells::{Line, Separator};
use super::names::named_axes;
use super::number::{is_missing, is_number};
use crate::error::Parsed;

pub(super) struct Header {
    pub line: usize,
    pub names: Vec<String>,
    /// Whether each row goes on with a list of any length, as in COLMAP's `TRACK[] as (IMAGE_ID, POINT2D_IDX)`.
    pub ends_in_list: bool,
}

/// The header, if there is one, and the line of the first row. Most rows have `width` cells.
pub(super) fn find(text: &str, separator: Separator, width: usize) -> Parsed<(Option<Header>, usize)> {
    let mut header = None;
    let mut has_axes = false;
    for line in separator.lines(text) {
        let cells = &line.cells;
        if line.is_comment {
            refuse_colmap_cameras(&line)?;
        } else if separator.0 == "," && is_pandas_header(&line, text)? {
            let names = cells.iter().map(Cow::to_string).collect();
            return Ok((Some(Header { line: line.number, names, ends_in_list: false }), line.number + 1));
        }
        let numbers = cells.iter().filter(|cell| is_number(cell)).count();
        let words = cells.iter().filter(|cell| !is_missing(cell)).count() - numbers;
        let is_row = if cells.iter().take(3).eq(["x", "y", "z"].iter()) {
            // The other columns may have numbers as their names.
            false
        } else if cells.len() == width {
            numbers >= 2 || (numbers == 1 && has_axes) || (numbers + words == 0 && cells[0] != "-")
        } else {
            // A title may hold numbers too, but it has words.
            numbers >= 2 && (words == 0 || has_axes)
        };
        if is_row && !line.is_comment {
            return Ok((header, line.number));
        }
        let may_be_prose = line.is_comment || separator.0 == " ";
        let names =
            Header { line: line.number, names: cells.iter().map(Cow::to_string).collect(), ends_in_list: false };
        if let Some(fitting) = with_axes(&line, separator, width) {
            (header, has_axes) = (Some(fitting), true);
        } else if !may_be_prose && named_axes(&names.names).is_some() {
            // It does not fit the rows, which the first of them reports.
            (header, has_axes) = (Some(names), true);
        } else if !may_be_prose && !has_axes && cells.len() == width && words >= 2 {
            header = Some(names);
        }
    }
    Ok((header, usize::MAX))
}

/// The line as a header that names the axes and fits the rows. It need not use the rows' separator.
fn with_axes(line: &Line, separator: Separator, width: usize) -> Option<Header> {
    // A comment may introduce the names, as in "Columns: id x y z".
    let text = line.text.split_once(": ").filter(|_| line.is_comment).map_or(line.text, |(_, names)| names);
    let mut separators = [separator.0].into_iter().filter(|&own| own != " ").chain([",", ";", "\t", " "]);
    separators.find_map(|separator| {
        let mut names: Vec<String> = Separator(separator).split(text).into_iter().map(Cow::into_owned).collect();
        if separator == " " {
            names.retain(|name| !name.starts_with(['(', '[']));
            if names.iter().any(|name| ["and", "are", "in", "is", "of", "the"].contains(&name.as_str())) {
                return None;
            }
        }
        let list = names.iter().position(|name| name.contains("[] as ("));
        names.truncate(list.unwrap_or(usize::MAX));
        let fits = names.len() == width || (list.is_some() && names.len() < width);
        (fits && named_axes(&names).is_some()).then(|| Header {
            line: line.number,
            names,
            ends_in_list: list.is_some(),
        })
    })
}

/// The other two files of a COLMAP model are tables of numbers too, but hold no points.
fn refuse_colmap_cameras(comment: &Line) -> Parsed<()> {
    if ["IMAGE_ID, QW,", "CAMERA_ID, MODEL,"].iter().any(|start| comment.text.starts_with(start)) {
        return Err("this file of a COLMAP model describes its cameras; the points are in points3D.txt".into());
    }
    Ok(())
}

/// pandas calls unnamed columns 0, 1, 2, after an empty cell if it writes its index.
fn is_pandas_header(line: &Line, text: &str) -> Parsed<bool> {
    let counts =
        |cells: &[Cow<str>]| cells.len() >= 3 && cells.iter().enumerate().all(|(at, cell)| *cell == at.to_string());
    if line.number == 1 && counts(&line.cells) {
        let below: Vec<Line> = Separator(",").lines(text).skip(1).take(20).collect();
        if below.len() >= 3 && below.iter().all(|line| line.cells.iter().all(|cell| cell.contains('.'))) {
            return Err("line 1 counts 0, 1, 2, and may be a point or the column names that pandas writes; \
                        replace it with x,y,z, or put that line above it"
                .into());
        }
    }
    Ok(line.number == 1 && line.cells[0].is_empty() && counts(&line.cells[1..]))
}
