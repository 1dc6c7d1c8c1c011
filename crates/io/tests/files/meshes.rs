//! Faces, and points drawn on them.

use polykern_io::Cloud;

use crate::{assert_refused, read, samples};

/// An L of area 3. A fan around its first corner would cover the notch.
const L_SHAPE: [[f64; 3]; 6] =
    [[2.0, 1.0, 5.0], [1.0, 1.0, 5.0], [1.0, 2.0, 5.0], [0.0, 2.0, 5.0], [0.0, 0.0, 5.0], [2.0, 0.0, 5.0]];

fn rows(prefix: &str) -> String {
    L_SHAPE.iter().map(|[x, y, z]| format!("{prefix}{x} {y} {z}\n")).collect()
}

fn ply(format: &str) -> String {
    format!(
        "ply\nformat {format} 1.0\nelement vertex 6\nproperty float x\nproperty float y\nproperty float z\n\
         element face 1\nproperty list uchar uchar tags\nproperty uchar kind\nproperty list uchar int vertex_index\n\
         end_header\n"
    )
}

fn l_shapes() -> Vec<(&'static str, Vec<u8>)> {
    let vertices = L_SHAPE.as_flattened().iter().flat_map(|&value| (value as f32).to_be_bytes());
    let face = [1, 9, 9, 6].into_iter().chain((0..6).flat_map(i32::to_be_bytes));
    let triangles = [[0, 1, 5], [1, 4, 5], [1, 2, 3], [1, 3, 4]].map(|corners| corners.map(|at| L_SHAPE[at]));
    vec![
        ("a.obj", format!("{}f 1/1 2/2/2 3//3 -3 -2 -1\n", rows("v ")).into()),
        ("a.off", format!("OFF\n6 1 0\n{}6 0 1 2 3 4 5 255 0 0\n", rows("")).into()),
        ("text.ply", format!("{}{}1 9 9 6 0 1 2 3 4 5\n", ply("ascii"), rows("")).into()),
        ("big.ply", ply("binary_big_endian").bytes().chain(vertices).chain(face).collect()),
        ("solids.stl", [&triangles[..1], &triangles[1..]].map(samples::text_stl).concat().into()),
        ("binary.stl", samples::binary_stl(&triangles)),
    ]
}

fn share(cloud: &Cloud, holds: fn([f64; 3]) -> bool) -> f64 {
    cloud.points().iter().filter(|&&point| holds(point)).count() as f64 / cloud.points().len() as f64
}

#[test]
fn samples_are_uniform_over_a_concave_face() {
    for (name, file) in l_shapes() {
        let mesh = read(name, file).unwrap();
        assert_eq!((mesh.points().len(), mesh.triangles().len(), mesh.notes().len()), (6, 4, 0), "{name}");
        let samples = mesh.sample_surface(20_000, 1).unwrap();
        assert_eq!(share(&samples, |[x, y, z]| x.min(y) >= 0.0 && x.min(y) <= 1.0 && x.max(y) <= 2.0 && z == 5.0), 1.0);
        assert!((share(&samples, |[x, ..]| x > 1.0) - 1.0 / 3.0).abs() < 0.015, "{name}");
        assert!((share(&samples, |[x, y, _]| x < 0.5 && y < 0.5) - 1.0 / 12.0).abs() < 0.01, "{name}");
        assert_eq!(mesh.sample_surface(9, 1), mesh.sample_surface(9, 1));
        assert_ne!(mesh.sample_surface(9, 1), mesh.sample_surface(9, 2));
    }
}

#[test]
fn faces_that_lack_a_vertex_are_skipped_with_a_note() {
    let mesh =
        read("a.obj", "v nan 0 0\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\nf 2 3 4\nf 2 3 9\nf 0 2 3\nf 2 x 4\n").unwrap();
    assert_eq!((mesh.points().len(), mesh.triangles()), (3, &[[0, 1, 2]][..]));
    assert!(mesh.notes()[1].contains("skipped 4 of 5 faces"), "{:?}", mesh.notes());
    for flat in ["v 0 0 0\nv 1 0 0\n", "v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3\n"] {
        assert_eq!(read("a.obj", flat).unwrap().sample_surface(5, 0), None);
    }
}

#[test]
fn a_damaged_stl_file_is_refused() {
    let (text, mut binary) = (samples::text_stl(&[samples::POINTS]), samples::binary_stl(&[samples::POINTS]));
    assert_refused("a.stl", text.replace("endsolid part\n", ""), "before endsolid");
    assert_refused("a.stl", text.replace("vertex 4 5.5 -6.75\n", ""), "2 vertices, not 3");
    assert_refused("a.stl", &binary[..100], "after 0 of the 1 triangles");
    binary[80] = 0;
    assert_refused("a.stl", binary, "room for 1 more");
}
