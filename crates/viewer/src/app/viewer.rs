//! The window: its bars, its panel, and which view shows what.

#[cfg(feature = "app")]
use eframe::egui_wgpu::RenderState;
use egui::{Align, Frame, Key, Layout, Margin, Panel, RichText, Ui};
use polykern::DeviceName;

use super::files::{Export, Files, Notice};
use super::job::JobContext;
use super::options::Options;
use super::source::{Scan, Source};
use super::viewport::Viewport;
use super::views::{self, View, ViewName};
use super::widgets;
#[cfg(feature = "app")]
use crate::draw::gpu::Renderer;
use crate::draw::panes::Panes;
use crate::draw::{Canvas, theme};
use crate::scene::{Axis, Scene, color};
use crate::{Picture, Result, Theme, format};

struct Tab {
    title: &'static str,
    /// Examples are made when they are first shown.
    view: Option<Box<dyn View>>,
    viewport: Viewport,
    up: Option<Axis>,
}

/// The viewer without its window.
pub struct Viewer {
    tabs: Vec<Tab>,
    current: usize,
    /// The last cloud opened, which the next one is matched with.
    last_scan: Option<Scan>,
    photo_folder: views::PhotoFolder,
    device: DeviceName,
    devices: Vec<DeviceName>,
    canvas: Canvas,
    /// The GPU's renderer while the CPU draws the points.
    #[cfg(feature = "app")]
    idle_renderer: Option<Renderer>,
    files: Files,
    /// The theme to install in the first frame.
    theme: Option<Theme>,
}

impl Viewer {
    /// Reads the files and sets up the views.
    ///
    /// # Errors
    /// If a file cannot be read.
    pub fn new(options: &Options) -> Result<Self> {
        let tab = |title, view| Tab { title, view, viewport: Viewport::default(), up: None };
        let mut viewer = Self {
            tabs: ViewName::ALL.map(|name| tab(name.title(), None)).into(),
            current: 0,
            last_scan: None,
            photo_folder: views::PhotoFolder::new(options.images.clone().unwrap_or_default().into()),
            device: options.device,
            devices: DeviceName::all(),
            canvas: Canvas::default(),
            #[cfg(feature = "app")]
            idle_renderer: None,
            files: Files::new(),
            theme: Some(options.initial_theme()),
        };
        viewer.open(options.files.iter().map(|path| Source::read(path, &options.read)).collect::<Result<_>>()?);
        if let Some(scene) = &options.scene {
            viewer.current = viewer.tabs.len();
            viewer.tabs.push(tab("Scene", Some(Box::new(scene.clone()))));
        }
        viewer.current = options.view.map_or(viewer.current, |name| name as usize);
        Ok(viewer)
    }

    /// Gives the viewer a window's GPU. A software adapter is slower at points than the CPU's own renderer.
    #[cfg(feature = "app")]
    pub fn attach(&mut self, state: Option<RenderState>) {
        self.files.dialog = Some(super::dialog::show);
        let is_software =
            state.as_ref().is_some_and(|state| state.adapter.get_info().device_type == wgpu::DeviceType::Cpu);
        *if is_software { &mut self.idle_renderer } else { &mut self.canvas.gpu } = state.map(Renderer::new);
    }

    /// Whether a result or a file is still awaited.
    pub fn is_busy(&self) -> bool {
        self.files.is_busy() || self.tabs[self.current].view.as_ref().is_none_or(|view| view.status().busy)
    }

    /// Where a position in the scene was on the screen in the last frame.
    pub fn locate(&mut self, place: [f64; 3]) -> Option<egui::Pos2> {
        let scene = self.scene();
        let viewport = self.tab().1;
        let screen = viewport.screen?;
        let seen = viewport.camera(&scene).projection(Panes::new(&scene, screen).get(0)).project(place.into());
        Some(egui::pos2(seen.x as f32, seen.y as f32))
    }

    /// Why the view's last operation failed, if it did.
    pub fn failure(&self) -> Option<String> {
        self.tabs[self.current].view.as_ref()?.status().error
    }

    fn replace(&mut self, name: ViewName, view: impl View + 'static) {
        self.tabs[name as usize] =
            Tab { title: name.title(), view: Some(Box::new(view)), viewport: Viewport::default(), up: None };
    }

