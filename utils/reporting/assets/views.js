// The plan, the 3D view and the profile. Each draws the state of a `Viewer` (report.js).

const formatCount = (count) => count.toLocaleString("en");
const getElement = (id) => document.getElementById(id);
const getPixel = (event) => [event.offsetX, event.offsetY];

// A canvas with a camera, which is redrawn at most once a frame.
class View {
  #isScheduled = false;

  constructor(viewer, id, azimuth, elevation) {
    this.viewer = viewer;
    this.canvas = getElement(id);
    this.caption = getElement(`${id}-caption`);
    this.camera = new Camera(this.canvas, azimuth, elevation);
    new ResizeObserver(() => this.requestDraw()).observe(this.canvas);
  }

  requestDraw() {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    requestAnimationFrame(() => {
      this.#isScheduled = false;
      this.draw();
    });
  }

  // Zooms on the wheel, and calls `handleDrag(press, fromPixel, toPixel)` and `handleRelease(press, isClick)`.
  enableNavigation() {
    const { canvas } = this;
    let drag = null;
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.camera.zoom(getPixel(event), Math.exp(-clamp(event.deltaY, -200, 200) / 400));
      this.requestDraw();
    }, { passive: false });
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      drag = { press: { pixel: getPixel(event), button: event.button, shiftKey: event.shiftKey }, pixel: getPixel(event) };
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!drag) return;
      drag.hasMoved ||= Math.hypot(...subtract(getPixel(event), drag.press.pixel)) > 3;
      if (!drag.hasMoved) return;
      this.handleDrag(drag.press, drag.pixel, getPixel(event));
      drag.pixel = getPixel(event);
      this.requestDraw();
    });
    canvas.addEventListener("lostpointercapture", () => {
      this.handleRelease?.(drag.press, !drag.hasMoved);
      drag = null;
    });
  }
}

class PlanView extends View {
  constructor(viewer) {
    super(viewer, "plan", 0, Math.PI / 2);
    this.enableNavigation();
    this.drawButton = getElement("draw-profile");
    this.drawButton.addEventListener("click", () => (this.drawButton.ariaPressed = String(!this.isDrawingProfile)));
    getElement("fit-plan").addEventListener("click", () => this.fitAll());
    this.canvas.addEventListener("pointermove", (event) => {
      const xyz = this.camera.unproject(getPixel(event));
      const cloud = viewer.findCloud(xyz);
      getElement("position").value = cloud?.site.formatPosition(xyz) ?? "";
      this.canvas.title = cloud?.summary.name ?? "";
    });
  }

  get isDrawingProfile() {
    return this.drawButton.ariaPressed === "true";
  }

  fitAll() {
    this.camera.fitBox(Box.merge(this.viewer.scene.sites.map((site) => site.box)), 30);
    this.requestDraw();
  }

  handleDrag(press, fromPixel, toPixel) {
    if (!this.isDrawingProfile && !press.shiftKey) return this.camera.pan(fromPixel, toPixel);
    this.viewer.setProfile(this.camera.unproject(press.pixel), this.camera.unproject(toPixel));
  }

  handleRelease({ pixel }, isClick) {
    if (!isClick) {
      this.drawButton.ariaPressed = "false";
      return;
    }
    const { viewer, camera } = this;
    const area = viewer.scene.areas.find(({ center }) => Math.hypot(...subtract(camera.project(center), pixel)) <= MARKER_RADIUS);
    const cloud = viewer.findCloud(camera.unproject(pixel));
    if (area) viewer.selectArea(area);
    else if (cloud && cloud !== viewer.cloud) viewer.selectCloud(cloud);
  }

  draw() {
    const { viewer, camera } = this;
    const { sites, areas } = viewer.scene;
    const clouds = sites.flatMap((site) => site.clouds);
    const overlay = new Overlay(viewer.renderer.drawLayers(camera, viewer.buildLayers(clouds)));
    for (const { points, summary, site } of clouds) {
      if (clouds.length > 1) overlay.drawBox(camera, points.box, { color: "#1c233055", hasOutline: false });
      const hasLabelSpace = overlay.context.measureText(summary.name).width + 8 < points.box.size[0] * camera.scale;
      if (sites.length > 1 && site.clouds.length === 1 && hasLabelSpace) {
        overlay.drawText(summary.name, add(camera.project(points.box.high.with(0, points.box.center[0])), [0, -8]));
      }
    }
    const { site, points } = viewer.cloud;
    if (points && clouds.length > 1) overlay.drawBox(camera, points.box, { color: ACCENT_COLOR, width: 2 });
    if (viewer.area) overlay.drawBox(camera, viewer.area.box, { width: 1.5 });
    viewer.drawProfileLine(overlay, camera);
    for (const [index, area] of [...areas.entries()].reverse()) {
      if (area !== viewer.area) overlay.drawMarker(index + 1, camera.project(area.center));
    }
    overlay.clearAxisMargins();
    if (site) this.#drawAxes(overlay, site);
    overlay.drawScaleBar(camera.scale);
    this.caption.textContent = this.caption.title = this.#describeCoordinates();
  }

