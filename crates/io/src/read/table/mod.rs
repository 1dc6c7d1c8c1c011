//! XYZ, CSV and TXT tables as people save them.
//!
//! The separator, the header and the decimal mark are found from the content. An ambiguous table is refused.

mod cells;
mod header;
mod names;
mod number;

use std::borrow::Cow;

use cells::Separator;
use number::{DecimalMarks, is_missing, is_number};

use super::matrix::Matrix;
use crate::cloud::{Attribute, Cloud};
use crate::column::{Column, Scalar};
use crate::error::{Parsed, excerpt};
use crate::options::{Decimal, ReadOptions};
use crate::text::FORMULA_STARTS;

/// The cells below the header, column by column.
struct Table<'a> {
    names: Option<Vec<String>>,
    columns: Vec<Vec<Cow<'a, str>>>,
    /// Each row's line.
    lines: Vec<usize>,
    notes: Vec<String>,
}

/// `starts_with_axes` says that the format puts x, y and z first in each row, so that no other layout is in question.
pub(super) fn read(text: &str, options: &ReadOptions, starts_with_axes: bool) -> Parsed<Cloud> {
    let Some((separator, width)) = Separator::detect(text) else {
        return match without_row_quotes(text) {
            Some(unquoted) => read(&unquoted, options, starts_with_axes),
            None => without_rows(text),
        };
    };
    let mut table = Table::split(text, separator, width)?;
    let named = table.named_axes()?;
    let candidates = named.clone().map_or_else(|| table.numeric_columns(), Ok)?;
    let mut axes = candidates[..candidates.len().min(3)].to_vec();
    let decimal = options.decimal.map_or_else(|| table.decimal(&axes, separator), Ok)?;
    table.drop_summary_rows(axes[0], decimal);
    if named.is_none() && !starts_with_axes {
        let value = |row: usize, at: usize| table.number(row, candidates[at], decimal);
        let matrix = Matrix { rows: table.lines.len(), width: candidates.len(), value: &value };
        let has_names = table.names.iter().flatten().any(|name| !name.is_empty() && !is_number(name));
        if matrix.is_transposed(options.columns, has_names)? {
            return table.transposed(&candidates, decimal);
        }
        axes = table.unnamed_axes(&candidates, decimal)?;
    }

    let mut columns = Vec::new();
    for (at, cells) in table.columns.iter().enumerate() {
        let name = table.names.as_ref().map_or("", |names| &names[at]);
        if at == axes[0] && names::is_longitude(name) {
            table.notes.push("x and y are degrees, so distances are not in metres; project the points first".into());
        }
        let name = if name.is_empty() { format!("column_{}", at + 1) } else { label(name) };
        columns.push(match axes.iter().position(|&axis| axis == at) {
            Some(axis) => Attribute::numbers(["x", "y", "z"][axis], table.coordinates(cells, decimal)?),
            None => attribute(name, cells, decimal),
        });
    }
    let mut cloud = if table.names.is_some() { Cloud::from_named(columns) } else { Cloud::from_unnamed(columns) }?;
    cloud.notes.extend(table.notes);
    Ok(cloud)
}

/// A spreadsheet that did not know the separator puts each row in one cell, and saves that in quotes.
fn without_row_quotes(text: &str) -> Option<String> {
    fn inside(line: &str) -> Option<&str> {
        line.trim().strip_prefix('"')?.strip_suffix('"').filter(|row| !row.contains('"'))
    }
    let unquoted = || text.lines().flat_map(|line| [inside(line).unwrap_or(line), "\n"]).collect();
    text.lines().any(|line| inside(line).is_some()).then(unquoted)
}

/// A header alone is an empty cloud.
fn without_rows(text: &str) -> Parsed<Cloud> {
    let names = |line: &str| line.split([',', ';', '\t', ' ']).map(str::to_owned).collect::<Vec<_>>();
    match Separator(",").lines(text).last() {
        Some(last) if names::named_axes(&names(last.text)).is_some_and(|axes| axes.len() == 3) => Ok(Cloud::default()),
        Some(last) => Err(format!(
            "there are no rows of coordinates: line {} is {}; a row needs x, y and z, separated by commas, \
             semicolons, tabs or spaces",
            last.number,
            excerpt(last.text)
        )),
        None => Err("the file is empty".into()),
    }
}

