//! What a file or an example gives the views.

use std::path::Path;

use polykern_io::{Cloud, CocoImage, ReadOptions};

use crate::scene::{Axis, Points};
use crate::shared::Shared;
use crate::{Error, Result};

#[derive(Clone, PartialEq)]
pub(super) struct Scan {
    pub name: String,
    pub cloud: Shared<Cloud>,
    pub points: Points,
    pub up: Axis,
    /// The view that shows it best, if that is known.
    pub angles: Option<[f64; 2]>,
}

impl Scan {
    pub fn new(name: &str, cloud: Cloud, up: Axis) -> Self {
        Self { name: name.into(), points: cloud.points().to_vec().into(), cloud: cloud.into(), up, angles: None }
    }

    pub fn len(&self) -> usize {
        self.points.positions.len()
    }
}

/// The images of a COCO file that have annotations.
#[derive(Clone)]
pub(super) struct Dataset {
    pub name: String,
    pub images: Shared<Vec<CocoImage>>,
}

pub(super) enum Source {
    Scan(Scan),
    Dataset(Dataset),
}

impl Source {
    pub fn read(path: &Path, options: &ReadOptions) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let empty = |what| Error::Invalid(format!("{}: there are no {what} to show", path.display()));
        if extension == "json" {
            let mut images = polykern_io::read_coco(path)?;
            images.retain(|image| !image.annotations.is_empty());
            if images.is_empty() {
                return Err(empty("annotations"));
            }
            return Ok(Self::Dataset(Dataset { name: name.into(), images: images.into() }));
        }
        let cloud = polykern_io::read_points(path, options)?;
        if cloud.points().is_empty() {
            return Err(empty("points"));
        }
        // Modelling tools put y up, and scanners z.
        Ok(Self::Scan(Scan::new(&name, cloud, if extension == "obj" { Axis::Y } else { Axis::Z })))
    }
}
