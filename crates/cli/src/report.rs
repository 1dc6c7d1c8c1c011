//! A command's result, for a person or as JSON.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use polykern::Device;
use polykern_viewer::format;
use serde_json::{Map, Value};

use crate::progress::{Progress, printable};

#[derive(Default)]
pub struct Report {
    lines: Vec<(String, String)>,
    json: Map<String, Value>,
    notes: Vec<String>,
    failure: Option<String>,
}

impl Report {
    /// A field that only the JSON has.
    pub fn data(&mut self, key: &'static str, value: impl Into<Value>) -> &mut Self {
        self.json.insert(key.into(), value.into());
        self
    }

    /// A field of the JSON, and its line in the text. An empty text gives no line.
    pub fn field(&mut self, key: &'static str, value: impl Into<Value>, text: String) -> &mut Self {
        self.lines.extend(Some((key.replace('_', " "), text)).filter(|(_, text)| !text.is_empty()));
        self.data(key, value)
    }

    /// A line that only the text has. Its key is printed as it is.
    pub fn line(&mut self, key: &str, text: String) {
        self.lines.push((key.into(), text));
    }

    /// Makes the command fail after it has printed the report.
    pub fn fail(&mut self, message: String) {
        self.failure = Some(message);
    }

    pub fn text(&mut self, key: &'static str, text: Option<impl ToString>) -> &mut Self {
        let text = text.map(|text| text.to_string());
        self.field(key, text.clone(), text.unwrap_or_default())
    }

    pub fn count(&mut self, key: &'static str, count: usize) -> &mut Self {
        self.field(key, count, format::count(count))
    }

    pub fn number(&mut self, key: &'static str, number: f64) -> &mut Self {
        self.field(key, number, format::number(number))
    }

    pub fn timing(&mut self, device: &Device, time: Duration) -> &mut Self {
        self.field("device", device.name(), device.to_string()).line("time", format::time(time));
        self.data("seconds", time.as_secs_f64())
    }

    /// Prints a note at once, since it may explain an error that follows, and keeps it for the JSON.
    pub fn note(&mut self, note: String, progress: &Progress) {
        progress.say(&format!("note: {note}"));
        self.notes.push(note);
    }

    /// Adds the notes on reading or writing a file.
    pub fn notes(&mut self, file: &Path, notes: &[String], progress: &Progress) {
        notes.iter().for_each(|note| self.note(format!("{}: {note}", file.display()), progress));
    }

    pub fn print(mut self, json: bool) -> anyhow::Result<()> {
        let mut out = std::io::stdout().lock();
        if json {
            self.json.entry("notes").or_insert(self.notes.into());
            writeln!(out, "{}", Value::from(self.json))?;
        } else {
            for (key, text) in self.lines {
                writeln!(out, "{key:17}{}", printable(&text).replace('\n', " "))?;
            }
        }
        self.failure.map_or(Ok(()), |message| Err(anyhow::anyhow!(message)))
    }
}
