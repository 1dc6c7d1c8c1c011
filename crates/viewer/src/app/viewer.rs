//! The window: its bars, its panel, and which view shows what.

#[cfg(feature = "app")]
use eframe::egui_wgpu::RenderState;
use egui::{Align, Frame, Key, Layout, Margin, Panel, RichText, Ui};
use polykern::DeviceName;

use super::cloud_list::CloudList;
use super::files::{Export, Files, Notice};
use super::job::{JobContext, Status};
use super::options::Options;
use super::ranking::Ranking;
use super::source::{Batch, Reading, Source};
use super::viewport::Viewport;
use super::views::{self, Given, View, ViewName};
use super::widgets;
use crate::compute::ScoreOptions;
#[cfg(feature = "app")]
use crate::draw::gpu::Renderer;
use crate::draw::panes::Panes;
use crate::draw::{Canvas, theme};
use crate::scene::{Axis, Scene, color};
use crate::{Picture, Result, Theme, format};

struct Tab {
    /// None for a program's scene that no view takes.
    name: Option<ViewName>,
    /// A view is made when it is first shown.
    view: Option<Box<dyn View>>,
    viewport: Viewport,
    /// The title that a program gave its scene.
    title: Option<String>,
}

impl Tab {
    fn new(name: Option<ViewName>, view: Option<Box<dyn View>>) -> Self {
        Self { name, view, viewport: Viewport::default(), title: None }
    }
}

