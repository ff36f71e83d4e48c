"use strict";

const [search, order, count, everything, save, large, forgetful] = [
  "search", "order", "count", "everything", "save", "large", "forgetful",
].map((id) => document.getElementById(id));
const tiles = [...document.querySelectorAll(".tile")].map((element) => ({
  element,
  name: element.querySelector("h2").textContent,
  caption: element.querySelector("textarea"),
  scores: [...element.querySelectorAll("dd")].map((figure) => Number(figure.dataset.value)),
  // The id stands for a photo with its first caption, so no edit strays into other results.
  storageKey: `multiview-caption ${element.dataset.id}`,
}));
const isEdited = ({ caption }) => caption.value !== caption.defaultValue;
const toSave = () => (everything.checked ? tiles : tiles.filter(isEdited));

function filter() {
  const folded = (text) => text.normalize().toLowerCase();
  const words = folded(search.value).split(/\s+/);
  for (const { element, name, caption } of tiles) {
    const text = folded(`${name} ${caption.value}`);
    element.hidden = !words.every((word) => text.includes(word));
  }
  const shown = tiles.filter(({ element }) => !element.hidden).length;
  count.textContent = `${shown.toLocaleString()} of ${tiles.length.toLocaleString()}`;
}

// An option's value is "name", or a metric's place and a sign.
function sort() {
  const [metric, sign] = order.value.split(" ");
  const byName = new Intl.Collator(undefined, { numeric: true }).compare;
  tiles.sort((a, b) => (sign ? sign * (a.scores[metric] - b.scores[metric]) : byName(a.name, b.name)));
  for (const { element } of tiles) element.parentNode.append(element);
}

function showEdits() {
  for (const tile of tiles) tile.element.classList.toggle("edited", isEdited(tile));
  const rows = toSave().length;
  const noun = everything.checked ? "caption" : "correction";
  save.textContent = `Save ${rows.toLocaleString()} ${noun}${rows === 1 ? "" : "s"}`;
  save.disabled = !rows;
}

// A browser may block storage, or run out of it.
function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    forgetful.hidden = false;
  }
  showEdits();
}

function remember(tile) {
  const { storageKey, caption } = tile;
  withStorage((storage) =>
    isEdited(tile) ? storage.setItem(storageKey, caption.value) : storage.removeItem(storageKey),
  );
}

function recall() {
  withStorage((storage) => {
    for (const { storageKey, caption } of tiles) {
      const text = storage.getItem(storageKey) ?? caption.defaultValue;
      if (caption.value !== text) caption.value = text;
    }
  });
}

// As `escape_cell` in caption/text/cells.py: no spreadsheet runs the text, and --captions undoes it.
function cell(text) {
  const symbol = (control) => String.fromCharCode(0x2400 + control.charCodeAt());
  const escaped = text.replace(/[\0-\t\v-\x1f]/g, symbol).replace(/(^|[,;\n])(?=['"]*[=+\-@])/g, "$1'");
  return `"${escaped.replaceAll('"', '""')}"`;
}

function download() {
  const rows = toSave().map(({ name, caption }) => `${cell(name)},${cell(caption.value)},train\r\n`);
  const file = new Blob(["\ufeffimage,caption,split\r\n", ...rows], { type: "text/csv" });
  const link = { href: URL.createObjectURL(file), download: "corrections.csv" };
  Object.assign(document.createElement("a"), link).click();
}

function enlarge({ element }) {
  document.querySelector(".current")?.classList.remove("current");
  element.classList.add("current");
  large.src = element.querySelector("img").src;
}

function focusNext(tile) {
  const next = tiles.slice(tiles.indexOf(tile) + 1).find(({ element }) => !element.hidden);
  next?.caption.setSelectionRange(next.caption.value.length, next.caption.value.length);
  next?.caption.focus();
  next?.element.scrollIntoView({ block: "nearest" });
}

// This replaces the selection. Unlike setting the value, it can be undone with Ctrl+Z.
function type(caption, text) {
  caption.focus();
  document.execCommand("insertText", false, text);
}

function insertTag(caption, tag) {
  const before = caption.value.slice(0, caption.selectionStart);
  const after = caption.value.slice(caption.selectionEnd);
  type(caption, `${/\S$/.test(before) ? " " : ""}${tag}${/^[\p{L}\p{N}]/u.test(after) ? " " : ""}`);
}

for (const tile of tiles) {
  const { element, caption } = tile;
  element.addEventListener("focusin", () => enlarge(tile));
  element.querySelector("img").onclick = () => caption.focus();
  element.querySelector(".before button").onclick = () => {
    caption.select();
    type(caption, caption.defaultValue);
  };
  for (const tag of element.querySelectorAll(".tags button")) {
    tag.onclick = () => insertTag(caption, tag.textContent);
  }
  caption.oninput = () => remember(tile);
  caption.onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      focusNext(tile);
    }
  };
}
document.onkeydown = (event) => {
  if (event.key === "s" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    save.click();
  }
};
window.onstorage = recall; // an edit in another tab
search.oninput = filter;
order.onchange = sort;
everything.onchange = showEdits;
save.onclick = download;
recall();
filter();
if (tiles.length) enlarge(tiles[0]);
