//! Scores the pairs of two files, batches or folders, several at a time. The command and Python both call this.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use polykern::{Device, DeviceName, cpu};
use polykern_io::{Pair, Pairing, ReadOptions};
use polykern_viewer::compute::{self, ScoreOptions};
use polykern_viewer::format::count;

use super::{LISTED, table};
use crate::files::refuse_overwriting;
use crate::progress::Progress;

/// The pairs in work at one time come from about this many bytes of files, which bounds the memory for large scans.
const BYTES_IN_WORK: u64 = 64 << 20;
const BETWEEN_CHECKPOINTS: Duration = Duration::from_millis(100);

/// The scores of two files, batches or folders.
#[non_exhaustive]
pub struct FileComparison {
    /// One for each pair, in the order of their names.
    pub rows: Vec<Row>,
    /// The clouds that have no partner.
    pub unpaired: Vec<String>,
    pub(super) options: ScoreOptions,
}

/// One pair of clouds.
#[non_exhaustive]
pub struct Row {
    /// The pair's name.
    pub name: String,
    /// The paths of the prediction and the true shape.
    pub paths: [String; 2],
    /// Its scores, or why it has none.
    pub outcome: polykern_viewer::Result<Scored>,
}

/// The scores of one pair.
#[non_exhaustive]
pub struct Scored {
    /// In the order of [`Scores::NAMES`](compute::Scores::NAMES).
    pub scores: [Option<f64>; 7],
    pub(super) points: [usize; 2],
    /// Whether each side's points were drawn on a mesh.
    pub(super) sampled: [bool; 2],
    pub(super) notes: Vec<String>,
}

impl FileComparison {
    /// Scores every pair, and writes the rows to `output`. With `is_verbose` it prints notes and failures as they arise.
    ///
    /// # Errors
    /// If an option is wrong, no pair can be scored, the output cannot be written, or the call is interrupted.
    pub fn run(
        paths: [&Path; 2],
        output: Option<&Path>,
        reading: &ReadOptions,
        options: &ScoreOptions,
        device: DeviceName,
        is_verbose: bool,
    ) -> Result<Self> {
        options.check()?;
        let Pairing { pairs, unpaired, .. } = polykern_io::pair_clouds(paths[0], paths[1])?;
        let files: BTreeSet<&Path> = pairs.iter().flat_map(|pair| &pair.items).map(|item| item.path()).collect();
        if let Some(output) = output {
            table::check_destination(output)?;
            refuse_overwriting(output, files.iter().copied())?;
        }
        let bytes: u64 = files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
        let bytes_of_a_pair = bytes / pairs.len() as u64 + (options.samples * size_of::<[f64; 3]>()) as u64;
        let fitting = (BYTES_IN_WORK / bytes_of_a_pair.max(1)) as usize;
        // On a GPU each worker has a stream of its own.
        let devices = (0..fitting.clamp(1, cpu::threads().min(pairs.len()))).map(|_| Device::open(device));
        let devices = devices.collect::<polykern::Result<Vec<Device>>>()?;

        let mut found =
            Self { rows: Vec::new(), unpaired: unpaired.iter().map(ToString::to_string).collect(), options: *options };
        let (progress, is_single) = (Progress::new(pairs.len()), pairs.len() == 1);
        let mut said = BTreeSet::new();
        let mut say = |line: String| {
            // One true shape may be read for many predictions, and its notes come each time.
            if is_verbose && said.insert(line.clone()) {
                progress.say(&line);
            }
        };
        found.unpaired_note().into_iter().for_each(|note| say(format!("note: {note}")));
        progress.step("pairs".into());
        let score = |device: &Device, pair| Row::new(device, pair, reading, options);
        found.rows = in_parallel(pairs, &devices, &score, |row| {
            match &row.outcome {
                Ok(scored) => scored.notes.iter().for_each(|note| say(format!("note: {note}"))),
                // A lone pair's error is the command's.
                Err(_) if is_single => {}
                Err(error) => say(format!("error: {error}")),
            }
            progress.step("pairs".into());
        })?;

        if found.scored().next().is_none() {
            let error = anyhow::Error::from(found.rows.swap_remove(0).outcome.err().expect("no pair was scored"));
            return Err(if is_single { error } else { error.context("no pair could be scored; the first error was") });
        }
        output.map(|output| table::write(output, &found)).transpose()?;
        Ok(found)
    }

