//! A progress bar on standard error, if that is a terminal and the work takes long.

use std::io::Write;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const QUIET: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

pub struct Progress {
    bar: ProgressBar,
    /// Dropping the sender ends the thread that draws.
    ticker: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    pub fn new(steps: usize) -> Self {
        let style = ProgressStyle::with_template("{spinner} [{bar:24}] {pos}/{len} {msg} ({elapsed})");
        let bar = ProgressBar::with_draw_target(Some(steps as u64), ProgressDrawTarget::hidden());
        bar.set_style(style.expect("the template is valid").progress_chars("=> "));
        let (sender, ended) = channel();
        let shown = bar.clone();
        let ticker = std::thread::spawn(move || {
            let goes_on = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if goes_on(QUIET) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
            }
            while goes_on(TICK) {
                shown.tick();
            }
            shown.finish_and_clear();
        });
        Self { bar, ticker: Some((sender, ticker)) }
    }

    /// Writes a line above the bar.
    pub fn say(&self, line: &str) {
        self.bar.suspend(|| writeln!(std::io::stderr(), "{}", printable(line)).ok());
    }

    /// Ends the current step, if any, and starts the next.
    pub fn step(&self, message: String) {
        self.bar.inc((!self.bar.message().is_empty()).into());
        self.bar.set_message(printable(&message));
    }
}

/// Names of files, and names from a file, must not send control codes to the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, ticker)) = self.ticker.take() {
            drop(sender);
            ticker.join().ok();
        }
    }
}
