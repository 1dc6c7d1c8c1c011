// Dots, lines and cubes, each a flat quad at its centre's depth. splat.rs does the same on the CPU.

struct Pass {
    // Columns: to pixels and nearness, from a position relative to the scene's centre.
    to_pixels: mat4x4<f32>,
    // Columns: the screen's right, its down and the way to the viewer.
    to_scene: mat3x3<f32>,
    // With an opacity of 0, each instance has its own colour.
    solid: vec4<f32>,
    face_shades: vec3<f32>,
    shape: f32,
    size: vec2<f32>,
    // Depth is 0.5 at the nearness depth.x, and grows by depth.y with each pixel.
    depth: vec2<f32>,
    radius: f32,
    reach: f32,
    progress: f32,
    // Only what lies from slice_low to slice_high along slice_axis is drawn. With no slice, all three are zero.
    slice_low: f32,
    slice_axis: vec3<f32>,
    slice_high: f32,
}

const MARKER = 1.0;
const LINE = 2.0;
const CUBE = 3.0;

@group(0) @binding(0) var<uniform> layer: Pass;

struct Corner {
    @builtin(position) clip: vec4<f32>,
    @location(0) place: vec2<f32>,
    @location(1) color: vec3<f32>,
}

@vertex
fn vertex(
    @builtin(vertex_index) index: u32,
    @location(0) start: vec3<f32>,
    @location(1) end: vec3<f32>,
    @location(2) color: vec4<f32>,
) -> Corner {
    let here = dot(mix(start, end, layer.progress), layer.slice_axis);
    let there = select(here, dot(end, layer.slice_axis), layer.shape == LINE);
    if max(here, there) < layer.slice_low || min(here, there) > layer.slice_high {
        // The four corners coincide, and cover no pixel.
        return Corner(vec4(0.0, 0.0, 0.0, 1.0), vec2(0.0), vec3(0.0));
    }
    let corner = vec2(f32(index & 1u), f32(index >> 1u)) * 2.0 - 1.0;
    let first = (layer.to_pixels * vec4(start, 1.0)).xyz;
    let last = (layer.to_pixels * vec4(end, 1.0)).xyz;
    var seen = mix(first, last, layer.progress) + vec3(corner * layer.reach, 0.0);
    var place = corner * layer.reach / layer.radius;
    if layer.shape == LINE {
        let along = normalize(last.xy - first.xy + vec2(1e-6, 0.0));
        seen = select(first, last, corner.x > 0.0) + vec3(vec2(-along.y, along.x) * corner.y * layer.radius, 0.0);
        place = vec2(0.0);
    }
    let depth = clamp(0.5 + (seen.z - layer.depth.x) * layer.depth.y, 1e-6, 1.0);
    let flat = seen.xy / layer.size * 2.0 - 1.0;
    return Corner(vec4(flat.x, -flat.y, depth, 1.0), place, select(color.rgb, layer.solid.rgb, layer.solid.a > 0.0));
}

@fragment
fn fragment(in: Corner) -> @location(0) vec4<f32> {
    var shade = 1.0;
    if layer.shape == CUBE {
        let origin = layer.to_scene * vec3(in.place, 0.0);
        let direction = layer.to_scene[2] + 1e-6;
        let leaves = (sign(direction) - origin) / direction;
        let enters = (-sign(direction) - origin) / direction;
        let exit = min(leaves.x, min(leaves.y, leaves.z));
        if max(enters.x, max(enters.y, enters.z)) > exit {
            discard;
        }
        let shades = layer.face_shades;
        shade = select(select(shades.z, shades.y, leaves.y == exit), shades.x, leaves.x == exit);
    } else if dot(in.place, in.place) > 1.0 {
        discard;
    } else if layer.shape == MARKER {
        shade = 1.0 - 0.22 * dot(in.place + 0.35, in.place + 0.35);
    }
    return vec4(in.color * min(shade, 1.0), 1.0);
}
