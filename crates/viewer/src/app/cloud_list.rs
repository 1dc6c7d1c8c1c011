//! The open clouds: which are shown, which one is selected, and which is the target.

use std::path::{Path, PathBuf};

use egui::{Align, Button, Layout, Ui};

use super::examples;
use super::source::Scan;
use super::widgets::section;
use crate::format::count;
use crate::scene::Axis;

#[derive(Clone, PartialEq)]
pub(super) struct Entry {
    pub scan: Scan,
    pub is_shown: bool,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct CloudList {
    pub entries: Vec<Entry>,
    pub target: Option<usize>,
    selected: usize,
    /// The first entries may be those of a batch's item, which the next item replaces.
    of_item: usize,
    /// Whether nothing has been opened yet, so that each view shows an example.
    pub is_example: bool,
}

/// The end of `path`, from where it parts from `other`.
fn distinct_end(path: &Path, other: &Path) -> String {
    let shared = path.iter().zip(other).take_while(|(own, other)| own == other).count();
    path.iter().skip(shared).collect::<PathBuf>().display().to_string()
}

impl CloudList {
    pub fn example() -> Self {
        let mut list = Self::default();
        list.open(examples::chairs().into());
        Self { is_example: true, ..list }
    }

    /// Clouds of equal standing, with no target.
    pub fn of(scans: Vec<Scan>) -> Self {
        Self { entries: scans.into_iter().map(|scan| Entry { scan, is_shown: true }).collect(), ..Self::default() }
    }

    /// Adds clouds, and selects the first of them. Unless there is a target already, the last becomes it.
    pub fn open(&mut self, scans: Vec<Scan>) {
        if self.is_example {
            *self = Self::default();
        }
        let places: Vec<usize> = scans.into_iter().map(|scan| self.add(scan)).collect();
        self.selected = places.first().copied().unwrap_or(self.selected);
        self.target = self.target.or(places.last().copied().filter(|_| self.entries.len() > 1));
        self.tell_names_apart();
    }

    /// A file that is opened again takes its old place, because it may have changed.
    fn add(&mut self, scan: Scan) -> usize {
        let is_same = |entry: &Entry| scan.path.is_some() && entry.scan.path == scan.path;
        let at = self.entries.iter().position(is_same).unwrap_or(self.entries.len());
        self.entries.splice(at..self.entries.len().min(at + 1), [Entry { scan, is_shown: true }]);
        at
    }

    /// Puts an item's one or two clouds in place of the last item's, and keeps the user's choices.
    pub fn show_item(&mut self, scans: Vec<Scan>) {
        if self.of_item == scans.len() {
            self.entries.iter_mut().zip(scans).for_each(|(entry, scan)| entry.scan = scan);
        } else {
            *self = Self { of_item: scans.len(), target: (scans.len() > 1).then_some(1), ..Self::of(scans) };
        }
        self.tell_names_apart();
    }

    /// Files of one name get the folders that they differ in.
    fn tell_names_apart(&mut self) {
        let paths: Vec<PathBuf> = self.entries.iter().filter_map(|entry| entry.scan.path.clone()).collect();
        for Entry { scan, .. } in &mut self.entries {
            let Some(path) = &scan.path else { continue };
            let namesakes = paths.iter().filter(|other| *other != path && other.file_name() == path.file_name());
            if let Some(name) = namesakes.map(|other| distinct_end(path, other)).max_by_key(String::len) {
                scan.name = name;
            }
        }
    }

    /// Gives all clouds one up axis: the user's, or else that of a file which says more than the default.
    pub fn set_up(&mut self, chosen: Option<Axis>) {
        let of_files = self.entries.iter().map(|entry| entry.scan.up).find(|&up| up != Axis::default());
        self.entries.iter_mut().for_each(|entry| entry.scan.up = chosen.or(of_files).unwrap_or_default());
    }

    pub fn selected(&self) -> &Scan {
        &self.entries[self.selected].scan
    }

    /// The cloud that is scored against the target, and the target. It is the selected one if that is shown.
    pub fn compared(&self) -> Option<[usize; 2]> {
        let target = self.target?;
        let others = [self.selected].into_iter().chain(0..self.entries.len()).filter(|&at| at != target);
        others.min_by_key(|&at| !self.entries[at].is_shown).map(|at| [at, target])
    }

    fn remove(&mut self, gone: usize) {
        self.entries.remove(gone);
        let moved = |at: usize| (at != gone).then(|| at - usize::from(at > gone));
        self.selected = moved(self.selected).unwrap_or(0);
        self.target = self.target.and_then(moved).filter(|_| self.entries.len() > 1);
    }

    /// Lists the clouds, if there is a choice among them.
    pub fn controls(&mut self, ui: &mut Ui, can_hide: bool) {
        if self.entries.len() < 2 {
            self.entries.iter_mut().for_each(|entry| entry.is_shown = true);
            return;
        }
        section(ui, "Open clouds");
        let mut closed = None;
        for (at, Entry { scan, is_shown }) in self.entries.iter_mut().enumerate() {
            let row = |ui: &mut Ui| {
                ui.spacing_mut().item_spacing.x = 4.0;
                ui.spacing_mut().button_padding.x = 6.0;
                if at >= self.of_item && !self.is_example {
                    let close = ui.add(Button::new("×").frame_when_inactive(false)).on_hover_text("Close");
                    closed = close.accessible_name(format!("Close {}", scan.name)).clicked().then_some(at).or(closed);
                }
                let is_target = self.target == Some(at);
                let pin = ui.add(Button::new("Target").selected(is_target)).on_hover_text("Compare the others with it");
                if pin.accessible_name(format!("Pin {}", scan.name)).clicked() {
                    self.target = (!is_target).then_some(at);
                }
                ui.with_layout(Layout::left_to_right(Align::Center), |ui| {
                    if can_hide {
                        let show = ui.add(egui::Checkbox::without_text(is_shown)).on_hover_text("Show or hide");
                        show.accessible_name(format!("Show {}", scan.name));
                    }
                    let name = ui.add(Button::selectable(self.selected == at, &scan.name).truncate());
                    let path = scan.path.as_ref().map_or(scan.name.clone(), |path| path.display().to_string());
                    if name.on_hover_text(format!("{path}\n{} points", count(scan.len()))).clicked() {
                        self.selected = at;
                    }
                });
            };
            ui.allocate_ui_with_layout(
                egui::vec2(ui.available_width(), 24.0),
                Layout::right_to_left(Align::Center),
                row,
            );
        }
        closed.inspect(|&at| self.remove(at));
    }
}
