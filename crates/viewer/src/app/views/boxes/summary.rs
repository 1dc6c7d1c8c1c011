//! The objects of a whole data set that get no anchor, by class and size.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use egui::{Align, Button, Layout, RichText, Ui, vec2};
use polykern_io::{Annotation, Attribute, CocoImage};

use super::Rule;
use crate::app::job::Run;
use crate::app::views::{floats, indices};
use crate::draw::theme::paint;
use crate::format::count;
use crate::scene::boxes::anchor_counts;
use crate::scene::color;
use crate::shared::{Memo, Shared};
use crate::{Error, Result};

/// COCO's sizes, each with the side of the square at whose area it ends.
const SIZES: [(&str, f64); 3] = [("small", 32.0), ("medium", 96.0), ("large", f64::INFINITY)];
/// The classes that are listed before the user asks for all.
const FIRST_CLASSES: usize = 5;
const CELL: egui::Vec2 = vec2(58.0, 19.0);

#[derive(Clone, Copy, Default)]
struct Tally {
    unmatched: usize,
    objects: usize,
}

type Row = [Tally; SIZES.len()];

pub(super) struct Summary {
    images: Shared<Vec<CocoImage>>,
    /// For each image, how many anchors each of its objects gets.
    anchors: Vec<Vec<usize>>,
    all: Row,
    /// The classes that have an unmatched object, by falling number of those.
    classes: Vec<(String, Row)>,
}

/// An image's annotations without its crowds, which detectors are not trained on.
pub(super) fn objects(image: &CocoImage) -> impl Iterator<Item = &Annotation> {
    image.annotations.iter().filter(|annotation| !annotation.crowd)
}

pub(super) fn size_of_image(image: &CocoImage) -> [f64; 2] {
    [image.width, image.height].map(|side| side.max(1.0))
}

fn size_class(object: &Annotation) -> usize {
    let [left, top, right, bottom] = object.bounds;
    SIZES[..2].partition_point(|(_, side)| (right - left) * (bottom - top) >= side * side)
}

fn unmatched(row: &Row) -> usize {
    row.iter().map(|tally| tally.unmatched).sum()
}

impl Summary {
    pub fn new(images: Shared<Vec<CocoImage>>, rule: &Rule, run: &mut Run) -> Result<Self> {
        let mut anchors = vec![Vec::new(); images.len()];
        // Images of one size follow each other, and so share their anchors.
        let mut order: Vec<usize> = (0..images.len()).collect();
        order.sort_by_key(|&at| size_of_image(&images[at]).map(f64::to_bits));
        let mut last_anchors = Memo::default();
        for at in order {
            if run.cancel.load(Ordering::Relaxed) {
                return Err(Error::Invalid("the summary was cancelled".into()));
            }
            let boxes: Vec<[f64; 4]> = objects(&images[at]).map(|object| object.bounds).collect();
            let made = last_anchors.get(size_of_image(&images[at]), |&size| rule.pyramid.anchors(size));
            let made = made.as_ref().map_err(|error| Error::Invalid(error.to_string()))?;
            anchors[at] = anchor_counts(&rule.matches(&run.device, &boxes, made, rule.high)?, boxes.len());
        }
        let (mut all, mut classes) = (Row::default(), BTreeMap::<&str, Row>::new());
        for (object, &anchors) in images.iter().flat_map(objects).zip(anchors.iter().flatten()) {
            for row in [&mut all, classes.entry(&object.category).or_default()] {
                row[size_class(object)].objects += 1;
                row[size_class(object)].unmatched += usize::from(anchors == 0);
            }
        }
        let classes = classes.into_iter().filter(|(_, row)| unmatched(row) > 0);
        let mut classes: Vec<(String, Row)> = classes.map(|(name, row)| (name.into(), row)).collect();
        classes.sort_by_key(|(_, row)| std::cmp::Reverse(unmatched(row)));
        Ok(Self { images, anchors, all, classes })
    }

    pub fn has_unmatched(&self) -> bool {
        !self.classes.is_empty()
    }

