//! Places the names of boxes so that none covers another.

use egui::{Align2, FontId, Painter, Rect, Vec2, Visuals, vec2};

use super::camera::Projection;
use super::plane::rect;
use super::theme::paint;
use crate::scene::{Figure, color};

const PADDING: Vec2 = vec2(4.0, 1.0);
/// More names than this do not fit on a screen.
const MAX_TAGS: usize = 300;

/// Names the labelled boxes, the red ones first. A name with no free place is left to the tooltip.
pub(super) fn draw(painter: &Painter, visuals: &Visuals, figures: &[Figure], projection: &Projection) {
    let labelled = figures.iter().filter_map(|figure| match figure {
        Figure::Box { corners, color, label: Some(label), .. } => Some((rect(projection, *corners), *color, label)),
        _ => None,
    });
    let mut boxes: Vec<_> = labelled.filter(|(area, ..)| area.intersects(painter.clip_rect())).collect();
    boxes.sort_by_key(|&(_, color, _)| color != color::RED);
    boxes.truncate(MAX_TAGS);
    let areas: Vec<Rect> = boxes.iter().map(|&(area, ..)| area).collect();
    let mut taken = Vec::new();
    for (area, color, label) in boxes {
        let text = painter.layout_no_wrap(label.clone(), FontId::proportional(12.0), visuals.extreme_bg_color);
        let Some(tag) = place(area, text.size() + 2.0 * PADDING, &taken, &areas) else { continue };
        taken.push(tag);
        painter.rect_filled(tag, 2.0, paint(color, visuals));
        painter.galley(tag.min + PADDING, text, visuals.extreme_bg_color);
    }
}

/// A place at a corner of `area` that is clear of the `taken` ones, and does not hide one of the `boxes`.
fn place(area: Rect, size: Vec2, taken: &[Rect], boxes: &[Rect]) -> Option<Rect> {
    let area = area.expand(1.0);
    let corners = [
        (area.left_top(), Align2::LEFT_BOTTOM),
        (area.right_top(), Align2::RIGHT_BOTTOM),
        (area.left_bottom(), Align2::LEFT_TOP),
        (area.right_bottom(), Align2::RIGHT_TOP),
        (area.right_top(), Align2::LEFT_TOP),
        (area.left_top(), Align2::RIGHT_TOP),
    ];
    let is_free = |tag: &Rect| {
        let hides = |other: &Rect| tag.intersects(*other) && tag.intersect(*other).area() > 0.3 * other.area();
        !taken.iter().any(|other| other.intersects(*tag)) && !boxes.iter().any(hides)
    };
    corners.into_iter().map(|(corner, anchor)| anchor.anchor_size(corner, size)).find(is_free)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_of_a_row_of_small_boxes_cover_nothing() {
        let boxes: Vec<Rect> =
            (0..20_u8).map(|at| Rect::from_min_size(egui::pos2(12.0 * f32::from(at), 0.0), vec2(9.0, 9.0))).collect();
        let mut tags = Vec::new();
        for &area in &boxes {
            tags.extend(place(area, vec2(50.0, 16.0), &tags, &boxes));
        }
        assert!(tags.len() >= 8, "{tags:?}");
        for (at, tag) in tags.iter().enumerate() {
            assert!(!tags[..at].iter().chain(&boxes).any(|other| other.intersects(*tag)));
        }
    }
}
