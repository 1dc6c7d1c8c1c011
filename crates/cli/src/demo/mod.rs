//! `polykern demo`

mod families;
mod timing;

use anyhow::{Result, ensure};
use polykern::{Device, DeviceName};
use polykern_viewer::format;
use serde_json::json;

use crate::progress::Progress;
use crate::report::Report;
use timing::Outcome;

pub fn run(device: DeviceName) -> Result<Report> {
    let device = Device::open(device)?;
    let (progress, mut report) = (Progress::new(families::ALL.len()), Report::default());
    report.field("device", device.name(), device.to_string());
    for (name, family) in families::ALL {
        progress.step(format!("Running {name}"));
        let Outcome { task, time, agrees } = family(&device)?;
        ensure!(agrees, "{name} on {device} differs from its reference; please report this with `polykern info`");
        let fields = json!({ "task": task, "seconds": time.as_secs_f64(), "agrees_with_reference": agrees });
        report.field(name, fields, format!("{:>9}  agrees with the reference  {task}", format::time(time)));
    }
    report.text("times", Some(timing::METHOD));
    Ok(report)
}
