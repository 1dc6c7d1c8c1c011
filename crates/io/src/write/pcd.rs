//! PCD, with colours packed and arrays joined as the Point Cloud Library expects them.

use std::io::{self, Write};

use super::word;
use crate::column::{Column, Scalar};
use crate::origin::{Origin, PcdHeader};

struct Field {
    name: String,
    /// The type in the header.
    scalar: Scalar,
    columns: Vec<Column>,
}

/// The first three columns are the coordinates.
pub(super) fn write(out: &mut dyn Write, columns: &[(&str, &Column)], rows: usize, origin: &Origin) -> io::Result<()> {
    let default = PcdHeader::default();
    let PcdHeader { viewpoint, is_float32_text } = if let Origin::Pcd(header) = origin { header } else { &default };
    let mut fields = fields(columns);
    if *is_float32_text {
        // PCL's point types take float32 only. As text, the coordinates still keep every digit.
        fields[..3].iter_mut().for_each(|axis| axis.scalar = Scalar::F32);
    } else if let Some(color) = fields.iter_mut().find(|field| field.name == "rgb" && field.scalar == Scalar::U32) {
        color.scalar = Scalar::F32;
    }
    let line = |entry: fn(&Field) -> String| fields.iter().map(entry).collect::<Vec<_>>().join(" ");
    writeln!(out, "# .PCD v0.7\nVERSION 0.7\nFIELDS {}", line(|field| word(&field.name).replace('#', "_")))?;
    writeln!(out, "SIZE {}", line(|field| field.scalar.size().to_string()))?;
    writeln!(out, "TYPE {}", line(|field| field.scalar.kind().to_ascii_uppercase().into()))?;
    writeln!(out, "COUNT {}", line(|field| field.columns.len().to_string()))?;
    writeln!(out, "WIDTH {rows}\nHEIGHT 1\nVIEWPOINT {viewpoint}\nPOINTS {rows}")?;
    writeln!(out, "DATA {}", if *is_float32_text { "ascii" } else { "binary" })?;
    for row in 0..rows {
        let mut columns = fields.iter().flat_map(|field| &field.columns);
        match is_float32_text {
            true => writeln!(out, "{}", columns.map(|column| column.text(row)).collect::<Vec<_>>().join(" "))?,
            false => columns.try_for_each(|column| out.write_all(column.raw(row)))?,
        }
    }
    Ok(())
}

/// Undoes what the reader does to `rgb`, `rgba` and a field of several values.
fn fields(mut columns: &[(&str, &Column)]) -> Vec<Field> {
    let mut fields = Vec::new();
    while let [(name, first), ..] = *columns {
        let count_named = |expected: &dyn Fn(usize) -> Option<String>| {
            let fits = |&(at, (name, column)): &(usize, &(&str, &Column))| {
                expected(at).as_deref() == Some(*name) && column.scalar() == first.scalar()
            };
            columns.iter().enumerate().take_while(fits).count()
        };
        let channels = count_named(&|at| ["red", "green", "blue", "alpha"].get(at).map(|&name| name.into()));
        let stem = name.strip_suffix("_0").filter(|stem| !matches!(*stem, "" | "_"));
        let parts = count_named(&|at| Some(format!("{}_{at}", stem?)));
        let (name, count) = match stem {
            _ if channels >= 3 && first.scalar() == Scalar::U8 => (&"rgba"[..channels], channels),
            Some(stem) if parts > 1 => (stem, parts),
            _ => (name, 1),
        };
        let (taken, rest) = columns.split_at(count);
        let packed = |row| {
            taken.iter().zip([16, 8, 0, 24]).map(|((_, channel), bit)| channel.value(row) * 2_f64.powi(bit)).sum()
        };
        let values = match stem.is_none() && count > 1 {
            true => vec![Column::new(Scalar::U32, (0..first.len()).map(packed))],
            false => taken.iter().map(|&(_, column)| column.clone()).collect(),
        };
        fields.push(Field { name: name.into(), scalar: values[0].scalar(), columns: values });
        columns = rest;
    }
    fields
}
