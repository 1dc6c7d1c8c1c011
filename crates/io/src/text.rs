//! Text as editors and spreadsheets save it.

use std::borrow::Cow;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};

/// A spreadsheet runs a cell that starts with one of these as a formula.
pub(crate) const FORMULA_STARTS: [char; 4] = ['=', '+', '-', '@'];
/// The detector is slow and learns nothing from ASCII, so it gets only this many of the other lines.
const DETECTOR_LINES: usize = 1000;

/// Decodes text, and ends every line with `\n`.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    for line in bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| !line.is_ascii()).take(DETECTOR_LINES) {
        detector.feed(line, false);
    }
    detector.feed(b"\n", true);
    let (text, ..) = detector.guess(None, Utf8Detection::Allow).decode(bytes);
    // Joined files have a byte order mark in the middle, and DOS ends a file with Ctrl-Z.
    if ['\r', '\u{feff}', '\u{1a}'].iter().any(|&odd| text.contains(odd)) {
        return text.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{feff}', '\u{1a}'], "").into();
    }
    text
}

/// A number in a format that has no digit groups, so that a comma can only be the decimal mark.
pub(crate) fn number(word: &str) -> Option<f64> {
    word.parse().ok().or_else(|| word.replace(',', ".").replace('−', "-").parse().ok())
}
