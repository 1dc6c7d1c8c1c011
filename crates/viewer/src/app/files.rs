//! Opening and saving, off the UI thread: the system's dialog, or a typed path where there is none.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};

use egui::{Context, Ui};
use polykern_io::{Decimal, ReadOptions};

use super::source::{Reading, Source};
use super::widgets;
use crate::Result;
use crate::compute::ScoreOptions;

/// Writes a file, and returns notes on what it could not hold.
type Writer = Box<dyn FnOnce(&Path) -> Result<Vec<String>> + Send>;

/// What came of a file dialog.
pub(super) enum Answer {
    Paths(Vec<PathBuf>),
    Cancelled,
    /// The system has no dialog.
    Unavailable,
}

/// Asks for a path to save a file of this name to or, without a name, for files to open.
pub(super) type Dialog = fn(Option<&str>) -> Answer;

/// Something that can be saved.
pub(super) struct Export {
    pub label: &'static str,
    file_name: &'static str,
    write: Writer,
}

impl Export {
    pub fn new(
        label: &'static str,
        file_name: &'static str,
        write: impl FnOnce(&Path) -> Result<Vec<String>> + Send + 'static,
    ) -> Self {
        Self { label, file_name, write: Box::new(write) }
    }
}

/// Asks for a typed path: to save `export` to or, without one, to open.
struct Prompt {
    export: Option<Export>,
    path: String,
    reading: Reading,
}

enum Event {
    Opened(Vec<Source>),
    Notice(Notice),
    Ask(Prompt),
    Cancelled,
}

pub(super) struct Notice {
    pub text: String,
    pub is_error: bool,
    /// A file that other options might read.
    pub retry: Option<PathBuf>,
}

pub(super) struct Files {
    /// The system's file dialog, once there is a window.
    pub dialog: Option<Dialog>,
    pub notice: Option<Notice>,
    scores: ScoreOptions,
    prompt: Option<Prompt>,
    pending: usize,
    events: (Sender<Event>, Receiver<Event>),
}

impl Files {
    pub fn new(scores: ScoreOptions) -> Self {
        Self { dialog: None, notice: None, scores, prompt: None, pending: 0, events: channel() }
    }

    fn reading(&self) -> Reading {
        Reading { files: ReadOptions::default(), scores: self.scores }
    }

    pub fn is_busy(&self) -> bool {
        self.pending > 0
    }

    fn start(&mut self, context: &Context, work: impl FnOnce() -> Event + Send + 'static) {
        let (sender, context) = (self.events.0.clone(), context.clone());
        (self.pending, self.notice) = (self.pending + 1, None);
        std::thread::spawn(move || {
            // The receiver is gone once the window is closed.
            sender.send(work()).ok();
            context.request_repaint();
        });
    }

    pub fn open(&mut self, context: &Context, paths: Vec<PathBuf>) {
        self.open_with(context, paths, self.reading());
    }

    pub fn open_with(&mut self, context: &Context, paths: Vec<PathBuf>, reading: Reading) {
        self.start(context, move || read(&paths, &reading));
    }

    pub fn type_path(&mut self, path: &Path) {
        self.prompt = Some(Prompt { export: None, path: path.display().to_string(), reading: self.reading() });
    }

    /// Asks where to save `export`, or without one what to open.
    pub fn choose(&mut self, context: &Context, export: Option<Export>) {
        let path = export.as_ref().map_or("", |export| export.file_name);
        let prompt = Prompt { export, path: path.into(), reading: self.reading() };
        let Some(dialog) = self.dialog else {
            self.prompt = Some(prompt);
            return;
        };
        self.start(context, move || match dialog(prompt.export.as_ref().map(|export| export.file_name)) {
            Answer::Paths(paths) => prompt.submit(&paths),
            Answer::Unavailable => Event::Ask(prompt),
            Answer::Cancelled => Event::Cancelled,
        });
    }

    /// Shows the prompt, if there is one, and returns the files that have been read since the last frame.
    pub fn update(&mut self, context: &Context) -> Vec<Source> {
        if let Some(mut prompt) = self.prompt.take() {
            let modal = egui::Modal::new(egui::Id::unique("path")).show(context, |ui| prompt.show(ui));
            let path = PathBuf::from(prompt.path.trim().trim_matches('"'));
            match modal.inner {
                Some(true) => self.start(context, move || prompt.submit(&[path])),
                None if !modal.should_close() => self.prompt = Some(prompt),
                _ => {}
            }
        }
        let mut sources = Vec::new();
        for event in self.events.1.try_iter() {
            self.pending -= 1;
            match event {
                Event::Opened(opened) => sources.extend(opened),
                Event::Notice(notice) => self.notice = Some(notice),
                Event::Ask(prompt) => self.prompt = Some(prompt),
                Event::Cancelled => {}
            }
        }
        sources
    }
}

fn read(paths: &[PathBuf], reading: &Reading) -> Event {
    match Source::read_all(paths, reading) {
        Ok(sources) => Event::Opened(sources),
        Err((error, retry)) => Event::Notice(Notice { text: error.to_string(), is_error: true, retry }),
    }
}

impl Prompt {
    fn submit(self, paths: &[PathBuf]) -> Event {
        let Some(export) = self.export else { return read(paths, &self.reading) };
        let (text, is_error) = match (export.write)(&paths[0]) {
            Ok(notes) => ([vec![format!("Saved {}", paths[0].display())], notes].concat().join("; "), false),
            Err(error) => (error.to_string(), true),
        };
        Event::Notice(Notice { text, is_error, retry: None })
    }

    /// Returns whether the user went ahead, once they have decided.
    fn show(&mut self, ui: &mut Ui) -> Option<bool> {
        ui.set_width(460.0);
        let label = ui.label(if self.export.is_some() { "Save as" } else { "File or folder to open" });
        let field =
            ui.add(egui::TextEdit::singleline(&mut self.path).desired_width(f32::INFINITY)).labelled_by(label.id);
        let entered = field.lost_focus() && ui.input(|input| input.key_pressed(egui::Key::Enter));
        if ui.memory(|memory| memory.focused().is_none()) {
            field.request_focus();
        }
        let verb = match self.export {
            Some(_) if Path::new(self.path.trim().trim_matches('"')).exists() => "Replace",
            Some(_) => "Save",
            None => {
                let label = ui.label("Values in a point, for a .bin file or an array that may be transposed");
                let widths = (3..=9).map(|width| (Some(width), width.to_string()));
                widgets::choice(
                    ui,
                    &mut self.reading.files.columns,
                    [(None, "Detect".into())].into_iter().chain(widths),
                );
                if let Some(columns) = &mut self.reading.files.columns {
                    ui.add(egui::DragValue::new(columns).range(2..=1 << 16)).labelled_by(label.id);
                }
                ui.label("Decimal mark of a table");
                let marks = [(None, "Detect"), (Some(Decimal::Point), "Point"), (Some(Decimal::Comma), "Comma")];
                widgets::choice(ui, &mut self.reading.files.decimal, marks);
                "Open"
            }
        };
        ui.add_space(6.0);
        let buttons =
            |ui: &mut Ui| (ui.add(egui::Button::new(verb).selected(true)).clicked(), ui.button("Cancel").clicked());
        let (confirmed, cancelled) = ui.horizontal(buttons).inner;
        // Enter must not replace a file by accident.
        let confirmed = confirmed || (entered && verb != "Replace");
        (confirmed || cancelled).then_some(confirmed)
    }
}