impl<'a> Table<'a> {
    fn split(text: &'a str, separator: Separator, usual_width: usize) -> Parsed<Self> {
        let (header, start) = header::find(text, separator, usual_width)?;
        let ends_in_list = header.as_ref().is_some_and(|header| header.ends_in_list);
        let (source, mut names) = header.map_or(("the other rows have".into(), None), |header| {
            (format!("the header on line {} has", header.line), Some(header.names))
        });
        if let Some(names) = &mut names {
            while names.len() > usual_width && names.last().is_some_and(String::is_empty) {
                names.pop();
            }
        }
        let width = names.as_ref().map_or(usual_width, Vec::len);
        let mut table = Self { names, columns: vec![Vec::new(); width], lines: Vec::new(), notes: Vec::new() };
        let mut footer: Option<cells::Line> = None;
        for mut line in separator.lines(text).filter(|line| line.number >= start && !line.is_comment) {
            let mut cells = std::mem::take(&mut line.cells);
            if !cells.iter().any(|cell| is_number(cell)) && !cells.iter().all(|cell| is_missing(cell)) {
                // Joined files repeat the header.
                if table.names.as_ref().is_none_or(|names| *names != cells) {
                    footer.get_or_insert(line);
                }
                continue;
            }
            if let Some(line) = footer {
                return Err(format!(
                    "line {}: {} is not a row of numbers; delete it or put # before it",
                    line.number,
                    excerpt(line.text)
                ));
            }
            while cells.len() > width && (ends_in_list || cells.last().is_some_and(|cell| cell.is_empty())) {
                cells.pop();
            }
            // A separator at the end of a line is optional.
            if cells.len() + 1 == width && table.columns[width - 1].last().is_some_and(|above| above.is_empty()) {
                cells.push("".into());
            }
            if cells.len() != width {
                let commas = if separator.0 == "," && cells.len() > width {
                    ", or decimal commas split its numbers"
                } else {
                    ""
                };
                return Err(format!(
                    "line {} has {} values where {source} {width}: {}; the line is cut off or is no row{commas}; \
                     correct it or put # before it",
                    line.number,
                    cells.len(),
                    excerpt(line.text)
                ));
            }
            table.columns.iter_mut().zip(cells).for_each(|(column, cell)| column.push(cell));
            table.lines.push(line.number);
        }
        table.notes.extend(
            footer.map(|line| format!("skipped the text from line {} on: {}", line.number, excerpt(line.text))),
        );
        table.drop_blank_columns(separator)?;
        Ok(table)
    }

    fn drop_blank_columns(&mut self, separator: Separator) -> Parsed<()> {
        let is_blank: Vec<bool> = self.columns.iter().map(|cells| cells.iter().all(|cell| cell.is_empty())).collect();
        // Repeated tabs only line the columns up.
        if self.names.is_none()
            && separator.0 != "\t"
            && matches!(is_blank[..], [false, true, false, ..] | [false, false, true, false, ..])
        {
            return Err("a column among the first three is empty, and may be a gap or a lost coordinate; \
                        add a header line that names x, y and z"
                .into());
        }
        for at in (0..self.columns.len()).rev() {
            let unnamed = self.names.as_ref().is_none_or(|names| names[at].is_empty());
            if unnamed && is_blank[at] {
                self.columns.remove(at);
                self.names.as_mut().map(|names| names.remove(at));
            }
        }
        Ok(())
    }

    /// Removes the rows at the end that are labelled as a total or a mean, and whose column `x` bears that out.
    fn drop_summary_rows(&mut self, x: usize, decimal: Decimal) {
        const TOTALS: [&str; 5] = ["total", "totals", "grand total", "sum", "summe"];
        const MEANS: [&str; 3] = ["mean", "average", "avg"];
        let has_label = |row: usize, labels: &[&str]| {
            let is_label =
                |cell: &str| labels.iter().any(|label| cell.trim_end_matches(':').eq_ignore_ascii_case(label));
            self.columns.iter().any(|cells| is_label(&cells[row]))
        };
        let rows = self.lines.len();
        let labelled = (0..rows).rev().take_while(|&row| has_label(row, &TOTALS) || has_label(row, &MEANS)).count();
        let kept = rows - labelled;
        if labelled == 0 || kept < 2 {
            return;
        }
        let number = |row: usize| number::parse(&self.columns[x][row], decimal);
        let sum: f64 = (0..kept).filter_map(number).sum();
        let is_summary = |row: usize| {
            let expected = if has_label(row, &TOTALS) { sum } else { sum / kept as f64 };
            number(row).is_some_and(|value| (value - expected).abs() <= 1e-3 * expected.abs())
        };
        if (kept..rows).all(is_summary) {
            self.notes.push(format!("skipped the total or mean from line {} on", self.lines[kept]));
            self.lines.truncate(kept);
            self.columns.iter_mut().for_each(|cells| cells.truncate(kept));
        }
    }

    /// The columns that the header calls x, y and, if there is one, z.
    fn named_axes(&self) -> Parsed<Option<Vec<usize>>> {
        let names = self.names.as_deref().unwrap_or_default();
        let axes = names::named_axes(names);
        let is_repeated = |at: &&usize| names.iter().filter(|name| name.eq_ignore_ascii_case(&names[**at])).count() > 1;
        match axes.iter().flatten().find(is_repeated) {
            Some(&at) => Err(format!("the header names two columns {}; rename one", excerpt(&names[at]))),
            None => Ok(axes),
        }
    }

    fn number(&self, row: usize, at: usize, decimal: Decimal) -> f64 {
        value(&self.columns[at][row], decimal).unwrap_or(f64::NAN)
    }

    /// The columns of numbers that may be coordinates, for all that the header says.
    fn numeric_columns(&self) -> Parsed<Vec<usize>> {
        let mut numeric = self.names.as_deref().map_or_else(|| (0..self.columns.len()).collect(), names::possible_axes);
        numeric.retain(|&at| self.columns[at].iter().any(|cell| is_number(cell)));
        if numeric.len() < 2 {
            return Err(
                "there are fewer than two columns of coordinates; add a header line that names x, y and z".into()
            );
        }
        Ok(numeric)
    }

