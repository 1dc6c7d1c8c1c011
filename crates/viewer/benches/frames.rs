//! Times whole frames of the viewer off screen while a drag orbits a cloud: layout, points, lighting and egui,
//! each waited for. The points are drawn by the graphics adapter, and then by the CPU as the baseline.
//!
//! `cargo bench -p polykern-viewer --features app [-- POINTS...]`

use std::error::Error;
use std::time::{Duration, Instant};

use eframe::egui_wgpu::{RenderState, RendererOptions, ScreenDescriptor, WgpuConfiguration};
use egui::{Event, PointerButton, Pos2, Rect, pos2};
use polykern::DeviceName;
use polykern_viewer::app::{Options, ViewName, Viewer};
use polykern_viewer::format;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const SIZE: [u32; 2] = [1920, 1080];
const SECONDS: f64 = 1.5;

struct Screen<'a> {
    state: &'a RenderState,
    context: egui::Context,
    target: wgpu::TextureView,
    start: Instant,
}

impl<'a> Screen<'a> {
    fn new(state: &'a RenderState) -> Self {
        let texture = state.device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d { width: SIZE[0], height: SIZE[1], depth_or_array_layers: 1 },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: state.target_format,
            usage: wgpu::TextureUsages::RENDER_ATTACHMENT,
            view_formats: &[],
        });
        Self {
            state,
            context: egui::Context::default(),
            target: texture.create_view(&Default::default()),
            start: Instant::now(),
        }
    }

    fn frame(&self, viewer: &mut Viewer, events: Vec<Event>) -> Result<Duration, Box<dyn Error>> {
        let (RenderState { device, queue, renderer, .. }, began) = (self.state, Instant::now());
        let screen_rect = Some(Rect::from_min_max(Pos2::ZERO, pos2(SIZE[0] as f32, SIZE[1] as f32)));
        let time = Some(self.start.elapsed().as_secs_f64());
        let input = egui::RawInput { screen_rect, time, events, max_texture_side: Some(8192), ..Default::default() };
        let mut output = self.context.run_ui(input, |ui| viewer.show(ui));

        let mut renderer = renderer.write();
        for (id, deltas) in output.textures_delta.set.drain() {
            deltas.iter().for_each(|delta| renderer.update_texture(device, queue, id, delta));
        }
        let meshes = self.context.tessellate(output.shapes, 1.0);
        let screen = ScreenDescriptor { size_in_pixels: SIZE, pixels_per_point: 1.0 };
        let mut encoder = device.create_command_encoder(&Default::default());
        renderer.update_buffers(device, queue, &mut encoder, &meshes, &screen);
        let target = wgpu::RenderPassColorAttachment {
            view: &self.target,
            depth_slice: None,
            resolve_target: None,
            ops: Default::default(),
        };
        let pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(target)],
            ..Default::default()
        });
        renderer.render(&mut pass.forget_lifetime(), &meshes, &screen);
        queue.submit([encoder.finish()]);
        device.poll(wgpu::PollType::wait_indefinitely())?;
        output.textures_delta.free.drain().for_each(|id| renderer.free_texture(&id));
        Ok(began.elapsed())
    }

    /// The sorted times of the frames of a drag.
    fn orbit(&self, viewer: &mut Viewer) -> Result<Vec<Duration>, Box<dyn Error>> {
        while viewer.is_busy() {
            self.frame(viewer, vec![])?;
        }
        let place = |step: usize| pos2(1100.0, 540.0) + 150.0 * egui::Vec2::angled(step as f32 / 30.0);
        let press = Event::PointerButton {
            pos: place(0),
            button: PointerButton::Primary,
            pressed: true,
            modifiers: Default::default(),
        };
        for event in [Event::PointerMoved(place(0)), press, Event::PointerMoved(place(5))] {
            self.frame(viewer, vec![event])?;
        }
        let (mut times, began) = (Vec::new(), Instant::now());
        while began.elapsed().as_secs_f64() < SECONDS {
            times.push(self.frame(viewer, vec![Event::PointerMoved(place(times.len() + 6))])?);
        }
        times.sort();
        Ok(times)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let configuration = WgpuConfiguration::default();
    let instance = pollster::block_on(configuration.wgpu_setup.new_instance());
    let state = pollster::block_on(RenderState::create(
        &configuration,
        &instance,
        None,
        RendererOptions { dithering: false, ..Default::default() },
    ))?;
    let adapter = state.adapter.get_info();
    println!("{} ({}), {} × {}", adapter.name, adapter.backend, SIZE[0], SIZE[1]);

    let counts: Vec<usize> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    for count in if counts.is_empty() { vec![1_000_000] } else { counts } {
        let mut random = SmallRng::seed_from_u64(0);
        let hills = |[x, y]: [f32; 2]| [x, y, 0.08 * (9.0 * x).sin() * (7.0 * y).cos()];
        let points: Vec<[f32; 3]> = (0..count).map(|_| hills(random.random())).collect();
        let folder = tempfile::tempdir()?;
        let options = Options::default()
            .files(vec![folder.path().join("hills.ply")])
            .device(DeviceName::Cpu)
            .view(ViewName::Samples);
        polykern_io::write_points(&options.files[0], &polykern_io::Cloud::from_f32(&points))?;
        for (name, adapter) in [("as the window would", Some(state.clone())), ("CPU draft", None)] {
            let mut viewer = Viewer::new(&options)?;
            viewer.attach(adapter);
            let times = Screen::new(&state).orbit(&mut viewer)?;
            let rate = times.len() as f64 / times.iter().sum::<Duration>().as_secs_f64();
            let [median, slowest] = [times.len() / 2, times.len() - 1].map(|at| format::time(times[at]));
            println!(
                "{:>11} points, {name:20}{rate:7.0} frames a second; median {median}, slowest {slowest}",
                format::count(count)
            );
        }
    }
    Ok(())
}
