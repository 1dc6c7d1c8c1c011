//! The items of a batch or a folder, listed from the worst score to the best, and the one that is shown.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender, channel};

use egui::{Button, Key, RichText, ScrollArea, Ui};
use polykern_io::{Item, Pair};

use super::job::{Job, JobContext, Run, Status};
use super::source::{Batch, Reading, Scan};
use super::widgets::{hint, section, stepper};
use crate::draw::theme::paint;
use crate::format::{count, number};
use crate::scene::color;
use crate::shared::Shared;
use crate::{Error, Result, compute};

const ROW_HEIGHT: f32 = 21.0;
const VISIBLE_ROWS: usize = 7;

#[derive(Clone, Copy, PartialEq)]
enum Metric {
    ChamferL1,
    ChamferL2,
    Hausdorff,
    FScore,
    Emd,
}

const SCORES: [(Metric, &str); 5] = [
    (Metric::ChamferL1, "Chamfer L1"),
    (Metric::ChamferL2, "Chamfer L2"),
    (Metric::Hausdorff, "Hausdorff"),
    (Metric::FScore, "F-score"),
    (Metric::Emd, "EMD"),
];

/// An item's scores in the order of `SCORES`, or why it has none.
type Outcome = std::result::Result<[Option<f64>; SCORES.len()], String>;
/// A row, and its outcome.
type Scored = (usize, Outcome);

struct Row {
    name: String,
    items: Vec<Item>,
    outcome: Option<Outcome>,
}

pub(super) struct Ranking {
    rows: Vec<Row>,
    /// The path of a batch that has no partner, and so no scores.
    alone: Option<PathBuf>,
    pairs: Shared<Vec<Pair>>,
    reading: Reading,
    score: Metric,
    /// The rows as they are listed.
    order: Vec<usize>,
    /// Until the user picks a row, the worst one so far is shown.
    picked: Option<usize>,
    /// Its input is whether the EMD is wanted, which takes far longer than the other scores.
    scoring: Job<bool, ()>,
    wants_emd: bool,
    outcomes: (Sender<Scored>, Receiver<Scored>),
    scored: usize,
    loading: Job<usize, Vec<Scan>>,
    /// The row whose clouds were last handed out.
    loaded: Option<usize>,
}

fn score_all(pairs: &[Pair], reading: &Reading, run: &Run, outcomes: &Sender<Scored>) -> Result<()> {
    for (at, pair) in pairs.iter().enumerate() {
        let scores = compute::read_pair(pair, &reading.files, &reading.scores)
            .and_then(|[x, y]| compute::score(&run.device, &x, &y, &reading.scores));
        let listed = |all: compute::Scores| {
            [Some(all.chamfer_l1), Some(all.chamfer_l2), Some(all.hausdorff), Some(all.f_score), all.emd]
        };
        let outcome = scores.map(listed).map_err(|error| error.to_string());
        if run.cancel.load(Ordering::Relaxed) || outcomes.send((at, outcome)).is_err() {
            return Err(Error::Invalid("the scoring was stopped".into()));
        }
    }
    Ok(())
}

impl Ranking {
    pub fn new(batch: Batch, reading: Reading) -> Self {
        let row = |name: &str, items: &[Item]| Row { name: name.into(), items: items.into(), outcome: None };
        let (rows, alone, pairs): (Vec<Row>, _, _) = match batch {
            Batch::Alone(path, items) => {
                (items.chunks(1).map(|item| row(item[0].name(), item)).collect(), Some(path), Vec::new())
            }
            Batch::Paired(pairing) => {
                (pairing.pairs.iter().map(|pair| row(&pair.name, &pair.items)).collect(), None, pairing.pairs)
            }
        };
        Self {
            order: (0..rows.len()).collect(),
            rows,
            alone,
            pairs: pairs.into(),
            reading,
            score: Metric::ChamferL1,
            picked: None,
            scoring: Job::new("Scoring"),
            wants_emd: false,
            outcomes: channel(),
            scored: 0,
            loading: Job::new("Reading"),
            loaded: None,
        }
    }

    pub fn alone(&self) -> Option<&Path> {
        self.alone.as_deref()
    }

    /// Whether there are no clouds to show for the current item, because it is the first or cannot be read.
    pub fn is_blank(&self) -> bool {
        self.loaded.is_none() || self.loading.status().error.is_some()
    }

    pub fn status(&self) -> Status {
        let status = self.scoring.status().and(self.loading.status());
        Status { timing: None, ..status }
    }

    fn current(&self) -> usize {
        self.picked.unwrap_or(self.order[0])
    }

    fn value(&self, row: usize) -> Option<f64> {
        self.rows[row].outcome.as_ref()?.as_ref().ok()?[self.score as usize]
    }

