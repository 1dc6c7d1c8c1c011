//! The photos that an annotation file names, read from the folder that the user gives.

use std::cell::RefCell;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use egui::{TextEdit, Ui};
use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult};
use polykern_io::CocoImage;

use crate::app::job::{Job, JobContext, Status};
use crate::app::widgets::hint;
use crate::draw::LARGEST_TEXTURE;
use crate::scene::{Figure, Photo};

/// The folder of the photos, which the views share. It is empty until the user gives one.
pub(in crate::app) type PhotoFolder = Rc<RefCell<PathBuf>>;

#[derive(Clone, PartialEq)]
struct Request {
    folder: PathBuf,
    name: String,
    /// The width and height that the annotations give.
    size: [f64; 2],
}

/// The photo behind a view.
pub(super) struct Photos {
    folder: PhotoFolder,
    wanted: Option<Request>,
    /// A missing photo is no failure of the view, so its message is part of the result.
    job: Job<Request, Result<Photo, String>>,
}

impl Photos {
    pub fn new(folder: PhotoFolder) -> Self {
        Self { folder, wanted: None, job: Job::new("Reading the photo") }
    }

    pub fn controls(&mut self, ui: &mut Ui) {
        let mut typed = self.folder.borrow().display().to_string();
        let field = TextEdit::singleline(&mut typed).hint_text("Folder of the photos").desired_width(f32::INFINITY);
        if ui.add(field).accessible_name("Folder of the photos").changed() {
            self.folder.replace(typed.into());
        }
        if let Some(Err(message)) = self.current() {
            hint(ui, message);
        }
    }

    /// Starts to read the photo of `image`. Call it in every frame.
    pub fn request(&mut self, jobs: &JobContext, image: &CocoImage) {
        let folder = self.folder.borrow().clone();
        let is_given = !folder.as_os_str().is_empty();
        self.wanted = is_given.then(|| Request { folder, name: image.name.clone(), size: [image.width, image.height] });
        self.job.poll();
        if let Some(wanted) = self.wanted.clone() {
            self.job.request(jobs, wanted, |wanted, _| Ok(read(wanted)));
        }
    }

    fn current(&self) -> Option<&Result<Photo, String>> {
        self.job.result().filter(|&(request, _)| Some(request) == self.wanted.as_ref()).map(|(_, photo)| photo)
    }

    /// The photo stretched over `corners`, once it has been read.
    pub fn figure(&self, corners: [f64; 4]) -> Option<Figure> {
        Some(Figure::Photo { photo: self.current()?.as_ref().ok()?.clone(), corners })
    }

    pub fn status(&self) -> Status {
        self.job.status()
    }
}

/// The file that `name` stands for within `folder`. Annotation tools often store a path on another machine, so the
/// name's last part is tried too.
fn locate(folder: &Path, name: &str) -> Result<PathBuf, String> {
    let inside = folder.canonicalize().map_err(|cause| format!("Cannot open {}: {cause}", folder.display()))?;
    let name = PathBuf::from(name.replace('\\', "/"));
    let last = Path::new(name.file_name().unwrap_or_default());
    let only_descends =
        |path: &&Path| path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let candidates = [&name, last].into_iter().filter(only_descends);
    match candidates.filter_map(|path| inside.join(path).canonicalize().ok()).find(|path| path.is_file()) {
        Some(path) if path.starts_with(&inside) => Ok(path),
        Some(_) => Err(format!("{} is a link out of this folder; give the folder that holds it.", name.display())),
        None => Err(format!("This folder has no {}.", last.display())),
    }
}

fn read(Request { folder, name, size }: &Request) -> Result<Photo, String> {
    let image = decode(&locate(folder, name)?, *size).map_err(|cause| format!("Cannot show {name}: {cause}"))?;
    let (width, height) = (image.width(), image.height());
    // A scaled copy of the photo will do.
    if (f64::from(width) * size[1] / (f64::from(height) * size[0]) - 1.0).abs() > 0.02 {
        return Err(format!("{name} is {width} × {height}, but its annotations are for {} × {}.", size[0], size[1]));
    }
    let limit = LARGEST_TEXTURE as u32;
    let image = image.into_rgba8();
    let image = if width.max(height) > limit {
        image::imageops::thumbnail(&image, width.min(limit), height.min(limit))
    } else {
        image
    };
    Ok(Photo { width: image.width() as usize, pixels: image.as_raw().as_chunks().0.to_vec().into() })
}

/// Turns the photo as its EXIF data says, unless the annotations were evidently made without that turn.
fn decode(path: &Path, [width, height]: [f64; 2]) -> ImageResult<DynamicImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let stored = DynamicImage::from_decoder(decoder)?;
    let mut turned = stored.clone();
    turned.apply_orientation(orientation);
    Ok(if (turned.width() > turned.height()) == (width > height) { turned } else { stored })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_never_leads_out_of_the_folder() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        let folder = root.join("photos");
        std::fs::create_dir_all(folder.join("day")).unwrap();
        for file in ["outside.png", "photos/a.png", "photos/day/a.png"] {
            std::fs::write(root.join(file), "").unwrap();
        }
        for name in ["day/a.png", "./day/a.png", r"day\a.png"] {
            assert_eq!(locate(&folder, name), Ok(folder.join("day/a.png")));
        }
        for name in ["a.png", "../images/a.png", "/home/me/a.png", r"C:\data\a.png"] {
            assert_eq!(locate(&folder, name), Ok(folder.join("a.png")));
        }
        for name in ["../outside.png", r"day\..\..\outside.png", root.join("outside.png").to_str().unwrap()] {
            assert_eq!(locate(&folder, name).unwrap_err(), "This folder has no outside.png.");
        }
        assert!(["", "..", "day"].iter().all(|name| locate(&folder, name).is_err()));
        #[cfg(unix)]
        {
            std::os::unix::fs::symlink(&root, folder.join("up")).unwrap();
            assert!(locate(&folder, "up/outside.png").unwrap_err().contains("a link out of this folder"));
        }
    }
}
