//! A cloud's distances to the target, and the target's to it.

use egui::Ui;

use crate::Result;
use crate::app::job::Run;
use crate::app::source::Scan;
use crate::app::widgets::fact;
use crate::compute::{self, ScoreOptions, Scores};
use crate::format::number;
use crate::shared::{Buffer, Shared};

pub(super) struct Distances {
    /// From each point of the cloud to the target.
    pub extra: Buffer<f64>,
    /// From each point of the target to the cloud.
    pub missing: Buffer<f64>,
    /// A good distance for the full colour.
    pub scale_end: f64,
    pub scores: Scores,
    threshold: f64,
}

/// The distance that 95% of the points stay below.
fn high_percentile(distances: &[f64]) -> f64 {
    let mut sample: Vec<f64> = distances.iter().copied().step_by(distances.len() / 20_000 + 1).collect();
    sample.sort_by(f64::total_cmp);
    sample[sample.len() * 95 / 100]
}

impl Distances {
    pub fn new([cloud, target]: &[Scan; 2], options: ScoreOptions, run: &mut Run) -> Result<Shared<Self>> {
        let mut scores =
            run.timed(|device| compute::score(device, &cloud.cloud, &target.cloud, &options.emd(false)))?;
        let [extra, missing]: [Buffer<f64>; 2] =
            [&mut scores.x_distances, &mut scores.y_distances].map(|all| std::mem::take(all).into());
        // Two samplings of one surface differ by about their spacing, which is no fault and should stay grey.
        let noise = (2.0 * cloud.points.spacing.max(target.points.spacing)).min(target.points.bounds.size() / 10.0);
        let largest = noise.max(high_percentile(&extra)).max(high_percentile(&missing));
        let scale_end = [largest, scores.hausdorff].into_iter().find(|end| end.is_normal()).unwrap_or(1.0);
        Ok(Self { extra, missing, scale_end, scores, threshold: options.threshold }.into())
    }

    pub fn show_scores(&self, ui: &mut Ui) {
        let Scores { chamfer_l1, chamfer_l2, hausdorff, precision, recall, f_score, .. } = self.scores;
        ui.spacing_mut().item_spacing.y = 4.0;
        fact(ui, "Chamfer L1", number(chamfer_l1));
        fact(ui, "Chamfer L2", number(chamfer_l2));
        fact(ui, "Hausdorff", number(hausdorff));
        for (name, share) in [("Precision", precision), ("Recall", recall), ("F-score", f_score)] {
            fact(ui, &format!("{name} at {}", number(self.threshold)), number(share));
        }
    }
}
