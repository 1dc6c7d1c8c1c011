//! Gradient descent on a polygon's vertices.

use glam::DVec2;

/// A step, as a share of the image's side.
const RATE: f64 = 0.004;
const MOMENTUM: f64 = 0.7;
/// How far a vertex slides along the outline towards the middle of its neighbours, which prevents tangles.
const SMOOTHING: f64 = 0.08;
/// The steps without a better loss after which the rate halves, and the halvings after which the fit ends.
const PATIENCE: usize = 12;
const HALVINGS: i32 = 4;

pub(super) struct Fitting {
    velocity: Vec<DVec2>,
    best: f64,
    stalled: usize,
    halvings: i32,
}

impl Fitting {
    pub fn new() -> Self {
        Self { velocity: Vec::new(), best: f64::INFINITY, stalled: 0, halvings: 0 }
    }

    /// Moves the vertices against `gradient`. Returns false once the loss has stopped falling.
    pub fn step(&mut self, rings: &mut [Vec<[f64; 2]>], loss: f64, gradient: &[[f64; 2]]) -> bool {
        (self.best, self.stalled) = if loss < self.best - 1e-4 { (loss, 0) } else { (self.best, self.stalled + 1) };
        if self.stalled == PATIENCE {
            (self.stalled, self.halvings) = (0, self.halvings + 1);
        }
        let steepest = gradient.iter().map(|&slope| DVec2::from(slope).length()).fold(f64::MIN_POSITIVE, f64::max);
        let decay = 0.5_f64.powi(self.halvings);
        self.velocity.resize(gradient.len(), DVec2::ZERO);
        let mut motions = self.velocity.iter_mut().zip(gradient);
        for ring in rings {
            let old: Vec<DVec2> = ring.iter().copied().map(DVec2::from).collect();
            for (at, (velocity, &slope)) in motions.by_ref().take(old.len()).enumerate() {
                *velocity = velocity.lerp(-DVec2::from(slope) / steepest, 1.0 - MOMENTUM);
                let (before, after) = (old[(at + old.len() - 1) % old.len()], old[(at + 1) % old.len()]);
                let pull = (before.midpoint(after) - old[at]).clamp_length_max(2.0 * RATE);
                let slide = pull.project_onto_normalized((after - before).normalize_or_zero()).lerp(pull, 0.15);
                ring[at] = (old[at] + decay * (RATE * *velocity + SMOOTHING * slide)).into();
            }
        }
        self.halvings < HALVINGS
    }
}
