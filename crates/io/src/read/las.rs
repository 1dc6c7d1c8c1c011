//! LAS and LAZ surveys, through the `las` crate.

use std::io::Cursor;

use las::point::{Format, ScanDirection};
use las::raw::Point;
use las::raw::point::Flags;
use las::{Reader, Transform, Vlr};

use super::extra_bytes;
use crate::cloud::{Attribute, Cloud};
use crate::column::{Column, Scalar};
use crate::error::{Parsed, catch_panic, records};
use crate::origin::{Origin, Survey};

/// Bytes decoded at a time, so that memory follows the points found and not the header's claim.
const BATCH_BYTES: u64 = 1 << 20;

type Field = (&'static str, Scalar, fn(&Point) -> f64);

/// The class as the file has it. `las::Point` is no use here: it turns class 12 into class 1 with an overlap flag.
fn class(point: &Point) -> u8 {
    match point.flags {
        Flags::TwoByte(_, byte) => byte & 0x1f,
        Flags::ThreeByte(.., class) => class,
    }
}

fn fields(format: &Format) -> Vec<Field> {
    let mut fields: Vec<Field> = vec![
        ("x", Scalar::F64, |point| point.x.into()),
        ("y", Scalar::F64, |point| point.y.into()),
        ("z", Scalar::F64, |point| point.z.into()),
        ("intensity", Scalar::U16, |point| point.intensity.into()),
        ("return_number", Scalar::U8, |point| point.flags.return_number().into()),
        ("number_of_returns", Scalar::U8, |point| point.flags.number_of_returns().into()),
        ("classification", Scalar::U8, |point| class(point).into()),
        ("overlap", Scalar::U8, |point| point.flags.is_overlap().into()),
        ("withheld", Scalar::U8, |point| point.flags.is_withheld().into()),
        ("scan_angle", Scalar::F32, |point| f32::from(point.scan_angle).into()),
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
    fields.push(("synthetic", Scalar::U8, |point| point.flags.is_synthetic().into()));
    fields.push(("key_point", Scalar::U8, |point| point.flags.is_key_point().into()));
    fields.push(("scan_direction", Scalar::U8, |point| {
        (point.flags.scan_direction() == ScanDirection::LeftToRight).into()
    }));
    fields.push(("edge_of_flight_line", Scalar::U8, |point| point.flags.is_edge_of_flight_line().into()));
    if format.is_extended {
        fields.push(("scanner_channel", Scalar::U8, |point| point.flags.scanner_channel().into()));
    }
    fields
}

pub(super) fn read(mut file: Vec<u8>) -> Parsed<Cloud> {
    let mut notes = Vec::new();
    let header = las::raw::Header::read_from(&*file)
        .map_err(|cause| format!("the LAS header is cut off or damaged: {cause}"))?;
    let extended_records = take_extended_records(&mut file, &header, &mut notes);
    let count = check_sizes(&file, &header, &mut notes)?;
    let mut found = 0;
    let decoded = catch_panic(|| decode(file, &mut found, &mut notes).map_err(|error| error.to_string()));
    let (columns, header, records) = decoded.map_err(|cause| {
        format!("reading stops after {found} of the header's {count} points ({cause}); the file is cut off or damaged")
    })?;
    let mut cloud = Cloud::from_named(columns)?;
    if cloud.dropped() > 0 {
        return Err("the header's scales and offsets give coordinates that are not finite; the file is damaged".into());
    }
    let attributes = cloud.attributes().iter().map(|attribute| attribute.name.clone()).collect();
    cloud.origin = Origin::Las(Box::new(Survey { header, extended_records, records, attributes }));
    cloud.notes.extend(notes);
    Ok(cloud)
}

/// Reads the records after the points, which may hold the coordinate system, and hides them from the decoder. That
/// would read only the first, and allocate its size unchecked.
fn take_extended_records(file: &mut [u8], header: &las::raw::Header, notes: &mut Vec<String>) -> Vec<Vlr> {
    let Some(place) = header.evlr else { return Vec::new() };
    file[235..247].fill(0);
    let mut rest = file.get(place.start_of_first_evlr as usize..).unwrap_or_default();
    let next = |_| {
        let size = u64::from_le_bytes(*rest.get(20..)?.first_chunk()?);
        (size < rest.len() as u64).then(|| las::raw::Vlr::read_from(&mut rest, true).ok().map(Vlr::new))?
    };
    let found: Vec<Vlr> = (0..place.number_of_evlrs).map_while(next).collect();
    if found.len() < place.number_of_evlrs as usize {
        notes.push("the records after the points, which may hold the coordinate system, are cut off or damaged".into());
    }
    found
}

/// The columns, the header, and the points' records.
fn decode(
    file: Vec<u8>,
    found: &mut usize,
    notes: &mut Vec<String>,
) -> las::Result<(Vec<Attribute>, las::Header, Vec<u8>)> {
    let mut reader = Reader::new(Cursor::new(file))?;
    let (format, transforms) = (*reader.header().point_format(), *reader.header().transforms());
    let transforms = [transforms.x, transforms.y, transforms.z];
    let fields = fields(&format);
    let mut columns: Vec<Column> = fields.iter().map(|&(_, scalar, _)| Column::new(scalar, [])).collect();
    let mut all_records = Vec::new();
    loop {
        let batch = reader.read_points(BATCH_BYTES / u64::from(format.len()))?;
        let records = batch.raw_bytes().chunks_exact(batch.record_len());
        let points = records.map(|record| Point::read_from(record, &format)).collect::<las::Result<Vec<Point>>>()?;
        if points.is_empty() {
            break;
        }
        for (at, (column, (_, _, value))) in columns.iter_mut().zip(&fields).enumerate() {
            match transforms.get(at) {
                Some(Transform { scale, offset }) => {
                    column.extend(points.iter().map(|point| scale * value(point) + offset))
                }
                None => column.extend(points.iter().map(value)),
            }
        }
        all_records.extend_from_slice(batch.raw_bytes());
        *found += points.len();
    }
    if format.has_waveform {
        notes.push("the waveforms of the LAS points are not read".into());
    }
    let named = fields.iter().zip(columns).map(|(field, column)| Attribute::numbers(field.0, column));
    let columns = named.chain(extra_bytes::attributes(reader.header(), &all_records)).collect();
    Ok((columns, reader.header().clone(), all_records))
}

/// Checks the sizes that the decoders would allocate unchecked, and returns the number of points.
fn check_sizes(file: &[u8], header: &las::raw::Header, notes: &mut Vec<String>) -> Parsed<u64> {
    let count = match (header.number_of_point_records, header.large_file) {
        (0, Some(large)) => large.number_of_point_records,
        (count, _) => count.into(),
    };
    let start = header.offset_to_point_data as usize;
    if header.point_data_record_format & 0x80 == 0 {
        let size = usize::from(header.point_data_record_length);
        let end = start + records(file, start, count, size, "points")?.len();
        let has_more_records = header.evlr.is_some() || header.start_of_waveform_data_packet_record.unwrap_or(0) > 0;
        let uncounted = file.len().saturating_sub(end).checked_div(size).filter(|_| !has_more_records);
        if let Some(uncounted @ 1..) = uncounted {
            notes.push(format!(
                "the header counts {count} points, and the file has room for {uncounted} more, which are not read; \
                 if they are points, repair the header, for example with `lasinfo -repair`"
            ));
        }
    } else if count > 0 {
        super::laz::check(file, header, count)?;
    }
    Ok(count)
}
