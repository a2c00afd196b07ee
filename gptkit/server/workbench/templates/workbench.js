// The controls change the state, the state goes in the address, and the page shows the state.

const TYPING_MS = 120; // the pause after which what was typed is sent
const TYPED = ["prompt", "toward", "away", "strength", "temperature", "length", "follow"];
const UNBRANCHED = { ids: [], picked: [], token: null };

let state, model;
let typing; // the timer of a pause
// The field that is being typed in, and the value that it had. Its changes share one step of the
// history, until something else is done.
let edit;

const actions = {
  choose: (token) => change({ token }, "replaceState"),
  branch(ids) {
    if (typing) return; // they belong to what was there before
    const token = ids.length - 1;
    change({ ids, token, picked: [...state.picked.filter((at) => at < token), token] });
  },
};
const plain = new Continuation(find("#plain"), actions);
const changed = new Continuation(find("#changed"), actions);
const lens = new Inside("lens", "grid", (lens) => change({ lens }, "replaceState"));
const attention = new Inside("attention", "attention", (attention) => change({ attention }, "replaceState"));
const connection = new Connection(find("#connection"), { found: useModel, retry: reconnect });

function change(changes, step = "pushState") {
  const before = addressOf(state);
  state = { ...state, ...changes };
  find("#notice").hidden = true;
  edit = undefined;
  showControls();
  showResults();
  if (addressOf(state) !== before) history[step](null, "", addressOf(state));
}

// A number out of range changes nothing: 150 must not leave behind the 15 that it began with.
function typed({ target: field }) {
  if (edit?.field !== field) edit = { field, before: state[field.id], inHistory: false };
  const [value, before] = [FIELDS[field.id][1](field.value), addressOf(state)];
  state = { ...state, [field.id]: value ?? edit.before, ...(field.id === "prompt" && UNBRANCHED) };
  clearTimeout(typing);
  typing = setTimeout(showResults, TYPING_MS);
  showControls(field);
  showRange(field, value === undefined);
  if (addressOf(state) === before) return;
  history[edit.inHistory ? "replaceState" : "pushState"](null, "", addressOf(state));
  edit.inHistory = true;
}

// Say what a number's field takes, if it holds something else.
function showRange(field, invalid) {
  if (!RANGES[field.id]) return;
  const [least, most] = RANGES[field.id];
  const wanted = `${field.step === "any" ? "a number" : "a whole number"} from ${least} to ${most}`;
  const message = `${field.labels[0].textContent.trim()} takes ${wanted}. The results still use ${state[field.id]}.`;
  Object.assign(find(`#${field.id}-range`), { hidden: !invalid, textContent: invalid ? message : "" });
  field.ariaInvalid = invalid;
}

function readAddress() {
  const [read, unread] = stateOf(location.hash);
  state = location.hash ? read : { ...DEFAULTS, ...Object.values(EXAMPLES)[0] };
  const notice = Object.assign(find("#notice"), { hidden: !unread.length });
  notice.textContent = `Some of this address made no sense, and was left out: ${unread.join(", ").slice(0, 200)}.`;
  edit = undefined;
  openWhatIsUsed();
  showControls();
  showResults();
}

function openWhatIsUsed() {
  find("#silencing").open ||= state.silence.length > 0;
  find("#steering").open ||= Boolean(state.toward || state.away);
  find("#sampling").open ||= state.temperature > 0;
}

// The field that is being typed in is left alone: "0." is on its way to 0.5.
function showControls(typedIn) {
  for (const field of TYPED.map((name) => find(`#${name}`))) {
    if (field === typedIn) continue;
    if (field.value !== `${state[field.id]}`) field.value = state[field.id];
    showRange(field, false);
  }
  find("#layer").selectedIndex = state.layer ?? Math.floor(model.n_layer / 2);
  find("#last-space").hidden = !/\S $/.test(state.prompt.slice(-2));
  find("#half-pair").hidden = !state.toward === !state.away;
  find("#unsteer").disabled = !state.toward && !state.away;
  find("#reseed").disabled = !state.temperature;
  find("#share").textContent = "Copy link";
  find(`#inside [value=${state.inside}]`).checked = true;
  const restore = (name) => () => {
    toggleHead(name);
    find("#silence").focus();
  };
  const button = (name) => make("button", { onclick: restore(name), ariaLabel: `Restore head ${name}` }, [`${name} ✕`]);
  find("#silenced").replaceChildren(...state.silence.map(button));
  showHeadButton();
}

function showResults() {
  clearTimeout(typing);
  typing = undefined;
  connection.forgetFailure();
  const [both, changes] = [isChanged(state), changesOf(state)];
  find("#branch").hidden = !state.ids.length;
  find("#changed").hidden = find("#inside").hidden = find("#plain h3").hidden = !both;
  find("#changed h3").replaceChildren(...changesInWords());
  plain.show(state);
  if (both) changed.show(state, changes);
  else {
    changed.asker.forget();
    changed.clear();
  }
  const inside = both && state.inside === "changed" ? changes : {};
  attention.show(state, inside);
  lens.show(state, { ...inside, token: withoutSigns(state.follow) || null });
  showHeadButton();
}

