// Decodes the report's data into points on the plan. Plan coordinates are metres with z up; see plan_layout.py.

const AXES = [0, 1, 2];
const add = (a, b) => a.map((value, axis) => value + b[axis]);
const subtract = (a, b) => a.map((value, axis) => value - b[axis]);
const multiply = (vector, factor) => vector.map((value) => value * factor);
const dot = (a, b) => a.reduce((sum, value, axis) => sum + value * b[axis], 0);
const transform = (matrix, vector) => matrix.map((row) => dot(row, vector));
const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

// An axis-aligned box in plan coordinates.
class Box {
  constructor(low, high) {
    this.low = low;
    this.high = high;
    this.size = subtract(high, low);
    this.center = add(low, multiply(this.size, 0.5));
  }

  static merge(boxes) {
    const low = AXES.map((axis) => Math.min(...boxes.map((box) => box.low[axis])));
    const high = AXES.map((axis) => Math.max(...boxes.map((box) => box.high[axis])));
    return new Box(low, high);
  }

  static around(center, radius) {
    return new Box(center.map((value) => value - radius), center.map((value) => value + radius));
  }

  get corners() {
    return Array.from({ length: 8 }, (_, index) => AXES.map((axis) => ((index >> axis) & 1 ? this.high : this.low)[axis]));
  }

  // Returns the horizontal gap to `other` in metres, which is negative if the boxes overlap.
  computeGap(other) {
    return Math.max(...[0, 1].flatMap((axis) => [this.low[axis] - other.high[axis], other.low[axis] - this.high[axis]]));
  }
}

// Files that share a coordinate system.
class Site {
  constructor(data) {
    this.data = data;
    this.clouds = [];
    // The file's axes that point right and up on the plan: x and y, or x and z if the file's up axis is y.
    const upRow = data.to_meters[2].map(Math.abs);
    this.planAxes = [0, upRow[1] > upRow[2] ? 2 : 1];
  }

  convertToPlan(fileXyz) {
    return add(transform(this.data.to_meters, subtract(fileXyz, this.data.origin)), this.data.offset);
  }

  convertToFile(planXyz) {
    return add(transform(this.data.from_meters, subtract(planXyz, this.data.offset)), this.data.origin);
  }

  // The file's height in metres at z = 0 on the plan.
  get baseHeight() {
    const upAxis = 3 - this.planAxes[1];
    return this.data.to_meters[2][upAxis] * this.data.origin[upAxis] - this.data.offset[2];
  }

  // Formats the horizontal coordinates of `planXyz` as they are in the file.
  formatPosition(planXyz) {
    const fileXyz = this.convertToFile(planXyz);
    const digits = this.data.is_geographic ? 7 : 2;
    const format = new Intl.NumberFormat("en", {
      minimumFractionDigits: digits, maximumFractionDigits: digits, useGrouping: false, signDisplay: "negative",
    });
    return this.planAxes.map((axis) => format.format(fileXyz[axis])).join(", ");
  }
}

// Decodes a `PointSample` (point_sample.py) of a file in `site`.
async function decodeSample(sample, site) {
  const binary = atob(sample.data);
  const compressed = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const { count, spacing, attributes } = sample;
  const getRow = (index) => bytes.subarray(index * count, (index + 1) * count);

  const [x, y, z] = AXES.map((axis) => {
    const [lowBytes, highBytes] = [getRow(axis), getRow(axis + 3)];
    const values = new Uint16Array(count);
    for (let i = 0, value = 0; i < count; i++) values[i] = value = (value + lowBytes[i] + (highBytes[i] << 8)) & 0xffff;
    return values;
  });
  const origin = site.convertToPlan(sample.origin);
  const xyz = new Float32Array(3 * count);
  const [low, high] = [Infinity, -Infinity].map((value) => AXES.map(() => value));
  for (const axis of AXES) {
    const [xWeight, yWeight, zWeight] = site.data.to_meters[axis].map((weight, index) => weight * sample.step[index]);
    for (let i = 0; i < count; i++) {
      const value = origin[axis] + xWeight * x[i] + yWeight * y[i] + zWeight * z[i];
      xyz[3 * i + axis] = value;
      low[axis] = Math.min(low[axis], value);
      high[axis] = Math.max(high[axis], value);
    }
  }
  const interleaveRows = (names, defaultValue) => {
    const values = new Uint8Array(3 * count).fill(defaultValue);
    names.forEach((name, channel) => {
      if (!attributes.includes(name)) return;
      const row = getRow(6 + attributes.indexOf(name));
      for (let i = 0; i < count; i++) values[3 * i + channel] = row[i];
    });
    return values;
  };
  const labels = interleaveRows(["prediction", "truth", "confidence"], 255);
  const rgb = interleaveRows(["red", "green", "blue"], 190);
  return { count, spacing, xyz, labels, rgb, box: new Box(low, high) };
}

// Returns the sites, the clouds and the ranked areas. A cloud without points has neither `site` nor `points`.
async function loadScene(data) {
  const sites = data.sites.map((site) => new Site(site));
  const clouds = data.clouds.map((summary) => ({ summary }));
  const areas = [];
  for (const site of sites) {
    site.clouds = site.data.cloud_indices.map((index) => clouds[index]);
    await Promise.all(site.clouds.map(async (cloud) => {
      const { sample, ceiling_height: ceilingHeight } = cloud.summary;
      cloud.site = site;
      cloud.points = await decodeSample(sample, site);
      cloud.ceilingZ = ceilingHeight === null ? Infinity : site.convertToPlan(sample.origin)[2] + ceilingHeight;
    }));
    site.box = Box.merge(site.clouds.map((cloud) => cloud.points.box));
  }
  for (const cloud of clouds) {
    for (const area of cloud.summary.areas) {
      const center = cloud.site.convertToPlan(area.center);
      const detail = area.detail && await decodeSample(area.detail, cloud.site);
      const detailBox = Box.around(center, data.detail_radius_cells * area.size);
      areas.push({ ...area, cloud, center, detail, detailBox, box: Box.around(center, area.size / 2) });
    }
  }
  return { sites, clouds, areas: areas.sort((a, b) => a.confidence - b.confidence) };
}
