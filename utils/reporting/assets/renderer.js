// Draws shaded points with an orthographic camera. One WebGL context serves the plan, the 3D view and the profile.

const MODES = ["prediction", "truth", "errors", "confidence", "height", "color"];
const OTHER_COLOR = [150, 150, 150];
const ERROR_COLORS = { wrong: [227, 26, 28], right: [190, 216, 236], "not scored": OTHER_COLOR };
const MIN_RAMP_CONFIDENCE = 40;
const RAMPS = {
  confidence: [[90, 10, 100], [205, 40, 70], [248, 130, 50], [250, 210, 130], [200, 214, 226]],
  height: [[68, 80, 160], [45, 145, 165], [95, 195, 125], [225, 220, 80], [250, 245, 225]],
};
const BACKGROUND_COLOR = [247, 248, 250];
const UNBOUNDED = 1e30;

const formatGlslColor = (color) => `vec3(${color}) / 255.0`;

const POINT_VERTEX_SHADER = `#version 300 es
in vec3 position, labels, rgb;  // labels: the predicted class, the true class and the confidence in percent.
uniform vec3 center, right, up, forward, ramp[5];
uniform vec2 clipScale, heightRange;
uniform vec4 excludedBox;
uniform vec2 slabSize;
uniform float maxZ, pointSize, fade;
uniform int mode;
uniform sampler2D palette;  // The alpha of a hidden class is 0.
out vec3 color;
out float depth;

vec3 sampleRamp(float fraction) {
  float position = 4.0 * clamp(fraction, 0.0, 0.9999);
  return mix(ramp[int(position)], ramp[int(position) + 1], fract(position));
}

void main() {
  bool usesTruth = mode == ${MODES.indexOf("truth")} || mode == ${MODES.indexOf("errors")};
  vec4 classColor = texelFetch(palette, ivec2(usesTruth ? labels.y : labels.x, 0), 0);
  color = classColor.rgb;
  if (mode == ${MODES.indexOf("errors")}) {
    color = labels.x == labels.y ? ${formatGlslColor(ERROR_COLORS.right)} : ${formatGlslColor(ERROR_COLORS.wrong)};
    if (labels.y == 255.0) color = ${formatGlslColor(OTHER_COLOR)};
  }
  if (mode == ${MODES.indexOf("confidence")}) {
    color = sampleRamp((labels.z - float(${MIN_RAMP_CONFIDENCE})) / float(${100 - MIN_RAMP_CONFIDENCE}));
  }
  if (mode == ${MODES.indexOf("height")}) color = sampleRamp((position.z - heightRange.x) / heightRange.y);
  if (mode == ${MODES.indexOf("color")}) color = rgb / 255.0;
  color = mix(color, vec3(0.95), fade);

  vec3 offset = position - center;
  vec2 planar = vec2(dot(offset, right), dot(offset, up));
  depth = dot(offset, forward);
  bool isExcluded = all(greaterThan(position.xy, excludedBox.xy)) && all(lessThan(position.xy, excludedBox.zw));
  bool isInSlab = abs(planar.x) <= slabSize.x / 2.0 && abs(depth) <= slabSize.y / 2.0;
  bool isVisible = classColor.a > 0.0 && position.z <= maxZ && isInSlab && !isExcluded;
  gl_Position = isVisible ? vec4(planar * clipScale, 0.0, 1.0) : vec4(2.0, 2.0, 2.0, 1.0);
  gl_PointSize = pointSize;
}`;

const POINT_FRAGMENT_SHADER = `#version 300 es
precision highp float;
in vec3 color;
in float depth;
uniform float depthRange, pointRadius;
out vec4 colorAndDepth;

void main() {
  vec2 offset = 2.0 * gl_PointCoord - 1.0;
  if (dot(offset, offset) > 1.0) discard;
  // Paraboloids intersect halfway between their centres, so overlapping points keep edges sharp.
  gl_FragDepth = 0.5 + (depth + 2.0 * pointRadius * dot(offset, offset)) / depthRange;
  colorAndDepth = vec4(color, depth);
}`;

const SHADING_VERTEX_SHADER = `#version 300 es
in vec2 position;
void main() { gl_Position = vec4(position, 0.0, 1.0); }`;

