//! The light and the dark theme.

use egui::{Color32, FontId, Stroke, TextStyle, Visuals};

use crate::scene::{Color, color};

/// The colours around a scene.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Theme {
    /// Light text on a dark background.
    Dark,
    /// Dark text on a white background.
    #[default]
    Light,
}

impl std::str::FromStr for Theme {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "dark" => Ok(Self::Dark),
            "light" => Ok(Self::Light),
            _ => Err(format!("theme must be \"light\" or \"dark\", not {name:?}")),
        }
    }
}

pub(crate) fn install(context: &egui::Context, theme: Theme) {
    // The scene's background, panels, lines, controls, active controls, weak text, text and strong text.
    let dark = [0x11141a, 0x1a1e26, 0x2b313d, 0x2b313d, 0x3b4353, 0x939daf, 0xd0d6e0, 0xf4f6fa];
    let light = [0xffffff, 0xf3f5f8, 0xdadfe7, 0xe0e4eb, 0xccd3de, 0x566072, 0x232934, 0x0c0f14];
    for (kind, palette, selected) in [(egui::Theme::Dark, dark, 0x2b62a8), (egui::Theme::Light, light, 0xa9cffb)] {
        let [background, panel, line, control, active, weak, text, strong] = palette.map(hex);
        context.style_mut_of(kind, |style| {
            let visuals = &mut style.visuals;
            (visuals.extreme_bg_color, visuals.panel_fill, visuals.window_fill) = (background, panel, panel);
            visuals.window_stroke = Stroke::new(1.0, line);
            visuals.weak_text_color = Some(weak);
            (visuals.selection.bg_fill, visuals.selection.stroke.color) = (hex(selected), strong);
            visuals.slider_trailing_fill = true;
            let widgets = &mut visuals.widgets;
            (widgets.noninteractive.bg_stroke.color, widgets.noninteractive.fg_stroke.color) = (line, text);
            let states = [
                (&mut widgets.inactive, control, text),
                (&mut widgets.hovered, active, strong),
                (&mut widgets.active, active, strong),
            ];
            for (widget, fill, text_color) in states {
                (widget.bg_fill, widget.weak_bg_fill, widget.fg_stroke.color) = (fill, fill, text_color);
                widget.corner_radius = 5.into();
            }
            style.spacing.item_spacing = egui::vec2(8.0, 7.0);
            style.spacing.button_padding = egui::vec2(9.0, 4.0);
            style.spacing.interact_size.y = 22.0;
            style.interaction.selectable_labels = false;
            for (role, size) in [(TextStyle::Body, 14.0), (TextStyle::Button, 14.0), (TextStyle::Small, 12.0)] {
                style.text_styles.insert(role, FontId::proportional(size));
            }
        });
    }
    context.set_theme(if theme == Theme::Dark { egui::Theme::Dark } else { egui::Theme::Light });
}

fn hex(value: u32) -> Color32 {
    let [_, r, g, b] = value.to_be_bytes();
    Color32::from_rgb(r, g, b)
}

/// A scene's colour as egui paints it.
pub(crate) fn paint(color: Color, visuals: &Visuals) -> Color32 {
    match color {
        color::FOREGROUND => visuals.strong_text_color(),
        [r, g, b, a] => Color32::from_rgba_unmultiplied(r, g, b, a),
    }
}
