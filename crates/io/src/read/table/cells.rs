//! Splits text into lines and cells, and finds the separator.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::number::is_number;

/// The lines that are looked at to find the separator.
const SAMPLE: usize = 500;
/// The line breaks that a quoted cell may hold.
const BREAKS_IN_A_CELL: usize = 16;

pub(super) struct Line<'a> {
    pub number: usize,
    /// The text, without a comment's mark.
    pub text: &'a str,
    pub is_comment: bool,
}

/// The lines that are not blank.
pub(super) fn lines(mut text: &str) -> impl Iterator<Item = Line<'_>> {
    let mut next = 1;
    let all = std::iter::from_fn(move || {
        let first = text.split_inclusive('\n').next()?;
        let start = first.trim_start();
        let is_comment = ["#", "//", "%"].iter().any(|mark| start.starts_with(mark)) && !start.starts_with("#N/A");
        let breaks = if is_comment { 0 } else { breaks_in_quotes(first, text) };
        let (line, rest) = text.split_at(text.split_inclusive('\n').take(breaks + 1).map(str::len).sum());
        let number = next;
        (text, next) = (rest, next + breaks + 1);
        let text = if is_comment { start.trim_start_matches(['#', '/', '%']) } else { line };
        Some(Line { number, text: text.trim_matches([' ', '\n']), is_comment })
    });
    all.filter(|line| !line.text.trim_matches(|c: char| c.is_whitespace() || ",;|\"".contains(c)).is_empty())
}

/// How many more lines of `text` belong to its `first`, because a quoted cell goes on.
fn breaks_in_quotes(first: &str, text: &str) -> usize {
    let odd = |line: &str| line.matches('"').count() % 2 == 1;
    let opens =
        odd(first) && (first.starts_with('"') || [",\"", ";\"", "\t\""].iter().any(|start| first.contains(start)));
    let closing = || text.lines().skip(1).take(BREAKS_IN_A_CELL).position(odd);
    opens.then(closing).flatten().map_or(0, |at| at + 1)
}

/// What parts the cells. A space stands for any run of white space.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Separator(pub &'static str);

impl Separator {
    /// The separator that gives the most rows of numbers of one width, and that width.
    pub fn detect(text: &str) -> Option<(Self, usize)> {
        let sample: Vec<Line> = lines(text).filter(|line| !line.is_comment).take(SAMPLE).collect();
        let fit = |separator: Self| {
            // For each width: its rows, less the words in them.
            let mut widths = BTreeMap::<usize, (usize, isize)>::new();
            for cells in sample.iter().map(|line| separator.split(line.text)) {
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

    /// The cells of a line, trimmed and unquoted, up to a comment.
    pub fn split(self, line: &str) -> Vec<Cow<'_, str>> {
        let is_padding = |c: char| c.is_whitespace() && (c != '\t' || self.0 != "\t");
        let mut cells = Vec::with_capacity(8);
        let mut rest = line;
        loop {
            rest = rest.trim_start_matches(is_padding);
            if self.0 == " " && (rest.is_empty() || rest.starts_with('#') || rest.starts_with("//")) {
                return cells;
            }
            let quoted = unquote(rest);
            let start = quoted.as_ref().map_or(0, |&(_, length)| length);
            let (cell, after) = match self.0.as_bytes() {
                b" " => rest[start..].split_once(char::is_whitespace),
                &[byte] => rest[start..].split_once(char::from(byte)),
                _ => rest[start..].split_once(self.0),
            }
            .map_or((&rest[start..], None), |(cell, after)| (cell, Some(after)));
            let comment = ['#', '/'].into_iter().find_map(|mark| cell.split_once(mark)).filter(|(value, comment)| {
                value.ends_with(' ') && is_number(value.trim()) && !comment.starts_with(|c: char| c.is_ascii_digit())
            });
            cells.push(match (quoted, comment) {
                (Some((inside, _)), _) if cell.trim().is_empty() => inside,
                (None, Some((value, _))) => value.trim().into(),
                _ => rest[..start + cell.len()].trim().into(),
            });
            match (after, comment) {
                (Some(after), None) => rest = after,
                _ => return cells,
            }
        }
    }
}

/// The content of the quotes that `text` starts with, and their length in it.
fn unquote(text: &str) -> Option<(Cow<'_, str>, usize)> {
    let inside = text.strip_prefix('"')?;
    let mut end = inside.find('"')?;
    while inside[end + 1..].starts_with('"') {
        end += 2 + inside[end + 2..].find('"')?;
    }
    let content = inside[..end].trim();
    Some((if content.contains('"') { content.replace("\"\"", "\"").into() } else { content.into() }, end + 2))
}
