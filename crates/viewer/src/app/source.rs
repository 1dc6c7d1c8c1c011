//! What a file or an example gives the views.

use std::path::{Path, PathBuf};

use polykern_io::{Cloud, CocoImage, Item, Pairing, ReadOptions};

use crate::compute::ScoreOptions;
use crate::format::count;
use crate::scene::{Axis, Bounds, Color, Points, Scene};
use crate::shared::{Buffer, Shared};
use crate::{Error, Result};

/// An NPZ file with no more clouds than this opens with all of them at once.
const FEW_ARRAYS: usize = 4;

#[derive(Clone, PartialEq)]
pub(super) struct Scan {
    pub name: String,
    /// Where it was read from, if it was.
    pub path: Option<PathBuf>,
    pub cloud: Shared<Cloud>,
    pub points: Points,
    /// For a mesh, points on its surface, which stand for it in a comparison.
    pub surface: Option<(Shared<Cloud>, Points)>,
    pub up: Axis,
    /// The view that shows it best, if that is known.
    pub angles: Option<[f64; 2]>,
    /// The layers and legend of what a program drew with it, such as boxes.
    pub overlay: Option<Shared<Scene>>,
}

impl Scan {
    pub fn new(name: &str, cloud: Cloud, up: Axis) -> Self {
        let (points, cloud) = (cloud.points().to_vec().into(), cloud.into());
        Self { name: name.into(), path: None, cloud, points, surface: None, up, angles: None, overlay: None }
    }

    pub fn read(item: &Item, reading: &Reading) -> Result<Self> {
        let cloud = item.read(&reading.files)?;
        if cloud.points().is_empty() {
            return Err(Error::Invalid(format!("{item}: there are no points to show")));
        }
        let surface = reading.scores.surface(&cloud).map(|surface| {
            let points = surface.points().to_vec().into();
            (surface.into(), points)
        });
        // Modelling tools put y up, and scanners z.
        let up = if has_extension(item.path(), "obj") { Axis::Y } else { Axis::Z };
        let path = PathBuf::from(item.to_string());
        let scan = Self::new(&file_name(&path), cloud, up);
        Ok(Self { path: Some(path), surface, ..scan })
    }

    pub fn len(&self) -> usize {
        self.points.positions.len()
    }

    /// What a user should hear about the way it was read.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.cloud.notes().iter().map(|note| format!("{}: {note}", self.name))
    }

    /// The box around its points and its overlay.
    pub fn bounds(&self) -> Bounds {
        self.overlay.iter().map(|overlay| overlay.bounds).fold(self.points.bounds, Bounds::join)
    }

    pub fn heights(&self) -> Vec<f64> {
        self.points.positions.iter().map(|point| point[self.up as usize]).collect()
    }

    pub fn has_colors(&self) -> bool {
        self.cloud.select(&[]).colors().is_some()
    }

    pub fn colors(&self) -> Option<Buffer<Color>> {
        Some(self.cloud.colors()?.into_iter().map(|[r, g, b]| [r, g, b, 255]).collect())
    }

    /// The points that it is compared by.
    pub fn for_comparison(&self) -> Self {
        let (cloud, points) = self.surface.clone().unwrap_or((self.cloud.clone(), self.points.clone()));
        Self { cloud, points, ..self.clone() }
    }
}

/// The images of a COCO file that have annotations.
#[derive(Clone)]
pub(super) struct Dataset {
    pub name: String,
    pub images: Shared<Vec<CocoImage>>,
}

/// How files are read, and how their clouds are scored.
#[derive(Clone, Default)]
pub(super) struct Reading {
    pub files: ReadOptions,
    pub scores: ScoreOptions,
}

/// More clouds than are shown at once.
pub(super) enum Batch {
    Alone(PathBuf, Vec<Item>),
    Paired(Pairing),
}

impl Batch {
    /// Names the first few items that have no partner.
    pub fn note(&self) -> Option<String> {
        let Self::Paired(Pairing { unpaired, .. }) = self else { return None };
        let names: Vec<String> = unpaired.iter().take(3).map(Item::to_string).collect();
        let more = if unpaired.len() > 3 { format!(" and {} more", count(unpaired.len() - 3)) } else { String::new() };
        (!names.is_empty()).then(|| format!("Left out, with no partner of the same name: {}{more}", names.join(", ")))
    }
}

pub(super) enum Source {
    Scan(Scan),
    Batch(Batch, Reading),
    Dataset(Dataset),
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

impl Source {
    /// Reads what is opened together. An error comes with the path that other options might read.
    pub fn read_all(paths: &[PathBuf], reading: &Reading) -> std::result::Result<Vec<Self>, (Error, Option<PathBuf>)> {
        let (mut sources, mut lists) = (Vec::new(), Vec::new());
        for path in paths {
            if has_extension(path, "json") {
                sources.push(Self::dataset(path).map_err(|error| (error, None))?);
            } else {
                lists.push((path, polykern_io::list_clouds(path).map_err(|error| (error.into(), None))?));
            }
        }
        let batch = match &lists[..] {
            _ if lists.iter().all(|(path, items)| items.len() == 1 && !path.is_dir()) => None,
            [(path, items)] if items.len() <= FEW_ARRAYS && has_extension(path, "npz") => None,
            [(path, items)] => Some(Batch::Alone(path.into(), items.clone())),
            [(first, _), (second, _)] => {
                Some(Batch::Paired(polykern_io::pair_clouds(first, second).map_err(|error| (error.into(), None))?))
            }
            _ => {
                let message = format!("{} paths were given; with a batch or a folder, give one or two", lists.len());
                return Err((Error::Invalid(message), None));
            }
        };
        if let Some(batch) = batch {
            sources.push(Self::Batch(batch, reading.clone()));
            return Ok(sources);
        }
        for (path, items) in lists {
            for item in items {
                sources.push(Self::Scan(Scan::read(&item, reading).map_err(|error| (error, Some(path.clone())))?));
            }
        }
        Ok(sources)
    }

    fn dataset(path: &Path) -> Result<Self> {
        let mut images = polykern_io::read_coco(path)?;
        images.retain(|image| !image.annotations.is_empty());
        if images.is_empty() {
            return Err(Error::Invalid(format!("{}: there are no annotations to show", path.display())));
        }
        Ok(Self::Dataset(Dataset { name: file_name(path), images: images.into() }))
    }
}
