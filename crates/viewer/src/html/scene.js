// Turns and zooms the scenes that html/mod.rs writes. It draws as draw/splat.rs does, with no WebGL, because a page
// may have only a few WebGL contexts and a remote desktop often has none.
(() => {
  const RADIANS_PER_PIXEL = 0.007;
  const HELP = "Drag to turn, Shift-drag to pan. Click, then scroll to zoom.";

  const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
  const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
  const mix = (a, p, b, q) => a.map((value, axis) => value * p + b[axis] * q);
  const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
  // A color is red, green and blue from the lowest byte on. A shade is out of 256.
  const shaded = (color, shade) =>
    0xff000000 | ((((color & 0xff00ff) * shade) >>> 8) & 0xff00ff) | ((((color & 0xff00) * shade) >>> 8) & 0xff00);
  const packed = (bytes, at) => 0xff000000 | bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16);

  function element(tag, style, text = "") {
    const made = Object.assign(document.createElement(tag), { textContent: text });
    made.style.cssText = style;
    return made;
  }

  // Gives each layer its positions, in pixels of the first view, and its colors.
  async function unpack(scene) {
    const deflated = new Blob([Uint8Array.from(atob(scene.bytes), (letter) => letter.charCodeAt(0))]);
    const inflated = new Response(deflated.stream().pipeThrough(new DecompressionStream("deflate")));
    const bytes = new Uint8Array(await inflated.arrayBuffer());
    let next = 0;
    const coordinates = (count) => {
      let steps = 0;
      const start = (next += 4 * count) - 4 * count;
      return Float32Array.from({ length: count }, (_, at) => {
        const byte = (plane) => bytes[start + plane * count + at] << (8 * plane);
        const word = byte(0) | byte(1) | byte(2) | byte(3);
        steps = (steps + ((word >>> 1) ^ -(word & 1))) | 0;
        return steps / scene.stepsPerPixel;
      });
    };
    for (const layer of scene.layers) {
      const positions = () => [0, 1, 2].map(() => coordinates(layer.count));
      layer.starts = positions();
      layer.ends = layer.shape === "line" && positions();
      layer.colors = Int32Array.from({ length: layer.colorCount }, () => packed(bytes, (next += 3) - 3));
    }
  }

  class Camera {
    constructor(scene) {
      Object.assign(this, { scene, yaw: 0, pitch: scene.pitch, zoom: 1, target: [0, 0, 0] });
    }

    // The screen's right, its down, and the direction to the viewer.
    axes() {
      const { up, right: first } = this.scene;
      const right = mix(first, Math.cos(this.yaw), cross(up, first), Math.sin(this.yaw));
      const toward = mix(cross(right, up), Math.cos(this.pitch), up, Math.sin(this.pitch));
      return [right, cross(right, toward), toward];
    }

    orbit(x, y) {
      this.yaw -= x * RADIANS_PER_PIXEL;
      this.pitch = clamp(this.pitch + y * RADIANS_PER_PIXEL, -Math.PI / 2, Math.PI / 2);
    }

    // Moves the target by pixels along the three axes.
    move(offset) {
      this.axes().forEach((axis, at) => (this.target = mix(this.target, 1, axis, offset[at] / this.zoom)));
    }

    // Keeps what is at x and y from the pane's center in place.
    zoomAt(factor, x, y) {
      this.move([x, y, 0]);
      this.zoom = clamp(this.zoom * factor, ...this.scene.zoomPowers.map((power) => 2 ** power));
      this.move([-x, -y, 0]);
    }

    // The value for this zoom, from a table with one for each power of two.
    lookUp(table) {
      const place = Math.log2(this.zoom) - this.scene.zoomPowers[0];
      const at = clamp(Math.floor(place), 0, table.length - 2);
      return table[at] + (table[at + 1] - table[at]) * (2 ** (place - at) - 1);
    }
  }

  // The shade of the face of a cube from -1 to 1 that the ray through x and y leaves by, or 0 if it misses.
  function cubeShade([right, down, toward], x, y) {
    let [enters, leaves, face] = [-Infinity, Infinity, 0];
    for (let axis = 0; axis < 3; axis++) {
      const [origin, direction] = [right[axis] * x + down[axis] * y, toward[axis] + 1e-6];
      const exit = (Math.sign(direction) - origin) / direction;
      enters = Math.max(enters, (-Math.sign(direction) - origin) / direction);
      if (exit < leaves) [leaves, face] = [exit, axis];
    }
    return enters > leaves ? 0 : 0.58 + 0.44 * Math.abs(-0.35 * right[face] - 0.75 * down[face] + 0.56 * toward[face]);
  }

  // The x, y and shade of each pixel that one dot or cube covers.
  function sprite(shape, radius, reach, axes) {
    const texels = [];
    for (let row = -reach; row <= reach; row++) {
      for (let column = -reach; column <= reach; column++) {
        const [x, y] = [column / radius, row / radius];
        const ball = shape === "marker" ? 1 - 0.22 * ((x + 0.35) ** 2 + (y + 0.35) ** 2) : 1;
        const shade = shape === "cube" ? cubeShade(axes, x, y) : x * x + y * y <= 1 && ball;
        if (shade) texels.push(column, row, Math.min(shade, 1) * 256);
      }
    }
    return Int32Array.from(texels);
  }

  class Frame {
    constructor(scene, canvas, text) {
      [this.width, this.height] = [canvas.width, canvas.height] = scene.size;
      Object.assign(this, { scene, text, context: canvas.getContext("2d"), image: new ImageData(...scene.size) });
      this.colors = new Int32Array(this.image.data.buffer);
      this.nearness = new Float32Array(this.colors.length);
    }

    draw(camera) {
      this.colors.fill(packed(this.scene.background, 0));
      this.nearness.fill(-Infinity);
      for (const layer of this.scene.layers) this.drawLayer(layer, camera);
      this.light(Math.round(camera.lookUp(this.scene.lighting)));
      this.context.putImageData(this.image, 0, 0);
      this.context.drawImage(this.text, 0, 0);
      if (this.width > 640 * this.scene.density) this.drawRulerAndAxes(camera);
    }

    drawLayer(layer, camera) {
      const { width, colors, nearness } = this;
      const [left, top, right, bottom] = layer.pane;
      const [axes, radius] = [camera.axes(), camera.lookUp(layer.radii)];
      const reach = Math.ceil(radius * (layer.shape === "cube" ? Math.sqrt(3) : 1));
      const texels = sprite(layer.shape, radius, reach, axes);
      const stamp = (x, y, z, color) => {
        if (!(x > left - reach && x < right + reach && y > top - reach && y < bottom + reach)) return;
        for (let at = 0; at < texels.length; at += 3) {
          const column = (x | 0) + texels[at];
          const row = (y | 0) + texels[at + 1];
          const pixel = row * width + column;
          if (column >= left && column < right && row >= top && row < bottom && z >= nearness[pixel]) {
            nearness[pixel] = z;
            colors[pixel] = shaded(color, texels[at + 2]);
          }
        }
      };
      const center = [(left + right) / 2, (top + bottom) / 2, layer.depthBias * radius];
      const project = ([xs, ys, zs]) =>
        axes.map((axis, along) => {
          const [a, b, c] = axis.map((value) => value * camera.zoom);
          const offset = center[along] - dot(axis, camera.target) * camera.zoom;
          return xs.map((x, at) => a * x + b * ys[at] + c * zs[at] + offset);
        });
      const [xs, ys, zs] = project(layer.starts);
      const ends = layer.ends && project(layer.ends);
      for (let at = 0; at < layer.count; at++) {
        const color = layer.colors[at % layer.colorCount];
        if (!ends) {
          stamp(xs[at], ys[at], zs[at], color);
          continue;
        }
        // Only the part of a line inside the pane is walked.
        const [x, y, z] = [xs[at], ys[at], zs[at]];
        const [dx, dy, dz] = [ends[0][at] - x || 1e-6, ends[1][at] - y || 1e-6, ends[2][at] - z];
        const [across, down] = [[(left - x) / dx, (right - x) / dx], [(top - y) / dy, (bottom - y) / dy]];
        const from = Math.max(0, Math.min(...across), Math.min(...down));
        const to = Math.min(1, Math.max(...across), Math.max(...down));
        const step = 1 / Math.max(Math.abs(dx), Math.abs(dy));
        for (let t = from; t <= to; t += step) stamp(x + t * dx, y + t * dy, z + t * dz, color);
      }
    }

    // Eye-dome lighting: a pixel darkens where its neighbours are nearer.
    light(reach) {
      const { width, height, colors, nearness } = this;
      const shadow = (step) => (step > 0 ? step / (step + 4 * reach) : 0);
      for (let y = 0; y < height; y++) {
        const [above, below] = [Math.max(y - reach, 0) * width, Math.min(y + reach, height - 1) * width];
        for (let x = 0, row = y * width; x < width; x++) {
          const own = nearness[row + x];
          if (own === -Infinity) continue;
          const sum =
            shadow(nearness[row + Math.max(x - reach, 0)] - own) +
            shadow(nearness[row + Math.min(x + reach, width - 1)] - own) +
            shadow(nearness[above + x] - own) +
            shadow(nearness[below + x] - own);
          colors[row + x] = shaded(colors[row + x], (256 / (1 + 0.75 * sum)) | 0);
        }
      }
    }

    drawRulerAndAxes(camera) {
      const { context, scene } = this;
      const scale = (scene.pixelsPerUnit * camera.zoom) / scene.density;
      const power = 10 ** Math.floor(Math.log10(110 / scale));
      const length = power * ([5, 2].find((step) => step * power * scale <= 110) ?? 1);
      context.setTransform(scene.density, 0, 0, scene.density, this.width - 16 * scene.density, 0);
      Object.assign(context, { font: "12px sans-serif", textAlign: "right", lineWidth: 2, fillStyle: "#768092" });
      context.fillText(Number(length.toPrecision(1)), 0, 27);
      context.fillRect(-length * scale, 32, length * scale, 1.5);
      const axes = camera.axes();
      for (const axis of [0, 1, 2].sort((a, b) => axes[2][a] - axes[2][b])) {
        const [x, y] = [-35 + 27 * axes[0][axis], 95 + 27 * axes[1][axis]];
        context.fillStyle = context.strokeStyle = ["#f4485c", "#16be96", "#4299f5"][axis];
        context.stroke(new Path2D(`M -35 95 L ${x} ${y}`));
        context.beginPath();
        context.arc(x, y, 7.5, 0, 2 * Math.PI);
        context.fill();
        Object.assign(context, { fillStyle: "black", textAlign: "center" }).fillText("xyz"[axis], x, y + 3);
      }
      context.resetTransform();
    }
  }

  // The title and the legend, with a halo that keeps them readable over the points.
  async function textLayer(scene) {
    const image = Object.assign(new Image(), { src: `data:image/png;base64,${scene.text}` });
    await image.decode();
    const canvas = Object.assign(element("canvas", ""), { width: scene.size[0], height: scene.size[1] });
    const halo = { shadowColor: `rgb(${scene.background})`, shadowBlur: 4 * scene.density };
    const context = Object.assign(canvas.getContext("2d"), halo);
    for (let pass = 0; pass < 8; pass++) context.drawImage(image, 0, 0, ...scene.size);
    return canvas;
  }

  function attach(root) {
    const [scene, still] = [JSON.parse(root.dataset.scene), root.querySelector("img")];
    const stage = element("div", "position:relative;width:fit-content;cursor:grab;touch-action:pan-y");
    const canvas = element("canvas", "position:absolute;inset:0;width:100%;height:100%;opacity:0");
    const bar = element("div", "display:flex;gap:4px;align-items:center;margin-top:3px;font:12px sans-serif");
    const caption = element("span", "margin-left:6px;opacity:0.65", HELP);
    Object.assign(still.style, { display: "block", margin: 0 });
    stage.append(still, canvas);
    root.append(stage, bar);

    // Nothing is unpacked until the user moves the picture, so a long notebook opens quickly.
    let [camera, loading, frame, isQueued, hasMoved] = [new Camera(scene), null, null, false, false];
    const load = async () => {
      const [text] = await Promise.all([textLayer(scene), unpack(scene)]);
      frame = new Frame(scene, canvas, text);
    };
    async function show(moved = true) {
      hasMoved = moved;
      if (isQueued) return;
      isQueued = true;
      if (moved) await (loading ??= load());
      await new Promise(requestAnimationFrame);
      isQueued = false;
      if (hasMoved && !frame) return show();
      if (hasMoved) frame.draw(camera);
      canvas.style.opacity = hasMoved ? 1 : 0;
      caption.textContent = hasMoved ? `${HELP} ${scene.note}` : HELP;
    }
    const reset = () => show(false, (camera = new Camera(scene)));
    const zoom = (factor, x = 0, y = 0) => show(true, camera.zoomAt(factor, x, y));
    const buttons = [["+", "Zoom in", () => zoom(1.5)], ["\u2212", "Zoom out", () => zoom(1 / 1.5)], ["Reset", "Reset", reset]];
    for (const [text, ariaLabel, onclick] of buttons) {
      const style = "min-width:24px;font:inherit;color:inherit;background:none;border:1px solid #8886;border-radius:4px";
      bar.append(Object.assign(element("button", `${style};cursor:pointer`, text), { ariaLabel, onclick }));
    }
    bar.append(caption);

    // The wheel scrolls the notebook, except from a click on the picture until the pointer leaves it.
    let [last, isClicked] = [null, false];
    const magnification = () => scene.size[0] / canvas.clientWidth;
    canvas.onpointerdown = (event) => {
      if (event.button > 1) return;
      event.preventDefault();
      canvas.setPointerCapture(event.pointerId);
      [last, isClicked] = [event, true];
    };
    canvas.onpointermove = (event) => {
      if (last?.pointerId !== event.pointerId) return;
      const [x, y] = [event.clientX - last.clientX, event.clientY - last.clientY];
      last = event;
      if (event.shiftKey || event.buttons & 4) camera.move([-x * magnification(), -y * magnification(), 0]);
      else camera.orbit(x, y);
      show();
    };
    canvas.onlostpointercapture = () => (last = null);
    canvas.onpointerleave = () => (isClicked = false);
    canvas.ondblclick = reset;
    const onWheel = (event) => {
      if (!isClicked && !event.ctrlKey) return;
      event.preventDefault();
      const [x, y] = [event.offsetX, event.offsetY].map((offset) => Math.floor(offset * magnification()));
      const panes = scene.layers.map((layer) => layer.pane);
      const pane = panes.find((pane) => x >= pane[0] && y >= pane[1] && x < pane[2] && y < pane[3]);
      // The camera then turns around the point under the pointer.
      const depth = hasMoved && !isQueued ? frame.nearness[y * frame.width + x] : NaN;
      if (Number.isFinite(depth)) camera.move([0, 0, depth]);
      const factor = Math.exp(-clamp(event.deltaY * (event.deltaMode ? 30 : 1), -200, 200) * 0.0025);
      zoom(factor, ...(pane ? [x - (pane[0] + pane[2]) / 2, y - (pane[1] + pane[3]) / 2] : []));
    };
    canvas.addEventListener("wheel", onWheel, { passive: false });
  }

  // Notebooks run a script from different places, so it looks for the scenes that no other has taken.
  for (const root of document.querySelectorAll(".polykern-scene[data-scene]")) {
    if (!root.querySelector("canvas")) attach(root);
  }
})();
