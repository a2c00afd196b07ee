// What the live views share. Text reaches the page only as text nodes, never as markup.

// Start each view of this kind that is still waiting. A notebook may hold several.
function start(kind, build) {
  for (const view of document.querySelectorAll(`.gptkit .view.${kind}:not(.live)`)) {
    view.classList.add("live");
    const data = JSON.parse(view.querySelector("script").textContent);
    view.replaceChildren();
    build(view, data);
  }
}

function make(tag, properties = {}, children = []) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children) element.append(child);
  return element;
}

const range = (count) => [...Array(count).keys()];
const tableRow = (tag, texts) => make("tr", {}, texts.map((text) => make(tag, {}, [text])));
const percent = (share) => `${(100 * share).toPrecision(3)}%`;

// White at 0, indigo at 1 and orange at -1, as in the figures.
function colour(value) {
  const full = value < 0 ? [224, 123, 0] : [75, 63, 191];
  return full.map((part) => Math.round(255 + (part - 255) * Math.min(1, Math.abs(value))));
}

function shade(element, value) {
  element.style.background = `rgb(${colour(value)})`;
  element.style.color = value > 0.6 ? "white" : "";
}

// Add a labelled menu to `controls`. Its choice is its `selectedIndex`.
function menu(controls, name, options, chosen, onchange) {
  const select = make("select", { name, onchange }, options.map((text) => new Option(text)));
  select.selectedIndex = chosen;
  controls.append(make("label", {}, [name, select]));
  return select;
}

// Beside the pointer, show the rows that `describe(event)` gives, if it gives any.
function onHover(view, area, describe) {
  const tip = make("div", { className: "tip", hidden: true });
  view.append(tip);
  area.onpointermove = area.onpointerdown = (event) => {
    const rows = describe(event);
    tip.hidden = !rows;
    if (!rows) return;
    tip.replaceChildren(make("table", {}, rows.map((row) => tableRow("td", row))));
    // In a notebook, "fixed" counts from the cell and not from the window. So measure from where.
    tip.style.left = tip.style.top = "0";
    const box = tip.getBoundingClientRect();
    const beside = (at, size, room) => Math.max(0, at + size + 30 < room ? at + 14 : at - size - 14);
    tip.style.left = `${beside(event.clientX, box.width, innerWidth) - box.left}px`;
    tip.style.top = `${beside(event.clientY, box.height, innerHeight) - box.top}px`;
  };
  area.onpointerleave = (event) => {
    tip.hidden ||= event.pointerType !== "touch";
  };
}

