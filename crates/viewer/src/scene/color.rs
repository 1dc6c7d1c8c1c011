//! The colours that every scene shares.

use serde::{Deserialize, Serialize};

use crate::format::number;
use crate::shared::Buffer;

/// Red, green, blue and opacity.
pub(crate) type Color = [u8; 4];

/// Stands for the theme's text colour.
pub(crate) const FOREGROUND: Color = [0; 4];
// These show on both themes, and differ for people with red-green colour blindness.
pub(crate) const GREY: Color = [172, 181, 196, 255];
pub(crate) const BLUE: Color = [66, 153, 245, 255];
pub(crate) const ORANGE: Color = [247, 148, 49, 255];
pub(crate) const GREEN: Color = [22, 190, 150, 255];
pub(crate) const PURPLE: Color = [190, 120, 245, 255];
pub(crate) const RED: Color = [244, 72, 92, 255];

/// The colour of a class or a cloud. Past the first ten, hues follow the golden angle, so that neighbours differ.
pub(crate) fn class(index: usize) -> Color {
    const FIRST: [Color; 10] = [
        BLUE,
        ORANGE,
        GREEN,
        PURPLE,
        RED,
        [226, 200, 50, 255],
        [90, 210, 235, 255],
        [170, 118, 84, 255],
        [250, 160, 200, 255],
        [140, 200, 70, 255],
    ];
    FIRST.get(index).copied().unwrap_or_else(|| {
        let colorous::Color { r, g, b } = colorous::SINEBOW.eval_continuous((index as f64 * 0.381_966).fract());
        let toward = [40, 130, 230][index % 3];
        let [r, g, b] = [r, g, b].map(|channel| ((2 * u16::from(channel) + toward) / 3) as u8);
        [r, g, b, 255]
    })
}

/// A colour map.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Colormap {
    Viridis,
    Plasma,
    /// From the theme's background to blue, for values from nothing to all.
    Fade,
    /// From red through white to blue, for values with a sign.
    Diverging,
    /// Grey in the middle, for distances in two directions: to blue for what is missing, and to red for what is extra.
    MissingAndExtra,
}

impl Colormap {
    /// The colour at `share`, from 0 to 1.
    pub fn at(self, share: f64) -> Color {
        let share = share.clamp(0.0, 1.0);
        // The darkest part of a map would vanish on the dark theme.
        let (gradient, from, to) = match self {
            Self::Viridis => (colorous::VIRIDIS, 0.15, 1.0),
            Self::Plasma => (colorous::PLASMA, 0.12, 0.96),
            Self::Diverging => (colorous::RED_BLUE, 0.05, 0.95),
            Self::MissingAndExtra => {
                let far = if share < 0.5 { [0, 110, 255, 255] } else { [255, 50, 20, 255] };
                let distance = (2.0 * share - 1.0).abs();
                let mix =
                    |channel: usize| f64::from(GREY[channel]) * (1.0 - distance) + f64::from(far[channel]) * distance;
                return std::array::from_fn(|channel| mix(channel).round() as u8);
            }
            Self::Fade => return [BLUE[0], BLUE[1], BLUE[2], (6.0 + 180.0 * share) as u8],
        };
        let colorous::Color { r, g, b } = gradient.eval_continuous(from + (to - from) * share);
        [r, g, b, 255]
    }
}

/// What the colours of a scene mean.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scale {
    pub label: String,
    pub map: Colormap,
    pub range: [f64; 2],
}

impl Scale {
    pub fn new(label: &str, map: Colormap, range: [f64; 2]) -> Self {
        Self { label: label.into(), map, range }
    }

    /// A scale from the least to the greatest finite value.
    pub fn spanning(label: &str, map: Colormap, values: &[f64]) -> Self {
        Self::over(label, map, values.iter().copied())
    }

    pub fn over(label: &str, map: Colormap, values: impl Iterator<Item = f64>) -> Self {
        let ranges = values.filter(|value| value.is_finite()).map(|value| [value; 2]);
        Self::new(label, map, ranges.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]).unwrap_or_default())
    }

    /// What is written at the two ends of its bar.
    pub fn end_labels(&self) -> [String; 2] {
        match (self.map, self.range.map(number)) {
            (Colormap::MissingAndExtra, [_, end]) => [format!("missing, {end}"), format!("extra, {end}")],
            (_, ends) => ends,
        }
    }

    /// The step of the map, out of 255, that a value falls on.
    fn step(&self, value: f64) -> u8 {
        ((value - self.range[0]) / (self.range[1] - self.range[0]) * 255.0 + 0.5) as u8
    }

    pub fn color(&self, value: f64) -> Color {
        self.map.at(f64::from(self.step(value)) / 255.0)
    }

    /// Each value's colour. NaN is grey.
    pub fn colors(&self, values: &[f64]) -> Buffer<Color> {
        let table: Vec<Color> = (0..=255).map(|step| self.map.at(f64::from(step) / 255.0)).collect();
        values.iter().map(|&value| if value.is_nan() { GREY } else { table[usize::from(self.step(value))] }).collect()
    }
}
