//! The viewer's scenes, for `polykern.plot`. The package hands over float64 and int64 arrays on the host.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArrayDyn};
use polykern_viewer::{Error, plot};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

type Rows<'py> = PyReadonlyArray2<'py, f64>;
type Indices<'py> = PyReadonlyArray1<'py, i64>;

fn exception(error: Error) -> PyErr {
    match error {
        Error::Invalid(message) => PyValueError::new_err(message),
        Error::File(error) => super::files::exception(error),
        other => PyRuntimeError::new_err(other.to_string()),
    }
}

#[pyclass(frozen, module = "polykern._native")]
pub struct Scene(polykern_viewer::Scene);

#[pymethods]
impl Scene {
    /// `color` is a name with a value, or a row of red, green and blue, for each point of each cloud.
    #[staticmethod]
    fn points(
        clouds: Vec<(String, Rows)>,
        color: Option<(String, PyReadonlyArrayDyn<f64>)>,
        boxes: Vec<(String, PyReadonlyArrayDyn<f64>)>,
    ) -> PyResult<Self> {
        let scene = plot::grid(clouds.iter().map(|(name, cloud)| (name, cloud.as_array()))).map_err(exception)?;
        let colored = match color.as_ref().map(|(name, values)| (name, values.as_array())) {
            Some((name, values)) if values.ndim() == 1 => scene.color(name, values),
            Some((_, colors)) => scene.rgb(&colors),
            None => Ok(scene),
        };
        let with_boxes = |scene| {
            boxes
                .iter()
                .try_fold(scene, |scene: polykern_viewer::Scene, (name, set)| scene.boxes(name, &set.as_array()))
        };
        colored.and_then(with_boxes).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn samples(points: Rows, indices: Indices) -> PyResult<Self> {
        plot::samples(&points.as_array(), indices.as_array()).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn matching(x: Rows, y: Rows, assignment: Indices) -> PyResult<Self> {
        plot::matching(&x.as_array(), &y.as_array(), assignment.as_array()).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn mask(image: Rows, polygons: Vec<(String, Rows)>) -> PyResult<Self> {
        let outlined = |scene| {
            polygons
                .iter()
                .try_fold(scene, |scene: polykern_viewer::Scene, (name, ring)| scene.polygon(name, &ring.as_array()))
        };
        plot::mask(&image.as_array()).and_then(outlined).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn boxes(boxes: Rows, anchors: Rows, matches: Indices, high: Option<f64>) -> PyResult<Self> {
        plot::boxes(&boxes.as_array(), &anchors.as_array(), matches.as_array(), high).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn voxels(coords: PyReadonlyArray2<i64>, values: Option<PyReadonlyArray1<f64>>) -> PyResult<Self> {
        let scene = match values {
            Some(values) => plot::voxel_values(&coords.as_array(), values.as_array()),
            None => plot::voxels(&coords.as_array()),
        };
        scene.map(Self).map_err(exception)
    }

    fn styled(&self, title: Option<String>, theme: &str, up: &str, view: Option<(f64, f64)>) -> PyResult<Self> {
        let up = up.parse().map_err(PyValueError::new_err)?;
        let mut scene = self.0.clone().theme(theme.parse().map_err(PyValueError::new_err)?).up(up);
        if let Some(title) = title {
            scene = scene.title(title);
        }
        if let Some((azimuth, elevation)) = view {
            scene = scene.view(azimuth, elevation);
        }
        Ok(Self(scene))
    }

    fn notebook_size(&self) -> [usize; 2] {
        self.0.notebook_size()
    }

    fn can_turn(&self) -> bool {
        self.0.can_turn()
    }

    fn html(&self, py: Python<'_>, size: [usize; 2], max_points: Option<usize>) -> PyResult<String> {
        let max_points = max_points.unwrap_or(polykern_viewer::Scene::NOTEBOOK_POINTS);
        py.detach(|| self.0.html(size, max_points)).map_err(exception)
    }

    fn png(&self, py: Python<'_>, size: [usize; 2]) -> PyResult<Vec<u8>> {
        py.detach(|| self.0.picture(size).map(|picture| picture.png())).map_err(exception)
    }

    fn save(&self, py: Python<'_>, path: PathBuf, size: [usize; 2]) -> PyResult<()> {
        py.detach(|| self.0.picture(size)?.save(path)).map_err(exception)
    }

    fn show(&self, py: Python<'_>, program: OsString, arguments: Vec<OsString>) -> PyResult<()> {
        if cfg!(not(feature = "window")) {
            return Err(PyRuntimeError::new_err(polykern_cli::NO_WINDOW));
        }
        let mut command = Command::new(program);
        command.args(arguments);
        py.detach(|| self.0.show_with(command)).map_err(exception)
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}
