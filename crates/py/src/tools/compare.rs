//! `compare_files`, which runs what the command `polykern compare` runs.

use std::path::PathBuf;

use polykern_cli::FileComparison;
use polykern_viewer::compute::ScoreOptions;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::files::{exception, read_options};
use crate::library::prepare_gpu_use;
use crate::signals::interruptibly;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    threshold: f64,
    emd: bool,
    tolerance: f64,
    samples: usize,
    seed: u64,
    device: String,
    columns: Option<usize>,
    decimal: Option<String>,
}

/// The names and scores of the pairs, the name and error of each failure, the unpaired clouds, and the notes.
type Compared = (Vec<String>, Vec<[f64; 7]>, Vec<(String, String)>, Vec<String>, Vec<String>);

#[pyfunction]
pub fn compare_files(
    py: Python<'_>,
    x: PathBuf,
    y: PathBuf,
    output: Option<PathBuf>,
    options: Options,
) -> PyResult<Compared> {
    let Options { threshold, emd, tolerance, samples, seed, device, columns, decimal } = options;
    let (reading, device) =
        (read_options(columns, decimal.as_deref())?, device.parse().map_err(crate::error::exception)?);
    let options =
        ScoreOptions::default().threshold(threshold).emd(emd).tolerance(tolerance).samples(samples).seed(seed);
    if device != polykern::DeviceName::Cpu {
        prepare_gpu_use(py)?;
    }
    let mut outcome = None;
    py.detach(|| {
        interruptibly(|| {
            outcome = Some(FileComparison::run([&x, &y], output.as_deref(), &reading, &options, device, false));
            Ok(())
        })
    })?;
    let found = outcome.expect("the work has run").map_err(|error| {
        let message = format!("{error:#}");
        let file_error = match error.downcast::<polykern::Error>() {
            Ok(error) => return crate::error::exception(error),
            Err(error) => error.downcast::<polykern_io::Error>(),
        };
        file_error.map_or_else(|_| PyValueError::new_err(message), exception)
    })?;
    let (names, scores) = found
        .scored()
        .map(|(row, scored)| (row.name.clone(), scored.scores.map(|score| score.unwrap_or(f64::NAN))))
        .unzip();
    let failures = found.failures().map(|(row, error)| (row.name.clone(), error)).collect();
    Ok((names, scores, failures, found.unpaired.clone(), found.notes()))
}
