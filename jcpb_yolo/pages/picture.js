// The imagery and the boxes, on one canvas. Leaflet handles the mouse, fingers and keys, and says what is in view.
const MOST_TILES = 96, MOST_OUTLINES = 6000, SETTLE_MS = 120, MOST_ZOOM = 5;
const CHANGE_COLOURS = { "new": "#35e06a", "gone": "#ff5347", "new and gone": "#ffb02e", "unchanged": "#7cc4ff", "not seen": "#b9b9b9" };

class Picture {
  shown = [];
  selected = -1;
  visit = 0;
  #images = new Map();
  #boxes = element("canvas");
  #canvas = find("#picture");
  #drawnView;
  #settling;
  #isQueued = false;

  constructor() {
    this.bounds = L.latLngBounds([-page.size[1], 0], [0, page.size[0]]);
    this.map = L.map("map", {
      crs: L.CRS.Simple, zoomSnap: 0, zoomAnimation: false, minZoom: -40, maxZoom: MOST_ZOOM, attributionControl: false,
      doubleClickZoom: false, bounceAtZoomLimits: false, wheelPxPerZoomLevel: 120,
    });
    this.fit();
    this.map.setMinZoom(Math.min(this.map.getZoom(), 0) - 1);
    this.map.on("move zoom resize", () => this.#moved()).on("moveend", () => this.#comeBack());
    for (const raster of page.rasters) raster.tiles = new Set(raster.tiles);
  }

  fit() {
    this.map.fitBounds(this.bounds, { animate: false });
  }

  // The canvas's corner in the scene, and CSS pixels for each of the scene's.
  get view() {
    const corner = this.map.containerPointToLatLng([0, 0]), { x: width, y: height } = this.map.getSize();
    return { x: corner.lng, y: -corner.lat, zoom: 2 ** this.map.getZoom(), width, height };
  }

  showObject(index) {
    const [x, y] = centreOf(index), { width, height } = this.view;
    const reach = Math.hypot(corners[8 * index] - x, corners[8 * index + 1] - y);
    const zoom = Math.min(Math.log2(Math.min(width, height) / (8 * reach)), 3);
    this.map.setView([-y, x], zoom, { animate: false });
  }

  // Of the boxes that hold a place, the one that it is most central in. A click may miss a thin box by a little.
  objectAt({ lng: x, lat }) {
    const y = -lat, slack = 4 / this.view.zoom;
    let best = -1, least = Infinity;
    for (const index of this.shown) {
      const at = 8 * index, [cx, cy] = centreOf(index);
      let depth = 0, outside = 0;
      for (const to of [2, 6]) {
        const dx = corners[at + to] - corners[at], dy = corners[at + to + 1] - corners[at + 1], side = Math.hypot(dx, dy);
        const offset = Math.abs((x - cx) * dx + (y - cy) * dy) / side;
        depth = Math.max(depth, 2 * offset / side);
        outside = Math.max(outside, offset - side / 2);
      }
      const rank = outside > 0 ? 1e9 + outside : depth * Math.hypot(corners[at] - cx, corners[at + 1] - cy);
      if (outside < slack && rank < least) [best, least] = [index, rank];
    }
    return best;
  }

  // Boxes are drawn when the view settles. While it moves, their last picture moves with it.
  drawBoxes() {
    const view = this.#drawnView = this.view, pen = sized(this.#boxes, view);
    const right = view.x + view.width / view.zoom, bottom = view.y + view.height / view.zoom;
    const seen = this.shown.filter((index) => {
      const at = 8 * index, reach = Math.abs(corners[at] - corners[at + 4]) + Math.abs(corners[at + 1] - corners[at + 5]);
      return corners[at] > view.x - reach && corners[at] < right + reach && corners[at + 1] > view.y - reach && corners[at + 1] < bottom + reach;
    });
    for (const [colour, indices] of groupedBy(seen, colourOf)) {
      pen.fillStyle = pen.strokeStyle = colour;
      for (const index of indices) {
        if (seen.length > MOST_OUTLINES) {
          const [x, y] = centreOf(index);
          pen.fillRect((x - view.x) * view.zoom - 1 | 0, (y - view.y) * view.zoom - 1 | 0, 2, 2);
          continue;
        }
        pen.lineWidth = markOf(index) && markOf(index) !== "rejected" ? 3 : 1.5;
        outline(pen, index, view);
      }
    }
    this.redraw();
  }

  redraw() {
    if (!this.#isQueued) requestAnimationFrame(() => this.#draw());
    this.#isQueued = true;
  }

  #moved() {
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => this.drawBoxes(), SETTLE_MS);
    this.redraw();
  }

