//! Picks the reader for a file.

mod extra_bytes;
mod las;
mod laz;
mod lines;
mod matrix;
mod mesh;
mod npy;
mod pcd;
mod ply;
mod raw;
mod table;

use std::borrow::Cow;
use std::path::Path;

use crate::cloud::Cloud;
use crate::error::{Error, Parsed, Result};
use crate::options::ReadOptions;
use crate::text;

/// The extensions of point files, for a file dialog.
pub const POINT_EXTENSIONS: &[&str] =
    &["ply", "pcd", "las", "laz", "obj", "off", "npy", "bin", "xyz", "csv", "tsv", "txt", "pts", "asc"];

/// Reads a point file. Its first bytes decide the format, or otherwise its extension.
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
    let cut_number = lines::cut_last_number(&file);
    let mut cloud = match format {
        "ply" => ply::read(&with_plain_header(&file)),
        "pcd" => pcd::read(&with_plain_header(&file)),
        "las" | "laz" => las::read(file),
        "obj" => mesh::read_obj(&text::decode(&file)),
        "off" => mesh::read_off(&text::decode(&file)),
        "npy" => npy::read(&file, options.columns),
        "bin" => raw::read(&file, options.columns),
        "json" => Err("JSON holds annotations, not points; open it in the viewer's Masks or Boxes view".into()),
        _ => match text::decode(&file) {
            text if text.contains('\0') => Err(format!(
                "this is neither text nor a known point format; unpack or convert it to one of: {}",
                POINT_EXTENSIONS.join(", ")
            )),
            text => table::read(&text, options),
        },
    }?;
    cloud.notes.extend(cut_number);
    Ok(cloud)
}

/// A PLY or PCD file with a header that reads byte by byte, even if an editor saved it as UTF-16 or with CR.
fn with_plain_header(file: &[u8]) -> Cow<'_, [u8]> {
    let first_line = file.split(|&byte| byte == b'\n').next().unwrap_or_default();
    if first_line.trim_ascii_end().iter().any(|byte| matches!(byte, 0 | b'\r')) {
        return text::decode(file).into_owned().into_bytes().into();
    }
    file.into()
}