/// The viewer without its window.
pub struct Viewer {
    tabs: Vec<Tab>,
    current: usize,
    photo_folder: views::PhotoFolder,
    list: CloudList,
    /// The open batch or folder, whose current item is in the list.
    ranking: Option<Ranking>,
    /// The up axis, if the user has chosen one.
    up: Option<Axis>,
    scores: ScoreOptions,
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
        options.scores.emd(false).check()?;
        let mut viewer = Self {
            tabs: ViewName::ALL.map(|name| Tab::new(Some(name), None)).into(),
            current: 0,
            photo_folder: views::PhotoFolder::new(options.images.clone().unwrap_or_default().into()),
            list: CloudList::example(),
            ranking: None,
            up: options.up,
            scores: options.scores,
            device: options.device,
            devices: DeviceName::all(),
            canvas: Canvas::default(),
            #[cfg(feature = "app")]
            idle_renderer: None,
            files: Files::new(options.scores),
            theme: Some(options.initial_theme()),
        };
        let reading = Reading { files: options.read, scores: options.scores };
        viewer.open(Source::read_all(&options.files, &reading).map_err(|(error, _)| error)?);
        options.scene.as_ref().inspect(|scene| viewer.open_scene(scene));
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
        self.files.is_busy() || self.status().busy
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
        self.status().error
    }

    fn shows_clouds(&self) -> bool {
        self.tabs[self.current].name.is_some_and(ViewName::shows_clouds)
    }

    /// Whether the view has nothing to show, because a batch's item is not read yet or cannot be.
    fn is_blank(&self) -> bool {
        self.shows_clouds() && self.ranking.as_ref().is_some_and(Ranking::is_blank)
    }

    fn status(&self) -> Status {
        let of_view = match &self.tabs[self.current].view {
            _ if self.is_blank() => Status::default(),
            Some(view) => view.status(),
            None => Status { busy: true, ..Status::default() },
        };
        of_view.and(self.ranking.as_ref().filter(|_| self.shows_clouds()).map(Ranking::status).unwrap_or_default())
    }

    fn replace(&mut self, name: ViewName, view: impl View + 'static) {
        self.tabs[name as usize] = Tab::new(Some(name), Some(Box::new(view)));
    }

    fn open(&mut self, sources: Vec<Source>) {
        use ViewName::{Boxes, Clouds, Masks, Matching, Samples, Voxels};
        let (mut notes, mut scans) = (Vec::new(), Vec::new());
        for source in sources {
            let suitable: &[ViewName] = match source {
                Source::Dataset(dataset) => {
                    self.replace(Masks, views::Masks::new(Some(dataset.clone()), self.photo_folder.clone()));
                    self.replace(Boxes, views::Boxes::new(Some(dataset), self.photo_folder.clone()));
                    &[Masks, Boxes]
                }
                Source::Scan(scan) => {
                    notes.extend(scan.notes());
                    scans.push(scan);
                    if scans.len() > 1 { &[Clouds, Matching] } else { &[Clouds, Samples, Matching, Voxels] }
                }
                Source::Batch(batch, reading) => {
                    notes.extend(batch.note());
                    (self.ranking, self.list) = (Some(Ranking::new(batch, reading)), CloudList::example());
                    &[Clouds]
                }
            };
            if suitable.iter().all(|&name| name as usize != self.current) {
                self.current = suitable[0] as usize;
            }
            self.tabs.iter_mut().for_each(|tab| tab.title = None);
        }
        if !scans.is_empty() {
            self.ranking.take_if(|ranking| ranking.is_blank());
            self.list.open(scans);
        }
        if !notes.is_empty() {
            self.files.notice = Some(Notice { text: notes.join("\n"), is_error: false, retry: None });
        }
    }

    fn open_scene(&mut self, scene: &Scene) {
        let Some(Given { name, view, list }) = Given::new(scene, self.scores) else {
            self.current = self.tabs.len();
            return self.tabs.push(Tab::new(None, Some(Box::new(scene.clone()))));
        };
        let title = scene.has_own_title.then(|| scene.title.clone());
        (self.current, self.tabs[name as usize]) = (name as usize, Tab { title, ..Tab::new(Some(name), Some(view)) });
        if let Some(list) = list {
            (self.list, self.ranking) = (list, None);
        }
    }

    /// The items, the open clouds, and the view's own controls. It starts the work that they ask for.
    fn side_panel(&mut self, ui: &mut Ui, jobs: &JobContext) {
        let (name, shows_clouds) = (self.tabs[self.current].name, self.shows_clouds());
        if let Some(ranking) = self.ranking.as_mut().filter(|_| shows_clouds) {
            ranking.controls(ui);
            ranking.update(jobs).into_iter().for_each(|scans| self.list.show_item(scans));
        }
        if self.is_blank() {
            return;
        }
        let is_clouds = name == Some(ViewName::Clouds);
        if is_clouds || (shows_clouds && !self.list.is_example) {
            self.list.controls(ui, is_clouds);
        }
        let view = self.tab().0;
        view.controls(ui);
        view.compute(jobs);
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
        match (self.ranking.as_ref().and_then(Ranking::alone), &opened[..]) {
            // A second batch or folder holds the true clouds for the first.
            (Some(first), [Source::Batch(Batch::Alone(second, _), reading)]) if first != second => {
                let paths = vec![first.into(), second.clone()];
                self.files.open_with(&context, paths, reading.clone());
            }
            _ => self.open(opened),
        }

        let fill = ui.visuals().panel_fill;
        let frame = |x, y| Frame::new().fill(fill).inner_margin(Margin::symmetric(x, y));
        Panel::top("top").frame(frame(16, 8)).show(ui, |ui| ui.horizontal(|ui| self.top_bar(ui)));
        Panel::bottom("status").frame(frame(16, 3)).show(ui, |ui| ui.horizontal(|ui| self.status_bar(ui)));

        let jobs = JobContext { context: &context, device: self.device };
        Panel::left("controls").frame(frame(16, 4)).resizable(false).exact_size(304.0).show(ui, |ui| {
            egui::ScrollArea::vertical().auto_shrink(false).show(ui, |ui| self.side_panel(ui, &jobs));
        });
        self.notices(ui);

        let scene = self.scene();
        let above = Frame::new().fill(ui.visuals().extreme_bg_color).inner_margin(Margin {
            left: 16,
            right: 16,
            top: 8,
            bottom: 0,
        });
        let viewport = &mut self.tabs[self.current].viewport;
        Panel::top("camera").frame(above).show_separator_line(false).show(ui, |ui| viewport.bar(ui, &scene));
        let scene = viewport.sliced(scene);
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

    /// The current view, with the clouds that the list has now.
    fn tab(&mut self) -> (&mut dyn View, &mut Viewport) {
        self.list.set_up(self.up);
        let tab = &mut self.tabs[self.current];
        let view = tab.view.get_or_insert_with(|| ViewName::ALL[self.current].view(&self.list, self.scores));
        view.follow(&self.list);
        (view.as_mut(), &mut tab.viewport)
    }

    fn scene(&mut self) -> Scene {
        let mut scene = if self.is_blank() { Scene::default() } else { self.tab().0.scene() };
        let tab = &self.tabs[self.current];
        scene.up = scene.up.map(|own| self.up.unwrap_or(own));
        if let Some(title) = &tab.title {
            scene.subtitle = std::mem::replace(&mut scene.title, title.clone());
        }
        tab.viewport.sliced(scene)
    }

    fn top_bar(&mut self, ui: &mut Ui) {
        ui.label(RichText::new("polykern").size(19.0).strong());
        ui.add_space(10.0);
        ui.spacing_mut().item_spacing.x = 4.0;
        for (at, tab) in self.tabs.iter().enumerate() {
            ui.selectable_value(&mut self.current, at, tab.name.map_or("Scene", ViewName::title));
        }
        ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
            ui.menu_button("Display", |ui| self.display_menu(ui));
            ui.menu_button("Export", |ui| {
                for export in self.exports(ui) {
                    if ui.button(export.label).clicked() {
                        self.files.choose(ui.ctx(), Some(export));
                    }
                }
            });
            let open =
                ui.button("Open…").on_hover_text("Point files, batches or COCO annotations. Drop a folder to open it");
            if open.clicked() || widgets::shortcut(ui, Key::O, true) {
                self.files.choose(ui.ctx(), None);
            }
        });
    }

    fn exports(&mut self, ui: &Ui) -> Vec<Export> {
        let (scene, style) = (self.scene(), self.canvas.style);
        let theme = if ui.visuals().dark_mode { Theme::Dark } else { Theme::Light };
        let is_blank = self.is_blank();
        let (view, viewport) = self.tab();
        let camera = *viewport.camera(&scene);
        let size = viewport.screen.map_or(egui::vec2(800.0, 600.0), |screen| screen.size());
        let picture = Export::new("Picture…", "picture.png", move |path| {
            let size = [size.x, size.y].map(|side| 2 * side as usize);
            Picture::of(&scene, &camera, style, theme, size, 2.0).save(path).map(|()| Vec::new())
        });
        view.exports().into_iter().filter(|_| !is_blank).chain([picture]).collect()
    }

    fn display_menu(&mut self, ui: &mut Ui) {
        ui.set_width(230.0);
        let mut theme = ui.ctx().theme();
        widgets::choice(ui, &mut theme, [(egui::Theme::Dark, "Dark"), (egui::Theme::Light, "Light")]);
        ui.ctx().set_theme(theme);
        if let Some(shown) = self.scene().up {
            let mut up = shown;
            widgets::choice(ui, &mut up, Axis::NAMED.map(|(axis, name)| (axis, format!("{name} up"))));
            self.up = (up != shown).then_some(up).or(self.up);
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
        let (status, help) = (self.status(), self.tab().0.help());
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
