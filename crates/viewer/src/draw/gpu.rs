//! Draws a [`DrawList`] on the GPU. Points are uploaded once, and a camera move sends only each layer's uniforms.

use eframe::egui_wgpu::RenderState;
use glam::DVec3;
use wgpu::util::{BufferInitDescriptor, DeviceExt};

use super::draw_list::{DrawList, Pass};
use crate::scene::{Color, Colors, Shape};
use crate::shared::Buffer;

/// The most points in one vertex buffer, which keeps it within every GPU's limit.
const CHUNK: usize = 1 << 22;
const COLOR: wgpu::TextureFormat = wgpu::TextureFormat::Rgba8Unorm;
const DEPTH: wgpu::TextureFormat = wgpu::TextureFormat::Depth32Float;

#[derive(Clone, PartialEq)]
enum Source {
    /// Uploaded relative to an origin, so that `f32` keeps a survey's millimetres.
    Positions(Buffer<[f64; 3]>, DVec3),
    Colors(Buffer<Color>),
}

struct Target {
    color: wgpu::TextureView,
    depth: wgpu::TextureView,
}

pub(crate) struct Renderer {
    state: RenderState,
    points: wgpu::RenderPipeline,
    lighting: wgpu::RenderPipeline,
    uploads: Vec<(Source, Vec<wgpu::Buffer>)>,
    target: Target,
    texture: egui::TextureId,
    last: Option<DrawList>,
}

impl Renderer {
    pub fn new(state: RenderState) -> Self {
        let device = &state.device;
        let attributes = wgpu::vertex_attr_array![0 => Float32x3, 1 => Float32x3, 2 => Unorm8x4];
        let buffers = attributes.map(|attribute| [wgpu::VertexAttribute { offset: 0, ..attribute }]);
        let buffers = buffers.each_ref().map(|attributes| {
            let array_stride = attributes[0].format.size();
            Some(wgpu::VertexBufferLayout { array_stride, step_mode: wgpu::VertexStepMode::Instance, attributes })
        });
        let nearest_wins = wgpu::DepthStencilState {
            format: DEPTH,
            depth_write_enabled: Some(true),
            depth_compare: Some(wgpu::CompareFunction::GreaterEqual),
            stencil: Default::default(),
            bias: Default::default(),
        };
        let multiply = wgpu::BlendComponent {
            src_factor: wgpu::BlendFactor::Zero,
            dst_factor: wgpu::BlendFactor::Src,
            operation: wgpu::BlendOperation::Add,
        };
        let darken = wgpu::BlendState { color: multiply, alpha: multiply };
        let points = pipeline(device, wgpu::include_wgsl!("points.wgsl"), &buffers, Some(nearest_wins), None);
        let lighting = pipeline(device, wgpu::include_wgsl!("lighting.wgsl"), &[], None, Some(darken));
        let target = Target::new(device, [1, 1]);
        let texture = state.renderer.write().register_native_texture(device, &target.color, wgpu::FilterMode::Linear);
        Self { state, points, lighting, uploads: Vec::new(), target, texture, last: None }
    }

    /// Draws the list, unless it equals the last one, and returns the texture that holds it.
    pub fn draw(&mut self, draw_list: &DrawList) -> egui::TextureId {
        if self.last.as_ref() == Some(draw_list) {
            return self.texture;
        }
        let device = self.state.device.clone();
        if self.last.replace(draw_list.clone()).is_none_or(|last| last.size != draw_list.size) {
            self.target = Target::new(&device, draw_list.size);
            let mut egui = self.state.renderer.write();
            egui.update_egui_texture_from_wgpu_texture(
                &device,
                &self.target.color,
                wgpu::FilterMode::Linear,
                self.texture,
            );
        }
        let sources: Vec<[Source; 3]> =
            draw_list.passes.iter().map(|pass| sources(pass, draw_list.bounds.center())).collect();
        self.uploads.retain(|(source, _)| sources.as_flattened().contains(source));
        let buffers: Vec<_> = sources.into_iter().map(|sources| sources.map(|source| self.upload(source))).collect();

        let mut encoder = device.create_command_encoder(&Default::default());
        self.draw_points(&mut encoder, draw_list, &buffers);
        if draw_list.lighting > 0 {
            let uniforms = self.uniforms(&[draw_list.lighting as f32, depth_range(draw_list) as f32, 0.0, 0.0]);
            let resources = [wgpu::BindingResource::TextureView(&self.target.depth), uniforms.as_entire_binding()];
            let mut commands = self.target.begin(&mut encoder, false);
            commands.set_pipeline(&self.lighting);
            commands.set_bind_group(0, &self.bind(&self.lighting, resources), &[]);
            commands.draw(0..4, 0..1);
        }
        self.state.queue.submit([encoder.finish()]);
        self.texture
    }

