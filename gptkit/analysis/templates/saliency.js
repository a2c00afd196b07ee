// The prompt, shaded by each token's score. The strongest span has the full shade.
start("saliency", (view, { spans, tokens, largest, caption }) => {
  const signed = new Intl.NumberFormat("en", { signDisplay: "exceptZero", maximumSignificantDigits: 3 }).format;
  const strength = (at) => Math.abs(tokens[at][1]);
  shadedText(view, {
    spans,
    tokens,
    describe: ([label, score]) => [[label, signed(score)]],
    shadeOf: (own) => own.reduce((sum, [, score]) => sum + score, 0) / largest,
    key: { name: `Score for ${caption}`, samples: [-1, -0.5, 0, 0.5, 1].map((share) => [signed(share * largest), share]) },
    ranked: {
      name: "The strongest tokens",
      header: ["strongest", "position", "score"],
      order: range(tokens.length).sort((a, b) => strength(b) - strength(a)),
      cells: (at) => [tokens[at][0], at, signed(tokens[at][1])],
    },
  });
});
