// The page's objects, and the reviewer's marks on them.
const find = (selector) => document.querySelector(selector);
const page = JSON.parse(find("#content").textContent);
const { classes, corners, scores } = page;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function warn(text) {
  Object.assign(find("#message"), { textContent: text, hidden: false });
}

function centreOf(index) {
  const at = 8 * index;
  return [(corners[at] + corners[at + 4]) / 2, (corners[at + 1] + corners[at + 5]) / 2];
}

// Each page of a run has its own entry, {index: {mark, class}}, under a key that changes if its boxes do.
const RUN_KEY = `jcpb ${page.run} `, PAGE_KEY = `${RUN_KEY}${page.id} ${page.file}`;
let marks = {};

function readMarks() {
  try {
    marks = JSON.parse(localStorage.getItem(PAGE_KEY)) ?? {};
  } catch {
    warn("This browser keeps nothing for pages on disk. Save your marks before you leave.");
  }
}

function setMark(index, mark) {
  if (mark) marks[index] = mark;
  else delete marks[index];
  try {
    localStorage.setItem(PAGE_KEY, JSON.stringify(marks));
  } catch {
    warn("This browser can't keep more marks. Save them before you leave.");
  }
}

function marksOfTheRun() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(RUN_KEY) && key !== PAGE_KEY);
  const pages = keys.map((key) => {
    const [id, ...words] = key.slice(RUN_KEY.length).split(" ");
    return { file: words.join(" "), id, marks: JSON.parse(localStorage.getItem(key)) };
  });
  return { jcpb_marks: 1, run: page.run, pages: [...pages, { file: page.file, id: page.id, marks }] };
}

function adoptMarks(text) {
  let saved;
  try {
    saved = JSON.parse(text);
  } catch { /* reported below */ }
  if (!saved?.pages?.some((own) => own.id === page.id)) return warn("That file holds no marks for these boxes.");
  for (const own of saved.pages) {
    const key = `${RUN_KEY}${own.id} ${own.file}`;
    localStorage.setItem(key, JSON.stringify({ ...JSON.parse(localStorage.getItem(key)), ...own.marks }));
  }
  readMarks();
}

const categoryOf = (index) => marks[index]?.class ?? page.categories[index];
const markOf = (index) => marks[index]?.mark ?? "";
