//! How the commands read their inputs and check their outputs.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::Args;
use polykern_io::{Cloud, Decimal, ReadOptions};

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

/// Fails before the work, and not after it, if the result could not be saved or would replace an input.
pub fn check_output(output: Option<&Path>, inputs: &[&Path]) -> Result<()> {
    let Some(output) = output else { return Ok(()) };
    let is_input = output
        .canonicalize()
        .is_ok_and(|output| inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == output)));
    ensure!(!is_input, "the output {} is also an input; give it another name", output.display());
    Ok(polykern_io::check_destination(output)?)
}
