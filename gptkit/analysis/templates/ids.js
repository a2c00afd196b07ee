// Tokens that are on the page already. Each one's title becomes a tip, which needs no mouse.
for (const view of document.querySelectorAll(".gptkit .view.ids:not(.live)")) {
  view.classList.add("live");
  const items = [...view.querySelectorAll(".token")];
  const tips = items.map((item) => [[item.textContent, item.title]]);
  for (const item of items) item.removeAttribute("title");
  explore(view, view.firstElementChild, { name: "Tokens", items, describe: (index) => tips[index] });
}
