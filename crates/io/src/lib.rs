//! Point cloud and annotation files.
//!
//! [`read_points`] reads PLY, PCD, LAS, LAZ, PTS, PTX, OBJ, OFF, STL, NPY, NPZ, KITTI-style `.bin` and text tables
//! into a [`Cloud`]. [`list_clouds`] and [`pair_clouds`] take batches and folders too. [`write_points`] writes PLY, NPY,
//! CSV, PCD, `.bin`, LAS and LAZ. [`read_coco`] reads COCO annotations.
//!
//! ```
//! use polykern_io::{Cloud, ReadOptions, read_points, write_points};
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("survey.ply");
//! write_points(&path, &Cloud::new(vec![[5_400_000.123, 600_000.5, 12.0]]))?;
//! let cloud = read_points(&path, &ReadOptions::default())?;
//! assert_eq!(cloud.points(), [[5_400_000.123, 600_000.5, 12.0]]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cloud;
mod coco;
mod column;
mod error;
mod items;
mod options;
mod origin;
mod read;
mod surface;
mod text;
mod write;

pub use cloud::{Attribute, Cloud, Values};
pub use coco::{Annotation, CocoImage, RunLengthMask, read_coco};
pub use column::{Column, Scalar};
pub use error::{Error, Result};
pub use items::{Item, Pair, Pairing, list_clouds, pair_clouds, read_points};
pub use options::{Decimal, ReadOptions};
pub use read::POINT_EXTENSIONS;
pub use write::{check_destination, check_format, check_writable, write_atomically, write_points, write_table};
