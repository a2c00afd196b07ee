// One side of the continuation: its tokens as they stream, and the rivals of one of them.

const RIVALS = 8;

function chance({ logprob }) {
  if (logprob === null) return "–";
  const share = 100 * Math.exp(logprob);
  return share < 0.1 ? "<0.1%" : share > 99.5 ? ">99%" : `${share.toFixed(share < 9.95 ? 1 : 0)}%`;
}

// Signs for what prints nothing, as in the lens.
const SIGNS = { " ": "␣", "\n": "↵", "\t": "⇥" };
const withoutSigns = (text) => Object.entries(SIGNS).reduce((rest, [character, sign]) => rest.replaceAll(sign, character), text);

function visible(text) {
  const escaped = (character) => `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\p{C}\p{Z}]/gu, (character) => SIGNS[character] ?? escaped(character));
}

// A token by itself. One that is only a part of a character shows its bytes.
function labelOf({ id, bytes }) {
  try {
    return visible(new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(Uint8Array.from(bytes))) || `#${id}`;
  } catch {
    const one = (byte) => (byte < 128 ? visible(String.fromCharCode(byte)) : `\\x${byte.toString(16)}`);
    return bytes.map(one).join("");
  }
}

const titleOf = (token) => `${labelOf(token)} is token ${token.id}`;

function endingOf(question, choice) {
  if (!question.max_tokens) return "The token that you chose ends the text.";
  return choice.finish_reason === "stop" ? "The model ended the text." : "";
}

class Continuation {
  #tokens = []; // each has an id, bytes, a logprob, and the likeliest in its place as `top`
  #chips = [];
  #given = 0; // how many of them the model read, and did not write
  #marked; // the token whose rivals are drawn

  // `choose(position)` and `branch(ids)` tell the page what the user did.
  constructor(element, { choose, branch }) {
    Object.assign(this, { element, branch, written: find(".written", element), rivals: find(".rivals", element) });
    this.asker = new Asker(element, { answer: this.#stream.bind(this), clear: this.clear.bind(this) });
    this.written.onclick = ({ target }) => {
      const position = this.#chips.indexOf(target.closest("button"));
      if (position >= 0 && !this.#stale) choose(position);
    };
    this.written.onkeydown = (event) => {
      const [at, last] = [this.#chips.indexOf(event.target), this.#chips.length - 1];
      const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
      if (to === undefined || event.altKey || event.metaKey) return; // those are Back and Forward
      event.preventDefault();
      this.#chips[to]?.focus();
      this.#chips[to]?.click();
    };
  }

  // Whether the tokens answer an earlier question. They stay, so that nothing flickers, but are dead.
  get #stale() {
    return this.element.classList.contains("stale");
  }

  show(state, changes) {
    this.state = state;
    const { length, temperature, seed } = state;
    // After an end token, the model would begin another document.
    this.asker.ask({ prompt: promptOf(state), max_tokens: isEnded(state) ? 0 : length, temperature, seed, ...changes });
    this.#mark();
  }

  clear() {
    [this.#tokens, this.#chips, this.#marked] = [[], [], undefined];
    this.written.style.minHeight = "";
    for (const part of this.element.querySelectorAll(".written, .ending, h4, .rivals")) part.replaceChildren();
  }

  async #stream(question, signal) {
    this.element.classList.add("stale");
    const options = { stream: true, echo: true, logprobs: RIVALS, token_details: true };
    const [response, { count }] = await Promise.all([
      call("v1/completions", { ...question, ...options }, signal),
      Array.isArray(question.prompt)
        ? { count: question.prompt.length }
        : call("tokenize", { prompt: question.prompt, add_special_tokens: true }, signal).then((answer) => answer.json()),
    ]);
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    for await (const events of eventsOf(response)) {
      signal.throwIfAborted();
      const choices = events.map((event) => event.choices[0]);
      if (!choices.length) continue;
      const [first, focused] = [this.#stale, this.element.contains(document.activeElement)];
      if (first) {
        const { offsetHeight } = this.written;
        this.clear();
        this.written.style.minHeight = `${offsetHeight}px`; // so that what is below stays still
        this.element.classList.remove("stale");
        this.#given = count || 1; // an empty prompt is the start token
      }
      for (const token of choices.flatMap((choice) => choice.logprobs.details)) {
        this.#append(token, decoder.decode(Uint8Array.from(token.bytes), { stream: true }));
      }
      find(".ending", this.element).textContent = endingOf(question, choices.at(-1));
      this.#mark();
      if (first || !this.written.matches(":hover, :focus-within")) this.#scrollToMarked();
      if (first && focused) find("[aria-current]", this.rivals)?.focus({ preventScroll: true });
    }
    if (!signal.aborted) this.written.style.minHeight = "";
  }

  // `text` is the characters that the token completes.
  #append(token, text) {
    const position = this.#tokens.push(token) - 1;
    const shown = visible(text).replace(/^␣(?=[^␣])/, "") || "⋯";
    const chip = make("button", { className: position < this.#given ? "chip" : "chip new", title: titleOf(token) }, [
      make("bdi", {}, [shown]),
      make("small", {}, [chance(token)]),
    ]);
    if (token.logprob !== null) shade(chip, 0.04 + 0.4 * Math.exp(token.logprob));
    chip.classList.toggle("word", /^\s/.test(text));
    if (this.#chips.at(-1)?.firstChild.textContent.endsWith("↵") && !/^\n+$/.test(text)) this.written.append(make("br"));
    if (position === this.#given) this.written.append(make("span", { className: "onset", title: "The model goes on from here" }, ["▸"]));
    this.#chips.push(this.written.appendChild(chip));
  }

  #mark() {
    if (this.#stale || !this.#tokens.length) return;
    const { token, picked } = this.state;
    const position = Math.min(token ?? this.#given, this.#tokens.length - 1);
    this.#chips.forEach((chip, at) => {
      chip.ariaPressed = at === position;
      chip.tabIndex = at === position ? 0 : -1;
      chip.classList.toggle("picked", picked.includes(at));
    });
    if (this.#marked === this.#tokens[position]) return;
    this.#marked = this.#tokens[position];
    this.#drawRivals(position);
    const below = this.#chips[position].offsetTop - this.written.scrollTop;
    if (below < 0 || below > this.written.clientHeight - 24) this.#scrollToMarked();
  }

  // A long text scrolls in its box. This leaves room for what follows the token.
  #scrollToMarked() {
    this.written.scrollTop = find("[aria-pressed=true]", this.written).offsetTop - this.written.clientHeight / 3;
  }

  #drawRivals(position) {
    const token = this.#tokens[position];
    const before = this.#tokens.slice(0, position).map(({ id }) => id);
    const heading = position ? ["Rivals of ", make("bdi", {}, [labelOf(token)])] : ["Nothing comes before the first token, so it has no rivals."];
    find("h4", this.element).replaceChildren(...heading);
    const all = !position || token.top.some(({ id }) => id === token.id) ? token.top : [...token.top, token];
    const buttons = all.map((rival) => {
      const bar = make("span", { className: "bar" });
      bar.style.setProperty("--share", Math.exp(rival.logprob));
      const onclick = () => this.#stale || this.branch([...before, rival.id]);
      const button = make("button", { onclick, title: titleOf(rival) }, [
        make("small", {}, [chance(rival)]),
        bar,
        make("bdi", {}, [labelOf(rival)]),
      ]);
      if (rival.id === token.id) button.ariaCurrent = true;
      return button;
    });
    this.rivals.replaceChildren(...buttons);
  }
}
