// The text, shaded by surprise.
start("surprise", (view, { spans, tokens, labels, darkest }) => {
  const bits = (logProb) => -logProb / Math.LN2;

  const samples = [];
  for (let power = 0; 10 ** -power >= Math.exp(darkest) / 2; power++) {
    samples.push([power ? `1 in ${(10 ** power).toLocaleString("en")}` : "1", (power * Math.LN10) / darkest]);
  }

  function describe([label, logProb, likelier]) {
    if (logProb === null) return [[label, "not scored: nothing comes before it"]];
    const own = [label, `${percent(Math.exp(logProb))}, ${bits(logProb).toFixed(1)} bits`];
    const others = likelier.map(([id, value]) => [`\u2003${labels[id]}`, percent(Math.exp(value))]);
    return [own, [others.length ? "likelier:" : "the likeliest", ""], ...others];
  }

  shadedText(view, {
    spans,
    tokens,
    describe,
    shadeOf: (own) => (own[0][1] === null ? null : -own.reduce((sum, [, value]) => sum + value, 0) / darkest),
    key: { name: "Probability", samples },
    ranked: {
      name: "The least likely tokens",
      header: ["least likely", "position", "bits"],
      order: range(tokens.length).slice(1).sort((a, b) => tokens[a][1] - tokens[b][1]),
      cells: (at) => [tokens[at][0], at, bits(tokens[at][1]).toFixed(1)],
    },
  });
});
