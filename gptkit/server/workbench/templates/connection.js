// Whether the server answers, and which model it has. Trouble is told once, for the whole page.

const CHECK_MS = 1000; // between checks, while a part of the page is waiting
const SILENCE_MS = 5000; // after which a check that has no answer is reported

class Connection {
  #control; // of the check that is under way
  #next; // the timer of the next check
  #failure; // why a call failed
  #silent = false;

  // `found(card)` gets the model's description at each check. `retry()` is the button's job.
  constructor(element, { found, retry }) {
    Object.assign(this, { element, found });
    find("button", element).onclick = retry;
  }

  // The server answers this at once however much work it has, so silence means trouble.
  async check() {
    if (this.#control) return;
    clearTimeout(this.#next);
    const { signal } = (this.#control = new AbortController());
    const silence = setTimeout(() => signal.aborted || this.#show({ silent: true }), SILENCE_MS);
    try {
      const { data } = await (await call("v1/models", undefined, signal)).json();
      signal.throwIfAborted();
      this.found(data[0]);
    } catch (error) {
      if (!signal.aborted) this.fail(error);
    }
    clearTimeout(silence);
    if (signal.aborted) return;
    this.#control = undefined;
    this.#show({ silent: false });
    if (find(".busy")) this.#next = setTimeout(() => this.check(), CHECK_MS);
  }

  fail(error) {
    if (error.code === "invalid_api_key") return askForKey();
    this.#show({ failure: error instanceof Refusal ? error.message : "No whole answer came. Is the server still running?" });
  }

  // What failed is about to be asked again.
  forgetFailure() {
    this.#show({ failure: null });
  }

  reset() {
    this.#control?.abort();
    this.#control = undefined;
    clearTimeout(this.#next);
    this.#show({ failure: null, silent: false });
  }

  #show({ failure = this.#failure, silent = this.#silent }) {
    [this.#failure, this.#silent] = [failure, silent];
    const message = silent ? "The server is not answering. It may be paused, or out of reach." : failure ?? "";
    const text = find("span", this.element);
    if (text.textContent !== message) text.textContent = message; // or a screen reader would repeat it
    this.element.hidden = !message;
    document.body.classList.toggle("silent", silent);
  }
}
