//! LAS and LAZ, from the records and the header of the file that the points were read from.

use std::io::Cursor;

use las::{Builder, PointDataBuilder, Vlr, Writer};

use crate::origin::Survey;

/// Whether a record tells where things lie in the old file: its compression, its index or its waveforms.
fn describes_layout(record: &Vlr) -> bool {
    las::laz::is_laszip_vlr(record)
        || record.user_id == "copc"
        || matches!((record.user_id.as_str(), record.record_id), ("LAStools", 30) | ("LASF_Spec", 65535))
}

pub(super) fn encode(survey: &Survey, compressed: bool) -> las::Result<Vec<u8>> {
    let mut builder = Builder::from(survey.header.clone());
    builder.point_format.is_compressed = compressed;
    builder.evlrs.clone_from(&survey.extended_records);
    builder.vlrs.retain(|record| !describes_layout(record));
    builder.evlrs.retain(|record| !describes_layout(record));
    builder.generating_software = "polykern".into();
    // Text in a legacy encoding has grown in being read, and may no longer fit its 32 bytes.
    let descriptions = builder.vlrs.iter_mut().chain(&mut builder.evlrs).map(|record| &mut record.description);
    descriptions
        .chain([&mut builder.system_identifier])
        .for_each(|text| *text = text.replace(|c: char| !c.is_ascii(), "?"));

    let header = builder.into_header()?;
    let points = PointDataBuilder::new().for_header(&header).build_from_bytes(survey.records.clone())?;
    let mut writer = Writer::new(Cursor::new(Vec::new()), header)?;
    writer.write_points(&points)?;
    Ok(writer.into_inner()?.into_inner())
}
