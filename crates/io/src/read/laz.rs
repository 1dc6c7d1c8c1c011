//! Checks the sizes in a LAZ file that its decoder would allocate unchecked.

use std::io::Cursor;

use crate::error::{Parsed, catch_panic, cut_off};

/// The compressor of LAS 1.4, whose chunks store each field as a layer with a size of its own.
const LAYERED: usize = 3;

/// The little-endian number of `size` bytes at `at`.
fn number(bytes: &[u8], at: usize, size: usize) -> Option<usize> {
    Some(bytes.get(at..)?.get(..size)?.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

pub(super) fn check(file: &[u8], header: &las::raw::Header, count: u64) -> Parsed<()> {
    let start = header.offset_to_point_data as usize;
    check_chunk_table(file, start)?;
    let whole = catch_panic(|| las::Header::new(Cursor::new(file)).map_err(|error| error.to_string()))
        .map_err(|cause| format!("the LAZ header is cut off or damaged: {cause}"))?;
    let record = whole.vlrs().iter().find(|record| las::laz::is_laszip_vlr(record));
    let layout = record.and_then(|record| Layout::read(&record.data));
    match layout.filter(|layout| layout.point_size == usize::from(header.point_data_record_length)) {
        None => {
            Err("the record that describes the compression is missing or does not fit the points; the file is damaged"
                .into())
        }
        Some(layout) if layout.compressor == LAYERED || layout.layers > 0 => {
            layout.check_chunks(file, start + 8, count)
        }
        Some(_) => Ok(()),
    }
}

/// Compressed points start with the offset of the chunk table. If that is unset, the file ends with it.
fn check_chunk_table(file: &[u8], start: usize) -> Parsed<()> {
    let mut places = [start, file.len() - 8].into_iter().filter_map(|at| number(file, at, 8));
    let Some(table) = places.find(|&table| table as isize > start as isize) else { return Ok(()) };
    match number(file, table + 4, 4) {
        Some(chunks) if chunks > file.len() / 16 => {
            Err(format!("the LAZ table at byte {table} claims {chunks} chunks; the file is damaged"))
        }
        _ => Ok(()),
    }
}

struct Layout {
    compressor: usize,
    points_in_a_chunk: usize,
    point_size: usize,
    layers: usize,
}

impl Layout {
    fn read(record: &[u8]) -> Option<Self> {
        let mut layout = Self {
            compressor: number(record, 0, 2)?,
            points_in_a_chunk: number(record, 12, 4).map(|size| if size == 0 { usize::MAX } else { size })?,
            point_size: 0,
            layers: 0,
        };
        for item in 0..number(record, 32, 2)? {
            let (kind, size) = (number(record, 34 + 6 * item, 2)?, number(record, 36 + 6 * item, 2)?);
            layout.point_size += size;
            // The core fields; colour or waveform; colour with infrared; extra bytes.
            layout.layers += match kind {
                10 => 9,
                11 | 13 => 1,
                12 => 2,
                14 => size,
                _ => 0,
            };
        }
        Some(layout)
    }

    /// A chunk is its first point, its count, each layer's size, and the layers.
    fn check_chunks(&self, file: &[u8], mut at: usize, count: u64) -> Parsed<()> {
        let mut found = 0;
        while (found as u64) < count {
            let word = |index: usize| number(file, at + self.point_size + 4 * index, 4);
            let size: Option<usize> = (1..=self.layers).map(|layer| Some(4 + word(layer)?)).sum();
            let end = size.map(|size| at + self.point_size + 4 + size).filter(|&end| end <= file.len());
            let (points, end) =
                word(0).zip(end).ok_or_else(|| cut_off(&format!("byte {}", file.len()), found, count, "points"))?;
            (found, at) = (found + points.min(self.points_in_a_chunk), end);
        }
        Ok(())
    }
}