    fn open(&mut self, sources: Vec<Source>) {
        use ViewName::{Boxes, Masks, Matching, Samples, Voxels};
        let mut notes = Vec::new();
        let mut scans = 0;
        for source in sources {
            let suitable: &[ViewName] = match source {
                Source::Dataset(dataset) => {
                    self.replace(Masks, views::Masks::new(Some(dataset.clone()), self.photo_folder.clone()));
                    self.replace(Boxes, views::Boxes::new(Some(dataset), self.photo_folder.clone()));
                    &[Masks, Boxes]
                }
                Source::Scan(scan) => {
                    notes.extend(scan.cloud.notes().iter().map(|note| format!("{}: {note}", scan.name)));
                    self.replace(Samples, views::Samples::new(scan.clone()));
                    self.replace(Voxels, views::Voxels::new(scan.clone()));
                    let matching = match self.last_scan.replace(scan.clone()) {
                        Some(earlier) => views::Matching::new(earlier, Some(scan)),
                        None => views::Matching::new(scan, None),
                    };
                    self.replace(Matching, matching);
                    scans += 1;
                    if scans > 1 { &[Matching] } else { &[Samples, Matching, Voxels] }
                }
            };
            if suitable.iter().all(|&name| name as usize != self.current) {
                self.current = suitable[0] as usize;
            }
        }
        if !notes.is_empty() {
            self.files.notice = Some(Notice { text: notes.join("\n"), is_error: false, retry: None });
        }
    }

    /// Draws one frame.
    pub fn show(&mut self, ui: &mut Ui) {
        let context = ui.ctx().clone();
        if let Some(theme) = self.theme.take() {
            theme::install(&context, theme);
            ui.set_style(context.global_style());
        }
        let dropped: Vec<_> = ui.input(|input| input.raw.dropped_files.iter().map(|file| file.path().into()).collect());
        if !dropped.is_empty() {
            self.files.open(&context, dropped);
        }
        let opened = self.files.update(&context);
        self.open(opened);

        let fill = ui.visuals().panel_fill;
        let frame = |x, y| Frame::new().fill(fill).inner_margin(Margin::symmetric(x, y));
        Panel::top("top").frame(frame(16, 8)).show(ui, |ui| ui.horizontal(|ui| self.top_bar(ui)));
        Panel::bottom("status").frame(frame(16, 3)).show(ui, |ui| ui.horizontal(|ui| self.status_bar(ui)));

        let jobs = JobContext { context: &context, device: self.device };
        let view = self.tab().0;
        Panel::left("controls").frame(frame(16, 4)).resizable(false).exact_size(304.0).show(ui, |ui| {
            egui::ScrollArea::vertical().auto_shrink(false).show(ui, |ui| view.controls(ui));
        });
        view.compute(&jobs);
        self.notices(ui);

        let scene = self.scene();
        let Tab { view: Some(view), viewport, .. } = &mut self.tabs[self.current] else { return };
        egui::CentralPanel::no_frame().show(ui, |ui| {
            let pointer = viewport.show(ui, &mut self.canvas, &scene, view.is_grabbing());
            view.react(&pointer);
            if ui.input(|input| !input.raw.hovered_files.is_empty()) {
                let (area, visuals) = (pointer.response.rect, ui.visuals());
                ui.painter().rect_filled(area, 0.0, visuals.extreme_bg_color.gamma_multiply(0.8));
                let font = egui::FontId::proportional(24.0);
                ui.painter().text(
                    area.center(),
                    egui::Align2::CENTER_CENTER,
                    "Drop to open",
                    font,
                    visuals.text_color(),
                );
            }
        });
    }

    fn tab(&mut self) -> (&mut dyn View, &mut Viewport) {
        let tab = &mut self.tabs[self.current];
        (tab.view.get_or_insert_with(|| ViewName::ALL[self.current].example()).as_mut(), &mut tab.viewport)
    }

    fn scene(&mut self) -> Scene {
        let scene = self.tab().0.scene();
        match self.tabs[self.current].up {
            Some(axis) => scene.up(axis),
            None => scene,
        }
    }

