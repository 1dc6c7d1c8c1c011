//! One small cloud in every format.

use std::io::{Cursor, Write};

pub const POINTS: [[f64; 3]; 3] = [[1.5, -2.25, 3.0], [4.0, 5.5, -6.75], [0.125, 8.0, 9.5]];
pub const COLORS: [[u8; 3]; 3] = [[255, 0, 10], [1, 128, 20], [2, 3, 30]];

fn rows() -> impl Iterator<Item = ([f64; 3], [u8; 3])> {
    POINTS.into_iter().zip(COLORS)
}

fn text_rows(prefix: &str) -> String {
    rows().map(|([x, y, z], [r, g, b])| format!("{prefix}{x} {y} {z} {r} {g} {b}\n")).collect()
}

fn packed([r, g, b]: [u8; 3]) -> u32 {
    u32::from_be_bytes([0, r, g, b])
}

/// Faces come first and each vertex holds a list, as the format allows.
pub fn ply(format: &str) -> Vec<u8> {
    let mut file = format!(
        "ply\nformat {format} 1.0\ncomment a test\nelement face 1\nproperty list ushort int vertex_indices\n\
         element vertex 3\nproperty list uchar uchar tags\nproperty float x\nproperty float y\nproperty float z\n\
         property uchar red\nproperty uchar green\nproperty uchar blue\nend_header\n"
    )
    .into_bytes();
    if format == "ascii" {
        return [file, format!("3 0 1 2\n{}", text_rows("2 7 7 ")).into()].concat();
    }
    let big = format == "binary_big_endian";
    file.extend(if big { [0, 3] } else { [3, 0] });
    file.extend([0; 12]);
    for (point, color) in rows() {
        file.extend([2, 7, 7]);
        file.extend(point.map(|v| if big { (v as f32).to_be_bytes() } else { (v as f32).to_le_bytes() }).concat());
        file.extend(color);
    }
    file
}

/// An organised cloud of 2 × 2 whose last point is NaN.
pub fn pcd(data: &str) -> Vec<u8> {
    let header = format!(
        "# .PCD v0.7\nVERSION 0.7\nFIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F U\nCOUNT 1 1 1 1\nWIDTH 2\nHEIGHT 2\n\
         VIEWPOINT 0 0 0 1 0 0 0\nPOINTS 4\nDATA {data}\n"
    );
    let rows = || rows().chain([([f64::NAN; 3], [0; 3])]);
    let word = |(point, color): ([f64; 3], [u8; 3])| {
        let [x, y, z] = point.map(|value| (value as f32).to_bits());
        [x, y, z, packed(color)].map(u32::to_le_bytes)
    };
    let words: Vec<_> = rows().map(word).collect();
    let body = match data {
        "ascii" => {
            rows().flat_map(|([x, y, z], color)| format!("{x} {y} {z} {}\n", packed(color)).into_bytes()).collect()
        }
        "binary" => words.concat().concat(),
        _ => {
            let fields: Vec<u8> = (0..4).flat_map(|field| words.iter().flat_map(move |row| row[field])).collect();
            let block = lzf::compress(&fields).unwrap();
            [&(block.len() as u32).to_le_bytes()[..], &(fields.len() as u32).to_le_bytes(), &block].concat()
        }
    };
    [header.into_bytes(), body].concat()
}

pub fn las(points: &[[f64; 3]], format: u8, compressed: bool) -> Vec<u8> {
    let mut builder = las::Builder::from((1, if format >= 6 { 4 } else { 2 }));
    builder.point_format = las::point::Format::new(format).unwrap();
    builder.point_format.is_compressed = compressed;
    let [x, y, z] = points[0].map(|value| las::Transform { scale: 0.001, offset: value.round() });
    builder.transforms = las::Vector { x, y, z };
    let gps_time = builder.point_format.has_gps_time.then_some(1.0);
    let mut writer = las::Writer::new(Cursor::new(Vec::new()), builder.into_header().unwrap()).unwrap();
    for (&[x, y, z], color) in points.iter().zip(COLORS.iter().cycle()) {
        let [red, green, blue] = color.map(|channel| u16::from(channel) * 257);
        let color = Some(las::Color { red, green, blue });
        writer.write_point(las::Point { x, y, z, color, gps_time, intensity: 40_000, ..Default::default() }).unwrap();
    }
    writer.into_inner().unwrap().into_inner()
}

