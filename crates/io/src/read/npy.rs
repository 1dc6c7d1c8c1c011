//! NumPy arrays: a matrix with a point in each row, or a structured array with fields x, y and z.

use npyz::{DType, Endianness, NpyHeader, Order, TypeStr};

use super::matrix::Matrix;
use crate::cloud::{Attribute, Cloud};
use crate::column::{Column, Scalar};
use crate::error::{Parsed, catch_panic, excerpt, records};

const MAX_COLUMNS: usize = 1 << 16;

pub(super) fn read(file: &[u8], columns: Option<usize>) -> Parsed<Cloud> {
    check_header(file)?;
    let mut data = file;
    let header = catch_panic(|| NpyHeader::from_reader(&mut data).map_err(|error| excerpt(&error.to_string())))
        .map_err(|cause| format!("the NPY header is damaged: {cause}"))?;
    let offset = file.len() - data.len();
    match header.dtype() {
        DType::Plain(kind) => read_matrix(file, offset, &header, &kind, columns),
        DType::Record(fields) => {
            let stride =
                header.dtype().num_bytes().filter(|&size| size > 0).ok_or_else(|| unsupported(&header.dtype()))?;
            let rows = records(file, offset, header.len(), stride, "points")?;
            let mut columns = Vec::new();
            let mut start = 0;
            for field in fields {
                match &field.dtype {
                    _ if field.name.is_empty() => {}
                    DType::Plain(kind) => {
                        columns.push(Attribute::numbers(&field.name, column(kind, rows, stride, start)?))
                    }
                    other => return Err(unsupported(other)),
                }
                start += field.dtype.num_bytes().unwrap_or_default();
            }
            Cloud::from_named(columns)
        }
        other => Err(unsupported(&other)),
    }
}

/// `npyz` allocates the header's claimed size, and its parser takes long on deep nesting.
fn check_header(file: &[u8]) -> Parsed<()> {
    let (start, size) = match *file {
        [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _, a, b, ..] => (10, u32::from_le_bytes([a, b, 0, 0])),
        [0x93, b'N', b'U', b'M', b'P', b'Y', _, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d])),
        _ => return Err("the file does not start as an NPY file does; save it with numpy.save".into()),
    };
    let mut depth = 0;
    for byte in records(file, start, size.into(), 1, "header bytes")? {
        depth = (depth + i32::from(b"([{".contains(byte)) - i32::from(b")]}".contains(byte))).max(0);
        if depth > 6 {
            return Err("the NPY header nests too deeply; save a plain array of shape (N, 3)".into());
        }
    }
    Ok(())
}

/// Whether the header is spelled as [`write_points`](crate::write_points) spells it, and NumPy does not: with a comma
/// after the shape's last entry. Such a matrix has x, y and z first in each row, whatever its shape and values.
fn is_from_polykern(header: &[u8]) -> bool {
    header.trim_ascii_end().ends_with(b", ), }")
}

fn read_matrix(
    file: &[u8],
    offset: usize,
    header: &NpyHeader,
    kind: &TypeStr,
    columns: Option<usize>,
) -> Parsed<Cloud> {
    let wrong_shape = |remedy: &str| {
        format!("the array has shape {:?}; points need shape (N, 3), or more columns{remedy}", header.shape())
    };
    let (rows, width) = match *header.shape() {
        [rows, width] | [1, rows, width] if width >= 2 => (rows, width as usize),
        [_, _, _] => return Err(wrong_shape(" (pick one cloud of the batch, or reshape it)")),
        _ => return Err(wrong_shape("")),
    };
    let size = column(kind, &[], 1, 0).map(|_| kind.size_field() as usize)?;
    let data = records(file, offset, rows, width.saturating_mul(size), "points")?;
    let is_ours = is_from_polykern(&file[..offset]);
    let stored = |row: usize, at: usize| {
        let place = if header.order() == Order::C { row * width + at } else { at * rows as usize + row };
        column(kind, &data[place * size..][..size], size, 0).map_or(f64::NAN, |one| one.value(0))
    };
    let transposed = !is_ours && Matrix { rows: rows as usize, width, value: &stored }.is_transposed(columns, false)?;
    let width = if transposed { rows as usize } else { width };
    if width > MAX_COLUMNS {
        return Err(wrong_shape(&format!(", up to {MAX_COLUMNS}")));
    }
    let length = data.len() / width;
    let read_column = |at: usize| match (header.order() == Order::C) != transposed {
        true => column(kind, data, width * size, at * size),
        false => column(kind, &data[at * length..][..length], size, 0),
    };
    let values: Vec<Column> = (0..width).map(read_column).collect::<Parsed<_>>()?;
    if !is_ours && columns != Some(width) {
        let matrix = Matrix { rows: length / size, width, value: &|row, at| values[at].value(row) };
        if let Some((names, note)) = matrix.pose_names() {
            let named = names.iter().zip(values).map(|(&name, column)| Attribute::numbers(name, column));
            let mut cloud = Cloud::from_named(named.collect())?;
            cloud.notes.push(note);
            return Ok(cloud);
        }
        if let Some(other) = matrix.first_column_doubt(false) {
            return Err(format!(
                "column 1, which starts with {}, may hold {other} or x; save the array without it, or give \
                 columns={width} (--columns {width}) if it is x",
                values[0].text(0)
            ));
        }
    }
    Cloud::from_unnamed(values.into_iter().map(|column| Attribute::numbers("", column)).collect())
}

fn column(kind: &TypeStr, rows: &[u8], stride: usize, offset: usize) -> Parsed<Column> {
    let stored = |scalar| Column::from_records(scalar, rows, stride, offset, kind.endianness() == Endianness::Big);
    match (kind.type_char().to_str().parse().unwrap_or('?'), kind.size_field() as usize) {
        ('b', 1) => Ok(stored(Scalar::U8)),
        ('f', 2) => Ok(Column::new(
            Scalar::F32,
            stored(Scalar::U16).iter().map(|bits| half::f16::from_bits(bits as u16).to_f64()),
        )),
        (letter, size) => {
            Scalar::from_kind(letter, size).map(stored).ok_or_else(|| unsupported(&DType::Plain(kind.clone())))
        }
    }
}

fn unsupported(dtype: &DType) -> String {
    format!("the array holds values of type {}; save it with a float or integer type", excerpt(&dtype.descr()))
}
