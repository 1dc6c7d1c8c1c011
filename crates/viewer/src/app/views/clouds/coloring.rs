//! What the clouds can be coloured by.

use egui::Ui;
use polykern_io::Values;

use crate::app::cloud_list::CloudList;
use crate::app::source::Scan;
use crate::app::widgets::choice;
use crate::scene::color::{self, GREY};
use crate::scene::points::Paint;

/// More attributes than this go in a menu.
const MAX_BUTTONS: usize = 4;

#[derive(Clone, PartialEq)]
pub(super) enum Coloring {
    Distance,
    Cloud,
    Height,
    Rgb,
    Attribute(String),
}

fn has_rgb(list: &CloudList) -> bool {
    list.entries.iter().any(|entry| entry.scan.has_colors())
}

impl Coloring {
    /// Every colouring that suits the clouds, the attributes last.
    pub fn all(list: &CloudList) -> Vec<Self> {
        let general = [
            (Self::Distance, list.target.is_some()),
            (Self::Cloud, list.entries.len() > 1),
            (Self::Rgb, has_rgb(list)),
            (Self::Height, true),
        ];
        let mut all: Vec<Self> = general.into_iter().filter_map(|(one, suits)| suits.then_some(one)).collect();
        let is_channel = |name: &str| all.contains(&Self::Rgb) && ["red", "green", "blue"].contains(&name);
        let attributes = list.entries.iter().flat_map(|entry| entry.scan.cloud.attributes());
        let names: Vec<&String> = attributes.map(|one| &one.name).filter(|name| !is_channel(name)).collect();
        for attribute in names.into_iter().cloned().map(Self::Attribute) {
            if !all.contains(&attribute) {
                all.push(attribute);
            }
        }
        all
    }

    fn name(&self) -> &str {
        match self {
            Self::Distance => "Distance",
            Self::Cloud => "Cloud",
            Self::Height => "Height",
            Self::Rgb => "RGB",
            Self::Attribute(name) => name,
        }
    }

    pub fn choose(&mut self, ui: &mut Ui, all: &[Self]) {
        let general = all.iter().take_while(|one| !matches!(one, Self::Attribute(_))).count();
        let (buttons, rest) = all.split_at(if all.len() - general > MAX_BUTTONS { general } else { all.len() });
        choice(ui, self, buttons.iter().map(|one| (one.clone(), one.name())));
        if !rest.is_empty() {
            let shown = if rest.contains(self) { self.name().to_owned() } else { "An attribute…".into() };
            let menu = egui::ComboBox::from_id_salt("attribute").selected_text(shown).width(180.0);
            let choices =
                |ui: &mut Ui| rest.iter().for_each(|one| drop(ui.selectable_value(self, one.clone(), one.name())));
            menu.show_ui(ui, choices).response.accessible_name("Attribute");
        }
    }

    /// The paint of the list's cloud number `index`. A cloud that lacks what is asked for is grey.
    pub fn paint<'a>(&'a self, scan: &'a Scan, index: usize) -> Paint<'a> {
        let paint = match self {
            Self::Distance => None,
            Self::Cloud => Some(Paint::Solid(color::class(index))),
            Self::Height => Some(Paint::Values("height", scan.heights().into())),
            Self::Rgb => scan.colors().map(Paint::Each),
            Self::Attribute(name) => {
                scan.cloud.attributes().iter().find(|one| one.name == *name).map(|one| match &one.values {
                    Values::Numbers(column) => Paint::Values(name, column.iter().collect()),
                    Values::Text(labels) => Paint::Labels(name, labels),
                })
            }
        };
        paint.unwrap_or(Paint::Solid(GREY))
    }
}
