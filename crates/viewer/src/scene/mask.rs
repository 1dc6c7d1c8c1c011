//! An image and the polygons on it.

use super::{Bounds, Color, Colormap, Figure, Kind, Raster, Scale, Scene};
use crate::format::number;
use crate::shared::Buffer;

/// Values with both signs get a diverging map, and values within 0 to 1 get a map over exactly that range.
pub(crate) fn scene(label: &str, values: Buffer<f64>, width: usize) -> Scene {
    let mut scale = Scale::spanning(label, Colormap::Viridis, &values);
    match scale.range {
        [low, high] if low < -1e-6 => {
            let reach = high.max(-low);
            (scale.map, scale.range) = (Colormap::Diverging, [-reach, reach]);
        }
        [_, high] if high <= 1.0 + 1e-6 => (scale.map, scale.range) = (Colormap::Fade, [0.0, 1.0]),
        _ => {}
    }
    let sum: f64 = values.iter().sum();
    let raster = Raster { width, values, scale: scale.clone() };
    let size = [width as f64, raster.height() as f64];
    Scene {
        kind: Kind::Mask,
        title: format!("{} × {width} pixels", raster.height()),
        subtitle: if scale.map == Colormap::Fade {
            format!("the values add up to {}", number(sum))
        } else {
            String::new()
        },
        scale: Some(scale),
        bounds: Bounds([0.0; 3], [size[0], size[1], 0.0]),
        raster: Some(raster),
        figures: vec![Figure::ImageBorder(size)],
        ..Scene::default()
    }
}

impl Scene {
    /// Draws `rings` over a flat scene, and names them in its legend.
    pub(crate) fn add_rings(&mut self, name: &str, rings: &[Vec<[f64; 2]>], color: Color, handles: bool) {
        self.figures.extend(rings.iter().map(|ring| Figure::Outline { ring: ring.clone(), color, handles }));
        self.legend.push((color, name.into()));
    }
}