    /// The worst first, and those without a score last.
    fn sort(&mut self) {
        let sign = if self.score == Metric::FScore { 1.0 } else { -1.0 };
        let keys: Vec<f64> =
            (0..self.rows.len()).map(|row| self.value(row).map_or(f64::MAX, |value| sign * value)).collect();
        self.order.sort_by(|&a, &b| keys[a].total_cmp(&keys[b]).then(a.cmp(&b)));
    }

    /// Takes new scores, and returns the clouds of the current item once, when they have been read.
    pub fn update(&mut self, jobs: &JobContext) -> Option<Vec<Scan>> {
        let (pairs, mut reading, outcomes) = (self.pairs.clone(), self.reading.clone(), self.outcomes.0.clone());
        self.scoring.request(jobs, self.wants_emd, move |&emd, run| {
            reading.scores.emd = emd;
            score_all(&pairs, &reading, run, &outcomes)
        });
        let mut has_news = false;
        for (row, outcome) in self.outcomes.1.try_iter() {
            (self.rows[row].outcome, self.scored, has_news) = (Some(outcome), row + 1, true);
        }
        if has_news {
            self.sort();
        }
        let current = self.current();
        let (items, reading) = (self.rows[current].items.clone(), self.reading.clone());
        self.loading.request(jobs, current, move |_, _| items.iter().map(|item| Scan::read(item, &reading)).collect());
        let (&row, scans) = self.loading.result()?;
        (self.loaded.replace(row) != Some(row)).then(|| scans.clone())
    }

    pub fn controls(&mut self, ui: &mut Ui) {
        section(ui, if self.alone.is_some() { "Items" } else { "Items, the worst first" });
        let before = self.score;
        if self.alone.is_none() {
            ui.horizontal(|ui| {
                let label = ui.label("Score");
                let menu = egui::ComboBox::from_id_salt("score").selected_text(SCORES[self.score as usize].1);
                let choices =
                    |ui: &mut Ui| SCORES.map(|(score, name)| ui.selectable_value(&mut self.score, score, name));
                menu.show_ui(ui, choices).response.labelled_by(label.id);
            });
        }
        if self.score != before {
            (self.picked, self.wants_emd) = (None, self.wants_emd || self.score == Metric::Emd);
            self.sort();
        }

        let (total, current) = (self.rows.len(), self.current());
        let start = self.order.iter().position(|&row| row == current).unwrap_or(0);
        let mut rank = start;
        stepper(ui, "Item", &mut rank, total);
        if ui.memory(|memory| memory.focused().is_none()) {
            let presses =
                |keys: [Key; 2]| ui.input(|input| keys.iter().map(|&key| input.num_presses(key)).sum::<usize>());
            rank = (rank + presses([Key::ArrowDown, Key::ArrowRight])).min(total - 1);
            rank = rank.saturating_sub(presses([Key::ArrowUp, Key::ArrowLeft]));
        }
        if rank != start {
            self.picked = Some(self.order[rank]);
        }
        let moved_to = (rank != start || self.score != before).then_some(rank);
        ui.scope(|ui| self.list(ui, moved_to));

        let notes = self.loading.output().into_iter().flatten().flat_map(Scan::notes);
        notes.filter(|_| !self.is_blank()).for_each(|note| hint(ui, &note));
        if self.alone.is_none() && self.scoring.status().busy {
            hint(ui, &format!("Scored {} of {}", count(self.scored), count(total)));
        }
        let failed = self.rows.iter().filter(|row| matches!(row.outcome, Some(Err(_)))).count();
        if failed > 0 {
            let text = format!("{} could not be scored; see the end of the list", count(failed));
            ui.label(RichText::new(text).size(12.5).color(paint(color::RED, ui.visuals())));
        }
    }

    fn list(&mut self, ui: &mut Ui, scroll_to: Option<usize>) {
        (ui.spacing_mut().item_spacing.y, ui.spacing_mut().button_padding.y) = (0.0, 1.0);
        ui.spacing_mut().interact_size.y = ROW_HEIGHT;
        let height = ROW_HEIGHT * VISIBLE_ROWS as f32;
        let mut area = ScrollArea::vertical().id_salt("items").max_height(height).min_scrolled_height(height);
        if let Some(rank) = scroll_to {
            area = area.vertical_scroll_offset(ROW_HEIGHT * rank.saturating_sub(VISIBLE_ROWS / 2) as f32);
        }
        area.auto_shrink([false, true]).show_rows(ui, ROW_HEIGHT, self.rows.len(), |ui, ranks| {
            for row in ranks.map(|rank| self.order[rank]) {
                let Row { name, outcome, .. } = &self.rows[row];
                let error = outcome.as_ref().and_then(|outcome| outcome.as_ref().err());
                let value = error.map(|_| "failed".into()).or(self.value(row).map(number)).unwrap_or_default();
                let button = Button::selectable(row == self.current(), name).right_text(value).truncate();
                let button = ui.add(button.min_size(egui::vec2(ui.available_width(), ROW_HEIGHT)));
                if button.on_hover_text(error.unwrap_or(name)).clicked() {
                    self.picked = Some(row);
                }
            }
        });
    }
}
