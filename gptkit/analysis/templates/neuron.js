// Passages, shaded by a unit's activation, each with its peak outlined.
start("neuron", (view, { passages, lowest, highest }) => {
  const largest = Math.max(-lowest, highest) || 1;
  const written = new Intl.NumberFormat("en", { signDisplay: "negative", minimumFractionDigits: 3 }).format;
  const shadeOf = (own) => Math.max(...own.map(([, value]) => value)) / largest;

  const list = make("div", { className: "scroll" });
  const parts = passages.flatMap(({ caption, spans, tokens, peak }) => {
    const own = shadedSpans(spans, tokens, shadeOf);
    own.findLast(({ position }) => position <= peak).span.className = "peak";
    const text = make("div", { className: "text" }, own.map(({ span }) => span));
    list.append(make("p", { className: "small" }, [caption]), text);
    return own;
  });
  const describe = (index) => parts[index].own.map(([label, value]) => [label, written(value)]);
  explore(view, list, { name: "Passages", items: parts.map(({ span }) => span), describe });

  const values = [...(lowest < 0 ? [lowest, lowest / 2] : []), 0, ...(highest > 0 ? [highest / 2, highest] : [])];
  const key = shadeKey({ name: "Activation", samples: values.map((value) => [written(value), value / largest]) });
  key.append(make("span", { className: "peak" }, ["peak"]));
  view.classList.add("shaded");
  view.append(key, list);
});
