// What is shown, as a file.
function download(name, type, text) {
  const link = element("a", { download: name, href: URL.createObjectURL(new Blob([text], { type })) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function propertiesOf(index) {
  const raster = page.rasters[page.sources?.[index] ?? 0];
  const measures = Object.entries(page.measures).map(([name, values]) => [name, values[index]]);
  const change = page.changes ? { visit: page.visits[raster.visit], change: page.changes[index] } : {};
  return { source: raster.name, class: COLUMNS.Class(index), score: scores[index], ...Object.fromEntries(measures), ...change, review: markOf(index) };
}

// In longitude and latitude if the scene is on a map, and otherwise in its pixels.
function ringOf(index) {
  return [0, 2, 4, 6].map((at) => (page.degrees ?? corners).slice(8 * index + at, 8 * index + at + 2));
}

function asCsv(indices) {
  // A spreadsheet would run a name that starts like a formula.
  const cell = (value) => typeof value === "number" ? value : `"${value.replace(/^ *[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const axes = page.degrees ? ["lon", "lat"] : ["x", "y"];
  const titles = ["source", "class", "score", ...Object.keys(page.measures), ...(page.changes ? ["visit", "change"] : []), "review"];
  const header = [...titles, ...[1, 2, 3, 4].flatMap((corner) => axes.map((axis) => axis + corner))];
  const rows = indices.map((index) => [...Object.values(propertiesOf(index)), ...ringOf(index).flat()].map(cell));
  return [header, ...rows].map((row) => `${row.join(",")}\r\n`).join("");
}

function asGeoJson(indices) {
  const features = indices.map((index) => {
    const ring = ringOf(index), [a, b, c] = ring;
    if ((b[0] - a[0]) * (c[1] - b[1]) < (b[1] - a[1]) * (c[0] - b[0])) ring.reverse();  // RFC 7946 wants it anticlockwise
    return { type: "Feature", properties: propertiesOf(index), geometry: { type: "Polygon", coordinates: [[...ring, ring[0]]] } };
  });
  return JSON.stringify({ type: "FeatureCollection", features });
}
