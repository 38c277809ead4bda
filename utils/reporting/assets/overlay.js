// Lines, labels and axes over the rendered points, in CSS pixels.

const TEXT_COLOR = "#1c2330";
const ACCENT_COLOR = "#1f5fd0";
const MARKER_RADIUS = 9;
const AXIS_MARGIN = 20;

// Returns the smallest of 1, 2 or 5 times a power of ten that is at least `value`.
function roundUpToStep(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return Number((power * [1, 2, 5, 10].find((factor) => factor * power >= value)).toPrecision(1));
}

// Returns the round values between `start` and `stop` that are at least `minStep` apart, with their texts.
function computeTicks(start, stop, minStep) {
  const step = roundUpToStep(minStep);
  const first = Math.ceil(Math.min(start, stop) / step);
  const count = Math.floor(Math.max(start, stop) / step) - first + 1;
  const decimals = clamp(-Math.floor(Math.log10(step)), 0, 12);
  return Array.from({ length: count }, (_, index) => (first + index) * step).map((value) => [value, value.toFixed(decimals)]);
}

const formatLength = (meters) => (meters >= 1000 ? `${meters / 1000} km` : `${meters} m`);

class Overlay {
  constructor(context) {
    this.context = context;
    this.width = context.canvas.clientWidth;
    this.height = context.canvas.clientHeight;
    Object.assign(context, { font: "11px system-ui, sans-serif", textBaseline: "middle", lineJoin: "round" });
  }

  // Draws a line through `pixels`. Its white outline keeps it visible on any colour.
  drawLine(pixels, { color = TEXT_COLOR, width = 1, isClosed = false, hasOutline = true } = {}) {
    const { context } = this;
    context.beginPath();
    for (const pixel of pixels) context.lineTo(...pixel);
    if (isClosed) context.closePath();
    if (hasOutline) Object.assign(context, { strokeStyle: "#ffffffcc", lineWidth: width + 2 }).stroke();
    Object.assign(context, { strokeStyle: color, lineWidth: width }).stroke();
  }

  // Draws the horizontal outline of `box` at its centre's height.
  drawBox(camera, { low, high, center }, style) {
    const corners = [[low, low], [high, low], [high, high], [low, high]];
    this.drawLine(corners.map(([x, y]) => camera.project([x[0], y[1], center[2]])), { ...style, isClosed: true });
  }

  drawText(text, pixel, { align = "center", isVertical = false } = {}) {
    const { context } = this;
    context.save();
    context.translate(...pixel);
    if (isVertical) context.rotate(-Math.PI / 2);
    Object.assign(context, { textAlign: align, fillStyle: TEXT_COLOR, strokeStyle: "#ffffffd0", lineWidth: 3 });
    context.strokeText(text, 0, 0);
    context.fillText(text, 0, 0);
    context.restore();
  }

  // Draws `text` in a circle, which is white unless it has a `fillColor`.
  drawMarker(text, pixel, fillColor) {
    const { context } = this;
    context.beginPath();
    context.arc(...pixel, MARKER_RADIUS, 0, 2 * Math.PI);
    Object.assign(context, { fillStyle: fillColor ?? "#ffffffe6", strokeStyle: fillColor ? "white" : TEXT_COLOR, lineWidth: 1 });
    context.fill();
    context.stroke();
    Object.assign(context, { fillStyle: fillColor ? "white" : TEXT_COLOR, textAlign: "center" });
    context.fillText(text, pixel[0], pixel[1] + 0.5);
  }

  drawScaleBar(pixelsPerMeter) {
    const meters = roundUpToStep(45 / pixelsPerMeter);
    const [right, y] = [this.width - 12, 16];
    const left = right - meters * pixelsPerMeter;
    this.drawLine([[left, y - 4], [left, y], [right, y], [right, y - 4]], { width: 1.5 });
    this.drawText(formatLength(meters), [left - 6, y - 2], { align: "right" });
  }

  // Draws a tick and its `text` below `pixel` (axis 0), or to the left of it (axis 1).
  drawTick(axis, pixel, text) {
    const direction = axis ? [-1, 0] : [0, 1];
    this.drawLine([pixel, add(pixel, multiply(direction, 4))], { hasOutline: false });
    this.drawText(text, add(pixel, multiply(direction, 12)), { isVertical: axis === 1 });
  }

  // Covers the left and bottom edges, where the axes are.
  clearAxisMargins() {
    this.context.fillStyle = `rgb(${BACKGROUND_COLOR})`;
    this.context.fillRect(0, 0, AXIS_MARGIN, this.height);
    this.context.fillRect(0, this.height - AXIS_MARGIN, this.width, AXIS_MARGIN);
  }
}
