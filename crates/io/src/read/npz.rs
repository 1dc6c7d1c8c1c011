//! NumPy's archives of named arrays.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};

use super::npy;
use crate::error::{Parsed, excerpt};

/// Arrays that have the shape of a cloud, but go with one.
const COMPANIONS: [&str; 16] = [
    "normals",
    "normal",
    "colors",
    "color",
    "colours",
    "rgb",
    "faces",
    "triangles",
    "features",
    "feats",
    "labels",
    "pose",
    "poses",
    "transform",
    "intrinsics",
    "extrinsics",
];

/// Visits each array whose name is wanted, with its size in bytes and a reader of them, which are an NPY file's.
fn for_each_array(
    path: &Path,
    is_wanted: impl Fn(&str) -> bool,
    mut visit: impl FnMut(&str, u64, &mut dyn Read) -> Parsed<()>,
) -> Parsed<()> {
    let (file, mut buffer) = (File::open(path).map_err(|cause| cause.to_string())?, vec![0; RECOMMENDED_BUFFER_SIZE]);
    let archive = ZipArchive::from_file(file, &mut buffer).map_err(damaged)?;
    let (mut entries, mut count) = (archive.entries(&mut buffer), 0);
    while let Some(entry) = entries.next_entry().map_err(damaged)? {
        count += 1;
        let file_name = String::from_utf8_lossy(entry.file_path().as_ref()).into_owned();
        let Some(name) = file_name.strip_suffix(".npy").filter(|name| is_wanted(name)) else { continue };
        let member = archive.get_entry(entry.wayfinder()).map_err(damaged)?;
        let unpacked: Box<dyn Read> = match entry.compression_method() {
            CompressionMethod::STORE => Box::new(member.reader()),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(member.reader())),
            _ => return Err("the archive is not compressed as NumPy compresses; save it with numpy.savez".into()),
        };
        visit(name, entry.uncompressed_size_hint(), &mut member.verifying_reader(unpacked))?;
    }
    if count < archive.entries_hint() { Err(damaged("its list of arrays ends early")) } else { Ok(()) }
}

fn damaged(cause: impl std::fmt::Display) -> String {
    format!("the NPZ archive is cut off or damaged ({cause}); copy it again, or save it with numpy.savez")
}

/// The name of each array that holds points, with its size if it is a batch. There is at least one.
pub(crate) fn list_arrays(path: &Path, with_companions: bool) -> Parsed<Vec<(Option<String>, Option<usize>)>> {
    let (mut clouds, mut others) = (Vec::new(), Vec::new());
    let add = |name: &str, size, bytes: &mut dyn Read| {
        let in_array = |message| format!("array {}: {message}", excerpt(name));
        let header = npy::read_header(bytes).map_err(in_array)?;
        if npy::holds_points(&header) && (with_companions || !COMPANIONS.contains(&name.to_lowercase().as_str())) {
            clouds.push((Some(name.into()), npy::batch_size(&header, size).map_err(in_array)?));
        } else if others.len() < 8 {
            others.push(format!("{} of shape {:?}", excerpt(name), header.shape()));
        }
        Ok(())
    };
    for_each_array(path, |_| true, add)?;
    if clouds.is_empty() {
        return Err(format!("there are no points among the arrays [{}]; save one of shape (N, 3)", others.join(", ")));
    }
    Ok(clouds)
}

/// The bytes of an array, which are those of an NPY file.
pub(crate) fn read_array(path: &Path, name: &str) -> Parsed<Vec<u8>> {
    let mut bytes = Vec::new();
    for_each_array(path, |own| own == name, |_, _, reader| reader.read_to_end(&mut bytes).map(drop).map_err(damaged))?;
    Ok(bytes)
}
