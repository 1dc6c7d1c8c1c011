//! Leica's PTS and PTX: text files of one scan after another, each with its count of points.

use super::lines::{content_lines, parse_count, push_row};
use super::table;
use crate::cloud::{Attribute, Cloud};
use crate::column::{Column, Scalar};
use crate::error::{Parsed, cut_off, excerpt};
use crate::options::ReadOptions;
use crate::text;

const NAMES: [&str; 7] = ["x", "y", "z", "intensity", "red", "green", "blue"];

/// A PTS file is a table once its counts are taken out. One with no count is any table.
pub(super) fn read_pts(text: &str, options: &ReadOptions) -> Parsed<Cloud> {
    // A spreadsheet fills the count's row with empty cells.
    let count = |line: &str| line.trim().trim_end_matches([',', ';']).parse::<u64>().ok();
    let is_numeric = |line: &str| line.trim_start().starts_with(|c: char| c.is_ascii_digit() || "+-−.".contains(c));
    let mut numeric = text.lines().filter(|line| is_numeric(line));
    if numeric.next().and_then(count).is_none() {
        return table::read(text, options, false);
    }
    let (mut rows, mut promised, mut found) = (String::with_capacity(text.len()), 0_u64, 0);
    let starts_with_count = text.lines().next().and_then(count).is_some();
    if starts_with_count && numeric.next().is_some_and(|row| row.split_whitespace().count() == NAMES.len()) {
        // The names take the place of the count, so that the rows keep their line numbers.
        rows.push_str(&NAMES.join(" "));
    }
    for line in text.lines() {
        match count(line) {
            Some(count) => promised = promised.saturating_add(count),
            None => {
                rows.push_str(line);
                found += content_lines(line, 1).count();
            }
        }
        rows.push('\n');
    }
    if (found as u64) < promised {
        return Err(cut_off(&format!("line {}", text.lines().count()), found, promised, "points"));
    }
    if found == 0 { Ok(Cloud::default()) } else { table::read(&rows, options, true) }
}

/// Each scan is a grid of points in the scanner's frame, after the matrix that places it.
pub(super) fn read_ptx(text: &str) -> Parsed<Cloud> {
    let mut lines = content_lines(text, 1).peekable();
    let mut world = vec![Column::new(Scalar::F64, []); NAMES.len()];
    let mut width = 3;
    while lines.peek().is_some() {
        let header: Vec<(usize, &str)> = lines.by_ref().take(10).collect();
        let [columns, rows, .., x_row, y_row, z_row, shift] = header[..] else { return Err(cut_header()) };
        let count = parse_count(columns.1, columns.0)?.saturating_mul(parse_count(rows.1, rows.0)?);
        if header.len() < 10 {
            return Err(cut_header());
        }
        let matrix =
            [matrix_row(x_row, 0.0)?, matrix_row(y_row, 0.0)?, matrix_row(z_row, 0.0)?, matrix_row(shift, 1.0)?];
        let (mut scan, mut last_line) = (vec![Column::new(Scalar::F64, []); NAMES.len()], shift.0);
        for row in 0..count {
            let end = || cut_off(&format!("line {last_line}"), row as usize, count, "points");
            let (number, line) = lines.next().ok_or_else(end)?;
            let mut words: Vec<&str> = line.split_whitespace().collect();
            // A point with no return may lack the colour that the others have.
            if matches!(words.len(), 3 | 4 | 7) {
                width = width.max(words.len());
                words.resize(NAMES.len(), "0");
            }
            push_row(&mut scan, &words, number)?;
            last_line = number;
        }
        for (at, column) in world.iter_mut().enumerate() {
            let placed = |row| match [0, 1, 2].map(|axis| scan[axis].value(row)) {
                _ if at >= 3 => scan[at].value(row),
                // The grid has a point for every ray, and puts those with no return at the scanner.
                [0.0, 0.0, 0.0] => f64::NAN,
                [x, y, z] => x * matrix[0][at] + y * matrix[1][at] + z * matrix[2][at] + matrix[3][at],
            };
            column.extend((0..scan[0].len()).map(placed));
        }
    }
    let named = NAMES.iter().zip(world).take(width).map(|(name, column)| Attribute::narrowed_if_color(name, column));
    Cloud::from_named(named.collect())
}

fn cut_header() -> String {
    "the file ends inside the ten lines of a PTX scan's header; it is cut off, or a scan has more rows than it says"
        .into()
}

/// A row of the matrix, which multiplies row vectors, so that its last column is 0, 0, 0, 1.
fn matrix_row((number, line): (usize, &str), last: f64) -> Parsed<[f64; 3]> {
    match line.split_whitespace().map(text::number).collect::<Option<Vec<f64>>>().as_deref() {
        Some(&[x, y, z, w]) if (w - last).abs() < 1e-6 => Ok([x, y, z]),
        _ => Err(format!(
            "line {number}: {} is not a row of a PTX scan's transform, which has four numbers and ends in {last}",
            excerpt(line)
        )),
    }
}
