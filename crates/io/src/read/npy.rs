//! NumPy arrays: a matrix with a point in each row, or a structured array with fields x, y and z.

use npyz::{DType, Endianness, NpyHeader, Order, TypeStr};

use crate::cloud::{Attribute, Cloud};
use crate::column::{Column, Scalar};
use crate::error::{Parsed, catch_panic, excerpt, records};

const MOST_COLUMNS: u64 = 1 << 16;

pub(super) fn read(file: &[u8]) -> Parsed<Cloud> {
    check_header(file)?;
    let mut data = file;
    let header = catch_panic(|| NpyHeader::from_reader(&mut data).map_err(|error| excerpt(&error.to_string())))
        .map_err(|cause| format!("the NPY header is damaged: {cause}"))?;
    let offset = file.len() - data.len();
    match header.dtype() {
        DType::Plain(kind) => matrix(file, offset, &header, &kind),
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

fn matrix(file: &[u8], offset: usize, header: &NpyHeader, kind: &TypeStr) -> Parsed<Cloud> {
    let (count, width) = match *header.shape() {
        [2 | 3, width] if width > 16 => Err(" (transpose it)"),
        [count, width @ 2..=MOST_COLUMNS] | [1, count, width @ 2..=MOST_COLUMNS] => Ok((count, width as usize)),
        [_, _, _] => Err(" (pick one cloud of the batch, or reshape it)"),
        _ => Err(""),
    }
    .map_err(|hint| {
        format!("the array has shape {:?}; points need shape (N, 3), or more columns{hint}", header.shape())
    })?;
    let size = column(kind, &[], 1, 0).map(|_| kind.size_field() as usize)?;
    let rows = records(file, offset, count, width * size, "points")?;
    let length = rows.len() / width;
    let attribute = |at: usize| {
        let column = match header.order() {
            Order::C => column(kind, rows, width * size, at * size),
            Order::Fortran => column(kind, &rows[at * length..][..length], size, 0),
        };
        Ok(Attribute::numbers("", column?))
    };
    Cloud::from_unnamed((0..width).map(attribute).collect::<Parsed<_>>()?)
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
