//! Opens a scene that a program sent in the view that explains it, with the program's data and results.

use egui::Ui;
use polykern_io::{Attribute, Cloud, Column, Scalar};

use super::{Boxes, Clouds, Masks, Matching, ORBIT_HELP, Samples, View, ViewName, Voxels, floats};
use crate::app::cloud_list::CloudList;
use crate::app::source::Scan;
use crate::app::widgets;
use crate::compute::ScoreOptions;
use crate::scene::{Colors, Kind, Layer, Scene, Shape};

pub(in crate::app) struct Given {
    pub name: ViewName,
    pub view: Box<dyn View>,
    /// The scene's clouds, which the other views show too.
    pub list: Option<CloudList>,
}

/// A layer's points, with the values of its tooltip or else its colours.
fn cloud(layer: &Layer) -> Cloud {
    let cloud = Cloud::new(layer.points.to_vec());
    let is_whole = |length: usize| length == layer.points.len();
    match (layer.tooltip_values.first(), &layer.colors) {
        (Some((name, values)), _) if is_whole(values.len()) => cloud.with(floats(name, values.iter().copied())),
        (None, Colors::Each(colors)) if is_whole(colors.len()) => {
            let channel = |(at, name): (usize, &str)| {
                Attribute::numbers(name, Column::new(Scalar::U8, colors.iter().map(|color| color[at].into())))
            };
            ["red", "green", "blue"].into_iter().enumerate().map(channel).fold(cloud, Cloud::with)
        }
        _ => cloud,
    }
}

impl Given {
    /// None if no view can take the scene, as when it has no points.
    pub fn new(scene: &Scene, options: ScoreOptions) -> Option<Self> {
        let scan = |name: &str, cloud: Cloud| {
            let scan = Scan { angles: scene.angles, ..Scan::new(name, cloud, scene.up?) };
            (scan.len() > 0).then_some(scan)
        };
        let bare = |name: &str, layer: &Layer| scan(name, Cloud::new(layer.points.to_vec()));
        let (name, view, list): (_, Box<dyn View>, _) = match (&scene.kind, &scene.layers[..]) {
            (&Kind::Points { classes }, layers) => {
                let (clouds, others): (Vec<_>, Vec<_>) =
                    layers.iter().partition(|one| matches!(one.shape, Shape::Dot(_)));
                let with_overlay = |layer: &&Layer| {
                    let overlay = Scene {
                        layers: others
                            .iter()
                            .filter(|other| other.pane == layer.pane)
                            .map(|&other| other.clone())
                            .collect(),
                        legend: scene.legend.iter().skip(classes).cloned().collect(),
                        bounds: scene.bounds,
                        ..Scene::default()
                    };
                    let name = scene
                        .panes
                        .get(layer.pane)
                        .filter(|name| !name.is_empty())
                        .map_or("your points", String::as_str);
                    Some(Scan { overlay: Some(overlay.into()), ..scan(name, cloud(layer))? })
                };
                let attribute = clouds.first()?.tooltip_values.first().map(|(name, _)| name.as_str());
                let view = Clouds::new(options).starting_with(attribute, scene.panes.len() > 1);
                (
                    ViewName::Clouds,
                    Box::new(view),
                    CloudList::of(clouds.iter().map(with_overlay).collect::<Option<_>>()?),
                )
            }
            (Kind::Samples, [points, samples]) => {
                let scan = bare("your points", points)?;
                let rows =
                    samples.rows.as_ref().filter(|rows| rows.iter().max().is_some_and(|&row| row < scan.len()))?;
                (ViewName::Samples, Box::new(Samples::given(scan.clone(), rows.to_vec())), CloudList::of(vec![scan]))
            }
            (Kind::Matching, [first, second, _]) => {
                let scans = [bare("first cloud", first)?, bare("second cloud", second)?];
                let (_, partners) = first.tooltip_values.first()?;
                let partner =
                    |row: usize| partners.get(row).filter(|&&to| to < scans[1].len() as f64).map(|&to| to as usize);
                let view = Matching::given(scans.clone(), (0..scans[0].len()).map(partner).collect());
                let mut list = CloudList::default();
                list.open(scans.into());
                (ViewName::Matching, Box::new(view), list)
            }
            (Kind::Voxels, [cubes]) => {
                let has_values = cubes.tooltip_values.iter().all(|(name, _)| name != "z");
                let scan = if has_values { scan("voxels", cloud(cubes)) } else { bare("voxels", cubes) }?;
                (ViewName::Voxels, Box::new(Voxels::given(scan.clone())?), CloudList::of(vec![scan]))
            }
            (Kind::Boxes(found), _) => {
                let view = Box::new(Boxes::given(found, scene.bounds));
                return Some(Self { name: ViewName::Boxes, view, list: None });
            }
            (Kind::Mask, _) => {
                return Some(Self { name: ViewName::Masks, view: Box::new(Masks::given(scene)?), list: None });
            }
            _ => return None,
        };
        Some(Self { name, view, list: Some(list) })
    }
}

/// Any other scene is shown as it is.
impl View for Scene {
    fn controls(&mut self, ui: &mut Ui) {
        widgets::section(ui, "Scene");
        ui.label(&self.title);
        widgets::hint(ui, "This scene has nothing that a view could work on. Point at it for indices and values.");
    }

    fn scene(&mut self) -> Scene {
        self.clone()
    }

    fn help(&self) -> &'static str {
        if self.up.is_some() { ORBIT_HELP } else { "Drag to pan  ·  scroll to zoom" }
    }
}
