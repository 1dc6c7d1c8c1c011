//! The attributes that a LAS file adds to its point format, which an "extra bytes" record describes.

use crate::cloud::Attribute;
use crate::column::{Column, Scalar};
use crate::text;

/// The data types from 1 to 10. Those from 11 to 30 are pairs and triples of them.
const TYPES: [Scalar; 10] = [
    Scalar::U8,
    Scalar::I8,
    Scalar::U16,
    Scalar::I16,
    Scalar::U32,
    Scalar::I32,
    Scalar::U64,
    Scalar::I64,
    Scalar::F32,
    Scalar::F64,
];
const DESCRIPTOR_SIZE: usize = 192;
const HAS_SCALE: u8 = 1 << 3;
const HAS_OFFSET: u8 = 1 << 4;

struct Field {
    name: String,
    scalar: Scalar,
    /// Where it starts in a point's extra bytes.
    start: usize,
    scale: f64,
    offset: f64,
}

/// The extra attributes of the points' `records`.
pub(super) fn attributes<'a>(header: &las::Header, records: &'a [u8]) -> impl Iterator<Item = Attribute> + use<'a> {
    let stride = usize::from(header.point_format().len());
    let first = stride - usize::from(header.point_format().extra_bytes);
    fields(header).into_iter().map(move |Field { name, scalar, start, scale, offset }| {
        let stored = Column::from_records(scalar, records, stride, first + start, false);
        let scaled = || Column::new(Scalar::F64, stored.iter().map(|value| scale * value + offset));
        Attribute::numbers(name, if (scale, offset) == (1.0, 0.0) { stored } else { scaled() })
    })
}

fn fields(header: &las::Header) -> Vec<Field> {
    let record = header.vlrs().iter().find(|record| record.user_id == "LASF_Spec" && record.record_id == 4);
    let descriptors = record.map_or(&[][..], |record| record.data.as_chunks::<DESCRIPTOR_SIZE>().0);
    let size = usize::from(header.point_format().extra_bytes);
    let (mut fields, mut end) = (Vec::new(), 0);
    for descriptor in descriptors {
        let (kind, options) = (usize::from(descriptor[2]), descriptor[3]);
        let (scalar, count) = match kind {
            // Untyped bytes have their count in place of the options.
            0 => (Scalar::U8, options.into()),
            1..=30 => (TYPES[(kind - 1) % 10], (kind - 1) / 10 + 1),
            _ => break,
        };
        if end + count * scalar.size() > size {
            break;
        }
        let name = text::decode(descriptor[4..36].split(|&byte| byte == 0).next().unwrap_or_default());
        for at in 0..count {
            let option = |flag: u8, start: usize| {
                (kind > 0 && options & flag != 0).then(|| f64::from_le_bytes(descriptor[start..].as_chunks().0[at]))
            };
            let name = if count == 1 { name.to_string() } else { format!("{name}_{at}") };
            let (scale, offset) = (option(HAS_SCALE, 112).unwrap_or(1.0), option(HAS_OFFSET, 136).unwrap_or(0.0));
            fields.push(Field { name, scalar, start: end, scale, offset });
            end += scalar.size();
        }
    }
    let undescribed =
        |start| Field { name: format!("extra_byte_{start}"), scalar: Scalar::U8, start, scale: 1.0, offset: 0.0 };
    fields.extend((end..size).map(undescribed));
    fields
}