    fn top_bar(&mut self, ui: &mut Ui) {
        ui.label(RichText::new("polykern").size(19.0).strong());
        ui.add_space(10.0);
        ui.spacing_mut().item_spacing.x = 4.0;
        for (at, tab) in self.tabs.iter().enumerate() {
            ui.selectable_value(&mut self.current, at, tab.title);
        }
        ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
            ui.menu_button("Display", |ui| self.display_menu(ui));
            let key = |key, command| {
                !ui.egui_wants_keyboard_input()
                    && ui.input(|input| input.key_pressed(key) && input.modifiers.command == command)
            };
            let (fit, open) = (key(Key::F, false), key(Key::O, true));
            if ui.button("Fit").on_hover_text("Frame the whole scene (F)").clicked() || fit {
                let scene = self.scene();
                self.tab().1.camera(&scene).fit(&scene);
            }
            ui.menu_button("Export", |ui| {
                for export in self.exports(ui) {
                    if ui.button(export.label).clicked() {
                        self.files.choose(ui.ctx(), Some(export));
                    }
                }
            });
            if ui.button("Open…").on_hover_text("A point file, two to match, or COCO annotations").clicked() || open {
                self.files.choose(ui.ctx(), None);
            }
        });
    }

    fn exports(&mut self, ui: &Ui) -> Vec<Export> {
        let (scene, style) = (self.scene(), self.canvas.style);
        let theme = if ui.visuals().dark_mode { Theme::Dark } else { Theme::Light };
        let (view, viewport) = self.tab();
        let camera = *viewport.camera(&scene);
        let size = viewport.screen.map_or(egui::vec2(800.0, 600.0), |screen| screen.size());
        let picture = Export::new("Picture…", "picture.png", move |path| {
            let size = [size.x, size.y].map(|side| 2 * side as usize);
            Picture::of(&scene, &camera, style, theme, size, 2.0).save(path).map(|()| Vec::new())
        });
        view.exports().into_iter().chain([picture]).collect()
    }

    fn display_menu(&mut self, ui: &mut Ui) {
        ui.set_width(230.0);
        let mut theme = ui.ctx().theme();
        widgets::choice(ui, &mut theme, [(egui::Theme::Dark, "Dark"), (egui::Theme::Light, "Light")]);
        ui.ctx().set_theme(theme);
        if let Some(mut up) = self.scene().up {
            widgets::choice(ui, &mut up, [(Axis::X, "x up"), (Axis::Y, "y up"), (Axis::Z, "z up")]);
            self.tabs[self.current].up = Some(up);
        }
        ui.checkbox(&mut self.canvas.style.lighting, "Eye-dome lighting");
        widgets::slider(
            ui,
            "Point size",
            egui::Slider::new(&mut self.canvas.style.point_size, 0.3..=4.0).logarithmic(true),
        );
        #[cfg(feature = "app")]
        self.renderer_choice(ui);
    }

    #[cfg(feature = "app")]
    fn renderer_choice(&mut self, ui: &mut Ui) {
        let mut on_gpu = self.canvas.gpu.is_some();
        if (on_gpu || self.idle_renderer.is_some())
            && ui.checkbox(&mut on_gpu, "Draw points with the graphics driver").changed()
        {
            std::mem::swap(&mut self.canvas.gpu, &mut self.idle_renderer);
        }
    }

    fn status_bar(&mut self, ui: &mut Ui) {
        let (status, help) = (self.tab().0.status(), self.tab().0.help());
        ui.menu_button(RichText::new(format!("Device: {}", self.device)).size(12.5), |ui| {
            for &device in &self.devices {
                ui.selectable_value(&mut self.device, device, device.to_string());
            }
        })
        .response
        .on_hover_text("Where the operations run");
        if let Some((operation, device, time)) = status.timing {
            ui.label(RichText::new(format!("{operation} took {} on {device}", format::time(time))).size(12.5));
        }
        if status.busy || self.files.is_busy() {
            ui.add(egui::Spinner::new().size(13.0)).accessible_name("Working");
        }
        ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
            ui.add(egui::Label::new(RichText::new(help).size(12.5).weak()).truncate());
        });
    }

    /// A failed operation, and the outcome of opening or saving.
    fn notices(&mut self, ui: &mut Ui) {
        let banner = |ui: &Ui, is_error| {
            let tint = theme::paint(if is_error { color::RED } else { color::BLUE }, ui.visuals()).gamma_multiply(0.25);
            Frame::new().fill(ui.visuals().panel_fill.blend(tint)).inner_margin(Margin::symmetric(16, 8))
        };
        if let Some(error) = self.failure() {
            Panel::top("failure").frame(banner(ui, true)).show(ui, |ui| ui.label(error));
        }
        let Some(notice) = self.files.notice.take() else { return };
        let mut dismissed = false;
        Panel::top("notice").frame(banner(ui, notice.is_error)).show(ui, |ui| {
            ui.label(&notice.text);
            ui.horizontal(|ui| {
                dismissed = ui.button("Dismiss").clicked();
                if let Some(path) = notice.retry.as_ref().filter(|_| ui.button("Open with options…").clicked()) {
                    self.files.type_path(path);
                    dismissed = true;
                }
            });
        });
        self.files.notice = (!dismissed).then_some(notice);
    }
}