    /// The pairs that have scores.
    pub fn scored(&self) -> impl Iterator<Item = (&Row, &Scored)> {
        self.rows.iter().filter_map(|row| Some((row, row.outcome.as_ref().ok()?)))
    }

    /// The pairs that have none, each with its error.
    pub fn failures(&self) -> impl Iterator<Item = (&Row, String)> {
        self.rows.iter().filter_map(|row| Some((row, row.outcome.as_ref().err()?.to_string())))
    }

    /// What a user should hear about the files and the scores, other than the failures.
    pub fn notes(&self) -> Vec<String> {
        let (mut seen, of_rows) = (BTreeSet::new(), self.scored().flat_map(|(_, scored)| &scored.notes));
        self.unpaired_note().into_iter().chain(of_rows.filter(|&note| seen.insert(note)).cloned()).collect()
    }

    fn unpaired_note(&self) -> Option<String> {
        let (named, more) = self.unpaired.split_at(self.unpaired.len().min(LISTED));
        let more = if more.is_empty() { String::new() } else { format!(" and {} more", count(more.len())) };
        (!named.is_empty()).then(|| format!("left out, with no partner of the same name: {}{more}", named.join(", ")))
    }
}

impl Row {
    fn new(device: &Device, pair: Pair, reading: &ReadOptions, options: &ScoreOptions) -> Self {
        let paths = pair.items.each_ref().map(ToString::to_string);
        let outcome = compute::read_pair(&pair, reading, options).and_then(|clouds| {
            let scores = compute::score(device, &clouds[0], &clouds[1], options).map_err(|error| {
                polykern_viewer::Error::Invalid(format!("{} against {}: {error}", paths[0], paths[1]))
            })?;
            let notes = [(&paths[0], clouds[0].notes()), (&paths[1], clouds[1].notes()), (&paths[0], &scores.notes)];
            let notes = notes.iter().flat_map(|(path, notes)| notes.iter().map(move |note| format!("{path}: {note}")));
            Ok(Scored {
                scores: scores.named().map(|(_, value)| value),
                points: clouds.each_ref().map(|cloud| cloud.points().len()),
                sampled: clouds.each_ref().map(|cloud| cloud.is_sampled()),
                notes: notes.collect(),
            })
        });
        Self { name: pair.name, paths, outcome }
    }
}

/// Scores the pairs on a thread for each device, and returns their rows in order. The calling thread hears of each
/// row as it is finished, and passes on an interruption.
fn in_parallel(
    pairs: Vec<Pair>,
    devices: &[Device],
    score: &(dyn Fn(&Device, Pair) -> Row + Sync),
    mut finished: impl FnMut(&Row),
) -> polykern::Result<Vec<Row>> {
    let (queue, is_stopped) = (Mutex::new(pairs.into_iter().enumerate()), AtomicBool::new(false));
    let should_stop = || is_stopped.load(Ordering::Relaxed);
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next().filter(|_| !should_stop());
    let (sender, receiver) = channel();
    let mut rows = Vec::new();
    std::thread::scope(|scope| {
        for device in devices {
            let (sender, next, should_stop) = (sender.clone(), &next, &should_stop);
            let send = move |(at, pair)| _ = sender.send((at, score(device, pair)));
            scope.spawn(move || cpu::interruptible(should_stop, || std::iter::from_fn(next).for_each(send)));
        }
        drop(sender);
        loop {
            match receiver.recv_timeout(BETWEEN_CHECKPOINTS) {
                Ok((at, row)) => {
                    finished(&row);
                    rows.push((at, row));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            cpu::checkpoint().inspect_err(|_| is_stopped.store(true, Ordering::Relaxed))?;
        }
    })
    .map(|()| {
        rows.sort_by_key(|&(at, _)| at);
        rows.into_iter().map(|(_, row)| row).collect()
    })
}
