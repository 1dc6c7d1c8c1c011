//! The anchors of a feature pyramid, and the fields that they are typed in.

use egui::{Grid, TextEdit, Ui};

use crate::app::widgets::hint;
use crate::format::count;
use crate::{Error, Result};

/// Without strides of the user's own, an anchor's side is this many strides, as in RetinaNet.
const STRIDES_PER_SIZE: f64 = 4.0;
/// A larger image is scaled down, as a detector's input would be.
const LONGEST_SIDE: f64 = 1333.0;
const MAX_ANCHORS: usize = 2_000_000;

/// A field's label, its first text, what an empty one means, and its tooltip.
const FIELDS: [[&str; 4]; 4] = [
    ["Sizes", "32, 64, 128, 256, 512", "", "The square root of an anchor's area, in pixels"],
    ["Ratios", "0.5, 1, 2", "", "Height divided by width"],
    ["Strides", "", "a quarter of each size", "One for each level. The levels share the sizes evenly, in order."],
    ["Resize to", "", "the image's own size", "The shorter side of the detector's input. The longer is at most 1333."],
];

#[derive(Clone, PartialEq)]
pub(super) struct Pyramid {
    /// Each level's stride and sizes.
    levels: Vec<(f64, Vec<f64>)>,
    ratios: Vec<f64>,
    shorter_side: Option<f64>,
}

fn numbers(label: &str, text: &str) -> std::result::Result<Vec<f64>, String> {
    let words = text.split(|letter: char| letter.is_whitespace() || ",;()[]".contains(letter));
    let number = |word: &str| {
        let value = word.parse().ok().filter(|&value: &f64| value > 0.0 && value.is_finite());
        value.ok_or_else(|| format!("{label} has \"{word}\"; give numbers above 0, with commas between them."))
    };
    words.filter(|word| !word.is_empty()).map(number).collect()
}

impl Pyramid {
    fn parse(texts: &[String; 4]) -> std::result::Result<Self, String> {
        let [sizes, ratios, strides, shorter_side] = std::array::from_fn(|at| numbers(FIELDS[at][0], &texts[at]));
        let (sizes, ratios, mut strides, shorter_side) = (sizes?, ratios?, strides?, shorter_side?);
        if sizes.is_empty() || ratios.is_empty() {
            return Err("Give at least one size and one ratio.".into());
        }
        if shorter_side.len() > 1 {
            return Err("Resize to takes one number, the shorter side.".into());
        }
        if strides.is_empty() {
            strides = sizes.iter().map(|size| size / STRIDES_PER_SIZE).collect();
        }
        if sizes.len() % strides.len() != 0 {
            return Err(format!("{} sizes cannot be shared evenly among {} strides.", sizes.len(), strides.len()));
        }
        let sizes = sizes.chunks(sizes.len() / strides.len()).map(<[f64]>::to_vec);
        Ok(Self {
            levels: strides.into_iter().zip(sizes).collect(),
            ratios,
            shorter_side: shorter_side.first().copied(),
        })
    }

    /// The factor by which the detector would resize an image.
    pub fn scale(&self, [width, height]: [f64; 2]) -> f64 {
        self.shorter_side.map_or(1.0, |side| side / width.min(height)).min(LONGEST_SIDE / width.max(height))
    }

    /// The anchors of the resized image, in the coordinates of the original.
    pub fn anchors(&self, image: [f64; 2]) -> Result<Vec<[f64; 4]>> {
        let scale = self.scale(image);
        let mut anchors = Vec::new();
        for (stride, sizes) in &self.levels {
            let half_sides = |&size: &f64| {
                self.ratios.iter().map(move |ratio| [size / ratio.sqrt() / 2.0, size * ratio.sqrt() / 2.0])
            };
            let shapes: Vec<[f64; 2]> = sizes.iter().flat_map(half_sides).collect();
            let [columns, rows] = image.map(|side| (side * scale / stride).ceil() as usize);
            if columns.saturating_mul(rows).saturating_mul(shapes.len()) > MAX_ANCHORS - anchors.len() {
                let limit = count(MAX_ANCHORS);
                return Err(Error::Invalid(format!("An image would have over {limit} anchors; give larger strides.")));
            }
            for cell in 0..rows * columns {
                let [x, y] = [cell % columns, cell / columns].map(|at| (at as f64 + 0.5) * stride);
                anchors.extend(shapes.iter().map(|[w, h]| [x - w, y - h, x + w, y + h].map(|edge| edge / scale)));
            }
        }
        Ok(anchors)
    }
}

pub(super) struct PyramidFields {
    texts: [String; 4],
    error: Option<String>,
    /// The last one that the fields described.
    pub pyramid: Pyramid,
}

impl PyramidFields {
    pub fn new() -> Self {
        let texts = FIELDS.map(|[_, text, ..]| text.to_owned());
        Self { pyramid: Pyramid::parse(&texts).expect("the first texts are valid"), texts, error: None }
    }

    /// A field takes effect on Enter or when it is left, since half a number could mean millions of anchors.
    pub fn show(&mut self, ui: &mut Ui) {
        let mut is_entered = false;
        Grid::new("anchors").num_columns(2).spacing([8.0, 3.0]).show(ui, |ui| {
            for ([label, _, if_empty, tooltip], text) in FIELDS.into_iter().zip(&mut self.texts) {
                let label = ui.label(label).on_hover_text(tooltip);
                let field = ui.add(TextEdit::singleline(text).hint_text(if_empty).desired_width(f32::INFINITY));
                is_entered |= field.labelled_by(label.id).on_hover_text(tooltip).lost_focus();
                ui.end_row();
            }
        });
        if is_entered {
            self.error = Pyramid::parse(&self.texts).map(|pyramid| self.pyramid = pyramid).err();
        }
        if let Some(error) = &self.error {
            ui.colored_label(ui.visuals().error_fg_color, error);
        } else if Pyramid::parse(&self.texts).as_ref() != Ok(&self.pyramid) {
            hint(ui, "Press Enter to use these anchors.");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn anchors(texts: [&str; 4], image: [f64; 2]) -> std::result::Result<Vec<[f64; 4]>, String> {
        Pyramid::parse(&texts.map(String::from))?.anchors(image).map_err(|error| error.to_string())
    }

    #[test]
    fn levels_share_the_sizes_and_anchors_are_in_the_images_coordinates() {
        let found = anchors(["[[8, 16], [32, 64]]", "4", "20 40", "20"], [20.0, 10.0]).unwrap();
        assert_eq!(found.len(), 2 * 2 + 2);
        assert_eq!([found[0], found[3], found[5]], [[4., 1., 6., 9.], [13., -3., 17., 13.], [2., -22., 18., 42.]]);
    }

    #[test]
    fn mistakes_are_named() {
        let message = |texts| anchors(texts, [640.0, 480.0]).unwrap_err();
        assert!(message(["32", "1:2", "", ""]).starts_with("Ratios has \"1:2\""));
        assert!(message(["32 64 128", "1", "8 16", ""]).starts_with("3 sizes cannot"));
        assert!(message(["", "1", "", ""]).contains("at least one size"));
        assert!(message(["1e-300", "1", "", ""]).contains("over 2,000,000 anchors"));
    }
}
