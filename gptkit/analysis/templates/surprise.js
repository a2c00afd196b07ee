// The text, shaded by surprise. A span is one token, or the tokens that share a character.
start("surprise", (view, { spans, tokens, labels, darkest }) => {
  const SPANS_A_BLOCK = 500; // the browser lays out only the blocks that are in sight
  const bits = (logProb) => -logProb / Math.LN2;

  const key = make("div", { className: "key small" }, ["Probability "]);
  for (let power = 0; 10 ** -power >= Math.exp(darkest) / 2; power++) {
    const sample = key.appendChild(make("span", {}, [power ? `1 in ${(10 ** power).toLocaleString("en")}` : "1"]));
    shade(sample, (power * Math.LN10) / darkest);
  }

  const text = make("div", { className: "text" }, [make("p")]);
  const parts = new Map();
  let first = 0;
  for (const [characters, count] of spans) {
    const own = tokens.slice(first, (first += count));
    const span = text.lastChild.appendChild(make("span", {}, [characters]));
    if (own[0][1] === null) span.className = "unscored";
    else shade(span, -own.reduce((sum, [, logProb]) => sum + logProb, 0) / darkest);
    parts.set(span, own);
    if (characters.endsWith("\n") && text.lastChild.childElementCount > SPANS_A_BLOCK) text.append(make("p"));
  }
  view.append(key, text);

  function describe([label, logProb, likelier]) {
    if (logProb === null) return [[label, "not scored: nothing comes before it"]];
    const own = [label, `${percent(Math.exp(logProb))}, ${bits(logProb).toFixed(1)} bits`];
    const others = likelier.map(([id, value]) => [`\u2003${labels[id]}`, percent(Math.exp(value))]);
    return [own, [others.length ? "likelier:" : "the likeliest", ""], ...others];
  }
  onHover(view, text, ({ target }) => parts.get(target)?.flatMap(describe));
});