// Eye-dome lighting darkens pixels that lie behind their neighbours. A light from the top left separates roof faces.
const SHADING_FRAGMENT_SHADER = `#version 300 es
precision highp float;
uniform sampler2D points;
uniform float radius, pixelsPerMeter, strength;
out vec4 color;

void main() {
  vec2 size = vec2(textureSize(points, 0));
  vec4 pixel = texture(points, gl_FragCoord.xy / size);
  if (pixel.r < 0.0) {
    color = vec4(${formatGlslColor(BACKGROUND_COLOR)}, 1.0);
    return;
  }
  float occlusion = 0.0, shadow = 0.0;
  for (int index = 0; index < 16; index++) {
    float angle = radians(22.5 * float(index));
    vec2 direction = vec2(cos(angle), sin(angle));
    float distance = radius * (index % 2 == 0 ? 1.0 : 2.0);
    vec4 neighbor = texture(points, (gl_FragCoord.xy + distance * direction) / size);
    float slope = neighbor.r < 0.0 ? 0.0 : (pixel.a - neighbor.a) * pixelsPerMeter / distance;
    occlusion += max(atan(0.5 * slope), 0.0) / 16.0;
    shadow += atan(2.0 * slope) * dot(direction, vec2(-0.707, 0.707)) / 16.0;
  }
  float brightness = exp(-0.95 * occlusion) * min(1.0 - 0.42 * shadow, 1.08);
  color = vec4(pixel.rgb * mix(1.0, brightness, strength), 1.0);
}`;

// Maps plan coordinates to the CSS pixels of a canvas.
class Camera {
  center = [0, 0, 0];
  scale = 1; // Pixels per metre.
  verticalExaggeration = 1;

  // `azimuth` is the viewing direction, clockwise from the y axis, and `elevation` is above the horizon, in radians.
  constructor(canvas, azimuth, elevation) {
    this.canvas = canvas;
    this.orient(azimuth, elevation);
  }

  orient(azimuth, elevation) {
    Object.assign(this, { azimuth, elevation });
    const [sin, cos] = [Math.sin(azimuth), Math.cos(azimuth)];
    this.right = [cos, -sin, 0];
    this.up = [sin * Math.sin(elevation), cos * Math.sin(elevation), Math.cos(elevation)];
    this.forward = [sin * Math.cos(elevation), cos * Math.cos(elevation), -Math.sin(elevation)];
  }

  project(xyz) {
    const offset = subtract(xyz, this.center);
    return [
      this.canvas.clientWidth / 2 + this.scale * dot(offset, this.right),
      this.canvas.clientHeight / 2 - this.scale * this.verticalExaggeration * dot(offset, this.up),
    ];
  }

  // Returns the point at pixel [x, y] in the plane through `center` that faces the camera.
  unproject([x, y]) {
    const rightOffset = (x - this.canvas.clientWidth / 2) / this.scale;
    const upOffset = (this.canvas.clientHeight / 2 - y) / (this.scale * this.verticalExaggeration);
    return add(this.center, add(multiply(this.right, rightOffset), multiply(this.up, upOffset)));
  }

  // Centres `box`, and scales it to leave `padding` pixels on each side.
  fitBox(box, padding) {
    const computeExtent = (direction) => Math.max(dot(box.size, direction.map(Math.abs)), 0.1);
    this.center = box.center;
    this.scale = Math.min(
      (this.canvas.clientWidth - 2 * padding) / computeExtent(this.right),
      (this.canvas.clientHeight - 2 * padding) / computeExtent(this.up),
    );
  }

  pan(fromPixel, toPixel) {
    this.center = add(this.center, subtract(this.unproject(fromPixel), this.unproject(toPixel)));
  }

  zoom(pixel, factor) {
    const anchor = this.unproject(pixel);
    this.scale = clamp(this.scale * factor, 1e-5, 1e5);
    this.pan(this.project(anchor), pixel);
  }

  isBoxInView(box) {
    const pixels = box.corners.map((corner) => this.project(corner));
    return [this.canvas.clientWidth, this.canvas.clientHeight].every(
      (size, axis) => pixels.some((pixel) => pixel[axis] > 0) && pixels.some((pixel) => pixel[axis] < size),
    );
  }
}

class Renderer {
  #buffers = new Map(); // By decoded sample.

  constructor() {
    const gl = new OffscreenCanvas(1, 1).getContext("webgl2", { antialias: false, depth: false });
    if (!gl?.getExtension("EXT_color_buffer_float")) throw new Error("this browser does not provide WebGL 2");
    this.gl = gl;
    this.pointProgram = twgl.createProgramInfo(gl, [POINT_VERTEX_SHADER, POINT_FRAGMENT_SHADER]);
    this.shadingProgram = twgl.createProgramInfo(gl, [SHADING_VERTEX_SHADER, SHADING_FRAGMENT_SHADER]);
    this.triangle = twgl.createBufferInfoFromArrays(gl, { position: { numComponents: 2, data: [-1, -1, 3, -1, -1, 3] } });
    this.attachments = [
      { internalFormat: gl.RGBA32F, minMag: gl.NEAREST },
      { internalFormat: gl.DEPTH_COMPONENT32F, minMag: gl.NEAREST, attachmentPoint: gl.DEPTH_ATTACHMENT },
    ];
    this.framebuffer = twgl.createFramebufferInfo(gl, this.attachments, 1, 1);
    this.palette = twgl.createTexture(gl, { width: 1, height: 1, minMag: gl.NEAREST });
  }

