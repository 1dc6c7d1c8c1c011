//! Picks the reader for a file.

mod extra_bytes;
pub(crate) mod foreign;
mod las;
mod laz;
mod lines;
mod matrix;
mod mesh;
pub(crate) mod npy;
pub(crate) mod npz;
mod pcd;
mod ply;
mod raw;
mod scans;
mod stl;
mod table;

use std::borrow::Cow;
use std::path::Path;

use crate::cloud::Cloud;
use crate::error::Parsed;
use crate::options::ReadOptions;
use crate::text;

/// The extensions of point files, for a file dialog.
pub const POINT_EXTENSIONS: &[&str] = &[
    "ply", "pcd", "las", "laz", "obj", "off", "stl", "npy", "npz", "bin", "xyz", "csv", "tsv", "txt", "pts", "ptx",
    "asc",
];

/// A file's extension, in lower case.
pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Reads a file that holds one cloud.
pub(crate) fn parse(file: Vec<u8>, path: &Path, options: &ReadOptions) -> Parsed<Cloud> {
    let extension = extension(path);
    let starts_with = |word: &str| {
        let start = text::decode(&file[..file.len().min(16)]);
        start.split_whitespace().next().is_some_and(|first| first.eq_ignore_ascii_case(word))
    };
    let format = match extension.as_str() {
        _ if file.is_empty() => return Err("the file is empty".into()),
        _ if file.starts_with(b"LASF") => "las",
        _ if file.starts_with(b"\x93NUMPY") => "npy",
        _ if file.starts_with(b"# .PCD") => "pcd",
        _ if starts_with("ply") => "ply",
        extension => foreign::refusal(&file, path).map_or(Ok(extension), Err)?,
    };
    let cut_number = lines::cut_last_number(&file);
    let mut cloud = match format {
        "ply" => ply::read(&with_plain_header(&file)),
        "pcd" => pcd::read(&with_plain_header(&file)),
        "las" | "laz" => las::read(file),
        "obj" => mesh::read_obj(&text::decode(&file)),
        "off" => mesh::read_off(&text::decode(&file)),
        "stl" => stl::read(&file),
        "ptx" => scans::read_ptx(&text::decode(&file)),
        "npy" => npy::read(&file, None, options.columns),
        "bin" => raw::read(&file, options.columns),
        "json" => Err("JSON holds annotations, not points; open it in the viewer's Masks or Boxes view".into()),
        _ => match text::decode(&file) {
            text if text.contains('\0') => Err(format!(
                "this is neither text nor a known point format; unpack or convert it to one of: {}",
                POINT_EXTENSIONS.join(", ")
            )),
            text if format == "pts" => scans::read_pts(&text, options),
            text => table::read(&text, options, false),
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
