//! Formats that people bring and that are not read, each with a way to convert it.

use std::path::Path;

struct Format {
    name: &'static str,
    extensions: &'static [&'static str],
    /// How its files start. Each is long enough that no `.bin` file starts so by chance.
    signatures: &'static [&'static [u8]],
    remedy: &'static str,
}

const CLOUD_COMPARE: &str = "open it in CloudCompare, and save it as PLY or LAS";

/// Formats that usually hold points or meshes.
const OF_POINTS: &[Format] = &[
    Format {
        name: "an HDF5 file",
        extensions: &["h5", "hdf5", "hdf"],
        signatures: &[b"\x89HDF"],
        remedy: "convert it with numpy.save(\"points.npy\", h5py.File(PATH)[NAME][:])",
    },
    Format {
        name: "an E57 scan",
        extensions: &["e57"],
        signatures: &[b"ASTM-E57"],
        remedy: "convert it with `pdal translate scan.e57 scan.laz`, or save it as LAS from CloudCompare",
    },
    Format {
        name: "a glTF or GLB scene",
        extensions: &["glb", "gltf"],
        signatures: &[b"glTF"],
        remedy: "convert it with trimesh.load(PATH, force=\"mesh\").export(\"mesh.ply\")",
    },
    Format {
        name: "an FBX, COLLADA, USD or other 3-D scene",
        extensions: &["fbx", "dae", "usd", "usda", "usdc", "usdz", "3ds", "3mf", "blend", "abc", "wrl", "x3d"],
        signatures: &[b"Kaydara FBX", b"PXR-USDC"],
        remedy: "import it in Blender, and export it as PLY or OBJ",
    },
    Format {
        name: "a Draco file",
        extensions: &["drc"],
        signatures: &[b"DRACO"],
        remedy: "convert it with `draco_decoder -i in.drc -o out.ply`",
    },
    Format {
        name: "a VTK file",
        extensions: &["vtk", "vtp", "vtu"],
        signatures: &[b"# vtk DataFile"],
        remedy: "convert it with pyvista.read(PATH).extract_surface().save(\"mesh.ply\")",
    },
    Format {
        name: "a CAD model",
        extensions: &["step", "stp", "iges", "igs"],
        signatures: &[b"ISO-10303-21"],
        remedy: "export it as STL from FreeCAD or the program that made it",
    },
    Format {
        name: "a DXF drawing or a shapefile",
        extensions: &["dxf", "shp"],
        signatures: &[],
        remedy: CLOUD_COMPARE,
    },
    Format { name: "a CloudCompare project", extensions: &[], signatures: &[b"CCB2"], remedy: CLOUD_COMPARE },
    Format {
        name: "a scanner maker's own format",
        extensions: &["rcp", "rcs", "fls", "zfs", "rxp", "lgs"],
        signatures: &[],
        remedy: "export it as LAS, PTS or PTX from the maker's software",
    },
    Format {
        name: "a MATLAB file",
        extensions: &["mat"],
        signatures: &[b"MATLAB 5.0", b"MATLAB 7.3"],
        remedy: "convert it with numpy.save(\"points.npy\", scipy.io.loadmat(PATH)[NAME])",
    },
    Format {
        name: "a PyTorch, safetensors or pickle file",
        extensions: &["pt", "pth", "safetensors", "pkl", "pickle"],
        signatures: &[],
        remedy: "load it in Python, and save the points with polykern.write_points(\"points.npy\", points), or a batch \
                 with numpy.save",
    },
];

const OTHERS: &[Format] = &[
    Format {
        name: "a Parquet or Feather table",
        extensions: &["parquet", "feather"],
        signatures: &[b"PAR1", b"ARROW1"],
        remedy: "load it with pandas, and save it with to_csv(\"points.csv\", index=False)",
    },
    Format {
        name: "a spreadsheet",
        extensions: &["xlsx", "xlsm", "ods"],
        signatures: &[b"\xd0\xcf\x11\xe0"],
        remedy: "save the sheet as CSV",
    },
    Format {
        name: "a ROS bag or a recording of packets",
        extensions: &["bag", "mcap", "db3", "pcap"],
        signatures: &[b"#ROSBAG", b"\x89MCAP"],
        remedy: "export its sweeps as PCD files, for example with pcl_ros or the sensor's software",
    },
    Format {
        name: "an image",
        extensions: &["png", "jpg", "jpeg", "tif", "tiff", "exr"],
        signatures: &[b"\x89PNG"],
        remedy: "if it holds depths or heights, turn them into points, and save those as NPY or PLY",
    },
    Format {
        name: "a compressed archive",
        extensions: &["zip", "gz", "tgz", "tar", "bz2", "xz", "zst", "7z", "rar"],
        signatures: &[b"PK\x03\x04"],
        remedy: "unpack it, or end its name in .npz if numpy.savez wrote it",
    },
];

pub(crate) fn holds_points(extension: &str) -> bool {
    OF_POINTS.iter().any(|format| format.extensions.contains(&extension))
}

/// The error for a file that is known not to be read.
pub(super) fn refusal(file: &[u8], path: &Path) -> Option<String> {
    if file.starts_with(b"version https://git-lfs") {
        return Some("this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`".into());
    }
    if path.file_name().is_some_and(|name| name == "points3D.bin") {
        let remedy = "convert it with `colmap model_converter --output_type PLY`";
        return Some(format!("this is a binary COLMAP model, which polykern does not read; {remedy}"));
    }
    // The extension comes first, because spreadsheets and PyTorch's files are ZIP archives too.
    let (formats, extension) = (|| OF_POINTS.iter().chain(OTHERS), super::extension(path));
    let Format { name, remedy, .. } = formats()
        .find(|format| format.extensions.contains(&extension.as_str()))
        .or_else(|| formats().find(|format| format.signatures.iter().any(|start| file.starts_with(start))))?;
    Some(format!("this is {name}, which polykern does not read; {remedy}"))
}
