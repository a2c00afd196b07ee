// What the live views share. Text reaches the page only as text nodes, never as markup.

const builders = {};

// Name a kind of view, and start each one that is still waiting. A notebook may hold several.
function start(kind, build) {
  builders[kind] = build;
  for (const view of document.querySelectorAll(`.gptkit .view.${kind}:not(.live)`)) {
    mount(view, kind, JSON.parse(view.querySelector("script").textContent));
  }
}

// Draw a result's `_view_data()` in `view`, in place of what is there.
function mount(view, kind, data) {
  view.classList.add("view", kind, "live");
  view.replaceChildren();
  builders[kind](view, data);
}

function make(tag, properties = {}, children = []) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children) element.append(child);
  return element;
}

const range = (count) => [...Array(count).keys()];
const tableRow = (tag, texts) => make("tr", {}, texts.map((text) => make(tag, {}, [text])));
const table = (className, header, rows) =>
  make("table", { className }, [make("thead", {}, [tableRow("th", header)]), make("tbody", {}, rows)]);
const percent = (share) => `${(100 * share).toPrecision(3)}%`;
const announce = (view, detail) => view.dispatchEvent(new CustomEvent("choose", { detail, bubbles: true }));

// Clear at 0, indigo at 1 and orange at -1, as in the figures.
function shade(element, value) {
  element.style.background = `rgb(var(${value < 0 ? "--against" : "--for"}) / ${Math.abs(value).toFixed(3)})`;
  element.style.color = "var(--on-shade)";
}

// What the shades mean. Each of `samples` is a value as it is written, and its shade.
function shadeKey({ name, samples }) {
  const swatches = samples.map(([label, value]) => {
    const swatch = make("span", {}, [label]);
    shade(swatch, value);
    return swatch;
  });
  return make("div", { className: "key small" }, [`${name}\u2002`, ...swatches]);
}

// If `item` is out of sight in the scrolling `area`, bring it to the middle. The page stays still.
function reveal(area, item) {
  const [outer, inner] = [area.getBoundingClientRect(), item.getBoundingClientRect()];
  const top = outer.top + (area.querySelector("thead")?.offsetHeight ?? 0);
  if (inner.top >= top && inner.bottom <= outer.bottom) return;
  area.scrollTop += (inner.top + inner.bottom - top - outer.bottom) / 2;
}

// Of `elements`, give the class `name` to the one at `index` alone.
function mark(elements, name, index) {
  elements.forEach((element, at) => element.classList.toggle(name, at === index));
}

// Add a labelled menu to `controls`. Its choice is its `selectedIndex`.
function menu(controls, name, options, chosen, onchange) {
  // Otherwise Back would restore an old choice, without a word to `onchange`.
  const select = make("select", { name, onchange, autocomplete: "off" }, options.map((text) => new Option(text)));
  select.selectedIndex = chosen;
  controls.append(make("label", {}, [name, select]));
  return select;
}

// A table whose rows can be chosen.
function ranking(view, name, header, texts, choose) {
  const items = texts.map((text) => tableRow("td", text));
  const element = make("div", { className: "ranking scroll" }, [table("", header, items)]);
  explore(view, element, { name, items, columns: 1, choose });
  return { element, items };
}

// An element for each of `spans`, with its `own` tokens and the `position` of the first. A span is
// one token, the tokens that share a character, or a remark that holds no token. `shadeOf(own)` is
// null if it has no shade.
function shadedSpans(spans, tokens, shadeOf) {
  let next = 0;
  return spans.map(([characters, count]) => {
    const position = next;
    next += count;
    const [span, own] = [make("span", {}, [characters]), tokens.slice(position, next)];
    const value = count ? shadeOf(own) : null;
    if (value === null) span.className = "unscored";
    else shade(span, value);
    return { span, position, own };
  });
}

// A text in shaded `spans`, beside a ranking of its `tokens` whose rows lead into it.
function shadedText(view, { spans, tokens, shadeOf, describe, key, ranked: { name, header, order, cells } }) {
  const SPANS_A_BLOCK = 500; // the browser lays out only the blocks that are in sight
  const RANKED = 50;

  const everything = shadedSpans(spans, tokens, shadeOf);
  const parts = everything.filter(({ own }) => own.length);
  const text = make("div", { className: "text" }, [make("p")]);
  for (const { span } of everything) {
    text.lastChild.append(span);
    if (span.textContent.endsWith("\n") && text.lastChild.childElementCount > SPANS_A_BLOCK) text.append(make("p"));
  }
  const items = parts.map(({ span }) => span);
  const goTo = explore(view, text, {
    name: "The text",
    items,
    describe: (index) => parts[index].own.flatMap(describe),
    choose: (index) => announce(view, { position: parts[index].position }),
  });

  const best = ranking(view, name, header, order.slice(0, RANKED).map(cells), (row) => {
    const index = parts.findLastIndex(({ position }) => position <= order[row]);
    text.querySelector(".chosen")?.classList.remove("chosen");
    items[index].classList.add("chosen");
    mark(best.items, "chosen", row);
    goTo(index);
  });
  view.classList.add("shaded");
  view.append(shadeKey(key), make("div", { className: "panels" }, [best.element, text]));
}

// Tips. One shows at a time. A scroll moves it; Escape, a change or a press elsewhere closes it.

const tip = make("div", { className: "tip", role: "status", hidden: true, onclick: hideTip });
let followScroll = null;
let byTouch = false;
let dismissed = null; // what the tip said, if the last press closed it