    fn draw_points(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        draw_list: &DrawList,
        buffers: &[[Vec<wgpu::Buffer>; 3]],
    ) {
        let mut commands = self.target.begin(encoder, true);
        commands.set_pipeline(&self.points);
        for (pass, buffers) in draw_list.passes.iter().zip(buffers) {
            let [columns, rows] = &pass.clip;
            commands.set_scissor_rect(columns.start as u32, rows.start as u32, columns.len() as u32, rows.len() as u32);
            let uniforms = self.uniforms(&pass_uniforms(draw_list, pass));
            commands.set_bind_group(0, &self.bind(&self.points, [uniforms.as_entire_binding()]), &[]);
            for (chunk, first) in (0..pass.layer.len()).step_by(CHUNK).enumerate() {
                (0..).zip(buffers).for_each(|(slot, chunks)| commands.set_vertex_buffer(slot, chunks[chunk].slice(..)));
                commands.draw(0..4, 0..CHUNK.min(pass.layer.len() - first) as u32);
            }
        }
    }

    fn upload(&mut self, source: Source) -> Vec<wgpu::Buffer> {
        if let Some((_, buffers)) = self.uploads.iter().find(|(known, _)| *known == source) {
            return buffers.clone();
        }
        let buffer = |contents: &[u8]| {
            self.state.device.create_buffer_init(&BufferInitDescriptor {
                label: None,
                contents,
                usage: wgpu::BufferUsages::VERTEX,
            })
        };
        let buffers: Vec<wgpu::Buffer> = match &source {
            Source::Colors(colors) => colors.chunks(CHUNK).map(|chunk| buffer(chunk.as_flattened())).collect(),
            Source::Positions(positions, origin) => {
                let relative = |point: &[f64; 3]| (DVec3::from(*point) - origin).as_vec3().to_array();
                let chunks = positions.chunks(CHUNK).map(|chunk| chunk.iter().map(relative).collect::<Vec<_>>());
                chunks.map(|chunk| buffer(bytemuck::cast_slice(&chunk))).collect()
            }
        };
        self.uploads.push((source, buffers.clone()));
        buffers
    }

    fn uniforms(&self, values: &[f32]) -> wgpu::Buffer {
        let contents = bytemuck::cast_slice(values);
        self.state.device.create_buffer_init(&BufferInitDescriptor {
            label: None,
            contents,
            usage: wgpu::BufferUsages::UNIFORM,
        })
    }

    fn bind<const N: usize>(
        &self,
        pipeline: &wgpu::RenderPipeline,
        resources: [wgpu::BindingResource; N],
    ) -> wgpu::BindGroup {
        let entries: Vec<_> =
            (0..).zip(resources).map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource }).collect();
        let layout = &pipeline.get_bind_group_layout(0);
        self.state.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
    }
}

/// The starts, ends and colours of a layer. With a solid colour the shader ignores the third.
fn sources(pass: &Pass, origin: DVec3) -> [Source; 3] {
    let [starts, ends] =
        [&pass.layer.points, pass.layer.ends()].map(|points| Source::Positions(points.clone(), origin));
    let colors = match &pass.layer.colors {
        Colors::Each(colors) => Source::Colors(colors.clone()),
        Colors::Solid(_) => starts.clone(),
    };
    [starts, ends, colors]
}

/// The range of depths, in pixels, that the depth buffer's 0 to 1 covers.
fn depth_range(draw_list: &DrawList) -> f64 {
    draw_list.bounds.size() * draw_list.passes.first().map_or(0.0, |pass| pass.projection.scale) + 400.0
}

