// Connects the page's controls and tables to its views. File and class names are only ever inserted as text.

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const createSwatch = (background, className = "swatch") => createElement("span", { className, style: `background: ${background}` });
const formatCssColor = (color) => `rgb(${color})`;

// Fills the columns of the selected file in the class table.
function showClassCounts({ counts }) {
  const total = counts.reduce((a, b) => a + b) || 1;
  document.querySelectorAll("#classes tbody tr").forEach((row, index) => {
    row.cells[1].textContent = formatCount(counts[index]);
    row.cells[2].textContent = (100 * counts[index] / total).toFixed(1);
  });
}

// Holds the selected cloud, area and profile, which all views share.
class Viewer {
  constructor(data, scene) {
    this.data = data;
    this.scene = scene;
    this.renderer = new Renderer();
    this.plan = new PlanView(this);
    this.orbit = new OrbitView(this);
    this.profileView = new ProfileView(this);
    this.areaRows = scene.areas.map((area, index) => this.#createAreaRow(area, index + 1));
    getElement("areas").tBodies[0].append(...this.areaRows);

    const hasColor = data.clouds.some((cloud) => cloud.sample.attributes.includes("red"));
    document.querySelector("[value=color]").parentElement.hidden = !hasColor;
    getElement("hide-ceilings").parentElement.hidden = data.clouds.every((cloud) => cloud.ceiling_height === null);
    getElement("cloud").addEventListener("change", (event) => this.selectCloud(scene.clouds[event.target.selectedIndex]));
    getElement("profile-width").addEventListener("input", ({ target: { valueAsNumber } }) => {
      if (valueAsNumber > 0) this.profile.width = valueAsNumber;
    });
    document.addEventListener("input", () => this.update());
    this.plan.fitAll();
    this.selectCloud(scene.clouds.find((cloud) => cloud.points));
  }

  // Returns the smallest cloud whose horizontal box is within one point spacing of `xyz`, if any.
  findCloud(xyz) {
    const getArea = ({ points: { box } }) => box.size[0] * box.size[1];
    const clouds = this.scene.clouds.filter((cloud) => cloud.points?.box.computeGap(Box.around(xyz, 0)) <= cloud.points?.spacing);
    return clouds.sort((a, b) => getArea(a) - getArea(b))[0];
  }

  selectCloud(cloud) {
    this.#setSelection(cloud, null);
    if (cloud.points) {
      const { box, spacing } = cloud.points;
      this.#setProfileAcross(box, Math.max(4 * spacing, box.size[0] / 100));
      const { camera } = this.plan;
      if (!camera.isBoxInView(box) || Math.max(...box.size) * camera.scale < 12) camera.fitBox(box, 60);
    }
    this.orbit.fitCloud();
    this.update();
  }

  selectArea(area) {
    this.#setSelection(area.cloud, area);
    this.#setProfileAcross(area.detailBox, area.size / 2);
    this.plan.camera.fitBox(Box.around(area.center, 3 * area.size), 0);
    this.orbit.fitArea(area);
    this.update();
  }

  // Sets the profile's line. It cuts the site that is nearest to its midpoint.
  setProfile(start, end) {
    if (Math.hypot(...subtract(end, start)) === 0) return;
    const midpoint = Box.around(multiply(add(start, end), 0.5), 0);
    const [site] = this.scene.sites.toSorted((a, b) => a.box.computeGap(midpoint) - b.box.computeGap(midpoint));
    this.profile = { ...this.profile, start, end, site };
    this.profileView.requestDraw();
  }

  drawProfileLine(overlay, camera) {
    const { start, end, width } = this.profile;
    const pixels = [start, end].map((xyz) => camera.project(xyz));
    overlay.drawLine(pixels, { color: "#ffffff50", width: width * camera.scale, hasOutline: false });
    overlay.drawLine(pixels, { width: 1.5 });
    overlay.drawMarker("A", pixels[0], TEXT_COLOR);
    overlay.drawMarker("B", pixels[1], TEXT_COLOR);
  }

  // Returns the renderer's layers for `clouds`. The selected area's detail replaces the sample around it.
  buildLayers(clouds) {
    const clipFraction = getElement("clip").value / 100;
    const hidesCeilings = getElement("hide-ceilings").checked;
    return clouds.flatMap((cloud) => {
      const { low, size } = cloud.site.box;
      const clipZ = clipFraction < 1 ? low[2] + clipFraction * size[2] : Infinity;
      const maxZ = Math.min(clipZ, hidesCeilings ? cloud.ceilingZ : Infinity);
      const layer = { cloud, maxZ, points: cloud.points, heightRange: [low[2], size[2] || 1] };
      if (this.area?.cloud !== cloud || !this.area.detail) return [layer];
      return [{ ...layer, excludedBox: this.area.detailBox }, { ...layer, points: this.area.detail }];
    });
  }

  // Reads the controls, and redraws all views.
  update() {
    const mode = document.querySelector("[name=mode]:checked").value;
    const alphas = [...document.querySelectorAll("#classes input")].map((checkbox) => 255 * checkbox.checked);
    this.usesGroundTruth = mode === "truth" || mode === "errors";
    this.classColors = Array.from({ length: this.data.unlabeled + 1 }, (_, index) =>
      [...(this.data.colors[index] ?? OTHER_COLOR), alphas[index] ?? alphas.at(-1)]);
    this.renderer.setStyle(mode, this.classColors);
    getElement("color-key").replaceChildren(...this.#createColorKey(mode));
    for (const view of [this.plan, this.orbit, this.profileView]) view.requestDraw();
  }

  #setSelection(cloud, area) {
    Object.assign(this, { cloud, area });
    getElement("cloud").selectedIndex = this.scene.clouds.indexOf(cloud);
    this.areaRows.forEach((row, index) => (row.ariaCurrent = String(this.scene.areas[index] === area)));
    showClassCounts(cloud.summary);
  }

  // Sets a profile of about `width` metres from left to right through the centre of `box`.
  #setProfileAcross({ center, size }, width) {
    const offset = [Math.max(size[0], 0.1) / 2, 0, 0];
    this.profile = { width: Number(Math.max(width, 0.01).toPrecision(1)) };
    getElement("profile-width").value = this.profile.width;
    this.setProfile(subtract(center, offset), add(center, offset));
  }

