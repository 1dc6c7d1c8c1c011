//! `polykern emd`

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use polykern::{Device, DeviceName};
use polykern_viewer::compute::{self, Transport};
use polykern_viewer::format::count;

use crate::files::{Reading, check_output};
use crate::progress::Progress;
use crate::report::Report;

#[derive(clap::Args)]
pub struct Arguments {
    /// A point file
    first: PathBuf,
    /// Another, of any size
    second: PathBuf,
    /// The share by which the cost may exceed the optimum; 0 gives the optimum
    #[arg(long, value_name = "SHARE", default_value_t = 0.05, allow_negative_numbers = true)]
    tolerance: f64,
    /// Minimise and report squared distances
    #[arg(long)]
    squared: bool,
    /// Where to save the first cloud with each point's partner and distance: .ply, .npy or .csv
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: &Arguments, device: DeviceName) -> Result<Report> {
    let Arguments { first, second, tolerance, squared, output, reading } = arguments;
    check_output(output.as_deref(), &[first, second])?;
    let (progress, mut report) = (Progress::new(3 + usize::from(output.is_some())), Report::default());
    let mut read = |path: &Path| {
        let cloud = reading.read(path, &progress, &mut report)?;
        ensure!(!cloud.points().is_empty(), "{} has no points to match", path.display());
        Transport::check_size(&path.display().to_string(), &cloud)?;
        Ok(cloud)
    };
    let (x, y) = (read(first)?, read(second)?);
    output.iter().try_for_each(|output| polykern_io::check_format(output, &x))?;
    let sizes = [x.points().len(), y.points().len()];
    let names = [first, second].map(|path| path.display().to_string());
    if let Some(note) = Transport::leftover_note([(&names[0], sizes[0]), (&names[1], sizes[1])]) {
        report.note(note, &progress);
    }

    progress.step(format!("Matching {} with {} points", count(sizes[0]), count(sizes[1])));
    let (device, options) =
        (Device::open(device)?, polykern::emd::Options::default().tolerance(*tolerance).squared(*squared));
    let began = Instant::now();
    let transport = compute::emd(&device, &x, &y, &options)?;
    let time = began.elapsed();

    if let Some(output) = output {
        progress.step(format!("Writing {}", output.display()));
        report.notes(output, &polykern_io::write_points(output, &transport.annotate(x))?, &progress);
    }
    let verdict = if transport.converged { "within" } else { "the work limit stopped it short of" };
    let gap = format!(
        "at most {:.2}% above the optimum; {verdict} the tolerance of {}%",
        100.0 * transport.gap(),
        100.0 * *tolerance as f32
    );
    report.field("points", &sizes[..], sizes.map(count).join(" and ")).count("pairs", sizes[0].min(sizes[1]));
    report.number("cost", transport.cost).number("lower_bound", transport.lower_bound).field(
        "gap",
        transport.gap(),
        gap,
    );
    report
        .data("tolerance", *tolerance)
        .data("squared", *squared)
        .data("converged", transport.converged)
        .timing(&device, time);
    report.text("output", output.as_ref().map(|output| output.display()));
    Ok(report)
}
