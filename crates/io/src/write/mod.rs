//! Writes point files and tables, and never leaves half a file.

mod las;
mod pcd;

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use npyz::WriterBuilder;

use crate::cloud::{Attribute, Cloud, Values};
use crate::column::{Column, Scalar};
use crate::error::{Error, Result, catch_panic, excerpt};
use crate::origin::{Origin, Survey};
use crate::text::FORMULA_STARTS;

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Ply,
    Npy,
    Csv,
    Pcd,
    Bin,
    Las,
    Laz,
}

fn format_of(path: &Path) -> Result<Format> {
    Ok(match crate::read::extension(path).as_str() {
        "ply" => Format::Ply,
        "npy" => Format::Npy,
        "csv" => Format::Csv,
        "pcd" => Format::Pcd,
        "bin" => Format::Bin,
        "las" => Format::Las,
        "laz" => Format::Laz,
        _ => {
            let message = "the name must end in .ply, .npy, .csv, .pcd, .bin, .las or .laz, which picks the format";
            return Err(Error::invalid(path, message));
        }
    })
}

/// Finds out before long work whether [`write_points`] could write to `path`.
///
/// # Errors
/// If the extension is unknown or the folder takes no new file.
pub fn check_destination(path: impl AsRef<Path>) -> Result<()> {
    format_of(path.as_ref())?;
    check_writable(path)
}

/// Finds out before long work whether [`write_atomically`] could write to `path`.
///
/// # Errors
/// If the folder takes no new file, or the old file may not be replaced.
pub fn check_writable(path: impl AsRef<Path>) -> Result<()> {
    temporary_file(path.as_ref()).map(drop).map_err(|cause| Error::io("write", path.as_ref(), cause))
}

/// Finds out before long work whether the format of `path` can take points of this cloud.
///
/// # Errors
/// If the extension is unknown, or is that of LAS or LAZ and the cloud was not read from such a file.
pub fn check_format(path: impl AsRef<Path>, cloud: &Cloud) -> Result<()> {
    survey_for(path.as_ref(), cloud).map(drop)
}

/// What to write, if `path` names a LAS or LAZ file.
fn survey_for<'a>(path: &Path, cloud: &'a Cloud) -> Result<Option<&'a Survey>> {
    match (format_of(path)?, &cloud.origin) {
        (Format::Las | Format::Laz, Origin::Las(survey)) => Ok(Some(survey)),
        (Format::Las | Format::Laz, _) => Err(Error::invalid(
            path,
            "LAS and LAZ are written only for points of such a file, whose scale and coordinate system they keep; \
             end the name in .ply, .npy or .csv",
        )),
        _ => Ok(None),
    }
}

/// Writes a cloud as PLY, NPY, CSV, PCD, `.bin`, LAS or LAZ, by the extension.
///
/// NPY and `.bin` get one matrix: x, y, z and then the attributes. LAS and LAZ take the points of such a file, or a
/// [`select`](Cloud::select)ion of them. Returns a note for each thing that the format cannot hold exactly.
///
/// # Errors
/// As [`check_format`], and if the file cannot be written. An old file is then left as it was.
pub fn write_points(path: impl AsRef<Path>, cloud: &Cloud) -> Result<Vec<String>> {
    let path = path.as_ref();
    let Some(survey) = survey_for(path, cloud)? else {
        let axes = cloud.axes();
        return write_columns(path, &axes.iter().chain(cloud.attributes()).collect::<Vec<_>>(), &cloud.origin);
    };
    let compressed = format_of(path)? == Format::Laz;
    let file = catch_panic(|| las::encode(survey, compressed).map_err(|error| error.to_string()))
        .map_err(|cause| Error::invalid(path, format!("the points cannot be written as LAS: {cause}")))?;
    write_atomically(path, |out| out.write_all(&file))?;
    let added = cloud.attributes().iter().filter(|attribute| !survey.attributes.contains(&attribute.name));
    Ok(added.map(|attribute| loss_note(attribute, "is not from the LAS file, and is left out")).collect())
}

/// Writes any columns as PLY, NPY or CSV, as [`write_points`] writes a cloud's.
///
/// # Errors
/// As [`write_points`], and if the columns differ in length.
pub fn write_table(path: impl AsRef<Path>, columns: &[Attribute]) -> Result<Vec<String>> {
    let path = path.as_ref();
    if !matches!(format_of(path), Ok(Format::Ply | Format::Npy | Format::Csv)) {
        return Err(Error::invalid(path, "the name must end in .ply, .npy or .csv, which picks the format"));
    }
    write_columns(path, &columns.iter().collect::<Vec<_>>(), &Origin::Plain)
}

fn write_columns(path: &Path, columns: &[&Attribute], origin: &Origin) -> Result<Vec<String>> {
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
        Format::Pcd => pcd::write(out, &numbers, rows, origin),
        Format::Bin => bin(out, &numbers, rows),
        Format::Las | Format::Laz => unreachable!("a survey is written from its records"),
    })?;
    let is_rounded = |value: f64| !value.is_nan() && f64::from(value as f32) != value;
    let loss = |attribute: &&Attribute| {
        let loss = match (format, attribute.column()) {
            (Format::Csv, _) => return None,
            (_, None) => "is text, and is left out",
            (Format::Bin, Some(column)) if column.iter().any(is_rounded) => "is rounded to float32",
            (Format::Ply | Format::Npy, Some(column))
                if is_wide_integer(column) && column.iter().any(|value| value.abs() >= 2f64.powi(53)) =>
            {
                "has integers beyond 2^53, which are rounded"
            }
            _ => return None,
        };
        Some(loss_note(attribute, loss))
    };
    Ok(columns.iter().filter_map(loss).collect())
}

fn loss_note(attribute: &Attribute, loss: &str) -> String {
    format!("column {} {loss}; write a .csv file to keep it", excerpt(&attribute.name))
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

/// A name as one word of a header.
fn word(name: &str) -> String {
    if name.is_empty() { "_".into() } else { name.replace(|c: char| c.is_whitespace() || c.is_control(), "_") }
}

fn bin(out: &mut dyn Write, columns: &[(&str, &Column)], rows: usize) -> io::Result<()> {
    for row in 0..rows {
        for (_, column) in columns {
            match column.scalar() {
                // The bits may be a packed colour or a label, which a conversion could change.
                Scalar::F32 => out.write_all(column.raw(row))?,
                _ => out.write_all(&(column.value(row) as f32).to_le_bytes())?,
            }
        }
    }
    Ok(())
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
        writeln!(out, "property {kind} {}", word(name))?;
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
