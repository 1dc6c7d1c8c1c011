//! Point cloud and annotation files.
//!
//! [`read_points`] reads PLY, PCD, LAS, LAZ, OBJ, OFF, NPY, KITTI-style `.bin` and text tables into
//! a [`Cloud`]. [`write_points`] writes PLY, NPY and CSV. [`read_coco`] reads COCO annotations.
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
mod options;
mod read;
mod text;
mod write;

pub use cloud::{Attribute, Cloud, Values};
pub use coco::{Annotation, CocoImage, read_coco};
pub use column::{Column, Scalar};
pub use error::{Error, Result};
pub use options::{Decimal, ReadOptions};
pub use read::{POINT_EXTENSIONS, read_points};
pub use write::{check_destination, write_atomically, write_points, write_table};
