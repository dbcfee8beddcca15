// The controls. They and the picture are both drawn from `state`, which the browser's history keeps.
const MEASURE_TITLES = { length_m: "Length, m", width_m: "Width, m", length_px: "Length, px", width_px: "Width, px", bearing: "Bearing, °", angle_deg: "Angle, °" };
const every = [...scores.keys()], lowest = Math.floor(100 * scores.reduce((a, b) => Math.min(a, b), 1)) / 100;
const startingState = { id: page.id, least: lowest, hidden: [], hiddenChanges: [], isOnlyOpen: false, visit: page.visits.length - 1, column: "Score", way: 1, selected: -1 };
const state = history.state?.id === page.id ? history.state : startingState;
const picture = new Picture();
const list = new List((column) => change({ column, way: column === state.column ? -state.way : 1 }), (index) => select(index, true));

function change(values) {
  Object.assign(state, values);
  const isOfTheVisit = (index) => page.changes?.[index] !== "unchanged" || page.rasters[page.sources[index]].visit === state.visit;
  const passing = every.filter((index) => scores[index] >= state.least && isOfTheVisit(index) && !(state.isOnlyOpen && marks[index]));
  const shown = passing.filter((index) => !state.hidden.includes(categoryOf(index)) && !state.hiddenChanges.includes(page.changes?.[index]));
  Object.assign(picture, { shown, visit: state.visit });
  picture.drawBoxes();
  list.fill(shown, state.column, state.way);
  drawFilters(passing, shown.length);
  select(shown.includes(state.selected) ? state.selected : -1);
}

function drawFilters(passing, total) {
  find("#conf").value = state.least;
  find("#threshold").textContent = state.least.toFixed(2);
  find("#visit").selectedIndex = state.visit;
  find("#open").checked = state.isOnlyOpen;
  find("#total").textContent = total;
  drawTicks("#classes", "hidden", categoryOf, passing, (category) => classes[category]);
  if (page.changes) drawTicks("#changes", "hiddenChanges", (index) => page.changes[index], passing, (name) => ({ name, colour: CHANGE_COLOURS[name] }));
}

// Rows are kept once they are made, so that the keyboard's focus stays on them.
function drawTicks(selector, key, kindOf, passing, describe) {
  const box = find(selector), counts = groupedBy(passing, kindOf);
  box.rows ??= new Map();
  for (const kind of [...new Set(every.map(kindOf))].sort((a, b) => (a > b) - (a < b))) {
    if (box.rows.has(kind)) continue;
    const toggle = () => change({ [key]: state[key].includes(kind) ? state[key].filter((other) => other !== kind) : [...state[key], kind] });
    const tick = element("input", { type: "checkbox", oninput: toggle }), count = element("b");
    tick.style.accentColor = describe(kind).colour;
    box.append(element("label", {}, tick, element("span", {}, describe(kind).name), count));
    box.rows.set(kind, { tick, count });
  }
  for (const [kind, { tick, count }] of box.rows) {
    tick.checked = !state[key].includes(kind);
    count.textContent = counts.get(kind)?.length ?? 0;
  }
}

function select(index, goesThere = false) {
  state.selected = picture.selected = index;
  list.select(index);
  if (goesThere && index >= 0) picture.showObject(index);
  picture.redraw();
  const facts = index < 0 ? [] : [
    [[COLUMNS.Class(index), page.changes?.[index], markOf(index)].filter(Boolean).join(", "), scores[index].toFixed(2)],
    ...Object.entries(page.measures).map(([name, values]) => [MEASURE_TITLES[name], values[index]]),
  ];
  const rows = facts.map(([name, value]) => element("div", {}, name, element("b", {}, String(value))));
  find("#details").replaceChildren(...(rows.length ? rows : ["Click a box, or press N for the first in the list."]));
  for (const control of find("#verdicts").children) control.disabled = index < 0;
  find("#reclassify").selectedIndex = index < 0 ? -1 : categoryOf(index);
  remember();
}

function remember() {
  const { lat, lng } = picture.map.getCenter();
  history.replaceState({ ...state, view: [[lat, lng], picture.map.getZoom()] }, "");
}

function step(rows) {
  const index = list.neighbour(rows);
  if (index >= 0) select(index, true);
}

function judge(mark, goesOn = true) {
  if (state.selected < 0) return;
  const next = list.neighbour(1);
  setMark(state.selected, mark);
  change({});
  if (goesOn && next >= 0) select(next, true);
}

function accept() {
  judge(markOf(state.selected) === "reclassified" ? marks[state.selected] : { mark: "accepted" });
}

function reclassify(category) {
  judge(category === page.categories[state.selected] ? { mark: "accepted" } : { mark: "reclassified", class: category }, false);
}

const KEYS = {
  n: () => step(1), p: () => step(-1), a: accept, r: () => judge({ mark: "rejected" }), u: () => judge(null, false),
  c: () => find("#reclassify").focus(), 0: () => picture.fit(), escape: () => select(-1),
};
const LIST_KEYS = { arrowdown: KEYS.n, arrowup: KEYS.p };
const MAP_KEYS = { enter: () => select(picture.objectAt(picture.map.getCenter())) };

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.tagName === "SELECT") {  // letters choose an entry there
    if (["enter", "escape"].includes(key) && event.target.id === "reclassify") {
      event.preventDefault();
      find("#list").focus();
    }
    return;
  }
  const action = { list: LIST_KEYS, map: MAP_KEYS }[event.target.id]?.[key] ?? KEYS[key];
  if (!action) return;
  event.preventDefault();
  action();
}, true);

const stem = page.file.split("/").at(-1).replace(/\.html$/, "");
const ACTIONS = {
  fit: KEYS[0], accept, reject: KEYS.r, unmark: KEYS.u,
  save: () => download("marks.json", "application/json", JSON.stringify(marksOfTheRun())),
  load: () => find("#chooser").click(),
  csv: () => download(`${stem}.csv`, "text/csv", asCsv(list.order)),
  geojson: () => download(`${stem}.geojson`, "application/geo+json", asGeoJson(list.order)),
};
for (const [id, action] of Object.entries(ACTIONS)) find(`#${id}`).onclick = () => action();
find("#reclassify").append(...classes.map(({ name }) => element("option", {}, name)));
find("#reclassify").onchange = (event) => reclassify(event.target.selectedIndex);
find("#visit").append(...page.visits.map((name) => element("option", {}, name)));
find("#visit").onchange = (event) => change({ visit: event.target.selectedIndex });
find("#visits").hidden = page.visits.length < 2;
Object.assign(find("#conf"), { min: lowest, oninput: (event) => change({ least: event.target.valueAsNumber }) });
find("#open").oninput = (event) => change({ isOnlyOpen: event.target.checked });
find("#chooser").onchange = async (event) => {
  adoptMarks(await event.target.files[0].text());
  event.target.value = "";
  change({});
};
picture.map.on("click", (event) => select(picture.objectAt(event.latlng))).on("moveend", remember);

function refresh() {
  readMarks();
  change({});
}

const named = page.rasters[location.hash.slice(1)];
if (state.view) picture.map.setView(...state.view, { animate: false });
else if (named) {
  state.visit = named.visit;
  picture.map.fitBounds(named.grid.flat().map(([x, y]) => [-y, x]), { animate: false });
}
addEventListener("pageshow", refresh);
addEventListener("storage", refresh);  // the same page in another tab
refresh();
