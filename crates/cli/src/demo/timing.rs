//! Times one family's call.

use std::time::{Duration, Instant};

use anyhow::Result;

/// What a time means, for the reader of the report.
pub const METHOD: &str = "the best of three calls, including any copies to and from a GPU";

/// What one family did.
pub struct Outcome {
    pub task: &'static str,
    pub time: Duration,
    /// Whether the first item of the result is what the reference gives.
    pub agrees: bool,
}

/// A call's result, and the least time of three calls after the first, which may compile kernels.
pub fn timed<R>(call: impl Fn() -> polykern::Result<R>) -> Result<(R, Duration)> {
    let once = || -> Result<_> {
        let began = Instant::now();
        let result = call()?;
        Ok((result, began.elapsed()))
    };
    let (result, _) = once()?;
    let times = [once()?.1, once()?.1, once()?.1];
    Ok((result, times.into_iter().min().unwrap_or_default()))
}
