//! The pieces that every view's controls are built from.

use egui::{Align, Key, Label, Layout, RichText, Slider, Ui};

pub(super) fn section(ui: &mut Ui, title: &str) {
    ui.add_space(12.0);
    ui.label(RichText::new(title.to_uppercase()).size(11.5).extra_letter_spacing(1.2).weak());
}

/// A slider under its label. Returns whether it moved.
pub(super) fn slider(ui: &mut Ui, label: &str, slider: Slider) -> bool {
    let with_label = |ui: &mut Ui| {
        ui.spacing_mut().item_spacing.y = 1.0;
        ui.spacing_mut().interact_size.x = 62.0;
        ui.spacing_mut().button_padding.x = 2.0;
        ui.spacing_mut().slider_width = ui.available_width() - 74.0;
        let label = ui.label(label);
        ui.add(slider).labelled_by(label.id).changed()
    };
    ui.vertical(with_label).inner
}

/// A row of buttons of which one is selected.
pub(super) fn choice<T: PartialEq, S: AsRef<str>>(
    ui: &mut Ui,
    value: &mut T,
    options: impl IntoIterator<Item = (T, S)>,
) {
    ui.horizontal_wrapped(|ui| {
        ui.spacing_mut().item_spacing = egui::vec2(4.0, 4.0);
        for (option, label) in options {
            if ui.add(egui::Button::new(label.as_ref()).selected(*value == option)).clicked() {
                *value = option;
            }
        }
    });
}

/// A name on the left and its value on the right.
pub(super) fn fact(ui: &mut Ui, name: &str, value: impl Into<String>) {
    ui.allocate_ui_with_layout(egui::vec2(ui.available_width(), 15.0), Layout::right_to_left(Align::Center), |ui| {
        ui.label(RichText::new(value).strong());
        ui.with_layout(Layout::left_to_right(Align::Center), |ui| ui.add(Label::new(name).truncate()));
    });
}

pub(super) fn hint(ui: &mut Ui, text: &str) {
    ui.label(RichText::new(text).size(12.5).weak());
}

/// Whether a key was pressed outside a text field, with Ctrl or Cmd if `command`.
pub(super) fn shortcut(ui: &Ui, key: Key, command: bool) -> bool {
    !ui.egui_wants_keyboard_input() && ui.input(|input| input.key_pressed(key) && input.modifiers.command == command)
}

/// Steps through `count` things. Returns whether `at` changed.
pub(super) fn stepper(ui: &mut Ui, thing: &str, at: &mut usize, count: usize) -> bool {
    let before = *at;
    ui.horizontal(|ui| {
        if ui.button("Previous").clicked() {
            *at = (*at + count - 1) % count;
        }
        if ui.button("Next").clicked() {
            *at = (*at + 1) % count;
        }
        let mut number = *at + 1;
        ui.add(egui::DragValue::new(&mut number).range(1..=count).suffix(format!(" of {count}")))
            .accessible_name(thing);
        *at = number - 1;
    });
    *at != before
}
