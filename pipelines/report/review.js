"use strict";

const [search, order, count] = ["search", "order", "count"].map((id) => document.getElementById(id));
const folded = (text) => text.normalize().toLowerCase();
const tiles = [...document.querySelectorAll(".tile")].map((element) => {
  const [name, caption] = ["h2", "p"].map((tag) => element.querySelector(tag).textContent);
  const scores = [...element.querySelectorAll("dd")].map((it) => Number(it.dataset.value));
  return { element, name, scores, text: folded(`${name} ${caption}`) };
});

function filter() {
  const words = folded(search.value).split(/\s+/);
  for (const { element, text } of tiles) element.hidden = !words.every((it) => text.includes(it));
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

search.oninput = filter;
order.onchange = sort;
filter();