/// The shader's `Pass`.
fn pass_uniforms(draw_list: &DrawList, pass: &Pass) -> Vec<f32> {
    let projection = &pass.projection;
    let center = projection.project(draw_list.bounds.center());
    let (to_pixels, to_scene) = (projection.axes * projection.scale, projection.axes.transpose());
    let columns = [0, 1, 2]
        .map(|axis| to_pixels.col(axis))
        .into_iter()
        .chain([center])
        .chain([0, 1, 2].map(|axis| to_scene.col(axis)));
    let solid = if let Colors::Solid(color) = pass.layer.colors { color } else { [0; 4] };
    let shape = match pass.layer.shape {
        Shape::Dot(_) | Shape::SmallDot => 0.0,
        Shape::Marker => 1.0,
        Shape::Line => 2.0,
        Shape::Cube(_) => 3.0,
    };
    let (across, [low, high]) = draw_list.slice.map_or((DVec3::ZERO, [0.0; 2]), |slice| {
        let axis = slice.axis as usize;
        (DVec3::AXES[axis], slice.range.map(|end| end - draw_list.bounds.center()[axis]))
    });
    let rest = [
        solid.map(|channel| f64::from(channel) / 255.0),
        pass.face_shades().extend(shape).into(),
        [
            draw_list.size[0] as f64,
            draw_list.size[1] as f64,
            center.z - pass.depth_bias,
            depth_range(draw_list).recip(),
        ],
        [pass.radius, pass.reach(), pass.layer.progress, low],
        across.extend(high).into(),
    ];
    columns.map(|column| column.extend(0.0).into()).chain(rest).flatten().map(|value| value as f32).collect()
}

fn pipeline(
    device: &wgpu::Device,
    shader: wgpu::ShaderModuleDescriptor,
    buffers: &[Option<wgpu::VertexBufferLayout>],
    depth_stencil: Option<wgpu::DepthStencilState>,
    blend: Option<wgpu::BlendState>,
) -> wgpu::RenderPipeline {
    let module = &device.create_shader_module(shader);
    let targets = &[Some(wgpu::ColorTargetState { blend, ..COLOR.into() })];
    device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
        label: None,
        layout: None,
        vertex: wgpu::VertexState { module, entry_point: None, compilation_options: Default::default(), buffers },
        fragment: Some(wgpu::FragmentState {
            module,
            entry_point: None,
            compilation_options: Default::default(),
            targets,
        }),
        primitive: wgpu::PrimitiveState { topology: wgpu::PrimitiveTopology::TriangleStrip, ..Default::default() },
        depth_stencil,
        multisample: Default::default(),
        multiview_mask: None,
        cache: None,
    })
}

impl Target {
    fn new(device: &wgpu::Device, [width, height]: [usize; 2]) -> Self {
        let [color, depth] = [COLOR, DEPTH].map(|format| {
            let texture = device.create_texture(&wgpu::TextureDescriptor {
                label: None,
                size: wgpu::Extent3d { width: width as u32, height: height as u32, depth_or_array_layers: 1 },
                mip_level_count: 1,
                sample_count: 1,
                dimension: wgpu::TextureDimension::D2,
                format,
                usage: wgpu::TextureUsages::RENDER_ATTACHMENT
                    | wgpu::TextureUsages::TEXTURE_BINDING
                    | wgpu::TextureUsages::COPY_SRC,
                view_formats: &[],
            });
            texture.create_view(&Default::default())
        });
        Self { color, depth }
    }

    /// The first pass clears the colours and tests depth. The second draws over them.
    fn begin<'a>(&self, encoder: &'a mut wgpu::CommandEncoder, first: bool) -> wgpu::RenderPass<'a> {
        let store = wgpu::StoreOp::Store;
        let load = if first { wgpu::LoadOp::Clear(wgpu::Color::TRANSPARENT) } else { wgpu::LoadOp::Load };
        let ops = wgpu::Operations { load, store };
        let depth_ops = Some(wgpu::Operations { load: wgpu::LoadOp::Clear(0.0), store });
        encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                view: &self.color,
                depth_slice: None,
                resolve_target: None,
                ops,
            })],
            depth_stencil_attachment: first.then_some(wgpu::RenderPassDepthStencilAttachment {
                view: &self.depth,
                depth_ops,
                stencil_ops: None,
            }),
            ..Default::default()
        })
    }
}

#[cfg(test)]
mod tests;
