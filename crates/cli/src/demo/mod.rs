//! `polykern demo`

mod families;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use polykern::cuda::Stream;
use polykern_viewer::compute::Device;
use polykern_viewer::format;
use serde_json::json;

use crate::progress::Progress;
use crate::report::Report;

/// What one family did.
struct Outcome {
    task: &'static str,
    time: Duration,
    /// Whether the first item of the result is what the reference gives.
    agrees: bool,
}

pub fn run(device: Device) -> Result<Report> {
    let stream = match device {
        Device::Cpu => None,
        Device::Cuda(ordinal) => Some(Stream::new(ordinal)?),
    };
    let (progress, mut report) = (Progress::new(families::ALL.len()), Report::default());
    report.fact("device", device.name(), device.to_string());
    for (name, family) in families::ALL {
        progress.step(format!("Running {name}"));
        let Outcome { task, time, agrees } = family(stream.as_ref())?;
        ensure!(agrees, "{name} on {device} differs from its reference; please report this with `polykern info`");
        let facts = json!({ "task": task, "seconds": time.as_secs_f64(), "agrees_with_reference": agrees });
        report.fact(name, facts, format!("{:>9}  agrees with the reference  {task}", format::time(time)));
    }
    Ok(report)
}

/// A call's result, and the least time of a few calls after the first, which may compile kernels.
fn timed<R>(stream: Option<&Stream>, call: impl Fn() -> polykern::Result<R>) -> Result<(R, Duration)> {
    let once = || -> Result<_> {
        let began = Instant::now();
        let result = call()?;
        stream.map(Stream::synchronize).transpose()?;
        Ok((result, began.elapsed()))
    };
    let (result, _) = once()?;
    let times = [once()?.1, once()?.1, once()?.1];
    Ok((result, times.into_iter().min().unwrap_or_default()))
}
