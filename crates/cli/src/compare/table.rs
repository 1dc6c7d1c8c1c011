//! The rows of a comparison as CSV and as JSON.

use std::path::Path;

use anyhow::{Result, ensure};
use polykern_io::{Attribute, Column, Scalar};
use polykern_viewer::compute::Scores;
use serde_json::{Map, Value};

use super::{FileComparison, Row, mean, median};

const POINTS: [&str; 2] = ["predicted_points", "true_points"];
const PATHS: [&str; 2] = ["predicted", "true"];

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

pub fn check_destination(path: &Path) -> Result<()> {
    let is_known = has_extension(path, "csv") || has_extension(path, "json");
    ensure!(is_known, "{}: the name must end in .csv or .json, which picks the format", path.display());
    Ok(polykern_io::check_writable(path)?)
}

pub fn write(path: &Path, found: &FileComparison) -> Result<()> {
    if has_extension(path, "json") {
        let json: Map<String, Value> = found.to_json().into_iter().map(|(key, value)| (key.into(), value)).collect();
        return Ok(polykern_io::write_atomically(path, |out| writeln!(out, "{:#}", Value::from(json)))?);
    }
    let text = |name, cell: &dyn Fn(&Row) -> String| Attribute::text(name, found.rows.iter().map(cell).collect());
    let numbers = |name, scalar, cell: &dyn Fn(&Row) -> Option<f64>| {
        Attribute::numbers(name, Column::new(scalar, found.rows.iter().map(|row| cell(row).unwrap_or(f64::NAN))))
    };
    let mut columns = vec![text("name", &|row| row.name.clone())];
    let scores = Scores::NAMES.into_iter().enumerate();
    columns.extend(scores.map(|(at, name)| numbers(name, Scalar::F64, &|row| row.outcome.as_ref().ok()?.scores[at])));
    let points = |row: &Row, side: usize| Some(row.outcome.as_ref().ok()?.points[side] as f64);
    columns.extend([0, 1].map(|side| numbers(POINTS[side], Scalar::U64, &|row| points(row, side))));
    columns.extend([0, 1].map(|side| text(PATHS[side], &|row| row.paths[side].clone())));
    columns.push(text("notes", &|row| row.outcome.as_ref().map(|scored| scored.notes.join("; ")).unwrap_or_default()));
    columns.push(text("error", &|row| row.outcome.as_ref().err().map(ToString::to_string).unwrap_or_default()));
    Ok(polykern_io::write_table(path, &columns).map(drop)?)
}

impl FileComparison {
    pub(super) fn to_json(&self) -> Vec<(&'static str, Value)> {
        vec![
            ("pairs", self.rows.iter().map(Row::to_json).collect()),
            ("mean", self.summary(mean).into()),
            ("median", self.summary(median).into()),
            ("unpaired", self.unpaired.clone().into()),
            ("threshold", self.options.threshold.into()),
            ("tolerance", self.options.tolerance.into()),
            ("samples", self.options.samples.into()),
            ("seed", self.options.seed.into()),
            ("notes", self.notes().into()),
        ]
    }
}

impl Row {
    fn to_json(&self) -> Value {
        let scored = self.outcome.as_ref().ok();
        let mut fields: Vec<(&str, Value)> = vec![
            ("name", self.name.clone().into()),
            ("notes", scored.map(|scored| scored.notes.clone()).unwrap_or_default().into()),
            ("error", self.outcome.as_ref().err().map(ToString::to_string).into()),
        ];
        let scores = Scores::NAMES.into_iter().enumerate();
        fields.extend(scores.map(|(at, name)| (name, scored.and_then(|scored| scored.scores[at]).into())));
        fields.extend([0, 1].map(|side| (POINTS[side], scored.map(|scored| scored.points[side]).into())));
        fields.extend([0, 1].map(|side| (PATHS[side], self.paths[side].clone().into())));
        fields.into_iter().collect()
    }
}
