// The page's whole state, and its form after the # of the address, which no server is sent.

const anyText = (text) => text;
const number = (least, most) => (text) => (text.trim() && +text >= least && +text <= most ? +text : undefined);
const whole = (least, most) => (text) => (/^\d+$/.test(text) ? number(least, most)(text) : undefined);
const matching = (pattern) => (text) => (pattern.test(text) ? text : undefined);
const listOf = (read) => (text) => {
  const items = text.split(",").map(read);
  return items.includes(undefined) ? undefined : items;
};
const index = whole(0, 2 ** 31);
const RANGES = { length: [1, 256], temperature: [0, 5], strength: [-100, 100] };

// Each field's default, and how it is read. A reader gives undefined for what it cannot use.
const FIELDS = {
  prompt: ["", anyText],
  ids: [[], listOf(index)], // once a rival is chosen, these are continued in place of the prompt
  picked: [[], listOf(index)], // the positions of such rivals
  token: [null, index], // the position whose rivals are shown, if not the first new one
  length: [20, whole(...RANGES.length)],
  temperature: [0, number(...RANGES.temperature)],
  seed: [1, index],
  silence: [[], listOf(matching(/^(0|[1-9]\d{0,3})\.(0|[1-9]\d{0,3})$/))], // each is layer.head
  toward: ["", anyText],
  away: ["", anyText],
  layer: [null, index], // null is the middle one
  strength: [1, number(...RANGES.strength)],
  inside: ["changed", matching(/^(plain|changed)$/)],
  follow: ["", anyText], // the token whose rank the lens gives, if not the unchanged model's next
  lens: [[], listOf(index)], // what the view's menus are set to
  attention: [[], listOf(index)],
};
const DEFAULTS = Object.fromEntries(Object.entries(FIELDS).map(([name, [value]]) => [name, value]));

function addressOf(state) {
  const given = Object.keys(FIELDS).filter((name) => name === "prompt" || `${state[name]}` !== `${DEFAULTS[name]}`);
  return `#${new URLSearchParams(given.map((name) => [name, state[name]]))}`.replaceAll("%2C", ",");
}

// The state in an address, and the names of the fields that made no sense.
function stateOf(hash) {
  const [state, unread] = [{ ...DEFAULTS }, []];
  for (const [name, text] of new URLSearchParams(hash.slice(1))) {
    const value = Object.hasOwn(FIELDS, name) ? FIELDS[name][1](text) : undefined;
    if (value === undefined) unread.push(name);
    else state[name] = value;
  }
  return [state, unread];
}

// What the server is to read.
const promptOf = (state) => (state.ids.length ? state.ids : state.prompt);
const isEnded = ({ ids }) => ids.length > 1 && model.eos_token_ids.includes(ids.at(-1));
const isSteered = (state) => Boolean(state.toward && state.away);
const isChanged = (state) => isSteered(state) || state.silence.length > 0;

// The options that make a request run on the changed model.
function changesOf(state) {
  const { layer, strength } = state;
  const [toward, away] = [state.toward, state.away].map((text) => text.replace(/^ ?/, " ")); // as within a sentence
  const edits = state.silence.map((name) => {
    const [block, head] = name.split(".");
    return { name: `blocks.${block}.attn.hook_z`, value: 0, heads: [+head] };
  });
  return { edits, steer: isSteered(state) ? { toward, away, layer, strength } : null };
}
