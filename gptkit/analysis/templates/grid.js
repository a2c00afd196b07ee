// A row for each position and a column for each layer, then the chosen layer in full.
start("grid", (view, { tokens, layers, measures, details }) => {
  const controls = make("div", { className: "controls" });
  const measureMenu = menu(controls, "Show", measures.map((each) => each.name), 0, showMeasure);
  const layerMenu = menu(controls, "Layer", layers, layers.length - 1, followMenu);

  const names = tokens.map((token, position) => `${position} ${token}`);
  const rows = names.map((name) => make("tr", {}, [make("th", {}, [name]), ...layers.map(() => make("td"))]));
  const items = rows.flatMap((row) => [...row.cells].slice(1));
  const place = (index) => [index % layers.length, Math.floor(index / layers.length)];
  const cells = make("div", { className: "scroll" }, [table("cells", ["layer", ...layers], rows)]);
  const headings = [...cells.querySelectorAll("thead th")].slice(1);
  const caption = make("p", { className: "small" });
  const full = make("div", { className: "scroll", tabIndex: 0 });
  const legend = make("div");
  view.append(controls, legend, cells, caption, full);
  let chosen = tokens.length - 1; // the position that predicts the next token
  let lines = [];

  function showMeasure() {
    const { text, shade: shades, key } = measures[measureMenu.selectedIndex];
    legend.replaceChildren(shadeKey(key));
    items.forEach((cell, index) => {
      const [column, position] = place(index);
      cell.textContent = text[column][position];
      shade(cell, shades[column][position]);
    });
  }

  function showLayer(column) {
    layerMenu.selectedIndex = column;
    mark(headings, "chosen", column);
    caption.textContent = `Layer ${layers[column]} in full`;
    const header = ["position", ...details.map(([name]) => name)];
    lines = names.map((name, at) => tableRow("td", [name, ...details.map(([, text]) => text[column][at])]));
    for (const line of lines) for (const cell of line.cells) cell.dataset.name = header[cell.cellIndex];
    full.replaceChildren(table("details wide", header, lines));
    mark(lines, "chosen", chosen);
    mark(items, "chosen", chosen * layers.length + column);
  }

  function followMenu() {
    showLayer(layerMenu.selectedIndex);
    const { offsetLeft, offsetWidth } = headings[layerMenu.selectedIndex];
    cells.scrollLeft = offsetLeft - (cells.clientWidth + rows[0].cells[0].offsetWidth - offsetWidth) / 2;
  }

  function choose(index) {
    const [column, position] = place(index);
    chosen = position;
    showLayer(column);
    reveal(full, lines[position]);
  }

  function describe(index) {
    const [column, position] = place(index);
    const values = details.map(([name, text]) => [name, text[column][position]]);
    return [["position", names[position]], ["layer", layers[column]], ...values];
  }

  headings.forEach((heading, column) => (heading.onclick = () => showLayer(column)));
  explore(view, cells, { name: "Positions by layers", items, columns: layers.length, first: items.length - 1, describe, choose });
  showMeasure();
  showLayer(layers.length - 1);
  cells.scrollTo(cells.scrollWidth, cells.scrollHeight);
  full.scrollTop = full.scrollHeight;
});
