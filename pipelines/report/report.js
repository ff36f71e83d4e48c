"use strict";

const OUTLINED = 3; // of a word's regions; the rest only show through the shade
const NAMED = 12; // of a view's boxes, which come best first
const SHADE = 0.78;
const UNITS = Number(document.body.dataset.units);
const chosenBlock = document.getElementById("block");

// Show these boxes' labels, but not one that would cover an earlier one.
function label(boxes, className) {
  const taken = [];
  const covers = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const frames = boxes.map((box) => box.firstElementChild.getBoundingClientRect());
  frames.forEach((frame, n) => {
    const free = !taken.some((other) => covers(frame, other));
    if (boxes[n].classList.toggle(className, free)) taken.push(frame);
  });
}

function setUp(card) {
  const all = (selector) => [...card.querySelectorAll(selector)];
  const [photo, canvas, readout] = [".photo", "canvas", ".readout"].map((s) => all(s)[0]);
  const [words, layers, views, names] = [".word", ".layer", ".views button", ".names li"].map(all);
  // By a layer's number or "names", then by block, step and key.
  const weights = JSON.parse(card.querySelector("script").textContent);
  const [moving, ...windows] = all(".window polygon"); // the photo's, then each step's
  const nameOf = (region) =>
    region.textContent || `region ${[...region.parentNode.children].indexOf(region)}`;

  function clear() {
    for (const element of all(".lit")) element.classList.remove("lit");
    photo.classList.remove("active");
    moving?.setAttribute("points", "");
    for (const name of names) name.style.removeProperty("--weight");
    readout.textContent = "";
  }

  // Takes {region, weight, note}, strongest first. Where boxes overlap, the stronger one shows.
  function light(ranked) {
    const boxes = ranked.filter(({ region }) => !region.hidden);
    if (!boxes.length) return;
    const context = canvas.getContext("2d");
    const paint = (rectangle, share) => {
      context.clearRect(...rectangle);
      context.fillStyle = `rgba(8, 10, 20, ${SHADE * (1 - share)})`;
      context.fillRect(...rectangle);
    };
    paint([0, 0, canvas.width, canvas.height], 0);
    for (const { region, weight } of [...boxes].reverse()) {
      const [x, y, width, height] = ["left", "top", "width", "height"].map(
        (side, n) => (parseFloat(region.style[side]) / 100) * canvas[n % 2 ? "height" : "width"],
      );
      const [left, top, right, bottom] = [x, y, x + width, y + height].map(Math.round);
      paint([left, top, right - left, bottom - top], weight / (boxes[0].weight || 1));
    }
    const outlined = boxes.slice(0, OUTLINED).filter(({ weight }) => weight >= boxes[0].weight / 4);
    for (const { region, note } of outlined) {
      region.classList.add("lit");
      region.firstElementChild.dataset.note = note;
    }
    label(outlined.map(({ region }) => region), "noted");
    photo.classList.add("active");
  }

  function weightOf(target, step, key) {
    const block = chosenBlock.value;
    const blocks = block === "mean" ? Object.values(weights[target]) : [weights[target][block]];
    return blocks.reduce((sum, map) => sum + map[step][key], 0) / blocks.length / UNITS;
  }

  function showStep(step) {
    clear();
    const chosen = layers.findIndex((layer) => layer.matches(".chosen"));
    const layer = chosen in weights ? chosen : 0;
    const ranked = [...layers[layer].children]
      .map((region, n) => {
        const weight = weightOf(layer, step, n);
        return { region, weight, note: `${(100 * weight).toFixed(weight < 0.1 ? 1 : 0)}%` };
      })
      .sort((a, b) => b.weight - a.weight);
    if (weights.names) {
      names.forEach((name, n) => name.style.setProperty("--weight", weightOf("names", step, n)));
    }
    names[words[step].dataset.name]?.classList.add("lit");
    light(ranked);
    moving?.setAttribute("points", windows[step].getAttribute("points"));
    words[step].classList.add("lit");
    const best = ranked.slice(0, 4).map(({ region, note }) => `${nameOf(region)} (${note})`);
    readout.textContent = `${words[step].textContent} → ${best.join(" · ")}`;
  }

  function showCell(figure, event) {
    const frame = event.target.getBoundingClientRect();
    const [row, column] = [
      [".rows", (event.clientY - frame.top) / frame.height],
      [".columns", (event.clientX - frame.left) / frame.width],
    ].map(([side, fraction]) => {
      const ticks = figure.querySelector(side);
      const items = (layers[ticks.dataset.layer] ?? ticks).children;
      const index = Math.max(0, Math.min(items.length - 1, Math.floor(fraction * items.length)));
      return { index, item: items[index], isRegion: "layer" in ticks.dataset };
    });
    if (!row.item) return;
    clear();
    if (!row.isRegion) words[row.index]?.classList.add("lit");
    light(
      [row, column]
        .filter(({ isRegion }) => isRegion)
        .map(({ item, index }) => ({ region: item, weight: 1, note: `#${index}` })),
    );
    readout.textContent = `${nameOf(row.item)} → ${nameOf(column.item)}`;
  }

  // A word that has the focus stays lit when the pointer moves on.
  function rest() {
    const step = words.indexOf(document.activeElement);
    step < 0 ? clear() : showStep(step);
  }

  for (const layer of layers) label([...layer.querySelectorAll(".box")].slice(0, NAMED), "named");
  for (const frame of all(".frames img")) frame.src = photo.querySelector("img").src;
  words.forEach((word, step) => {
    word.onpointerenter = word.onfocus = () => showStep(step);
    word.onpointerleave = word.onblur = rest;
    word.onclick = () => word.focus(); // Safari gives a tapped button no focus
    word.onkeydown = (event) => event.key === "Escape" && word.blur();
  });
  for (const figure of all(".maps figure")) {
    const map = figure.querySelector("img");
    map.onpointermove = map.onclick = (event) => showCell(figure, event);
    map.onpointerleave = rest;
  }
  views.forEach((button, pressed) => {
    button.onclick = () =>
      layers.forEach((layer, n) => {
        const shown = layer.classList.toggle("chosen", n === pressed && !layer.matches(".chosen"));
        views[n].setAttribute("aria-pressed", shown);
      });
  });
}

document.querySelectorAll(".card").forEach(setUp);
