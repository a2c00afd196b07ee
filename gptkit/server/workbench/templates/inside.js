// One of the studies' views, drawn from the server's numbers. Its menus are a part of the address.

// Only this page's own questions share a pass, so that nobody else can tell what was asked.
const SALT = crypto.getRandomValues(new Uint32Array(4)).join();

class Inside {
  #wanted = [];
  #usual = []; // how the view sets its menus by itself
  #setting = false;

  // `kind` is the view that draws the study. `moved(settings)` hears of a change to the menus.
  constructor(study, kind, moved) {
    const element = find(`#${study}`);
    Object.assign(this, { study, kind, moved, drawn: find(".drawn", element) });
    this.asker = new Asker(element, { answer: this.#draw.bind(this), clear: this.#clear.bind(this) });
    // The views keep a keydown to themselves, so a key is heard when it comes up.
    for (const type of ["change", "choose", "click", "keyup"]) this.drawn.addEventListener(type, () => this.#report());
  }

  show(state, options) {
    this.#wanted = state[this.study];
    const prompt = isEnded(state) ? state.ids.slice(0, -1) : promptOf(state); // nothing follows the end
    this.asker.ask({ view: this.study, prompt, ...options });
    this.#setMenus();
  }

  get menus() {
    return [...this.drawn.querySelectorAll("select")];
  }

  async #draw(question, signal) {
    const data = await (await call("workbench/view", { ...question, cache_salt: SALT }, signal)).json();
    signal.throwIfAborted();
    mount(this.drawn, this.kind, data);
    this.#usual = this.menus.map((menu) => menu.selectedIndex);
    this.#setMenus();
    this.drawn.dispatchEvent(new Event("drawn"));
  }

  #clear() {
    this.drawn.replaceChildren();
    this.drawn.dispatchEvent(new Event("drawn"));
  }

  #setMenus() {
    this.#setting = true;
    this.menus.forEach((menu, at) => {
      const wanted = this.#wanted[at] < menu.length ? this.#wanted[at] : this.#usual[at];
      if (menu.selectedIndex === wanted) return;
      menu.selectedIndex = wanted;
      menu.dispatchEvent(new Event("change"));
    });
    this.#setting = false;
  }

  #report() {
    if (this.#setting) return;
    const settings = this.menus.map((menu) => menu.selectedIndex);
    // Those at the end that are as usual are left out, and so stay usual for another text.
    const count = settings.findLastIndex((setting, at) => setting !== this.#usual[at]) + 1;
    if (`${settings.slice(0, count)}` !== `${this.#wanted}`) this.moved(settings.slice(0, count));
  }
}
