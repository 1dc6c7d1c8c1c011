//! `polykern info`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use polykern_gpu::{Compiler, Device, cache_folder, driver_version};

use crate::arguments::Reading;
use crate::progress::Progress;
use crate::report::Report;

#[derive(clap::Args)]
pub struct Arguments {
    /// A point file or a COCO .json file to describe
    file: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: &Arguments) -> Result<Report> {
    match &arguments.file {
        None => Ok(installation()),
        Some(path) if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) => {
            annotations(path)
        }
        Some(path) => points(path, &arguments.reading),
    }
}

fn installation() -> Report {
    let devices = Device::count().and_then(|count| (0..count).map(Device::describe).collect::<Result<Vec<_>, _>>());
    let found = devices.as_deref().unwrap_or_default();
    let gpus: Vec<String> = found.iter().map(|(name, device)| format!("{name} (sm_{})", device.architecture)).collect();
    let driver = driver_version().ok();
    let compiler = Compiler::find(driver, found.first().map_or(75, |(_, device)| device.architecture));

    let mut report = Report::default();
    report
        .text("version", Some(env!("CARGO_PKG_VERSION")))
        .text("instruction_set", Some(polykern::cpu::instruction_set()));
    report.count("threads", polykern::cpu::threads());
    report
        .fact("gpus", gpus.clone(), if gpus.is_empty() { "none".into() } else { gpus.join(", ") })
        .text("driver", driver);
    report.text("nvrtc", compiler.as_ref().ok().map(|compiler| compiler.version()));
    report.text("nvrtc_path", compiler.as_ref().ok().map(|compiler| compiler.path().display()));
    report.text("cache", cache_folder().as_deref().map(Path::display));
    report.text("gpu_problem", devices.as_ref().err().or(compiler.as_ref().err()));
    report
}

fn annotations(path: &Path) -> Result<Report> {
    let images = polykern_io::read_coco(path)?;
    let objects = || images.iter().flat_map(|image| &image.annotations);
    let categories: BTreeSet<&str> = objects().map(|object| object.category.as_str()).collect();
    let mut report = Report::default();
    report.count("images", images.len()).count("annotations", objects().count());
    report.count("polygons", objects().map(|object| object.polygons.len()).sum());
    report.fact("categories", Vec::from_iter(categories.clone()), Vec::from_iter(categories).join(", "));
    Ok(report)
}

fn points(path: &Path, reading: &Reading) -> Result<Report> {
    let mut report = Report::default();
    let cloud = reading.read(path, &Progress::new(1), &mut report)?;
    report.count("points", cloud.points().len()).count("dropped", cloud.dropped());
    report.text("precision", Some(if cloud.is_single_precision() { "float32" } else { "float64" }));
    for (key, extreme) in [("least", f64::min as fn(f64, f64) -> f64), ("greatest", f64::max)] {
        let corner: Vec<f64> =
            (0..3).filter_map(|axis| cloud.points().iter().map(|point| point[axis]).reduce(extreme)).collect();
        let text =
            |&value: &f64| if cloud.is_single_precision() { (value as f32).to_string() } else { value.to_string() };
        report.fact(key, corner.clone(), corner.iter().map(text).collect::<Vec<_>>().join(", "));
    }
    let names: Vec<&str> = cloud.attributes().iter().map(|attribute| attribute.name.as_str()).collect();
    report.fact("attributes", names.clone(), names.join(", "));
    Ok(report)
}
