//! Text as editors and spreadsheets save it.

use std::borrow::Cow;

use crate::column::Column;
use crate::error::{Parsed, excerpt};

/// Decodes UTF-8, UTF-16 or Latin-1, with or without a byte order mark, and ends every line with `\n`.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        Cow::Owned(String::from_utf16_lossy(&units))
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=127, 0, 1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=127, 0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes),
        _ => str::from_utf8(bytes).map_or_else(|_| bytes.iter().map(|&byte| char::from(byte)).collect(), Cow::Borrowed),
    };
    // Joined files have a mark in the middle, and DOS ends a file with Ctrl-Z.
    if ['\r', '\u{feff}', '\u{1a}'].iter().any(|&odd| text.contains(odd)) {
        return text.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{feff}', '\u{1a}'], "").into();
    }
    text
}

/// The lines that hold more than a `#` comment, without it, numbered from `first`.
pub(crate) fn lines(text: &str, first: usize) -> impl Iterator<Item = (usize, &str)> {
    let content = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    (first..).zip(content).filter(|(_, line)| !line.is_empty())
}

/// A number in a format that has no digit groups, so that a comma can only be the decimal mark.
pub(crate) fn number(word: &str) -> Option<f64> {
    word.parse().ok().or_else(|| word.replace(',', ".").replace('−', "-").parse().ok())
}

/// Appends one line's words to `columns`.
pub(crate) fn push_row(columns: &mut [Column], words: &[&str], line: usize) -> Parsed<()> {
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
pub(crate) fn count(word: &str, line: usize) -> Parsed<u64> {
    word.parse().map_err(|_| format!("line {line}: {} is not a count; the header is damaged", excerpt(word)))
}

/// The lines of a text header that binary data may follow.
pub(crate) struct HeaderLines<'a> {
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
        Some(String::from_utf8_lossy(line).trim_start_matches('\u{feff}').trim().to_owned())
    }
}
