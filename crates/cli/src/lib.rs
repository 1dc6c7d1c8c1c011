//! The `polykern` command, as a function, so that the Python wheel installs the same one.

mod arguments;
mod compare;
mod demo;
mod emd;
mod files;
mod fps;
mod info;
mod progress;
mod report;
mod view;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};

use clap::Parser;

use arguments::{Arguments, Command};
pub use compare::{FileComparison, Row, Scored};
pub use info::Installation;
pub use view::NO_WINDOW;

/// Runs the command on the arguments that follow its name. Call it on the main thread.
///
/// Returns the exit status: 0 for success, 1 for a failure, and 2 for wrong usage.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Arguments { command, device, json } =
        match Arguments::try_parse_from(["polykern".into()].into_iter().chain(arguments)) {
            Ok(arguments) => arguments,
            Err(usage) => {
                usage.print().ok();
                return if usage.use_stderr() { 2 } else { 0 };
            }
        };
    let outcome = match command {
        Command::View(arguments) => view::run(arguments, device).and_then(|report| report.print(json)),
        Command::Fps(arguments) => fps::run(&arguments, device).and_then(|report| report.print(json)),
        Command::Emd(arguments) => emd::run(&arguments, device).and_then(|report| report.print(json)),
        Command::Compare(arguments) => compare::run(&arguments, device).and_then(|report| report.print(json)),
        Command::Info(arguments) => info::run(&arguments).and_then(|report| report.print(json)),
        Command::Demo => demo::run(device).and_then(|report| report.print(json)),
    };
    match outcome {
        Ok(()) => 0,
        // The reader closed the pipe early, as `head` does.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            0
        }
        Err(error) => {
            writeln!(std::io::stderr(), "{}", progress::printable(&format!("error: {error:#}"))).ok();
            1
        }
    }
}
