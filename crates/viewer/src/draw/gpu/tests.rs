use eframe::egui_wgpu::{RendererOptions, WgpuConfiguration};
use egui::{Pos2, Rect, vec2};
use ndarray::Array2;

use super::*;
use crate::draw::camera::Camera;
use crate::draw::draw_list::PointStyle;
use crate::scene::{Axis, Slice};
use crate::{Scene, plot};

const SIDE: usize = 512;

fn renderer() -> Renderer {
    let configuration = WgpuConfiguration::default();
    let instance = pollster::block_on(configuration.wgpu_setup.new_instance());
    Renderer::new(
        pollster::block_on(RenderState::create(&configuration, &instance, None, RendererOptions::default())).unwrap(),
    )
}

fn draw_list(scene: &Scene, camera: &Camera) -> DrawList {
    DrawList::new(scene, camera, PointStyle::default(), Rect::from_min_size(Pos2::ZERO, vec2(256.0, 256.0)), 2.0)
}

fn read_back(renderer: &Renderer) -> Vec<u8> {
    let RenderState { device, queue, .. } = &renderer.state;
    let usage = wgpu::BufferUsages::COPY_DST | wgpu::BufferUsages::MAP_READ;
    let buffer = device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: (4 * SIDE * SIDE) as u64,
        usage,
        mapped_at_creation: false,
    });
    let layout = wgpu::TexelCopyBufferLayout { bytes_per_row: Some(4 * SIDE as u32), ..Default::default() };
    let (mut encoder, texture) = (device.create_command_encoder(&Default::default()), renderer.target.color.texture());
    encoder.copy_texture_to_buffer(
        texture.as_image_copy(),
        wgpu::TexelCopyBufferInfo { buffer: &buffer, layout },
        texture.size(),
    );
    queue.submit([encoder.finish()]);
    buffer.map_async(wgpu::MapMode::Read, .., Result::unwrap);
    device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    buffer.get_mapped_range(..).unwrap().to_vec()
}

/// The mean of each channel in each block of 16 × 16 pixels. The CPU snaps a dot to a pixel, and the GPU does not.
fn blocks(pixels: &[u8]) -> Vec<f64> {
    let mut means = vec![0.0; pixels.len() / 256];
    for (at, &value) in pixels.iter().enumerate() {
        let (x, y) = (at / 4 % SIDE, at / 4 / SIDE);
        means[(y / 16 * (SIDE / 16) + x / 16) * 4 + at % 4] += f64::from(value) / 256.0;
    }
    means
}

/// A spiral of a few centimetres, at survey coordinates.
fn spiral(turn: f64) -> Array2<f64> {
    let point =
        |t: f64| [5_400_000.0 + 0.002 * t * (t + turn).cos(), 600_000.0 + 0.002 * t * (t + turn).sin(), 0.001 * t];
    (0..300).map(|at| point(f64::from(at) / 20.0)).collect::<Vec<_>>().into()
}

#[test]
#[ignore = "needs a graphics adapter"]
fn the_shaders_draw_what_the_cpu_draws() {
    let cells = Array2::from_shape_fn((30, 3), |(at, axis)| [at / 12, at % 3, at / 3 % 4][axis]);
    let every: Vec<usize> = (0..300).collect();
    let sliced_side_by_side = |mut scene: Scene| {
        (scene.panes, scene.layers[1].pane) = (vec![String::new(); 2], 1);
        Scene { slice: Some(Slice { axis: Axis::X, range: [5_399_999.99, 5_400_000.005] }), ..scene }
    };
    let scenes = [
        plot::samples(&spiral(0.0), &every).map(sliced_side_by_side),
        plot::samples(&spiral(0.0), &[0, 150, 299]),
        plot::matching(&spiral(0.0), &spiral(0.7), &every),
        plot::voxels(&cells),
    ];
    let mut renderer = renderer();
    for scene in scenes.map(Result::unwrap) {
        let draw_list = draw_list(&scene, &Camera::new(&scene));
        renderer.draw(&draw_list);
        let [gpu, cpu] = [
            &read_back(&renderer)[..],
            crate::draw::splat::draw(&draw_list, usize::MAX, egui::Color32::TRANSPARENT).as_raw(),
        ]
        .map(blocks);
        let difference: f64 = gpu.iter().zip(&cpu).map(|(gpu, cpu)| (gpu - cpu).abs()).sum();
        let total: f64 = cpu.iter().sum();
        assert!(difference < 0.1 * total, "{scene:?} differs by {difference} of {total}");
    }
}

#[test]
#[ignore = "needs a graphics adapter"]
fn a_camera_move_uploads_no_points() {
    let scene = plot::samples(&spiral(0.0), &[0, 299]).unwrap();
    let (mut renderer, mut camera) = (renderer(), Camera::new(&scene));
    renderer.draw(&draw_list(&scene, &camera));
    let (uploads, before) = (renderer.uploads.clone(), read_back(&renderer));
    camera.orbit(vec2(50.0, 20.0));
    renderer.draw(&draw_list(&scene, &camera));
    assert!(renderer.uploads == uploads && read_back(&renderer) != before);
}
