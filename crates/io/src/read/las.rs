//! LAS and LAZ surveys, through the `las` crate.

use std::io::Cursor;

use las::point::Format;
use las::{Point, Reader};

use crate::cloud::{Attribute, Cloud};
use crate::column::{Column, Scalar};
use crate::error::{Parsed, catch_panic, records};

/// Bytes decoded at a time, so that memory follows the points found and not the header's claim.
const BATCH_BYTES: u64 = 1 << 20;

type Field = (&'static str, Scalar, fn(&Point) -> f64);

fn fields(format: &Format) -> Vec<Field> {
    let mut fields: Vec<Field> = vec![
        ("x", Scalar::F64, |point| point.x),
        ("y", Scalar::F64, |point| point.y),
        ("z", Scalar::F64, |point| point.z),
        ("intensity", Scalar::U16, |point| point.intensity.into()),
        ("return_number", Scalar::U8, |point| point.return_number.into()),
        ("number_of_returns", Scalar::U8, |point| point.number_of_returns.into()),
        ("classification", Scalar::U8, |point| u8::from(point.classification).into()),
        ("overlap", Scalar::U8, |point| point.is_overlap.into()),
        ("withheld", Scalar::U8, |point| point.is_withheld.into()),
        ("scan_angle", Scalar::F32, |point| point.scan_angle.into()),
        ("user_data", Scalar::U8, |point| point.user_data.into()),
        ("point_source_id", Scalar::U16, |point| point.point_source_id.into()),
    ];
    if format.has_gps_time {
        fields.push(("gps_time", Scalar::F64, |point| point.gps_time.unwrap_or_default()));
    }
    if format.has_color {
        fields.push(("red", Scalar::U16, |point| point.color.unwrap_or_default().red.into()));
        fields.push(("green", Scalar::U16, |point| point.color.unwrap_or_default().green.into()));
        fields.push(("blue", Scalar::U16, |point| point.color.unwrap_or_default().blue.into()));
    }
    if format.has_nir {
        fields.push(("nir", Scalar::U16, |point| point.nir.unwrap_or_default().into()));
    }
    fields
}

pub(super) fn read(mut file: Vec<u8>) -> Parsed<Cloud> {
    let count = check_sizes(&mut file)?;
    let mut found = 0;
    let (columns, extra_bytes) =
        catch_panic(|| decode(file, &mut found).map_err(|error| error.to_string())).map_err(|cause| {
            format!(
                "reading stops after {found} of the header's {count} points ({cause}); the file is cut off or damaged"
            )
        })?;
    let mut cloud = Cloud::from_named(columns)?;
    if extra_bytes > 0 {
        cloud.notes.push(format!("the {extra_bytes} extra bytes of each LAS point are not read"));
    }
    Ok(cloud)
}

fn decode(file: Vec<u8>, found: &mut usize) -> las::Result<(Vec<Attribute>, u16)> {
    let mut reader = Reader::new(Cursor::new(file))?;
    let format = *reader.header().point_format();
    let fields = fields(&format);
    let mut columns: Vec<Column> = fields.iter().map(|&(_, scalar, _)| Column::new(scalar, [])).collect();
    loop {
        let batch = reader.read_points(BATCH_BYTES / u64::from(format.len()))?;
        let points = batch.points().collect::<las::Result<Vec<Point>>>()?;
        if points.is_empty() {
            let named = fields.iter().zip(columns).map(|(field, column)| Attribute::numbers(field.0, column));
            return Ok((named.collect(), format.extra_bytes));
        }
        for (column, (_, _, value)) in columns.iter_mut().zip(&fields) {
            column.extend(points.iter().map(value));
        }
        *found += points.len();
    }
}

/// Checks the sizes that the decoders allocate on trust, and returns the number of points.
fn check_sizes(file: &mut [u8]) -> Parsed<u64> {
    let header = las::raw::Header::read_from(&*file)
        .map_err(|cause| format!("the LAS header is cut off or damaged: {cause}"))?;
    let count = match (header.number_of_point_records, header.large_file) {
        (0, Some(large)) => large.number_of_point_records,
        (count, _) => count.into(),
    };
    if header.evlr.is_some() {
        // The records behind the points describe no point. With their place and count zeroed, they are not read.
        file[235..247].fill(0);
    }
    let start = header.offset_to_point_data as usize;
    if header.point_data_record_format & 0x80 == 0 {
        records(file, start, count, header.point_data_record_length.into(), "points")?;
    } else if count > 0 {
        super::laz::check(file, &header, count)?;
    }
    Ok(count)
}
