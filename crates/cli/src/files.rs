//! How the commands read their inputs and check their outputs.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::Args;
use polykern_io::{Cloud, Decimal, Item, ReadOptions};
use polykern_viewer::compute::ScoreOptions;

use crate::progress::Progress;
use crate::report::Report;

#[derive(Args)]
#[command(next_help_heading = "Reading files")]
pub struct Reading {
    /// The number of values in a point, for a .bin file or an array that may be transposed
    #[arg(long, value_name = "N")]
    columns: Option<usize>,
    /// The decimal mark of a text table: point or comma [default: detected]
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
}

impl Reading {
    pub fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        (options.columns, options.decimal) = (self.columns, self.decimal);
        options
    }

    /// Reads a file, and adds its notes to the report.
    pub fn read(&self, path: &Path, progress: &Progress, report: &mut Report) -> Result<Cloud> {
        progress.step(format!("Reading {}", path.display()));
        let cloud = polykern_io::read_points(path, &self.options())?;
        report.notes(path, cloud.notes(), progress);
        Ok(cloud)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Scores")]
pub struct Scoring {
    /// The distance within which a point counts for precision, recall and the F-score
    #[arg(long, value_name = "DISTANCE", default_value_t = ScoreOptions::default().threshold, allow_negative_numbers = true)]
    threshold: f64,
    /// The number of points to draw on a mesh's surface; 0 takes its vertices
    #[arg(long, value_name = "N", default_value_t = ScoreOptions::default().samples)]
    samples: usize,
    /// The seed of those points
    #[arg(long, value_name = "N", default_value_t = ScoreOptions::default().seed)]
    seed: u64,
}

impl Scoring {
    pub fn options(&self) -> ScoreOptions {
        ScoreOptions::default().threshold(self.threshold).samples(self.samples).seed(self.seed)
    }
}

/// Fails before the work, and not after it, if the result could not be saved or would replace an input.
pub fn check_output(output: Option<&Path>, inputs: &[&Path]) -> Result<()> {
    let Some(output) = output else { return Ok(()) };
    let items: Vec<Item> =
        inputs.iter().flat_map(|input| polykern_io::list_clouds(input).unwrap_or_default()).collect();
    refuse_overwriting(output, items.iter().map(Item::path))?;
    Ok(polykern_io::check_destination(output)?)
}

pub fn refuse_overwriting<'a>(output: &Path, mut inputs: impl Iterator<Item = &'a Path>) -> Result<()> {
    let is_input = output
        .canonicalize()
        .is_ok_and(|output| inputs.any(|input| input.canonicalize().is_ok_and(|input| input == output)));
    ensure!(!is_input, "the output {} is also an input; give it another name", output.display());
    Ok(())
}
