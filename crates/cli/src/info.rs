//! `polykern info`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use polykern_gpu::{Compiler, Device, Version, cache_folder, driver_version};
use polykern_io::Item;
use polykern_viewer::format::count;

use crate::files::Reading;
use crate::progress::Progress;
use crate::report::Report;

#[derive(clap::Args)]
pub struct Arguments {
    /// A point file, a batch, a folder or a COCO .json file to describe
    file: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: &Arguments) -> Result<Report> {
    match &arguments.file {
        None => Ok(installation(Installation::find())),
        Some(path) if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) => {
            annotations(path)
        }
        Some(path) => match &polykern_io::list_clouds(path)?[..] {
            [_] if !path.is_dir() => points(path, &arguments.reading),
            items => Ok(clouds(items, &arguments.reading)),
        },
    }
}

/// What polykern runs on, for the command and for Python's `info()`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Installation {
    /// polykern's release.
    pub version: &'static str,
    /// The CPU's vector instructions.
    pub instruction_set: &'static str,
    /// The number of threads for CPU calls.
    pub threads: usize,
    /// Each GPU's name and architecture.
    pub gpus: Vec<String>,
    /// The newest CUDA release that the driver supports.
    pub driver: Option<Version>,
    /// The NVRTC that the first usable GPU would use.
    pub compiler: Option<&'static Compiler>,
    /// The kernel cache's folder.
    pub cache: Option<PathBuf>,
    /// Why no GPU can be used, if none can.
    pub gpu_problem: Option<String>,
}

impl Installation {
    /// Starts the CUDA driver, if there is one, but creates no context.
    pub fn find() -> Self {
        let devices = Device::count().and_then(|count| (0..count).map(Device::describe).collect::<Result<Vec<_>, _>>());
        let (found, driver) = (devices.as_deref().unwrap_or_default(), driver_version().ok());
        let compilers = (0..found.len()).map(Device::compiler);
        let compiler = compilers.reduce(|first, next| first.or_else(|error| next.or(Err(error))));
        let compiler = compiler.unwrap_or_else(|| Compiler::find(driver, 75));
        Self {
            version: env!("CARGO_PKG_VERSION"),
            instruction_set: polykern::cpu::instruction_set(),
            threads: polykern::cpu::threads(),
            gpus: found.iter().map(|(name, device)| format!("{name} (sm_{})", device.architecture)).collect(),
            driver,
            cache: cache_folder(),
            gpu_problem: devices.as_ref().err().or(compiler.as_ref().err()).map(ToString::to_string),
            compiler: compiler.ok(),
        }
    }
}

fn installation(found: Installation) -> Report {
    let gpus = if found.gpus.is_empty() { "none".into() } else { found.gpus.join(", ") };
    let mut report = Report::default();
    report.text("version", Some(found.version)).text("instruction_set", Some(found.instruction_set));
    report.count("threads", found.threads).field("gpus", found.gpus, gpus).text("driver", found.driver);
    report.text("nvrtc", found.compiler.map(Compiler::version));
    report.text("nvrtc_path", found.compiler.map(|compiler| compiler.path().display()));
    report.text("cache", found.cache.as_deref().map(Path::display)).text("gpu_problem", found.gpu_problem);
    report
}

fn annotations(path: &Path) -> Result<Report> {
    let images = polykern_io::read_coco(path)?;
    let objects = || images.iter().flat_map(|image| &image.annotations);
    let categories: BTreeSet<&str> = objects().map(|object| object.category.as_str()).collect();
    let mut report = Report::default();
    report.count("images", images.len()).count("annotations", objects().count());
    report.count("polygons", objects().map(|object| object.polygons.len()).sum());
    report.count("masks", objects().filter(|object| object.mask.is_some()).count());
    report.field("categories", Vec::from_iter(categories.clone()), Vec::from_iter(categories).join(", "));
    Ok(report)
}

/// Describes a batch or a folder. It reads each cloud, and so finds the damaged ones.
fn clouds(items: &[Item], reading: &Reading) -> Report {
    const LISTED: usize = 8;
    let (progress, mut report, mut sizes) = (Progress::new(items.len()), Report::default(), Vec::new());
    for item in items {
        progress.step(format!("Reading {item}"));
        let cloud = item.read(&reading.options()).inspect_err(|error| progress.say(&format!("error: {error}"))).ok();
        cloud.iter().for_each(|cloud| report.notes(item.to_string().as_ref(), cloud.notes(), &progress));
        sizes.push(cloud.map(|cloud| cloud.points().len()));
    }
    let names: Vec<&str> = items.iter().map(Item::name).collect();
    let listed = names[..names.len().min(LISTED)].join(", ") + if names.len() > LISTED { ", …" } else { "" };
    let known = || sizes.iter().flatten().copied();
    let range = match known().min().zip(known().max()) {
        Some((least, most)) if least == most => format!("{} in each", count(least)),
        Some((least, most)) => format!("from {} to {}", count(least), count(most)),
        None => String::new(),
    };
    if let failed @ 1.. = items.len() - known().count() {
        report.fail(format!("{} of the {} clouds could not be read", count(failed), count(items.len())));
    }
    report.count("clouds", items.len()).field("names", names, listed).field("points", sizes, range);
    report
}

fn points(path: &Path, reading: &Reading) -> Result<Report> {
    let mut report = Report::default();
    let cloud = reading.read(path, &Progress::new(1), &mut report)?;
    report.count("points", cloud.points().len()).count("dropped", cloud.dropped());
    let triangles = cloud.triangles().len();
    report.field("triangles", triangles, if triangles > 0 { count(triangles) } else { String::new() });
    report.text("precision", Some(if cloud.is_single_precision() { "float32" } else { "float64" }));
    for (key, extreme) in [("least", f64::min as fn(f64, f64) -> f64), ("greatest", f64::max)] {
        let corner: Vec<f64> =
            (0..3).filter_map(|axis| cloud.points().iter().map(|point| point[axis]).reduce(extreme)).collect();
        let text =
            |&value: &f64| if cloud.is_single_precision() { (value as f32).to_string() } else { value.to_string() };
        report.field(key, corner.clone(), corner.iter().map(text).collect::<Vec<_>>().join(", "));
    }
    let names: Vec<&str> = cloud.attributes().iter().map(|attribute| attribute.name.as_str()).collect();
    report.field("attributes", names.clone(), names.join(", "));
    Ok(report)
}