    /// The coordinates among the `numeric` columns, when no header names them. A table of poses gets its names here.
    fn unnamed_axes(&mut self, numeric: &[usize], decimal: Decimal) -> Parsed<Vec<usize>> {
        if self.columns[0].iter().map(|cell| cell.to_lowercase()).take(3).eq(["x", "y", "z"]) {
            return Err(
                "the rows are called x, y and z, so the table is transposed; save it with a point in each row".into()
            );
        }
        let value = |row: usize, at: usize| self.number(row, numeric[at], decimal);
        let matrix = Matrix { rows: self.lines.len(), width: numeric.len(), value: &value };
        if let Some((pose, note)) = matrix.pose_names() {
            let names = self.names.get_or_insert_with(|| vec![String::new(); self.columns.len()]);
            numeric.iter().zip(pose).for_each(|(&at, &name)| names[at] = name.into());
            self.notes.push(note);
            return Ok(names::named_axes(names).unwrap_or_default());
        }
        let is_integer = self.columns[numeric[0]].iter().all(|cell| cell.parse::<i64>().is_ok());
        match matrix.first_column_doubt(is_integer) {
            Some(other) => Err(format!(
                "column {}, which starts with {}, may hold {other} or x; add a header line with a name for each of \
                 the {} columns, in which the coordinates are called x, y and z",
                numeric[0] + 1,
                excerpt(&self.columns[numeric[0]][0]),
                self.columns.len()
            )),
            None => {
                self.notes.extend(matrix.first_column_note());
                Ok(numeric[..numeric.len().min(3)].to_vec())
            }
        }
    }

    /// The cloud that has a point in each of the `numeric` columns.
    fn transposed(&self, numeric: &[usize], decimal: Decimal) -> Parsed<Cloud> {
        let points: Vec<Column> =
            numeric.iter().map(|&at| self.coordinates(&self.columns[at], decimal)).collect::<Parsed<_>>()?;
        let column =
            |row| Attribute::numbers("", Column::new(Scalar::F64, points.iter().map(|point| point.value(row))));
        let mut cloud = Cloud::from_unnamed((0..self.lines.len()).map(column).collect())?;
        cloud.notes.extend_from_slice(&self.notes);
        Ok(cloud)
    }

    /// The decimal mark of the coordinates. Other columns may hold dates or labels that look like numbers.
    fn decimal(&self, axes: &[usize], separator: Separator) -> Parsed<Decimal> {
        let mut marks = DecimalMarks::default();
        let has_marks = |at: &usize| self.columns[*at].iter().any(|cell| cell.contains(['.', ',']));
        let examined = if axes.iter().any(has_marks) { axes.to_vec() } else { (0..self.columns.len()).collect() };
        for at in examined {
            self.lines.iter().zip(&self.columns[at]).for_each(|(&line, cell)| marks.add(line, cell));
        }
        marks.decide(separator.0 == ";")
    }

    fn coordinates(&self, cells: &[Cow<str>], decimal: Decimal) -> Parsed<Column> {
        let mark = if decimal == Decimal::Comma { " with this file's decimal comma" } else { "" };
        let value = |(cell, line): (&Cow<str>, &usize)| {
            value(cell, decimal).ok_or_else(|| {
                format!("line {line}: {} is not a coordinate{mark}; correct it or put # before the line", excerpt(cell))
            })
        };
        let values: Vec<f64> = cells.iter().zip(&self.lines).map(value).collect::<Parsed<_>>()?;
        Ok(Column::new(Scalar::F64, values))
    }
}

fn value(cell: &str, decimal: Decimal) -> Option<f64> {
    number::parse(cell, decimal).or_else(|| is_missing(cell).then_some(f64::NAN))
}

/// A column in the narrowest of a few types that holds it.
fn attribute(name: String, cells: &[Cow<str>], decimal: Decimal) -> Attribute {
    let integers = |scalar| {
        let mut column = Column::new(scalar, []);
        let is_integer = |text: &Cow<str>| text.parse::<i64>().is_ok();
        let mut push = |cell: &Cow<str>| {
            number::normalize(cell, decimal).filter(is_integer).is_some_and(|text| column.push_text(&text))
        };
        cells.iter().all(&mut push).then_some(column)
    };
    let floats =
        || Some(Column::new(Scalar::F64, cells.iter().map(|cell| value(cell, decimal)).collect::<Option<Vec<_>>>()?));
    match [Scalar::U8, Scalar::I32, Scalar::I64].into_iter().find_map(integers).or_else(floats) {
        Some(column) => Attribute::numbers(name, column),
        None => Attribute::text(name, cells.iter().map(|cell| label(cell)).collect()),
    }
}

/// A label without the apostrophe that keeps a spreadsheet from running it.
fn label(cell: &str) -> String {
    cell.strip_prefix('\'').filter(|rest| rest.starts_with(FORMULA_STARTS)).unwrap_or(cell).into()
}