pub fn npy(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

pub fn npz(arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut archive = rawzip::ZipArchiveWriter::new(&mut file);
    for (name, array) in arrays {
        let name = format!("{name}.npy");
        let (mut entry, config) =
            archive.new_file(&name).compression_method(rawzip::CompressionMethod::DEFLATE).start().unwrap();
        let mut writer = config.wrap(flate2::write::DeflateEncoder::new(&mut entry, Default::default()));
        writer.write_all(array).unwrap();
        let (encoder, descriptor) = writer.finish().unwrap();
        encoder.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap();
    file
}

pub fn ptx() -> String {
    let header = "3\n1\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n";
    rows().fold(header.into(), |file, ([x, y, z], [r, g, b])| format!("{file}{x} {y} {z} 0.5 {r} {g} {b}\n"))
}

pub fn text_stl(triangles: &[[[f64; 3]; 3]]) -> String {
    let facet = |corners: &[[f64; 3]; 3]| {
        let vertices = corners.map(|[x, y, z]| format!("vertex {x} {y} {z}\n")).concat();
        format!("facet normal 0 0 1\nouter loop\n{vertices}endloop\nendfacet\n")
    };
    format!("solid part\n{}endsolid part\n", triangles.iter().map(facet).collect::<String>())
}

/// Its header starts as a text file does, as those of some CAD programs do.
pub fn binary_stl(triangles: &[[[f64; 3]; 3]]) -> Vec<u8> {
    let mut file = [format!("{:80}", "solid part").as_bytes(), &(triangles.len() as u32).to_le_bytes()].concat();
    for corners in triangles {
        let values = [0.0; 3].iter().chain(corners.as_flattened());
        file.extend(values.flat_map(|&value| (value as f32).to_le_bytes()).chain([0; 2]));
    }
    file
}

pub fn all() -> Vec<(&'static str, Vec<u8>)> {
    let matrix: Vec<f64> = rows().flat_map(|(point, color)| [point, color.map(f64::from)].concat()).collect();
    let by_row: Vec<u8> = matrix.iter().flat_map(|&value| (value as f32).to_le_bytes()).collect();
    let by_column: Vec<u8> = (0..18).flat_map(|at| matrix[at % 3 * 6 + at / 3].to_be_bytes()).collect();
    let fields = "[('x', '<f4'), ('y', '<f4'), ('z', '<f4'), ('r', '<f4'), ('g', '<f4'), ('b', '<f4')]";
    vec![
        ("text.ply", ply("ascii")),
        ("little.ply", ply("binary_little_endian")),
        ("BIG.PLY", ply("binary_big_endian")),
        ("text.pcd", pcd("ascii")),
        ("binary.pcd", pcd("binary")),
        ("compressed.pcd", pcd("binary_compressed")),
        ("old.las", las(&POINTS, 2, false)),
        ("new.las", las(&POINTS, 7, false)),
        ("old.laz", las(&POINTS, 3, true)),
        ("new.laz", las(&POINTS, 7, true)),
        ("mesh.obj", format!("# a mesh\no thing\n{}vn 0 0 1\nf 1 2 3\n", text_rows("v ")).into()),
        ("mesh.off", format!("COFF\n3 1 0\n{}3 0 1 2\n", text_rows("")).into()),
        ("modelnet.off", format!("COFF3 1 0\n{}3 0 1 2\n", text_rows("")).into()),
        ("rows.npy", npy("'<f4'", false, "(3, 6)", &by_row)),
        ("columns.npy", npy("'>f8'", true, "(3, 6)", &by_column)),
        ("fields.npy", npy(fields, false, "(3,)", &by_row)),
        ("arrays.npz", npz(&[("points", npy("'<f4'", false, "(3, 6)", &by_row))])),
        ("text.stl", text_stl(&[POINTS]).into()),
        ("binary.stl", binary_stl(&[POINTS])),
        ("scan.ptx", ptx().into()),
        ("scan.pts", format!("3\n{}", text_rows("")).into()),
        ("bare.xyz", text_rows("").into()),
        ("named.csv", format!("x,y,z,red,green,blue\n{}", text_rows("").replace(' ', ",")).into()),
        (
            "german.csv",
            format!("\"X\";\"Y\";\"Z\";R;G;B\n{}", text_rows("").replace(' ', ";").replace('.', ",")).into(),
        ),
    ]
}
