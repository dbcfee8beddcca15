// The sortable list. Only the rows in view exist, so its length costs nothing.
const ROW_HEIGHT = 24;
const [lengths] = Object.values(page.measures);
const COLUMNS = {
  Class: (index) => classes[categoryOf(index)].name,
  Score: (index) => scores[index],
  Length: (index) => lengths[index],
  Mark: (index) => markOf(index) || (page.changes?.[index] ?? ""),
};

class List {
  order = [];
  selected = -1;
  #box = find("#list");

  constructor(onSort, onChoose) {
    this.#box.onscroll = () => this.draw();
    this.#box.onclick = (event) => event.target.closest("[data-index]") && onChoose(Number(event.target.closest("[data-index]").dataset.index));
    new ResizeObserver(() => this.draw()).observe(this.#box);
    const buttons = Object.keys(COLUMNS).map((name) => element("button", { onclick: () => onSort(name) }, name));
    find("#columns").append(...buttons);
  }

  fill(indices, column, way) {
    const values = new Map(indices.map((index) => [index, COLUMNS[column](index)]));
    const compare = (a, b) => (values.get(a) > values.get(b)) - (values.get(a) < values.get(b));
    this.order = [...indices].sort((a, b) => way * compare(a, b) || scores[a] - scores[b]);
    for (const button of find("#columns").children) button.dataset.way = button.textContent === column ? way : 0;
    find("#rows").style.height = `${ROW_HEIGHT * indices.length}px`;
    this.draw();
  }

  // The object so many rows after the selected one; the first, if none is.
  neighbour(rows) {
    const row = this.order.indexOf(this.selected);
    return this.order[row < 0 ? 0 : row + rows] ?? -1;
  }

  select(index) {
    this.selected = index;
    const top = this.order.indexOf(index) * ROW_HEIGHT, box = this.#box;
    if (top >= 0) box.scrollTop = Math.min(Math.max(box.scrollTop, top + ROW_HEIGHT - box.clientHeight), top);
    this.draw();
  }

  draw() {
    const first = Math.floor(this.#box.scrollTop / ROW_HEIGHT), count = Math.ceil(this.#box.clientHeight / ROW_HEIGHT) + 1;
    const rows = this.order.slice(first, first + count).map((index, row) => {
      const texts = [COLUMNS.Class(index), scores[index].toFixed(2), lengths[index]?.toFixed(1) ?? "", COLUMNS.Mark(index)];
      const made = element("div", { role: "option", ariaSelected: String(index === this.selected) }, ...texts.map((text) => element("span", {}, text)));
      made.dataset.index = index;
      made.style.top = `${(first + row) * ROW_HEIGHT}px`;
      return made;
    });
    find("#rows").replaceChildren(...rows);
  }
}
