//! Numbers with either decimal mark and with digit groups.

use std::borrow::Cow;

use crate::error::{Parsed, excerpt};
use crate::options::Decimal;

const REMEDY: &str = "say which is the decimal mark (--decimal comma or point, or decimal=\"comma\" in Python)";

/// Whether a cell says that its value is missing.
pub(super) fn is_missing(cell: &str) -> bool {
    ["", "-", "na", "n/a", "#n/a", "null", "none"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// Whether a cell is a number under either decimal mark.
pub(super) fn is_number(cell: &str) -> bool {
    parse(cell, Decimal::Point).or_else(|| parse(cell, Decimal::Comma)).is_some()
}

pub(super) fn parse(cell: &str, decimal: Decimal) -> Option<f64> {
    normalize(cell, decimal)?.parse().ok()
}

/// The cell in the form that `str::parse` takes, unless its digit groups are malformed.
pub(super) fn normalize(cell: &str, decimal: Decimal) -> Option<Cow<'_, str>> {
    let (mark, other) = match decimal {
        Decimal::Point => ('.', ','),
        Decimal::Comma => (',', '.'),
    };
    if decimal == Decimal::Point && cell.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".+-".contains(&byte)) {
        return Some(cell.into());
    }
    let unsigned = cell.strip_prefix(['+', '-', '−']).unwrap_or(cell);
    let sign = if cell.starts_with(['-', '−']) { "-" } else { "" };
    let (whole, fraction) = unsigned.split_once(mark).map_or((unsigned, None), |(whole, rest)| (whole, Some(rest)));
    let groups: Vec<&str> = whole.split([other, ' ', '\'', '’', '\u{a0}', '\u{202f}', '\u{2009}']).collect();
    let digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    if let [first, rest @ ..] = &groups[..]
        && !rest.is_empty()
        && !((1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.iter().all(|group| group.len() == 3 && digits(group)))
    {
        return None;
    }
    let fraction = fraction.map_or(String::new(), |fraction| format!(".{fraction}"));
    Some(format!("{sign}{}{fraction}", groups.concat()).into())
}

/// What a table's numbers show about its decimal mark.
#[derive(Default)]
pub(super) struct DecimalMarks {
    /// The mark of a number such as 1,234.5 or 1.234.567, which has only one reading.
    certain: Option<Decimal>,
    /// The line and text of the first number with one point, and with one comma.
    point: Option<(usize, String)>,
    comma: Option<(usize, String)>,
    /// Whether some comma cannot be grouping digits.
    decimal_comma: bool,
}

impl DecimalMarks {
    pub fn add(&mut self, line: usize, cell: &str) {
        let count = |mark| cell.bytes().filter(|&byte| byte == mark).count();
        match (count(b'.'), count(b',')) {
            (0, 0) => {}
            (1, 0) if self.point.is_none() && is_number(cell) => self.point = Some((line, cell.into())),
            (0, 1) if !self.decimal_comma && is_number(cell) => {
                self.comma.get_or_insert_with(|| (line, cell.into()));
                self.decimal_comma = parse(cell, Decimal::Point).is_none();
            }
            (1, 0) | (0, 1) => {}
            _ => {
                self.certain = self
                    .certain
                    .or([Decimal::Point, Decimal::Comma].into_iter().find(|&mark| parse(cell, mark).is_some()))
            }
        }
    }

    /// Locales with a decimal comma separate cells by semicolons, so those decide an otherwise ambiguous table.
    pub fn decide(self, semicolons: bool) -> Parsed<Decimal> {
        match (self.certain, self.point, self.comma) {
            (Some(mark), ..) => Ok(mark),
            (_, _, None) => Ok(Decimal::Point),
            (_, None, Some(_)) if self.decimal_comma || semicolons => Ok(Decimal::Comma),
            (_, None, Some((line, cell))) => Err(format!(
                "line {line}: the comma in {} may mark decimals or thousands, and no other number tells; {REMEDY}",
                excerpt(&cell)
            )),
            (_, Some((point_line, point)), Some((comma_line, comma))) => Err(format!(
                "line {point_line} has {} and line {comma_line} has {}; use one decimal mark throughout, or {REMEDY}",
                excerpt(&point),
                excerpt(&comma)
            )),
        }
    }
}
