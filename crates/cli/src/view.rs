//! `polykern view`

use std::path::PathBuf;

use anyhow::Result;
use polykern::DeviceName;
use polykern_viewer::app::{self, Options, ViewName};
use polykern_viewer::{Axis, Scene, Theme};

use crate::files::{Reading, Scoring};
use crate::progress::Progress;
use crate::report::Report;

/// What a build without the feature `window` says when it is asked for one.
pub const NO_WINDOW: &str = "this build of polykern has no window; install it again with the cargo feature `window`, \
                             which is on unless --no-default-features is given";

#[derive(clap::Args)]
pub struct Arguments {
    /// Point files, of which the last is the target; one or two batches or folders; or a COCO .json file
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// clouds, samples, matching, masks, boxes or voxels [default: the one that suits the files]
    #[arg(long, value_name = "NAME")]
    view: Option<ViewName>,
    /// The folder of the photos that a COCO file names
    #[arg(long, value_name = "FOLDER")]
    images: Option<PathBuf>,
    /// The axis that points up: x, y or z [default: y for .obj files, and else z]
    #[arg(long, value_name = "AXIS")]
    up: Option<Axis>,
    /// Save a picture of the window instead of opening it; needs no display
    #[arg(long, value_name = "OUT.png")]
    screenshot: Option<PathBuf>,
    /// The window's size
    #[arg(long, value_name = "WxH", default_value = "1360x840", value_parser = size)]
    size: [usize; 2],
    /// dark or light [default: dark]
    #[arg(long)]
    theme: Option<Theme>,
    /// Show the scene that a notebook sends on standard input
    #[arg(long, hide = true)]
    scene: bool,
    #[command(flatten)]
    scoring: Scoring,
    #[command(flatten)]
    reading: Reading,
}

fn size(text: &str) -> Result<[usize; 2], &'static str> {
    let sides =
        text.split_once(['x', 'X', '×']).and_then(|(width, height)| Some([width.parse().ok()?, height.parse().ok()?]));
    sides.ok_or("give a width and a height in pixels, such as 1920x1080")
}

pub fn run(arguments: Arguments, device: DeviceName) -> Result<Report> {
    let mut options =
        Options::default().files(arguments.files).read(arguments.reading.options()).size(arguments.size).device(device);
    options.images = arguments.images;
    (options.view, options.theme, options.up) = (arguments.view, arguments.theme, arguments.up);
    options.scores = arguments.scoring.options();
    options.scene = arguments.scene.then(|| Scene::receive(std::io::stdin())).transpose()?;

    let mut report = Report::default();
    match arguments.screenshot {
        #[cfg(feature = "window")]
        None => app::run(&options)?,
        #[cfg(not(feature = "window"))]
        None => anyhow::bail!("{NO_WINDOW}; or add --screenshot OUT.png to get a picture"),
        Some(path) => {
            let progress = Progress::new(1);
            progress.step(format!("Drawing {}", path.display()));
            app::screenshot(&options)?.save(&path)?;
            report.text("screenshot", Some(path.display()));
        }
    }
    Ok(report)
}