  #createAreaRow(area, rank) {
    const { site, summary } = area.cloud;
    const notes = [formatLength(area.size), this.data.classes[area.class_index]];
    if (this.scene.clouds.length > 1) notes.push(summary.name);
    const position = site.formatPosition(area.center) + (summary.has_position ? "" : " from the file's corner");
    const note = notes.join(" · ");
    return createElement(
      "tr",
      { onclick: () => this.selectArea(area) },
      createElement("td", {}, createElement("button", { ariaLabel: `Show area ${rank}` }, rank)),
      createElement("td", {}, position, createElement("small", { title: note }, note)),
      createElement("td", {}, `${(100 * area.confidence).toFixed(1)}%`),
    );
  }

  #createColorKey(mode) {
    if (mode === "errors") return Object.entries(ERROR_COLORS).flatMap(([text, color]) => [createSwatch(formatCssColor(color)), text]);
    if (!RAMPS[mode]) return [];
    const ramp = createSwatch(`linear-gradient(to right, ${RAMPS[mode].map(formatCssColor)})`, "swatch ramp");
    if (mode === "confidence") return [`≤ ${MIN_RAMP_CONFIDENCE}%`, ramp, "100%"];
    const { site } = this.cloud;
    if (!site) return [];
    const [low, high] = [site.box.low, site.box.high].map((corner) => `${(corner[2] + site.baseHeight).toFixed(1)} m`);
    return [low, ramp, high];
  }
}

const reportData = JSON.parse(getElement("data").textContent);
try {
  if (reportData.clouds.length) showClassCounts(reportData.clouds[0]);
  if (!reportData.sites.length) throw new Error("there are no points to draw");
  new Viewer(reportData, await loadScene(reportData));
} catch (error) {
  Object.assign(getElement("error"), { hidden: false, textContent: `The views are unavailable: ${error.message}.` });
}
document.querySelector("main").ariaBusy = "false";
