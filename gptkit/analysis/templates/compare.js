// The text, shaded by the KL in each token's place. The shade grows as its square root.
start("compare", (view, { spans, tokens, darkest, byRow }) => {
  const nats = (kl) => kl.toPrecision(2);
  const chance = (logProb) => percent(Math.exp(logProb));
  const klOf = (token) => Math.max(0, token[3]);

  const describe = ([, , label, kl, own, otherOwn, top, otherTop, topLogProb, otherTopLogProb]) => [
    [`KL ${nats(kl)}`, "the model", "the other"],
    [label, chance(own), chance(otherOwn)],
    ["likeliest", `${top} ${chance(topLogProb)}`, `${otherTop} ${chance(otherTopLogProb)}`],
  ];

  shadedText(view, {
    spans,
    tokens,
    describe,
    shadeOf: (own) => Math.sqrt(Math.max(...own.map(klOf)) / darkest),
    key: { name: "KL in nats", samples: [0, 0.25, 0.5, 1].map((shade) => [shade ? nats(shade ** 2 * darkest) : "0", shade]) },
    ranked: {
      name: "The largest differences",
      header: ["differs most", byRow ? "row" : "position", "KL"],
      order: range(tokens.length).sort((a, b) => klOf(tokens[b]) - klOf(tokens[a])),
      cells: (at) => [tokens[at][2], tokens[at][byRow ? 0 : 1], nats(klOf(tokens[at]))],
    },
  });
});
