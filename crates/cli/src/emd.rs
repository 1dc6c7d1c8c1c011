//! `polykern emd`

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use polykern::emd::Options;
use polykern::{Device, DeviceName};
use polykern_io::Cloud;
use polykern_viewer::compute::{self, Plan, Transport};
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
    /// Count every point of clouds that differ in size, by letting a point's mass split among several partners
    #[arg(long)]
    transport: bool,
    /// Where to save the first cloud with each point's partner and distance: .ply, .npy, .csv or .pcd
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: &Arguments, device: DeviceName) -> Result<Report> {
    let Arguments { first, second, tolerance, squared, transport, output, reading } = arguments;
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
    if let Some(note) = Transport::leftover_note([(&names[0], sizes[0]), (&names[1], sizes[1])]).filter(|_| !transport)
    {
        report.note(format!("{note}; add --transport to count every point"), &progress);
    }

    progress.step(format!("Matching {} with {} points", count(sizes[0]), count(sizes[1])));
    let (device, options) = (Device::open(device)?, Options::default().tolerance(*tolerance).squared(*squared));
    let began = Instant::now();
    let found = if *transport { split(&device, &x, &y, &options)? } else { one_to_one(&device, &x, &y, &options)? };
    let time = began.elapsed();

    if let Some(output) = output {
        progress.step(format!("Writing {}", output.display()));
        report.notes(output, &polykern_io::write_points(output, &(found.annotate)(x))?, &progress);
    }
    let verdict = if found.converged { "within" } else { "the work limit stopped it short of" };
    let gap_text = format!(
        "at most {:.2}% above the optimum; {verdict} the tolerance of {}%",
        100.0 * found.gap,
        100.0 * *tolerance as f32
    );
    let left_out = if *transport { 0 } else { sizes[0].abs_diff(sizes[1]) };
    let left_out_text = if left_out > 0 {
        format!("{} of the points; --transport counts them", count(left_out))
    } else {
        String::new()
    };
    report.field("points", &sizes[..], sizes.map(count).join(" and ")).count("pairs", found.pairs);
    report.field("left_out", left_out, left_out_text);
    report.number("cost", found.cost).number("lower_bound", found.lower_bound).field("gap", found.gap, gap_text);
    report.data("tolerance", *tolerance).data("squared", *squared).data("transport", *transport);
    report.data("converged", found.converged).timing(&device, time);
    report.text("output", output.as_ref().map(|output| output.display()));
    Ok(report)
}

/// What a matching and a transport plan both have.
struct Found {
    pairs: usize,
    cost: f64,
    lower_bound: f64,
    gap: f64,
    converged: bool,
    /// Makes the output from the first cloud.
    annotate: Box<dyn FnOnce(Cloud) -> Cloud>,
}

fn one_to_one(device: &Device, x: &Cloud, y: &Cloud, options: &Options) -> Result<Found> {
    let matching = compute::emd(device, x, y, options)?;
    let Transport { cost, lower_bound, converged, .. } = matching;
    let (pairs, gap) = (matching.partners.iter().flatten().count(), matching.gap());
    Ok(Found { pairs, cost, lower_bound, gap, converged, annotate: Box::new(move |x| matching.annotate(x)) })
}

fn split(device: &Device, x: &Cloud, y: &Cloud, options: &Options) -> Result<Found> {
    let plan = compute::transport(device, x, y, options)?;
    let Plan { cost, lower_bound, converged, .. } = plan;
    let (pairs, gap) = (plan.moves.len(), plan.gap());
    Ok(Found { pairs, cost, lower_bound, gap, converged, annotate: Box::new(move |x| plan.annotate(&x)) })
}
