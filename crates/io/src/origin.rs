//! What a file says beyond its columns, kept so that a part of its points can be written in the same format.

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Origin {
    #[default]
    Plain,
    Las(Box<Survey>),
    Pcd(PcdHeader),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Survey {
    /// It holds the scales, the point format and the records, such as the coordinate system.
    pub header: las::Header,
    /// The records after the points.
    pub extended_records: Vec<las::Vlr>,
    /// The points, uncompressed, as the file has them.
    pub records: Vec<u8>,
    /// The cloud's attributes that the records hold.
    pub attributes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PcdHeader {
    pub viewpoint: String,
    /// Whether the coordinates are text that is declared as float32.
    pub is_float32_text: bool,
}

impl Default for PcdHeader {
    fn default() -> Self {
        Self { viewpoint: "0 0 0 1 0 0 0".into(), is_float32_text: false }
    }
}

impl Origin {
    pub fn select(&self, rows: &[usize]) -> Self {
        let Self::Las(survey) = self else { return self.clone() };
        let Survey { header, extended_records, records, attributes } = &**survey;
        let size = usize::from(header.point_format().len());
        Self::Las(Box::new(Survey {
            header: header.clone(),
            extended_records: extended_records.clone(),
            records: rows.iter().flat_map(|&row| &records[row * size..][..size]).copied().collect(),
            attributes: attributes.clone(),
        }))
    }
}
