//! The command line, and the arguments that several commands share.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::{Args, Parser, Subcommand};
use polykern_io::{Cloud, Decimal, ReadOptions};
use polykern_viewer::compute::Device;

use crate::progress::Progress;
use crate::report::Report;
use crate::{emd, fps, info, view};

/// Fast, exact kernels for 3D and detection models.
#[derive(Parser)]
#[command(name = "polykern", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// auto (a GPU if there is one), cpu, cuda or cuda:N
    #[arg(long, global = true, default_value = "auto", display_order = 100)]
    pub device: Device,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 101)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Open the desktop viewer on point files, COCO annotations or built-in examples
    View(view::Arguments),
    /// Pick evenly spread points from a file, by farthest point sampling
    Fps(fps::Arguments),
    /// Measure the earth mover's distance between two point files
    Emd(emd::Arguments),
    /// Describe this installation, or a file
    Info(info::Arguments),
    /// Run the five families of operations on generated data, check them and print the times
    Demo,
}

#[derive(Args)]
#[command(next_help_heading = "Reading files")]
pub struct Reading {
    /// The float32 values in a row of a .bin file [default: 4, and 5 for .pcd.bin]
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