  // Labels the left and bottom edges of `site`, or those of the canvas if they are nearer, with its coordinates.
  #drawAxes(overlay, site) {
    const { camera } = this;
    const visible = new Box(camera.unproject([25, overlay.height - 25]), camera.unproject([overlay.width - 20, 20]));
    if (site.box.computeGap(visible) > 0) return;
    const [left, bottom] = camera.project(site.box.low);
    const corner = [Math.max(left - 2, AXIS_MARGIN), Math.min(bottom + 2, overlay.height - AXIS_MARGIN)];
    const padding = 2 / camera.scale;
    site.planAxes.forEach((fileAxis, axis) => {
      const start = Math.max(visible.low[axis], site.box.low[axis] - padding);
      const stop = Math.min(visible.high[axis], site.box.high[axis] + padding);
      const ends = [start, stop].map((value) => camera.center.with(axis, value));
      const [first, last] = ends.map((xyz) => site.convertToFile(xyz)[fileAxis]);
      const [firstPixel, lastPixel] = ends.map((xyz) => camera.project(xyz)[axis]);
      const pixelsPerUnit = (lastPixel - firstPixel) / (last - first);
      if (!Number.isFinite(pixelsPerUnit)) return;
      const labelWidth = site.data.is_geographic ? 80 : 20 + overlay.context.measureText(first.toFixed(1)).width;
      for (const [value, text] of computeTicks(first, last, labelWidth / Math.abs(pixelsPerUnit))) {
        const position = firstPixel + (value - first) * pixelsPerUnit;
        const overlapsOtherAxis = axis === 1 && position + overlay.context.measureText(text).width / 2 > corner[1] + 6;
        if (!overlapsOtherAxis) overlay.drawTick(axis, corner.with(axis, position), text);
      }
    });
  }

  #describeCoordinates() {
    const { summary } = this.viewer.cloud;
    const axes = summary.has_position ? summary.crs ?? "the file's coordinates" : "metres from the file's corner";
    const siteCount = this.viewer.scene.sites.length;
    return `Axes: ${axes}.${siteCount > 1 ? ` ${siteCount} separate groups of files, shown side by side.` : ""}`;
  }
}

class OrbitView extends View {
  constructor(viewer) {
    super(viewer, "view", 0.45, 0);
    this.enableNavigation();
    this.canvas.title = "Drag to rotate, Shift-drag to pan, scroll to zoom";
    getElement("fit-view").addEventListener("click", () => this.fitCloud());
  }

  fitCloud() {
    const { points, ceilingZ } = this.viewer.cloud;
    this.camera.orient(this.camera.azimuth, ceilingZ < Infinity ? 1 : 0.72); // A room is seen over its walls.
    if (points) this.camera.fitBox(points.box, 6);
    this.requestDraw();
  }

  // Looks down steeply, so that buildings or walls beside `area` do not hide it.
  fitArea(area) {
    this.camera.orient(this.camera.azimuth, 1.15);
    this.camera.fitBox(Box.around(area.center, area.size), 0);
  }

  handleDrag(press, fromPixel, toPixel) {
    const { camera } = this;
    if (press.shiftKey || press.button) return camera.pan(fromPixel, toPixel);
    const [x, y] = multiply(subtract(toPixel, fromPixel), 0.006);
    camera.orient(camera.azimuth + x, clamp(camera.elevation + y, -Math.PI / 2, Math.PI / 2));
  }

  draw() {
    const { viewer, camera } = this;
    const { cloud, area } = viewer;
    const isAdjoining = ({ points: { box } }) => box.computeGap(cloud.points.box) < 0.05 * Math.max(...box.size);
    const clouds = cloud.site?.clouds.filter((other) => other === cloud || isAdjoining(other)) ?? [];
    const layers = viewer.buildLayers(clouds).map((layer) => ({ ...layer, fade: layer.cloud === cloud || area ? 0 : 0.7 }));
    const overlay = new Overlay(viewer.renderer.drawLayers(camera, layers));
    if (area) overlay.drawBox(camera, area.box, { width: 1.5 });
    overlay.drawScaleBar(camera.scale);
    const { name, sample, counts } = cloud.summary;
    getElement("view-title").textContent = name;
    const sentences = [`${formatCount(sample.count)} of ${formatCount(counts.reduce((a, b) => a + b))} points`];
    if (area?.detail) sentences.push(`${formatCount(area.detail.count)} around this area`);
    if (clouds.length > 1 && !area) sentences.push("adjoining files are pale");
    this.caption.textContent = `${sentences.join("; ")}.`;
  }
}