    /// The first image after `current`, going round, with an unmatched object of `class` or, without one, of any.
    pub fn next_unmatched(&self, current: usize, class: Option<&str>) -> Option<usize> {
        let is_wanted = |(object, &anchors): (&Annotation, &usize)| {
            anchors == 0 && class.is_none_or(|class| class == object.category)
        };
        let mut order = (current + 1..self.images.len()).chain(0..=current);
        order.find(|&at| objects(&self.images[at]).zip(&self.anchors[at]).any(is_wanted))
    }

    /// One row for each object.
    pub fn table(&self) -> Vec<Attribute> {
        let all = || self.images.iter().flat_map(objects);
        let images = self.images.iter().flat_map(|image| objects(image).map(|_| image.name.clone()));
        let mut columns = vec![
            Attribute::text("image", images.collect()),
            Attribute::text("class", all().map(|object| object.category.clone()).collect()),
            Attribute::text("size", all().map(|object| SIZES[size_class(object)].0.into()).collect()),
        ];
        columns.extend((0..4).map(|at| floats(super::EDGES[at], all().map(|object| object.bounds[at]))));
        columns.push(indices("anchors", self.anchors.iter().flatten().copied().map(Some)));
        columns
    }

    /// Draws the table. A click on a class makes it `class`, and returns true.
    pub fn show(&self, ui: &mut Ui, class: &mut Option<String>, all_classes: &mut bool) -> bool {
        class.take_if(|class| self.classes.iter().all(|(name, _)| name != class));
        let objects: usize = self.all.iter().map(|tally| tally.objects).sum();
        ui.label(format!("{} of {} objects get no anchor", count(unmatched(&self.all)), count(objects)));
        if !self.has_unmatched() {
            return false;
        }
        ui.spacing_mut().item_spacing = vec2(2.0, 2.0);
        (ui.spacing_mut().interact_size.y, ui.spacing_mut().button_padding) = (CELL.y, vec2(4.0, 1.0));
        let name_size = vec2(ui.available_width() - 3.0 * (CELL.x + 2.0), CELL.y);
        ui.horizontal(|ui| {
            ui.allocate_space(name_size);
            for (name, _) in SIZES {
                let label = ui.add_sized(CELL, egui::Label::new(RichText::new(name).small().weak()));
                label.on_hover_text("A box is small below an area of 32 × 32 pixels, and large from 96 × 96.");
            }
        });
        let listed = self.classes.iter().take(if *all_classes { usize::MAX } else { FIRST_CLASSES });
        let mut is_clicked = false;
        for (name, row) in [(None, &self.all)].into_iter().chain(listed.map(|(name, row)| (Some(name), row))) {
            ui.horizontal(|ui| {
                let text = RichText::new(name.map_or("All classes", String::as_str)).small();
                let button = Button::selectable(class.as_ref() == name, text).truncate();
                let layout = Layout::left_to_right(Align::Center).with_main_justify(true).with_main_align(Align::Min);
                if ui.allocate_ui_with_layout(name_size, layout, |ui| ui.add(button)).inner.clicked() {
                    (*class, is_clicked) = (name.cloned(), true);
                }
                row.iter().for_each(|tally| tally.show(ui));
            });
        }
        if self.classes.len() > FIRST_CLASSES {
            ui.checkbox(all_classes, RichText::new(format!("List all {} classes", self.classes.len())).small());
        }
        is_clicked
    }
}

impl Tally {
    /// A cell that is the redder, the larger the share without an anchor.
    fn show(self, ui: &mut Ui) {
        let Self { unmatched, objects } = self;
        let share = unmatched as f32 / objects.max(1) as f32;
        let area = egui::Rect::from_min_size(ui.cursor().min, CELL);
        ui.painter().rect_filled(area, 3.0, paint(color::RED, ui.visuals()).gamma_multiply(0.5 * share));
        let text = match objects {
            0 => String::new(),
            1..1000 => format!("{unmatched}/{objects}"),
            _ => count(unmatched),
        };
        let cell = ui.add_sized(CELL, egui::Label::new(RichText::new(text).small()).truncate());
        cell.on_hover_text(format!("{} of {} ({:.1}%) get no anchor", count(unmatched), count(objects), 100.0 * share));
    }
}