  // Sets the mode, and the [red, green, blue, alpha] bytes of all 256 class indices.
  setStyle(mode, classColors) {
    this.mode = mode;
    const options = { width: classColors.length, height: 1 };
    twgl.setTextureFromArray(this.gl, this.palette, Uint8Array.from(classColors.flat()), options);
  }

  // Fills the camera's canvas, and returns its 2D context scaled to CSS pixels.
  // Each layer has `points` and `heightRange`, and optionally `maxZ`, `fade` and an `excludedBox`.
  // `slabSize` limits the width and depth of the drawn volume, in metres; `maxPointSize` is in CSS pixels.
  drawLayers(camera, layers, { slabSize = [UNBOUNDED, UNBOUNDED], maxPointSize = 28, shading = 1 } = {}) {
    const { gl, pointProgram, shadingProgram, framebuffer } = this;
    const { canvas, center, right, up, forward, scale } = camera;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.ceil(size * devicePixelRatio) || 1);
    for (const target of [canvas, gl.canvas]) Object.assign(target, { width, height });
    twgl.resizeFramebufferInfo(gl, framebuffer, this.attachments, width, height);
    twgl.bindFramebufferInfo(gl, framebuffer);
    gl.clearBufferfv(gl.COLOR, 0, [-1, 0, 0, 0]); // A negative red marks the background.
    gl.clear(gl.DEPTH_BUFFER_BIT);
    gl.enable(gl.DEPTH_TEST);

    const visibleLayers = layers.filter((layer) => camera.isBoxInView(layer.points.box));
    const getPointSize = (layer) => clamp(1.6 * layer.points.spacing * scale, 2, maxPointSize);
    const depths = visibleLayers.map(({ points: { box } }) => Math.hypot(...subtract(box.center, center)) + Math.hypot(...box.size));
    gl.useProgram(pointProgram.program);
    twgl.setUniforms(pointProgram, {
      center, right, up, forward, slabSize,
      clipScale: [2 * scale / canvas.clientWidth, 2 * scale * camera.verticalExaggeration / canvas.clientHeight],
      depthRange: 2 * (Math.max(0, ...depths) + maxPointSize / scale),
      mode: MODES.indexOf(this.mode),
      ramp: multiply((RAMPS[this.mode] ?? RAMPS.height).flat(), 1 / 255),
      palette: this.palette,
    });
    for (const layer of visibleLayers) {
      const { excludedBox } = layer;
      twgl.setUniforms(pointProgram, {
        pointSize: getPointSize(layer) * devicePixelRatio,
        pointRadius: getPointSize(layer) / (2 * scale),
        maxZ: Math.min(layer.maxZ ?? Infinity, UNBOUNDED),
        fade: layer.fade ?? 0,
        heightRange: layer.heightRange,
        excludedBox: excludedBox ? [...excludedBox.low.slice(0, 2), ...excludedBox.high.slice(0, 2)] : [0, 0, 0, 0],
      });
      const buffer = this.#getBuffer(layer.points);
      twgl.setBuffersAndAttributes(gl, pointProgram, buffer);
      twgl.drawBufferInfo(gl, buffer, gl.POINTS);
    }

    twgl.bindFramebufferInfo(gl, null);
    gl.disable(gl.DEPTH_TEST);
    gl.useProgram(shadingProgram.program);
    const pointSize = Math.min(maxPointSize, ...visibleLayers.map(getPointSize));
    twgl.setUniforms(shadingProgram, {
      points: framebuffer.attachments[0],
      radius: Math.max(0.5 * pointSize, 1.2) * devicePixelRatio,
      pixelsPerMeter: scale * devicePixelRatio,
      strength: shading,
    });
    twgl.setBuffersAndAttributes(gl, shadingProgram, this.triangle);
    twgl.drawBufferInfo(gl, this.triangle);

    const context = canvas.getContext("2d");
    context.drawImage(gl.canvas, 0, 0);
    context.scale(devicePixelRatio, devicePixelRatio);
    return context;
  }

  #getBuffer(points) {
    if (!this.#buffers.has(points)) {
      const describeArray = (data) => ({ data, numComponents: 3, normalize: false });
      const arrays = { position: describeArray(points.xyz), labels: describeArray(points.labels), rgb: describeArray(points.rgb) };
      this.#buffers.set(points, twgl.createBufferInfoFromArrays(this.gl, arrays));
    }
    return this.#buffers.get(points);
  }
}
