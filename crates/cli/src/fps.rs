//! `polykern fps`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use polykern::{Device, DeviceName};
use polykern_viewer::compute;
use polykern_viewer::format::count;

use crate::files::{Reading, check_output};
use crate::progress::Progress;
use crate::report::Report;

#[derive(clap::Args)]
pub struct Arguments {
    /// A point file
    input: PathBuf,
    /// The number of samples
    #[arg(short, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(u32).range(1..))]
    k: u32,
    /// Where to save the samples with their attributes: .ply, .npy, .csv, .pcd, .bin or, for a survey, .las or .laz
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The index of the first sample
    #[arg(long, value_name = "INDEX", default_value_t = 0)]
    start: usize,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: &Arguments, device: DeviceName) -> Result<Report> {
    let Arguments { input, output, start, reading, .. } = arguments;
    check_output(output.as_deref(), &[input])?;
    let (progress, mut report) = (Progress::new(2 + usize::from(output.is_some())), Report::default());
    let cloud = reading.read(input, &progress, &mut report)?;
    output.iter().try_for_each(|output| polykern_io::check_format(output, &cloud))?;
    let (k, points) = (arguments.k as usize, cloud.points().len());
    ensure!(k <= points, "-k is {k}, but {} has {points} points; ask for at most that many", input.display());
    ensure!(*start < points, "--start is {start}; it must be from 0 to {}", points - 1);

    progress.step(format!("Picking {} of {} points", count(k), count(points)));
    let device = Device::open(device)?;
    let began = Instant::now();
    // The next sample's radius is how far any point lies from these.
    let sampling = compute::fps(&device, &cloud, points.min(k + 1), *start)?;
    let (time, indices) = (began.elapsed(), &sampling.indices[..k]);

    if let Some(output) = output {
        progress.step(format!("Writing {}", output.display()));
        report.notes(output, &polykern_io::write_points(output, &cloud.select(indices))?, &progress);
    }
    report.count("points", points).data("dropped", cloud.dropped()).count("samples", k).data("indices", indices);
    report.number("coverage_radius", sampling.radii.get(k).copied().unwrap_or(0.0)).timing(&device, time);
    report.text("output", output.as_ref().map(|output| output.display()));
    Ok(report)
}
