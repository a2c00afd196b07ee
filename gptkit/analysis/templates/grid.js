// A row for each position and a column for each layer, then the chosen layer in full.
start("grid", (view, { tokens, layers, measures, details }) => {
  const controls = make("div", { className: "controls" });
  const measureMenu = menu(controls, "Show", measures.map((each) => each.name), 0, showMeasure);
  const layerMenu = menu(controls, "Layer", layers, layers.length - 1, showLayer);

  const names = tokens.map((token, position) => `${position} ${token}`);
  const header = tableRow("th", ["layer", ...layers]);
  const rows = names.map((name) =>
    make("tr", {}, [make("th", {}, [name]), ...layers.map(() => make("td"))]),
  );
  const cells = make("table", { className: "cells" }, [
    make("thead", {}, [header]),
    make("tbody", {}, rows),
  ]);
  const caption = make("p", { className: "small" });
  const full = make("table", { className: "details" });
  const scrolling = (table) => make("div", { className: "scroll" }, [table]);
  view.append(controls, scrolling(cells), caption, scrolling(full));

  function showMeasure() {
    const measure = measures[measureMenu.selectedIndex];
    rows.forEach((row, position) =>
      layers.forEach((_, column) => {
        const cell = row.cells[column + 1];
        cell.textContent = measure.text[column][position];
        shade(cell, measure.shade[column][position]);
      }),
    );
  }

  function showLayer() {
    const column = layerMenu.selectedIndex;
    for (const cell of header.cells) cell.classList.toggle("chosen", cell.cellIndex === column + 1);
    caption.textContent = `Layer ${layers[column]} in full`;
    const line = (name, at) => tableRow("td", [name, ...details.map(([, text]) => text[column][at])]);
    full.replaceChildren(
      make("thead", {}, [tableRow("th", ["position", ...details.map(([name]) => name)])]),
      make("tbody", {}, names.map(line)),
    );
  }

  cells.onclick = ({ target }) => {
    if (!(target.cellIndex > 0)) return;
    layerMenu.selectedIndex = target.cellIndex - 1;
    showLayer();
  };
  onHover(view, cells, ({ target }) => {
    if (target.tagName !== "TD") return null;
    const [column, position] = [target.cellIndex - 1, target.parentNode.sectionRowIndex];
    return [
      ["position", names[position]],
      ["layer", layers[column]],
      ...details.map(([name, text]) => [name, text[column][position]]),
    ];
  });
  showMeasure();
  showLayer();
  // The last position is the one that predicts what comes next.
  for (const { parentNode: box } of [cells, full]) box.scrollTop = box.scrollHeight;
});
