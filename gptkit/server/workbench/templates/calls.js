// Calls to the server, and how a part of the page waits for its answer.

const find = (selector, within = document) => within.querySelector(selector);

// The key lasts as long as the tab. Where storage is switched off, it lasts until a reload.
const key = {
  value: "",
  load() {
    try {
      this.value = sessionStorage.getItem("key") ?? "";
    } catch {}
  },
  keep(value) {
    this.value = value;
    try {
      sessionStorage.setItem("key", value);
    } catch {}
  },
};

class Refusal extends Error {
  constructor({ message, type, code }) {
    super(message);
    Object.assign(this, { type, code });
  }
}

// Paths are relative, so that the page works behind a proxy's prefix.
async function call(path, body, signal) {
  const headers = key.value ? { Authorization: `Bearer ${key.value}` } : {};
  const response = await fetch(path, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  throw new Refusal(answer.error ?? { message: `The server answered with status ${response.status}.` });
}

// A stream's events, as many at a time as have arrived.
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let part, rest = ""; !(part = await reader.read()).done; ) {
    const lines = (rest + part.value).split("\n\n");
    rest = lines.pop();
    const last = lines.at(-1) === "data: [DONE]" && lines.pop();
    const events = lines.map((line) => JSON.parse(line.slice("data: ".length)));
    yield events.filter((event) => !event.error);
    if (events.at(-1)?.error) throw new Refusal(events.at(-1).error);
    if (last) return;
  }
  throw new Error("The stream was cut off");
}

// One question at a time: a new one aborts the last, so that no stale answer is ever drawn.
// `answer(question, signal)` fetches and draws, and `clear()` takes its drawing away.
class Asker {
  #asked;
  #control;

  constructor(element, { answer, clear }) {
    Object.assign(this, { element, answer, clear, status: find(".status", element) });
    this.status.role = "status";
  }

  // Nothing happens if it is the same question as before.
  async ask(question) {
    if (JSON.stringify(question) === this.#asked) return;
    this.forget();
    this.#asked = JSON.stringify(question);
    const { signal } = (this.#control = new AbortController());
    this.#show(true, make("span", { className: "waiting" }, ["Working…"]));
    connection.check();
    try {
      await this.answer(question, signal);
      if (!signal.aborted) this.#show(false);
    } catch (error) {
      if (!signal.aborted) this.#fail(error);
    }
  }

  forget() {
    this.#control?.abort();
    this.#asked = undefined;
    this.#show(false);
  }

  // A fault of the question is shown here. Any other is the server's, and may pass.
  #fail(error) {
    this.clear();
    if (error.type === "invalid_request_error") {
      const reason = error.message.replace("max_tokens", "“New tokens” under Sampling");
      this.#show(false, make("p", { className: "note" }, [reason]));
    } else {
      this.forget();
      connection.fail(error);
    }
  }

  #show(busy, ...contents) {
    this.element.classList.toggle("busy", busy);
    this.status.replaceChildren(...contents);
  }
}
