//! `polykern demo`

mod families;
mod timing;

use anyhow::{Result, ensure};
use polykern::cuda::Stream;
use polykern_viewer::compute::Device;
use polykern_viewer::format;
use serde_json::json;

use crate::progress::Progress;
use crate::report::Report;
use timing::Outcome;

pub fn run(device: Device) -> Result<Report> {
    let stream = match device {
        Device::Cpu => None,
        Device::Cuda(ordinal) => Some(Stream::new(ordinal)?),
    };
    let (progress, mut report) = (Progress::new(families::ALL.len()), Report::default());
    report.field("device", device.name(), device.to_string());
    for (name, family) in families::ALL {
        progress.step(format!("Running {name}"));
        let Outcome { task, time, agrees } = family(stream.as_ref())?;
        ensure!(agrees, "{name} on {device} differs from its reference; please report this with `polykern info`");
        let fields = json!({ "task": task, "seconds": time.as_secs_f64(), "agrees_with_reference": agrees });
        report.field(name, fields, format!("{:>9}  agrees with the reference  {task}", format::time(time)));
    }
    Ok(report)
}
