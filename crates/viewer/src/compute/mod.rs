//! polykern's operations on what the viewer and the command hold: clouds from files, polygons and boxes.

mod clouds;
mod images;
mod plan;
mod scores;

pub(crate) use clouds::{Grid, voxelize, voxels_at};
pub use clouds::{Sampling, Transport, emd, fps, nearest_distances};
pub(crate) use images::{Overlap, match_boxes, overlap, rasterize};
pub use plan::{Move, Plan, transport};
pub use scores::{ScoreOptions, Scores, read_pair, score};
