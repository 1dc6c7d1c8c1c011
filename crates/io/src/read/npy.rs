//! NumPy arrays: a matrix with a point in each row, a batch of those, or a structured array with fields x, y and z.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, TypeStr};

use super::matrix::Matrix;
use crate::cloud::{Attribute, Cloud};
use crate::column::{Column, Scalar};
use crate::error::{Parsed, catch_panic, cut_off, excerpt, records};

const MAX_COLUMNS: usize = 1 << 16;
const MAX_BATCH: u64 = 1 << 20;

/// Reads the cloud of an array, or the item `index` of a batch.
pub(crate) fn read(file: &[u8], index: Option<usize>, columns: Option<usize>) -> Parsed<Cloud> {
    let mut data = file;
    let header = read_header(&mut data)?;
    let offset = file.len() - data.len();
    match header.dtype() {
        DType::Plain(kind) => read_matrix(file, offset, &header, &kind, index, columns),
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

/// Whether the array has the type and the shape of a cloud or of a batch.
pub(super) fn holds_points(header: &NpyHeader) -> bool {
    match header.dtype() {
        DType::Plain(kind) => column(&kind, &[], 1, 0).is_ok() && matches!(header.shape(), [_, (2..)] | [_, _, (2..)]),
        DType::Record(fields) => fields.iter().any(|field| field.name.eq_ignore_ascii_case("x")),
        _ => false,
    }
}

/// The number of clouds, if the array is a batch of several. Its file has `file_size` bytes.
pub(super) fn batch_size(header: &NpyHeader, file_size: u64) -> Parsed<Option<usize>> {
    let (&[clouds @ (2..), rows, width @ (2..)], DType::Plain(kind)) = (header.shape(), header.dtype()) else {
        return Ok(None);
    };
    match file_size / rows.saturating_mul(width).saturating_mul(kind.size_field()).max(1) {
        whole if whole < clouds => Err(cut_off(&format!("byte {file_size}"), whole as usize, clouds, "clouds")),
        _ if clouds > MAX_BATCH => {
            Err(format!("the batch has {clouds} clouds; split it into at most {MAX_BATCH} a file"))
        }
        _ => Ok(Some(clouds as usize)),
    }
}

/// As `batch_size`. A file with no header counts as one cloud, whose reader says what is wrong with it.
pub(crate) fn batch_size_of_file(path: &Path) -> Parsed<Option<usize>> {
    let start = File::open(path).ok().and_then(|mut file| Some((read_header(&mut file).ok()?, file.metadata().ok()?)));
    start.map_or(Ok(None), |(header, metadata)| batch_size(&header, metadata.len()))
}

/// Reads up to the first value. `npyz` would allocate the header's claimed size, and takes long on deep nesting.
pub(super) fn read_header(reader: &mut dyn Read) -> Parsed<NpyHeader> {
    let mut file = Vec::new();
    let mut read_to = |file: &mut Vec<u8>, end: usize| {
        let more = end.saturating_sub(file.len()) as u64;
        (&mut *reader).take(more).read_to_end(file).map_err(|cause| format!("the NPY header is damaged: {cause}"))
    };
    read_to(&mut file, 12)?;
    let (start, size) = match file[..] {
        [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _, a, b, ..] => (10, u32::from_le_bytes([a, b, 0, 0])),
        [0x93, b'N', b'U', b'M', b'P', b'Y', _, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d])),
        _ => return Err("the file does not start as an NPY file does; save it with numpy.save".into()),
    };
    read_to(&mut file, start + size as usize)?;
    let mut depth = 0;
    for byte in records(&file, start, size.into(), 1, "header bytes")? {
        depth = (depth + i32::from(b"([{".contains(byte)) - i32::from(b")]}".contains(byte))).max(0);
        if depth > 6 {
            return Err("the NPY header nests too deeply; save a plain array of shape (N, 3)".into());
        }
    }
    catch_panic(|| NpyHeader::from_reader(&file[..]).map_err(|error| excerpt(&error.to_string())))
        .map_err(|cause| format!("the NPY header is damaged: {cause}"))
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
    index: Option<usize>,
    columns: Option<usize>,
) -> Parsed<Cloud> {
    let wrong_shape = |remedy: &str| {
        format!("the array has shape {:?}; points need shape (N, 3), or more columns{remedy}", header.shape())
    };
    let (clouds, rows, width) = match (header.shape(), index) {
        (&[rows, width @ (2..)] | &[1, rows, width @ (2..)], None) => (1, rows, width as usize),
        (&[clouds, rows, width @ (2..)], Some(index)) if (index as u64) < clouds => (clouds, rows, width as usize),
        ([(2..), _, (2..)], None) => return Err(wrong_shape(" (a batch is read from a file whose name ends in .npy)")),
        _ => return Err(wrong_shape("")),
    };
    let size = column(kind, &[], 1, 0).map(|_| kind.size_field() as usize)?;
    let batch = records(file, offset, clouds.saturating_mul(rows), width.saturating_mul(size), "points")?;
    let (clouds, index) = (clouds as usize, index.unwrap_or(0));
    let own: Vec<u8>;
    let data = if header.order() == Order::C || clouds == 1 {
        &batch[batch.len() / clouds * index..][..batch.len() / clouds]
    } else {
        // In Fortran's order the clouds' values take turns.
        own = batch.chunks_exact(size).skip(index).step_by(clouds).flatten().copied().collect();
        &own
    };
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
    let mut note = None;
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
        note = matrix.first_column_note();
    }
    let mut cloud = Cloud::from_unnamed(values.into_iter().map(|column| Attribute::numbers("", column)).collect())?;
    cloud.notes.extend(note);
    Ok(cloud)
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
