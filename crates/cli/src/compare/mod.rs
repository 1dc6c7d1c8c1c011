//! `polykern compare`

mod run;
mod table;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use polykern::{Device, DeviceName};
use polykern_viewer::compute::{ScoreOptions, Scores};
use polykern_viewer::format::{count, number};
use serde_json::{Map, Value};

pub use self::run::{FileComparison, Row, Scored};
use crate::files::{Reading, Scoring};
use crate::report::Report;

/// How many pairs the summary lists, and how many clouds a note names.
const LISTED: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// The predictions: a point file or mesh, a batch (.npy, .npz) or a folder. PATH:NAME picks one array of an .npz
    predicted: PathBuf,
    /// The true shapes, which are paired with the predictions by name
    #[arg(value_name = "TRUE")]
    truth: PathBuf,
    /// Where to save a row of scores for each pair: .csv or .json
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Leave out the earth mover's distance, which takes most of the time
    #[arg(long)]
    no_emd: bool,
    /// The share by which the earth mover's distance may exceed its optimum
    #[arg(long, value_name = "SHARE", default_value_t = ScoreOptions::default().tolerance, allow_negative_numbers = true)]
    tolerance: f64,
    #[command(flatten)]
    scoring: Scoring,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: &Arguments, device: DeviceName) -> Result<Report> {
    let Arguments { predicted, truth, output, reading, .. } = arguments;
    let options = arguments.scoring.options().emd(!arguments.no_emd).tolerance(arguments.tolerance);
    let began = Instant::now();
    let found = FileComparison::run([predicted, truth], output.as_deref(), &reading.options(), &options, device, true)?;

    let mut report = Report::default();
    summarize(&found, &mut report);
    report.timing(&Device::open(device)?, began.elapsed());
    report.text("output", output.as_ref().map(|output| output.display()));
    found.to_json().into_iter().for_each(|(key, value)| _ = report.data(key, value));
    let failed = found.failures().count();
    if failed > 0 {
        report.fail(format!("{} of the {} pairs could not be scored", count(failed), count(found.rows.len())));
    }
    Ok(report)
}

fn summarize(found: &FileComparison, report: &mut Report) {
    let scored: Vec<(&Row, &Scored)> = found.scored().collect();
    let others = [(found.failures().count(), "failed"), (found.unpaired.len(), "without a partner")];
    let others: String =
        others.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!(", {} {what}", count(*n))).collect();
    if let [(_, only)] = scored[..] {
        report.line("points", only.points.map(count).join(" and "));
    }
    if found.rows.len() > 1 || !others.is_empty() {
        report.line("pairs", format!("{} scored{others}", count(scored.len())));
    }
    let meshes = scored.iter().flat_map(|(_, scores)| scores.sampled).filter(|&sampled| sampled).count();
    if meshes > 0 {
        let (samples, seed) = (count(found.options.samples), found.options.seed);
        report.line("meshes", format!("{}, with {samples} points drawn on each (seed {seed})", count(meshes)));
    }
    report.line("threshold", number(found.options.threshold));

    if scored.len() > 1 {
        report.line("", format!("{:12}{:12}{:12}worst pair", "mean", "median", "worst"));
    }
    for (at, name) in Scores::NAMES.into_iter().enumerate() {
        let ranked = found.worst_first(at);
        let text = match (&ranked[..], scored.len()) {
            ([], _) => continue,
            ([(value, _)], 1) => number(*value),
            ([(worst, row), ..], _) => {
                let [mean, median, worst] = [mean(&ranked), median(&ranked), *worst].map(number);
                let part = format!(" (of the {} pairs that have one)", count(ranked.len()));
                format!(
                    "{mean:12}{median:12}{worst:12}{}{}",
                    row.name,
                    if ranked.len() < scored.len() { &part } else { "" }
                )
            }
        };
        report.line(name, text);
    }
    if scored.len() > 1 {
        for (at, (value, row)) in found.worst_first(0).into_iter().take(LISTED).enumerate() {
            report.line(if at == 0 { "worst chamfer_l1" } else { "" }, format!("{:12}{}", number(value), row.name));
        }
    }
}

fn mean(ranked: &[(f64, &Row)]) -> f64 {
    ranked.iter().map(|(value, _)| value).sum::<f64>() / ranked.len() as f64
}

fn median(ranked: &[(f64, &Row)]) -> f64 {
    (ranked[(ranked.len() - 1) / 2].0 + ranked[ranked.len() / 2].0) / 2.0
}

impl FileComparison {
    /// The pairs that have the score at this place of `Scores::NAMES`, each after its value.
    fn worst_first(&self, at: usize) -> Vec<(f64, &Row)> {
        let sign = if matches!(Scores::NAMES[at], "precision" | "recall" | "f_score") { 1.0 } else { -1.0 };
        let mut ranked = Vec::from_iter(self.scored().filter_map(|(row, scored)| Some((scored.scores[at]?, row))));
        ranked.sort_by(|a, b| (sign * a.0).total_cmp(&(sign * b.0)));
        ranked
    }

    /// A summary of each score over the pairs, by the score's name.
    fn summary(&self, of: fn(&[(f64, &Row)]) -> f64) -> Map<String, Value> {
        let value = |at| Some(self.worst_first(at)).filter(|ranked| !ranked.is_empty()).map(|ranked| of(&ranked));
        Scores::NAMES.iter().enumerate().map(|(at, &name)| (name.into(), value(at).into())).collect()
    }
}
