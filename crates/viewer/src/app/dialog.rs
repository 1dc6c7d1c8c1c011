//! The system's file dialog.

use std::time::{Duration, Instant};

use polykern_io::POINT_EXTENSIONS;

use super::files::Answer;

/// A dialog that comes back empty sooner than this was never on the screen.
const QUICKEST_CANCEL: Duration = Duration::from_millis(500);

pub(super) fn show(save_as: Option<&str>) -> Answer {
    let (dialog, start) = (rfd::FileDialog::new(), Instant::now());
    let known = [POINT_EXTENSIONS, &["json"]].concat();
    let paths = match save_as {
        Some(name) => dialog.set_file_name(name).save_file().map(|path| vec![path]),
        None => dialog.add_filter("Points and COCO annotations", &known).add_filter("All files", &["*"]).pick_files(),
    };
    match paths {
        Some(paths) => Answer::Paths(paths),
        None if start.elapsed() < QUICKEST_CANCEL => Answer::Unavailable,
        None => Answer::Cancelled,
    }
}