function hideTip() {
  tip.hidden = true;
  followScroll = null;
}

// Show `rows`, if there are any, beside a box on the screen.
function showTip(view, rows, { left, right, top, bottom }, onScroll) {
  if (!rows) return hideTip();
  if (tip.parentNode !== view) view.append(tip);
  tip.replaceChildren(make("table", {}, rows.map((row) => tableRow("td", row))));
  [tip.hidden, followScroll] = [false, onScroll];
  // In a notebook, "fixed" counts from the cell and not from the window. So measure from where.
  Object.assign(tip.style, { left: 0, top: 0, pointerEvents: byTouch ? "auto" : "none" });
  const box = tip.getBoundingClientRect();
  const x = Math.min((left + right) / 2, document.documentElement.clientWidth - box.width - 4);
  const y = bottom + box.height + 8 < innerHeight ? bottom + 4 : top - box.height - 4;
  Object.assign(tip.style, { left: `${Math.max(0, x) - box.left}px`, top: `${Math.max(0, y) - box.top}px` });
}

addEventListener("scroll", (event) => followScroll?.(event), true);
addEventListener("keydown", ({ key }) => key === "Escape" && hideTip(), true);
for (const type of ["change", "resize", "pagehide"]) addEventListener(type, hideTip, true);
addEventListener("pointerdown", ({ target, pointerType }) => {
  byTouch = pointerType === "touch";
  dismissed = tip.hidden ? null : tip.textContent;
  if (!tip.contains(target)) hideTip();
}, true);

// Beside the pointer, or after a tap, show the rows that `describe(event)` gives.
function onHover(view, area, describe) {
  function show({ target, clientX, clientY }) {
    const again = () => show({ target: document.elementFromPoint(clientX, clientY), clientX, clientY });
    const rows = area.contains(target) && describe({ target, clientX, clientY });
    const box = { left: clientX, right: clientX + 16, top: clientY - 14, bottom: clientY + 14 };
    const moved = byTouch ? hideTip : again;
    // A box that scrolls to follow a choice has not moved what is under the pointer.
    showTip(view, rows, box, ({ target: scrolled }) => scrolled.contains(area) && moved());
  }
  area.addEventListener("pointermove", (event) => (byTouch = event.pointerType === "touch") || show(event));
  area.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hideTip());
  area.addEventListener("click", (event) => {
    show(event);
    if (byTouch && tip.textContent === dismissed) hideTip();
  });
}

// Let a mouse, a finger or the keyboard reach each of `items`, which lie in `area` in rows of
// `columns`, or else flow as text does. `describe(index)` gives its tip; a click or Enter calls
// `choose(index)`. Tab stops once, at `first`. Returns a function that moves the focus to an item.
function explore(view, area, { name, items, columns, first = 0, describe, choose }) {
  const indexes = new Map(items.map((item, index) => [item, index]));
  const indexOf = (target) => (target ? (indexes.get(target) ?? indexOf(target.parentNode)) : undefined);
  let cursor = first;

  function setCursor(index) {
    items[cursor].classList.remove("cursor");
    items[(cursor = index)].classList.add("cursor");
  }

  function showCursor() {
    const box = items[cursor].getClientRects()[0];
    const inSight = area.contains(document.elementFromPoint(box.left + box.width / 2, box.top + box.height / 2));
    showTip(view, inSight && describe?.(cursor), box, showCursor);
  }

  function goTo(index, block = "nearest") {
    setCursor(index);
    items[cursor].scrollIntoView({ block, inline: "nearest" });
    showCursor();
  }

  function vertical(step) {
    if (columns) return cursor + step * columns;
    const from = items[cursor].getClientRects()[0];
    let [found, line] = [cursor, null];
    for (let at = cursor + step; items[at]; at += step) {
      const { top, left, right } = items[at].getClientRects()[0];
      if (Math.abs(top - from.top) < from.height / 2) continue;
      if (Math.abs(top - (line ??= top)) > from.height / 2) break;
      found = at;
      if (step > 0 ? right > from.left + 1 : left <= from.left + 1) break;
    }
    return found;
  }

  const moves = {
    ArrowLeft: () => cursor - 1,
    ArrowRight: () => cursor + 1,
    ArrowUp: () => vertical(-1),
    ArrowDown: () => vertical(1),
    Home: () => 0,
    End: () => items.length - 1,
  };
  area.onkeydown = (event) => {
    const chooses = choose && ["Enter", " "].includes(event.key);
    if (event.altKey || event.ctrlKey || event.metaKey || !(chooses || moves[event.key])) return;
    event.preventDefault();
    event.stopPropagation(); // a notebook has its own uses for these keys
    if (chooses) choose(cursor);
    const next = moves[event.key]?.();
    if (document.activeElement === area) goTo(items[next] ? next : cursor);
  };
  area.onclick = ({ target }) => {
    if (indexOf(target) === undefined) return;
    setCursor(indexOf(target));
    choose?.(cursor);
  };
  area.onfocus = () => area.matches(":focus-visible") && goTo(cursor);
  area.onblur = () => followScroll === showCursor && hideTip();
  Object.assign(area, { tabIndex: 0, role: "group", ariaLabel: `${name}. The arrow keys move.` });
  if (describe) onHover(view, area, ({ target }) => indexOf(target) !== undefined && describe(indexOf(target)));
  return (index) => {
    setCursor(index);
    area.focus({ preventScroll: true });
    goTo(index, "center");
  };
}
