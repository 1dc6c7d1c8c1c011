//! The two small charts of the side panel.

use egui::Ui;
use egui_plot::{Bar, BarChart, Corner, GridInput, GridMark, HoverPosition, Legend, Line, Plot, VLine};

use crate::draw::theme::paint;
use crate::format::{count, number};
use crate::scene::{Color, Scale};

/// A plot that stays put, so that the wheel and a drag still scroll the panel.
fn fixed_plot<'a>(name: &str, height: f32) -> Plot<'a> {
    let plot = Plot::new(name).height(height).show_crosshair(false);
    plot.allow_drag(false).allow_zoom(false).allow_scroll(false).allow_boxed_zoom(false).allow_axis_zoom_drag(false)
}

pub(super) struct Curve<'a> {
    pub name: &'a str,
    pub color: Color,
    /// By rising x.
    pub points: &'a [[f64; 2]],
}

/// Grid lines for an axis of logarithms: at powers of ten and, if there are few, at 2 and 5 times those.
fn log_marks(GridInput { bounds: (low, high), .. }: GridInput) -> Vec<GridMark> {
    let factors = if high - low < 2.2 { &[1.0_f64, 2.0, 5.0][..] } else { &[1.0] };
    let powers = (low.floor() as i32..=high.ceil() as i32).step_by((high - low) as usize / 6 + 1);
    let values = powers.flat_map(|power| factors.iter().map(move |factor| f64::from(power) + factor.log10()));
    marks(values, low, high)
}

/// Up to five labels, in steps of 1, 2 or 5 times a power of ten.
fn round_marks(GridInput { bounds: (low, high), .. }: GridInput) -> Vec<GridMark> {
    let power = 10_f64.powf(((high - low) / 5.0).log10().floor());
    let step = [1.0, 2.0, 5.0].into_iter().find(|factor| 5.0 * factor * power >= high - low).unwrap_or(10.0) * power;
    marks((0..6).map(|at| ((low / step).ceil() + f64::from(at)) * step), low, high)
}

fn marks(values: impl Iterator<Item = f64>, low: f64, high: f64) -> Vec<GridMark> {
    // A large step size keeps egui_plot from fading or hiding a label.
    let visible = values.filter(|value| (low..=high).contains(value));
    visible.map(|value| GridMark { value, step_size: (high - low) / 2.0 }).collect()
}

/// Curves on logarithmic axes, with a line at x = `cursor`.
pub(super) fn log_curves(ui: &mut Ui, name: &str, curves: &[Curve], cursor: f64) {
    let label = |logarithm: f64| number(10_f64.powf(logarithm));
    let line = |curve: &Curve| {
        let drawable = curve.points.iter().filter(|point| point.iter().all(|value| value.is_normal()));
        let points: Vec<[f64; 2]> = drawable.map(|point| point.map(f64::log10)).collect();
        Line::new(curve.name, points).color(paint(curve.color, ui.visuals())).width(2.0)
    };
    let lines: Vec<Line> = curves.iter().map(line).collect();
    let cursor = VLine::new("", cursor.log10()).color(ui.visuals().weak_text_color()).allow_hover(false);
    fixed_plot(name, 180.0)
        .legend(Legend::default().position(Corner::LeftBottom))
        .grid_color(ui.visuals().widgets.noninteractive.bg_stroke.color)
        .x_grid_spacer(log_marks)
        .y_grid_spacer(log_marks)
        .x_axis_formatter(move |mark, _| label(mark.value))
        .y_axis_formatter(move |mark, _| label(mark.value))
        .label_formatter(move |hover| match hover {
            HoverPosition::NearDataPoint { plot_name, position, .. } => {
                Some(format!("{plot_name}: {} at {}", label(position.y), label(position.x)))
            }
            HoverPosition::Elsewhere { .. } => None,
        })
        .show(ui, move |plot| {
            plot.vline(cursor);
            lines.into_iter().for_each(|line| plot.line(line));
        })
        .response
        .accessible_name(name);
}

/// Values counted in equal bins over the range of a colour scale.
pub(super) struct Histogram {
    counts: [usize; Self::BINS],
    scale: Scale,
    bin_width: f64,
}

impl Histogram {
    const BINS: usize = 40;

    pub fn new(values: &[f64], scale: &Scale) -> Self {
        let [low, high] = scale.range;
        let bin_width = Some(high - low).filter(|range| range.is_normal()).unwrap_or(1.0) / Self::BINS as f64;
        let mut counts = [0; Self::BINS];
        values.iter().for_each(|value| counts[(((value - low) / bin_width) as usize).min(Self::BINS - 1)] += 1);
        Self { counts, scale: scale.clone(), bin_width }
    }

    /// Draws the bins in the scale's colours, and those below `faint_below` faintly.
    pub fn show(&self, ui: &mut Ui, faint_below: f64) {
        let (low, width) = (self.scale.range[0], self.bin_width);
        let bar = |(bin, &values): (usize, &usize)| {
            let center = low + (bin as f64 + 0.5) * width;
            let opacity = if center + width / 2.0 < faint_below { 0.25 } else { 1.0 };
            let color = paint(self.scale.color(center.min(self.scale.range[1])), ui.visuals()).gamma_multiply(opacity);
            Bar::new(center, values as f64).width(0.7 * width).fill(color).stroke((1.0, color))
        };
        let bars = self.counts.iter().enumerate().filter(|&(_, &values)| values > 0).map(bar).collect();
        let describe = move |bar: &Bar, _: &BarChart| {
            let [from, to] = [-0.5, 0.5].map(|side| number(bar.argument + side * width));
            format!("{} from {from} to {to}", count(bar.value as usize))
        };
        let chart = BarChart::new("", bars).element_formatter(Box::new(describe));
        fixed_plot("Histogram", 140.0)
            .show_axes([true, false])
            .show_grid(false)
            .x_grid_spacer(round_marks)
            .include_x(low)
            .include_x(low + width * Self::BINS as f64)
            .x_axis_label(&self.scale.label)
            .x_axis_formatter(|mark, _| number(mark.value))
            .label_formatter(|_| None)
            .show(ui, move |plot| plot.bar_chart(chart))
            .response
            .accessible_name("Histogram");
    }
}
