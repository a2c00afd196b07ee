// Every head as a thumbnail, and the chosen one large, with the text shaded by one of its rows.
start("attention", (view, { tokens, maps, scores, layer, head }) => {
  const [count, layers, heads] = [tokens.length, scores.induction.length, scores.induction[0].length];
  const MOST_LABELS = innerWidth < 640 ? 20 : 36;
  const INDIGO = [75, 63, 191];
  const KEY_WEIGHTS = [0, 0.06, 0.25, 0.56, 1]; // their square roots are evenly spaced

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
      if (value >= 0) image.data.set([...INDIGO.map((part) => 255 + (part - 255) * Math.sqrt(value)), 255], 4 * at);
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
  const chosen = () => layerMenu.selectedIndex * heads + headMenu.selectedIndex;
  const layerMenu = menu(controls, "Layer", range(layers), layer, () => chooseHead(chosen()));
  const headMenu = menu(controls, "Head", range(heads), head, () => chooseHead(chosen()));
  const name = (position) => `${position} ${tokens[position]}`;
  const tokenMenu = menu(controls, "Token", ["as pointed at", ...range(count).map(name)], 0, () => followRow(reader));
  const kept = () => tokenMenu.selectedIndex - 1;
  const caption = controls.appendChild(make("output"));

  const overview = make("div", { className: "heads" }, ["", ...range(heads)].map((n) => make("div", {}, [n])));
  overview.style.gridTemplateColumns = `auto repeat(${heads}, minmax(0, 1fr))`;
  const thumbnails = range(layers * heads).map((index) => {
    if (index % heads === 0) overview.append(make("div", {}, [`L${index / heads}`]));
    const canvas = make("canvas");
    paint(canvas, index, 28);
    return overview.appendChild(make("div", { className: "map" }, [canvas]));
  });

  const best = (index) => Math.max(...Object.values(scores).map((all) => all[Math.floor(index / heads)][index % heads]));
  const order = range(layers * heads).sort((a, b) => best(b) - best(a));
  const texts = order.map((index) => describeHead(index).map(([, text]) => text));
  const ranked = ranking(view, "Heads by score", ["head", ...Object.keys(scores)], texts, (row) => {
    chooseHead(order[row]);
    if (byTouch) detail.scrollIntoView({ block: "nearest" }); // on a phone it is out of sight
  });

  const large = make("canvas", { role: "img", ariaLabel: "The chosen head's weights" });
  const ramp = make("div", { className: "ramp small" }, KEY_WEIGHTS.map((value) => make("span", {}, [value])));
  const detail = make("div", { className: "detail" }, [ramp, axis("axis"), large, axis("axis keys")]);
  const spans = tokens.map((token) => make("span", { className: "token" }, [token]));
  const text = make("p", { className: "tokens" }, spans);
  const key = shadeKey({ name: "Weight", samples: KEY_WEIGHTS.map((value) => [value, Math.sqrt(value)]) });
  view.append(controls, key, text, make("div", { className: "panels" }, [detail, overview, ranked.element]));

  // The text shows the row of the token that was last pointed at, unless one is kept.
  let reader = count - 1;
  function showRow(query) {
    reader = kept() < 0 ? query : kept();
    spans.forEach((span, key) => shade(span, Math.sqrt(weight(chosen(), reader, key))));
    mark(spans, "reader", reader);
    mark(spans, "chosen", kept());
  }

  function followRow(query) {
    showRow(query);
    reveal(text, spans[reader]);
  }

  function keep(query) {
    tokenMenu.selectedIndex = query === kept() ? 0 : query + 1;
    followRow(query);
  }

  function showHead() {
    mark(thumbnails, "chosen", chosen());
    mark(ranked.items, "chosen", order.indexOf(chosen()));
    reveal(ranked.element, ranked.items[order.indexOf(chosen())]);
    caption.textContent = describeHead(chosen()).map((pair) => pair.join(" ")).join(" · ");
    paint(large, chosen(), count);
    showRow(reader);
  }

  function chooseHead(index) {
    const [layer, head] = [Math.floor(index / heads), index % heads];
    [layerMenu.selectedIndex, headMenu.selectedIndex] = [layer, head];
    showHead();
    announce(view, { layer, head });
  }

  const link = (query, key) => [["from", name(query)], ["to", name(key)], ["weight", weight(chosen(), query, key).toFixed(4)]];

  function describeToken(at) {
    showRow(at);
    if (at !== reader) return link(reader, at);
    const weights = range(at + 1).map((key) => [key, weight(chosen(), at, key)]);
    const strongest = weights.sort((a, b) => b[1] - a[1]).slice(0, 5);
    return [["from", name(at)], ...strongest.map(([key, value]) => [value.toFixed(4), name(key)])];
  }

  // The row and the column of the large map.
  function under({ clientX, clientY }) {
    const box = large.getBoundingClientRect();
    const index = (offset) => Math.max(0, Math.min(count - 1, Math.floor((offset / box.width) * count)));
    return [index(clientY - box.top), index(clientX - box.left)];
  }

  large.onclick = (event) => keep(under(event)[0]);
  onHover(view, large, (event) => {
    const [query, key] = under(event);
    if (key > query) return null;
    followRow(query);
    return link(query, key);
  });
  explore(view, text, { name: "Tokens", items: spans, first: count - 1, describe: describeToken, choose: keep });
  explore(view, overview, { name: "Heads", items: thumbnails, columns: heads, first: chosen(), describe: describeHead, choose: chooseHead });
  showHead();
  followRow(reader);
});
