// Every head as a thumbnail, and the chosen one large, with the text shaded by one of its rows.
start("attention", (view, { tokens, maps, scores, layer, head }) => {
  const [count, layers, heads] = [tokens.length, scores.induction.length, scores.induction[0].length];
  const MOST_LABELS = 40;

  // `maps` is each head's lower triangle, row by row, in 16-bit little-endian fractions.
  const bytes = atob(maps);
  function weight(index, query, key) {
    if (key > query) return 0;
    const at = index * count * (count + 1) + query * (query + 1) + 2 * key;
    return (bytes.charCodeAt(at) + 256 * bytes.charCodeAt(at + 1)) / 65535;
  }

  // A thumbnail's pixel is the strongest weight under it, so that a thin stripe still shows.
  function paint(canvas, index, mostPixels) {
    const step = Math.ceil(count / mostPixels);
    const side = (canvas.width = canvas.height = Math.ceil(count / step));
    const pixels = new Float32Array(side * side).fill(-1);
    for (let query = 0; query < count; query++) {
      for (let key = 0; key <= query; key++) {
        const at = Math.floor(query / step) * side + Math.floor(key / step);
        pixels[at] = Math.max(pixels[at], weight(index, query, key));
      }
    }
    const image = new ImageData(side, side);
    pixels.forEach((value, at) => {
      if (value >= 0) image.data.set([...colour(Math.sqrt(value)), 255], 4 * at);
    });
    canvas.getContext("2d").putImageData(image, 0, 0);
  }

  function describeHead(index) {
    const [layer, head] = [Math.floor(index / heads), index % heads];
    const named = Object.entries(scores).map(([name, all]) => [name, all[layer][head].toFixed(2)]);
    return [["head", `${layer}.${head}`], ...named];
  }

  function axis(className) {
    const step = Math.ceil(count / MOST_LABELS);
    const label = (token, at) => make("span", {}, at % step ? [] : [make("bdi", {}, [token])]);
    return make("div", { className }, tokens.map(label));
  }

  const controls = make("div", { className: "controls" });
  const layerMenu = menu(controls, "Layer", range(layers), layer, showHead);
  const headMenu = menu(controls, "Head", range(heads), head, showHead);
  const caption = controls.appendChild(make("output"));
  const chosen = () => layerMenu.selectedIndex * heads + headMenu.selectedIndex;

  const overview = make("div", { className: "heads" }, ["", ...range(heads)].map((n) => make("div", {}, [n])));
  overview.style.gridTemplateColumns = `auto repeat(${heads}, minmax(0, 1fr))`;
  const thumbnails = range(layers * heads).map((index) => {
    if (index % heads === 0) overview.append(make("div", {}, [`L${index / heads}`]));
    const canvas = overview.appendChild(make("canvas"));
    paint(canvas, index, 28);
    canvas.onclick = () => {
      [layerMenu.selectedIndex, headMenu.selectedIndex] = [Math.floor(index / heads), index % heads];
      showHead();
    };
    return canvas;
  });

  const large = make("canvas");
  const detail = make("div", { className: "detail" }, [axis("axis"), large, axis("axis keys")]);
  const spans = tokens.map((token) => make("span", { className: "token" }, [token]));
  const text = make("p", { className: "tokens" }, spans);
  view.append(controls, make("div", { className: "panels" }, [overview, detail]), text);

  let reader = count - 1;
  function showRow(query) {
    reader = query;
    spans.forEach((span, key) => {
      shade(span, Math.sqrt(weight(chosen(), query, key)));
      span.classList.toggle("chosen", key === query);
    });
  }

  function showHead() {
    thumbnails.forEach((canvas, index) => canvas.classList.toggle("chosen", index === chosen()));
    caption.textContent = describeHead(chosen()).map((pair) => pair.join(" ")).join(" · ");
    paint(large, chosen(), count);
    showRow(reader);
  }

  const name = (position) => `${position} ${tokens[position]}`;
  onHover(view, overview, ({ target }) => thumbnails.includes(target) && describeHead(thumbnails.indexOf(target)));
  onHover(view, large, (event) => {
    const box = large.getBoundingClientRect();
    const index = (offset) => Math.max(0, Math.min(count - 1, Math.floor((offset / box.width) * count)));
    const [query, key] = [index(event.clientY - box.top), index(event.clientX - box.left)];
    if (key > query) return null;
    showRow(query);
    return [["from", name(query)], ["to", name(key)], ["weight", weight(chosen(), query, key).toFixed(4)]];
  });
  onHover(view, text, ({ target }) => {
    const query = spans.indexOf(target);
    if (query < 0) return null;
    showRow(query);
    const weights = range(query + 1).map((key) => [key, weight(chosen(), query, key)]);
    const strongest = weights.sort((a, b) => b[1] - a[1]).slice(0, 5);
    return [["from", name(query)], ...strongest.map(([key, value]) => [value.toFixed(4), name(key)])];
  });
  showHead();
});
