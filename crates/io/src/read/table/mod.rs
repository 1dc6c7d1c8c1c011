//! XYZ, CSV and TXT tables as people save them.
//!
//! The separator, the header and the decimal mark are found from the content. What has two readings is refused.

mod cells;
mod header;
mod number;

use std::borrow::Cow;

use cells::{Separator, lines};
use number::{Evidence, is_missing, is_number};

use crate::cloud::{Attribute, Cloud};
use crate::column::{Column, Scalar};
use crate::error::{Parsed, excerpt};
use crate::options::Decimal;

/// The cells below the header, column by column.
struct Table<'a> {
    names: Option<Vec<String>>,
    columns: Vec<Vec<Cow<'a, str>>>,
    /// Each row's line.
    lines: Vec<usize>,
    notes: Vec<String>,
}

pub(super) fn read(text: &str, decimal: Option<Decimal>) -> Parsed<Cloud> {
    let Some((separator, width)) = Separator::detect(text) else {
        return without_rows(text);
    };
    let table = Table::split(text, separator, width)?;
    let axes = table.axes()?;
    let decimal = decimal.map_or_else(|| table.decimal(&axes, separator), Ok)?;

    let mut columns = Vec::new();
    for (at, cells) in table.columns.iter().enumerate() {
        let name = table.names.as_ref().map_or("", |names| &names[at]);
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

/// A header alone is an empty cloud.
fn without_rows(text: &str) -> Parsed<Cloud> {
    let names = |line: &str| line.split([',', ';', '\t', ' ']).map(str::to_owned).collect::<Vec<_>>();
    match lines(text).last() {
        Some(last) if header::named_axes(&names(last.text)).iter().all(Option::is_some) => Ok(Cloud::default()),
        Some(last) => Err(format!(
            "there are no rows of coordinates: line {} is {}; a row needs x, y and z, parted by commas, semicolons, \
             tabs or spaces",
            last.number,
            excerpt(last.text)
        )),
        None => Err("the file is empty".into()),
    }
}

impl<'a> Table<'a> {
    fn split(text: &'a str, separator: Separator, usual_width: usize) -> Parsed<Self> {
        let header::Preamble { header, start } = header::preamble(text, separator, usual_width)?;
        let (source, mut names) = header.map_or(("the other rows have".into(), None), |(line, names)| {
            (format!("the header on line {line} has"), Some(names))
        });
        if let Some(names) = &mut names {
            while names.len() > usual_width && names.last().is_some_and(String::is_empty) {
                names.pop();
            }
        }
        let width = names.as_ref().map_or(usual_width, Vec::len);
        let mut table = Self { names, columns: vec![Vec::new(); width], lines: Vec::new(), notes: Vec::new() };
        let mut footer: Option<cells::Line> = None;
        for line in lines(text).filter(|line| line.number >= start && !line.is_comment) {
            let mut cells = separator.split(line.text);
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
            while cells.len() > width && cells.last().is_some_and(|cell| cell.is_empty()) {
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

    /// The columns of x, y and, if there is one, z.
    fn axes(&self) -> Parsed<Vec<usize>> {
        if let Some([Some(x), Some(y), z]) = self.names.as_deref().map(header::named_axes) {
            let names = self.names.as_deref().unwrap_or_default();
            let axes: Vec<usize> = [x, y].into_iter().chain(z).collect();
            return match axes
                .iter()
                .find(|&&at| names.iter().filter(|name| name.eq_ignore_ascii_case(&names[at])).count() > 1)
            {
                Some(&at) => Err(format!("the header names two columns {}; rename one", excerpt(&names[at]))),
                None => Ok(axes),
            };
        }
        let is_counter = |at: usize| self.names.as_ref().is_some_and(|names| header::is_counter(&names[at]));
        let has_numbers = |at: usize| self.columns[at].iter().any(|cell| is_number(cell));
        let numeric: Vec<usize> =
            (0..self.columns.len()).skip_while(|&at| is_counter(at)).filter(|&at| has_numbers(at)).collect();
        if numeric.len() < 2 {
            return Err(
                "there are fewer than two columns of coordinates; add a header line that names x, y and z".into()
            );
        }
        if numeric.len() > 3 && counts_rows(&self.columns[numeric[0]]) {
            return Err(format!(
                "column {} counts the rows, so it may be x or a point's number; add a header line such as \"id x y z\"",
                numeric[0] + 1
            ));
        }
        Ok(numeric.into_iter().take(3).collect())
    }

    /// The coordinates decide: another column may hold dates or labels that look like numbers.
    fn decimal(&self, axes: &[usize], separator: Separator) -> Parsed<Decimal> {
        let mut evidence = Evidence::default();
        let has_marks = |at: &usize| self.columns[*at].iter().any(|cell| cell.contains(['.', ',']));
        let witnesses = if axes.iter().any(has_marks) { axes.to_vec() } else { (0..self.columns.len()).collect() };
        for at in witnesses {
            self.lines.iter().zip(&self.columns[at]).for_each(|(&line, cell)| evidence.add(line, cell));
        }
        evidence.verdict(separator.0 == ";")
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

fn counts_rows(cells: &[Cow<str>]) -> bool {
    let number = |cell: &Cow<str>| cell.parse::<u32>().ok().map(u64::from);
    cells.len() >= 5
        && cells.windows(2).all(|pair| number(&pair[0]).is_some_and(|above| number(&pair[1]) == Some(above + 1)))
}

/// A column in the narrowest of a few types that holds it.
fn attribute(name: String, cells: &[Cow<str>], decimal: Decimal) -> Attribute {
    let integers = |scalar| {
        let mut column = Column::new(scalar, []);
        let is_integer = |text: &Cow<str>| text.parse::<i64>().is_ok();
        let mut push = |cell: &Cow<str>| {
            number::plain(cell, decimal).filter(is_integer).is_some_and(|text| column.push_text(&text))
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
    cell.strip_prefix('\'').filter(|rest| rest.starts_with(crate::write::FORMULA_STARTS)).unwrap_or(cell).into()
}
