//! Gradient descent on a polygon's vertices.

use glam::DVec2;

use super::Rings;

/// Below this loss, the polygon is the target.
pub(super) const PERFECT_LOSS: f64 = 1e-6;
/// A step, as a share of the image's side.
const RATE: f64 = 0.006;
const MOMENTUM: f64 = 0.7;
/// A vertex's gradient grows with its edges, and is divided by their length, or by this if they are shorter.
const SHORTEST_EDGES: f64 = 0.1;
/// How far a moving vertex is drawn towards the middle of its neighbours, which prevents tangles.
const SMOOTHING: f64 = 0.8 * RATE;
/// The steps without a clearly better loss after which the rate halves, and the halvings after which the fit ends.
const PATIENCE: usize = 12;
const HALVINGS: i32 = 4;

#[derive(Default)]
pub(super) struct Fitting {
    velocity: Vec<DVec2>,
    /// The lowest loss so far, and its polygon.
    best: Option<(f64, Rings)>,
    stalled: usize,
    halvings: i32,
}

impl Fitting {
    /// Moves the vertices against `gradient`. Once the loss has stopped falling, it leaves the best polygon that it
    /// has seen, and returns false.
    pub fn step(&mut self, rings: &mut Rings, loss: f64, gradient: &[[f64; 2]]) -> bool {
        let (lowest, best) = self.best.get_or_insert_with(|| (loss, rings.clone()));
        self.stalled = if loss < 0.99 * *lowest { 0 } else { self.stalled + 1 };
        if loss < *lowest {
            (*lowest, *best) = (loss, rings.clone());
        }
        if self.stalled == PATIENCE {
            (self.stalled, self.halvings) = (0, self.halvings + 1);
        }
        if loss < PERFECT_LOSS || self.halvings == HALVINGS {
            rings.clone_from(best);
            return false;
        }

        let with_neighbors = |ring: &[[f64; 2]], at: usize| {
            [ring.len() - 1, 0, 1].map(|offset| DVec2::from(ring[(at + offset) % ring.len()]))
        };
        let old: Vec<[DVec2; 3]> =
            rings.iter().flat_map(|ring| (0..ring.len()).map(move |at| with_neighbors(ring, at))).collect();
        let slope = |(&[before, own, after], &slope): (&[DVec2; 3], &[f64; 2])| {
            DVec2::from(slope) / (before.distance(own) + own.distance(after)).max(SHORTEST_EDGES)
        };
        let slopes: Vec<DVec2> = old.iter().zip(gradient).map(slope).collect();
        let steepest = slopes.iter().map(|slope| slope.length()).fold(f64::MIN_POSITIVE, f64::max);
        let decay = 0.5_f64.powi(self.halvings);
        self.velocity.resize(old.len(), DVec2::ZERO);
        for (at, vertex) in rings.iter_mut().flatten().enumerate() {
            let ([before, own, after], velocity) = (old[at], &mut self.velocity[at]);
            *velocity = velocity.lerp(-slopes[at] / steepest, 1.0 - MOMENTUM);
            let pull = (before.midpoint(after) - own).clamp_length_max(SMOOTHING);
            // Most of the pull is along the outline, where it does not shrink the shape.
            let slide = (after - before).normalize_or_zero();
            let pull = (slide * slide.dot(pull)).lerp(pull, 0.4);
            *vertex = (own + decay * (RATE * *velocity + velocity.length() * pull)).into();
        }
        true
    }
}
