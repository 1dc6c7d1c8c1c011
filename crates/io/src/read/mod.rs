//! Picks the reader for a file.

mod las;
mod laz;
mod mesh;
mod npy;
mod pcd;
mod ply;
mod raw;
mod table;

use std::borrow::Cow;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use crate::cloud::Cloud;
use crate::column::{Column, Scalar};
use crate::error::{Error, Parsed, Result};
use crate::text;

/// The extensions of point files, for a file dialog.
pub const POINT_EXTENSIONS: &[&str] =
    &["ply", "pcd", "las", "laz", "obj", "off", "npy", "bin", "xyz", "csv", "tsv", "txt", "pts", "asc"];

/// The decimal mark of a text table. The other of the two marks may then group digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

impl std::str::FromStr for Decimal {
    type Err = String;

    fn from_str(name: &str) -> std::result::Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err(format!("decimal must be \"point\" or \"comma\", not {name:?}")),
        }
    }
}

/// What a file cannot say about itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The float32 values in a row of a `.bin` file. The default is 4, and 5 for `.pcd.bin`.
    pub columns: Option<usize>,
    /// The decimal mark of a text table. By default it is detected.
    pub decimal: Option<Decimal>,
}

/// Reads a point file. Its first bytes decide the format, and else its extension.
///
/// Rows with a missing, NaN or infinite coordinate are dropped and counted.
///
/// # Errors
/// If the file cannot be read, or is damaged or ambiguous. The message gives the place.
pub fn read_points(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Cloud> {
    let path = path.as_ref();
    let file = std::fs::read(path).map_err(|cause| Error::io("read", path, cause))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    parse(file, &name, options).map_err(|message| Error::invalid(path, message))
}

fn parse(file: Vec<u8>, name: &str, options: &ReadOptions) -> Parsed<Cloud> {
    let starts_with = |word: &str| {
        let start = text::decode(&file[..file.len().min(16)]);
        start.split_whitespace().next().is_some_and(|first| first.eq_ignore_ascii_case(word))
    };
    let format = match name.rsplit('.').next().unwrap_or_default() {
        _ if file.is_empty() => return Err("the file is empty".into()),
        _ if file.starts_with(b"LASF") => "las",
        _ if file.starts_with(b"\x93NUMPY") => "npy",
        _ if file.starts_with(b"# .PCD") => "pcd",
        _ if starts_with("ply") => "ply",
        extension => extension,
    };
    match format {
        "ply" => ply::read(&plain(&file)),
        "pcd" => pcd::read(&plain(&file)),
        "las" | "laz" => las::read(file),
        "obj" => mesh::read_obj(&text::decode(&file)),
        "off" => mesh::read_off(&text::decode(&file)),
        "npy" => npy::read(&file),
        "bin" => raw::read(&file, options.columns, if name.ends_with(".pcd.bin") { 5 } else { 4 }),
        "json" => Err("JSON holds annotations, not points; open it in the viewer's Masks or Boxes view".into()),
        _ => match text::decode(&file) {
            text if text.contains('\0') => Err(format!(
                "this is neither text nor a known point format; unpack or convert it to one of: {}",
                POINT_EXTENSIONS.join(", ")
            )),
            text => table::read(&text, options.decimal),
        },
    }
}

/// A PLY or PCD file with a header that reads byte by byte, even if an editor saved it as UTF-16 or with CR.
fn plain(file: &[u8]) -> Cow<'_, [u8]> {
    let first_line = file.split(|&byte| byte == b'\n').next().unwrap_or_default();
    if first_line.trim_ascii_end().iter().any(|byte| matches!(byte, 0 | b'\r')) {
        return text::decode(file).into_owned().into_bytes().into();
    }
    file.into()
}

/// An empty column for a field that is spelled in text. Coordinates keep every digit, whatever their declared type.
fn text_column(name: &str, declared: Scalar) -> Column {
    let is_axis = ["x", "y", "z"].iter().any(|axis| name.eq_ignore_ascii_case(axis));
    Column::new(if is_axis { Scalar::F64 } else { declared }, [])
}

fn surplus(line: usize) -> String {
    format!("line {line} comes after all the rows that the header promises; correct the header's count")
}

/// Runs another crate's decoder, whose arithmetic may panic on damaged data. Such a panic becomes an error and prints
/// nothing; every other one still reaches the program's own hook.
fn guarded<T>(decode: impl FnOnce() -> Parsed<T>) -> Parsed<T> {
    thread_local!(static DECODING: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    // Where a panic ends the process, its message is all that the user gets.
    if cfg!(panic = "unwind") && !std::thread::panicking() {
        HOOK.call_once(|| {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                if !DECODING.get() {
                    report(panic);
                }
            }));
        });
    }
    let outer = DECODING.replace(true);
    let decoded = panic::catch_unwind(AssertUnwindSafe(decode));
    DECODING.set(outer);
    decoded.unwrap_or_else(|_| Err("its values are out of range".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_decoder_panics_in_silence() {
        thread_local!(static REPORTS: Cell<u32> = const { Cell::new(0) });
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            REPORTS.set(REPORTS.get() + 1);
            report(panic);
        }));
        assert!(guarded::<()>(|| panic!("in a decoder")).is_err());
        assert!(panic::catch_unwind(|| panic!("elsewhere")).is_err());
        assert_eq!(REPORTS.get(), 1);
    }
}
