// A graph of the strongest edges, and beside it every input and output of the chosen part.
start("circuit", (view, { parts, edges: rows, size, inputs, graph: { width, height, boxes, lines, caption } }) => {
  const REACH = 12; // pixels, within which a line is pointed at
  const inputNames = new Map(inputs);
  const format = (options) => new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 2, ...options }).format;
  const [signed, unsigned] = [format({ signDisplay: "exceptZero" }), format()];
  const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
  const edges = rows.map(([from, to, input, score, spread, thickness]) => ({ from, to, input, score, spread, thickness }));
  const touches = ({ from, to }, part) => from === part || to === part;

  function box(part) {
    const element = make("div", { className: "part" }, [make("span", {}, [part.replace("head ", "")])]);
    element.classList.toggle("head", part.startsWith("head"));
    return element;
  }

  // Give `element` the colour and the dashes of an edge.
  function styled(element, { input, score }) {
    element.dataset.input = input;
    element.classList.toggle("against", score < 0);
    return element;
  }

  function describe({ from, to, input, score, spread }) {
    const ends = [["from", from], ["to", input ? `${to}, ${inputNames.get(input)}` : to]];
    return [...ends, ["score", signed(score)], ...(spread === null ? [] : [["SD", unsigned(spread)]])];
  }

  // The graph. It keeps its height, and stretches to any width.

  function svgElement(tag, attributes) {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  }

  const svg = svgElement("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" });
  const drawn = lines.map(([index, points]) => {
    const edge = edges[index];
    const fromTop = points.map(([x, y]) => [x, height - y]);
    const element = styled(svgElement("polyline", { points: fromTop.join(" "), "stroke-width": edge.thickness }), edge);
    svg.prepend(element); // the strongest are on top
    return { edge, element, points: fromTop };
  });
  const items = boxes.map(([part, x, y, boxWidth]) => {
    const element = box(part);
    Object.assign(element.style, { left: `${(100 * x) / width}%`, bottom: `${y}px`, width: `${(100 * boxWidth) / width}%` });
    return element;
  });
  const graph = make("div", { className: "graph" }, [svg, ...items]);
  graph.style.height = `${height}px`;

  function distanceToSegment([x, y], [x0, y0], [x1, y1]) {
    const [dx, dy] = [x1 - x0, y1 - y0];
    const along = Math.min(1, Math.max(0, ((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy)));
    return Math.hypot(x - x0 - along * dx, y - y0 - along * dy);
  }

  // Lines are too thin to hit, above all with a finger. So the nearest one counts.
  function edgeNear(clientX, clientY) {
    const area = svg.getBoundingClientRect();
    const pointer = [clientX - area.left, clientY - area.top];
    let [nearest, least] = [null, REACH];
    for (const { edge, points } of drawn) {
      const shown = points.map(([x, y]) => [(x * area.width) / width, y]);
      const distance = Math.min(...shown.slice(1).map((end, at) => distanceToSegment(pointer, shown[at], end)));
      if (distance < least) [nearest, least] = [edge, distance];
    }
    return nearest;
  }

  // Make an edge's line stand out, and give its tip.
  function pointAt(edge) {
    for (const line of drawn) line.element.classList.toggle("pointed", line.edge === edge);
    return edge && describe(edge);
  }

  // The chosen part, with its inputs on the left and its outputs on the right.

  const controls = make("div", { className: "controls" });
  const partMenu = menu(controls, "Part", parts, parts.length - 1, () => choose(parts[partMenu.selectedIndex]));
  const summary = make("p", { className: "small", role: "status" });
  const wiring = make("div", { className: "wiring" });
  const scroller = make("div", { className: "scroll" }, [wiring]);
  const detail = make("div", { className: "detail" }, [controls, summary, scroller]);

  function wire(edge) {
    const stroke = styled(make("span", { className: "stroke" }), edge);
    stroke.style.borderTopWidth = `${Math.round(edge.thickness)}px`;
    const score = make("span", { className: "score" }, [`${edge.input} ${signed(edge.score)}`.trim()]);
    return styled(make("span", { className: "wire" }, [stroke, score]), edge);
  }

  // `farEnd` is "from" for inputs, and "to" for outputs.
  function side(name, own, farEnd) {
    const items = own.map((edge) => {
      const pieces = [box(edge[farEnd]), wire(edge)];
      return make("div", { className: "edge" }, farEnd === "from" ? pieces : pieces.reverse());
    });
    const element = make("div", { className: `side ${name}` }, items);
    function follow(index) {
      choose(own[index][farEnd]);
      // Go on in the same direction, if there is any further to go.
      const next = wiring.querySelector(`.${name}[tabindex]`) ?? wiring.querySelector("[tabindex]");
      next.focus({ preventScroll: true });
      detail.scrollIntoView({ block: "nearest" });
    }
    if (items.length) explore(view, element, { name: `Its ${name}`, items, columns: 1, describe: (index) => pointAt(own[index]), choose: follow });
    return element;
  }

  function showDetail(part) {
    const into = edges.filter(({ to }) => to === part);
    const outOf = edges.filter(({ from }) => from === part);
    const middle = box(part);
    middle.classList.add("current");
    partMenu.selectedIndex = parts.indexOf(part);
    const scope = edges.length < size ? `Among the strongest ${count(edges.length, "edge")}` : "In the circuit";
    const inGraph = drawn.filter(({ edge }) => touches(edge, part)).length;
    summary.textContent =
      `${scope}, ${part} has ${count(into.length, "input")} (left) and ${count(outOf.length, "output")} (right). ` +
      `The graph draws ${inGraph} of them. Choose one to follow it.`;
    wiring.replaceChildren(side("inputs", into, "from"), middle, side("outputs", outOf, "to"));
    scroller.scrollTop = 0;
  }

  // Make a part and its lines stand out in the graph. With null, none does.
  function highlight(part) {
    const at = boxes.findIndex(([own]) => own === part);
    mark(items, "current", at);
    for (const { edge, element } of drawn) element.classList.toggle("aside", at >= 0 && !touches(edge, part));
  }

  function choose(part) {
    hideTip();
    showDetail(part);
    highlight(part);
  }

  function chooseInGraph(index) {
    if (items[index].classList.contains("current")) return highlight(null);
    choose(boxes[index][0]);
    detail.scrollIntoView({ block: "nearest" }); // on a phone it lies below the graph
  }

  explore(view, graph, { name: "The circuit's parts", items, choose: chooseInGraph });
  onHover(view, graph, ({ target, clientX, clientY }) => pointAt(target.closest(".part") ? null : edgeNear(clientX, clientY)));
  // A line stands out only for as long as its tip shows.
  new MutationObserver(() => tip.hidden && pointAt(null)).observe(tip, { attributeFilter: ["hidden"] });

  const sample = (name, edge) => make("span", {}, [styled(make("span", { className: "stroke" }), edge), name]);
  const legend = make("div", { className: "legend small" }, [
    ...inputs.map(([input, name]) => sample(name, { input, score: 1 })),
    sample("against the answer", { input: "", score: -1 }),
  ]);
  const help = make("p", { className: "small" }, [`${caption}. They run upwards. Point at a line for its score. Choose a part for all of its edges, and again to clear it.`]);
  view.append(make("div", { className: "panels" }, [make("div", { className: "overview" }, [help, legend, graph]), detail]));
  showDetail(parts.at(-1));
});