  #comeBack() {
    const { lat, lng } = this.map.getCenter(), clamp = (value, low, high) => Math.min(Math.max(value, low), high);
    const inside = L.latLng(clamp(lat, -page.size[1], 0), clamp(lng, 0, page.size[0]));
    if (Math.hypot(inside.lat - lat, inside.lng - lng) * this.view.zoom > 2) this.map.panTo(inside, { animate: false });
  }

  #draw() {
    this.#isQueued = false;
    const view = this.view, pen = sized(this.#canvas, view), drawn = this.#drawnView;
    for (const raster of page.rasters) if (raster.visit === this.visit) this.#drawRaster(pen, raster, view);
    if (drawn) {
      const gain = view.zoom / drawn.zoom;
      pen.drawImage(this.#boxes, (drawn.x - view.x) * view.zoom, (drawn.y - view.y) * view.zoom, drawn.width * gain, drawn.height * gain);
    }
    if (this.selected < 0) return;
    Object.assign(pen, { strokeStyle: "#fff", lineWidth: 3 });
    outline(pen, this.selected, view);
  }

  // Down the pyramid, as far as the zoom needs. A tile stands in for those below it until they have loaded.
  #drawRaster(pen, raster, view, level = raster.top, column = 0, row = 0) {
    const name = `${level}_${column}_${row}`, span = page.tile << level;
    if (!raster.tiles.has(name)) return;
    const [x0, y0] = [column * span, row * span], x1 = Math.min(x0 + span, raster.size[0]), y1 = Math.min(y0 + span, raster.size[1]);
    const places = [[x0, y0], [x1, y0], [x0, y1], [x1, y1]].map((point) => onScreen(raster, point, view));
    const [xs, ys] = [0, 1].map((axis) => places.map((place) => place[axis]));
    if (Math.max(...xs) < 0 || Math.min(...xs) > view.width || Math.max(...ys) < 0 || Math.min(...ys) > view.height) return;
    const [origin, right, down] = places, side = Math.hypot(right[0] - origin[0], right[1] - origin[1]) * devicePixelRatio;
    const isSmall = level === raster.top && side * Math.max(...raster.size) / raster.size[0] < page.preview;
    const wantsFiner = level > 0 && side > (x1 - x0) / 2 ** level;
    const children = wantsFiner ? [[0, 0], [1, 0], [0, 1], [1, 1]].map(([x, y]) => [level - 1, 2 * column + x, 2 * row + y]) : [];
    const image = !wantsFiner || level === raster.top ? this.#image(raster, isSmall ? "preview" : name) : null;
    if (image?.naturalWidth) {
      pen.save();
      pen.transform(right[0] - origin[0], right[1] - origin[1], down[0] - origin[0], down[1] - origin[1], ...origin);
      pen.drawImage(image, 0, 0, 1, 1);
      pen.restore();
    }
    for (const child of children) this.#drawRaster(pen, raster, view, ...child);
  }

  #image(raster, name) {
    const source = `${raster.folder}/${name}.jpg`;
    const image = this.#images.get(source) ?? Object.assign(new Image(), {
      onload: () => this.redraw(),
      onerror: () => warn(`The picture is missing. Keep the folder ${decodeURIComponent(raster.folder)} beside this page.`),
      src: source,
    });
    this.#images.delete(source);
    this.#images.set(source, image);
    if (this.#images.size > MOST_TILES + page.rasters.length) this.#images.delete(this.#images.keys().next().value);
    return image;
  }
}

function sized(canvas, { width, height }) {
  const pen = canvas.getContext("2d"), [across, down] = [width, height].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  return pen;
}

// A raster's grid holds the scene's places for evenly spread points of it, since a projection bends it.
function onScreen({ grid, size }, point, view) {
  const cells = grid.length - 1, [u, v] = point.map((value, axis) => value / size[axis] * cells);
  const [i, j] = [u, v].map((value) => Math.min(Math.floor(value), cells - 1)), mix = (a, b, share) => a + share * (b - a);
  const [x, y] = [0, 1].map((axis) => {
    const [upper, lower] = [j, j + 1].map((row) => mix(grid[row][i][axis], grid[row][i + 1][axis], u - i));
    return mix(upper, lower, v - j);
  });
  return [(x - view.x) * view.zoom, (y - view.y) * view.zoom];
}

function outline(pen, index, view) {
  const at = 8 * index, point = (x, y) => [(x - view.x) * view.zoom, (y - view.y) * view.zoom];
  const corner = (number) => point(corners[at + 2 * number], corners[at + 2 * number + 1]);
  const line = (from, to) => { pen.moveTo(...from); pen.lineTo(...to); };
  pen.beginPath();
  for (const number of [0, 1, 2, 3]) pen.lineTo(...corner(number));
  pen.closePath();
  if (markOf(index) === "rejected") [0, 1].forEach((number) => line(corner(number), corner(number + 2)));
  else if (page.fronts[index]) line(point(...centreOf(index)), [0, 1].map((axis) => (corner(0)[axis] + corner(1)[axis]) / 2));
  pen.stroke();
}

function colourOf(index) {
  if (markOf(index) === "rejected") return "#999";
  return page.changes ? CHANGE_COLOURS[page.changes[index]] : classes[categoryOf(index)].colour;
}

function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
