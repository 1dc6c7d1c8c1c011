//! Writes PLY, NPY and CSV, and never leaves half a file.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use npyz::WriterBuilder;

use crate::cloud::{Attribute, Cloud, Values};
use crate::column::{Column, Scalar};
use crate::error::{Error, Result, excerpt};
use crate::text::FORMULA_STARTS;

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Ply,
    Npy,
    Csv,
}

fn format_of(path: &Path) -> Result<Format> {
    match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "ply" => Ok(Format::Ply),
        "npy" => Ok(Format::Npy),
        "csv" => Ok(Format::Csv),
        _ => Err(Error::invalid(path, "the name must end in .ply, .npy or .csv, which picks the format")),
    }
}

/// Finds out before long work whether [`write_points`] could write to `path`.
///
/// # Errors
/// If the extension is unknown or the folder takes no new file.
pub fn check_destination(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    format_of(path)?;
    temporary_file(path).map(drop).map_err(|cause| Error::io("write", path, cause))
}

/// Writes a cloud as binary PLY, NPY or CSV, by the extension.
///
/// NPY gets one matrix: x, y, z and then the attributes. Returns a note for each attribute that the format
/// cannot hold exactly.
///
/// # Errors
/// If the extension is unknown or the file cannot be written. An old file is then left as it was.
pub fn write_points(path: impl AsRef<Path>, cloud: &Cloud) -> Result<Vec<String>> {
    write_columns(path.as_ref(), &cloud.axes().iter().chain(cloud.attributes()).collect::<Vec<_>>())
}

/// Writes any columns as [`write_points`] writes a cloud's.
///
/// # Errors
/// As [`write_points`], and if the columns differ in length.
pub fn write_table(path: impl AsRef<Path>, columns: &[Attribute]) -> Result<Vec<String>> {
    write_columns(path.as_ref(), &columns.iter().collect::<Vec<_>>())
}

fn write_columns(path: &Path, columns: &[&Attribute]) -> Result<Vec<String>> {
    let format = format_of(path)?;
    let rows = columns.first().map_or(0, |column| column.len());
    if let Some(odd) = columns.iter().find(|column| column.len() != rows) {
        return Err(Error::invalid(
            path,
            format!("column {} has {} values, not {rows}", excerpt(&odd.name), odd.len()),
        ));
    }
    let numbers: Vec<(&str, &Column)> =
        columns.iter().filter_map(|one| Some((one.name.as_str(), one.column()?))).collect();
    write_atomically(path, |out| match format {
        Format::Ply => ply(out, &numbers, rows),
        Format::Npy if numbers.iter().all(|(_, column)| column.scalar().fits_f32()) => {
            npy(out, &numbers, rows, |value| value as f32)
        }
        Format::Npy => npy(out, &numbers, rows, |value| value),
        Format::Csv => csv(out, columns, rows),
    })?;
    let loss = |attribute: &&Attribute| {
        let loss = match attribute.column() {
            None => "is text, and is left out",
            Some(column) if is_wide_integer(column) && column.iter().any(|value| value.abs() >= 2f64.powi(53)) => {
                "has integers beyond 2^53, which are rounded"
            }
            Some(_) => return None,
        };
        Some(format!("attribute {} {loss}; write a .csv file to keep it", excerpt(&attribute.name)))
    };
    Ok(if format == Format::Csv { Vec::new() } else { columns.iter().filter_map(loss).collect() })
}

/// Lets `write` fill a new file, which replaces `path` only once it is complete.
///
/// # Errors
/// If `write` fails or the file cannot be written. An old file is then left as it was.
pub fn write_atomically(path: impl AsRef<Path>, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let path = path.as_ref();
    let attempt = || {
        let (temporary, target) = temporary_file(path)?;
        let mut out = BufWriter::new(temporary.as_file());
        write(&mut out)?;
        out.into_inner()?.sync_all()?;
        temporary.persist(target)?;
        Ok(())
    };
    attempt().map_err(|cause| Error::io("write", path, cause))
}

/// A temporary file beside the file that `path` leads to, with that file's permissions.
fn temporary_file(path: &Path) -> io::Result<(tempfile::NamedTempFile, PathBuf)> {
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let old = fs::metadata(&target).ok();
    match &old {
        Some(old) if !old.is_file() => return Err(io::Error::other("it exists and is not a plain file")),
        Some(old) if old.permissions().readonly() => {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is read-only"));
        }
        _ => {}
    }
    let folder = target.parent().unwrap_or(&target);
    let temporary = tempfile::Builder::new().prefix(".polykern-").make_in(folder, |path| fs::File::create_new(path))?;
    if let Some(old) = old {
        temporary.as_file().set_permissions(old.permissions())?;
    }
    Ok((temporary, target))
}

fn is_wide_integer(column: &Column) -> bool {
    matches!(column.scalar(), Scalar::I64 | Scalar::U64)
}

fn ply(out: &mut dyn Write, columns: &[(&str, &Column)], rows: usize) -> io::Result<()> {
    writeln!(out, "ply\nformat binary_little_endian 1.0\nelement vertex {rows}")?;
    for (name, column) in columns {
        let kind = match column.scalar() {
            Scalar::I8 => "char",
            Scalar::U8 => "uchar",
            Scalar::I16 => "short",
            Scalar::U16 => "ushort",
            Scalar::I32 => "int",
            Scalar::U32 => "uint",
            Scalar::F32 => "float",
            Scalar::I64 | Scalar::U64 | Scalar::F64 => "double",
        };
        let word = name.replace(|c: char| c.is_whitespace() || c.is_control(), "_");
        writeln!(out, "property {kind} {}", if word.is_empty() { "_" } else { &word })?;
    }
    writeln!(out, "end_header")?;
    for row in 0..rows {
        for (_, column) in columns {
            match is_wide_integer(column) {
                true => out.write_all(&column.value(row).to_le_bytes())?,
                false => out.write_all(column.raw(row))?,
            }
        }
    }
    Ok(())
}

fn npy<T: npyz::AutoSerialize>(
    out: &mut dyn Write,
    columns: &[(&str, &Column)],
    rows: usize,
    cast: fn(f64) -> T,
) -> io::Result<()> {
    let shape = [rows as u64, columns.len() as u64];
    let mut writer = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(out).begin_nd()?;
    writer.extend((0..rows).flat_map(|row| columns.iter().map(move |(_, column)| cast(column.value(row)))))?;
    writer.finish()
}

fn csv(out: &mut dyn Write, columns: &[&Attribute], rows: usize) -> io::Result<()> {
    let mut header = csv::Writer::from_writer(&mut *out);
    header.write_record(columns.iter().map(|column| without_formula(&column.name)))?;
    header.flush()?;
    drop(header);
    // Every label is quoted, so that no reader takes a part of it for a comment or for another separator.
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(out);
    for row in 0..rows {
        writer.write_record(columns.iter().map(|attribute| match &attribute.values {
            Values::Numbers(column) => column.text(row),
            Values::Text(labels) => without_formula(&labels[row]),
        }))?;
    }
    writer.flush()
}

/// The text, after an apostrophe if a spreadsheet would run it.
fn without_formula(text: &str) -> String {
    if text.trim_start().starts_with(FORMULA_STARTS) { format!("'{text}") } else { text.into() }
}
