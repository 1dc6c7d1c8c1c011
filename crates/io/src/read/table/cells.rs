//! Splits text into lines and cells, and finds the separator.

use std::borrow::Cow;
use std::collections::BTreeMap;

use csv_core::{ReadFieldResult, ReaderBuilder, Terminator};

use super::number::is_number;

/// The number of lines that are examined to find the separator.
const SAMPLE: usize = 500;

/// A line that is not blank. It spans several lines of the file if a quoted cell does.
pub(super) struct Line<'a> {
    pub number: usize,
    /// The text, without a comment's leading `#`, `//` or `%`.
    pub text: &'a str,
    pub is_comment: bool,
    pub cells: Vec<Cow<'a, str>>,
}

/// What separates the cells. A space stands for any run of white space.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Separator(pub &'static str);

impl Separator {
    /// The separator that gives the most rows of numbers of one width, and that width.
    pub fn detect(text: &str) -> Option<(Self, usize)> {
        let fit = |separator: Self| {
            // For each width: the number of rows, and minus the number of words in them.
            let mut widths = BTreeMap::<usize, (usize, isize)>::new();
            for Line { cells, .. } in separator.lines(text).filter(|line| !line.is_comment).take(SAMPLE) {
                let numbers = cells.iter().filter(|cell| is_number(cell)).count();
                if numbers >= 2 {
                    let (rows, words) = widths.entry(cells.len()).or_default();
                    *rows += 1;
                    *words -= (cells.iter().filter(|cell| !cell.is_empty()).count() - numbers) as isize;
                }
            }
            let rows: usize = widths.values().map(|&(rows, _)| rows).sum();
            let (width, (regular, words)) = widths.into_iter().max_by_key(|&(_, score)| score)?;
            Some(((rows, regular, words), separator, width))
        };
        // The last wins a tie.
        let candidates = [" ", ",", ", ", "|", "\t", ";"].map(Self);
        let (_, separator, width) = candidates.into_iter().filter_map(fit).max_by_key(|&(score, ..)| score)?;
        Some((separator, width))
    }

    /// The lines of `text` that are not blank.
    pub fn lines(self, mut text: &str) -> impl Iterator<Item = Line<'_>> {
        let mut splitter = Splitter::new(self);
        let mut next = 1;
        let all = std::iter::from_fn(move || {
            let first = text.lines().next()?;
            let start = first.trim_start();
            let is_comment = ["#", "//", "%"].iter().any(|mark| start.starts_with(mark)) && !is_error_value(start);
            let (content, cells, end) = if is_comment {
                let content = start.trim_start_matches(['#', '/', '%']);
                (content, splitter.split(content).0, first.len())
            } else {
                let (cells, end) = splitter.split(text);
                (&text[..end], cells, end)
            };
            let number = next;
            next += 1 + text[first.len()..end].matches('\n').count();
            text = text.get(end + 1..).unwrap_or_default();
            Some(Line { number, text: content.trim_matches(' '), is_comment, cells })
        });
        all.filter(|line| !line.text.trim_matches(|c: char| c.is_whitespace() || ",;|\"".contains(c)).is_empty())
    }

    /// The cells of one line.
    pub fn split(self, line: &str) -> Vec<Cow<'_, str>> {
        Splitter::new(self).split(line).0
    }
}

/// Whether `text` starts with one of a spreadsheet's error values, which look like comments.
fn is_error_value(text: &str) -> bool {
    ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"].iter().any(|error| text.starts_with(error))
}

/// Splits lines into cells. A CSV parser reads the quoted ones; it knows neither padding nor trailing comments.
struct Splitter {
    separator: &'static str,
    /// Built at the first quote, because that is slow.
    parser: Option<csv_core::Reader>,
}

impl Splitter {
    fn new(separator: Separator) -> Self {
        Self { separator: separator.0, parser: None }
    }

    /// The trimmed and unquoted cells of the first line of `text`, up to a comment, and where that line ends.
    fn split<'a>(&mut self, text: &'a str) -> (Vec<Cow<'a, str>>, usize) {
        let separator = self.separator;
        let is_padding = |c: char| c.is_whitespace() && (c != '\t' || separator != "\t");
        let line_end = |from: usize| text[from..].find('\n').map_or(text.len(), |length| from + length);
        let mut cells = Vec::with_capacity(8);
        let (mut at, mut end) = (0, line_end(0));
        loop {
            let rest = text[at..end].trim_start_matches(is_padding);
            at = end - rest.len();
            if separator == " " && (rest.is_empty() || rest.starts_with('#') || rest.starts_with("//")) {
                return (cells, end);
            }
            if let Some((cell, length)) = self.unquote(if separator == " " { rest } else { &text[at..] }) {
                cells.push(cell.into());
                if at + length > end {
                    end = line_end(at + length);
                }
                if at + length == end {
                    return (cells, end);
                }
                at += length + 1;
                continue;
            }
            let (cell, after) = match separator.as_bytes() {
                b" " => rest.split_once(char::is_whitespace),
                &[byte] => rest.split_once(char::from(byte)),
                _ => rest.split_once(separator),
            }
            .map_or((rest, None), |(cell, after)| (cell, Some(after)));
            let comment = ['#', '/'].into_iter().find_map(|mark| cell.split_once(mark)).filter(|(value, comment)| {
                value.ends_with(' ') && is_number(value.trim()) && !comment.starts_with(|c: char| c.is_ascii_digit())
            });
            cells.push(comment.map_or(cell, |(value, _)| value).trim().into());
            match (after, comment) {
                (Some(after), None) => at = end - after.len(),
                _ => return (cells, end),
            }
        }
    }

    /// The content of the quoted cell that `text` starts with, and the cell's length in `text`.
    fn unquote(&mut self, text: &str) -> Option<(String, usize)> {
        if !text.starts_with('"') {
            return None;
        }
        let parser = self.parser.get_or_insert_with(|| {
            // Between white space the text is a single line, and a tab ends a cell as a space does.
            let terminator = Terminator::Any(if self.separator == " " { b'\t' } else { b'\n' });
            ReaderBuilder::new().delimiter(self.separator.as_bytes()[0]).terminator(terminator).build()
        });
        parser.reset();
        let (mut content, mut buffer, mut length) = (Vec::new(), [0; 64], 0);
        while length < text.len() {
            let (result, read, written) = parser.read_field(&text.as_bytes()[length..], &mut buffer);
            content.extend_from_slice(&buffer[..written]);
            length += read;
            if matches!(result, ReadFieldResult::Field { .. }) {
                length -= 1;
                break;
            }
        }
        // A stray quote is plain text. Read as an opening quote, it would swallow the rows below.
        let cell = text[..length].trim_end();
        let is_closed = cell.ends_with('"') && cell.matches('"').count().is_multiple_of(2);
        is_closed.then(|| (String::from_utf8_lossy(&content).trim().into(), length))
    }
}
