//! What the text formats share: a header of lines, and rows of numbers separated by white space.

use crate::column::{Column, Scalar};
use crate::error::{Parsed, excerpt};
use crate::text;

/// The lines that hold more than a `#` comment, without it, numbered from `first`.
pub(super) fn content_lines(text: &str, first: usize) -> impl Iterator<Item = (usize, &str)> {
    let content = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    (first..).zip(content).filter(|(_, line)| !line.is_empty())
}

/// An empty column for a field that is stored as text. Coordinates keep every digit, whatever their declared type.
pub(super) fn text_column(name: &str, declared: Scalar) -> Column {
    let is_axis = ["x", "y", "z"].iter().any(|axis| name.eq_ignore_ascii_case(axis));
    Column::new(if is_axis { Scalar::F64 } else { declared }, [])
}

/// A note, if the file ends without a line break in a number that has fewer decimals than those in the lines above.
pub(super) fn cut_last_number(file: &[u8]) -> Option<String> {
    let mut lines = file.rsplit(|&byte| byte == b'\n');
    let last = lines.next().filter(|line| line.last().is_some_and(|byte| b"0123456789.".contains(byte)))?;
    // A comma is a decimal mark only where something else separates the numbers.
    let mark = if last.contains(&b'.') || !last.iter().any(|byte| b"; \t".contains(byte)) { b'.' } else { b',' };
    let decimals = |line: &[u8]| {
        let digits = line.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        line[..line.len() - digits].ends_with(&[mark]).then_some(digits)
    };
    let above: Vec<usize> = lines.take(8).map_while(|line| decimals(line.trim_ascii_end())).collect();
    let usual = *above.first()?;
    // A last line without any decimals is of another kind, such as a mesh's face.
    (last.contains(&mark) && above == [usual; 8] && decimals(last).unwrap_or(0) < usual).then(|| {
        "the last number has fewer decimals than those above it, and no line break follows; the file may be cut off"
            .into()
    })
}

/// The error for a row beyond the count in the header.
pub(super) fn extra_row(line: usize) -> String {
    format!("line {line} comes after all the rows that the header promises; correct the header's count")
}

/// Appends one line's words to `columns`.
pub(super) fn push_row(columns: &mut [Column], words: &[&str], line: usize) -> Parsed<()> {
    if words.len() != columns.len() {
        return Err(format!(
            "line {line} has {} values where {} are expected; the file is cut off or damaged there",
            words.len(),
            columns.len()
        ));
    }
    for (column, word) in columns.iter_mut().zip(words) {
        if !column.push_text(word) {
            return Err(format!(
                "line {line}: {} is not a number of type {:?}; correct it",
                excerpt(word),
                column.scalar()
            ));
        }
    }
    Ok(())
}

/// A count in a header.
pub(super) fn parse_count(word: &str, line: usize) -> Parsed<u64> {
    word.parse().map_err(|_| format!("line {line}: {} is not a count; the header is damaged", excerpt(word)))
}

/// The lines of a text header that binary data may follow.
pub(super) struct HeaderLines<'a> {
    file: &'a [u8],
    /// Where the next line starts.
    pub offset: usize,
    /// The number of the last line given out.
    pub line: usize,
}

impl<'a> HeaderLines<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { file, offset: 0, line: 0 }
    }
}

impl Iterator for HeaderLines<'_> {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let line = self.file[self.offset..].split_inclusive(|&byte| byte == b'\n').next()?;
        self.offset += line.len();
        self.line += 1;
        Some(text::decode(line).trim().to_owned())
    }
}
