//! The command line.

use clap::{Parser, Subcommand};
use polykern::DeviceName;

use crate::{compare, emd, fps, info, view};

/// Fast, exact kernels for 3D and detection models.
#[derive(Parser)]
#[command(name = "polykern", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// auto (a GPU if there is one), cpu, cuda or cuda:N
    #[arg(long, global = true, default_value = "auto", display_order = 100)]
    pub device: DeviceName,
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
    /// Score predictions against true shapes: two files, batches or folders
    Compare(compare::Arguments),
    /// Describe this installation, or a file
    Info(info::Arguments),
    /// Run the five families of operations on generated data, check them and print the times
    Demo,
}