class ProfileView extends View {
  static PADDING = [48, 27]; // Pixels for the axes.

  constructor(viewer) {
    super(viewer, "profile", 0, 0);
  }

  draw() {
    const { viewer, camera, canvas } = this;
    const { start, end, width, site } = viewer.profile;
    const direction = subtract(end, start);
    const length = Math.hypot(direction[0], direction[1]);
    camera.orient(Math.atan2(-direction[1], direction[0]), 0);
    camera.center = add(start, multiply(direction, 0.5));
    const layers = viewer.buildLayers(site.clouds).map((layer) => ({ ...layer, maxZ: Infinity }));
    const { count, minZ, maxZ } = this.#measureSlab(layers, length, width);

    const [paddingX, paddingY] = ProfileView.PADDING;
    const [plotWidth, plotHeight] = [canvas.clientWidth - 2 * paddingX, canvas.clientHeight - 1.5 * paddingY];
    const maxVerticalScale = plotHeight / Math.max(maxZ - minZ, 0.1);
    camera.scale = Math.min(plotWidth / length, maxVerticalScale);
    const exaggerations = [20, 10, 5, 2];
    camera.verticalExaggeration = exaggerations.find((factor) => factor * camera.scale <= maxVerticalScale) ?? 1;
    const verticalScale = camera.scale * camera.verticalExaggeration;
    camera.center[2] = (minZ + maxZ) / 2 - paddingY / (3 * verticalScale);
    const options = { slabSize: [length, width], maxPointSize: 3, shading: 0 };
    const overlay = new Overlay(viewer.renderer.drawLayers(camera, layers, options));

    const [left, right] = [start, end].map((xyz) => camera.project(xyz)[0]);
    const [top, bottom] = [8, overlay.height - AXIS_MARGIN].map((y) => camera.unproject([0, y])[2] + site.baseHeight);
    for (const [height, text] of computeTicks(bottom, top, 24 / verticalScale)) {
      const y = camera.project(start.with(2, height - site.baseHeight))[1];
      overlay.drawLine([[left, y], [right, y]], { color: "#1c23301c", hasOutline: false });
      overlay.drawText(text, [left - 14, y], { align: "right" });
    }
    for (const [distance, text] of computeTicks(0, length, 60 / camera.scale)) {
      overlay.drawTick(0, [left + distance * camera.scale, overlay.height - AXIS_MARGIN], text);
    }
    overlay.drawMarker("A", [left, 11], TEXT_COLOR);
    overlay.drawMarker("B", [right, 11], TEXT_COLOR);
    const heightNote = camera.verticalExaggeration > 1 ? `, heights exaggerated ×${camera.verticalExaggeration}` : "";
    this.caption.textContent = `A (${site.formatPosition(start)}) to B (${site.formatPosition(end)}): ` +
      `${length.toFixed(1)} m, ${formatCount(count)} points. Axes in metres${heightNote}.`;
  }

  // Returns the number and the height range of the drawn points in the slab of `length` and `width` at the camera.
  #measureSlab(layers, length, width) {
    const { center: [centerX, centerY], right: [cos, sin] } = this.camera;
    const { classColors, usesGroundTruth } = this.viewer;
    const slab = { count: 0, minZ: Infinity, maxZ: -Infinity };
    for (const { points: { count, xyz, labels }, excludedBox } of layers) {
      for (let i = 0; i < 3 * count; i += 3) {
        const x = xyz[i] - centerX;
        const y = xyz[i + 1] - centerY;
        if (Math.abs(y * cos - x * sin) > width / 2 || Math.abs(x * cos + y * sin) > length / 2) continue;
        if (!classColors[labels[usesGroundTruth ? i + 1 : i]][3]) continue;
        if (excludedBox?.computeGap({ low: [xyz[i], xyz[i + 1]], high: [xyz[i], xyz[i + 1]] }) < 0) continue;
        slab.count++;
        slab.minZ = Math.min(slab.minZ, xyz[i + 2]);
        slab.maxZ = Math.max(slab.maxZ, xyz[i + 2]);
      }
    }
    return slab.count ? slab : { count: 0, minZ: 0, maxZ: this.viewer.profile.site.box.high[2] };
  }
}
