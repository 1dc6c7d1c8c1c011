//! Scenes as PNG images.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::draw::Canvas;
use crate::draw::camera::Camera;
use crate::draw::draw_list::PointStyle;
use crate::draw::offscreen::Offscreen;
use crate::{Error, Result, Scene, Theme};

/// A finished image.
#[derive(Clone)]
pub struct Picture(pub(crate) egui::ColorImage);

impl Picture {
    /// The size of a picture in a notebook, in pixels.
    pub const NOTEBOOK_SIZE: [usize; 2] = [720, 440];

    pub(crate) fn check_size([width, height]: [usize; 2]) -> Result<()> {
        if [width, height].iter().all(|side| (64..=4096).contains(side)) {
            return Ok(());
        }
        Err(Error::Invalid(format!("size is {width} × {height}; each side must be from 64 to 4096 pixels")))
    }

    pub(crate) fn of(
        scene: &Scene,
        camera: &Camera,
        style: PointStyle,
        theme: Theme,
        size: [usize; 2],
        density: f32,
    ) -> Self {
        let mut screen = Offscreen::new(size, density, theme);
        let mut canvas = Canvas::default();
        canvas.style = style;
        screen.run(|ui| canvas.paint(ui, ui.max_rect(), scene, camera));
        Self(screen.finish())
    }

    /// The width and height in pixels.
    pub fn size(&self) -> [usize; 2] {
        self.0.resolution()
    }

    /// Red, green and blue for each pixel, row by row.
    pub fn rgb(&self) -> Vec<u8> {
        self.0.pixels().iter().flat_map(|pixel| [pixel.r(), pixel.g(), pixel.b()]).collect()
    }

    /// The picture as a PNG file's bytes.
    pub fn png(&self) -> Vec<u8> {
        self.encode(&self.rgb(), None)
    }

    /// A PNG in which the colour of the top left corner is transparent.
    pub(crate) fn png_without_background(&self) -> Vec<u8> {
        let mut rgb = self.rgb();
        let background = [rgb[0], rgb[1], rgb[2]];
        // Blending the background with itself may round.
        let is_background = |pixel: &&mut [u8; 3]| (0..3).all(|at| pixel[at].abs_diff(background[at]) < 3);
        rgb.as_chunks_mut().0.iter_mut().filter(is_background).for_each(|pixel| *pixel = background);
        self.encode(&rgb, Some(background))
    }

    fn encode(&self, rgb: &[u8], transparent: Option<[u8; 3]>) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.0.width() as u32, self.0.height() as u32);
        encoder.set_color(png::ColorType::Rgb);
        if let Some([r, g, b]) = transparent {
            encoder.set_trns(vec![0, r, 0, g, 0, b]);
        }
        let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(rgb));
        written.expect("a picture has pixels, and memory takes every write");
        bytes
    }

    /// Writes a PNG file.
    ///
    /// # Errors
    /// If the name does not end in `.png`, or the file cannot be written. An old file is then left as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("png")) {
            return Err(Error::Invalid(format!(
                "{}: a picture is saved as PNG, so its name must end in .png",
                path.display()
            )));
        }
        Ok(polykern_io::write_atomically(path, |out| out.write_all(&self.png()))?)
    }

    /// Shows the picture in an evcxr notebook, which calls this on a cell's last value.
    pub fn evcxr_display(&self) {
        println!("EVCXR_BEGIN_CONTENT image/png\n{}\nEVCXR_END_CONTENT", BASE64_STANDARD.encode(self.png()));
    }
}

impl std::fmt::Debug for Picture {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "Picture({} × {})", self.0.width(), self.0.height())
    }
}

impl Scene {
    /// Draws the scene at `[width, height]` pixels, with no display or GPU.
    ///
    /// # Errors
    /// If a side is below 64 or above 4096.
    pub fn picture(&self, size: [usize; 2]) -> Result<Picture> {
        Picture::check_size(size)?;
        Ok(self.draw(size))
    }

    /// The width and height of the scene in a notebook. A large grid gets more room than [`Picture::NOTEBOOK_SIZE`].
    pub fn notebook_size(&self) -> [usize; 2] {
        const PANE: usize = 240;
        const TITLE_AND_LEGEND: usize = 112;
        if self.panes.len() <= 3 {
            return Picture::NOTEBOOK_SIZE;
        }
        let columns = (self.panes.len() - 1).isqrt() + 1;
        let width = (columns * PANE).clamp(Picture::NOTEBOOK_SIZE[0], 4 * PANE);
        [width, self.panes.len().div_ceil(columns) * PANE.min(width / columns) + TITLE_AND_LEGEND]
    }

    /// Shows the scene in an evcxr notebook, which calls this on a cell's last value. A 3-D scene can be turned there.
    pub fn evcxr_display(&self) {
        let picture = self.draw(self.notebook_size());
        picture.evcxr_display();
        if self.can_turn() {
            let html = self.html_around(&picture, Self::NOTEBOOK_POINTS);
            println!("EVCXR_BEGIN_CONTENT text/html\n{html}\nEVCXR_END_CONTENT");
        }
    }

    pub(crate) fn draw(&self, size: [usize; 2]) -> Picture {
        Picture::of(self, &Camera::new(self), PointStyle::default(), self.theme, size, density(size))
    }
}

/// In a large picture, text and points grow with it.
pub(crate) fn density(size: [usize; 2]) -> f32 {
    (size[0].min(size[1]) as f32 / 700.0).max(1.0)
}
