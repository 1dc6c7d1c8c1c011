//! Times one family's call.

use std::time::{Duration, Instant};

use anyhow::Result;
use polykern::cuda::Stream;

/// What one family did.
pub struct Outcome {
    pub task: &'static str,
    pub time: Duration,
    /// Whether the first item of the result is what the reference gives.
    pub agrees: bool,
}

/// A call's result, and the least time of a few calls after the first, which may compile kernels.
pub fn timed<R>(stream: Option<&Stream>, call: impl Fn() -> polykern::Result<R>) -> Result<(R, Duration)> {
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
