// Eye-dome lighting: multiplies each pixel by less where its neighbours are nearer.

@group(0) @binding(0) var depths: texture_2d<f32>;
// x: how far the neighbours are, in pixels. y: the pixels in a unit of depth.
@group(0) @binding(1) var<uniform> lighting: vec4<f32>;

@vertex
fn vertex(@builtin(vertex_index) index: u32) -> @builtin(position) vec4<f32> {
    return vec4(vec2(f32(index & 1u), f32(index >> 1u)) * 2.0 - 1.0, 0.0, 1.0);
}

fn nearness(pixel: vec2<f32>) -> f32 {
    let inside = clamp(vec2<i32>(pixel), vec2(0), vec2<i32>(textureDimensions(depths)) - 1);
    return textureLoad(depths, inside, 0).x * lighting.y;
}

@fragment
fn fragment(@builtin(position) pixel: vec4<f32>) -> @location(0) vec4<f32> {
    let across = vec2(lighting.x, 0.0);
    let around = vec4(
        nearness(pixel.xy - across),
        nearness(pixel.xy + across),
        nearness(pixel.xy - across.yx),
        nearness(pixel.xy + across.yx),
    );
    let steps = max(around - nearness(pixel.xy), vec4(0.0));
    let shadow = dot(steps / (steps + 4.0 * lighting.x), vec4(1.0));
    return vec4(vec3(1.0 / (1.0 + 0.75 * shadow)), 1.0);
}