function changesInWords() {
  const { silence, toward } = state;
  const heads = silence.length ? [`Without ${silence.length > 1 ? "heads" : "head"} ${silence.join(", ")}`] : [];
  if (!isSteered(state)) return heads;
  const verb = `${heads.length ? ", and steered" : "Steered"} ${state.strength < 0 ? "away from" : "toward"} “`;
  return [...heads, verb, make("bdi", {}, [toward.trim()]), "”"];
}

function shownHead() {
  const [layer, head] = ["Layer", "Head"].map((name) => attention.menus.find((menu) => menu.name === name));
  return layer && `${layer.selectedIndex}.${head.selectedIndex}`;
}

function showHeadButton() {
  const [button, name] = [find("#silence-shown"), shownHead()];
  button.hidden = !name;
  button.textContent = `${state.silence.includes(name) ? "Restore" : "Silence"} head ${name}`;
}

function toggleHead(name) {
  const others = state.silence.filter((other) => other !== name);
  change({ silence: state.silence.includes(name) ? others : [...others, name] });
  openWhatIsUsed();
}

function forgetAnswers() {
  for (const part of [plain, changed, lens, attention]) part.asker.forget();
}

function askForKey() {
  connection.reset();
  forgetAnswers();
  find("#wrong-key").hidden = !key.value;
  key.keep("");
  showLock(true);
  find("#key").focus();
}

function showLock(locked) {
  find("#lock").hidden = !locked;
  find("main").hidden = find("#share").hidden = locked;
}

function showModel() {
  const { id, precision, n_layer, n_head } = model;
  find("#model").textContent = `${id} · ${precision} · ${n_layer} layers of ${n_head} heads`;
  for (const [name, count] of Object.entries({ "head-layer": n_layer, "head-number": n_head, layer: n_layer + 1 })) {
    find(`#${name}`).replaceChildren(...range(count).map((text) => new Option(text)));
  }
  const exists = (name) => name.split(".").every((part, at) => part < [n_layer, n_head][at]);
  const examples = Object.entries(EXAMPLES).filter(([, { silence = [] }]) => silence.every(exists));
  const open = (example) => () => {
    change({ ...DEFAULTS, ...example });
    openWhatIsUsed();
  };
  find("#examples").replaceChildren(...examples.map(([name, example]) => make("button", { onclick: open(example) }, [name])));
}

// A server that has been started again may have another model, whose answers replace the old ones.
function useModel(card) {
  const opening = find("main").hidden;
  if (!opening && JSON.stringify(card) === JSON.stringify(model)) return;
  model = card;
  showLock(false);
  showModel();
  forgetAnswers();
  if (opening) return readAddress();
  showControls();
  showResults();
}

function reconnect() {
  connection.reset();
  connection.check();
  if (find("main").hidden) return;
  forgetAnswers();
  showResults();
  find("#continuation h2").focus({ preventScroll: true }); // the button is gone
}

find("#lock").onsubmit = (event) => {
  event.preventDefault();
  // A key is ASCII. A header cannot hold every other character, so one stands for them all.
  key.keep(find("#key").value.trim().replace(/[^ -~]/g, "\xff"));
  find("#key").value = "";
  reconnect();
};
for (const name of TYPED) Object.assign(find(`#${name}`), { oninput: typed, onblur: () => (edit = undefined) });
for (const [name, [min, max]] of Object.entries(RANGES)) Object.assign(find(`#${name}`), { min, max });
find("#layer").onchange = ({ target }) => change({ layer: target.selectedIndex });
find("#inside").onchange = ({ target }) => change({ inside: target.value });
find("#reseed").onclick = () => change({ seed: (state.seed + 1) % 2 ** 31 });
find("#unsteer").onclick = () => {
  change({ toward: "", away: "" });
  find("#toward").focus();
};
find("#unbranch").onclick = () => {
  change(UNBRANCHED);
  find("#continuation h2").focus();
};
find("#silence").onclick = () => {
  const name = `${find("#head-layer").value}.${find("#head-number").value}`;
  if (!state.silence.includes(name)) toggleHead(name);
};
find("#silence-shown").onclick = () => {
  toggleHead(shownHead());
  find("#continuation h2").focus();
};
find("#share").onclick = async ({ target }) => {
  edit = undefined; // so that Back returns to what was shared
  history.replaceState(null, "", addressOf(state));
  try {
    await navigator.clipboard.writeText(location.href);
    target.textContent = "Copied";
  } catch {
    target.textContent = "Copy it from the address bar"; // there is no clipboard over plain HTTP
  }
};
attention.drawn.addEventListener("drawn", showHeadButton);
addEventListener("popstate", () => find("main").hidden || readAddress());

// Beside the results there is room to have these open. Above them there is none.
find("#silencing").open = find("#steering").open = matchMedia("(min-width: 60rem)").matches;
key.load();
connection.check();
