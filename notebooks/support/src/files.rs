//! Your own files, in the forms that [`examples`](crate::examples) gives.

use std::fs::File;
use std::io::BufReader;

use polykern::ndarray::Array2;
use polykern_io::ReadOptions;

use crate::Result;

/// The points of a PLY, PCD, LAS, LAZ, OBJ, OFF, NPY, `.bin` or text file: `[N, 3]`.
pub fn cloud(path: &str) -> Result<Array2<f64>> {
    let cloud = polykern_io::read_points(path, &ReadOptions::default())?;
    cloud.notes().iter().for_each(|note| println!("{path}: {note}"));
    Ok(cloud.points().to_vec().into())
}

/// A PNG file as `[height, width]`: 0 where it is black or transparent, and 1 elsewhere.
pub fn mask(path: &str) -> Result<Array2<f64>> {
    let mask = decode(path).map_err(|cause| format!("{path} cannot be read as a PNG: {cause}"))?;
    if mask.sum() == 0.0 {
        return Err(format!("{path} is all black; draw the shape in any other colour").into());
    }
    Ok(mask)
}

fn decode(path: &str) -> Result<Array2<f64>> {
    let mut decoder = png::Decoder::new(BufReader::new(File::open(path)?));
    decoder.set_transformations(png::Transformations::EXPAND | png::Transformations::ALPHA);
    let mut reader = decoder.read_info()?;
    let mut bytes = vec![0; reader.output_buffer_size().ok_or("it is too large")?];
    let frame = reader.next_frame(&mut bytes)?;
    let sample_bytes = frame.bit_depth as usize / 8;
    let is_set = |pixel: &[u8]| {
        let (color, alpha) = pixel.split_at(pixel.len() - sample_bytes);
        f64::from([color, alpha].iter().all(|part| part.iter().any(|&byte| byte > 0)))
    };
    let pixels = bytes[..frame.buffer_size()].chunks_exact(frame.color_type.samples() * sample_bytes).map(is_set);
    Ok(Array2::from_shape_vec((frame.height as usize, frame.width as usize), pixels.collect())?)
}

/// The boxes of one image of a COCO file, `[G, 4]`, and its width and height. Images count from 0; crowds are left out.
pub fn boxes(path: &str, image: usize) -> Result<(Array2<f64>, [f64; 2])> {
    let images = polykern_io::read_coco(path)?;
    let count = images.len();
    let image = images.get(image).ok_or_else(|| format!("image is {image}; {path} has {count}, counted from 0"))?;
    let boxes: Vec<_> = image.annotations.iter().filter(|object| !object.crowd).map(|object| object.bounds).collect();
    Ok((boxes.into(), [image.width, image.height]))
}

#[cfg(test)]
mod tests {
    use png::{BitDepth, ColorType};
    use polykern::ndarray::array;

    use super::*;

    fn with_file<T>(name: &str, content: &[u8], read: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join(name);
        std::fs::write(&path, content)?;
        read(&path.to_string_lossy())
    }

    fn two_pixels(color: ColorType, depth: BitDepth, data: &[u8]) -> Result<Array2<f64>> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, 2, 1);
        encoder.set_color(color);
        encoder.set_depth(depth);
        encoder.write_header()?.write_image_data(data)?;
        with_file("mask.png", &bytes, mask)
    }

    #[test]
    fn masks_come_from_every_kind_of_png() -> Result<()> {
        let kinds: [(_, _, &[u8]); 5] = [
            (ColorType::Grayscale, BitDepth::One, &[0b0100_0000]),
            (ColorType::Grayscale, BitDepth::Eight, &[0, 1]),
            (ColorType::Grayscale, BitDepth::Sixteen, &[0, 0, 0, 1]),
            (ColorType::Rgb, BitDepth::Eight, &[0, 0, 0, 0, 0, 200]),
            (ColorType::Rgba, BitDepth::Eight, &[9, 9, 9, 0, 9, 9, 9, 255]),
        ];
        for (color, depth, data) in kinds {
            assert_eq!(two_pixels(color, depth, data)?, array![[0.0, 1.0]], "{color:?} {depth:?}");
        }
        let black = two_pixels(ColorType::Grayscale, BitDepth::Eight, &[0, 0]);
        assert!(black.unwrap_err().to_string().contains("mask.png is all black"));
        assert!(with_file("a.png", b"text", mask).unwrap_err().to_string().contains("a.png cannot be read as a PNG"));
        Ok(())
    }

    #[test]
    fn clouds_and_boxes_come_as_rows() -> Result<()> {
        assert_eq!(with_file("a.xyz", b"1 2 3\n4 5 6\n", cloud)?, array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
        let coco = br#"{"images": [{"id": 7, "width": 40, "height": 30}], "annotations": [
            {"image_id": 7, "category_id": 1, "bbox": [1, 2, 3, 4]},
            {"image_id": 7, "category_id": 1, "bbox": [0, 0, 9, 9], "iscrowd": 1}]}"#;
        assert_eq!(with_file("a.json", coco, |path| boxes(path, 0))?, (array![[1.0, 2.0, 4.0, 6.0]], [40.0, 30.0]));
        assert!(with_file("a.json", coco, |path| boxes(path, 1)).unwrap_err().to_string().contains("has 1, counted"));
        Ok(())
    }
}
